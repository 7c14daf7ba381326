"""Large bodies and replies travel through temporary files, so a slow client holds no memory and delays nobody."""

import asyncio
import logging
from contextlib import suppress
from io import BytesIO
from tempfile import TemporaryFile
from typing import IO, Self

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from longpole.core import limits
from longpole.core.problems import Problem
from longpole.service.runtime import large_requests
from longpole.service.runtime.large_requests import LARGE_BYTES, SMALL_BYTES

log = logging.getLogger(__name__)

_SIGN_IN_BYTES = 16 * 1024  # the only body that comes with no token
_DISK_BYTES = 4 * 2**30  # of all temporary files together
_PIECE_BYTES = 256 * 1024


class _Spool:
    """A temporary file that has no name, and is made at the first write."""

    total_bytes = 0

    def __init__(self) -> None:
        self.size = 0
        self._file: IO[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _Spool.total_bytes -= self.size
        if self._file:
            with suppress(OSError):  # closing repeats a write that failed
                self._file.close()

    async def write(self, data: bytes | bytearray) -> None:
        if _Spool.total_bytes + len(data) > _DISK_BYTES:
            raise Problem("overloaded", "Too many large requests are waiting. Try again in a moment.")
        self.size += len(data)
        _Spool.total_bytes += len(data)
        try:
            await asyncio.to_thread(self._append, data)
        except OSError as error:
            log.warning("Cannot write a temporary file. Give TMPDIR a folder with room: %s", error)
            raise Problem("overloaded", "The service has no room for a large body. Its log has more.") from None

    def _append(self, data: bytes | bytearray) -> None:
        self._file = self._file or TemporaryFile()  # noqa: SIM115 - closed by __exit__
        self._file.write(data)
        self._file.flush()

    def rewound(self) -> IO[bytes]:
        assert self._file
        self._file.seek(0)
        return self._file


async def read_body(request: Request, *, worker: bool = False) -> bytes:
    """The whole body. A large one comes into memory only when it has all arrived, and one at a time."""
    most = limits.BODY_BYTES if request.scope.get("actor") else _SIGN_IN_BYTES
    declared = int(dict(request.scope["headers"]).get(b"content-length", 0))
    recent, more = bytearray(), True
    with _Spool() as spool:
        while more and max(declared, spool.size + len(recent)) <= most:
            message = await request.receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            recent += message["body"]
            more = message["more_body"]
            if len(recent) > SMALL_BYTES or (spool.size and not more):
                await spool.write(recent)
                recent.clear()
        if max(declared, spool.size + len(recent)) > most:
            if most == _SIGN_IN_BYTES:
                raise Problem("too_large", "This is too long to be a token.")
            raise Problem(
                "too_large", "A body holds at most 64 MiB. Create the plan, then add the rest with `changes`."
            )
        if not spool.size:
            return bytes(recent)
        await large_requests.for_size(spool.size, worker=worker)
        return await asyncio.to_thread(spool.rewound().read)


def _length(start: Message) -> int:
    for name, value in start["headers"]:
        if name == b"content-length":
            return int(value)
    return 0


class LargeReplies:
    """Sends a large reply from a file, and lets the next large request start before a slow client has read it."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        permits = large_requests.Permits()
        held: list[Message] = []

        async def hold_if_large(message: Message) -> None:
            if held or (message["type"] == "http.response.start" and _length(message) > LARGE_BYTES):
                held.append(message)  # until the endpoint has returned, and so freed its own memory
            else:
                permits.give_up()
                await send(message)

        try:
            await self._app(scope, receive, hold_if_large)
            if held:
                await _send_from_file(held, permits, send)
        finally:
            permits.give_up()


async def _send_from_file(messages: list[Message], permits: large_requests.Permits, send: Send) -> None:
    start, body = messages[0], b"".join(message["body"] for message in messages[1:])
    messages.clear()
    with _Spool() as spool:
        try:
            await spool.write(body)
            file = spool.rewound()
            permits.give_up()
        except Problem:  # the request may have changed something, so its reply must go out
            file = BytesIO(body)
        del body
        await send(start)
        while piece := await asyncio.to_thread(file.read, _PIECE_BYTES):
            await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body"})
