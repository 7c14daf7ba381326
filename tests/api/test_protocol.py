"""Connections: replies that have no body, and clients that send too much or too slowly, or do not read."""

import asyncio
import socket
from contextlib import asynccontextmanager, suppress

import pytest
import uvicorn
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from longpole.api.protocol import Protocol
from tests.support.harness import RAW_HEADERS

HOST = f" HTTP/1.1\r\n{RAW_HEADERS}".encode()
GET = b"GET /health" + HOST


@pytest.fixture
def client(api, server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=5) as connection:
        yield connection


@pytest.mark.parametrize(
    ("request_", "start"),
    [
        (b"HEAD /plans/none" + HOST + b"\r\n", b"HTTP/1.1 40"),
        (b"DELETE /plans/p" + HOST + b"\r\n", b"HTTP/1.1 204"),
        (b"POST /dispatch" + HOST + b"Expect: 100-continue\r\nContent-Length: 2\r\n\r\n", b"HTTP/1.1 100"),
        (b"DELETE /plans/p" + HOST + b"Connection: close\r\n\r\n", b"HTTP/1.1 204"),
        (b"nonsense\r\n\r\n", b"HTTP/1.1 400"),
    ],
    ids=["HEAD", "no content", "continue", "closed at once", "not HTTP"],
)
def test_a_head_alone_arrives(api, client, request_, start):
    api.plan("A")
    client.sendall(request_)
    assert client.recv(10_000).startswith(start)


def test_pipelined_replies_keep_their_order(api, client):
    api.plan("A")
    client.sendall(GET + b"\r\nDELETE /plans/p" + HOST + b"\r\n" + GET + b"Connection: close\r\n\r\n")
    replies = b"".join(iter(lambda: client.recv(10_000), b"")).split(b"HTTP/1.1 ")[1:]
    assert [(reply[:3], reply.endswith(b"}")) for reply in replies] == [(b"200", True), (b"204", False), (b"200", True)]


def head_of(size):
    return (GET + b"X: ").ljust(size - 4, b"x") + b"\r\n\r\n"


CHUNKED = b"POST /dispatch" + HOST + b"Transfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n"


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (head_of(64 * 1024), 200),
        (head_of(64 * 1024 + 1), 431),
        (b"GET /".ljust(70_000, b"x"), 431),
        (GET + b"a: b\r\n" * 198 + b"\r\n", 200),
        (GET + b"a: b\r\n" * 199 + b"\r\n", 431),
        (CHUNKED + b"X: ".ljust(140_000, b"x"), 431),
    ],
    ids=["64 KiB", "a byte more", "a long URL", "200 fields", "a field more", "a trailer"],
)
def test_a_head_is_limited(client, request_, status):
    client.sendall(request_)
    assert client.recv(12) == b"HTTP/1.1 %d" % status


def test_a_client_that_sends_many_requests_ahead_is_dropped(client):
    client.sendall((GET + b"\r\n") * 100)
    with suppress(ConnectionResetError):
        assert client.recv(100) == b""


class Impatient(Protocol):
    CHECK_SECONDS = 0.05


async def reply_of_the_size_asked(scope, receive, send):
    with suppress(ClientDisconnect):
        size = int(scope["path"][1:])
        if size:
            await Request(scope, receive).body()
        await Response(b"x" * size)(scope, receive, send)


@asynccontextmanager
async def connected_to_impatient_server():
    config = uvicorn.Config(reply_of_the_size_asked, http=Impatient, ws="none", lifespan="off", log_config=None)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        try:
            async with asyncio.timeout(20):
                while not server.server_state.connections:
                    await asyncio.sleep(0.001)
                yield reader, writer, server.server_state.connections
        finally:
            writer.close()
            server.should_exit = True
            await serving


@pytest.mark.parametrize(
    ("request_", "statuses"),
    [
        (b"", []),
        (b"GET /1 HTTP/1.1\r\nHo", [408]),
        (b"GET /1 HTTP/1.1\r\n\r\nGET /1 HT", [200, 408]),
        (b"POST /1 HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf", [408]),
        (b"POST /0 HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf", [200]),
    ],
    ids=["nothing", "half a head", "half a second head", "half a body", "half a body that is answered"],
)
def test_a_half_sent_request_is_closed(request_, statuses):
    async def run():
        async with connected_to_impatient_server() as (reader, writer, _):
            writer.write(request_)
            return await reader.read()

    assert [int(reply[:3]) for reply in asyncio.run(run()).split(b"HTTP/1.1 ")[1:]] == statuses


def test_a_slow_but_steady_client_is_served_and_one_that_stops_reading_is_dropped():
    async def run():
        async with connected_to_impatient_server() as (reader, writer, connections):
            writer.write(b"POST /50000000 HTTP/1.1\r\nContent-Length: 400000\r\n\r\n")
            for _ in range(20):
                writer.write(b"x" * 20_000)
                await asyncio.sleep(0.04)
            assert await reader.readexactly(12) == b"HTTP/1.1 200"
            for _ in range(20):
                await reader.readexactly(1_000_000)
                await asyncio.sleep(0.04)
            assert connections
            while connections:
                await asyncio.sleep(0.01)

    asyncio.run(run())


def test_a_request_that_asks_for_an_upgrade_is_not_run_without_its_body(api, client):
    api.plan("A")
    head = b"POST /dispatch" + HOST + b"Connection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: 11\r\n\r\n"
    client.sendall(head + b'{"limit":0}')
    assert client.recv(12) == b"HTTP/1.1 400"
    assert api.statuses() == {"A": "ready"}
