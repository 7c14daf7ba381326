"""Event streams. All the streams of the same plans share one read of their new events, and one rendering of them."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from longpole.core.model import Actor
from longpole.core.problems import Problem
from longpole.schemas.history import EventView
from longpole.service.replica import Replica
from longpole.service.views import history
from longpole.service.views.history import Scope
from longpole.store.database import Connection
from longpole.store.queries import plans, records
from longpole.store.queries.records import Position

_PAGE = 500
_LOOK_SECONDS = 2
_PAGES_KEPT = 16  # a stream that is further behind reads for itself until it has caught up
# After new events a feed pauses, so that a busy plan's go out many at a time. Each stream adds to the pause.
_PAUSE_SECONDS, _SECONDS_A_STREAM = 0.01, 0.0005
_SCOPE_PAUSE_SECONDS = 0.1  # longer, as any commit at all wakes a feed of many plans
_own_reads = asyncio.Semaphore(4)  # a crowd of new streams must leave connections for dispatches

Render = Callable[[list[EventView]], bytes]
Source = int | Scope  # one plan's key, where only the `seq` of a position counts, or many plans
Entries = Sequence[tuple[EventView, Position]]


class _Page(NamedTuple):
    """All the events that lie after `after`, up to `end`."""

    after: Position
    end: Position
    entries: Entries = ()
    text: bytes = b""


async def _next(conn: Connection, source: Source, after: Position) -> tuple[Entries, Position] | None:
    """Events, and how far they reach. None if the plan has been deleted."""
    if isinstance(source, Scope):
        latest = await history.latest(conn)
        found = await source.events(conn, after, latest, _PAGE)
        return found, found[-1][1] if len(found) == _PAGE else max(latest, after)
    if stored := await records.events(conn, source, after[2], _PAGE):
        return [(history.event_view(*each), (0, 0, each[0])) for each in stored], (0, 0, stored[-1][0])
    return ([], after) if await plans.id_of(conn, source) else None


class _Feed:
    def __init__(self, replica: Replica, source: Source, last: Position, render: Render) -> None:
        self._replica, self._source, self._render = replica, source, render
        self.last = last  # it knows of all events up to here
        self.streams = 0
        self.looked = asyncio.Event()  # set, and replaced, after each look
        self._kept: deque[_Page] = deque(maxlen=_PAGES_KEPT)  # the newest first
        self.task = asyncio.create_task(self._follow())

    def _rendered(self, after: Position, entries: Entries, end: Position) -> _Page:
        return _Page(after, end, entries, self._render([event for event, _ in entries]))

    async def _read(self, after: Position) -> _Page | None:
        with suppress(Problem):  # the database is away; a stream outlasts that
            async with self._replica.db.connection() as conn:
                found = await _next(conn, self._source, after)
            return None if found is None else self._rendered(after, *found)
        return _Page(after, after)

    async def _follow(self) -> None:
        writer, key = self._replica.writer, None if isinstance(self._source, Scope) else self._source
        try:
            with writer.watch(key) as changed:
                while self.streams and not writer.closing:
                    changed.clear()
                    if (page := await self._read(self.last)) is None:
                        return
                    if page.end > self.last:
                        self._kept.appendleft(page)
                        self.last = page.end
                    self.looked.set()
                    self.looked = asyncio.Event()
                    if len(page.entries) < _PAGE:
                        pause = _PAUSE_SECONDS + self.streams * _SECONDS_A_STREAM if page.entries else 0
                        await asyncio.sleep(pause + _SCOPE_PAUSE_SECONDS * (key is None))
                        with suppress(TimeoutError):  # so that its streams check on their readers
                            await asyncio.wait_for(changed.wait(), _LOOK_SECONDS)
        finally:
            del _feeds[self._replica, self._source]
            self.looked.set()

    async def page(self, after: Position) -> _Page | None:
        """The next events that the feed knows of."""
        if after >= self.last:
            return _Page(after, after)
        for page in self._kept:
            if page.after == after:
                return page
            if page.after < after:
                return self._rendered(after, [each for each in page.entries if each[1] > after], page.end)
        async with _own_reads:
            # A reader that leaves in mid-query would otherwise cost the pool a connection.
            return await asyncio.shield(self._read(after))


_feeds: dict[tuple[Replica, Source], _Feed] = {}


async def _pages(
    replica: Replica, source: Source, after: Position, last: Position, render: Render
) -> AsyncGenerator[bytes, None]:
    """An empty text says that there is nothing new, which is a chance to check on the reader."""
    if (feed := _feeds.get((replica, source))) is None:
        feed = _feeds[replica, source] = _Feed(replica, source, last, render)
    feed.streams += 1
    try:
        while not feed.task.done():
            looked = feed.looked
            if (page := await feed.page(after)) is None:
                return
            yield page.text
            after = page.end
            if after >= feed.last or after == page.after:
                await looked.wait()
    finally:
        feed.streams -= 1


async def follow(
    replica: Replica, actor: Actor, plan_id: str, after: int, render: Render
) -> AsyncGenerator[bytes, None]:
    """Check that the plan exists, then give its events as they come, until it is deleted."""
    async with _own_reads:
        plan = await replica.plan(plan_id, actor)
    return _pages(replica, plan.key, (0, 0, after), (0, 0, plan.ledger.events), render)


async def follow_all(replica: Replica, scope: Scope, after: str, render: Render) -> AsyncGenerator[bytes, None]:
    start = history.position_of(after)
    async with _own_reads, replica.db.connection() as conn:
        return _pages(replica, scope, start, await history.latest(conn), render)
