"""The transaction that the dispatches, outcomes and heartbeats of one plan share.

The usual one is two statements and no lock: a read, and a write that also reads the text of the tasks
that go out. The write changes nothing unless the plan's version is the same, and that text is complete
and small. Otherwise the transaction starts again with what it lacked: the locks of `store.locks`, the
text read before the write, or a lower limit. Either way the replies need no read after the commit.
"""

import asyncio
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from itertools import islice

from longpole.core.board import Board
from longpole.service.dispatch import calls, payload
from longpole.service.dispatch.calls import Answer, Call
from longpole.service.session import Session
from longpole.store import locks, prepared
from longpole.store.board import task_context
from longpole.store.board.writes import TextIncomplete
from longpole.store.connection import Connection, Statement
from longpole.store.database import Conflict
from longpole.store.queries.stored_replies import Reply

_HINT_SECONDS = 2  # how long a plan is expected to need again what it needed once
_HOLD_SECONDS = 0.02  # the longest that replies wait for the next transaction's read


class TooLarge(Exception):
    """The tasks of a transaction do not all fit in one reply. Nothing was written."""

    def __init__(self, fitting: int) -> None:
        self.fitting = fitting


@dataclass(slots=True)
class Hints:
    """What a plan's last transactions needed, so that the next starts with it. A wrong hint only costs a read."""

    lock_until: float = 0
    text_first_until: float = 0
    has_max_running: bool = False
    has_read: asyncio.Event = field(default_factory=asyncio.Event)  # clear while a transaction reads its board

    async def wait_for_read(self) -> None:
        """Wait until the next transaction has read. Replies sent after that overlap its write, and delay nothing."""
        if not self.has_read.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(_HOLD_SECONDS):
                    await self.has_read.wait()


async def commit(conn: Connection, plan_id: str, batch: list[Call], hints: Hints) -> tuple[Board, list[Answer]]:
    """Serve the calls. Raises TooLarge only for a batch of several, which must then go one at a time."""
    now = time.monotonic()
    locked, text_first = now < hints.lock_until, now < hints.text_first_until
    while True:
        try:
            async with prepared.transaction(conn, _locks(plan_id, batch)) if locked else nullcontext():
                return await _run(conn, plan_id, batch, hints, locked=locked, text_first=text_first)
        except Conflict:
            if locked:
                raise
            locked, hints.lock_until = True, time.monotonic() + _HINT_SECONDS
        except TextIncomplete:
            text_first, hints.text_first_until = True, time.monotonic() + _HINT_SECONDS
        except TooLarge as error:
            if len(batch) > 1:
                raise
            batch = [replace(batch[0], limit=error.fitting, lowered=True)]


def _locks(plan_id: str, batch: list[Call]) -> Statement:
    if any(call.limit for call in batch):
        return locks.everything(plan_id, calls.agent_names(call.dispatch for call in batch))
    return locks.plan(plan_id)


async def _run(
    conn: Connection, plan_id: str, batch: list[Call], hints: Hints, *, locked: bool, text_first: bool
) -> tuple[Board, list[Answer]]:
    want = calls.first_want(batch, has_max_running=hints.has_max_running)
    hints.has_read.clear()
    try:
        session = await Session.open(conn, plan_id, None, want)
    finally:
        hints.has_read.set()
    board, plan = session.board, session.board.plan
    hints.has_max_running = plan.max_running is not None
    if want.page and (plan.pools or plan.has_paths or board.agents):  # it may take what other plans share
        if not locked:
            raise Conflict
        hints.lock_until = time.monotonic() + _HINT_SECONDS
    # All the calls together get the room of one reply, which bounds the memory of a transaction.
    room, wanted = min(call.room for call in batch), sum(call.limit for call in batch)
    if (fitting := payload.limit_by_paths(board, wanted, room)) < wanted:
        raise TooLarge(fitting)
    answers = await session.run(calls.serve(board, batch))

    started = [pair for answer in answers for pair in answer.started]
    replies = [_stored_reply(board, c, a) for c, a in zip(batch, answers, strict=True) if c.key and a.started]
    jobs = [payload.outline(board, task, attempt) for task, attempt in started]
    if started and not text_first and (text_room := payload.room_for_text(jobs, room)) > 0:
        query = task_context.query([task for task, _ in started], text_room)
        texts = task_context.decode(await session.save(replies, query, commit=locked))
        for job, text in zip(jobs, texts, strict=True):
            payload.fill(board, job, text)
    else:
        jobs = await payload.read(conn, board, started, room)
        if len(jobs) < len(started):
            raise TooLarge(len(jobs))
        await session.save(replies, commit=locked)
    each = iter(jobs)
    for answer in answers:
        answer.jobs, answer.more = list(islice(each, len(answer.started))), plan.offering
    return board, answers


def _stored_reply(board: Board, call: Call, answer: Answer) -> Reply:
    """What a repeat with the same Idempotency-Key needs in order to get this answer again."""
    assert call.key and answer.served
    fresh = map(calls.shown, answer.outcomes)
    part = {
        "plan": board.plan.key,
        "round": answer.served.round,
        "picks": [(task.n, attempt.serial) for task, attempt in answer.started],
        "outcomes": [known or next(fresh) for known in call.earlier_outcomes],
    }
    return call.key.reply(part, part=call.part, last=len(answer.started) >= call.last_part_at)
