"""Every write to a plan queues here. Calls that arrive while its transaction runs share the next one.

The board of a shared transaction is carried to the next one, if that follows at once.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from cachetools import LRUCache

from longpole.core.board import LONG_QUEUE, Board
from longpole.core.model import Actor
from longpole.core.problems import Problem
from longpole.service.dispatch import transaction, waiting_line
from longpole.service.dispatch.busy_plan import BusyPlan
from longpole.service.dispatch.calls import Answer, Call
from longpole.service.dispatch.transaction import Hints
from longpole.service.dispatch.waiting_line import Edit, Entry, Line
from longpole.service.session import Session
from longpole.store import locks
from longpole.store.connection import Connection, Statement
from longpole.store.database import OUTAGES, Database, overloaded

T = TypeVar("T")

# In the units of `Call.weight`. A few seconds of work may queue, and a fraction of a second may share a transaction.
_MOST_QUEUED, _MOST_IN_A_TRANSACTION = 100_000, 5_000
_WEIGHT_OF_AN_EDIT = 200
_PLANS_WITH_HINTS = 2_000
_CARRY_SECONDS = 0.05  # a board waits this long for its plan's next call
_CARRIED_BYTES = 24_000_000  # of all carried boards together, by `Board.bytes_seen`


class PlanQueue:
    def __init__(self, db: Database, committed: Callable[[Board], None]) -> None:
        self._db = db
        self._committed = committed
        self._lines: dict[str, tuple[Line, asyncio.Task[None]]] = {}  # only of the plans that are being served
        self._hints = LRUCache[str, Hints](_PLANS_WITH_HINTS)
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
            self._lines[plan_id] = (line := Line()), asyncio.create_task(self._drain(plan_id, line))
        self._lines[plan_id][0].add(entry := Entry(work, asyncio.get_running_loop().create_future()))
        self._queued += weight
        try:
            return await entry.result
        finally:
            self._queued -= weight

    async def _drain(self, plan_id: str, line: Line) -> None:
        hints = self._hints.get(plan_id) or self._hints.setdefault(plan_id, Hints())
        board: Board | None = None
        try:
            while line.entries:
                async with self._db.connection() as conn:  # taken anew each time, so busy plans do not keep them all
                    board = await self._serve(conn, plan_id, line, hints, board)
                if board and not self._may_carry(board):
                    board = None
                if board and not line.entries:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_CARRY_SECONDS):
                            await line.wait()
        except Exception as error:
            waiting_line.fail(line.entries, error)
        finally:
            del self._lines[plan_id]

    def _may_carry(self, board: Board) -> bool:
        # On a whole board, the smallest change of rank would rank every task again.
        small = board.bytes_seen * len(self._lines) < _CARRIED_BYTES and len(board.by_status["ready"]) < LONG_QUEUE
        return small and not board.whole

    async def _serve(
        self, conn: Connection, plan_id: str, line: Line, hints: Hints, board: Board | None
    ) -> Board | None:
        """Serve the head of the line. Returns the board, if it can be carried."""
        if (carried := board) and time.monotonic() >= max(hints.shares, hints.text_first):
            busy = BusyPlan(self._db, conn, carried, line, self._committed)
            if not await busy.serve(lambda: self._may_carry(carried)):
                board = None
            elif not line.entries or not self._may_carry(carried):
                return board
        entries, batch = line.take_calls(_MOST_IN_A_TRANSACTION)

        def top_up() -> bool:
            more_entries, more = line.take_calls(_MOST_IN_A_TRANSACTION - sum(call.weight for call in batch))
            entries.extend(more_entries)
            batch.extend(more)
            return bool(more)

        try:
            if batch:
                return await self._share(conn, plan_id, entries, batch, hints, board, top_up)
            if line.entries and not isinstance(edit := line.entries[0].work, Call):
                entries = [line.entries.popleft()]
                if not entries[0].result.done():
                    entries[0].succeed(await edit(conn))
        except OUTAGES:
            line.put_back(entries)  # to fail with the rest
            raise
        except Exception as error:
            waiting_line.fail(entries, error)
        return None

    async def _share(
        self,
        conn: Connection,
        plan_id: str,
        entries: list[Entry],
        batch: list[Call],
        hints: Hints,
        board: Board | None,
        top_up: Callable[[], bool] | None = None,
    ) -> Board | None:
        try:
            answers, changes, board = await transaction.commit(conn, plan_id, batch, hints, board, top_up)
        except OUTAGES:
            raise
        except Exception as error:
            if len(batch) == 1 or isinstance(error, Problem):
                waiting_line.fail(entries, error)
            else:
                for entry, call in zip(entries, batch, strict=True):  # one at a time, to find which is at fault
                    await self._share(conn, plan_id, [entry], [call], hints, None)
            return None
        for entry, answer in zip(entries, answers, strict=True):
            entry.succeed(answer)
        self._committed(changes)
        return board
