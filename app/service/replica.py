"""One running copy of the service. It holds nothing that the database does not."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from app.core.board import Board, Want
from app.core.model import Actor
from app.service import memory, metrics
from app.service.deadlines import Deadlines
from app.service.rounds import Rounds
from app.service.session import Session
from app.service.signals import Change, Signals
from app.service.tokens import Keyring
from app.service.waiting import Waiting
from app.store import plans
from app.store.database import Database

log = logging.getLogger(__name__)


class Replica:
    def __init__(
        self, url: str, token: str | None = None, listen_url: str | None = None, *, prepare: bool = True
    ) -> None:
        self.db = Database(url, prepare=prepare)
        self.keyring = Keyring(self.db, token)
        self.rounds = Rounds(self.db, self.committed)
        self.waiting = Waiting()
        self.signals = Signals(self.db, listen_url or url, self._hear)
        self.deadlines = Deadlines(self.db, self.rounds)
        self.plan_ids: dict[int, str] = {}  # by key; a key is never given out twice

    def _hear(self, change: Change) -> None:
        if change.tokens or change.unknown:
            self.keyring.forget()
        self.waiting.hear(change)

    def committed(self, board: Board) -> None:
        plan = board.plan
        metrics.count(board)
        if plan.due_at is not None:
            self.deadlines.expect((plan.due_at - board.now).total_seconds())
        if board.events:
            work = plan.offering or plan.state in ("succeeded", "cancelled")
            self.signals.send(Change({plan.id: work}, shared=bool(board.ended)), urgent=work and not board.was_offering)

    async def ping(self) -> None:
        async with self.db.connection() as conn:
            await plans.now(conn)

    @asynccontextmanager
    async def view(self, plan_id: str, actor: Actor, want: Want | None = None) -> AsyncIterator[Session]:
        """The plan at one moment. Nothing done to this board is saved."""
        async with self.db.snapshot() as conn:
            yield await Session.open(conn, plan_id, actor, want)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        chores = (
            self.signals.speak,
            self.signals.listen,
            self.deadlines.keep,
            self.waiting.look_again,
            memory.keep_small,
        )
        async with self.db.pool:
            tasks = [asyncio.create_task(_for_ever(chore)) for chore in chores]
            try:
                yield
            finally:
                await self.rounds.finish()
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks, timeout=1)


async def _for_ever(chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await chore()
        except Exception:
            log.exception("A background task failed and starts again")
            await asyncio.sleep(1)
