"""The limits on a connection that uvicorn has no settings for.

This stands between the socket and uvicorn's own protocol, and uses only what asyncio defines of either.
To know where a request's head and body end, it parses the same bytes.
"""

import asyncio
from contextlib import suppress
from http import HTTPStatus
from typing import Any, Literal, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from longpole.api import errors
from longpole.core.problems import Problem

_HEAD_BYTES, _HEAD_FIELDS = 64 * 1024, 200
_PIPELINED = 32  # requests that a client may send ahead of their replies
_UNFINISHED_HEADS = 2_000  # past this many, the oldest is dropped
# Time is counted in checks, so that a pause of this process is not held against its clients.
_HEAD_CHECKS, _BODY_CHECKS, _REPLY_CHECKS = 2, 6, 12
_BODY_STEP_BYTES = 16 * 1024  # a body must grow by this much within `_BODY_CHECKS`


class _Progress:
    """How far the client has got with its requests. httptools calls the methods."""

    def __init__(self) -> None:
        self.awaited: Literal["head", "body"] | None = "head"  # None between requests
        self.unanswered = 0  # requests whose head has arrived, and whose reply has not begun
        self.head_bytes = 0  # since the last head or piece of body, so a chunked body's trailer counts too
        self.fields = self.body_bytes = self.slow_checks = 0

    def on_message_begin(self) -> None:
        self.awaited, self.head_bytes = "head", self.head_bytes or 1  # it may follow another in the same bytes

    def on_header(self, _name: bytes, _value: bytes) -> None:
        self.fields += 1

    def on_headers_complete(self) -> None:
        if self.fields <= _HEAD_FIELDS:
            self.awaited, self.head_bytes, self.fields, self.slow_checks = "body", 0, 0, 0
            self.unanswered += 1

    def on_body(self, body: bytes) -> None:
        if self.awaited == "body":
            self.head_bytes = 0
            self.body_bytes += len(body)

    def on_message_complete(self) -> None:
        if self.awaited == "body" and self.fields <= _HEAD_FIELDS:
            self.awaited, self.head_bytes, self.fields, self.slow_checks = None, 0, 0, 0


class _Replies:
    """The transport that uvicorn writes to. It counts the replies that begin."""

    def __init__(self, transport: asyncio.Transport, progress: _Progress) -> None:
        self._transport, self._progress = transport, progress
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self._progress.unanswered and data.startswith(b"HTTP/1.1 ") and not data.startswith(b"HTTP/1.1 100"):
            self._progress.unanswered -= 1
        if not self.is_closing():
            self._transport.write(data)


class Protocol(asyncio.Protocol):
    CHECK_SECONDS = 5.0
    _with_unfinished_head: dict["Protocol", None] = {}  # oldest first

    def __init__(self, **options: Any) -> None:
        self._http: asyncio.Protocol = HttpToolsProtocol(**options)
        self._progress = _Progress()
        self._parser = httptools.HttpRequestParser(self._progress)
        self._unsent_bytes = self._unread_checks = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, _Replies(cast(asyncio.Transport, transport), self._progress))
        self._timer = asyncio.get_running_loop().call_later(self.CHECK_SECONDS, self._check)
        self._http.connection_made(self._transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._with_unfinished_head.pop(self, None)
        self._http.connection_lost(exc)

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._unread_checks = 0
        self._http.resume_writing()

    def data_received(self, data: bytes) -> None:
        progress, transport = self._progress, self._transport
        progress.awaited = progress.awaited or "head"
        while data and not transport.is_closing():
            room = _HEAD_BYTES - progress.head_bytes
            piece, data = data[:room], data[room:]
            progress.head_bytes += len(piece)
            try:
                with suppress(httptools.HttpParserError):  # uvicorn answers it
                    self._parser.feed_data(piece)
            except httptools.HttpParserUpgrade:
                if self._parser.get_method() not in (b"GET", b"HEAD"):  # uvicorn would run it without its body
                    progress.awaited = "body"
                    detail = "This service speaks only HTTP/1.1. Send the request without an `Upgrade` header."
                    self._refuse(Problem("invalid", detail, status=400))
                    return
            if progress.head_bytes == _HEAD_BYTES or progress.fields > _HEAD_FIELDS:
                detail = f"A request's URL and headers hold at most 64 KiB and {_HEAD_FIELDS} fields."
                self._refuse(Problem("too_large", detail, status=431))
            elif progress.unanswered > _PIPELINED + 1:
                transport.abort()
            else:
                self._http.data_received(piece)
        unfinished = self._with_unfinished_head
        if progress.head_bytes and not transport.is_closing():
            unfinished[self] = None
            if len(unfinished) > _UNFINISHED_HEADS:
                unfinished.pop(oldest := next(iter(unfinished)))
                oldest._transport.abort()
        else:
            unfinished.pop(self, None)

    def _check(self) -> None:
        """Drop a client that has stopped reading its reply or sending its request."""
        self._timer = asyncio.get_running_loop().call_later(self.CHECK_SECONDS, self._check)
        progress, unsent = self._progress, self._transport.get_write_buffer_size()
        self._unread_checks = self._unread_checks + 1 if unsent and unsent >= self._unsent_bytes else 0
        self._unsent_bytes = unsent
        if self._unread_checks > _REPLY_CHECKS:
            self._transport.abort()
        elif progress.awaited == "body" and progress.body_bytes >= _BODY_STEP_BYTES and progress.unanswered:
            progress.body_bytes = progress.slow_checks = 0
        elif progress.awaited == "head" and progress.unanswered:
            pass  # the client may rightly wait for that reply first
        elif progress.awaited and self._transport.is_reading():
            progress.slow_checks += 1
            if progress.slow_checks > (_HEAD_CHECKS if progress.awaited == "head" else _BODY_CHECKS):
                self._refuse(Problem("too_slow", f"The request's {progress.awaited} did not arrive in time."))

    def _refuse(self, problem: Problem) -> None:
        """Hang up, with an answer if a request has begun and no other answer is due or given."""
        progress = self._progress
        if progress.unanswered == 1 if progress.awaited == "body" else progress.head_bytes and not progress.unanswered:
            reply = errors.response(problem)
            status = f"HTTP/1.1 {problem.status} {HTTPStatus(problem.status).phrase}".encode()
            fields = [b": ".join(field) for field in reply.raw_headers]
            self._transport.write(b"\r\n".join([status, *fields, b"connection: close", b"", reply.body]))
        self._transport.close()
