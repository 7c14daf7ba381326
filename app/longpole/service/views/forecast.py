"""GET and POST /plans/{id}/forecast."""

import asyncio
from functools import partial
from random import Random

from longpole.core import wording
from longpole.core.forecast import estimate
from longpole.core.forecast.estimate import Outlook
from longpole.core.model import Actor, Pool, Task
from longpole.core.problems import Problem, suggestion
from longpole.core.scheduling import rules
from longpole.core.state.board import Board
from longpole.schemas.advice import WhatIf
from longpole.schemas.forecast import Bottleneck, CurvePoint, Forecast
from longpole.service.plans import editing
from longpole.service.replica import Replica
from longpole.service.session import Session
from longpole.service.views import remaining
from longpole.service.views.remaining import Known


async def get(replica: Replica, actor: Actor, plan_id: str, what_if: WhatIf) -> Forecast:
    async with replica.snapshot(plan_id, actor) as session:
        await session.perform(partial(_suppose, what_if=what_if))
        known = await remaining.read(session, what_if.slots, what_if.pools)
    return await asyncio.to_thread(_forecast, known)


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
    return task.status == "failed" or (task.status != "running" and bool(rules.first_awaited(task) or too_big))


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
    if delays := {task.id: task.due_at - board.now for task in board.having("ready") if task.due_at}:
        longest = wording.duration(max(delays.values()).total_seconds())
        found.append(f"Not counted: up to {longest} before the next attempt of {wording.listing(list(delays))}.")
    if plan.state not in ("succeeded", "cancelled") and plan.stops(0):
        why = "its explanation says why" if plan.control == "active" else f"its state is {plan.control}"
        found.append(f"Not counted: the plan dispatches nothing at present; {why}.")
    return found


def _summary(found: Outlook, known: Known) -> str:
    p50, p90 = wording.duration(found.p50), wording.duration(found.p90)
    text = f"About {p50} to go with {known.slots_in_words()}, and 9 times in 10 under {p90}."
    alone = wording.duration(found.curve[0][1])
    if known.slots_from == "unlimited" and alone != p50:  # the best case must not be taken for the forecast
        text = (
            f"No worker has asked yet. About {alone} to go with one. "
            f"With as many as it can use, about {p50}, and 9 times in 10 under {p90}."
        )
    points = [f"{wording.count(slots, 'slot')} {wording.duration(seconds)}" for slots, seconds in found.curve]
    return f"{text} {', '.join(points + ['more does not help'] * found.saturated)}."
