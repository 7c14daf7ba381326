"""One running copy of the service. It holds nothing that it could not read again from the database."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from cachetools import FIFOCache

from longpole.core.board import Board, Want
from longpole.core.model import Actor
from longpole.service.dispatch.long_poll import LongPolls
from longpole.service.dispatch.plan_queue import PlanQueue
from longpole.service.runtime import memory, metrics
from longpole.service.runtime.deadlines import Deadlines
from longpole.service.runtime.notifications import Change, Notifications
from longpole.service.session import Session
from longpole.service.tokens import TokenCache
from longpole.store.database import Database
from longpole.store.queries import plans

log = logging.getLogger(__name__)


class Replica:
    def __init__(
        self, url: str, token: str | None = None, listen_url: str | None = None, *, prepare: bool = True
    ) -> None:
        self.db = Database(url, prepare=prepare)
        self.token_cache = TokenCache(self.db, token)
        self.queue = PlanQueue(self.db, self.committed)
        self.long_polls = LongPolls()
        self.notifications = Notifications(self.db, listen_url or url, self._hear)
        self.deadlines = Deadlines(self.db, self.queue)
        self.plan_ids = FIFOCache[int, str](10_000)  # by key; a key is never given out twice

    def _hear(self, change: Change) -> None:
        if change.tokens or change.unknown:
            self.token_cache.forget()
        self.long_polls.hear(change)

    def committed(self, board: Board) -> None:
        plan = board.plan
        metrics.count(board)
        if plan.due_at is not None:
            self.deadlines.expect((plan.due_at - board.now).total_seconds())
        if board.events:
            work = plan.offering or plan.state in ("succeeded", "cancelled")
            shared = bool(board.ended or plan.kept_until)  # any event may have ended a place that it keeps
            self.notifications.send(Change({plan.id: work}, shared=shared), urgent=work and not board.was_offering)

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
        loops = (
            self.notifications.speak,
            self.notifications.listen,
            self.deadlines.keep,
            self.long_polls.look_again,
            memory.keep_small,
        )
        async with self.db.pool:
            tasks = [asyncio.create_task(_for_ever(loop)) for loop in loops]
            try:
                yield
            finally:
                await self.queue.finish()
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks, timeout=1)


async def _for_ever(loop: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await loop()
        except Exception:
            log.exception("A background task failed and starts again")
            await asyncio.sleep(1)
