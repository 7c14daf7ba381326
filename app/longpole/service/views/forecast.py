"""GET /plans/{id}/forecast."""

import asyncio
from random import Random

from longpole.core import wording
from longpole.core.board import Board
from longpole.core.execution import attempts
from longpole.core.forecast import estimate
from longpole.core.forecast.estimate import Outlook
from longpole.core.forecast.learning import Lessons
from longpole.core.forecast.simulate import Model, model_of
from longpole.core.model import Actor, Plan, Task
from longpole.core.scheduling import ranking, rules
from longpole.schemas.forecast import Bottleneck, CurvePoint, Forecast
from longpole.service.plans import optimize
from longpole.service.replica import Replica
from longpole.store.queries import pools_agents


async def get(replica: Replica, actor: Actor, plan_id: str, slots: int | None) -> Forecast:
    """`slots` stands in for the plan's `max_running`."""
    async with replica.view(plan_id, actor) as session:
        board, plan = session.board, session.board.plan
        if plan.ledger.cycle:
            raise ranking.cycle_problem(plan.ledger.cycle)
        tasks = await session.run(board.everything())
        await session.run(attempts.load(board, (task for task in tasks if task.status == "running")))
        pools = await pools_agents.capacities(session.conn, plan.pools) if plan.pools else {}
        model = await asyncio.to_thread(model_of, tasks, board.graph(), pools, slots or plan.max_running)
        lessons = await optimize.lessons(session, (task.terms for task in model.sources if not task.terms.milestone))
    return await asyncio.to_thread(_forecast, board, model, lessons, pools)


def _needs_person(board: Board, task: Task, pools: dict[str, int]) -> bool:
    if task.status == "stranded" and any(board.tasks[n].status == "skipped" for n in board.up[task.n]):
        return True
    too_big = any(units > pools.get(pool, 0) for pool, units in task.terms.uses.items())
    return task.status == "failed" or (task.status != "running" and (task.gated or too_big))


def _forecast(board: Board, model: Model, lessons: Lessons, pools: dict[str, int]) -> Forecast:
    plan = board.plan
    waiting = [task.id for task in model.sources if _needs_person(board, task, pools)]
    reply = Forecast(
        plan=plan.id,
        summary="No time can be given.",
        p50_seconds=None,
        p90_seconds=None,
        slots=model.slots,
        basis="Nothing is known of durations. Give tasks `estimate_seconds`, or let a few finish.",
        samples=0,
        bottleneck=None,
        curve=[],
        saturated=False,
        caveats=_caveats(plan, waiting),
        waiting_for_person=wording.shown(waiting),
        waiting_for_person_total=len(waiting),
    )
    if plan.state == "cancelled" or all(task.terms.milestone for task in model.tasks):
        reply.update({"summary": "No work is left.", "basis": "No work is left.", "p50_seconds": 0, "p90_seconds": 0})
    elif beliefs := estimate.beliefs_of(model, lessons):
        started = {n: attempts.live(board, model.sources[n])[0].started_at for n in model.running}
        elapsed = {n: (board.now - at).total_seconds() for n, at in started.items()}
        found = estimate.outlook(model, beliefs, elapsed, Random(0).random, fifo=plan.policy == "fifo")
        kind, name, ids, message = found.limit
        reply["summary"], reply["basis"] = _summary(found), estimate.basis(model, beliefs, lessons)
        reply["p50_seconds"], reply["p90_seconds"] = round(found.p50, 3), round(found.p90, 3)
        reply["samples"], reply["saturated"] = found.samples, found.saturated
        reply["curve"] = [CurvePoint(slots=slots, p50_seconds=round(seconds, 3)) for slots, seconds in found.curve]
        reply["bottleneck"] = Bottleneck(
            kind=kind, name=name, tasks=wording.shown(ids), tasks_total=len(ids), message=message
        )
    reply["summary"] = " ".join([reply["summary"], *reply["caveats"]])
    return reply


def _caveats(plan: Plan, waiting: list[str]) -> list[str]:
    found = [f"Not counted: the wait for a person to act on {wording.listing(waiting)}."] if waiting else []
    if plan.state not in ("succeeded", "cancelled") and rules.stops(plan, 0):
        why = "its explanation says why" if plan.control == "active" else f"its state is {plan.control}"
        found.append(f"Not counted: the plan dispatches nothing at present; {why}.")
    return found


def _summary(found: Outlook) -> str:
    text = f"About {wording.duration(found.p50)} to go, and 9 times in 10 under {wording.duration(found.p90)}."
    points = [f"{wording.count(slots, 'slot')} {wording.duration(seconds)}" for slots, seconds in found.curve]
    return f"{text} {', '.join(points + ['more does not help'] * found.saturated)}." if points else text
