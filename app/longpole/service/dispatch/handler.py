"""POST /dispatch: apply the outcomes that it carries, then find work, waiting for it if asked to."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgspec

from longpole.core.board import Want
from longpole.core.execution.outcomes import Report
from longpole.core.model import Actor
from longpole.core.problems import Problem
from longpole.core.scheduling.dispatch import Idle
from longpole.schemas.work import Dispatch, Dispatched
from longpole.service import idempotency
from longpole.service.dispatch import across_plans, payload, reports
from longpole.service.dispatch.long_poll import Poll
from longpole.service.dispatch.request import DispatchRequest
from longpole.service.replica import Replica
from longpole.store.queries import plans
from longpole.store.queries.stored_replies import Reply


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
    request = DispatchRequest(replica, actor, body, key)
    if body.dry_run or not (body.wait_seconds and body.limit):
        return (await _look(request)).reply

    async def look() -> Poll:
        await replica.token_cache.confirm(actor)
        return await _look(request)

    gone = asyncio.ensure_future(left())
    try:
        scope = body.plan, None if body.plan else body.workspace
        reply = await replica.long_polls.wait(scope, body.wait_seconds, look, gone)
        for job in reply["tasks"] if gone.done() else ():
            with suppress(Problem):
                await reports.apply(replica, actor, job["plan"], Report("released", job["lease"] or ""))
    finally:
        gone.cancel()
    # An idle reply may be one that another waiter got.
    return {**reply, "outcomes": [result for result in request.results if result]}


async def _look(request: DispatchRequest) -> Poll:
    db, key = request.replica.db, request.key
    if key is None:
        return await _continue(request, [])
    while True:
        parts = await idempotency.earlier(db, key)
        # A twin of this request may get there first, and so take the key or all of the work.
        with suppress(idempotency.Taken):
            found = await _continue(request, parts)
            if parts or request.jobs or not await idempotency.earlier(db, key):
                return found


async def _continue(request: DispatchRequest, parts: list[Reply]) -> Poll:
    """Pick up after the parts that this request's key has been given already."""
    body, closed = request.body, bool(parts and parts[-1].last)
    request.round, request.jobs, request.answers = None, [], {}
    wanted = body.limit - await _replay(request, parts) if parts else body.limit
    if not request.results:
        await request.sort_outcomes()
    if not closed and body.plan is not None:
        await request.deliver(but=body.plan)
        await request.ask(body.plan, wanted)
    elif not closed:
        await across_plans.gather(request, wanted, len(parts))

    reply = Dispatched(round=request.round, tasks=request.jobs, outcomes=[each for each in request.results if each])
    served = [answer.served for answer in request.answers.values() if answer.served]
    if request.jobs:
        return Poll(reply, more=body.plan is None or any(answer.more for answer in request.answers.values()))
    if parts or not body.limit:
        ended = "The leases given for this Idempotency-Key have ended. Ask again with a new key."
        reply["idle"] = Idle(state="waiting", message=ended if parts else "No task was asked for.", reason_counts={})
        return Poll(reply, final=True)
    reply["idle"] = (body.plan and served[0].idle) or await across_plans.idle(request)
    personal = any(each.personal for each in served)
    return Poll(reply, personal=personal, final=body.plan is not None and reply["idle"]["state"] == "finished")


async def _replay(request: DispatchRequest, parts: list[Reply]) -> int:
    """Take up the earlier parts' live leases. Returns how many tasks they had in all."""
    stored: list[dict[str, Any]] = [part for each in parts if (part := msgspec.json.decode(each.reply))]
    request.round, request.results, request.riding = stored[0]["round"], stored[0]["outcomes"], {}
    for part in stored:
        async with request.replica.db.connection() as conn:
            plan_id = await plans.id_of(conn, part["plan"])
        if plan_id is None:
            continue
        async with request.replica.view(plan_id, request.actor, Want(attempts=part["picks"])) as session:
            board = session.board
            given = [(board.tasks[n], board.attempts[n][serial]) for n, serial in part["picks"]]
            request.jobs += await payload.read(session.conn, board, [each for each in given if not each[1].ending])
    return sum(len(part["picks"]) for part in stored)
