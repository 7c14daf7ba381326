"""POST /dispatch: apply the outcomes that it carries, then find work, waiting for it if asked to.

A request can take several transactions. Once one of them has committed, an error in a later step ends
the search for work, and the reply says what was done.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgspec

from longpole.core import limits
from longpole.core.board import Want
from longpole.core.execution.outcomes import Report
from longpole.core.model import Actor
from longpole.core.problems import Problem
from longpole.core.scheduling.dispatch import Idle
from longpole.schemas.work import Dispatch, Dispatched, Job
from longpole.service import idempotency
from longpole.service.dispatch import across_plans, payload, reports
from longpole.service.dispatch.long_poll import Poll
from longpole.service.dispatch.request import DispatchRequest
from longpole.service.replica import Replica
from longpole.store.database import overloaded
from longpole.store.queries import plans, stored_replies
from longpole.store.queries.stored_replies import Reply

log = logging.getLogger(__name__)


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
    try:
        await request.sort_outcomes()
        if body.wait_seconds and body.limit and not body.dry_run:
            return await _wait(request, left)
        return (await _poll(request)).reply
    except Exception as error:
        refused = isinstance(error, Problem) and error.status != 503
        if request.has_reported and refused:  # the plan was deleted or moved after the names were checked
            await request.report_pending()
        # With an outcome still to apply, only an error makes the worker send it again.
        if not request.has_reported or not all(request.results) or request.must_repeat:
            raise
        _log_if_unexpected(error)
        cause = error.detail if isinstance(error, Problem) else "The service's log has the cause."
        return _without_tasks(request, f"The outcomes were applied, but no task could be given. {cause}")


def _log_if_unexpected(error: Exception) -> None:
    if not isinstance(error, Problem):
        log.error("A dispatch failed after a part of it was committed", exc_info=error)


def _without_tasks(request: DispatchRequest, message: str) -> Dispatched:
    return {**request.reply(), "idle": Idle(state="waiting", message=message, reason_counts={})}


async def _wait(request: DispatchRequest, left: Callable[[], Awaitable[None]]) -> Dispatched:
    replica, actor, body = request.replica, request.actor, request.body

    async def poll() -> Poll:
        await replica.token_cache.confirm(actor)
        return await _poll(request)

    gone = asyncio.ensure_future(left())
    try:
        scope = body.plan, None if body.plan else body.workspace
        reply = await replica.long_polls.wait(scope, body.wait_seconds, poll, gone)
        for job in reply["tasks"] if gone.done() else ():
            with suppress(Problem):
                await reports.apply(replica, actor, job["plan"], Report("released", job["lease"] or ""))
    finally:
        gone.cancel()
    # An idle reply may be one that another waiter got.
    return {**reply, "outcomes": request.reply()["outcomes"]}


async def _poll(request: DispatchRequest) -> Poll:
    """Look for work once. Whatever fails, the leases that were taken reach the caller."""
    try:
        return await (_poll_with_key(request) if request.key else _take(request, []))
    except Exception as error:
        if not request.jobs or request.body.dry_run:
            raise
        _log_if_unexpected(error)
        return Poll(request.reply(), more=True)


async def _poll_with_key(request: DispatchRequest) -> Poll:
    """Most keys are new, so the request goes ahead and its write checks that.

    A repeat of it may be running too. Whichever loses a race starts again from what the other stored.
    """
    assert request.key
    db, key = request.replica.db, request.key
    looked = bool(request.alone)  # the writes of those outcomes do not check the key
    parts = await idempotency.earlier(db, key) if looked else []
    while True:
        found, refusal = None, None
        try:
            found = await _take(request, parts)
            if parts or request.jobs:
                return found
        except Exception as error:
            if isinstance(error, Problem) and error.status != 503 and not looked:
                refusal = error  # the first request may have been accepted
            elif not stored_replies.is_taken(error):
                raise
        known, parts = len(parts), await idempotency.earlier(db, key)
        if found and not parts:  # no repeat took the work that this one missed
            return found
        if refusal and not parts:
            raise refusal
        if looked and len(parts) <= known:  # each new start needs a new part, and a key has at most one for each task
            raise overloaded()
        looked = True


async def _take(request: DispatchRequest, parts: list[Reply]) -> Poll:
    """Apply the outcomes and take tasks, going on from the `parts` that are stored under the request's key."""
    body, closed = request.body, bool(parts and parts[-1].last)
    request.answers = {}
    if not request.jobs:
        request.round = None
    wanted = body.limit - await _replay(request, parts) if parts else body.limit
    await request.begin()
    if not closed and body.plan is not None:
        await request.report_pending(but=body.plan)
        await request.ask(body.plan, wanted)
    elif not closed:
        await across_plans.take(request, wanted, len(parts))

    if request.jobs:
        return Poll(request.reply(), more=body.plan is None or any(each.more for each in request.answers.values()))
    if parts or not body.limit:
        ended = "The leases given for this Idempotency-Key have ended. Ask again with a new key."
        return Poll(_without_tasks(request, ended if parts else "No task was asked for."), final=True)
    served = [answer.served for answer in request.answers.values() if answer.served]
    idle = (body.plan and served[0].idle) or await across_plans.idle(request)
    final = body.plan is not None and idle["state"] == "finished"
    return Poll({**request.reply(), "idle": idle}, personal=any(each.personal for each in served), final=final)


async def _replay(request: DispatchRequest, parts: list[Reply]) -> int:
    """Put the live leases of the stored parts in the reply. Returns how many tasks the parts had in all."""
    stored: list[dict[str, Any]] = [part for each in parts if (part := msgspec.json.decode(each.reply))]
    jobs, room = list[Job](), limits.DISPATCH_BYTES
    for part in stored:
        async with request.replica.db.connection() as conn:
            plan_id = await plans.id_of(conn, part["plan"])
        if plan_id is None:
            continue
        async with request.replica.view(plan_id, request.actor, Want(attempts=part["picks"])) as session:
            board = session.board
            given = [(board.tasks[n], board.attempts[n][serial]) for n, serial in part["picks"]]
            found = await payload.read(session.conn, board, [each for each in given if not each[1].ending], room)
        jobs += found
        room -= sum(map(payload.size, found))
    # Only now, so that an error above does not leave a part of the leases to be sent as if they were all.
    request.round, request.results, request.pending = stored[0]["round"], stored[0]["outcomes"], {}
    request.jobs, request.room, request.has_begun = jobs, room, True
    return sum(len(part["picks"]) for part in stored)
