"""The first page of the dashboard: the plans that matter most, and how many tasks wait for each pool."""

from typing import get_args

from longpole.core import wording
from longpole.core.model import Plan, State
from longpole.schemas.dashboard import Overview, PlanCard
from longpole.service.plans import manage
from longpole.service.replica import Replica
from longpole.store.queries import dashboard

_READY_COUNTED = 5_000  # of each plan, so that a poll does not cost the size of a plan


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


async def read(replica: Replica, text: str, states: list[State] | None, most: int) -> Overview:
    async with replica.db.snapshot() as conn:
        found, total = await dashboard.plans(conn, text, states or get_args(State), most)
        waiting, partial = await dashboard.waiting(conn, _READY_COUNTED)
        return Overview(
            plans=[_card(plan, title) for plan, title in found],
            total=total,
            states=await dashboard.states(conn),
            waiting=waiting,
            waiting_partial=partial,
        )
