"""What is read at each scrape. The gauges are the same on every replica."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from prometheus_client.core import GaugeMetricFamily, Metric

from longpole.core.model import STATUSES, Actor
from longpole.core.problems import Problem
from longpole.core.state.board import Board
from longpole.core.state.world import World
from longpole.schemas.pools_agents import PoolView
from longpole.schemas.work import Dispatch
from longpole.service import pools_agents
from longpole.service.paging import Paging
from longpole.service.replica import Replica
from longpole.service.runtime import metrics
from longpole.service.views import explain

_PLANS_EXPLAINED, _POOLS = 20, 100
_SLICE = 5_000  # tasks looked at before other calls get a turn


def _gauge(name: str, about: str, label: str, values: Mapping[Any, float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"longpole_{name}", about, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


async def _ready_ages(boards: list[Board]) -> dict[str, float]:
    """By workspace, the longest wait of a task that waits for no person and no time.

    This runs between the writer's steps, so it changes nothing, and may see what has not committed yet.
    """
    ages, seen = dict[str, float](), 0
    for board in boards:
        plan, start = board.plan, 0
        ages.setdefault(plan.workspace, 0)
        while not plan.stops(0) and (ready := board.having("ready", _SLICE, start)):
            offered = (task for task in ready if not (task.gated or task.tally.question or task.due_at))
            now = board.now.timestamp()
            oldest = min((metrics.ready_since(task, plan) for task in offered), default=now)
            ages[plan.workspace], start = max(ages[plan.workspace], round(now - oldest, 3)), ready[-1].n + 1
            if (seen := seen + len(ready) + 10) > _SLICE:
                seen = 0
                await asyncio.sleep(0)
    return dict(sorted(ages.items(), key=lambda each: -each[1])[: metrics.WORKSPACES])


async def read(replica: Replica, actor: Actor) -> list[Metric]:
    def look(world: World) -> tuple[list[Board], list[PoolView]]:
        pools = [pools_agents.pool(world, pool.name) for pool in islice(world.held.pools.values(), _POOLS)]
        return list(world.labelled("unfinished", actor.workspaces)), pools

    boards, pools = await replica.on_world(actor, look)
    unfinished, ages = [board.plan for board in boards], await _ready_ages(boards)
    reasons: Counter[str] = Counter()
    for plan in unfinished[:_PLANS_EXPLAINED]:
        with suppress(Problem):  # deleted meanwhile
            found = await explain.plan(replica, actor, plan.id, Dispatch(limit=explain.SLOTS), Paging(page_size=1))
            reasons.update(found["reason_counts"])
    statuses: dict[str, int] = {status: sum(plan.count(status) for plan in unfinished) for status in STATUSES}
    sampled = f"Reasons, as explain counts them, of the first {_PLANS_EXPLAINED} unfinished plans."
    return [
        *metrics.by_workspace(actor),
        _gauge("oldest_ready_seconds", "The longest wait of a task that could start.", "workspace", ages),
        _gauge("plans", "Unfinished plans.", "state", Counter(plan.state for plan in unfinished)),
        _gauge("tasks", "Tasks of unfinished plans.", "status", statuses),
        _gauge("task_reasons", sampled, "reason", reasons),
        _gauge("pool_capacity", "Units of a pool.", "pool", {row["name"]: row["capacity"] for row in pools}),
        _gauge("pool_in_use", "Units held by running tasks.", "pool", {row["name"]: row["in_use"] for row in pools}),
    ]
