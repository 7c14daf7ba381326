"""POST /dispatch: apply the outcomes that it carries, then find work, waiting for it if asked to."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgspec

from app.core.board import Want
from app.core.dispatching import Idle
from app.core.model import Actor
from app.core.outcomes import Report
from app.core.problems import Problem
from app.schemas.replies import Dispatched
from app.schemas.work import Dispatch
from app.service import across, idempotency, jobs, reports
from app.service.errand import Errand
from app.service.replica import Replica
from app.service.waiting import Try
from app.store import plans
from app.store.replies import Reply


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
    errand = Errand(replica, actor, body, key)
    if body.dry_run or not (body.wait_seconds and body.limit):
        return (await _look(errand)).reply

    async def look() -> Try:
        await replica.keyring.confirm(actor)
        return await _look(errand)

    gone = asyncio.ensure_future(left())
    try:
        scope = body.plan, None if body.plan else body.workspace
        reply = await replica.waiting.wait(scope, body.wait_seconds, look, gone)
        for job in reply["tasks"] if gone.done() else ():
            with suppress(Problem):
                await reports.apply(replica, actor, job["plan"], Report("released", job["lease"] or ""))
    finally:
        gone.cancel()
    # An idle reply may be one that another waiter got.
    return {**reply, "outcomes": [result for result in errand.results if result]}


async def _look(errand: Errand) -> Try:
    db, key = errand.replica.db, errand.key
    if key is None:
        return await _continue(errand, [])
    while True:
        parts = await idempotency.earlier(db, key)
        # A twin of this request may get there first, and so take the key or all of the work.
        with suppress(idempotency.Taken):
            found = await _continue(errand, parts)
            if parts or errand.jobs or not await idempotency.earlier(db, key):
                return found


async def _continue(errand: Errand, parts: list[Reply]) -> Try:
    """Pick up after the parts that this request's key has been given already."""
    body, closed = errand.body, bool(parts and parts[-1].last)
    errand.round, errand.jobs, errand.answers = None, [], {}
    wanted = body.limit - await _replay(errand, parts) if parts else body.limit
    if not errand.results:
        await errand.sort_outcomes()
    if not closed and body.plan is not None:
        await errand.deliver(but=body.plan)
        await errand.ask(body.plan, wanted)
    elif not closed:
        await across.gather(errand, wanted, len(parts))

    reply = Dispatched(round=errand.round, tasks=errand.jobs, outcomes=[each for each in errand.results if each])
    served = [answer.served for answer in errand.answers.values() if answer.served]
    if errand.jobs:
        return Try(reply, more=body.plan is None or any(answer.more for answer in errand.answers.values()))
    if parts or not body.limit:
        ended = "The leases given for this Idempotency-Key have ended. Ask again with a new key."
        reply["idle"] = Idle(state="waiting", message=ended if parts else "No task was asked for.", reason_counts={})
        return Try(reply, final=True)
    reply["idle"] = (body.plan and served[0].idle) or await across.idle(errand)
    personal = any(each.personal for each in served)
    return Try(reply, personal=personal, final=body.plan is not None and reply["idle"]["state"] == "finished")


async def _replay(errand: Errand, parts: list[Reply]) -> int:
    """Take up the earlier parts' live leases. Returns how many tasks they had in all."""
    stored: list[dict[str, Any]] = [part for each in parts if (part := msgspec.json.decode(each.reply))]
    errand.round, errand.results, errand.riding = stored[0]["round"], stored[0]["outcomes"], {}
    for part in stored:
        async with errand.replica.db.connection() as conn:
            plan_id = await plans.id_of(conn, part["plan"])
        if plan_id is None:
            continue
        async with errand.replica.view(plan_id, errand.actor, Want(attempts=part["picks"])) as session:
            board = session.board
            given = [(board.tasks[n], board.attempts[n][serial]) for n, serial in part["picks"]]
            errand.jobs += await jobs.read(session.conn, board, [each for each in given if not each[1].ending])
    return sum(len(part["picks"]) for part in stored)
