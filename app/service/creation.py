"""Creating a plan. It is checked, ranked and searched in memory first, and then stored in one transaction."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from app.core import changes, gates, limits, search
from app.core.board import Board, Loading, at_once
from app.core.changes import Edit, Fields
from app.core.model import Actor, Plan
from app.core.problems import Problem
from app.schemas.plans import PlanIn
from app.schemas.replies import PlanView
from app.service import idempotency, ordering
from app.service.idempotency import Key
from app.service.plans import given, view
from app.service.replica import Replica
from app.service.session import Session
from app.store import plans, registry, replies, tables
from app.store.connection import Connection
from app.store.plans import PlanSpec


@dataclass(frozen=True, slots=True)
class Extras:
    """What an import brings besides a body."""

    source: str | None = None
    created_at: datetime | None = None
    pools: Mapping[str, int] = field(default_factory=dict)  # created where they are missing
    build: Callable[[Board, Fields], Loading[object]] | None = None  # instead of adding the body's tasks
    store: Callable[[Connection, int], Awaitable[None]] | None = None


def _taken(plan_id: str) -> Problem:
    return Problem("plan_exists", f"The plan {plan_id!r} exists. Choose another id, or delete it.")


async def create(
    replica: Replica,
    actor: Actor,
    body: PlanIn,
    key: Key | None = None,
    *,
    dry_run: bool = False,
    extras: Extras | None = None,
) -> PlanView:
    if sum(len(task.get("depends_on") or ()) for task in body.tasks) > limits.EDGES:
        raise Problem("too_large", f"A plan holds at most {limits.EDGES:,} edges. Use milestones to join them.")
    key = None if dry_run else key
    return await idempotency.once(
        replica.db, key, lambda: _create(replica, actor, body, key, dry_run, extras or Extras())
    )


async def _create(
    replica: Replica, actor: Actor, body: PlanIn, key: Key | None, dry_run: bool, extras: Extras
) -> PlanView:
    name = body.id or f"plan-{secrets.token_hex(5)}"
    async with replica.db.connection() as conn:
        now = await plans.now(conn)
        if await plans.key_of(conn, name):
            raise _taken(name)
    spec = PlanSpec(body.title or "", body.description or "", given(body.defaults))
    settings = body.model_dump(include={"policy", "max_running", "priority", "workspace", "token_budget"})
    plan = Plan(0, name, extras.created_at or now, secrets.token_hex(16), body.state, body.state, **settings)
    board = Board.for_new(plan, now, actor)
    board.pools_named.update(spec.defaults.get("uses", ()))
    if extras.build:
        steps = extras.build(board, spec.defaults)
    else:
        steps = changes.apply(board, Edit(add_tasks=body.tasks, recording=True), spec.defaults)
    await asyncio.to_thread(at_once, steps)

    async with replica.db.connection() as conn:
        session = Session(conn, board)
        present = await registry.capacities(conn, extras.pools) if extras.pools else {}
        if missing := {pool: capacity for pool, capacity in extras.pools.items() if pool not in present}:
            gates.require(actor, "admin", f"Creating the pool {min(missing)}")
        await session.check_pools(coming=missing)
        found = await view(session, spec)
        if dry_run:
            return found
        pools = missing | await ordering.prepare(session)
    if order := await ordering.find(board, pools):
        search.adopt(board, order)

    async with replica.db.connection() as conn, conn.transaction():
        if not await plans.insert(conn, plan):
            raise _taken(name)
        await plans.set_spec(conn, plan.key, spec)
        if key:
            await replies.add(conn, key.reply(found))
        if extras.source:
            await plans.set_source(conn, plan.key, extras.source)
        for pool in sorted(missing):
            await registry.put(conn, tables.Pools, pool, {"capacity": missing[pool]}, replace=False)
        if extras.store:
            await extras.store(conn, plan.key)
        await Session(conn, board).save()
    replica.committed(board)
    return found
