"""GET and POST /plans/{id}/forecast, and what it and advice start from: the work left, workers and durations."""

from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial
from random import Random
from typing import NamedTuple

from longpole.core import wording
from longpole.core.explain import reasons
from longpole.core.explain.past_rounds import Round
from longpole.core.forecast import estimate, workers
from longpole.core.forecast.estimate import Outlook
from longpole.core.forecast.learning import Belief, Lessons
from longpole.core.forecast.remaining import Failures, Remaining
from longpole.core.forecast.simulate import Model, model_of, timings
from longpole.core.forecast.workers import SlotsFrom, Workers
from longpole.core.model import Actor, Pool, Task
from longpole.core.problems import Problem, suggestion
from longpole.core.scheduling import ranking, rules
from longpole.core.state.board import Board
from longpole.schemas.forecast import Bottleneck, CurvePoint, Forecast, WhatIf
from longpole.service.plans import editing, optimize
from longpole.service.replica import Replica
from longpole.service.session import Session
from longpole.store.queries import durations, plans, records

_NEIGHBOURS = 200  # plans made just before this one, and as many after, among which workers are looked for


class Known(NamedTuple):
    board: Board
    model: Model
    pools: dict[str, int]
    workers: Workers | None
    lessons: Lessons
    failures: Failures
    slots_given: bool
    elsewhere: int  # how many tasks of other plans its workers are running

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
        if self.board.plan.state == "stuck":
            return f"The plan is stuck: {reasons.trouble(self.board.plan)}."
        if not self.elsewhere and (seconds := self.board.world.deserted_for(self.board)):
            return f"No worker has asked for {wording.duration(seconds)}, so start one."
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


async def _workers(session: Session) -> tuple[Workers | None, int]:
    """Also returns how many tasks of other plans they are running."""
    conn, board, plan = session.conn, session.board, session.board.plan
    asks: list[tuple[datetime, Round]] = []
    busy: list[str | None] = []
    for other in await durations.elsewhere(conn, plan.key) if workers.are_shared(board.world, plan) else ():
        rounds = ((at, record) for at, records in other.rounds for record in reversed(records))
        shared = [
            (at, record) for at, record in rounds if workers.could_serve(record, plan, other.workspace, at, board.now)
        ]
        names = {agent for _, record in shared for _, _, agent in record.picks}
        asks, busy = asks + shared, busy + [agent for agent in other.runners if agent in names]
    if not (asks or plan.ledger.rounds or plan.max_running):  # a plan's own limit says more than another plan's workers
        near, _ = await plans.page(conn, plan.key - _NEIGHBOURS, 2 * _NEIGHBOURS, None, [plan.workspace])
        plan = workers.last_worked((each for each, _ in near), board.now) or plan
    own = await records.rounds(conn, plan.key, plan.ledger.rounds, workers.rounds_needed(plan.count("running")))
    asks = sorted([(each.at, each.record) for each in own] + asks, key=lambda ask: ask[0], reverse=True)
    found = workers.count(asks, [chain[0].agent for chain in board.live.values()] + busy, board.world.agents)
    return found._replace(source="workspace") if found and plan is not board.plan else found, len(busy)


async def read(session: Session, slots: int | None, pool_sizes: Mapping[str, int] | None = None) -> Known:
    """`slots` stands in for both the workers and the plan's `max_running`."""
    conn, board, plan = session.conn, session.board, session.board.plan
    if plan.ledger.cycle:
        raise ranking.cycle_problem(plan.ledger.cycle)
    tasks = board.everything()
    present, elsewhere = await _workers(session)
    given, slots = bool(slots), slots or min(filter(None, [plan.max_running, present and present.slots]), default=None)
    pools = session.world.capacities(plan.pools) | dict(pool_sizes or {})
    model = model_of(tasks, board.down, pools, slots, plan.ledger.sizing, timings(board.world, plan.pools))
    lessons = await optimize.lessons(conn, plan, (task.terms for task in model.sources if not task.terms.milestone))
    return Known(board, model, pools, present, lessons, await durations.failures(conn, plan.key), given, elsewhere)


async def get(replica: Replica, actor: Actor, plan_id: str, what_if: WhatIf) -> Forecast:
    return await replica.study(plan_id, actor, _read_changed, what_if)


async def _read_changed(session: Session, what_if: WhatIf) -> Callable[[], Forecast]:
    await session.perform(partial(_suppose, what_if=what_if))
    return partial(_forecast, await read(session, what_if.slots, what_if.pools))


