"""Plans as wholes: create, read, configure, steer and delete."""

from collections.abc import Callable, Mapping
from typing import Any

from longpole.core import wording
from longpole.core.board import Board, Want
from longpole.core.editing import actions
from longpole.core.model import STATUSES, Actor, Plan, State, Status
from longpole.core.problems import Problem
from longpole.schemas.plans import PlanItem, PlanPatch, Plans, PlanView, Retried
from longpole.service.paging import Paging
from longpole.service.replica import Replica
from longpole.service.runtime.notifications import Change
from longpole.service.session import Session
from longpole.store.board import reads
from longpole.store.queries import plans
from longpole.store.queries.plans import PlanSpec


def counts(plan: Plan) -> dict[Status, int]:
    return {status: plan.count(status) for status in STATUSES}


def _item(plan: Plan, title: str, unsaved_events: int = 0) -> PlanItem:
    return PlanItem(
        id=plan.id,
        title=title,
        state=plan.state,
        policy=plan.policy,
        max_running=plan.max_running,
        priority=plan.priority,
        workspace=plan.workspace,
        token_budget=plan.token_budget,
        tokens=plan.ledger.tokens,
        cost=plan.ledger.cost,
        counts=counts(plan),
        tasks_total=plan.ledger.size,
        edges_total=plan.ledger.edges,
        revision=plan.revision,
        last_seq=plan.ledger.events + unsaved_events,
        created_at=plan.created_at,
    )


async def view(session: Session, spec: PlanSpec | None = None, *, saving: bool = True) -> PlanView:
    """`saving` says that the board's events are about to be written."""
    plan = session.board.plan
    spec = spec or await plans.spec(session.conn, plan.key)
    item = _item(plan, spec.title, saving * len(session.board.events))
    cycle = wording.shortened(plan.ledger.cycle) or None
    return PlanView(**item, description=spec.description, defaults=spec.defaults, cycle=cycle)


def given(defaults: Mapping[str, Any] | None) -> dict[str, Any]:
    return {name: value for name, value in (defaults or {}).items() if value is not None}


async def get(replica: Replica, actor: Actor, plan_id: str) -> PlanView:
    async with replica.view(plan_id, actor) as session:
        return await view(session, saving=False)


async def listing(
    replica: Replica, paging: Paging, state: State | None, workspace: str | None, only: str | None = None
) -> Plans:
    """`only` is the plan that the caller's token is limited to."""
    if only is not None:
        async with replica.db.connection() as conn:
            plan = (await reads.open_board(conn, only, Want())).plan
            item = _item(plan, wording.clip((await plans.spec(conn, plan.key)).title))
        items = [item] if state in (None, plan.state) and workspace in (None, plan.workspace) else []
        return Plans(plans=items, total=len(items), next_cursor=None)
    async with replica.db.connection() as conn:
        found, total = await plans.page(conn, paging.numbers(0)[0], paging.size + 1, state, workspace)
    items, cursor = paging.cut([(_item(plan, wording.clip(title)), plan.key) for plan, title in found])
    return Plans(plans=items, total=total, next_cursor=cursor)


async def patch(replica: Replica, actor: Actor, plan_id: str, body: PlanPatch) -> PlanView:
    fields = {name: getattr(body, name) for name in body.model_fields_set}
    if "defaults" in fields:
        fields["defaults"] = given(body.defaults)

    async def act(session: Session) -> PlanView:
        key = session.board.plan.key
        old = await plans.spec(session.conn, key)
        if not fields:
            return await view(session, old)
        await session.run(actions.configure(session.board, fields, old.defaults))
        await session.check_pools()
        spec = PlanSpec(
            fields.get("title", old.title) or "",
            fields.get("description", old.description) or "",
            fields.get("defaults", old.defaults),
        )
        await plans.set_spec(session.conn, key, spec)
        return await view(session, spec)

    return await replica.queue.edit(plan_id, actor, act)


async def control(replica: Replica, actor: Actor, plan_id: str, verb: str, reason: str | None = None) -> PlanView:
    async def act(session: Session) -> PlanView:
        await session.run(actions.control(session.board, verb, reason))
        return await view(session)

    return await replica.queue.edit(plan_id, actor, act)


async def retry(replica: Replica, actor: Actor, plan_id: str, reason: str | None = None) -> Retried:
    async def act(session: Session) -> Retried:
        retried = await session.run(actions.retry_all(session.board, reason))
        return Retried(**await view(session), retried=wording.shown(retried), retried_total=len(retried))

    return await replica.queue.edit(plan_id, actor, act)


async def delete(replica: Replica, actor: Actor, plan_id: str, only_if: Callable[[Plan], bool] = bool) -> bool:
    """False if `only_if`, asked under the plan's lock, keeps it."""

    async def act(session: Session) -> bool:
        plan = session.board.plan
        if running := plan.count("running"):
            detail = f"Plan {plan_id!r} has {wording.count(running, 'running task')}. Cancel it and wait, or reclaim."
            raise Problem("wrong_state", detail)
        if not only_if(plan):
            return False
        await plans.delete(session.conn, plan.key)
        await replica.token_cache.forget_everywhere(session.conn)  # its tokens must not open a new plan of this id
        session.board = Board(plan, session.board.now)  # nothing is left to save
        return True

    deleted = await replica.queue.edit(plan_id, actor, act)
    replica.notifications.send(Change({plan_id: True}, shared=True, tokens=True))
    return deleted


async def prune(replica: Replica, days: float, *, dry_run: bool) -> list[str]:
    """Delete finished plans that have been quiet this long, unless one stirs meanwhile."""
    async with replica.db.connection() as conn:
        versions = await plans.finished(conn, days)
    if dry_run:
        return list(versions)
    actor = Actor("prune", "admin")
    return [name for name in versions if await delete(replica, actor, name, lambda p: p.version == versions[p.id])]
