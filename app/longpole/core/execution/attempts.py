"""Attempts: how one starts, stays alive and ends without a report."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from msgspec import Struct

from longpole.core import limits, wording
from longpole.core.board import Board, Loading, Want
from longpole.core.execution import leases, spending
from longpole.core.execution.lifecycle import move, put_back, settle
from longpole.core.model import Attempt, Ending, Task
from longpole.core.problems import Problem
from longpole.core.scheduling import lanes


def begin(
    board: Board, task: Task, agent: str | None, seconds: float, why: str, takes: Iterable[tuple[str, int]]
) -> Attempt:
    """A new attempt on the task, holding `takes`."""
    board.record(task, serial=task.tally.serial + 1)
    tally, now = task.tally, board.now
    expires_at = now + timedelta(seconds=seconds)
    actor = board.actor.name if board.actor else None
    attempt = Attempt(task.n, tally.serial, tally.attempts, now, now, expires_at, seconds, why, agent, actor)
    board.begin(attempt, takes)
    return attempt


def begin_own(
    board: Board, task: Task, agent: str | None, seconds: float, why: str, takes: Iterable[tuple[str, int]]
) -> Attempt:
    """A new attempt that is not delegated. It supersedes every earlier one."""
    board.record(task, attempts=task.tally.attempts + 1, current=task.tally.serial + 1, late_ok=False)
    return begin(board, task, agent, seconds, why, takes)


def load(board: Board, tasks: Iterable[Task]) -> Loading[None]:
    """Put each task's current attempt on the board, with those that it delegated."""
    missing = [
        (task.n, task.tally.current)
        for task in tasks
        if task.tally.current and task.tally.current not in board.attempts.get(task.n, ())
    ]
    if missing:
        yield Want(attempts=missing)


def live(board: Board, task: Task) -> list[Attempt]:
    """The running attempt, then its child, and so on."""
    attempts = board.attempts.get(task.n, {})
    return [attempts[serial] for serial in sorted(attempts) if attempts[serial].ending is None]


def find(board: Board, lease: str, task_id: str | None) -> Loading[tuple[Task, Attempt]]:
    """The attempt that a lease names, live or not."""
    named = None if task_id is None else (yield from board.find(task_id))
    at = leases.address(lease)
    if at and at.plan == board.plan.key and (named is None or named.n == at.task):
        if at.serial not in board.attempts.get(at.task, ()):
            yield Want(attempts=[(at.task, at.serial)])
        attempt = board.attempts.get(at.task, {}).get(at.serial)
        if attempt and leases.opens(lease, board.plan, attempt):
            task = board.tasks[at.task]
            if attempt.parent is not None:
                yield from load(board, [task])
            return task, attempt
    raise unknown_lease()


def unknown_lease() -> Problem:
    detail = "This lease was not issued for this task. Send the `lease` of its dispatch reply, unchanged."
    return Problem("stale_lease", detail)


def stale(task: Task, attempt: Attempt) -> Problem:
    return Problem(
        "stale_lease",
        f"This lease has ended ({attempt.ending}), and {task.id} is now {task.status}. "
        "Stop working on it and ask for a new task.",
    )


def renew(board: Board, task: Task, attempt: Attempt) -> None:
    """Extend a live attempt's lease, and those of the attempts that wait for it."""
    until = board.now + timedelta(seconds=attempt.lease_seconds)
    board.update(attempt, seen_at=board.now, expires_at=until)
    chain = live(board, task)
    for above in chain:
        if above.serial < attempt.serial:
            own = board.now + timedelta(seconds=above.lease_seconds)
            board.update(above, seen_at=board.now, expires_at=max(above.expires_at, until, own))
    board.set_due(task, min(link.expires_at for link in chain))


class Beat(Struct, frozen=True):
    """What a heartbeat says."""

    lease: str
    task: str
    lease_seconds: float | None = None
    progress: str | None = None
    tokens: int | None = None
    evidence: str | None = None  # JSON text


def heartbeat(board: Board, beat: Beat) -> Loading[tuple[Task, Attempt]]:
    """A refusal changes nothing but the count of tokens."""
    task, attempt = yield from find(board, beat.lease, beat.task)
    if beat.tokens is not None:
        spending.count_tokens(board, attempt, beat.tokens, so_far=True)
        yield from settle(board)
    if attempt.ending is not None:
        raise stale(task, attempt)
    progress = wording.clip(beat.progress or "", limits.PROGRESS_CHARACTERS)
    if progress and progress != attempt.progress:
        board.update(attempt, progress=progress, progress_at=board.now)
    evidence = beat.evidence or attempt.evidence
    board.update(attempt, lease_seconds=beat.lease_seconds or attempt.lease_seconds, evidence=evidence)
    renew(board, task, attempt)
    return task, attempt


def end(board: Board, task: Task, attempt: Attempt, ending: Ending) -> None:
    """End a live attempt and all that it delegated, giving back what they hold."""
    due = None
    for link in live(board, task):
        if link.serial < attempt.serial:
            due = min(due or link.expires_at, link.expires_at)
            continue
        board.end(link, ending if link is attempt else "abandoned")
        if link.parent is not None:
            board.emit("delegation.ended", task, {"agent": link.agent, "status": link.ending})
    board.set_due(task, due)


def set_status_after(
    board: Board, task: Task, attempt: Attempt, *, failed: bool = False, data: dict[str, Any] | None = None
) -> None:
    """Give a task its status after an attempt that brought no result."""
    data = {"attempt": attempt.number, **(data or {})}
    if board.plan.control == "draining" and not task.tally.stopping:
        board.record(task, stopping=True, note="the plan was cancelled")
    if failed and not task.tally.stopping:
        move(board, task, "failed", data)
        return
    board.emit(f"attempt.{attempt.ending}", task, data)
    if task.tally.stopping:
        board.record(task, stopping=False, late_ok=False)
        move(board, task, "skipped")
    else:
        put_back(board, task)


def expire(board: Board) -> Loading[None]:
    """End the leases and back-offs whose time has come."""
    plan = board.plan
    if plan.due_at is None or plan.due_at > board.now:
        return
    yield Want(due=True)
    due = [task for task in board.tasks.values() if task.due_at and task.due_at <= board.now]
    yield from load(board, [task for task in due if task.status == "running"])
    board.advance_due()
    for task in sorted(due, key=lambda task: task.n):
        if task.status != "running":
            board.emit("task.backoff_ended", task, {"until": task.due_at and task.due_at.isoformat()})
            board.set_due(task, None)
            lanes.reset(board, task)
            continue
        attempt = next(link for link in live(board, task) if link.expires_at <= board.now)
        end(board, task, attempt, "expired")
        if attempt.parent is None:
            board.record(task, expiries=task.tally.expiries + 1, late_ok=True)
            failed = task.tally.expiries >= limits.EXPIRIES
            set_status_after(board, task, attempt, failed=failed, data={"agent": attempt.agent, "expired": True})
    yield from settle(board)