async def _suppose(session: Session, what_if: WhatIf) -> None:
    plan = session.board.plan
    edit = editing.edit_of(what_if, plan)
    if what_if.changes:
        if edit.size:
            raise Problem("invalid", "Give the changes either under `changes` or beside `slots`, not both.")
        edit = editing.edit_of(what_if.changes, plan)
    if edit.size:
        world = session.world
        world.actor = world.most_tasks = None  # nothing is stored, so no role or room is needed to ask
        for name in what_if.pools.keys() - world.capacities(what_if.pools):
            world.set_pool(name, Pool(name, what_if.pools[name]))
        await editing.apply(session, edit)
    for name in sorted(what_if.pools.keys() - plan.pools):
        raise Problem("unknown_pool", f"No task of this plan uses a pool {name!r}.{suggestion(name, plan.pools)}")


def _needs_person(board: Board, task: Task, pools: dict[str, int]) -> bool:
    if task.status == "stranded" and any(board.tasks[n].status == "skipped" for n in board.up[task.n]):
        return True
    too_big = any(units > pools.get(pool, 0) for pool, units in task.terms.uses.items())
    return task.counts_as == "failed" or (task.status != "running" and bool(rules.first_awaited(task) or too_big))


def _forecast(known: Known) -> Forecast:
    board, model = known.board, known.model
    waiting = [task.id for task in model.sources if _needs_person(board, task, known.pools)]
    reply = Forecast(
        plan=board.plan.id,
        summary="No time can be given.",
        p50_seconds=None,
        p90_seconds=None,
        slots=model.slots,
        slots_from=known.slots_from,
        workers=known.workers and known.workers.slots,
        basis="Nothing is known of durations. Give tasks `estimate_seconds`, or let a few finish.",
        samples=0,
        bottleneck=None,
        curve=[],
        saturated=False,
        caveats=_caveats(known, waiting),
        waiting_for_person=wording.shown(waiting),
        waiting_for_person_total=len(waiting),
    )
    if not known.has_work:
        reply.update({"summary": "No work is left.", "basis": "No work is left.", "p50_seconds": 0, "p90_seconds": 0})
    elif beliefs := estimate.beliefs_of(model, known.lessons):
        left = known.remaining(beliefs)
        found = estimate.outlook(left, Random(0).random)
        kind, name, ids, message = found.limit
        reply["summary"], reply["basis"] = _summary(found, known), estimate.basis(left, known.lessons)
        reply["p50_seconds"], reply["p90_seconds"] = round(found.p50, 3), round(found.p90, 3)
        reply["samples"], reply["saturated"] = found.samples, found.saturated
        reply["curve"] = [CurvePoint(slots=slots, p50_seconds=round(seconds, 3)) for slots, seconds in found.curve]
        for point in reply["curve"]:
            if point["slots"] == reply["workers"]:
                point["current"] = True
        reply["bottleneck"] = Bottleneck(
            kind=kind, name=name, tasks=wording.shown(ids), tasks_total=len(ids), message=message
        )
    reply["summary"] = " ".join([reply["summary"], *reply["caveats"]])
    return reply


def _caveats(known: Known, waiting: list[str]) -> list[str]:
    board, plan = known.board, known.board.plan
    found = [standstill] if (standstill := known.standstill) else []
    if waiting:
        found.append(f"Not counted: the wait for a person to act on {wording.listing(waiting)}.")
    if known.elsewhere and known.has_work:
        found.append(f"Not counted: other plans share its workers, which run {known.elsewhere:,} of their tasks now.")
    if delays := {task.id: task.due_at - board.now for task in board.having("ready") if task.due_at}:
        longest = wording.duration(max(delays.values()).total_seconds())
        found.append(f"Not counted: up to {longest} before the next attempt of {wording.listing(list(delays))}.")
    if not plan.finished and plan.stops(0):
        why = "its explanation says why" if plan.control == "active" else f"its state is {plan.control}"
        found.append(f"Not counted: the plan dispatches nothing at present; {why}.")
    return found


def _summary(found: Outlook, known: Known) -> str:
    p50, p90 = wording.duration(found.p50), wording.duration(found.p90)
    if not found.samples:
        return f"At least {p50} to go. Too many tasks wait for different pools and paths to simulate the plan."
    text = f"About {p50} to go with {known.slots_in_words()}, and 9 times in 10 under {p90}."
    alone = wording.duration(found.curve[0][1])
    if known.slots_from == "unlimited" and alone != p50:  # the best case must not be taken for the forecast
        text = (
            f"No worker has asked yet. About {alone} to go with one. "
            f"With as many as it can use, about {p50}, and 9 times in 10 under {p90}."
        )
    points = [f"{wording.count(slots, 'slot')} {wording.duration(seconds)}" for slots, seconds in found.curve]
    return f"{text} {', '.join(points + ['more does not help'] * found.saturated)}."
