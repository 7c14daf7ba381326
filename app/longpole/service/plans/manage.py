"""Plans as wholes: read, configure, steer and delete."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from longpole.core import permissions, wording
from longpole.core.editing import actions
from longpole.core.model import STATUSES, Actor, Plan, State, Status
from longpole.core.problems import Problem
from longpole.core.state.board import Board
from longpole.schemas.plans import PlanItem, PlanPatch, Plans, PlanView, Retried
from longpole.service import tokens
from longpole.service.paging import Paging
from longpole.service.replica import Replica
from longpole.service.session import Session
from longpole.store.queries import plans


def counts(plan: Plan) -> dict[Status, int]:
    return {status: plan.count(status) for status in STATUSES}


def plan_item(plan: Plan, title: str) -> PlanItem:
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
        failures_allowed=plan.ledger.failures_allowed,
        tasks_total=plan.ledger.size,
        edges_total=plan.ledger.edges,
        revision=plan.revision,
        last_seq=plan.ledger.events,
        created_at=plan.created_at,
    )


def view(board: Board) -> PlanView:
    spec, cycle = board.own_spec(), wording.shortened(board.plan.ledger.cycle) or None
    item = _with_stages(plan_item(board.plan, spec.title), board)
    return PlanView(**item, description=spec.description, defaults=spec.defaults, cycle=cycle)


def _with_stages(item: PlanItem, board: Board | None) -> PlanItem:
    stages = Counter(task.stage for task in board.staged() if task.stage) if board else None
    return item | {"stages": dict(stages)} if stages else item


def given(defaults: Mapping[str, Any] | None) -> dict[str, Any]:
    return {name: value for name, value in (defaults or {}).items() if value is not None}


async def get(replica: Replica, actor: Actor, plan_id: str) -> PlanView:
    return await replica.read(plan_id, actor, lambda session: session.run(view, session.board))


async def listing(
    replica: Replica, actor: tokens.Bearer, paging: Paging, state: State | None, workspace: str | None
) -> Plans:
    workspaces, only = permissions.workspaces(actor, workspace), actor.plan_key
    async with replica.db.connection() as conn:
        found, total = await plans.page(conn, paging.numbers(0)[0], paging.size + 1, state, workspaces, only)

    async def listed(session: Session) -> list[tuple[PlanItem, int]]:
        loaded = session.world.boards  # every unfinished plan is among them
        return [
            (_with_stages(plan_item(plan, wording.clip(title)), loaded.get(plan.key)), plan.key)
            for plan, title in found
        ]

    items, cursor = paging.cut(await replica.call(None, listed, writes=False))
    return Plans(plans=items, total=total, next_cursor=cursor)


async def patch(replica: Replica, actor: Actor, plan_id: str, body: PlanPatch) -> PlanView:
    fields = {name: getattr(body, name) for name in body.model_fields_set}
    if "defaults" in fields:
        fields["defaults"] = given(body.defaults)

    async def act(session: Session) -> PlanView:
        if fields:
            await session.run(actions.configure, session.board, fields)
        return view(session.board)

    return await replica.edit(plan_id, actor, act)


async def control(
    replica: Replica, actor: Actor, plan_id: str, verb: str, reason: str | None = None, *, interrupt: bool = False
) -> PlanView:
    async def act(session: Session) -> PlanView:
        await session.run(actions.control, session.board, verb, reason, interrupt=interrupt)
        return view(session.board)

    return await replica.edit(plan_id, actor, act)


async def retry(replica: Replica, actor: Actor, plan_id: str, reason: str | None = None) -> Retried:
    async def act(session: Session) -> Retried:
        retried = await session.run(actions.retry_all, session.board, reason)
        return Retried(**view(session.board), retried=wording.shown(retried), retried_total=len(retried))

    return await replica.edit(plan_id, actor, act)


async def delete(replica: Replica, actor: Actor, plan_id: str, only_if: Callable[[Plan], bool] = bool) -> bool:
    """Returns False, and deletes nothing, if the plan does not meet `only_if` at that moment."""

    async def act(session: Session) -> bool:
        plan = session.board.plan
        if running := plan.count("running"):
            detail = f"Plan {plan_id!r} has {wording.count(running, 'running task')}. Cancel it and wait, or reclaim."
            raise Problem("wrong_state", detail)
        if not only_if(plan):
            return False
        session.board.everything()  # raises `Heavy` for a large plan, whose deletion would hold up the writer
        session.world.delete(session.board)
        return True

    deleted = await replica.edit(plan_id, actor, act)
    replica.token_cache.forget()  # its tokens have gone with it
    return deleted


async def prune(replica: Replica, days: float, *, stuck: bool, dry_run: bool) -> list[str]:
    """Delete finished plans that have been quiet this long, except any that changes meanwhile."""
    async with replica.db.connection() as conn:
        versions = await plans.finished(conn, days, stuck=stuck)
    if dry_run:
        return list(versions)
    actor = Actor("prune", "admin")
    return [name for name in versions if await delete(replica, actor, name, lambda p: p.version == versions[p.id])]


async def revoke_token(replica: Replica, name: str) -> int:
    """Returns how many leases it had. They end after the token, so that it cannot take another meanwhile."""
    await tokens.revoke(replica.db, name)

    async def act(session: Session) -> int:
        session.world.most_work = None
        return sum(actions.reclaim_from(board, name) for board in list(session.world.labelled("running")))

    return await replica.call(None, act)
