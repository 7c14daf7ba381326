"""Reports from workers. Work may run more than once; exactly one result is accepted."""

from collections.abc import Sequence
from datetime import timedelta
from hashlib import blake2b
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from longpole.core import limits, permissions, wording
from longpole.core.editing import changes, steps
from longpole.core.execution import attempts, notes
from longpole.core.execution.lifecycle import move, settle
from longpole.core.model import Attempt, Task
from longpole.core.problems import Problem
from longpole.core.state.board import Board
from longpole.core.state.holdings import POOL, subject
from longpole.core.state.sizing import topic_of


class WorkerReport(Struct, frozen=True):
    status: Literal["succeeded", "failed", "released", "done_elsewhere"]
    lease: str = ""
    task: str | None = None  # when the request's path names it
    output: str | None = None  # JSON text
    evidence: str | None = None  # JSON text
    error: str | None = None
    retryable: bool = True
    retry_after_seconds: float | None = None
    wait_for: tuple[str, ...] = ()
    tokens: int | None = None
    content: bytes = b""  # the output, evidence and added tasks, with their keys sorted
    cost: float | None = None
    question: str | None = None
    review: bool = False
    attempt: int | None = None  # with `done_elsewhere`, the latest one as its author saw it
    pause_pools: bool = False
    add_tasks: Sequence[changes.Fields] = ()

    @property
    def edits(self) -> bool:
        """Whether it edits the plan. If so, a refusal can come after some changes, which the caller must undo."""
        return bool(self.wait_for or self.add_tasks) or self.status == "done_elsewhere"

    def digest(self) -> str:
        said = (self.status, self.content, self.error, self.retryable, self.wait_for)
        asked = (self.question, self.review) if self.question else ()
        return blake2b(repr(said + asked).encode(), digest_size=8).hexdigest()


class Accepted(NamedTuple):
    task: str
    status: str  # the task's, or for a delegated attempt its own
    now_ready: list[str]
    repeat: bool
    timed_out: bool  # it came after the timeout, so it counted as a failure whatever its status


def report(board: Board, said: WorkerReport) -> Accepted:
    """Apply one outcome. A refusal changes nothing but the tokens and cost.

    The exception is one that `edits`, whose caller must undo what it did.
    """
    events = board.open().events
    since = len(events)
    if said.status == "done_elsewhere":
        task = board.find(said.task or "")
        repeat = _done_elsewhere(board, task, said)
        status, timed_out = "", False
    else:
        task, attempt = attempts.find(board, said.lease, said.task)
        repeat = _leased(board, task, attempt, said)
        board.plan.ledger.reported_at = board.now
        status = said.status if attempt.parent is not None else ""
        timed_out = attempt.ending == "failed" and said.status != "failed"
    settle(board)
    woken = [e.task for e in events[since:] if e.type == "task.ready" and e.task and e.task != task.id]
    return Accepted(task.id, status or task.status, woken, repeat, timed_out)


def _spend(board: Board, task: Task, attempt: Attempt, said: WorkerReport) -> None:
    attempts.count_tokens(board, attempt, said.tokens)
    attempts.count_cost(board, task, attempt, said.cost)


