"""POST /dispatch: apply the outcomes that it carries, then find work in one plan or across them."""

import asyncio
import heapq
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from app.core import attempts, rules
from app.core.board import Want
from app.core.dispatching import Idle
from app.core.model import Actor
from app.core.outcomes import Report
from app.core.problems import Problem
from app.schemas.replies import Dispatched, Job, Refused, Reported
from app.schemas.work import Dispatch
from app.service import calls, idempotency, jobs, reports
from app.service.calls import Answer, Call
from app.service.idempotency import Key
from app.service.replica import Replica
from app.service.waiting import Try
from app.store import plans, registry, replies
from app.store.reads import no_plan
from app.store.replies import Reply

_PLANS_SUMMED_UP = 100


@dataclass(slots=True)
class _Request:
    replica: Replica
    actor: Actor
    body: Dispatch
    key: Key | None
    # One for each outcome; None while it is still to be applied.
    results: list[Reported | Refused | None] = field(default_factory=list)
    # Those outcomes, by plan. They ride in that plan's round.
    riding: dict[str, list[tuple[int, Report]]] = field(default_factory=dict)


async def dispatch(
    replica: Replica,
    actor: Actor,
    body: Dispatch,
    key_header: str | None = None,
    left: Callable[[], Awaitable[None]] = asyncio.Future,
) -> Dispatched:
    """`left` returns when the client has hung up."""
    if body.agents is not None and (body.agent or body.capabilities or not body.agents):
        detail = "`agents` takes at least one registered agent, and does not go with `agent` or `capabilities`."
        raise Problem("invalid", detail)
    key = None if body.dry_run else idempotency.key_of(key_header, actor, body.agent, "dispatch", body)
    request = _Request(replica, actor, body, key)
    if body.dry_run or not (body.wait_seconds and body.limit):
        return (await _look(request)).reply

    gone = asyncio.ensure_future(left())
    try:
        scope = body.plan, None if body.plan else body.workspace
        reply = await replica.waiting.wait(scope, body.wait_seconds, lambda: _look(request), gone)
        if gone.done():
            await _give_back(request, reply["tasks"])
    finally:
        gone.cancel()
    return reply if reply["tasks"] else {**reply, "outcomes": _outcomes(request)}


async def _give_back(request: _Request, taken: list[Job]) -> None:
    for job in taken:
        with suppress(Problem):
            await reports.apply(request.replica, request.actor, job["plan"], Report("released", job["lease"] or ""))


def _outcomes(request: _Request) -> list[Reported | Refused]:
    return [result for result in request.results if result]


async def _look(request: _Request) -> Try:
    db, key = request.replica.db, request.key
    if key is None:
        return await _continue(request, [])
    while True:
        parts = await idempotency.earlier(db, key)
        # A twin of this request may get there first, and so take the key or all of the work.
        with suppress(idempotency.Taken):
            found = await _continue(request, parts)
            if parts or found.reply["tasks"] or not await idempotency.earlier(db, key):
                return found


async def _continue(request: _Request, parts: list[Reply]) -> Try:
    """Pick up after the parts that this request's key has been given already."""
    body = request.body
    reply = Dispatched(round=None, tasks=[], outcomes=[])
    wanted = body.limit - await _replay(request, parts, reply) if parts else body.limit
    if len(request.results) < len(body.outcomes or ()):
        await _route_outcomes(request)
    answers: dict[str, Answer] = {}
    if parts and parts[-1].last:
        if not reply["tasks"]:
            message = "The leases given for this Idempotency-Key have ended. Ask again with a new key."
            reply["idle"] = Idle(state="waiting", message=message, reason_counts={})
    elif body.plan is not None:
        answers[body.plan] = await _ask(request, body.plan, wanted, 0, 0, reply)
    elif wanted:
        await _across_plans(request, wanted, len(parts), reply, answers)
    reply["outcomes"] = _outcomes(request)

    served = [answer.served for answer in answers.values() if answer.served]
    if not reply["tasks"] and "idle" not in reply:
        if not body.limit:
            reply["idle"] = Idle(state="waiting", message="No task was asked for.", reason_counts={})
        elif body.plan is not None and served[0].idle:
            reply["idle"] = served[0].idle
        else:
            reply["idle"] = await _idle_across(request, answers)
    return Try(reply, any(each.personal for each in served), body.plan is None or any(a.more for a in answers.values()))


