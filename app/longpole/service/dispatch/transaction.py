"""The transaction that the dispatches, outcomes and heartbeats of one plan share.

The usual one is two statements and no lock: a read, and a write that also reads the text of the tasks
that go out. The write changes nothing unless the plan's version is the same, and that text is complete
and small. Otherwise the transaction starts again with what it lacked: the locks of `store.locks`, the
text read before the write, or a lower limit. Either way the replies need no read after the commit.
"""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import islice

from longpole.core.board import Board, Want
from longpole.core.execution import attempts
from longpole.schemas.work import Job
from longpole.service.dispatch import calls, payload, wants
from longpole.service.dispatch.calls import Answer, Call
from longpole.service.session import Session
from longpole.store import locks
from longpole.store.board import reads, task_context, writes
from longpole.store.board.writes import Extras, TextIncomplete
from longpole.store.connection import Connection, Statement
from longpole.store.database import Conflict
from longpole.store.queries.stored_replies import Reply

_HINT_SECONDS = 2  # how long a plan is expected to need again what it needed once


class TooLarge(Exception):
    """The tasks of a transaction do not all fit in one reply. Nothing was written."""

    def __init__(self, fitting: int) -> None:
        self.fitting = fitting


class NeedsLocks(Exception):
    """A dispatch may take something that other plans share: a pool, a path or a registered agent."""


@dataclass(slots=True)
class Hints:
    """Until when a plan is expected to be as its last transactions found it. A wrong hint only costs a read."""

    contended: float = 0  # another replica writes to it
    shares: float = 0  # it raised NeedsLocks
    text_first: float = 0  # it raised TextIncomplete


def _soon() -> float:
    return time.monotonic() + _HINT_SECONDS


class Transaction(Session):
    """Decides calls on a board, in one batch or several, and then writes them all."""

    def __init__(self, conn: Connection, board: Board, *, locked: bool = False, carried: bool = False) -> None:
        super().__init__(conn, board, carried=carried)
        self.calls: list[Call] = []
        self.answers: list[Answer] = []
        self.shares = False
        self._locked, self._carried = locked, carried
        self._jobs: list[Job] = []
        self._wanted = 0

    @property
    def _room(self) -> int:
        """All the calls together get the room of one reply, which bounds the memory of a transaction."""
        return min((call.room for call in self.calls), default=0)

    async def fill(self, want: Want) -> None:
        await super().fill(wants.with_more(self.board, want) if self._carried else want)
        if want.page:
            self._check_paths()

    def _check_paths(self) -> None:
        if (fitting := payload.limit_by_paths(self.board, self._wanted, self._room)) < self._wanted:
            raise TooLarge(fitting)

    async def decide(self, batch: list[Call], read: Want) -> None:
        """`read` is what has just been read for these calls."""
        board = self.board
        self.calls += batch
        self._wanted += sum(call.limit for call in batch)
        self.shares = bool(self._wanted and (board.plan.pools or board.plan.has_paths or board.agents))
        if self.shares and not self._locked:
            raise NeedsLocks
        self._check_paths()
        answers = await self.run(calls.serve(board, batch, read.ending))
        self.answers += answers
        self._jobs += [payload.outline(board, *started) for answer in answers for started in answer.started]

    async def read_text(self) -> None:
        """Finish the tasks that go out, however many reads that takes."""
        started = [pair for answer in self.answers for pair in answer.started]
        self._jobs = await payload.read(self.conn, self.board, started, self._room)
        if len(self._jobs) < len(started):
            raise TooLarge(len(self._jobs))

    async def write(self, *, text_first: bool = False, assumed: bool = False) -> Board:
        """Save the changes, and return them with the time of the write. The board can go on at once.

        `assumed` says that nothing was read for this transaction, so the write checks what a read would have.
        """
        pairs = zip(self.calls, self.answers, strict=True)
        extras = Extras(
            replies=[self._stored_reply(call, answer) for call, answer in pairs if call.key and answer.started],
            keys=[call.key.name for call in self.calls if call.key and not call.part],
            assumed=calls.asking_agents(self.calls) if assumed else None,
        )
        if self._jobs and not text_first and (room := payload.room_for_text(self._jobs, self._room)) > 0:
            extras.text = task_context.query([task for answer in self.answers for task, _ in answer.started], room)
        elif self._jobs and assumed:
            raise TextIncomplete
        elif self._jobs:
            await self.read_text()
        await self.summarize()
        changes = self.board.hand_over()
        saved = await writes.save(self.conn, changes, extras)
        self.board.bytes_seen += saved.bytes_sent
        changes.now = saved.now
        for job, text in zip(self._jobs, saved.texts, strict=False):
            payload.fill(changes, job, text)
        self.share_out(changes)
        return changes

    def share_out(self, board: Board) -> None:
        jobs = iter(self._jobs)
        for answer in self.answers:
            answer.jobs, answer.more = list(islice(jobs, len(answer.started))), board.plan.offering

    def _stored_reply(self, call: Call, answer: Answer) -> Reply:
        """What a repeat with the same Idempotency-Key needs in order to get this answer again."""
        assert call.key and answer.served
        fresh = map(calls.shown, answer.outcomes)
        part = {
            "plan": self.board.plan.key,
            "round": answer.served.round,
            "picks": [(task.n, attempt.serial) for task, attempt in answer.started],
            "outcomes": [known or next(fresh) for known in call.earlier_outcomes],
        }
        return call.key.reply(part, part=call.part, last=len(answer.started) >= call.last_part_at)


