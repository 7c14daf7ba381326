"""A dispatch that names no plan: which plans to ask, and what to say when none has work."""

import asyncio
import heapq
from collections import Counter
from collections.abc import Hashable
from dataclasses import replace

from longpole.core.model import Plan
from longpole.core.problems import Problem
from longpole.core.scheduling import rules
from longpole.core.scheduling.dispatch import Idle
from longpole.service.dispatch.request import DispatchRequest
from longpole.store.database import Database
from longpole.store.queries import plans, stored_replies
from longpole.store.queries.plans import Offer

_PLANS_SUMMED_UP = 100

_unsent: dict[Hashable, asyncio.Task[list[Offer]]] = {}


async def gather(request: DispatchRequest, wanted: int, part: int) -> None:
    """Ask the best plans for their shares, and again for whatever they could not give."""
    spent: set[str] = set()
    shares = await _shares(request, wanted, spent) if len(request.riding) <= 1 else Counter()
    # Outcomes can only better their own plan's claim, so if it comes first already, one round does both.
    if request.riding and shares.keys() != request.riding.keys():
        await request.deliver()
        shares = await _shares(request, wanted, spent)
    while shares:
        for plan_id, share in shares.items():
            given = 0
            try:
                given = len((await request.ask(plan_id, share, part, wanted)).jobs)
            except Problem as problem:
                if problem.code != "plan_not_found":
                    if request.jobs:
                        return  # the leases in hand must reach the caller
                    raise
            wanted, part = wanted - given, part + bool(given)
            if given < share or request.body.dry_run:
                spent.add(plan_id)
        shares = await _shares(request, wanted, spent)
    if not request.body.dry_run:
        await request.deliver()  # their plan was deleted meanwhile
    if wanted and part and request.key:
        async with request.replica.db.connection() as conn:
            await stored_replies.add(conn, replace(request.key, part=part).reply(None))


async def _offers(db: Database, workspace: str | None, spent: frozenset[str], most: int) -> list[Offer]:
    """Requests that arrive together share one read. None joins a read that is under way, which may be stale."""
    question = db, workspace, spent, most

    async def read() -> list[Offer]:
        del _unsent[question]
        async with db.connection() as conn:
            return await plans.offers(conn, workspace, spent, most)

    if question not in _unsent:
        _unsent[question] = asyncio.create_task(read())
    return await asyncio.shield(_unsent[question])


async def _shares(request: DispatchRequest, wanted: int, spent: set[str]) -> Counter[str]:
    """Deal the tasks out one by one: higher priority, then fewest running, then oldest."""
    shares: Counter[str] = Counter()
    if not wanted:
        return shares
    offers = await _offers(request.replica.db, request.body.workspace, frozenset(spent), wanted + len(spent))
    if not offers and request.body.dry_run:
        shares.update(dict.fromkeys(sorted(request.riding.keys() - spent)[:1], wanted))
    heap = [(-offer.priority, offer.running, offer.key, offer.id, offer.ready) for offer in offers]
    while heap and wanted:
        priority, running, key, plan_id, ready = heapq.heappop(heap)
        shares[plan_id] += 1
        wanted -= 1
        if shares[plan_id] < ready:
            heapq.heappush(heap, (priority, running + 1, key, plan_id, ready))
    return shares


async def idle(request: DispatchRequest) -> Idle:
    async with request.replica.db.connection() as conn:
        unfinished = await plans.open_plans(conn, request.body.workspace, _PLANS_SUMMED_UP)
    asked = {name: each.served.idle for name, each in request.answers.items() if each.served and each.served.idle}
    idles = asked | {plan.id: _unasked(plan) for plan in unfinished if plan.id not in asked}
    total = dict(sum((Counter(each["reason_counts"]) for each in idles.values()), Counter[str]()))
    for state in ("waiting", "needs_person"):
        for name, each in idles.items():
            if each["state"] == state:
                return Idle(state=each["state"], message=f"Plan {name}: {each['message']}", reason_counts=total)
    return Idle(state="finished", message="No plan has work left.", reason_counts={})


def _unasked(plan: Plan) -> Idle:
    """For a plan that had nothing to offer."""
    stops = rules.stops(plan, plan.running)
    counts = {str(stop): plan.count("ready") for stop in stops} | {"running": plan.running}
    if plan.state == "active" and not plan.ledger.size:
        return Idle(state="waiting", message="It has no tasks yet.", reason_counts=counts)
    if "budget_exhausted" in stops:
        cause = "Its token budget is spent."
    elif plan.running and plan.state in ("active", "draining"):
        return Idle(state="waiting", message="Nothing can start until running work ends.", reason_counts=counts)
    elif plan.state == "active" and not stops:
        return Idle(state="waiting", message="Work has just become ready.", reason_counts=counts)
    else:
        cause = "Its max_running is 0." if plan.state == "active" else f"It is {plan.state}."
    return Idle(state="needs_person", message=f"{cause} Its explanation has the remedy.", reason_counts=counts)
