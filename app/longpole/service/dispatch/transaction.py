"""The transaction that many callers share.

It first tries without a lock: one read, then one write that holds only if the plan's version is
unchanged. Where that fails, or it could take something that other plans share, it runs under the
locks of `store.locks` instead.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from longpole.core.board import Board
from longpole.service.dispatch import calls, payload
from longpole.service.dispatch.calls import Answer, Call
from longpole.service.session import Session
from longpole.store import locks, prepared
from longpole.store.board import task_context
from longpole.store.connection import Connection
from longpole.store.database import Conflict, Database
from longpole.store.queries.stored_replies import Reply

_LOCKING_SECONDS = 2  # how long a plan that needed its locks is expected to need them again
_READING_SECONDS = 0.02  # the longest that replies wait for the next transaction


@dataclass(slots=True)
class Pace:
    """What links one transaction of a plan to the next."""

    # Hunches. A wrong one only costs a read.
    lock_until: float = 0
    capped: bool = False
    has_read: asyncio.Event = field(default_factory=asyncio.Event)

    async def let_next_read(self) -> None:
        """Replies that are sent during the next transaction's write, and not its read, hold nothing up."""
        if not self.has_read.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(_READING_SECONDS):
                    await self.has_read.wait()


class Committed(NamedTuple):
    board: Board
    answers: list[Answer]
    briefs: bytes


async def commit(conn: Connection, plan_id: str, batch: list[Call], pace: Pace) -> Committed:
    if time.monotonic() > pace.lock_until:
        try:
            return await _play(conn, plan_id, batch, pace, locked=False)
        except Conflict:
            pace.lock_until = time.monotonic() + _LOCKING_SECONDS
    takes, agents = any(call.limit for call in batch), calls.agent_names(call.dispatch for call in batch)
    async with prepared.transaction(conn, locks.everything(plan_id, agents) if takes else locks.plan(plan_id)):
        return await _play(conn, plan_id, batch, pace, locked=True)


async def _play(conn: Connection, plan_id: str, batch: list[Call], pace: Pace, *, locked: bool) -> Committed:
    want = calls.first_want(batch, capped=pace.capped)
    pace.has_read.clear()
    try:
        session = await Session.open(conn, plan_id, None, want)
    finally:
        pace.has_read.set()
    board, plan = session.board, session.board.plan
    pace.capped = plan.max_running is not None
    if want.page and (plan.pools or plan.has_paths or board.agents):
        if not locked:
            raise Conflict
        pace.lock_until = time.monotonic() + _LOCKING_SECONDS
    answers = await session.run(calls.play(board, batch))
    started, keyed = [], []
    for call, answer in zip(batch, answers, strict=True):
        if answer.served and answer.served.started:
            started += [task for task, _ in answer.served.started]
            if call.key:
                keyed.append(_keyed(board, call, answer))
    return Committed(board, answers, await session.save(keyed, started, commit=locked))


def _keyed(board: Board, call: Call, answer: Answer) -> Reply:
    assert call.key and answer.served
    fresh = map(calls.shown, answer.outcomes)
    part = {
        "plan": board.plan.key,
        "round": answer.served.round,
        "picks": [(task.n, attempt.serial) for task, attempt in answer.served.started],
        "outcomes": [known or next(fresh) for known in call.key.outcomes],
    }
    return call.key.reply(part, last=len(answer.served.started) >= call.key.enough)


async def complete(db: Database, committed: Committed) -> list[Answer]:
    """Fill in the jobs. This comes after the commit, while the plan's next transaction is under way."""
    board, answers, text = committed
    if started := [pair for answer in answers if answer.served for pair in answer.served.started]:
        built = iter(await payload.build(db.connection, board, started, task_context.decode(text)))
        for answer in answers:
            if answer.served:
                answer.jobs, answer.more = [next(built) for _ in answer.served.started], board.plan.offering
    return answers
