"""GET /plans/{id}/advice."""

from collections.abc import Callable
from functools import partial
from random import Random

import msgspec

from longpole.core import limits, wording
from longpole.core.explain.reasons import Remedy
from longpole.core.forecast import advice, estimate, savings
from longpole.core.forecast.advice import Setting
from longpole.core.forecast.candidates import BY_PERSON
from longpole.core.forecast.simulate import OverBudget
from longpole.core.model import Actor
from longpole.schemas.forecast import Advice
from longpole.service.replica import Replica
from longpole.service.session import Session
from longpole.service.views import forecast
from longpole.service.views.forecast import Known
from longpole.store.queries import plans

_NOTE = (
    "Nothing has been changed. Each saving is for that step alone, and only a person knows whether an edge is needed."
)
_STOPPED = "The plan dispatches nothing at present, so settle that first; its explanation says why."
_CHANGES_BYTES = limits.REPLY_CHARACTERS // (savings.MOST_STEPS + 1)


class _Source(msgspec.Struct):
    implied: dict[str, list[str]] = {}


async def get(replica: Replica, actor: Actor, plan_id: str, slots: int | None, remedy: Remedy | None = None) -> Advice:
    reply = await replica.study(plan_id, actor, _read, slots)
    for step in reply["advice"]:
        if remedy and "action" in step:
            step["command"] = remedy(step["action"])
        if len(msgspec.json.encode(step.get("changes"))) > _CHANGES_BYTES:
            del step["changes"]
            step["command"] = wording.command("edit", [plan_id, step["task"]])
    return reply


async def _read(session: Session, slots: int | None) -> Callable[[], Advice]:
    source = await plans.source(session.conn, session.board.plan.key)
    return partial(_advise, await forecast.read(session, slots), source or "{}")


def _advise(known: Known, source: str) -> Advice:
    board, model = known.board, known.model
    reply = Advice(
        plan=board.plan.id, summary="No work is left.", slots=model.slots, basis="", advice=[], note=_NOTE, timed=True
    )
    if not known.has_work:
        return reply
    if len(model.tasks) > savings.MOST_TASKS:
        reply["summary"] = f"More than {savings.MOST_TASKS:,} tasks are left, which is too many to weigh steps for."
        return reply
    beliefs = estimate.beliefs_of(model, known.lessons)
    left, reply["timed"] = known.remaining(beliefs or estimate.assumed(model)), bool(beliefs)
    implied = msgspec.json.decode(source, type=_Source).implied
    setting = Setting(board, model, known.pools, known.workers and known.workers.slots, implied, reply["timed"])
    try:
        found = savings.best(board, left, known.pools, Random(0).random)
    except OverBudget:
        reply["summary"] = "Too many tasks wait for different pools and paths to weigh steps for."
        return reply
    # Where nothing can run without a person, every other step's saving assumes that one has acted.
    idle = not (board.live or board.offering)
    steps = sorted(found, key=lambda step: idle and step.kind not in BY_PERSON)
    reply["advice"] = [advice.describe(step, found[step], setting) for step in steps]
    reply["basis"] = f"With {known.slots_in_words()}: {estimate.basis(left, known.lessons)}"
    reply["summary"] = reply["advice"][0]["message"] if found else "No single step would finish it clearly sooner."
    if first := (f"{_STOPPED} After that:" if board.plan.stops(0) else known.standstill):
        reply["summary"], reply["basis"] = f"{first} {reply['summary']}", f"{first} {reply['basis']}"
    return reply