async def _decide(conn: Connection, plan_id: str, batch: list[Call], board: Board | None, locked: bool) -> Transaction:
    """Read, and decide. `board` is the one that the plan's last transaction left, if it is carried."""
    carried = board is not None
    if board:
        want = wants.with_more(board, wants.on_carried(board, batch, outside=True))
        await reads.refresh(conn, board, want)
    else:
        board = await reads.open_board(conn, plan_id, want := wants.first(batch))
    transaction = Transaction(conn, board, locked=locked, carried=carried)
    board.actor = None
    await transaction.run(attempts.expire(board))
    await transaction.decide(batch, want)
    return transaction


async def commit(
    conn: Connection,
    plan_id: str,
    batch: list[Call],
    hints: Hints,
    board: Board | None,
    top_up: Callable[[], bool] | None,
) -> tuple[list[Answer], Board, Board | None]:
    """Serve the calls. Returns their answers, what was written, and the board if it may be carried.

    After a wait for another replica, `top_up` adds to `batch` the calls that came meanwhile, and says if it did.
    Raises TooLarge only for a batch of several, which must then go one at a time.
    """
    now = time.monotonic()
    locked, text_first = now < max(hints.contended, hints.shares), now < hints.text_first
    while True:
        try:
            async with locks.holding(conn, _locks(plan_id, batch)) if locked else nullcontext():
                late = top_up and hints.shares <= now < hints.contended and top_up()  # their agents are not locked
                transaction = await _decide(conn, plan_id, batch, board, locked and not late)
                if transaction.shares:
                    hints.shares = _soon()
                if not transaction.has_changes:
                    return transaction.answers, transaction.board, None
                changes = await transaction.write(text_first=text_first)
            transaction.board.now = changes.now
            return transaction.answers, changes, transaction.board if now >= hints.contended else None
        except Conflict:
            if locked and board is None:
                raise
            locked, hints.contended = True, _soon()
        except NeedsLocks:
            locked = True
        except TextIncomplete:
            text_first, hints.text_first = True, _soon()
        except TooLarge as error:
            if len(batch) > 1:
                raise
            batch = [replace(batch[0], limit=error.fitting, lowered=True)]
        board = top_up = None


def _locks(plan_id: str, batch: list[Call]) -> Statement:
    wanting = any(call.limit for call in batch)
    return locks.everything(plan_id, calls.asking_agents(batch)) if wanting else locks.plan(plan_id)


async def dry_run(conn: Connection, plan_id: str, call: Call) -> Answer:
    """The answer that a call would get. `conn` must see one moment, which stands in for the locks."""
    while True:
        try:
            transaction = await _decide(conn, plan_id, [call], None, locked=True)
            await transaction.read_text()
        except TooLarge as error:
            call = replace(call, limit=error.fitting, lowered=True)
        else:
            transaction.share_out(transaction.board)
            return transaction.answers[0]
