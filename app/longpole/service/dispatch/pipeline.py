"""Serves a plan's calls with no lock taken ahead, deciding the next transaction while the last one is written.

The first transaction reads a board, and the next ones carry it, so they read only the rows that it lacks. An
answer goes out only after its own write has committed. At any doubt the board is dropped, and every call that
has no answer yet goes back in line.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext

from longpole.core.board import Board, Want
from longpole.core.problems import Problem
from longpole.service.dispatch.calls import Call
from longpole.service.dispatch.transaction import TooLarge, Transaction
from longpole.service.dispatch.waiting_line import Entry, Line
from longpole.store.board import reads, writes
from longpole.store.connection import Connection
from longpole.store.database import OUTAGES, Conflict, Database
from longpole.store.queries import stored_replies

log = logging.getLogger(__name__)


class _Outdated(Exception):
    """A carried board is, or may be, out of date. A new one will do."""


def _cause(error: Exception, transaction: Transaction | None) -> Exception:
    return _Outdated() if isinstance(error, Conflict) and transaction and transaction.carried else error


class _Carried(Transaction):
    """Reads on a second connection, so that it need not wait for the write before it."""

    def __init__(self, db: Database, conn: Connection, board: Board, text_first: bool) -> None:
        super().__init__(conn, board, carried=True, text_first=text_first)
        self._db = db

    async def fill(self, want: Want) -> None:
        own = self.conn
        async with nullcontext(own) if reads.must_follow_writes(want) else self._db.beside(own) as reader:
            self.conn = reader
            try:
                await super().fill(want)
            finally:
                self.conn = own


class Pipeline:
    def __init__(self, db: Database, conn: Connection, line: Line, may_carry: Callable[[Board], bool]) -> None:
        self._db, self._conn, self._line, self._may_carry = db, conn, line, may_carry
        self._unanswered: deque[Entry] = deque()  # of the transaction that is being written, then of the next
        self._next: Transaction | None = None  # not being written yet, so more calls can join it
        self._deciding = False  # calls are joining it now, so it must not be written
        self._served = False  # any call, on this connection
        self._writer: asyncio.Task[None] | None = None
        self._error: Exception | None = None

    async def serve(self) -> bool:
        """Serve calls for as long as they keep coming. False if the next ones must go under the locks."""
        line = self._line
        try:
            while not self._error:
                if self._next and not self._writer:
                    self._writer = asyncio.create_task(self._write())
                    await asyncio.sleep(0)
                elif self._may_go_on() and (batch := self._take()):
                    await self._decide(batch)
                elif self._writer:
                    await line.wait()
                else:
                    break
        except Exception as error:
            self._error = self._error or _cause(error, self._next)
        if self._writer:
            await self._writer
        line.put_back(self._unanswered)
        if self._error or not (line.board and self._may_carry(line.board)):
            line.board = None
        match self._error:
            case None | _Outdated():
                return True
            case writes.TextIncomplete():
                line.text_first.give()
                return True
            case Conflict():
                line.contended.give()
            case cause if isinstance(cause, OUTAGES):
                raise cause
            case cause if not (isinstance(cause, Problem | TooLarge) or stored_replies.is_taken(cause)):
                log.error("A transaction failed, and starts again", exc_info=cause)
        return False

    def _may_go_on(self) -> bool:
        if (board := self._line.board) is None:
            return not self._served
        # What another plan held when the last calls came, it may have given back before the next did.
        if self._next and (board.held.foreign or board.held.rivals):
            return False
        return self._may_carry(board) and not (self._served and self._db.crowded())

    def _take(self) -> list[Call]:
        entries, batch = self._line.take_calls(self._next.weight if self._next else 0)
        self._unanswered += entries
        return batch

    async def _decide(self, batch: list[Call]) -> None:
        line, self._deciding, self._served = self._line, True, True
        if (board := line.board) is None:
            self._next = await Transaction.begin(self._conn, line.plan_id, batch, text_first=bool(line.text_first))
            line.board, line.now = self._next.board, self._next.board.now
        else:
            if self._next is None:
                board.now = max(board.now, line.now)
                self._next = _Carried(self._db, self._conn, board, bool(line.text_first))
            if board.plan.due_at and board.plan.due_at <= board.now + writes.CLOCK_LAG:
                raise _Outdated  # only a read can tell whether a lease has ended
            await self._next.decide(batch)
        if not self._next.has_changes:
            if self._next.carried:
                raise _Outdated  # with no write, nothing would check the answers
            self._answer(self._next)
            self._next = line.board = None
        elif self._next.keeps_board:
            if self._writer:
                await self._writer
            self._deciding = False
            await self._write()
        self._deciding = False

    async def _write(self) -> None:
        """Write one transaction after another, while one is ready."""
        while (transaction := self._next) and not self._deciding and not self._error:
            self._next = None
            self._line.stirred.set()  # calls that did not fit can be decided now
            try:
                changes = await transaction.write()
                self._line.now = changes.now
                self._answer(transaction)
                self._line.committed(changes)
            except Exception as error:
                self._error = _cause(error, transaction)  # it may be why a later transaction has failed
        self._writer = None
        self._line.stirred.set()

    def _answer(self, transaction: Transaction) -> None:
        for answer in transaction.answers:
            self._unanswered.popleft().succeed(answer)
