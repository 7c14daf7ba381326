"""Every write to a plan queues here. Calls that arrive while its transaction runs share the next one."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

from cachetools import LRUCache

from longpole.core.board import Board
from longpole.core.model import Actor
from longpole.core.problems import Problem
from longpole.service.dispatch import transaction
from longpole.service.dispatch.calls import Answer, Call
from longpole.service.dispatch.transaction import Hints
from longpole.service.session import Session
from longpole.store import locks, prepared
from longpole.store.connection import Connection, Statement
from longpole.store.database import OUTAGES, Database, overloaded

T = TypeVar("T")

# Work is weighed in tasks asked for and outcomes. A few seconds of it may queue, and a fraction of a
# second may share a transaction.
_MOST_QUEUED, _MOST_IN_A_TRANSACTION = 100_000, 5_000
_WEIGHT_OF_A_CALL, _WEIGHT_OF_AN_EDIT = 20, 200
_PLANS_WITH_HINTS = 2_000

_Edit = Callable[[Connection], Awaitable[Any]]
_Entry = tuple[Call | _Edit, asyncio.Future[Any]]


class PlanQueue:
    def __init__(self, db: Database, committed: Callable[[Board], None]) -> None:
        self._db = db
        self._committed = committed
        self._waiting: dict[str, deque[_Entry]] = {}  # only for the plans that are being served
        self._hints = LRUCache[str, Hints](_PLANS_WITH_HINTS)
        self._queued = 0
        self._tasks: set[asyncio.Task[None]] = set()

    def share(self, plan_id: str, call: Call) -> Awaitable[Answer]:
        """Serve the call in a transaction with whichever other calls are waiting."""
        return self._join(plan_id, call)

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
            async with prepared.transaction(conn, lock or locks.plan(plan_id)):
                session = await Session.open(conn, plan_id, actor)
                result = await act(session)
                await session.save()
            self._committed(session.board)
            return result

        result: T = await self._join(plan_id, run)
        return result

    async def finish(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=2)

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.remove)

    def _join(self, plan_id: str, work: Call | _Edit) -> asyncio.Future[Any]:
        if self._queued >= _MOST_QUEUED:
            raise overloaded()
        if plan_id not in self._waiting:
            self._waiting[plan_id] = deque()
            self._spawn(self._drain(plan_id))
        future = asyncio.get_running_loop().create_future()
        self._waiting[plan_id].append((work, future))
        self._queued += _weight(work)
        return future

    async def _drain(self, plan_id: str) -> None:
        waiting, hints = self._waiting[plan_id], self._hints.get(plan_id) or self._hints.setdefault(plan_id, Hints())
        batch: list[_Entry] = []
        singly = 0  # how many of the next calls get a transaction each
        try:
            while waiting:
                async with self._db.connection() as conn:
                    while batch := self._next(waiting, 1 if singly else _MOST_IN_A_TRANSACTION):
                        singly = max(singly - 1, 0)
                        if not await self._serve(conn, plan_id, batch, hints):
                            waiting.extendleft(reversed(batch))
                            self._queued += sum(_weight(work) for work, _ in batch)
                            singly = len(batch)
                        batch = []
                        if self._db.crowded():  # busy plans must not keep every connection
                            break
        except Exception as error:
            self._queued -= sum(_weight(work) for work, _ in waiting)
            _fail([*batch, *waiting], error)
        finally:
            del self._waiting[plan_id]

    def _next(self, waiting: deque[_Entry], room: int) -> list[_Entry]:
        """The next edit, or the next calls until their weight fills `room`."""
        batch: list[_Entry] = []
        while waiting and room > 0:
            work, future = waiting[0]
            if batch and not isinstance(work, Call):
                break
            waiting.popleft()
            self._queued -= _weight(work)
            if not future.done():
                batch.append((work, future))
                room -= _weight(work) if isinstance(work, Call) else room
        return batch

    async def _serve(self, conn: Connection, plan_id: str, batch: list[_Entry], hints: Hints) -> bool:
        """False if these calls failed together, and so must go one at a time to find out which is at fault."""
        work, future = batch[0]
        try:
            if not isinstance(work, Call):
                _succeed(future, await work(conn))
                return True
            shared = [call for call, _ in batch if isinstance(call, Call)]
            board, answers = await transaction.commit(conn, plan_id, shared, hints)
        except OUTAGES:
            raise
        except Exception as error:
            if len(batch) > 1 and not isinstance(error, Problem):
                return False
            _fail(batch, error)
            return True
        # A worker that names no plan needs a read of its own before it is back here, so its reply is not held.
        hold = not any(call.dispatch and not call.dispatch.plan for call in shared)
        self._spawn(self._answer(batch, board, answers, hints if hold else None))
        return True

    async def _answer(self, batch: list[_Entry], board: Board, answers: list[Answer], hints: Hints | None) -> None:
        try:
            self._committed(board)
            if hints:
                await hints.wait_for_read()
        finally:
            for (_, future), answer in zip(batch, answers, strict=True):
                _succeed(future, answer)


def _weight(work: Call | _Edit) -> int:
    return _WEIGHT_OF_A_CALL + work.limit + len(work.reports) if isinstance(work, Call) else _WEIGHT_OF_AN_EDIT


def _succeed(future: asyncio.Future[Any], result: Any) -> None:
    if not future.done():
        future.set_result(result)


def _fail(batch: Iterable[_Entry], error: Exception) -> None:
    for _, future in batch:
        if not future.done():
            future.set_exception(error)
