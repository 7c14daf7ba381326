"""Gauges read at each scrape, the same on every replica."""

from collections import Counter
from contextlib import suppress
from itertools import islice

from prometheus_client.core import GaugeMetricFamily

from longpole.core.model import STATUSES, Actor, Plan
from longpole.core.problems import Problem
from longpole.schemas.pools_agents import PoolView
from longpole.schemas.work import Dispatch
from longpole.service import pools_agents
from longpole.service.paging import Paging
from longpole.service.replica import Replica
from longpole.service.session import Session
from longpole.service.views import explain

_PLANS_EXPLAINED, _POOLS = 20, 100


def _gauge(name: str, about: str, label: str, values: dict[str, int]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"longpole_{name}", about, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


async def read(replica: Replica, actor: Actor) -> list[GaugeMetricFamily]:
    async def look(session: Session) -> tuple[list[Plan], list[PoolView]]:
        world = session.world
        pools = [pools_agents.pool_view(world, pool) for pool in islice(world.held.pools.values(), _POOLS)]
        return [board.plan for board in world.labelled("unfinished", actor.workspaces)], pools

    unfinished, pools = await replica.call(actor, look, writes=False)
    reasons: Counter[str] = Counter()
    for plan in unfinished[:_PLANS_EXPLAINED]:
        with suppress(Problem):  # deleted meanwhile
            found = await explain.plan(replica, actor, plan.id, Dispatch(limit=explain.SLOTS), Paging(page_size=1))
            reasons.update(found["reason_counts"])
    statuses: dict[str, int] = {status: sum(plan.count(status) for plan in unfinished) for status in STATUSES}
    sampled = f"Reasons, as explain counts them, of the first {_PLANS_EXPLAINED} unfinished plans."
    return [
        _gauge("plans", "Unfinished plans.", "state", Counter(plan.state for plan in unfinished)),
        _gauge("tasks", "Tasks of unfinished plans.", "status", statuses),
        _gauge("task_reasons", sampled, "reason", reasons),
        _gauge("pool_capacity", "Units of a pool.", "pool", {row["name"]: row["capacity"] for row in pools}),
        _gauge("pool_in_use", "Units held by running tasks.", "pool", {row["name"]: row["in_use"] for row in pools}),
    ]
