"""The first page of the dashboard: the plans that matter most, and how many tasks wait for each pool."""

from collections import Counter

from longpole.core import permissions, wording
from longpole.core.model import Actor, Claims, Plan, State
from longpole.core.scheduling import rules
from longpole.core.scheduling.scene import InUse
from longpole.core.state.holdings import subject
from longpole.core.state.world import World
from longpole.schemas.dashboard import Overview, PlanCard, PlanFilter
from longpole.service.plans import manage
from longpole.service.replica import Replica
from longpole.store.queries import dashboard


def _card(plan: Plan, title: str) -> PlanCard:
    needs = plan.ledger.needs if plan.state in ("active", "stuck", "paused") else 0
    return PlanCard(**manage.plan_item(plan, wording.clip(title)), needs=needs)


def _waiting(world: World) -> dict[str, int]:
    world.review()
    in_use, found = InUse(world.held.units), Counter[str]()
    for lane, lines in world.queue.lanes.items():
        for key in world.queue.firsts(lane, permissions.workspaces(world.actor)) if lane.pool else ():
            board = world.boards[key]
            pools = Claims(board.claims(board.tasks[board.lanes[lane][0][3]]).pools)  # the same for the whole lane
            for holdback in rules.collisions(pools, in_use, world.held.capacity):
                found[subject(holdback.name)] += lines[board.plan.workspace].tasks
    return dict(found)


async def read(replica: Replica, actor: Actor, wanted: PlanFilter) -> Overview:
    waiting = await replica.on_world(actor, _waiting)
    async with replica.db.snapshot() as conn:
        found, total = await dashboard.plans(conn, wanted, permissions.workspaces(actor, wanted.workspace or None))
        groups = await dashboard.plan_counts(conn, actor.workspaces)
    states = Counter[State]()
    for (workspace, state), plans in groups.items():
        if wanted.workspace in (None, workspace):
            states[state] += plans
    return Overview(
        plans=[_card(plan, title) for plan, title in found],
        total=total,
        states=dict(states),
        workspaces=sorted({workspace for workspace, _ in groups}),
        waiting=waiting,
    )
