"""Reads what forecasts and advice start from: the work that is left, the workers, and what is known of durations."""

import asyncio
from collections.abc import Mapping
from datetime import timedelta
from typing import NamedTuple

from longpole.core import wording
from longpole.core.explain import reasons
from longpole.core.forecast import workers
from longpole.core.forecast.learning import Belief, Lessons
from longpole.core.forecast.remaining import Failures, Remaining
from longpole.core.forecast.simulate import Model, model_of
from longpole.core.forecast.workers import SlotsFrom, Workers
from longpole.core.scheduling import ranking
from longpole.core.state.board import Board
from longpole.service.plans import optimize
from longpole.service.session import Session
from longpole.store.queries import durations, plans, records

_NEIGHBOURS = 200  # plans made just before this one, and as many after, among which workers are looked for
_GONE = timedelta(minutes=1)  # a worker that leaves ready work untaken for so long


class Known(NamedTuple):
    board: Board
    model: Model
    pools: dict[str, int]
    workers: Workers | None
    lessons: Lessons
    failures: Failures
    slots_given: bool

    @property
    def has_work(self) -> bool:
        return self.board.plan.state != "cancelled" and not all(task.terms.milestone for task in self.model.tasks)

    @property
    def slots_from(self) -> SlotsFrom:
        if self.slots_given or self.model.slots is None:
            return "request" if self.slots_given else "unlimited"
        return self.workers.source if self.workers and self.workers.slots == self.model.slots else "max_running"

    @property
    def standstill(self) -> str:
        """Why nothing happens although work is left and no rule stops the plan, or nothing. Simulations ignore it."""
        plan, now = self.board.plan, self.board.now
        if plan.state == "stuck":
            return f"The plan is stuck: {reasons.trouble(plan)}."
        if (
            self.board.offering
            and not plan.running
            and (asked := self.board.world.asked_at(plan))
            and now - asked > _GONE
        ):
            return f"No worker has asked for {wording.duration((now - asked).total_seconds())}, so start one."
        return ""

    def slots_in_words(self) -> str:
        slots = self.model.slots or 0
        return {
            "request": wording.count(slots, "slot"),
            "workers": f"its {wording.count(slots, 'worker')}",
            "workspace": f"the {wording.count(slots, 'worker')} last seen in its workspace",
            "registered": f"the registered agents' {wording.count(slots, 'slot')}",
            "max_running": f"the {wording.count(slots, 'slot')} of max_running",
            "unlimited": "as many workers as it can use, since none has asked yet",
        }[self.slots_from]

    def remaining(self, beliefs: list[Belief]) -> Remaining:
        board, model = self.board, self.model
        started = {n: board.live[model.sources[n].n][0].started_at for n in model.running}
        elapsed = {n: max((board.now - at).total_seconds(), 0) for n, at in started.items()}
        return Remaining(model, beliefs, elapsed, self.failures, board.plan.policy == "fifo")


async def _workers(session: Session, runners: list[str | None]) -> Workers | None:
    board, plan = session.board, session.board.plan
    if not (plan.ledger.rounds or plan.max_running):  # a plan's own limit says more than another plan's workers
        near, _ = await plans.page(session.conn, plan.key - _NEIGHBOURS, 2 * _NEIGHBOURS, None, plan.workspace)
        plan = workers.last_worked((each for each, _ in near), board.now) or plan
    latest = await records.rounds(
        session.conn, plan.key, plan.ledger.rounds, workers.rounds_needed(plan.count("running"))
    )
    found = workers.count([(each.at, each.record) for each in latest], runners, board.world.agents)
    return found._replace(source="workspace") if found and plan is not board.plan else found


async def read(session: Session, slots: int | None, pool_sizes: Mapping[str, int] | None = None) -> Known:
    """`slots` stands in for both the workers and the plan's `max_running`."""
    conn, board, plan = session.conn, session.board, session.board.plan
    if plan.ledger.cycle:
        raise ranking.cycle_problem(plan.ledger.cycle)
    tasks = board.everything()
    present = await _workers(session, [chain[0].agent for chain in board.live.values()])
    given, slots = bool(slots), slots or min(filter(None, [plan.max_running, present and present.slots]), default=None)
    pools = session.world.capacities(plan.pools) | dict(pool_sizes or {})
    model = await asyncio.to_thread(model_of, tasks, board.down, pools, slots, plan.ledger.sizing)
    lessons = await optimize.lessons(conn, plan, (task.terms for task in model.sources if not task.terms.milestone))
    return Known(board, model, pools, present, lessons, await durations.failures(conn, plan.key), given)
