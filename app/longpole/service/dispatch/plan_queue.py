"""Every write to a plan queues here. Calls that arrive while its transaction runs share the next one."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from longpole.core.board import Board
from longpole.core.model import Actor
from longpole.core.problems import Problem
from longpole.service.dispatch import transaction
from longpole.service.dispatch.calls import Answer, Call
from longpole.service.dispatch.transaction import Committed, Pace
from longpole.service.session import Session
from longpole.store import locks, prepared
from longpole.store.connection import Connection, Statement
from longpole.store.database import OUTAGES, Database, overloaded

T = TypeVar("T")

# In tasks asked for and outcomes. A few seconds' work may queue, and a fraction of a second's go together.
_MOST_QUEUED, _MOST_IN_A_ROUND = 100_000, 5_000
_A_CALL, _AN_EDIT = 20, 200
_PLANS_REMEMBERED = 2_000

Alone = Callable[[Connection], Awaitable[Any]]
Entry = tuple[Call | Alone, asyncio.Future[Any]]


@dataclass(slots=True)
class _Line:
    waiting: deque[Entry] = field(default_factory=deque)
    runner: asyncio.Task[None] | None = None
    pace: Pace = field(default_factory=Pace)


class PlanQueue:
    def __init__(self, db: Database, committed: Callable[[Board], None]) -> None:
        self._db = db
        self._committed = committed
        self._lines: dict[str, _Line] = {}
        self._queued = 0
        self._answering: set[asyncio.Task[None]] = set()

    def share(self, plan_id: str, call: Call) -> Awaitable[Answer]:
        return self._join(plan_id, call)

    async def edit(
        self,
        plan_id: str,
        actor: Actor,
        act: Callable[[Session], Awaitable[T]],
        lock: Statement | None = None,
    ) -> T:
        """Run `act` in a transaction of its own, under the plan's lock, and save its board."""

        async def alone(conn: Connection) -> T:
            async with prepared.transaction(conn, lock or locks.plan(plan_id)):
                session = await Session.open(conn, plan_id, actor)
                result = await act(session)
                await session.save()
            self._committed(session.board)
            return result

        result: T = await self._join(plan_id, alone)
        return result

    async def finish(self) -> None:
        if runners := [line.runner for line in self._lines.values() if line.runner]:
            await asyncio.wait(runners, timeout=2)

    def _join(self, plan_id: str, work: Call | Alone) -> asyncio.Future[Any]:
        if self._queued >= _MOST_QUEUED:
            raise overloaded()
        line = self._lines.get(plan_id)
        if line is None:
            if len(self._lines) >= _PLANS_REMEMBERED:
                self._lines = {name: busy for name, busy in self._lines.items() if busy.runner}
            line = self._lines[plan_id] = _Line()
        future = asyncio.get_running_loop().create_future()
        line.waiting.append((work, future))
        self._queued += _weight(work)
        if line.runner is None:
            line.runner = asyncio.create_task(self._drain(plan_id, line))
        return future

    async def _drain(self, plan_id: str, line: _Line) -> None:
        batch: list[Entry] = []
        try:
            while line.waiting:
                async with self._db.connection() as conn:
                    while batch := self._next(line):
                        await self._serve(conn, plan_id, line, batch)
                        batch = []
                        if self._db.crowded():  # busy plans must not keep every connection
                            break
        except Exception as error:
            self._queued -= sum(_weight(work) for work, _ in line.waiting)
            _fail([*batch, *line.waiting], error)
            line.waiting.clear()
        finally:
            line.runner = None

    def _next(self, line: _Line) -> list[Entry]:
        batch: list[Entry] = []
        room = _MOST_IN_A_ROUND
        while line.waiting and room > 0:
            work, future = line.waiting[0]
            if batch and not isinstance(work, Call):
                break
            line.waiting.popleft()
            self._queued -= _weight(work)
            if not future.done():
                batch.append((work, future))
                room -= _weight(work) if isinstance(work, Call) else room
        return batch

    async def _serve(self, conn: Connection, plan_id: str, line: _Line, batch: list[Entry]) -> None:
        work, future = batch[0]
        try:
            if isinstance(work, Call):
                shared = [call for call, _ in batch if isinstance(call, Call)]
                committed = await transaction.commit(conn, plan_id, shared, line.pace)
                self._answering.add(task := asyncio.create_task(self._answer(batch, committed, line.pace)))
                task.add_done_callback(self._answering.remove)
            else:
                _succeed(future, await work(conn))
        except OUTAGES:
            raise
        except Exception as error:
            if len(batch) == 1 or isinstance(error, Problem):
                _fail(batch, error)
                return
            for entry in batch:  # find out whose fault it was
                await self._serve(conn, plan_id, line, [entry])

    async def _answer(self, batch: list[Entry], committed: Committed, pace: Pace) -> None:
        try:
            self._committed(committed.board)
            answers = await transaction.complete(self._db, committed)
            # A worker that names no plan must choose one before it is back, so it needs the head start.
            if not any(isinstance(call, Call) and call.dispatch and not call.dispatch.plan for call, _ in batch):
                await pace.let_next_read()
            for (_, future), answer in zip(batch, answers, strict=True):
                _succeed(future, answer)
        except Exception as error:
            _fail(batch, error)


def _weight(work: Call | Alone) -> int:
    return _A_CALL + work.limit + len(work.reports) if isinstance(work, Call) else _AN_EDIT


def _succeed(future: asyncio.Future[Any], result: Any) -> None:
    if not future.done():
        future.set_result(result)


def _fail(batch: Sequence[Entry], error: Exception) -> None:
    for _, future in batch:
        if not future.done():
            future.set_exception(error)
