"""Attempts: how one starts, stays alive and ends without a report, and what it spends."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

import msgspec
from msgspec import Struct

from longpole.core import limits, wording
from longpole.core.execution import leases
from longpole.core.execution.lifecycle import move, put_back, settle
from longpole.core.model import CANCELLED, Attempt, Ending, Task, Terms
from longpole.core.problems import Problem
from longpole.core.state.board import Board
from longpole.core.state.world import World


def begin(
    board: Board,
    task: Task,
    agent: str | None,
    seconds: float,
    why: str,
    **fields: Any,
) -> Attempt:
    """A new attempt on the task. Unless `fields` give it a `parent`, it supersedes every earlier one."""
    now, serial, number = board.now, task.tally.serial + 1, task.tally.attempts
    if "parent" in fields:
        board.record(task, serial=serial)
    else:
        number += 1
        board.record(
            task, serial=serial, attempts=number, current=serial, late_ok=False, merge_due=False, output_bytes=0
        )
    until, actor = now + timedelta(seconds=seconds), board.actor.name if board.actor else None
    if task.terms.timeout_seconds:
        until = min(until, _last_moment(board, task))
    attempt = Attempt(board.plan.key, task.n, serial, number, now, now, until, seconds, why, agent, actor, **fields)
    board.begin(attempt)
    return attempt


def _last_moment(board: Board, task: Task) -> datetime:
    """No lease of a task with a timeout lasts beyond this."""
    started = board.live[task.n][0].started_at if task.n in board.live else board.now
    return started + timedelta(seconds=(task.terms.timeout_seconds or 0) + limits.STOP_SECONDS)


def finish_elsewhere(board: Board, task: Task, evidence: str | None) -> Attempt:
    if task.status == "running":
        detail = f"{task.id} is running. Wait for its worker's report, or reclaim it first."
        raise Problem("wrong_state", detail)
    ended = {"ending": "done_elsewhere", "ended_at": board.now, "evidence": evidence}
    attempt = begin(board, task, None, 0, "It was done elsewhere.", **ended)
    board.set_rejected(task, False)
    move(board, task, "succeeded", {"done_elsewhere": True})
    return attempt


def find(board: Board, lease: str, task_id: str | None) -> tuple[Task, Attempt]:
    """The attempt that a lease names, live or not."""
    named = None if task_id is None else board.find(task_id)
    at = leases.address(lease)
    if at and at.plan == board.plan.key and (named is None or named.n == at.task):
        attempt = board.attempt(at.task, at.serial)
        if attempt and leases.opens(lease, board.plan, attempt):
            return board.tasks[at.task], attempt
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
    """Extend a live attempt's lease, and those of the attempts that wait for it, unless its task has timed out."""
    chain, until = board.live[task.n], board.now + timedelta(seconds=attempt.lease_seconds)
    renewing = not task.timed_out(chain[0], board.now)
    for link in chain[: chain.index(attempt) + 1]:
        own = board.now + timedelta(seconds=link.lease_seconds)
        end = link.expires_at if not renewing else until if link is attempt else max(link.expires_at, until, own)
        if renewing and task.terms.timeout_seconds:
            end = min(end, _last_moment(board, task))
        board.update(link, seen_at=board.now, expires_at=end)
    board.set_due(task, min(link.expires_at for link in chain))


def make_up_for_lock(board: Board, until: datetime) -> bool:
    """No heartbeat got through from `board.now` to `until`. Give that time back to the leases that it would cost."""
    ending = [n for n in board.live if (due := board.tasks[n].due_at) and due < until + timedelta(seconds=1)]
    for n in ending:
        for link in board.live[n]:
            board.update(link, expires_at=link.expires_at + (until - board.now))
        board.set_due(board.tasks[n], min(link.expires_at for link in board.live[n]))
    return bool(ending)


class Beat(Struct, frozen=True):
    """What a heartbeat says."""

    lease: str
    task: str
    lease_seconds: float | None = None
    progress: str | None = None
    tokens: int | None = None
    evidence: str | None = None  # JSON text


def heartbeat(board: Board, beat: Beat) -> tuple[Task, Attempt]:
    """A refusal changes nothing but the count of tokens."""
    board.open()
    task, attempt = find(board, beat.lease, beat.task)
    if beat.tokens is not None:
        count_tokens(board, attempt, beat.tokens, so_far=True)
        settle(board)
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
    for link in board.live[task.n]:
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
        board.record(task, stopping=True, note=CANCELLED)
    if failed and not task.tally.stopping:
        if task.terms.allow_failure:
            data["allow_failure"] = True
            board.record(task, late_ok=False)  # its dependents are told that it failed
        move(board, task, "failed", data)
        return
    board.emit(f"attempt.{attempt.ending}", task, data)
    if task.tally.stopping:
        board.record(task, stopping=False, late_ok=False)
        move(board, task, "skipped")
    else:
        put_back(board, task)


