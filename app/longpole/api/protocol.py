"""The limits on a connection that uvicorn has no settings for. `server` sets those that it has.

This extends uvicorn's own protocol, so that a request is parsed once. That class is not a documented interface, so
pyproject.toml holds uvicorn to the versions on which tests/api/test_protocol.py has passed.
"""

import asyncio
from http import HTTPStatus
from typing import Literal

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from longpole.api import errors
from longpole.core.problems import Problem

_HEAD_BYTES, _HEAD_FIELDS = 64 * 1024, 200
_PIPELINED = 32  # requests that a client may send ahead of their replies
_UNFINISHED_HEADS = 2_000  # past this many, the oldest is dropped
# Time is counted in runs of `Protocol._check`, so that a pause of this process is not held against its clients.
_HEAD_CHECKS, _BODY_CHECKS, _REPLY_CHECKS = 2, 6, 12
_BODY_STEP_BYTES = 16 * 1024  # a body must grow by this much within `_BODY_CHECKS`

_TOO_LARGE = f"A request's URL and headers hold at most 64 KiB and {_HEAD_FIELDS} fields."
_NO_UPGRADE = "This service speaks only HTTP/1.1. Send the request without an `Upgrade` header."


class Protocol(HttpToolsProtocol):
    CHECK_SECONDS = 5.0
    _with_unfinished_head: dict["Protocol", None] = {}  # oldest first

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._awaited: Literal["head", "body"] | None = "head"  # None between requests
        self._head_bytes = 0  # since the last head or piece of body, so a chunked body's trailer counts too
        self._body_bytes = self._slow_checks = self._unsent_bytes = self._unread_checks = 0
        self._earlier: list[RequestResponseCycle] = []  # requests that were unanswered when the latest came
        self._timer = self.loop.call_later(self.CHECK_SECONDS, self._check)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._with_unfinished_head.pop(self, None)
        for cycle in self._earlier:  # uvicorn tells only the latest, and the others would write to a closed socket
            cycle.disconnected = True
            cycle.message_event.set()
        super().connection_lost(exc)

    def resume_writing(self) -> None:
        self._unread_checks = 0
        super().resume_writing()

    def data_received(self, data: bytes) -> None:
        self._awaited = self._awaited or "head"
        while data and not self.transport.is_closing():
            room = _HEAD_BYTES - self._head_bytes
            piece, data = data[:room], data[room:]
            self._head_bytes += len(piece)
            super().data_received(piece)
            if self._head_bytes == _HEAD_BYTES:
                self._refuse(Problem("too_large", _TOO_LARGE, status=431))
        unfinished = self._with_unfinished_head
        if self._head_bytes and not self.transport.is_closing():
            unfinished[self] = None
            if len(unfinished) > _UNFINISHED_HEADS:
                unfinished.pop(oldest := next(iter(unfinished)))
                oldest.transport.abort()
        else:
            unfinished.pop(self, None)

    # The parser calls these four.

    def on_message_begin(self) -> None:
        self._awaited, self._head_bytes = "head", self._head_bytes or 1  # it may follow another in the same bytes
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if len(self.headers) > _HEAD_FIELDS:
            self._refuse(Problem("too_large", _TOO_LARGE, status=431))
        elif self.parser.should_upgrade() and self.parser.get_method() not in (b"GET", b"HEAD"):
            self._refuse(Problem("invalid", _NO_UPGRADE, status=400))  # uvicorn would run it without its body
        elif self._reply_is_due():
            self._earlier = [cycle for cycle in (*self._earlier, self.cycle) if not cycle.response_complete]
            if len(self._earlier) > _PIPELINED:
                self.transport.abort()
        if not self.transport.is_closing():
            self._awaited, self._head_bytes, self._slow_checks = "body", 0, 0
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self._awaited == "body":
            self._head_bytes = 0
            self._body_bytes += len(body)
            super().on_body(body)

    def on_message_complete(self) -> None:
        if self._awaited == "body":
            self._awaited, self._head_bytes, self._slow_checks = None, 0, 0
            super().on_message_complete()

    def _reply_is_due(self) -> bool:
        return bool(self.cycle and not self.cycle.response_complete)

    def _check(self) -> None:
        """Drop a client that has stopped reading its reply or sending its request."""
        self._timer = self.loop.call_later(self.CHECK_SECONDS, self._check)
        unsent = self.transport.get_write_buffer_size()
        self._unread_checks = self._unread_checks + 1 if unsent and unsent >= self._unsent_bytes else 0
        self._unsent_bytes = unsent
        if self._unread_checks > _REPLY_CHECKS:
            self.transport.abort()
        elif self._awaited == "body" and self._body_bytes >= _BODY_STEP_BYTES and not self.cycle.response_started:
            self._body_bytes = self._slow_checks = 0
        elif self._awaited == "head" and self._reply_is_due():
            pass  # the client may rightly wait for that reply first
        elif self._awaited and self.transport.is_reading():
            self._slow_checks += 1
            if self._slow_checks > (_HEAD_CHECKS if self._awaited == "head" else _BODY_CHECKS):
                self._refuse(Problem("too_slow", f"The request's {self._awaited} did not arrive in time."))

    def _refuse(self, problem: Problem) -> None:
        """Hang up, with an answer if a request has begun and no other answer is due or given."""
        if self._awaited == "body":
            answer = not (self.pipeline or self.cycle.response_started)
        else:
            answer = bool(self._head_bytes) and not self._reply_is_due()
        if answer and not self.transport.is_closing():
            reply = errors.response(problem)
            status = f"HTTP/1.1 {problem.status} {HTTPStatus(problem.status).phrase}".encode()
            fields = [b": ".join(field) for field in reply.raw_headers]
            self.transport.write(b"\r\n".join([status, *fields, b"connection: close", b"", reply.body]))
        self.transport.close()