async def _route_outcomes(request: _Request) -> None:
    """Leave the outcomes of the plan that is asked to ride in its round, and apply the others now."""
    replica, body = request.replica, request.body
    alone = []
    for at, outcome in enumerate(body.outcomes or ()):
        request.results.append(None)
        try:
            said = reports.report_of(outcome)
            plan_id = await reports.plan_of(replica, said.lease)
        except Problem as problem:
            request.results[at] = _refusal(problem)
            continue
        if reports.shares_a_round(said) or body.dry_run:
            request.riding.setdefault(plan_id, []).append((at, said))
        else:
            alone.append((at, plan_id, said))
    elsewhere = [plan_id for plan_id in request.riding if plan_id != body.plan]
    if alone or elsewhere:
        await _check_names(request)
    for at, plan_id, said in alone:
        try:
            request.results[at] = await reports.apply(replica, request.actor, plan_id, said)
        except Problem as problem:
            request.results[at] = _refusal(problem)
    for plan_id in elsewhere:
        try:
            await _ask(request, plan_id, 0, 0, 0, Dispatched(round=None, tasks=[], outcomes=[]))
        except Problem as problem:
            for at, _ in request.riding.pop(plan_id, ()):
                request.results[at] = _refusal(problem)


def _refusal(problem: Problem) -> Refused | Reported:
    if problem.status == 503:
        raise problem
    return calls.shown(attempts.unknown_lease() if problem.code == "plan_not_found" else problem)


async def _check_names(request: _Request) -> None:
    """A request that will be refused must not have changed anything first."""
    body = request.body
    if body.plan is None and not body.agents:
        return
    async with request.replica.db.connection() as conn:
        if body.plan is not None and await plans.key_of(conn, body.plan) is None:
            raise no_plan(body.plan)
        if body.agents and (unknown := set(body.agents) - await registry.registered(conn, body.agents)):
            raise calls.unknown_agent(min(unknown))


async def _ask(request: _Request, plan_id: str, limit: int, part: int, enough: int, reply: Dispatched) -> Answer:
    """One round of one plan. Its tasks join `reply`."""
    riding = request.riding.get(plan_id, ())
    key = request.key and replace(request.key, part=part, enough=enough, outcomes=tuple(request.results))
    call = Call(request.actor, [said for _, said in riding], None, request.body, limit, key)
    if request.body.dry_run:
        answer = await _rehearse(request, plan_id, call)
    else:
        answer = await request.replica.rounds.share(plan_id, call)
    if answer.refusal:
        raise answer.refusal
    for (at, _), result in zip(request.riding.pop(plan_id, ()), answer.outcomes, strict=True):
        request.results[at] = calls.shown(result)
    if answer.served and not reply["tasks"] and not request.body.dry_run:
        reply["round"] = answer.served.round
    reply["tasks"] += answer.jobs
    return answer


async def _rehearse(request: _Request, plan_id: str, call: Call) -> Answer:
    async with request.replica.view(plan_id, request.actor, calls.first_want([call], capped=False)) as session:
        [answer] = await session.run(calls.play(session.board, [call]))
        if answer.served:
            answer.jobs = await jobs.read(session.conn, session.board, answer.served.started)
    for job in answer.jobs:
        job["lease"] = job["lease_expires_at"] = None
    return answer


