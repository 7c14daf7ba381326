"""Every write to a plan queues here. Calls that arrive while a round runs share the next one.

A round first tries without a lock: one read, then one write that holds only if the plan's version
is unchanged. Where that fails, or the round could take something that other plans share, it runs
under the locks of `store.locks` instead.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from app.core.board import Board
from app.core.model import Actor
from app.core.problems import Problem
from app.service import calls, jobs
from app.service.calls import Answer, Call
from app.service.session import Session
from app.store import briefs, locks
from app.store.database import OUTAGES, Conflict, Connection, Database, overloaded
from app.store.replies import Reply

T = TypeVar("T")

_MOST_QUEUED = 5_000
_MOST_IN_A_ROUND = 2_000  # calls, outcomes and tasks asked for
_LOCKING_SECONDS = 2  # how long a plan that needed its locks is expected to need them again
_PLANS_REMEMBERED = 2_000

Alone = Callable[[Connection], Awaitable[Any]]
Entry = tuple[Call | Alone, asyncio.Future[Any]]


@dataclass(slots=True)
class _Line:
    """The queue of one plan, and guesses that spare its next round a read."""

    waiting: deque[Entry] = field(default_factory=deque)
    runner: asyncio.Task[None] | None = None
    lock_until: float = 0
    capped: bool = False


class Rounds:
    def __init__(self, db: Database, committed: Callable[[Board], None]) -> None:
        self._db = db
        self._committed = committed
        self._lines: dict[str, _Line] = {}
        self._queued = 0

    def share(self, plan_id: str, call: Call) -> Awaitable[Answer]:
        return self._join(plan_id, call)

    async def edit(
        self,
        plan_id: str,
        actor: Actor,
        act: Callable[[Session], Awaitable[T]],
        lock: Callable[[Connection, str], Awaitable[None]] = locks.plan,
    ) -> T:
        """Run `act` in a transaction of its own, under the plan's lock, and save its board."""

        async def alone(conn: Connection) -> T:
            async with conn.transaction():
                await lock(conn, plan_id)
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
        self._queued += 1
        if line.runner is None:
            line.runner = asyncio.create_task(self._drain(plan_id, line))
        return future

    async def _drain(self, plan_id: str, line: _Line) -> None:
        batch: list[Entry] = []
        try:
            while line.waiting:
                async with self._db.connection() as conn:
                    # The connection goes back now and then, so that busy plans cannot keep them all.
                    for _ in range(16):
                        if batch := self._next(line):
                            await self._serve(conn, plan_id, line, batch)
        except Exception as error:
            self._queued -= len(line.waiting)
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
            self._queued -= 1
            if not future.done():
                batch.append((work, future))
                room -= 1 + work.limit + len(work.reports) if isinstance(work, Call) else room
        return batch

    async def _serve(self, conn: Connection, plan_id: str, line: _Line, batch: list[Entry]) -> None:
        work = batch[0][0]
        try:
            if isinstance(work, Call):
                shared = [call for call, _ in batch if isinstance(call, Call)]
                results: Sequence[Any] = await self._round(conn, plan_id, line, shared)
            else:
                results = [await work(conn)]
        except OUTAGES:
            raise
        except Exception as error:
            if len(batch) == 1 or isinstance(error, Problem):
                _fail(batch, error)
                return
            for entry in batch:  # find out whose fault it was
                await self._serve(conn, plan_id, line, [entry])
            return
        for (_, future), result in zip(batch, results, strict=True):
            if not future.done():
                future.set_result(result)

    async def _round(self, conn: Connection, plan_id: str, line: _Line, batch: list[Call]) -> list[Answer]:
        played = None
        if time.monotonic() > line.lock_until:
            try:
                played = await _play(conn, plan_id, line, batch, locked=False)
            except Conflict:
                line.lock_until = time.monotonic() + _LOCKING_SECONDS
        if played is None:
            async with conn.transaction():
                if any(call.limit for call in batch):
                    await locks.everything(conn, plan_id, calls.agent_names(call.dispatch for call in batch))
                else:
                    await locks.plan(conn, plan_id)
                played = await _play(conn, plan_id, line, batch, locked=True)
        board, answers, found = played
        self._committed(board)
        started = [pair for answer in answers if answer.served for pair in answer.served.started]
        built = iter(await jobs.build(conn, board, started, briefs.decode(found) if found else None))
        for answer in answers:
            if answer.served:
                answer.jobs, answer.more = [next(built) for _ in answer.served.started], board.plan.offering
        return answers


async def _play(
    conn: Connection, plan_id: str, line: _Line, batch: list[Call], *, locked: bool
) -> tuple[Board, list[Answer], str]:
    want = calls.first_want(batch, capped=line.capped)
    session = await Session.open(conn, plan_id, None, want)
    board, plan = session.board, session.board.plan
    line.capped = plan.max_running is not None
    if want.page and (plan.pools or plan.has_paths or board.agents):
        if not locked:
            raise Conflict
        line.lock_until = time.monotonic() + _LOCKING_SECONDS
    answers = await session.run(calls.play(board, batch))
    started, keyed = [], []
    for call, answer in zip(batch, answers, strict=True):
        if answer.served and answer.served.started:
            started += [task for task, _ in answer.served.started]
            if call.key:
                keyed.append(_keyed(board, call, answer))
    return board, answers, await session.save(keyed, started)


def _keyed(board: Board, call: Call, answer: Answer) -> Reply:
    assert call.key and answer.served
    fresh = map(calls.shown, answer.outcomes)
    picks = [(task.n, attempt.serial) for task, attempt in answer.served.started]
    part = {
        "plan": board.plan.key,
        "round": answer.served.round,
        "picks": picks,
        "outcomes": [known or next(fresh) for known in call.key.outcomes],
    }
    return call.key.reply(part, last=len(picks) >= call.key.enough)


def _fail(batch: Sequence[Entry], error: Exception) -> None:
    for _, future in batch:
        if not future.done():
            future.set_exception(error)
