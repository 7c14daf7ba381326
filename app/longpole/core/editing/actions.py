"""What people do to a task or a plan, short of editing its graph."""

from collections.abc import Callable, Mapping
from typing import Any

from longpole.core import permissions, wording
from longpole.core.editing import changes, steps
from longpole.core.execution import attempts, notes
from longpole.core.execution.lifecycle import move, put_back, settle, spread
from longpole.core.model import CANCELLED, Attempt, Control, NoteKind, PlanSpec, Task
from longpole.core.permissions import ROLE_FOR, Verb
from longpole.core.problems import Problem
from longpole.core.scheduling import ranking
from longpole.core.state.board import Board


def _wrong(task: Task, way_out: str) -> Problem:
    return Problem("wrong_state", f"{task.id} is {task.status}. {way_out}")


def _note_rerun(board: Board, tasks: list[Task], kind: NoteKind, reason: str | None) -> None:
    """Note why they run again. Accepted work gets a note even with no reason, or its rerun would count as accepted."""
    tasks = [task for task in tasks if not task.terms.milestone and (reason or task.tally.accepted)]
    board.need_specs(tasks)
    for task in tasks:
        notes.add(board, task, kind, reason or "")


def _start_over(board: Board, task: Task, action: str, reason: str | None) -> None:
    board.record(task, failures=0, expiries=0, releases=0, late_ok=False, note=None)
    board.set_rejected(task, False)
    board.set_due(task, None)
    board.emit(action, task, {"reason": reason} if reason else None)
    put_back(board, task)


def retry(board: Board, task: Task, reason: str | None) -> None:
    """Let a failed or skipped task run again, or end a ready one's wait, which after a usage limit can last days."""
    steps.require_open(board)
    if task.tally.stopping:
        board.record(task, stopping=False, note=None)
        board.emit("task.retried", task)
    elif task.status in ("failed", "skipped"):
        steps.require_unused(board, task)
        _start_over(board, task, "task.retried", reason)
    elif task.status == "ready" and task.due_at:
        board.set_due(task, board.now)
        attempts.expire(board, [task.n])
    else:
        raise _wrong(task, "Only a failed, skipped or delayed task can be retried; its explanation says what it needs.")
    _note_rerun(board, [task], "retry", reason)
    settle(board)


def retry_all(board: Board, reason: str | None = None) -> list[str]:
    steps.require_open(board)
    failed = [task for task in board.having("failed") if not (task.met and board.started_on(task))]
    _note_rerun(board, failed, "retry", reason)
    for task in failed:
        _start_over(board, task, "task.retried", reason)
    settle(board)
    return [task.id for task in failed]


def skip(board: Board, task: Task, reason: str | None, *, bypass: bool) -> None:
    """Strands its dependents, unless `bypass`. A running task is asked to stop."""
    changes.apply(board, changes.Edit(skip_tasks=[{"id": task.id, "reason": reason, "bypass": bypass}]))


def reopen(board: Board, task: Task, reason: str | None, *, cascade: bool) -> None:
    """Undo a wrong success."""
    steps.require_open(board)
    if task.status != "succeeded":
        raise _wrong(task, "Only a succeeded task can be reopened.")
    if task.terms.milestone and not task.unmet:
        raise _wrong(task, "It is a milestone and would succeed again at once. Reopen a prerequisite.")
    below = board.reach([task.n], {"succeeded"}, up=False) if cascade else set()
    if running := board.names(n for n in below if board.tasks[n].status == "running"):
        detail = f"{wording.listing(running)} is running on the result of {task.id}. Reclaim or skip it first."
        raise Problem("wrong_state", detail)
    undone = [task, *(board.tasks[n] for n in below - {task.n} if board.tasks[n].met)]
    _note_rerun(board, undone, "reopen", reason)
    # Prerequisites first, so that none is ready for a moment while one of its own is still to come.
    for each in sorted(undone, key=lambda each: (-each.measures.height, each.n)):
        if each.met:
            _start_over(board, each, "task.reopened", reason)
            spread(board)
    settle(board)


def reclaim(board: Board, task: Task, reason: str | None) -> None:
    """End the lease of a dead worker. A worker may end only its own token's."""
    if task.status != "running":
        raise _wrong(task, "Only a running task has a lease to reclaim.")
    attempt = board.live[task.n][0]
    if board.actor and board.actor.name != attempt.actor:
        permissions.require(board.actor, "planner", "Reclaiming a task that another token took")
    _take_back(board, task, attempt, reason)
    settle(board)


def _take_back(board: Board, task: Task, attempt: Attempt, reason: str | None) -> None:
    attempts.end(board, task, attempt, "reclaimed")
    if attempt.parent is None:
        attempts.set_status_after(board, task, attempt, data={"agent": attempt.agent, "reason": reason})


def reclaim_from(board: Board, token: str) -> int:
    """End the leases that the token of this name took. Returns how many there were."""
    firsts = (next((each for each in chain if each.actor == token), None) for chain in board.live.values())
    if taken := list(filter(None, firsts)):
        for attempt in taken:
            _take_back(board, board.tasks[attempt.task], attempt, f"the token {token} was revoked")
        settle(board)
    return len(taken)


def approve(board: Board, task: Task, reason: str | None) -> None:
    """Let a task that needs approval be dispatched."""
    steps.require_open(board)
    if not task.terms.needs_approval:
        raise _wrong(task, "It needs no approval.")
    if task.gated:
        board.set_approved(task, True)
        if reason:
            notes.add(board, task, "approval", reason)
        board.emit("task.approved", task, {"reason": reason} if reason else None)
        if task.tally.rejected:
            _start_over(board, task, "task.retried", None)
    settle(board)


