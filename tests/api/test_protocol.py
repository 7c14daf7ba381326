"""A reply's head is held back for its body. It must still arrive when no body follows."""

import socket

import pytest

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