def note_sizes(board: Board, task: Task, output: str | None, error: str | None) -> None:
    if output or task.tally.output_bytes:
        board.record(task, output_bytes=len((output or "").encode()))
    if error:
        board.record(task, error_bytes=len(msgspec.json.encode(error)))


def fail(board: Board, task: Task, attempt: Attempt, *, retryable: bool = True, wait: float | None = None) -> None:
    """Count an attempt that has ended as a failure. Its task is tried again, if it may be, after at least `wait`."""
    board.record(task, failures=task.tally.failures + 1)
    final = not retryable or task.tally.failures > task.terms.retries
    set_status_after(board, task, attempt, failed=final, data={"error": wording.last_line(attempt.error or "")})
    if final and not attempt.error:  # or an earlier attempt's error would be handed on as the cause
        board.record(task, error_bytes=0)
    back_off(board, task, max(backoff_seconds(task.terms, task.tally.failures), wait or 0), attempt.error)


def backoff_seconds(terms: Terms, failures: int) -> float:
    return min(terms.retry_delay_seconds * 2.0 ** min(failures - 1, 40), limits.YEAR_SECONDS)


def back_off(board: Board, task: Task, seconds: float | None, error: str | None) -> None:
    if seconds and task.status in ("ready", "blocked", "stranded"):
        board.set_due(task, board.now + timedelta(seconds=seconds), error and wording.last_line(error))


def timeout_error(task: Task) -> str:
    return f"It timed out after {wording.duration(task.terms.timeout_seconds or 0)}."


def _give_error(board: Board, task: Task, attempt: Attempt, error: str) -> None:
    board.update(attempt, error=error)
    note_sizes(board, task, None, error)


def expire(board: Board, numbers: Iterable[int]) -> None:
    """End the leases and back-offs of these tasks, whose time has come."""
    for task in (board.tasks[n] for n in sorted(numbers)):
        if task.status != "running":
            board.emit("task.backoff_ended", task, {"until": task.due_at and task.due_at.isoformat()})
            board.record(task, ready_at=(task.due_at or board.now).timestamp())
            board.set_due(task, None)
            continue
        attempt = next(link for link in board.live[task.n] if link.expires_at <= board.now)
        timed_out = attempt.parent is None and task.timed_out(attempt, attempt.expires_at)
        end(board, task, attempt, "failed" if timed_out else "expired")
        if timed_out:
            _give_error(board, task, attempt, timeout_error(task))
            fail(board, task, attempt)
        elif attempt.parent is None:
            board.record(task, expiries=task.tally.expiries + 1, late_ok=True)
            failed = task.tally.expiries >= limits.EXPIRIES
            if failed:
                _give_error(board, task, attempt, "Its lease expired for the third time.")
            set_status_after(board, task, attempt, failed=failed, data={"agent": attempt.agent, "expired": True})
    settle(board)


def expire_all(world: World) -> None:
    """End every lease, back-off, pause and use of a rate whose time has come."""
    world.freed.update(world.held.advance(world.now))
    due: dict[int, list[int]] = {}
    for at, key, n in world.deadlines:
        if at > world.now:
            break
        due.setdefault(key, []).append(n)
    for key in due.keys() - world.locked:
        expire(world.boards[key], due[key])


def count_tokens(board: Board, attempt: Attempt, tokens: int | None, *, so_far: bool = False) -> None:
    """Heartbeats give a total `so_far`, which only rises. The first outcome replaces that, even a stale one."""
    if tokens is None or (attempt.tokens is not None and not attempt.tokens_so_far):
        return
    counted, ledger, budget = attempt.tokens or 0, board.plan.ledger, board.plan.token_budget
    tokens = max(tokens, counted) if so_far else tokens
    board.update(attempt, tokens=tokens, tokens_so_far=so_far or None)
    before, ledger.tokens = ledger.tokens, min(max(ledger.tokens + tokens - counted, 0), limits.EXACT)
    if budget is not None and before < budget <= ledger.tokens:
        board.emit("plan.budget_exhausted", None, {"tokens": ledger.tokens, "token_budget": budget})


def count_cost(board: Board, task: Task, attempt: Attempt, cost: float | None) -> None:
    if cost is not None and attempt.cost is None:
        board.update(attempt, cost=cost)
        board.record(task, cost=_sum(task.tally.cost, cost))
        board.plan.ledger.cost = _sum(board.plan.ledger.cost, cost)


def _sum(total: float, cost: float) -> float:
    return round(total + cost, 9)  # so that 0.1 and 0.2 make 0.3
