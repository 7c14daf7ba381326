"""A dispatch that names no plan asks several, in the order that `core.scheduling.across_plans` gives."""

import asyncio
from collections import Counter
from collections.abc import Hashable

from longpole.core.problems import Problem
from longpole.core.scheduling import across_plans
from longpole.core.scheduling.across_plans import Offer
from longpole.core.scheduling.dispatch import Idle
from longpole.service.dispatch import payload
from longpole.service.dispatch.request import DispatchRequest
from longpole.store.database import Database
from longpole.store.queries import plans, stored_replies

_PLANS_SUMMED_UP = 50  # in an idle answer; each takes a little time

_reads_not_begun: dict[Hashable, asyncio.Task[list[Offer]]] = {}


async def take(request: DispatchRequest, wanted: int, part: int) -> None:
    """Ask the best plans for their shares, and the next best for whatever they could not give.

    `part` is how many plans have given tasks under the request's key before.
    """
    exhausted: set[str] = set()
    shares = await _shares(request, wanted, exhausted) if len(request.pending) <= 1 else Counter()
    # Reporting an outcome can only move its plan up the order. If that plan is already the only one to ask,
    # report and dispatch in one transaction.
    if request.pending and shares.keys() != request.pending.keys():
        await request.report_pending()
        shares = await _shares(request, wanted, exhausted)
    full = False
    while shares:
        for plan_id, share in shares.items():
            given = 0
            try:
                answer = await request.ask(plan_id, share, part, wanted)
            except Problem as problem:
                if problem.code != "plan_not_found":
                    raise
                await request.report_pending()  # it was deleted or moved just now, perhaps with outcomes to take
            else:
                given, full = len(answer.jobs), answer.reply_full
                request.room -= sum(map(payload.size, answer.jobs))
            wanted, part = wanted - given, part + bool(given)
            if given < share or request.body.dry_run:
                exhausted.add(plan_id)
            if full:
                break
        shares = await _shares(request, 0 if full else wanted, exhausted)
    if wanted and part and request.key:
        # Close the key with an empty part, or a repeat would go on to take the tasks that are still wanted.
        async with request.replica.db.connection() as conn:
            await stored_replies.add(conn, request.key.reply(None, part=part))


async def _shares(request: DispatchRequest, wanted: int, exhausted: set[str]) -> Counter[str]:
    if not wanted:
        return Counter()
    offers = await _offers(request.replica.db, request.body.workspace, frozenset(exhausted), wanted)
    if not offers and request.body.dry_run:  # its outcomes are not saved, so the work that they free is not on offer
        return Counter(dict.fromkeys(sorted(request.pending.keys() - exhausted)[:1], wanted))
    return across_plans.shares(offers, wanted)


async def _offers(db: Database, workspace: str | None, exhausted: frozenset[str], most: int) -> list[Offer]:
    """Requests that arrive together share one read. None joins a read that is under way, which may be stale."""
    question = db, workspace, exhausted, most

    async def read() -> list[Offer]:
        del _reads_not_begun[question]
        async with db.connection() as conn:
            return await plans.offers(conn, workspace, exhausted, most)

    if question not in _reads_not_begun:
        _reads_not_begun[question] = asyncio.create_task(read())
    return await asyncio.shield(_reads_not_begun[question])


async def idle(request: DispatchRequest) -> Idle:
    """Why no plan gave a task."""
    async with request.replica.db.connection() as conn:
        unfinished = await plans.open_plans(conn, request.body.workspace, _PLANS_SUMMED_UP)
    asked = {name: each.served.idle for name, each in request.answers.items() if each.served and each.served.idle}
    others = {plan.id: across_plans.idle_of(plan) for plan in unfinished if plan.id not in asked}
    return across_plans.idle_of_all(asked | others)
