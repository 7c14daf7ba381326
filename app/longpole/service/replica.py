"""One running copy of the service, and the ways in which a use case gets at a plan."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from longpole.core import limits
from longpole.core.execution import attempts
from longpole.core.model import Actor, Plan
from longpole.core.problems import Problem
from longpole.core.state.board import Board, Delta, Heavy, Locked
from longpole.core.state.world import World, no_plan
from longpole.service.runtime import large_requests, metrics, processes
from longpole.service.session import Session
from longpole.service.tokens import TokenCache
from longpole.service.writer import Call, NotLoaded, Writer
from longpole.store import commits, loading, writing
from longpole.store.database import Connection, Database, one_moment
from longpole.store.queries import plans, stored_replies
from longpole.store.writing import Later, Rows

log = logging.getLogger(__name__)

T = TypeVar("T")
Act = Callable[[Session], Awaitable[T]]
Study = Callable[..., Awaitable[Callable[[], T]]]
_LOCKED_SECONDS, _SWEEP_SECONDS = 0.05, 60


class Replica:
    def __init__(self, url: str, token: str | None = None, most_tasks: int = limits.UNFINISHED_TASKS) -> None:
        self.db = Database(url)
        self.token_cache = TokenCache(self.db, token)
        self.writer = Writer(self.db, self.token_cache, most_tasks)
        self._copies = asyncio.Semaphore(2)  # each takes the memory of a large plan, and a connection

    async def submit(self, call: Call) -> tuple[Any, Any]:
        """Have the writer run a call, and wait out whatever keeps it from running. Returns its `Call.result`."""
        spare, loaded = self.writer.spare, []
        try:
            while True:
                try:
                    return await self.writer.submit(call)
                except Locked:
                    await asyncio.sleep(_LOCKED_SECONDS)
                except NotLoaded as error:
                    async with self._copies, self.db.snapshot() as conn:
                        if plan := await loading.plan_row(conn, error.key):
                            [spare[plan.key]] = await loading.boards(conn, [plan], World(plan.created_at))
                            loaded.append(plan.key)
                call.result = asyncio.Future()
        finally:
            for key in loaded:
                spare.pop(key, None)

    async def call(self, actor: Actor | None, act: Act[T], *, writes: bool = True) -> T:
        """Run `act` on the plans in memory, between other calls. It returns once what it saw and did has committed."""
        value: T
        value, _ = await self.submit(Call(actor, act, writes))
        return value

    async def on_world(self, actor: Actor | None, step: Callable[[World], T], *, writes: bool = False) -> T:
        """`call`, for a step that needs only what is in memory."""
        return await self.call(actor, lambda session: session.run(step, session.world), writes=writes)

    async def read(self, plan_id: str, actor: Actor | None, act: Act[T]) -> T:
        """Run `act` on a plan, and keep none of its changes."""

        async def undone(session: Session) -> T:
            mark = session.world.mark()
            session.open(plan_id)
            result = await act(session)
            session.world.undo(mark)
            session.later.clear()
            return result

        try:
            return await self.call(actor, undone, writes=False)
        except Heavy:
            async with self.snapshot(plan_id, actor, spent=True) as session:
                return await session.perform(act)

    async def plan(self, plan_id: str, actor: Actor | None) -> Plan:
        """The plan's row alone, for a view that reads the rest from the database."""
        async with self.db.connection() as conn:
            if (plan := await loading.plan_row(conn, plan_id)) is None:
                raise no_plan(plan_id)
        Session.admit(actor, plan)
        return plan

    async def edit(self, plan_id: str, actor: Actor | None, act: Act[T], *, dry_run: bool = False) -> T:
        """Run `act` on a plan, all or nothing. It must build the whole reply: a read after the commit could fail."""

        async def opened(session: Session) -> T:
            session.open(plan_id).open()
            return await act(session)

        if dry_run:
            return await self.read(plan_id, actor, act)
        try:
            return await self.call(actor, opened)
        except Heavy:
            pass
        async with self.large_write() as (conn, save):
            await commits.lock_plan(conn, await plans.key_of(conn, plan_id) or 0)
            session = await self._copy(conn, plan_id, actor)
            result: T | Problem
            try:
                result = await session.perform(opened)
            except Problem as problem:
                result = problem
            await save(session.board, session.later)
            if attempts.make_up_for_lock(session.board, await plans.now(conn)):
                await save(session.board, [])
        if isinstance(result, Problem):
            raise result
        return result

    @asynccontextmanager
    async def large_write(self) -> AsyncIterator[tuple[Connection, Callable[[Board, list[Later]], Awaitable[None]]]]:
        """A transaction beside the writer, and the function that saves a copy in it. The writer then takes that in."""
        saved: list[int] = []

        async def save(board: Board, later: list[Later]) -> None:
            board.world.mark()
            rows = await asyncio.to_thread(Rows, board.world, (), later)
            await asyncio.to_thread(board.world.review)
            if rows.writes:
                await writing.commit_large(conn, rows)
                metrics.count([entry for entry in board.world.journal if isinstance(entry, Delta)])
                board.world.journal.clear()
                board.forget_text()
                self.writer.spare[board.plan.key] = board
                saved.append(board.plan.key)

        try:
            async with self._copies, self.db.connection() as conn, conn.transaction():
                yield conn, save
            with suppress(Problem):
                await self.on_world(None, lambda _: None)  # the writer takes in the saved copy
        finally:
            for key in saved:
                self.writer.spare.pop(key, None)

    @asynccontextmanager
    async def snapshot(
        self, plan_id: str, actor: Actor | None, *, expire: bool = True, spent: bool = False
    ) -> AsyncIterator[Session]:
        """A copy of a whole plan at one moment, for long work in a thread. Nothing done to it is saved.

        Only with `spent` does it know how much of each rate is in use.
        """
        async with self.db.connection() as conn, one_moment(conn):
            yield await self._copy(conn, plan_id, actor, expire=expire, spent=spent)

    async def study(self, plan_id: str, actor: Actor, read: Study[T], *args: object) -> T:
        """In another process, give `read` a snapshot and `args`. It returns the work that needs no connection."""
        size = (await self.plan(plan_id, actor)).ledger.size
        job = partial(_study, self.db.url, plan_id, actor, read, *args)
        try:
            return await processes.run(job, "studies", read.__module__, tasks=size)
        except TimeoutError:
            raise Problem("too_large", f"This plan takes over {processes.SECONDS} s to work through.") from None

    async def _copy(
        self, conn: Connection, plan_id: str, actor: Actor | None, *, expire: bool = True, spent: bool = False
    ) -> Session:
        if (plan := await loading.plan_row(conn, plan_id)) is None:
            raise no_plan(plan_id)
        Session.admit(actor, plan)
        await large_requests.for_whole(plan)
        world = await self.empty_world(conn, spent=spent)
        if plan.key in self.writer.world.boards and not plan.finished:
            world.tasks, world.edges = world.tasks - plan.ledger.size, world.edges - plan.ledger.edges
        [board] = await loading.boards(conn, [plan], world)
        world.put(board)
        if expire:
            attempts.expire_all(world)
        session = Session(world, conn, actor)
        session.board = board
        return session

    async def empty_world(self, conn: Connection, *, spent: bool = False) -> World:
        """A world for a copy: the time, pools and agents, and of other plans only their size."""
        world, live = World(await plans.now(conn)), self.writer.world
        await loading.shared(conn, world, spent=spent)
        world.most_tasks, world.tasks, world.edges = self.writer.most_tasks, live.tasks, live.edges
        return world

    async def ping(self) -> None:
        """Returns once the plans are loaded, if the database takes writes."""
        await self.call(None, lambda session: plans.require_writable(session.conn), writes=False)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self.db.pool:
            self.writer.open()
            tasks = [asyncio.create_task(self._sweep()), asyncio.create_task(large_requests.return_memory())]
            try:
                yield
            finally:
                self.writer.close()
                await self.writer.finish()
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks, timeout=1)

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            try:
                async with self.db.connection() as conn:
                    await stored_replies.sweep(conn)
                    await commits.sweep(conn)
            except Exception as error:
                if not isinstance(error, Problem):
                    log.exception("Could not delete expired rows")


def _study(url: str, plan_id: str, actor: Actor, read: Study[T], *args: object) -> T:
    async def from_snapshot() -> Callable[[], T]:
        replica = Replica(url)
        replica.db = Database(url, connections=1)
        async with replica.db.pool, replica.snapshot(plan_id, actor, spent=True) as session:
            return await read(session, *args)

    return asyncio.run(from_snapshot())()
