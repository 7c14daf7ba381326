"""Cuts the connections to a database that has stopped answering, so that callers get a 503 and do not hang.

A frozen Postgres keeps its sockets open, so TCP notices nothing. A limit on each statement would not do
either: a large edit, or a wait for a lock, may rightly take a minute. So while a connection is in use for
long, the watchdog asks the database on a connection of its own whether it is still there.
"""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.rows import TupleRow

Connection = psycopg.AsyncConnection[TupleRow]

log = logging.getLogger(__name__)

_SUSPECT_SECONDS = 1
# Counted in steps, so that a stall of our own event loop is not blamed on the database.
_STEP_SECONDS, _STEPS = 0.1, 30


class Watchdog:
    def __init__(self, options: dict[str, Any], on_silence: Callable[[], None]) -> None:
        self._options, self._on_silence = options, on_silence
        self._in_use: dict[Connection, float] = {}  # since when
        self._task: asyncio.Task[None] | None = None
        self._asking: asyncio.Task[None] | None = None
        self._own: Connection | None = None

    @property
    def unanswered(self) -> bool:
        return self._asking is not None and not self._asking.done()

    def add(self, conn: Connection) -> None:
        self._in_use[conn] = time.monotonic()
        if self._task is None:
            self._task = asyncio.create_task(self._watch())

    def remove(self, conn: Connection) -> None:
        del self._in_use[conn]

    async def _watch(self) -> None:
        try:
            while self._in_use:
                await asyncio.sleep(_SUSPECT_SECONDS / 2)
                long_ago = time.monotonic() - _SUSPECT_SECONDS
                suspect = next((conn for conn, since in self._in_use.items() if since < long_ago), None)
                if suspect and not await self._answers(suspect):
                    log.warning("The database does not answer")
                    self._on_silence()
                    self._cut(*self._in_use, self._own)
        except asyncio.CancelledError:  # the process is ending, and must not wait for the database
            self._cut(*self._in_use, self._own)
            raise
        finally:
            if self._asking:
                self._asking.cancel()
            own, self._own, self._task, self._asking = self._own, None, None, None
            if own:
                await own.close()

    async def _answers(self, suspect: Connection) -> bool:
        if not self.unanswered:
            self._asking = asyncio.create_task(self._ask(suspect))
        assert self._asking
        for _ in range(_STEPS):
            await asyncio.wait([self._asking], timeout=_STEP_SECONDS)
            if self._asking.done():
                return True
        return False

    async def _ask(self, suspect: Connection) -> None:
        with suppress(psycopg.Error):  # a refusal, such as "too many connections", is an answer too
            if self._own is None or self._own.closed:
                # The URL may list a dead host first. And the driver's time limit would pass for an answer.
                server = {"host": suspect.info.host, "hostaddr": suspect.info.hostaddr, "port": suspect.info.port}
                options: dict[str, Any] = self._options | server | {"connect_timeout": 3600}
                self._own = await Connection.connect(**options)
            await self._own.execute("SELECT 1")

    @staticmethod
    def _cut(*connections: Connection | None) -> None:
        """Whoever waits on one of them wakes with the driver's usual error for a lost connection."""
        for conn in filter(None, connections):
            with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(conn.fileno())) as end:
                end.shutdown(socket.SHUT_RDWR)