def reject(board: Board, task: Task, reason: str | None) -> None:
    """Skip a task that needs approval. Other branches go on."""
    steps.require_open(board)
    if not task.terms.needs_approval or task.counts_as in ("running", "succeeded"):
        raise _wrong(task, "Only a task that needs approval and has not started can be rejected. Skip it instead.")
    if not task.tally.rejected:
        board.set_approved(task, False)
        board.set_rejected(task, True)
        board.record(task, late_ok=False, note=reason and wording.clip(reason, 200))
        board.emit("task.rejected", task, {"reason": reason} if reason else None)
        if task.status != "skipped":
            move(board, task, "skipped")
    settle(board)


def answer(board: Board, task: Task, text: str) -> None:
    """Answer a task's question, or send reviewed work back with this feedback. It may then run again."""
    steps.require_open(board)
    if not task.tally.question:
        raise _wrong(task, "It has no open question.")
    board.emit("task.answered", task, {"text": text})
    _close_question(board, task, "answer", text)


def accept(board: Board, task: Task, reason: str | None) -> None:
    """Accept work that awaits review. The task is dispatched again, and its last note tells the worker so."""
    steps.require_open(board)
    if not task.tally.review:
        raise _wrong(task, "It asks a question, so answer it." if task.tally.question else "It awaits no review.")
    board.emit("task.accepted", task, {"reason": reason} if reason else None)
    _close_question(board, task, "accepted", reason or "")


def _close_question(board: Board, task: Task, kind: NoteKind, text: str) -> None:
    notes.add(board, task, kind, text)
    board.set_question(task, None)
    board.set_due(task, None)
    settle(board)


# Each takes the board, the task and the fields of its request. Its docstring goes into the API's reference.
ON_TASK: dict[Verb, Callable[..., None]] = {
    "retry": retry,
    "skip": skip,
    "reopen": reopen,
    "reclaim": reclaim,
    "approve": approve,
    "reject": reject,
    "answer": answer,
    "accept": accept,
}

# The state that each action gives a plan, and the states in which it is allowed.
CONTROLS: dict[str, tuple[Control, tuple[Control, ...]]] = {
    "freeze": ("active", ("draft", "active")),
    "pause": ("paused", ("active", "paused")),
    "resume": ("active", ("paused", "active")),
    "cancel": ("draining", ("draft", "active", "paused", "draining", "cancelled")),
}


def control(board: Board, verb: str, reason: str | None = None, *, interrupt: bool = False) -> None:
    """`interrupt` goes with `cancel`, and tells the running tasks to stop."""
    board.open()
    plan = board.plan
    target, sources = CONTROLS[verb]
    if plan.control not in sources or (verb == "cancel" and plan.state == "succeeded"):
        ways = {"draft": "Freeze it first.", "paused": "Resume it instead."}
        detail = f"Cannot {verb} plan {plan.id!r}: it is {plan.state}. {ways.get(plan.state, 'It has ended.')}"
        raise Problem("wrong_state", detail)
    if plan.control == "draft" and verb == "freeze":
        if plan.ledger.cycle:
            raise ranking.cycle_problem(plan.ledger.cycle)
        for status in ("ready", "failed"):  # only a snapshot brings failed tasks into a draft
            board.recheck(board.having(status))
    if plan.control not in (target, "cancelled"):
        plan.control = target
        if target == "active":
            plan.ledger.resumed_at = board.now.timestamp()
        plan.state = plan.state if plan.state == "succeeded" else target
        board.emit(f"plan.{target}", None, {"state": target, "reason": reason})
    for task in board.having("running") if interrupt else ():
        steps.skip(board, task, CANCELLED)
    settle(board)


def configure(board: Board, fields: Mapping[str, Any]) -> None:
    """Change a plan's own fields."""
    board.open()
    plan, spec = board.plan, board.own_spec()
    workspace, defaults = plan.workspace, spec.defaults
    priority = fields.get("priority") if fields.get("priority") != plan.priority else None
    permissions.guard_plan(board.actor, fields.get("workspace"), priority)
    if fields.get("token_budget", plan.token_budget) != plan.token_budget:
        permissions.require(board.actor, ROLE_FOR["set_budget"], "Changing the token budget")
    if fields.get("workspace", plan.workspace) != plan.workspace and plan.has_paths and plan.count("running"):
        detail = "Running tasks hold paths in the present workspace. Pause the plan and let them finish."
        raise Problem("wrong_state", detail)
    new_policy = fields.get("policy", plan.policy) != plan.policy
    if new_policy or (plan.ledger.search and fields.get("max_running", plan.max_running) != plan.max_running):
        plan.ledger.search = None  # it was found for another policy or other limits
        board.rank_afresh()
    for name in ("policy", "max_running", "priority", "workspace", "token_budget"):
        setattr(plan, name, fields.get(name, getattr(plan, name)))
    if plan.workspace != workspace:
        board.set_plan(plan)
    if fields.keys() & PlanSpec.__struct_fields__:
        title, description = (fields.get(name, getattr(spec, name)) or "" for name in ("title", "description"))
        if (title, description) != (spec.title, spec.description):
            permissions.withdraw_for_context(board)
        board.set_plan_spec(PlanSpec(title, description, fields.get("defaults", defaults)))
    if fields.get("defaults", defaults) != defaults:
        new = fields["defaults"]
        steps.check_defaults(new, plan.ledger.size)
        permissions.guard_terms(board.actor, "new tasks", steps.terms_of({}, defaults), steps.terms_of({}, new))
        steps.note_pools(board, new.get("uses", ()))
        board.need_specs(tasks := board.everything())
        for task in tasks:
            steps.set_terms(board, task, steps.terms_of(board.specs[task.n].given, new))
    board.emit("plan.updated", None, {"fields": sorted(fields)})
    steps.revise(board)
    settle(board)
