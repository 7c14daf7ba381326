"""Serves a busy plan from its carried board, deciding the next transaction while the last one is written.

Nothing is read unless the board lacks a row. In its place each write checks the plan's version, the clock, and
that the agents are not registered. An answer goes out only after its own write has committed. At any doubt
the board is dropped, and every call that has no answer yet goes back in line for an ordinary transaction.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext

from longpole.core.board import Board, Want
from longpole.core.problems import Problem
from longpole.service.dispatch import wants
from longpole.service.dispatch.calls import Call
from longpole.service.dispatch.transaction import NeedsLocks, TooLarge, Transaction
from longpole.service.dispatch.waiting_line import Entry, Line
from longpole.store.board import writes
from longpole.store.connection import Connection
from longpole.store.database import OUTAGES, Conflict, Database
from longpole.store.queries import stored_replies

log = logging.getLogger(__name__)

_MOST_WEIGHT = 900  # of a transaction; more tasks could not be sure to fit in a reply before their text is read
_EXPECTED = (Conflict, NeedsLocks, TooLarge, writes.TextIncomplete, Problem)


class _Overlapping(Transaction):
    """Reads on a second connection, so that it need not wait for the write before it."""

    def __init__(self, db: Database, conn: Connection, board: Board) -> None:
        super().__init__(conn, board, carried=True)
        self._db = db

    async def fill(self, want: Want) -> None:
        own = self.conn
        # A list by status is cut to a length, so it must not hold the rows that the last write moves.
        async with nullcontext(own) if want.statuses else self._db.beside(own) as self.conn:
            await super().fill(want)
        self.conn = own


class BusyPlan:
    def __init__(
        self, db: Database, conn: Connection, board: Board, line: Line, committed: Callable[[Board], None]
    ) -> None:
        self._db, self._conn, self._board, self._line, self._committed = db, conn, board, line, committed
        self._now = board.now  # of the last write
        self._unanswered: deque[Entry] = deque()
        self._next: Transaction | None = None  # decided, and not being written yet
        self._deciding = False
        self._writer: asyncio.Task[None] | None = None
        self._error: Exception | None = None

    async def serve(self, may_carry: Callable[[], bool]) -> bool:
        """Serve calls for as long as they keep coming. False if the board must be dropped."""
        try:
            while not self._error:
                if self._next and not self._writer:
                    self._writer = asyncio.create_task(self._write())
                    await asyncio.sleep(0)
                elif may_carry() and not self._db.crowded() and (batch := self._take()):
                    await self._decide(batch)
                elif self._writer:
                    await self._line.wait()
                else:
                    break
        except Exception as error:
            self._error = self._error or error
        if self._writer:
            await self._writer
        self._board.now = self._now
        self._line.put_back(self._unanswered)
        if isinstance(self._error, OUTAGES):
            raise self._error
        if self._error and not (isinstance(self._error, _EXPECTED) or stored_replies.is_taken(self._error)):
            log.error("A transaction on a carried board failed, and starts again", exc_info=self._error)
        return self._error is None

    def _take(self) -> list[Call]:
        decided = self._next.calls if self._next else []
        entries, batch = self._line.take_calls(_MOST_WEIGHT - sum(call.weight for call in decided))
        self._unanswered += entries
        return batch

    async def _decide(self, batch: list[Call]) -> None:
        board, self._deciding = self._board, True
        if self._next is None:
            board.now = max(board.now, self._now)
            self._next = _Overlapping(self._db, self._conn, board)
        if board.plan.due_at and board.plan.due_at <= board.now + writes.CLOCK_LAG:
            raise Conflict  # only a read can tell whether a lease has ended
        transaction, want = self._next, wants.on_carried(board, batch)
        if want.attempts or want.down:
            await transaction.fill(want)
        await transaction.decide(batch, want)
        if not transaction.has_changes:
            raise Conflict  # with no write, nothing would check the answers
        if board.whole or writes.is_large(board):  # no other may change the board while this one is written
            if self._writer:
                await self._writer
            self._deciding = False
            await self._write()
        self._deciding = False

    async def _write(self) -> None:
        """Write one transaction after another, while one is ready."""
        try:
            while self._next and not self._deciding and not self._error:
                transaction, self._next = self._next, None
                self._line.stirred.set()  # calls that did not fit can be decided now
                changes = await transaction.write(assumed=True)
                self._now = changes.now
                for answer in transaction.answers:
                    self._unanswered.popleft().succeed(answer)
                self._committed(changes)
        except Exception as error:
            self._error = error
        finally:
            self._writer = None
            self._line.stirred.set()
