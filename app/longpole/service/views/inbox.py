"""All that waits for a person, across plans."""

from contextlib import suppress
from copy import deepcopy
from typing import NamedTuple

import msgspec
from cachetools import LRUCache

from longpole.core import wording
from longpole.core.explain import inbox, reasons
from longpole.core.explain.reasons import Remedy
from longpole.core.model import Actor, Plan, Task
from longpole.core.problems import Problem
from longpole.schemas.inbox import Inbox, InboxItem
from longpole.service.paging import Paging
from longpole.service.replica import Replica
from longpole.store.queries import dashboard, plans, pools_agents
from longpole.store.queries.inbox import agents_digest, waiting_for

_PLANS_LISTED, _PLANS_READ = 10_000, 500
_COUNTED = 200  # beyond this many, the tasks that one holds up are estimated
_REMEMBERED_BYTES = 16_000_000


class _Basis(NamedTuple):
    """All that a plan's items depend on."""

    topology: str  # random, so no plan of another database has it
    version: int
    capacities: tuple[int | None, ...]
    agents: str | None


class _Found(NamedTuple):
    basis: _Basis
    items: list[InboxItem]
    more: bool


# By plan key. Every open tab polls the inbox, and a plan that waits for a person seldom changes meanwhile.
_remembered = LRUCache[int, _Found](_REMEMBERED_BYTES, lambda found: len(msgspec.json.encode(found)))


async def read(
    replica: Replica, actor: Actor, plan_id: str | None, paging: Paging, remedy: Remedy | None = None
) -> Inbox:
    if plan_id is not None:
        items, more = await _of_plan(replica, actor, plan_id)
    else:
        items, more = await _of_all(replica, actor)
    items.sort(key=lambda item: -item["holds_up"])
    start = max(paging.numbers(0)[0], 0)
    shown = deepcopy(items[start : start + paging.size + 1])  # remedies are this caller's alone
    reasons.add_remedies((item["reason"] for item in shown), remedy)
    page, cursor = paging.cut([(item, at) for at, item in enumerate(shown, start + 1)])
    return Inbox(items=page, total=len(items), more=more, next_cursor=cursor)


async def _of_all(replica: Replica, actor: Actor) -> tuple[list[InboxItem], bool]:
    async with replica.db.connection() as conn:
        unfinished = await plans.open_plans(conn, None, _PLANS_LISTED)
        chosen = sorted(filter(inbox.may_have_needs, unfinished), key=lambda plan: (not plan.ledger.needs, plan.key))
        more, chosen = len(chosen) > _PLANS_READ or len(unfinished) == _PLANS_LISTED, chosen[:_PLANS_READ]
        capacities = await pools_agents.capacities(conn, {pool for plan in chosen for pool in plan.pools})
        agents = await agents_digest(conn)
    items = []
    for plan in chosen:
        basis = _basis(plan, capacities, agents)
        found = _remembered.get(plan.key)
        if found is None or found.basis != basis:
            try:
                found = _Found(basis, *await _of_plan(replica, actor, plan.id))
            except Problem as problem:
                if problem.code != "plan_not_found":
                    raise
                continue  # deleted meanwhile
            with suppress(ValueError):  # larger than the whole cache
                _remembered[plan.key] = found
        items += found.items
        more |= found.more
    return items, more


def _basis(plan: Plan, capacities: dict[str, int], agents: str) -> _Basis:
    ledger, sizes = plan.ledger, tuple(map(capacities.get, plan.pools))
    return _Basis(ledger.topology, plan.version, sizes, agents if ledger.has_requirements else None)


async def _of_plan(replica: Replica, actor: Actor, plan_id: str) -> tuple[list[InboxItem], bool]:
    async with replica.view(plan_id, actor) as session:
        conn, plan = session.conn, session.board.plan
        if not inbox.may_have_needs(plan):
            return [], False
        needs = await session.run(inbox.find(session.board))
        numbers = {task.n for task, _ in needs.of_tasks}
        waiting = await waiting_for(conn, plan.key, numbers, _COUNTED) if numbers else {}
        titles = await dashboard.titles(conn, plan.key, numbers) if numbers else {}
        title = wording.clip((await plans.spec(conn, plan.key)).title) if needs.of_plan else ""
    whole = inbox.unstarted(plan)
    items = [
        InboxItem(plan=plan_id, task=None, title=title, attempt=None, holds_up=whole, reason=each)
        for each in needs.of_plan
    ]
    by_action: dict[str, InboxItem] = {}  # tasks that lack the same pool or agent share an item
    for task, reason in sorted(needs.of_tasks, key=lambda need: (-waiting[need[0].n], need[0].rank)):
        if task.status != "skipped" or task.tally.rejected or waiting[task.n]:
            item = InboxItem(
                plan=plan_id,
                task=task.id,
                title=wording.clip(titles[task.n]),
                attempt=task.tally.attempts,
                holds_up=_holds_up(task, waiting[task.n]),
                reason=reason,
            )
            by_action.setdefault(repr(reason["action"]), item)
    return [*items, *by_action.values()], needs.more


def _holds_up(task: Task, counted: int) -> int:
    return counted if counted < _COUNTED else max(counted, task.place.chain - 1, int(task.place.follows))
