"""Wakes at the next deadline, so that a plan that nobody polls still gives back what it holds."""

import asyncio
import logging
import time
from contextlib import suppress

from longpole.core.problems import Problem
from longpole.service.dispatch.calls import Call
from longpole.service.dispatch.plan_queue import PlanQueue
from longpole.store.database import Database
from longpole.store.queries import plans, stored_replies

log = logging.getLogger(__name__)

LOOK_SECONDS = 1  # deadlines set by other replicas are noticed this soon
_SWEEP_SECONDS = 600


class Deadlines:
    def __init__(self, db: Database, queue: PlanQueue) -> None:
        self._db, self._queue = db, queue
        self._moved = asyncio.Event()
        self._running: dict[str, asyncio.Task[None]] = {}
        self._looks_at = 0.0

    def expect(self, seconds: float) -> None:
        if time.monotonic() + seconds < self._looks_at:
            self._moved.set()

    async def keep(self) -> None:
        sweeps_at = 0.0
        while True:
            self._moved.clear()
            self._looks_at = time.monotonic() + LOOK_SECONDS
            due = []
            with suppress(Problem):
                async with self._db.connection() as conn:
                    due = await plans.deadlines(conn, 8 + len(self._running))
                    if time.monotonic() > sweeps_at:
                        sweeps_at = time.monotonic() + _SWEEP_SECONDS
                        await stored_replies.sweep(conn)
            for plan_id, seconds in due:
                if seconds <= 0 and plan_id not in self._running:
                    self._running[plan_id] = asyncio.create_task(self._expire(plan_id))
            pause = min([LOOK_SECONDS, *(seconds + 0.002 for _, seconds in due if seconds > 0)])
            self._looks_at = time.monotonic() + pause
            with suppress(TimeoutError):
                await asyncio.wait_for(self._moved.wait(), pause)

    async def _expire(self, plan_id: str) -> None:
        try:
            await self._queue.share(plan_id, Call())
            self._moved.set()
        except Problem:
            pass  # the next look tries again
        except Exception:
            log.exception("Could not expire the leases of a plan")
        finally:
            del self._running[plan_id]
