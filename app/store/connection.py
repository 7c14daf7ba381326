"""A psycopg connection, with what `store.prepared` needs to drive it."""

import asyncio
from collections.abc import Mapping
from typing import Any

import psycopg
from psycopg.rows import TupleRow

Statement = tuple[str, Mapping[str, Any]]


class Connection(psycopg.AsyncConnection[TupleRow]):
    prepared: set[str] | None = None  # None where nothing may be prepared
    ahead: tuple[Statement, ...] = ()  # these go out with the next statement
    _watched: int | None = None
    _ready: asyncio.Future[None]

    async def receive(self) -> None:
        """Wait for more of a result. The socket stays watched, since adding it again takes eight system calls."""
        loop = asyncio.get_running_loop()
        if self._watched is None:
            self._watched = self.pgconn.socket
            loop.add_reader(self._watched, self._wake)
        self._ready = loop.create_future()
        await self._ready
        self.pgconn.consume_input()

    async def writable(self) -> None:
        self.unwatch()
        loop, socket = asyncio.get_running_loop(), self.pgconn.socket
        self._ready = loop.create_future()
        loop.add_writer(socket, self._wake)
        try:
            await self._ready
        finally:
            loop.remove_writer(socket)

    def _wake(self) -> None:
        if self._ready.done():
            self.unwatch()  # nobody will read what has come, so it would wake the loop for ever
        else:
            self._ready.set_result(None)

    def unwatch(self) -> None:
        """Call before anything else uses or closes the socket."""
        if self._watched is not None:
            asyncio.get_running_loop().remove_reader(self._watched)
            self._watched = None

    async def wait(self, *args: Any, **options: Any) -> Any:
        assert not self.ahead, "this statement would run outside its transaction"
        self.unwatch()
        return await super().wait(*args, **options)
