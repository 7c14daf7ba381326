"""Long polls and streams, for tests."""

import json
import re
import socket
from contextlib import contextmanager

from tests.support.harness import RAW_HEADERS, eventually


def waiting(server, **fields):
    """An open socket on which a long poll has been sent."""
    body = json.dumps({"plan": "p", "wait_seconds": 60, **fields}).encode()
    client = socket.create_connection(("127.0.0.1", server.port))
    client.sendall(f"POST /dispatch HTTP/1.1\r\n{RAW_HEADERS}Content-Length: {len(body)}\r\n\r\n".encode() + body)
    return client


def metric(api, name):
    return float(re.search(rf"^longpole_{name} (\S+)", api.get("/metrics"), re.MULTILINE)[1])


def until_waiting(api, count):
    eventually(lambda: metric(api, "waiting_dispatches") == count)


@contextmanager
def stream(api, last=None):
    headers = {"Accept": "text/event-stream"} | ({"Last-Event-ID": str(last)} if last else {})
    with api.http.stream("GET", "/plans/p/events", headers=headers) as reply:
        yield (json.loads(line[6:]) for line in reply.iter_lines() if line.startswith("data: "))
