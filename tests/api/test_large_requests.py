"""Large bodies and replies take bounded memory, and a slow client holds up nobody."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from longpole.core.problems import Problem
from longpole.schemas import parsing
from tests.support.harness import RAW_HEADERS, Api, eventually, ids

MB = 1_000_000


@contextmanager
def stalled(server, count, start, head="", body=b""):
    """Connections that send this much, and then neither send nor read."""
    with ExitStack() as stack:
        clients = [stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 60)) for _ in range(count)]
        for client in clients:
            client.sendall(f"{start} HTTP/1.1\r\n{RAW_HEADERS}{head}\r\n".encode() + body)
        yield clients


def memory(server):
    return psutil.Process(server.process.pid).memory_info().rss


@pytest.mark.parametrize("path", ["/plans", "/plans/import", "/dispatch", "/mcp"])
@pytest.mark.parametrize("chunked", [False, True])
def test_half_sent_bodies_take_no_memory_and_hold_up_no_other(api, server, path, chunked):
    head, body = f"Content-Length: {20 * MB}\r\n", b" " * 15 * MB
    if chunked:
        head, body = "Transfer-Encoding: chunked\r\n", b"%x\r\n%s" % (20 * MB, body)
    before = memory(server)
    with stalled(server, 8, f"POST {path}", head, body):
        assert memory(server) - before < 40 * MB
        api.post("/plans", b'{"id": "p", "tasks": [{"id": "A"}]}'.ljust(2 * MB))
        assert ids(api.post("/dispatch", b'{"plan": "p"}'.ljust(2 * MB))["tasks"]) == ["A"]


def test_stalled_exports_take_no_memory_hold_up_no_other_and_arrive_whole(api, server):
    api.plan([{"id": n, "description": str(n % 10) * 250_000} for n in range(80)])
    whole = api.http.get("/plans/p/export").content
    before = memory(server)
    with ExitStack() as stack:
        for _ in range(12):
            [client] = stack.enter_context(stalled(server, 1, "GET /plans/p/export", "Connection: close\r\n"))
            assert client.recv(12) == b"HTTP/1.1 200"
        eventually(lambda: memory(server) - before < 100 * MB)
        api.post("/plans", b"{}".ljust(2 * MB))
        assert b"".join(iter(lambda: client.recv(MB), b"")).partition(b"\r\n\r\n")[2] == whole
    assert json.loads(whole)["tasks"][79]["description"] == "9" * 250_000


def test_large_bodies_that_come_together_are_all_served_and_a_refusal_frees_its_place(api):
    bodies = [b"{".ljust(2 * MB), b"{}".ljust(2 * MB), b"{".ljust(MB // 2), b"{}".ljust(MB // 2)] * 10
    with ThreadPoolExecutor(len(bodies)) as pool:
        statuses = pool.map(lambda body: api.http.post("/plans", content=body).status_code, bodies)
        assert list(statuses) == [422, 201] * 20


def test_a_dispatch_with_a_large_body_does_not_wait_for_work(api):
    api.plan("A", max_running=0)
    assert api.http.post("/dispatch", content=b'{"plan": "p", "wait_seconds": 60}'.ljust(2 * MB), timeout=30).is_success


def test_a_caller_with_no_token_can_send_only_a_small_body(api):
    with Api(api.url, None) as nobody:
        nobody.post("/sign-in", b"{}".ljust(20_000), expect=413)


def test_json_that_would_swell_when_parsed_is_refused_but_text_that_looks_like_it_is_not(api):
    assert "values" in api.post("/plans", b"[%s[]]" % (b"[]," * 2_000_000), expect=413)["detail"]
    # The prefixes put each kind of escape across the edge of a piece.
    for prefix in range(7):
        text = "x" * prefix + '[,\\"{' * 1_300_000
        assert parsing.load(json.dumps([text, [1]]).encode()) == [text, [1]]
        with pytest.raises(Problem, match="nested"):
            parsing.load(b'["%s", %s]' % (json.dumps(text[:MB]).encode()[1:-1], b"[" * 64 + b"]" * 64))


def test_long_lists_in_defaults_cannot_be_multiplied_by_many_tasks(api):
    defaults = {"writes": [f"{n:03}".ljust(968, "x") for n in range(1_000)]}
    many = [{"id": n} for n in range(68)]
    for path in "/plans", "/plans/import":
        assert "allows 67 tasks, not 68" in api.post(path, {"defaults": defaults, "tasks": many}, expect=413)["detail"]
    api.plan("A", defaults=defaults)
    api.post("/plans/p/changes", {"add_tasks": many}, expect=413)
    api.plan(many, id="many")
    api.call("PATCH", "/plans/many", {"defaults": defaults}, expect=413)
