"""Creating a plan. It is checked, ranked and searched in a world of its own, and then handed to the writer."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from psycopg.errors import UniqueViolation

from longpole.core import limits, permissions
from longpole.core.editing import changes, steps
from longpole.core.editing.changes import Edit
from longpole.core.model import Actor, Plan, PlanSpec, Pool
from longpole.core.problems import Problem
from longpole.core.state.board import Board, Delta
from longpole.schemas.plans import PlanIn, PlanView
from longpole.service import idempotency
from longpole.service.idempotency import Key
from longpole.service.plans import optimize
from longpole.service.plans.manage import given, view
from longpole.service.replica import Replica
from longpole.service.session import MOST_WORK, Session
from longpole.store.queries import plans, stored_replies
from longpole.store.writing import Later


@dataclass(frozen=True, slots=True)
class Extras:
    """What an import brings besides a body."""

    source: str | None = None
    created_at: datetime | None = None
    pools: Sequence[Pool] = ()  # to create where they are missing
    build: Callable[[Board], object] | None = None  # instead of adding the body's tasks
    store: Callable[..., Awaitable[None]] | None = None  # writes further rows, given a connection and the plan's `key`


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
    if "workspace" not in body.model_fields_set:
        body.workspace = permissions.usual_workspace(actor, body.workspace)
    permissions.guard_plan(actor, body.workspace, body.priority)
    key = None if dry_run else key
    return await idempotency.once(
        replica.db, key, lambda: _create(replica, actor, body, key, dry_run, extras or Extras())
    )


async def _create(
    replica: Replica, actor: Actor, body: PlanIn, key: Key | None, dry_run: bool, extras: Extras
) -> PlanView:
    name = body.id or f"plan-{secrets.token_hex(5)}"
    async with replica.db.connection() as conn:
        if await plans.key_of(conn, name):
            raise _exists(name)
        world, number = await replica.empty_world(conn), await plans.new_key(conn)
    world.actor = actor
    if missing := {pool.name: pool for pool in extras.pools if not world.pool(pool.name)}:
        permissions.require(actor, "admin", f"Creating the pool {min(missing)}")
        permissions.require_unlimited(actor, f"Creating the pool {min(missing)}")
    for pool in missing.values():
        world.set_pool(pool.name, pool)
    settings = body.model_dump(include={"policy", "max_running", "priority", "workspace", "token_budget"})
    plan = Plan(number, name, extras.created_at or world.now, secrets.token_hex(16), body.state, body.state, **settings)
    spec = PlanSpec(body.title or "", body.description or "", given(body.defaults))
    board = world.new_board(plan, spec)
    steps.note_pools(board, spec.defaults.get("uses", ()))
    await asyncio.to_thread(extras.build or partial(changes.apply, edit=Edit(body.tasks, recording=True)), board)
    found = view(board)
    if dry_run:
        return found
    await optimize.improve(replica, board)
    board.creating = False

    bulk: list[Later] = [partial(extras.store, key=number)] if extras.store else []
    later: list[Later] = [partial(stored_replies.add, reply=key.reply(found, world.now))] if key else []
    later += [partial(plans.set_source, key=number, text=extras.source)] if extras.source else []
    world.mark()
    created = next(entry for entry in world.journal if isinstance(entry, Delta))

    async def add(session: Session) -> None:
        live = session.world
        if live.find(name):
            raise _exists(name)
        for pool in missing.values():
            if not live.pool(pool.name):
                live.set_pool(pool.name, pool)
        for pool_name in board.plan.pools:
            live.require_pool(pool_name)
        live.now, board.plan.ledger.waiting_since = max(live.now, world.now), live.queue.starts
        live.put(board)
        live.journal.append(created)
        live.require_room()
        session.later += bulk + later

    if plan.bulk + sum(t.tally.text_bytes for t in board.tasks) // 1_000 <= MOST_WORK:
        await replica.call(actor, add)
        return found
    try:
        async with replica.large_write() as (conn, save):
            for store in bulk:  # now, because `later` runs under the lock that stops all other writes
                await store(conn)
            await save(board, later)
    except UniqueViolation as error:
        raise (_exists(name) if error.diag.table_name == "plans" else error) from None
    return found
