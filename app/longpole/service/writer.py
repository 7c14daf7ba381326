"""The one writer. It decides the calls that have arrived, on the plans in memory, and commits them together.

Calls that arrive meanwhile go into the next batch. No call is answered before its batch has committed, and a batch
that does not commit is undone, so between batches memory is exactly some version of the database.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

from longpole.core.execution import attempts
from longpole.core.model import AT_REST, Actor
from longpole.core.state.board import Board, Delta
from longpole.core.state.world import Unloaded, World
from longpole.service.runtime import metrics
from longpole.service.session import MOST_WORK, Session
from longpole.service.tokens import Bearer, TokenCache
from longpole.service.waiting import Waiting
from longpole.store import commits, loading, writing
from longpole.store.commits import Head
from longpole.store.database import OUTAGES, Conflict, Connection, Database, one_moment, overloaded
from longpole.store.queries import stored_replies
from longpole.store.queries.stored_replies import Reply
from longpole.store.writing import Rows, Texts

log = logging.getLogger(__name__)

_MOST_QUEUED = 100_000  # by `Call.weight`: a few seconds of work
_BATCH_CALLS, _BATCH_BYTES = 100, 1_000_000  # a batch ends with the call that reaches either
_FRESH_SECONDS = (
    0.02  # for this long after a statement, a batch assumes its version and time, and its commit checks them
)
_CONTENDED_SECONDS = 0.2  # for this long after another replica's commit, a batch takes the lock before it decides
_LOCKED_SECONDS = 0.1  # for this long, a plan that was found locked is left alone
_LOOK_SECONDS, _IDLE_LOOK_SECONDS = 0.05, 1  # between looks for others' commits, with and without anyone waiting


class NotLoaded(Exception):
    """A finished plan is too large to load between other calls. Put it in `Writer.spare`, and call again."""

    def __init__(self, key: int) -> None:
        self.key = key


@dataclass(eq=False, slots=True)
class Call:
    actor: Actor | None
    act: Callable[[Session], Awaitable[Any]]
    writes: bool = True  # as far as is known beforehand
    weight: int = 20  # roughly its cost, in tasks
    key: str | None = None  # no reply may be stored under it, or else that becomes `earlier`
    earlier: Reply | None = None
    generation: int = 0  # of the token cache, when its actor was last known to be valid
    # What `act` returned. If the call now waits in line, also the future of its next result.
    result: asyncio.Future[tuple[Any, Any]] = field(default_factory=asyncio.Future)


class _Done(NamedTuple):
    call: Call
    session: Session
    value: Any
    error: Exception | None


class Writer:
    def __init__(self, db: Database, tokens: TokenCache, most_tasks: int) -> None:
        self.world = World(datetime.fromtimestamp(0, UTC))
        self.waiting = Waiting[Call]()
        self.spare: dict[int, Board] = {}  # by key: boards that were loaded or edited elsewhere, to be taken in
        self.most_tasks = most_tasks
        self.closing = False
        self._db, self._tokens = db, tokens
        self._head: Head | None = None  # None until the plans are loaded
        self._queue: deque[Call] = deque()
        self._task: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._looks = False
        self._heard_at = self._contended_at = self._locked_at = -1e9
        self._read: set[Board] = set()  # those that have text for this batch
        self._changed: set[int] = set()  # the plans whose watchers are to be told
        self._watchers: dict[tuple[int | None, bool], set[asyncio.Event]] = {}

    def submit(self, call: Call) -> asyncio.Future[tuple[Any, Any]]:
        if len(self._queue) > _BATCH_CALLS and sum([each.weight for each in self._queue]) > _MOST_QUEUED:
            raise overloaded()
        call.generation = self._tokens.generation
        self._queue.append(call)
        self._start()
        return call.result

    def wake(self, call: Call) -> None:
        """Run a call that waits in line again now."""
        if self.waiting.remove(call):
            self._queue.append(call)
            self._start()

    @contextmanager
    def watch(self, plan: int | None, *, only_rest: bool = False) -> Iterator[asyncio.Event]:
        """An event that is set whenever the plan of this key, or with None any plan, may have changed.

        With `only_rest`, a change that leaves the plan under way does not set it, and costs nothing.
        """
        event, key = asyncio.Event(), (plan, only_rest)
        self._watchers.setdefault(key, set()).add(event)
        self._start()
        try:
            yield event
        finally:
            self._watchers[key].remove(event)
            if not self._watchers[key]:
                del self._watchers[key]

    def open(self) -> None:
        """From now on, also act between calls: on deadlines, and on what other replicas commit."""
        self._looks = True
        self._start()

    def close(self) -> None:
        """End every wait."""
        self.closing, self._looks = True, False
        for call in list(self.waiting):
            self.wake(call)
        self._tell_watchers(everyone=True)

    async def finish(self) -> None:
        if self._task:
            await asyncio.wait([self._task], timeout=2)

    def _start(self) -> None:
        if self._task is None:
            self._task = asyncio.create_task(self._run())

    async def _run(self) -> None:
        if self._timer:
            self._timer.cancel()
        pause = _IDLE_LOOK_SECONDS / 4
        try:
            async with self._db.connection() as conn:
                while True:
                    await self._serve(conn, self._take(_BATCH_CALLS))
                    if not self._queue:
                        await asyncio.sleep(0)  # the replies go out, and may bring calls that have been read already
                    if not self._queue:
                        break
            pause = self._pause()
        except Exception as error:
            if not getattr(error, "status", None):
                log.exception("The writer failed, and loads the plans again")
                self._head = None
            while self._queue:
                _fail(self._queue.popleft(), error)
        finally:
            self._task = None
        if self._queue:
            self._start()
        elif self._looks:
            self._timer = asyncio.get_running_loop().call_later(pause, self._start)

    def _take(self, most: int) -> list[Call]:
        calls = [self._queue.popleft() for _ in range(min(len(self._queue), most))]
        return [call for call in calls if not call.result.done()]

    def _pause(self) -> float:
        """The seconds until something is due, or until it is time to look for others' commits."""
        world, waits = self.world, bool(self.waiting or self._watchers or self.world.locked)
        times = [at for at, key, _ in world.deadlines[:1] if key not in world.locked]
        times += world.held.next_changes() if waits else ()
        times += [world.now] if self.waiting and (world.stirred or world.freed) else ()
        seconds = [(at - world.now).total_seconds() - (time.monotonic() - self._heard_at) for at in times]
        return max(min([_LOOK_SECONDS if waits else _IDLE_LOOK_SECONDS, *seconds]), 0.001)

    async def _serve(self, conn: Connection, calls: list[Call], *, alone: bool = False) -> None:
        """An outage leaves the calls in the queue. Any other failure is traced to its call by serving them singly."""
        try:
            await self._batch(conn, calls, alone=alone)
        except OUTAGES:
            self._queue.extendleft(reversed(calls))
            raise
        except Exception as error:
            if not calls or self._head is None:
                self._queue.extendleft(reversed(calls))
                raise
            if len(calls) == 1:
                _fail(calls[0], error)
            for call in calls if len(calls) > 1 else ():
                await self._serve(conn, [call], alone=True)

    async def _batch(self, conn: Connection, calls: list[Call], *, alone: bool) -> None:
        locking = time.monotonic() < self._contended_at + _CONTENDED_SECONDS and any(call.writes for call in calls)
        looking = not calls or time.monotonic() > self._heard_at + _FRESH_SECONDS or not any(c.writes for c in calls)
        while True:
            if self._head is None or (locking and time.monotonic() > self._heard_at + _CONTENDED_SECONDS):
                await self._catch_up(conn, locked=False)  # which may take long, and must not hold up other replicas
            try:
                async with commits.exclusive(conn) if locking else nullcontext():
                    if locking or looking:
                        await self._catch_up(conn, locked=locking)
                    if locking and not alone:  # those that came during the wait for the lock share this turn at it
                        calls += self._take(_BATCH_CALLS - len(calls))
                    done, texts = await self._decide(conn, calls)
                    head = await self._commit(conn, done, texts, locked=locking, looked=locking or looking)
            except BaseException as error:
                self._undo()
                if not isinstance(error, Conflict):
                    raise
                locking = True
            else:
                if head:
                    self._head = head
                    return self._finish(calls, done)
                self._undo()
            looking = True

    async def _catch_up(self, conn: Connection, *, locked: bool) -> None:
        """Read the time, and what others have committed."""
        news = await loading.news(conn, self._head or Head())
        if news.head != self._head:
            steady = locked or news.suffices_for(self.world)
            async with nullcontext() if steady else one_moment(conn):
                if not steady:
                    news = await loading.news(conn, self._head or Head())
                self._head = None  # if it fails half-way, everything is loaded again
                if news.follows:
                    await loading.catch_up(conn, self.world, news, self.spare)
                    self._contended_at = time.monotonic()
                else:
                    self.world = await loading.everything(conn, news.now)
                    self.world.most_tasks = self.most_tasks
                    self._tell_watchers(everyone=True)
                self._head = news.head
            if news.shared or not news.follows:
                self._tokens.forget()
        self.world.now, self._heard_at = news.now, time.monotonic()

    async def _decide(self, conn: Connection, calls: list[Call]) -> tuple[list[_Done], Texts]:
        world, texts, done, keys = self.world, Texts(), list[_Done](), set[str]()
        if world.locked and time.monotonic() > self._locked_at + _LOCKED_SECONDS:
            world.stirred |= world.locked
            world.locked.clear()
        world.actor = world.most_work = None
        attempts.expire_all(world)
        size = 0

        async def run(call: Call) -> _Done:
            session = Session(world, conn, call.actor, texts)
            session.earlier, session.read = call.earlier, self._read
            try:
                if call.generation != self._tokens.generation and isinstance(call.actor, Bearer):
                    await self._tokens.confirm(call.actor)
                return _Done(call, session, await session.perform(call.act, partial(self._load, conn)), None)
            except (*OUTAGES, Conflict):
                raise
            except Exception as error:
                return _Done(call, session, None, error)

        def keep(each: _Done) -> None:
            nonlocal size
            done.append(each)
            keys.add(each.call.key or "")
            # A later call could not see what this one's own statements are going to write.
            size += _BATCH_BYTES if each.session.later else each.session.reply_bytes

        for call in calls:
            if size < _BATCH_BYTES and not (call.key and call.key in keys):
                keep(await run(call))
        world.mark()
        self._changed |= world.stirred
        # A call joins the line only once it has committed, so the next batch shows it what the calls after it did.
        unseen = (set(world.stirred), set(world.freed)) if any(each.session.wait for each in done[:-1]) else None
        for call in self.waiting.worth_a_try(world):
            if not (call.key and call.key in keys):
                if (each := await run(call)).session.wait:
                    self.waiting.missed(call)
                else:
                    keep(each)
                world.mark()
                self._changed |= world.stirred
        if unseen:
            world.stirred, world.freed = unseen
        return done, texts

    async def _load(self, conn: Connection, unloaded: Unloaded) -> None:
        world = self.world
        if (plan := await loading.plan_row(conn, unloaded.name)) is None:
            world.missing.add(unloaded.name)
        elif not plan.finished:
            raise Conflict  # it was created or reopened by a commit that has not been read yet
        elif plan.key in self.spare and self.spare[plan.key].plan == plan:
            world.put(self.spare.pop(plan.key))
        elif plan.bulk > MOST_WORK:
            raise NotLoaded(plan.key)
        else:
            [board] = await loading.boards(conn, [plan], World(world.now))
            if await loading.plan_row(conn, plan.key) != plan:
                raise Conflict
            world.put(board)

    async def _commit(
        self, conn: Connection, done: list[_Done], texts: Texts, *, locked: bool, looked: bool
    ) -> Head | None:
        """Returns the new head, or None if the batch must be decided again. Raises Conflict if that needs the lock."""
        world, head = self.world, self._head or Head()
        replies = [each.session.reply for each in done if each.session.reply]
        rows = Rows(world, replies, [later for each in done for later in each.session.later])
        keys = [each.call.key for each in done if each.call.key and not each.call.earlier]
        if looked and not (rows.writes or keys or any(vars(texts).values())):
            return head
        transaction: AbstractAsyncContextManager[object] = nullcontext()
        if (rows.further or rows.later) and not locked:
            transaction = commits.exclusive(conn)
        # Units of a rate that were dated before a wait for the lock would come back early.
        assumed = world.now if not looked or (rows.spends and not locked) else None
        async with transaction:
            answer, head = await writing.commit(conn, rows, head, assumed, keys, texts)
        for each in done if answer.used else ():
            if each.call.key and each.call.key in answer.used:
                each.call.earlier = await stored_replies.find(conn, each.call.key)
        if answer.locked:
            world.locked.update(answer.locked)
            self._locked_at = time.monotonic()
        if answer.accepted:
            world.now, self._heard_at = answer.now, time.monotonic()
            return head
        if (answer.timely or looked) and not answer.used and not answer.locked:
            raise Conflict
        return None

    def _undo(self) -> None:
        boards = [entry.board for entry in self.world.journal if isinstance(entry, Delta) and not entry.creates]
        self.world.undo(0)
        self.world.free_everything()
        self._forget_text([board for board in boards if board.world is self.world])

    def _forget_text(self, boards: list[Board]) -> None:
        for board in self._read.union(boards):
            board.forget_text()
        self._read.clear()
        self.world.missing.clear()

    def _finish(self, calls: list[Call], done: list[_Done]) -> None:
        for call, session, value, error in done:
            self.waiting.remove(call)
            if error:
                _fail(call, error)
            elif not (result := call.result).done():
                if session.committed:
                    session.committed()
                if session.wait:
                    call.result = asyncio.Future()
                    self.waiting.add(call, session.wait)
                result.set_result((value, call.result if session.wait else None))
        served = {each.call for each in done}
        self._queue.extendleft(call for call in reversed(calls) if call not in served)
        world = self.world
        changes = [entry for entry in world.journal if isinstance(entry, Delta)]
        metrics.WAITING.set(len(self.waiting))
        metrics.count(changes)
        for each in changes:
            for n, _ in each.attempts:
                for attempt in each.board.live.get(n, ()):
                    attempt.evidence = None  # it is stored now, and can be large
        world.journal.clear()
        self._forget_text([each.board for each in changes])
        world.forget_finished()
        self._tell_watchers()

    def _tell_watchers(self, *, everyone: bool = False) -> None:
        keys = list(self._watchers) if everyone else []
        for plan in self._changed if self._watchers else ():
            board = self.world.boards.get(plan)
            keys += [(plan, False), (None, False), (plan, not board or board.plan.state in AT_REST)]
        for key in set(keys):
            for event in self._watchers.get(key, ()):
                event.set()
        self._changed.clear()


def _fail(call: Call, error: Exception) -> None:
    if not call.result.done():
        call.result.set_exception(error)
