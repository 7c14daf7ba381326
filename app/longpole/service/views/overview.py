"""The first page of the dashboard: the plans that matter most, and how many tasks wait for each pool."""

from collections import Counter
from typing import get_args

from longpole.core import wording
from longpole.core.model import Plan, State
from longpole.schemas.dashboard import Overview, PlanCard
from longpole.service.plans import manage
from longpole.service.replica import Replica
from longpole.service.session import Session
from longpole.store.queries import dashboard


def _card(plan: Plan, title: str) -> PlanCard:
    return PlanCard(
        id=plan.id,
        title=wording.clip(title),
        state=plan.state,
        counts=manage.counts(plan),
        tasks_total=plan.ledger.size,
        tokens=plan.ledger.tokens,
        token_budget=plan.token_budget,
        cost=plan.ledger.cost,
        needs=plan.ledger.needs if plan.state in ("active", "stuck", "paused") else 0,
    )


async def _waiting(session: Session) -> dict[str, int]:
    """How many ready tasks of active plans use each pool."""
    found: Counter[str] = Counter()
    for board in session.world.labelled("unfinished"):
        for lane, ranks in board.lanes.items() if board.plan.pools and board.plan.state == "active" else ():
            if lane.offered:  # so its tasks all use the same pools
                found.update(dict.fromkeys(board.tasks[ranks[0][3]].terms.uses, len(ranks)))
    return dict(found)


async def read(replica: Replica, text: str, states: list[State] | None, most: int) -> Overview:
    waiting = await replica.call(None, _waiting, writes=False)
    async with replica.db.snapshot() as conn:
        found, total = await dashboard.plans(conn, text, states or get_args(State), most)
        return Overview(
            plans=[_card(plan, title) for plan, title in found],
            total=total,
            states=await dashboard.states(conn),
            waiting=waiting,
            waiting_partial=False,
        )
