"""Event streams. All the streams of a plan share one read of its new events, and one rendering of them."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from typing import NamedTuple

from longpole.core.model import Actor
from longpole.core.problems import Problem
from longpole.schemas.history import EventView
from longpole.service.replica import Replica
from longpole.service.views.history import event_view
from longpole.store.queries import plans, records

_PAGE = 500
_LOOK_SECONDS = 2
_PAGES_KEPT = 16  # a stream that is further behind reads for itself until it has caught up
# After new events a feed pauses, so that a busy plan's go out many at a time. Each stream adds to the pause.
_PAUSE_SECONDS, _SECONDS_A_STREAM = 0.01, 0.0005
_own_reads = asyncio.Semaphore(4)  # a crowd of new streams must leave connections for dispatches

Render = Callable[[list[EventView]], bytes]


class _Page(NamedTuple):
    after: int
    events: list[EventView]
    text: bytes


class _Feed:
    def __init__(self, replica: Replica, key: int, last: int, render: Render) -> None:
        self._replica, self._key, self._render = replica, key, render
        self.last = last  # the newest event that it knows of
        self.streams = 0
        self.looked = asyncio.Event()  # set, and replaced, after each look
        self._pages = deque[_Page](maxlen=_PAGES_KEPT)
        self.task = asyncio.create_task(self._follow())

    async def _read(self, after: int, most: int) -> _Page | None:
        """None if the plan has been deleted."""
        with suppress(Problem):  # the database is away; a stream outlasts that
            async with self._replica.db.connection() as conn:
                found = [event_view(*entry) for entry in await records.events(conn, self._key, after, most)]
                return _Page(after, found, self._render(found)) if found or await plans.id_of(conn, self._key) else None
        return _Page(after, [], b"")

    async def _follow(self) -> None:
        writer = self._replica.writer
        try:
            with writer.watch(self._key) as changed:
                while self.streams and not writer.closing:
                    changed.clear()
                    if (page := await self._read(self.last, _PAGE)) is None:
                        return
                    if page.events:
                        self._pages.append(page)
                        self.last += len(page.events)
                    self.looked.set()
                    self.looked = asyncio.Event()
                    if len(page.events) < _PAGE:
                        await asyncio.sleep(_PAUSE_SECONDS + self.streams * _SECONDS_A_STREAM if page.events else 0)
                        with suppress(TimeoutError):  # so that its streams check on their readers
                            await asyncio.wait_for(changed.wait(), _LOOK_SECONDS)
        finally:
            del _feeds[self._replica, self._key]
            self.looked.set()

    async def page(self, after: int) -> _Page | None:
        """The next events that the feed knows of."""
        for page in reversed(self._pages):
            if page.after <= after:
                rest = page.events[after - page.after :]
                return page if page.after == after else _Page(after, rest, self._render(rest))
        async with _own_reads:
            # A reader that leaves in mid-query would otherwise cost the pool a connection.
            return await asyncio.shield(self._read(after, min(self.last - after, _PAGE)))


_feeds: dict[tuple[Replica, int], _Feed] = {}  # by the plan's key


async def follow(
    replica: Replica, actor: Actor, plan_id: str, after: int, render: Render
) -> AsyncGenerator[bytes, None]:
    """Check that the plan exists, then give its events as they come, until it is deleted.

    An empty text says that there is nothing new, which is a chance to check on the reader.
    """
    async with _own_reads:
        plan = await replica.plan(plan_id, actor)

    async def pages(after: int) -> AsyncGenerator[bytes, None]:
        if (feed := _feeds.get((replica, plan.key))) is None:
            feed = _feeds[replica, plan.key] = _Feed(replica, plan.key, plan.ledger.events, render)
        feed.streams += 1
        try:
            while not feed.task.done():
                looked, page = feed.looked, await feed.page(after) if after < feed.last else _Page(after, [], b"")
                if page is None:
                    return
                yield page.text
                after += len(page.events)
                if after >= feed.last or not page.events:
                    await looked.wait()
        finally:
            feed.streams -= 1

    return pages(after)
