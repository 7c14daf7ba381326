"""Runs the core against the database: whenever it wants rows, read them and let it go on."""

import asyncio
import secrets
from collections.abc import Collection
from typing import TypeVar

from msgspec.structs import replace

from longpole.core.board import Board, Loading, Want
from longpole.core.execution import attempts, lifecycle
from longpole.core.model import Actor
from longpole.core.problems import Problem, suggestion
from longpole.service.runtime import large_requests
from longpole.store.board import reads, writes
from longpole.store.connection import Connection
from longpole.store.queries import pools_agents
from longpole.store.tables import Pools

T = TypeVar("T")
_HEAVY = 3_000  # with a board heavier than this, the core runs off the event loop
_TASKS_A_READ = 100  # one step of a walk costs about as much as loading this many tasks in bulk


class Session:
    def __init__(self, conn: Connection, board: Board, *, carried: bool = False) -> None:
        self.conn = conn
        self.board = board
        self._reads = 0
        # What a carried board brings along is no measure of this session's work.
        self._old_weight, self._old_tasks = (board.weight, len(board.tasks)) if carried else (0, 0)

    @classmethod
    async def open(cls, conn: Connection, plan_id: str, actor: Actor | None, want: Want | None = None) -> "Session":
        """Overdue leases count as expired from the start."""
        session = cls(conn, await reads.open_board(conn, plan_id, want or Want()))
        await session.run(attempts.expire(session.board))
        session.board.actor = actor
        return session

    async def run(self, steps: Loading[T], size: int = 0) -> T:
        """`size` is how many tasks and edges the steps bring along themselves."""
        result: list[T] = []

        def advance() -> Want | None:
            try:
                return next(steps)
            except StopIteration as stop:
                result.append(stop.value)
                return None

        board, size = self.board, size - self._old_weight
        while want := (await asyncio.to_thread(advance) if size + board.weight > _HEAVY else advance()):
            await self.fill(want)
        return result[0]

    async def fill(self, want: Want) -> None:
        board = self.board
        if (want.down or want.up or want.ids) and not board.whole:
            # Once a walk through the graph has cost as much as reading the whole plan, read the whole plan.
            self._reads += 1
            allowance = 8 + board.stored // _TASKS_A_READ
            wide = len(want.down) + len(want.up) + len(board.tasks) - self._old_tasks > 4 * _HEAVY + board.stored // 4
            if self._reads > allowance or wide:
                await self.fill(Want(whole=True))
                want = replace(want, down=(), up=(), ids=())
        if want.whole:
            await large_requests.for_whole(board.plan)
        await reads.fill(self.conn, board, want)

    async def check_pools(self, coming: Collection[str] = (), *, lock: bool = False) -> None:
        """Refuse pools that an edit names and that do not exist. `lock` keeps them from deletion until the commit."""
        plan, named = self.board.plan, self.board.pools_named
        if not named:
            return
        if missing := sorted(named.difference(coming, await pools_agents.capacities(self.conn, named, lock=lock))):
            known = [row["name"] for row in await pools_agents.page(self.conn, Pools, "", 200)]
            detail = f"There is no pool {missing[0]!r}.{suggestion(missing[0], known)}"
            advice = f'Create it with PUT /pools/{missing[0]} {{"capacity": 1}}.'
            raise Problem("unknown_pool", detail, advice=advice)
        plan.pools = tuple(sorted(named.union(plan.pools)))

    @property
    def has_changes(self) -> bool:
        board = self.board
        return bool(board.events or board.changed or board.changed_attempts or board.rounds or board.plan_changed)

    async def summarize(self) -> None:
        """The last step before a write."""
        board = self.board
        if board.topology_changed:
            board.plan.ledger.topology = secrets.token_hex(8)
        if len(board.tasks if board.whole else board.changed) > _HEAVY:
            await asyncio.to_thread(lifecycle.summarize, board)
        else:
            lifecycle.summarize(board)

    async def save(self) -> None:
        """Raises Conflict, having written nothing, if the plan has changed since it was read."""
        if self.has_changes:
            await self.check_pools(lock=True)
            await self.summarize()
            await writes.save(self.conn, self.board)
