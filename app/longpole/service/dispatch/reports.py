"""What a worker does with a lease: report, heartbeat, delegate."""

from typing import Any

import msgspec

from longpole.core.execution import attempts, delegation, leases
from longpole.core.execution.outcomes import Report
from longpole.core.model import Actor
from longpole.core.problems import Problem
from longpole.schemas import parsing
from longpole.schemas.fields import NoteText, Text, json_text
from longpole.schemas.work import Delegate, Delegated, Heartbeat, Outcome, Renewed, Reported
from longpole.service.dispatch import calls
from longpole.service.dispatch.calls import Call
from longpole.service.replica import Replica
from longpole.service.session import Session
from longpole.store import locks
from longpole.store.queries import plans

# Fields that would be dropped silently with any other status.
_ONLY_WITH = {"wait_for": "released", "question": "released", "attempt": "done_elsewhere"}


def _stored(name: str, value: Any) -> str | None:
    try:
        return None if value is None else json_text(value)
    except ValueError as error:
        too_large = getattr(error, "type", None) == "too_large"
        raise Problem("too_large" if too_large else "invalid", f"`{name}`: {error}.") from None


def report_of(body: Outcome, task_id: str | None = None) -> Report:
    """Sizes are checked here and not with the body, so that one outcome spoils no other of its dispatch."""
    if body.status != "done_elsewhere" and not body.lease:
        raise Problem("invalid", f"A `{body.status}` outcome needs the `lease` of its dispatch.")
    if body.status == "done_elsewhere" and not (task_id and body.evidence):
        detail = "`done_elsewhere` needs `evidence`, such as a commit, and goes to the task's own /outcome path."
        raise Problem("invalid", detail)
    for name, status in _ONLY_WITH.items():
        if body.status != status and getattr(body, name):
            raise Problem("invalid", f"`{name}` goes only with the status `{status}`.")
    if body.review and not body.question:
        raise Problem("invalid", "`review` needs a `question` that says what is to be accepted.")
    output, evidence = _stored("output", body.output), _stored("evidence", body.evidence)
    return Report(
        body.status,
        body.lease or "",
        task_id,
        output,
        evidence,
        body.error and parsing.validate(Text, body.error, "`error`"),
        body.retryable,
        body.retry_after_seconds,
        tuple(body.wait_for or ()),
        body.tokens,
        msgspec.json.encode([body.output, body.evidence], order="sorted"),
        body.cost,
        None if body.question is None else parsing.validate(NoteText, body.question, "`question`"),
        body.review,
        body.attempt,
    )


def can_share(said: Report) -> bool:
    """Whether it can share a transaction. One that can be refused half-way must be able to roll back alone."""
    return not said.wait_for and said.status != "done_elsewhere"


async def plan_of(replica: Replica, lease: str) -> str:
    if (at := leases.address(lease)) is None:
        raise attempts.unknown_lease()
    if (found := replica.plan_ids.get(at.plan)) is None:
        async with replica.db.connection() as conn:
            found = await plans.id_of(conn, at.plan)
        if found is None:
            raise attempts.unknown_lease()
        replica.plan_ids[at.plan] = found
    return found


async def apply(replica: Replica, actor: Actor, plan_id: str, said: Report) -> Reported:
    async def alone(session: Session) -> Reported | Problem:
        try:
            return await session.run(calls.report(session.board, said))
        except Problem as problem:
            if problem.code != "stale_lease":
                raise
            return problem  # not raised here, so that the tokens that it spent are committed

    if can_share(said):
        [result] = (await replica.queue.share(plan_id, Call(actor, [said]))).outcomes
    else:
        result = await replica.queue.edit(plan_id, actor, alone)
    if isinstance(result, Problem):
        raise result
    return result


async def outcome(replica: Replica, actor: Actor, plan_id: str, task_id: str, body: Outcome) -> Reported:
    return await apply(replica, actor, plan_id, report_of(body, task_id))


async def heartbeat(replica: Replica, actor: Actor, plan_id: str, task_id: str, body: Heartbeat) -> Renewed:
    evidence = _stored("evidence", body.evidence)
    beat = attempts.Beat(body.lease, task_id, body.lease_seconds, body.progress, body.tokens, evidence)
    answer = await replica.queue.share(plan_id, Call(actor, heartbeat=beat))
    if answer.renewed is None:
        raise answer.refusal or attempts.unknown_lease()
    return answer.renewed


async def delegate(replica: Replica, actor: Actor, plan_id: str, task_id: str, body: Delegate) -> Delegated:
    fields = body.task

    async def act(session: Session) -> Delegated:
        board = session.board
        board.pools_named.update(fields.get("uses") or ())
        await session.check_pools()
        task, child = await session.run(delegation.delegate(board, body.lease, task_id, fields, body.agent))
        return Delegated(
            plan=plan_id,
            task=task_id,
            id=(child.delegated or {})["id"],
            title=fields.get("title") or "",
            description=fields.get("description") or "",
            agent=child.agent,
            attempt=child.number,
            depth=len(attempts.live(board, task)) - 1,
            lease=leases.issue(board.plan, child),
            lease_expires_at=child.expires_at,
        )

    paths = bool(fields.get("reads") or fields.get("writes"))
    lock = locks.everything(plan_id, (), fields.get("uses") or (), paths=paths)
    return await replica.queue.edit(plan_id, actor, act, lock)