def _leased(board: Board, task: Task, attempt: Attempt, said: WorkerReport) -> bool:
    if said.wait_for and attempt.parent is not None:
        raise Problem("invalid", "A delegated attempt has no prerequisites. Its parent can use `wait_for`.")
    if said.question and attempt.parent is not None:
        raise Problem("invalid", "A delegated attempt cannot wait for an answer. Its parent can ask the `question`.")
    if said.add_tasks and attempt.parent is not None:
        raise Problem("invalid", "A delegated attempt does not end its task. Its parent can use `add_tasks`.")
    digest = said.digest()
    if attempt.report is not None:
        if attempt.report != digest:
            detail = f"This attempt was already reported as {attempt.ending}, differently. That report stands."
            raise Problem("outcome_conflict", detail)
        _spend(board, task, attempt, said)
        return True
    _spend(board, task, attempt, said)
    if task.terms.timeout_seconds and attempt.parent is None and task.timed_out(attempt, board.now):
        said = _too_late(task, said)
    if attempt.ending is None:
        attempts.end(board, task, attempt, said.status)
    elif said.status == "succeeded" and task.tally.late_ok and attempt.serial == task.tally.current:
        board.update(attempt, ending="succeeded", ended_at=board.now)
        board.record(task, late_ok=False)
    else:
        settle(board)  # its tokens may have spent the budget
        raise attempts.stale(task, attempt)
    board.update(
        attempt,
        report=digest,
        output=said.output,
        error=said.error,
        evidence=said.evidence or attempt.evidence,
        seen_at=board.now,
    )

    if said.pause_pools:
        _pause_pools(board, task, attempt, said.retry_after_seconds or 0)
    if attempt.parent is not None:
        attempts.renew(board, task, board.live[task.n][-1])
        return False

    attempts.note_sizes(board, task, said.output, said.error)
    if said.status == "succeeded" and not task.tally.stopping:
        board.update(attempt, topic=topic_of(task.terms, board.plan.workspace))
        move(board, task, "succeeded")
        # Before the success spreads, so that no dependent starts, and the plan does not end, without the new tasks.
        if said.add_tasks and board.plan.control != "draining":
            changes.apply(board, changes.Edit(add_tasks=said.add_tasks))
    elif said.status == "failed":
        attempts.fail(board, task, attempt, retryable=said.retryable, wait=said.retry_after_seconds)
    else:
        _release(board, task, attempt, said)
    return False


def _too_late(task: Task, said: WorkerReport) -> WorkerReport:
    """The failure that stands for whatever an attempt reports after its timeout."""
    error = attempts.timeout_error(task)
    if said.status != "failed":
        return replace(said, status="failed", error=error, retryable=True)
    return replace(said, error=f"{(said.error or '')[-limits.NOTE_CHARACTERS :]}\n{error}".lstrip())


def _pause_pools(board: Board, task: Task, attempt: Attempt, seconds: float) -> None:
    """A delegated attempt uses its task's pools, and those that it took for itself."""
    own = [subject(name) for name in (attempt.delegated or {}).get("takes", ()) if name.startswith(POOL)]
    until = board.now + timedelta(seconds=min(seconds, limits.PAUSE_SECONDS))
    for pool in filter(None, map(board.world.pool, [*task.terms.uses, *own])):
        if until > (pool.paused_until or board.now):
            board.world.set_pool(pool.name, replace(pool, paused_until=until))
            board.emit("pool.paused", task, {"pool": pool.name, "until": until.isoformat()})


def _release(board: Board, task: Task, attempt: Attempt, said: WorkerReport) -> None:
    steps.wait_for(board, task, said.wait_for)
    if said.question:
        notes.add(board, task, "review" if said.review else "question", said.question, attempt.agent)
        notes.await_answer(board, task)
    why = {
        "question": said.question,
        "review": said.review,
        "error": wording.last_line(said.error or ""),
        "wait_for": wording.shown(said.wait_for),
        "retry_after_seconds": said.retry_after_seconds,
    }
    attempts.set_status_after(board, task, attempt, data={name: value for name, value in why.items() if value})
    attempts.back_off(board, task, _wait_after_release(board, task, said), said.error)


def _wait_after_release(board: Board, task: Task, said: WorkerReport) -> float | None:
    """Repeated releases that name no wait back off, or workers would take and release the task without a break."""
    names_wait = said.retry_after_seconds is not None or said.question or said.wait_for
    board.record(task, releases=0 if names_wait else task.tally.releases + 1)
    if (repeats := task.tally.releases - limits.FREE_RELEASES) <= 0:
        return said.retry_after_seconds
    return min(2.0 ** min(repeats - 1, 40), limits.RELEASE_SECONDS)


def _done_elsewhere(board: Board, task: Task, said: WorkerReport) -> bool:
    permissions.require(board.actor, "planner", "Marking work as done elsewhere")
    if task.status == "succeeded":
        last = board.current(task)
        if last and last.report == said.digest():
            return True
        raise Problem("outcome_conflict", f"{task.id} has already succeeded. Reopen it if that was wrong.")
    steps.require_open(board)
    steps.check_seen(board, task, said.attempt)
    permissions.guard(board, [task], "Marking this task as done")
    attempt = attempts.finish_elsewhere(board, task, said.evidence)
    board.update(attempt, report=said.digest(), output=said.output)
    attempts.note_sizes(board, task, said.output, said.error)
    _spend(board, task, attempt, said)
    return False
