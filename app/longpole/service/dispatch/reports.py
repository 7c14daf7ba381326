"""What a worker does with a lease: report, heartbeat, delegate."""

from collections.abc import Sequence
from typing import Any

import msgspec

from longpole.core import wording
from longpole.core.dispatch import delegation, outcomes
from longpole.core.dispatch.outcomes import WorkerReport
from longpole.core.execution import attempts, leases
from longpole.core.model import Actor
from longpole.core.problems import Problem
from longpole.core.state.board import Board
from longpole.core.state.world import World
from longpole.schemas import parsing
from longpole.schemas.fields import NoteText, Text, json_text
from longpole.schemas.work import Additions, Delegate, Delegated, Heartbeat, Outcome, Renewed, Reported
from longpole.service.replica import Replica
from longpole.service.session import Session

# Fields that would be dropped silently with any other status.
_ONLY_WITH = {
    "wait_for": "released",
    "question": "released",
    "pause_pools": "released",
    "attempt": "done_elsewhere",
    "add_tasks": "succeeded",
}


def _stored(name: str, value: Any) -> str | None:
    try:
        return None if value is None else json_text(value)
    except ValueError as error:
        too_large = getattr(error, "type", None) == "too_large"
        raise Problem("too_large" if too_large else "invalid", f"`{name}`: {error}.") from None


def report_of(body: Outcome, task_id: str | None = None) -> WorkerReport:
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
    if body.pause_pools and body.retry_after_seconds is None:
        raise Problem("invalid", "`pause_pools` needs `retry_after_seconds`, which says for how long.")
    output, evidence = _stored("output", body.output), _stored("evidence", body.evidence)
    added = () if body.add_tasks is None else parsing.validate(Additions, {"add_tasks": body.add_tasks}).add_tasks
    return WorkerReport(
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
        msgspec.json.encode([body.output, body.evidence, *added], order="sorted"),
        body.cost,
        None if body.question is None else parsing.validate(NoteText, body.question, "`question`"),
        body.review,
        body.attempt,
        body.pause_pools,
        added,
    )


def report(board: Board, said: WorkerReport) -> Reported | Problem:
    """A refusal is returned, not raised, so that the tokens of a stale report are still committed."""
    mark = board.world.mark() if said.edits else None
    try:
        task, status, woken, repeat, timed_out = outcomes.report(board, said)
    except Problem as problem:
        if mark is not None and problem.code != "stale_lease":
            board.world.undo(mark)
        return problem
    reply = Reported(
        plan=board.plan.id,
        task=task,
        status=status,
        accepted=True,
        code=None,
        repeat=repeat,
        now_ready=woken and wording.shown(woken),
        now_ready_total=len(woken),
    )
    if timed_out:
        reply["timed_out"] = True
    return reply


def by_lease(world: World, said: WorkerReport) -> Reported | Problem:
    board = (address := leases.address(said.lease)) and world.find(address.plan)
    return report(board, said) if board and board.in_sight else attempts.unknown_lease()


def read_ahead(world: World, reports: Sequence[WorkerReport]) -> None:
    """Ask now for all that these need from the database, or each would start the others again."""
    wanted: dict[Board, list[tuple[int, int]]] = {}
    for said in reports:
        if (address := leases.address(said.lease)) and (board := world.find(address.plan)):
            if said.add_tasks:
                board.own_spec()
            wanted.setdefault(board, []).append((address.task, address.serial))
    for board, keys in wanted.items():
        board.need_attempts(keys)


async def apply(replica: Replica, actor: Actor, plan_id: str, said: WorkerReport) -> Reported:
    result = await replica.edit(plan_id, actor, lambda session: session.run(report, session.board, said))
    if isinstance(result, Problem):
        raise result
    return result


async def outcome(replica: Replica, actor: Actor, plan_id: str, task_id: str, body: Outcome) -> Reported:
    return await apply(replica, actor, plan_id, report_of(body, task_id))


async def heartbeat(replica: Replica, actor: Actor, plan_id: str, task_id: str, body: Heartbeat) -> Renewed:
    evidence = _stored("evidence", body.evidence)
    beat = attempts.Beat(body.lease, task_id, body.lease_seconds, body.progress, body.tokens, evidence)

    async def act(session: Session) -> Renewed | Problem:
        try:
            task, attempt = attempts.heartbeat(session.board, beat)
        except Problem as problem:
            return problem  # its tokens still count
        if why := task.why_stop(session.board.live[task.n][0], session.board.now):
            return Renewed(lease_expires_at=attempt.expires_at, stop=True, why=why)
        return Renewed(lease_expires_at=attempt.expires_at, stop=False)

    if isinstance(result := await replica.edit(plan_id, actor, act), Problem):
        raise result
    return result


async def delegate(replica: Replica, actor: Actor, plan_id: str, task_id: str, body: Delegate) -> Delegated:
    async def act(session: Session) -> Delegated:
        board, fields = session.board, body.task
        task, child = delegation.delegate(board, body.lease, task_id, fields, body.agent)
        return Delegated(
            plan=plan_id,
            task=task_id,
            id=(child.delegated or {})["id"],
            title=fields.get("title") or "",
            description=fields.get("description") or "",
            agent=child.agent,
            attempt=child.number,
            depth=len(board.live[task.n]) - 1,
            lease=leases.issue(board.plan, child),
            lease_expires_at=child.expires_at,
        )

    return await replica.edit(plan_id, actor, act)