async def _across_plans(
    request: _Request, wanted: int, part: int, reply: Dispatched, answers: dict[str, Answer]
) -> None:
    """Ask the best plans for their shares, and again for whatever they could not give."""
    replica, body = request.replica, request.body
    if body.agents:
        await _check_names(request)
    spent: set[str] = set()
    while wanted:
        async with replica.db.connection() as conn:
            offers = await plans.offers(conn, body.workspace, spent, wanted + len(spent))
        if not offers:
            break
        for plan_id, share in _shares(offers, wanted).items():
            try:
                answer = answers[plan_id] = await _ask(request, plan_id, share, part, wanted, reply)
            except Problem as problem:
                if problem.code != "plan_not_found" and not reply["tasks"]:
                    raise
                if problem.code != "plan_not_found":
                    return  # the leases in hand must reach the caller
                answer = Answer()
            wanted -= len(answer.jobs)
            part += bool(answer.jobs)
            if len(answer.jobs) < share or body.dry_run:
                spent.add(plan_id)
    if wanted and part and request.key:
        async with replica.db.connection() as conn:
            await replies.add(conn, replace(request.key, part=part).reply(None))


def _shares(offers: list[plans.Offer], wanted: int) -> Counter[str]:
    """Deal the tasks out one by one: higher priority, then fewest running, then oldest."""
    heap = [(-offer.priority, offer.running, offer.key, offer.id, offer.ready) for offer in offers]
    shares: Counter[str] = Counter()
    while heap and wanted:
        priority, running, key, plan_id, ready = heapq.heappop(heap)
        shares[plan_id] += 1
        wanted -= 1
        if shares[plan_id] < ready:
            heapq.heappush(heap, (priority, running + 1, key, plan_id, ready))
    return shares


async def _idle_across(request: _Request, answers: dict[str, Answer]) -> Idle:
    async with request.replica.db.connection() as conn:
        unfinished = await plans.open_plans(conn, request.body.workspace, _PLANS_SUMMED_UP)
    idles = {name: a.served.idle for name, a in answers.items() if a.served and a.served.idle}
    for plan in unfinished:
        if plan.id not in idles:
            stops = rules.stops(plan, plan.running)
            counts: dict[str, int] = dict.fromkeys(stops, plan.count("ready")) | {"running": plan.running}
            waits = plan.control == "draining" or (plan.state == "active" and (plan.running or not stops))
            cause = "Its token budget is spent." if "budget_exhausted" in stops else f"It is {plan.state}."
            message = "Nothing can start until running work ends." if waits else cause
            idles[plan.id] = Idle(state="waiting" if waits else "needs_person", message=message, reason_counts=counts)
    total = sum((Counter(idle["reason_counts"]) for idle in idles.values()), Counter[str]())
    for state in ("waiting", "needs_person"):
        for name, idle in idles.items():
            if idle["state"] == state:
                return Idle(state=idle["state"], message=f"Plan {name}: {idle['message']}", reason_counts=dict(total))
    return Idle(state="finished", message="No plan has work left.", reason_counts={})


async def _replay(request: _Request, parts: list[Reply], reply: Dispatched) -> int:
    """Put the earlier parts' live leases in `reply`. Returns how many tasks they had in all."""
    stored: list[dict[str, Any]] = [part for each in parts if (part := msgspec.json.decode(each.reply))]
    reply["round"], request.results, request.riding = stored[0]["round"], stored[0]["outcomes"], {}
    for part in stored:
        async with request.replica.db.connection() as conn:
            plan_id = await plans.id_of(conn, part["plan"])
        if plan_id is None:
            continue
        async with request.replica.view(plan_id, request.actor, Want(attempts=part["picks"])) as session:
            board = session.board
            given = [(board.tasks[n], board.attempts[n][serial]) for n, serial in part["picks"]]
            reply["tasks"] += await jobs.read(session.conn, board, [each for each in given if not each[1].ending])
    return sum(len(part["picks"]) for part in stored)
