"""All that waits for a person, across plans."""

from copy import deepcopy
from typing import NamedTuple
from weakref import WeakKeyDictionary

from longpole.core import permissions, wording
from longpole.core.explain import inbox, reasons
from longpole.core.explain.reasons import Remedy
from longpole.core.model import Actor, Task
from longpole.core.problems import Problem
from longpole.core.state.board import Board
from longpole.schemas.explain import Inbox, InboxItem
from longpole.service.paging import Paging
from longpole.service.plans import tasks
from longpole.service.replica import Replica
from longpole.service.session import Session

_PLANS_READ = 500
_COUNTED = 200  # beyond this many, the tasks that one holds up are estimated


class _Remembered(NamedTuple):
    basis: object  # all that the items depend on
    items: list[InboxItem]
    more: bool


# Every open tab polls the inbox, and a plan that waits for a person seldom changes meanwhile.
_remembered: WeakKeyDictionary[Board, _Remembered] = WeakKeyDictionary()


async def read(
    replica: Replica, actor: Actor, plan_id: str | None, paging: Paging, remedy: Remedy | None = None
) -> Inbox:
    if plan_id is not None:
        _, items, more = await _of_plan(replica, actor, plan_id)
    else:
        items, more = await _of_all(replica, actor)
    items = sorted(items, key=lambda item: -item["holds_up"])
    start = max(paging.numbers(0)[0], 0)
    shown = deepcopy(items[start : start + paging.size + 1])  # remedies are this caller's alone
    reasons.add_remedies((item["reason"] for item in shown), remedy)
    page, cursor = paging.cut([(item, at) for at, item in enumerate(shown, start + 1)])
    return Inbox(items=page, total=len(items), more=more, next_cursor=cursor)


async def _of_all(replica: Replica, actor: Actor) -> tuple[list[InboxItem], bool]:
    async def look(session: Session) -> list[tuple[str, _Remembered | None]]:
        boards = inbox.plans(session.world, actor.workspaces)[: _PLANS_READ + 1]
        found = ((board, _remembered.get(board)) for board in boards)
        return [(board.plan.id, each if each and each.basis == _basis(board) else None) for board, each in found]

    plans = await replica.call(actor, look, writes=False)
    items, more = [], len(plans) > _PLANS_READ
    for plan_id, found in plans[:_PLANS_READ]:
        try:
            found = found or await _of_plan(replica, actor, plan_id)
        except Problem as problem:
            if problem.code != "plan_not_found":
                raise
            continue  # deleted meanwhile
        items += found.items
        more |= found.more
    return items, more


def _basis(board: Board) -> object:
    plan, world = board.plan, board.world
    agents = tuple(world.agents.values()) if plan.ledger.has_requirements else ()
    return plan.ledger.events, world.capacities(plan.pools), agents, bool(world.deserted_for(board))


async def _of_plan(replica: Replica, actor: Actor, plan_id: str) -> _Remembered:
    async def act(session: Session) -> tuple[Board, _Remembered]:
        return session.board, _Remembered(_basis(session.board), *await _items(session))

    board, _remembered[board] = await replica.read(plan_id, actor, act)
    return _remembered[board]


async def _items(session: Session) -> tuple[list[InboxItem], bool]:
    board, plan, plan_id = session.board, session.board.plan, session.board.plan.id
    needs = inbox.find(board)
    title = wording.clip(board.own_spec().title) if needs.of_plan else ""
    waiting = {task.n: board.waiting_for(task, _COUNTED) for task, _ in needs.of_tasks}
    titles = await tasks.titles(session, waiting)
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
                title=titles[task.n],
                attempt=task.tally.attempts,
                holds_up=_holds_up(task, waiting[task.n]),
                reason=reason,
            )
            if digest := permissions.digest(board, task):
                item["digest"] = digest
            by_action.setdefault(repr(reason.get("action", task.id)), item)
    return [*items, *by_action.values()], needs.more


def _holds_up(task: Task, counted: int) -> int:
    return counted if counted < _COUNTED else max(counted, task.measures.chain - 1, int(task.measures.follows))
