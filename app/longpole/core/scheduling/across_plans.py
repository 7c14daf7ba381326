"""A dispatch that names no plan: which plans get to give tasks, and what to say when none has any."""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from longpole.core import wording
from longpole.core.board import Board
from longpole.core.model import Plan
from longpole.core.scheduling import dispatch, lanes, rules
from longpole.core.scheduling.dispatch import Idle
from longpole.core.scheduling.scene import Ask

HIGHEST_FIRST, LOWEST_FIRST = -1, 1
# The order among plans: higher priority, then fewest running, then oldest. The store's query is built from this.
ORDER = {"priority": HIGHEST_FIRST, "running": LOWEST_FIRST, "key": LOWEST_FIRST}
_RUNNING = "Nothing can start until running work ends."


class Offer(Struct, frozen=True):
    """A plan that may have work to give."""

    key: int
    id: str
    priority: int
    running: int
    ready: int


def _place(offer: Offer) -> list[int]:
    return [direction * getattr(offer, name) for name, direction in ORDER.items()]


def shares(offers: Iterable[Offer], wanted: int) -> Counter[str]:
    """How many tasks to ask each plan for, the best plan first.

    Each task goes to the plan that comes first with the earlier ones counted as running. A plan with
    nothing ready is still asked for one, since it is on offer for a lease that has run out.
    """
    found: Counter[str] = Counter()
    heap = sorted((_place(offer), offer) for offer in offers)
    while heap and wanted:
        _, offer = heapq.heappop(heap)
        found[offer.id] += 1
        wanted -= 1
        if found[offer.id] < offer.ready:
            offer = replace(offer, running=offer.running + 1)
            heapq.heappush(heap, (_place(offer), offer))
    return found


def idle_of(plan: Plan) -> Idle:
    """Why a plan that was not on offer gives nothing: what a dispatch that named it would be told."""
    if plan.offering:
        return Idle(state="waiting", message="Work has just become ready.", reason_counts={})
    if (ready := plan.count("ready")) and not rules.stops(plan, plan.running):  # so they all wait for a person
        counts = dict(lanes.awaiting_people(plan) + dispatch.not_ready(plan))
        if plan.running:
            return Idle(state="waiting", message=_RUNNING, reason_counts=counts)
        message = f"{wording.count(ready, 'task')} must be approved or answered first."
        return Idle(state="needs_person", message=message, reason_counts=counts)
    steps = dispatch.serve(Board(plan, plan.created_at), Ask(1), None, {})  # no task is judged, so any time will do
    try:
        while True:
            next(steps)  # all that it can want is the running tasks, to name them, and no message below does
    except StopIteration as done:
        idle: Idle = done.value.idle
    if idle["state"] == "waiting" and plan.running:
        idle["message"] = _RUNNING
    return idle


def idle_of_all(idles: Mapping[str, Idle]) -> Idle:
    """One answer for these plans. A person is needed only if no plan can go on without one."""
    total: Counter[str] = Counter()
    for idle in idles.values():
        total.update(idle["reason_counts"])
    for state in ("waiting", "needs_person"):
        for name, idle in idles.items():
            if idle["state"] == state:
                found: Idle = {**idle, "message": f"Plan {name}: {idle['message']}", "reason_counts": dict(total)}
                if any(each.get("crowded") for each in idles.values()):
                    found["crowded"] = True
                return found
    return Idle(state="finished", message="No plan has work left.", reason_counts={})
