"""Creating a plan. It is checked, ranked and searched in memory first, and then stored in one transaction."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from longpole.core import limits, permissions
from longpole.core.board import Board, Loading, at_once
from longpole.core.editing import changes
from longpole.core.editing.changes import Edit, Fields
from longpole.core.forecast import order_search
from longpole.core.model import Actor, Plan
from longpole.core.problems import Problem
from longpole.schemas.plans import PlanIn, PlanView
from longpole.service import idempotency
from longpole.service.idempotency import Key
from longpole.service.plans import optimize
from longpole.service.plans.manage import given, view
from longpole.service.replica import Replica
from longpole.service.session import Session
from longpole.store import tables
from longpole.store.connection import Connection
from longpole.store.queries import plans, pools_agents, stored_replies
from longpole.store.queries.plans import PlanSpec


@dataclass(frozen=True, slots=True)
class Extras:
    """What an import brings besides a body."""

    source: str | None = None
    created_at: datetime | None = None
    pools: Mapping[str, int] = field(default_factory=dict)  # capacities of pools to create where they are missing
    build: Callable[[Board, Fields], Loading[object]] | None = None  # instead of adding the body's tasks
    store: Callable[[Connection, int], Awaitable[None]] | None = None  # writes further rows, given the plan's key


def _exists(plan_id: str) -> Problem:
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
            raise _exists(name)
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
        present = await pools_agents.capacities(conn, extras.pools) if extras.pools else {}
        if missing := {pool: capacity for pool, capacity in extras.pools.items() if pool not in present}:
            permissions.require(actor, "admin", f"Creating the pool {min(missing)}")
        await session.check_pools(coming=missing)
        found = await view(session, spec)
        if dry_run:
            return found
        pools = missing | await optimize.prepare(session)
    if order := await optimize.find(board, pools):
        order_search.adopt(board, order)

    async with replica.db.connection() as conn, conn.transaction():
        if not await plans.insert(conn, plan):
            raise _exists(name)
        await plans.set_spec(conn, plan.key, spec)
        if key:
            await stored_replies.add(conn, key.reply(found))
        if extras.source:
            await plans.set_source(conn, plan.key, extras.source)
        for pool in sorted(missing):
            await pools_agents.put(conn, tables.Pools, pool, {"capacity": missing[pool]}, replace=False)
        if extras.store:
            await extras.store(conn, plan.key)
        await Session(conn, board).save()
    replica.committed(board)
    return found
