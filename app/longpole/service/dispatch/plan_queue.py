"""Every write to a plan queues here. Calls that arrive while its transaction runs share the next one."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from cachetools import LRUCache

from longpole.core.board import LONG_QUEUE, Board
from longpole.core.model import Actor
from longpole.service.dispatch import locked, waiting_line
from longpole.service.dispatch.calls import Answer, Call
from longpole.service.dispatch.pipeline import Pipeline
from longpole.service.dispatch.waiting_line import Edit, Entry, Hint, Line
from longpole.service.session import Session
from longpole.store import locks
from longpole.store.connection import Connection, Statement
from longpole.store.database import Database, overloaded

T = TypeVar("T")

_MOST_QUEUED = 100_000  # in the units of `Call.weight`: a few seconds of work
_WEIGHT_OF_AN_EDIT = 200
_PLANS_WITH_HINTS = 2_000
_CARRY_SECONDS = 0.05  # a board waits this long for its plan's next call
_CARRIED_BYTES = 24_000_000  # of all carried boards together, by `Board.bytes_seen`


class PlanQueue:
    def __init__(self, db: Database, committed: Callable[[Board], None]) -> None:
        self._db = db
        self._committed = committed
        self._lines: dict[str, tuple[Line, asyncio.Task[None]]] = {}  # only of the plans that are being served
        self._hints = LRUCache[str, tuple[Hint, Hint]](_PLANS_WITH_HINTS)
        self._queued = 0

    def share(self, plan_id: str, call: Call) -> Awaitable[Answer]:
        """Serve the call in a transaction with whichever other calls are waiting."""
        return self._join(plan_id, call, call.weight)

    async def edit(
        self,
        plan_id: str,
        actor: Actor,
        act: Callable[[Session], Awaitable[T]],
        lock: Statement | None = None,
    ) -> T:
        """Run `act` in a transaction of its own, under the plan's lock, and save its board.

        `act` must build the whole reply: a read after the commit could fail, and report a change as not made.
        """

        async def run(conn: Connection) -> T:
            async with locks.holding(conn, lock or locks.plan(plan_id)):
                session = await Session.open(conn, plan_id, actor)
                result = await act(session)
                await session.save()
            self._committed(session.board)
            return result

        result: T = await self._join(plan_id, run, _WEIGHT_OF_AN_EDIT)
        return result

    async def finish(self) -> None:
        if self._lines:
            await asyncio.wait([task for _, task in self._lines.values()], timeout=2)

    async def _join(self, plan_id: str, work: Call | Edit, weight: int) -> Any:
        if self._queued >= _MOST_QUEUED:
            raise overloaded()
        if plan_id not in self._lines:
            line = Line(plan_id, self._committed, *self._hints.setdefault(plan_id, (Hint(), Hint())))
            self._lines[plan_id] = line, asyncio.create_task(self._drain(line))
        self._lines[plan_id][0].add(entry := Entry(work, asyncio.get_running_loop().create_future()))
        self._queued += weight
        try:
            return await entry.result
        finally:
            self._queued -= weight

    async def _drain(self, line: Line) -> None:
        try:
            while line.entries:
                async with self._db.connection() as conn:  # taken anew each time, so busy plans do not keep them all
                    await self._serve(conn, line)
                if line.board and not line.entries:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_CARRY_SECONDS):
                            await line.wait()
        except Exception as error:
            waiting_line.fail(line.entries, error)
        finally:
            del self._lines[line.plan_id]

    def _may_carry(self, board: Board) -> bool:
        # On a whole board, the smallest change of rank would rank every task again.
        small = board.bytes_seen * len(self._lines) < _CARRIED_BYTES and len(board.by_status["ready"]) < LONG_QUEUE
        return small and not board.whole

    async def _serve(self, conn: Connection, line: Line) -> None:
        """Serve the head of the line."""
        if not isinstance(edit := line.entries[0].work, Call):
            line.board, entry = None, line.entries.popleft()
            with line.failing([entry]):
                if not entry.result.done():
                    entry.succeed(await edit(conn))
        elif line.contended or not await Pipeline(self._db, conn, line, self._may_carry).serve():
            await locked.serve(conn, line)
