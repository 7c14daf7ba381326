"""The transaction that the dispatches, outcomes and heartbeats of one plan share.

The usual one takes no lock ahead. Its write is one statement, which also reads the text of the tasks that go out,
and changes nothing unless all that was read is still the same, and that text is complete and small. Otherwise the
calls start again with what they lacked: the locks, the text read before the write, or a lower limit. Either way
the replies need no read after the commit.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import islice

from longpole.core.board import Board, Want
from longpole.core.execution import attempts
from longpole.core.scheduling.holdings import AGENT
from longpole.schemas.work import Job
from longpole.service.dispatch import calls, payload, wants
from longpole.service.dispatch.calls import Answer, Call
from longpole.service.session import Session
from longpole.store.board import reads, task_context, writes
from longpole.store.board.writes import Extras
from longpole.store.connection import Connection
from longpole.store.queries.stored_replies import Reply


class TooLarge(Exception):
    """The tasks of a transaction do not all fit in one reply. Nothing was written."""

    def __init__(self, fitting: int) -> None:
        self.fitting = fitting

    def lower(self, call: Call) -> Call:
        return replace(call, limit=self.fitting, lowered=True)


class Transaction(Session):
    """Decides calls on a board, in one batch or several, and then writes them all.

    A `carried` board was not read for this transaction, so its write checks what a read would have.
    """

    def __init__(self, conn: Connection, board: Board, *, carried: bool = False, text_first: bool = False) -> None:
        super().__init__(conn, board, carried=carried)
        self.carried = carried
        self.calls: list[Call] = []
        self.answers: list[Answer] = []
        self.weight = 0
        self._text_first = text_first
        self._jobs: list[Job] = []
        self._wanted = self._outline_bytes = 0

    @classmethod
    async def begin(
        cls, conn: Connection, plan_id: str, batch: Sequence[Call], *, text_first: bool = False
    ) -> "Transaction":
        """Read a new board, and decide these calls on it."""
        transaction = cls(conn, await reads.open_board(conn, plan_id, wants.first(batch)), text_first=text_first)
        await transaction.run(attempts.expire(transaction.board))
        await transaction.decide(batch)
        return transaction

    @property
    def _room(self) -> int:
        """All the calls together get the room of one reply, which bounds the memory of a transaction."""
        return min([call.room for call in self.calls])

    async def fill(self, want: Want) -> None:
        await super().fill(wants.with_more(self.board, want) if self.carried else want)
        if want.page:
            self._check_paths()

    def _check_paths(self) -> None:
        if (fitting := payload.limit_by_paths(self.board, self._wanted, self._room)) < self._wanted:
            raise TooLarge(fitting)

    async def decide(self, batch: Sequence[Call]) -> None:
        board = self.board
        self.calls += batch
        for call in batch:
            self._wanted += call.limit
            self.weight += call.weight
        if self.carried and (want := wants.on_carried(board, batch)):
            await self.fill(want)
        self._check_paths()
        answers = await self.run(calls.serve(board, batch))
        self.answers += answers
        jobs = [payload.outline(board, *started) for answer in answers for started in answer.started]
        self._jobs += jobs
        self._outline_bytes += payload.most_bytes(jobs, self._room)

    @property
    def _reads_text_first(self) -> bool:
        return bool(self._jobs) and (self._text_first or self._outline_bytes >= self._room)

    @property
    def keeps_board(self) -> bool:
        """Whether its write goes on using the board after it has begun, so that nothing else may change that."""
        return self._reads_text_first or self.board.whole or writes.is_large(self.board)

    async def read_text(self) -> None:
        """Finish the tasks that go out, however many reads that takes."""
        started = [pair for answer in self.answers for pair in answer.started]
        self._jobs = await payload.read(self.conn, self.board, started, self._room)
        if len(self._jobs) < len(started):
            raise TooLarge(len(self._jobs))

    async def write(self, *, locked: Collection[str] = ()) -> Board:
        """Save the changes, and return them with the time of the write. `locked` resources need no check."""
        board, agents = self.board, calls.asking_agents(self.calls)
        pairs = zip(self.calls, self.answers, strict=True)
        extras = Extras(
            replies=[self._stored_reply(call, answer) for call, answer in pairs if call.key and answer.started],
            keys=[call.key.name for call in self.calls if call.key and not call.part],
            unregistered=agents - board.agents.keys(),
            carried=self.carried,
        )
        if self._wanted:
            read = board.held.raise_versions(AGENT + name for name in agents if name in board.agents)
            extras.resources = {name: version for name, version in read.items() if name not in locked}
        if self._reads_text_first:
            await self.read_text()
        elif self._jobs:
            tasks = [task for answer in self.answers for task, _ in answer.started]
            extras.text = task_context.query(tasks, self._room - self._outline_bytes)
        await self.summarize()
        changes = board.hand_over()
        saved = await writes.save(self.conn, changes, extras)
        board.bytes_seen += saved.bytes_sent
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


async def dry_run(conn: Connection, plan_id: str, call: Call) -> Answer:
    """The answer that a call would get. `conn` must see one moment."""
    while True:
        try:
            transaction = await Transaction.begin(conn, plan_id, [call])
            await transaction.read_text()
        except TooLarge as error:
            call = error.lower(call)
        else:
            transaction.share_out(transaction.board)
            return transaction.answers[0]
