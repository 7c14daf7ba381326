"""The first page of the dashboard: the plans that matter most, and how many tasks wait for each pool."""

from collections import Counter

from longpole.core import permissions, wording
from longpole.core.model import Actor, Claims, Plan, State
from longpole.core.scheduling import rules
from longpole.core.scheduling.scene import InUse
from longpole.core.state.holdings import subject
from longpole.schemas.dashboard import Overview, PlanCard, PlanFilter
from longpole.service.plans import manage
from longpole.service.replica import Replica
from longpole.service.session import Session
from longpole.store.queries import dashboard


def _card(plan: Plan, title: str) -> PlanCard:
    needs = plan.ledger.needs if plan.state in ("active", "stuck", "paused") else 0
    return PlanCard(**manage.plan_item(plan, wording.clip(title)), needs=needs)


async def _waiting(session: Session) -> dict[str, int]:
    held, found = session.world.held, Counter[str]()
    in_use = InUse(held.units)
    for board in session.world.labelled("unfinished", permissions.workspaces(session.actor)):
        for lane, ranks in board.lanes.items() if board.plan.pools and board.offering else ():
            if lane.offered and lane.pool:  # so its tasks all use the same units
                pools = Claims(board.claims(board.tasks[ranks[0][3]]).pools)
                for holdback in rules.collisions(pools, in_use, held.capacity):
                    found[subject(holdback.name)] += len(ranks)
    return dict(found)


async def read(replica: Replica, actor: Actor, wanted: PlanFilter) -> Overview:
    waiting = await replica.call(actor, _waiting, writes=False)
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
