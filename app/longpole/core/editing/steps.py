"""The steps from which every edit of a graph is made.

They leave consequences for `lifecycle.settle`, so an edit is judged on its end result. They may refuse half-way, so
the caller of an edit must undo a refused one.
"""

from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from longpole.core import limits, wording
from longpole.core.execution.lifecycle import move
from longpole.core.model import Plan, Spec, Task, Terms
from longpole.core.permissions import digest, guard, guard_terms, withdraw_approval, withdraw_for_inputs
from longpole.core.problems import Problem, suggestion
from longpole.core.state.board import Board
from longpole.core.state.lanes import WHOLE_PLAN_POLICIES
from longpole.core.state.sizing import keeps_sizing

_TERMS = frozenset(Terms.__struct_fields__)
_PLAIN = Terms()
_BYTES_A_NAME = 32  # beyond its text


def require_open(board: Board) -> None:
    board.open()
    if board.plan.control in ("draining", "cancelled"):
        detail = f"Plan {board.plan.id!r} is {board.plan.control} and takes no more changes. Create a new plan."
        raise Problem("wrong_state", detail)


def check_revision(plan: Plan, seen: int | None) -> None:
    if seen not in (None, plan.revision):
        detail = f"The plan is at revision {plan.revision}, not {seen}. Read it again, then retry."
        raise Problem("revision_conflict", detail, revision=plan.revision)


def check_seen(
    board: Board, task: Task, attempt: int | None, question: str | None = None, seen: str | None = None
) -> None:
    """Refuse an action if the attempt, the question or the digest that its author saw is no longer the task's."""
    if seen not in (None, digest(board, task)):
        raise Problem("task_changed", f"{task.id} has been edited since you saw it. Look at it again before you act.")
    if attempt not in (None, task.tally.attempts):
        detail = f"The latest attempt of {task.id} is number {task.tally.attempts}, not {attempt}."
        raise Problem("task_changed", f"{detail} Look at it again before you act.")
    if question is not None and question != board.open_question(task):
        raise Problem("task_changed", f"{task.id} no longer asks that question. Look at it again before you act.")


def require_unused(board: Board, task: Task) -> None:
    """Refuse to take back an allowed failure that a dependent has gone on from."""
    if task.status == "failed" and task.met and (below := board.started_on(task)):
        way = "Reclaim" if below.status == "running" else "Reopen" if below.status == "succeeded" else "Retry"
        raise Problem("wrong_state", f"{task.id} has failed, and {below.id} has gone on without it. {way} that first.")


def known(board: Board, task_id: str, where: str) -> Task:
    """A task that a request body names."""
    task = board.ids.get(task_id)
    if task is None:
        hint = suggestion(task_id, board.ids) if len(board.ids) <= 2_000 else ""
        detail = f"{where} names {task_id!r}, which is not a task of this plan.{hint or ' Add it or drop it.'}"
        raise Problem("unknown_task", detail, task=task_id)
    return task


def given_terms(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name in _TERMS and value is not None}


def terms_of(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> Terms:
    return msgspec.convert({**defaults, **given}, Terms) if given or defaults else _PLAIN


def check_defaults(defaults: Mapping[str, Any], tasks: int) -> None:
    """Every task stores a copy of the defaults, so long lists there would let a small request fill the memory."""
    names = [name for field in ("reads", "writes", "uses", "requires") for name in defaults.get(field) or ()]
    each = sum(len(name.encode()) + _BYTES_A_NAME for name in names)
    if each * tasks > limits.INHERITED_BYTES:
        cause = f"`defaults` name {len(names):,} paths, pools or capabilities, which every task copies."
        most = limits.INHERITED_BYTES // each
        raise Problem("too_large", f"{cause} That allows {most:,} tasks, not {tasks:,}. Name folders, or fewer.")


def note_pools(board: Board, names: Collection[str]) -> None:
    for name in names:
        board.world.require_pool(name)
        if name not in board.plan.pools:
            board.plan.pools = tuple(sorted({*board.plan.pools, name}))


def note_needs(board: Board, terms: Terms) -> None:
    plan = board.plan
    note_pools(board, terms.uses)
    if terms.reads or terms.writes:
        plan.has_paths = True
    if terms.needs_approval:
        plan.ledger.has_gates = True
    if terms.requires or terms.assignee:
        plan.ledger.has_requirements = True


def add_task(board: Board, spec: Spec, terms: Terms) -> Task:
    ledger = board.plan.ledger
    if ledger.size >= limits.TASKS:
        raise Problem("too_large", f"A plan holds at most {limits.TASKS:,} tasks. Split it in two.")
    task = board.create(spec, terms)
    if terms is not _PLAIN:
        note_needs(board, terms)
    if not board.stale_all and not keeps_sizing(terms, ledger.sizing):
        board.rank_afresh()
    if not board.creating:
        board.emit("task.added", task)
    return task


def set_terms(board: Board, task: Task, terms: Terms) -> None:
    old = task.terms
    if terms == old:
        return
    guard_terms(board.actor, task.id, old, terms)
    held = (old.uses, old.reads, old.writes, old.milestone)
    if task.status == "running" and held != (terms.uses, terms.reads, terms.writes, terms.milestone):
        detail = f"{task.id} is running, so what it holds cannot change. Wait for its report, or reclaim it."
        raise Problem("wrong_state", detail)
    if task.status == "failed" and terms.allow_failure and not old.allow_failure:
        guard(board, [task], f"Allowing the failure of {task.id}")
        board.record(task, late_ok=False)
    elif not terms.allow_failure:
        require_unused(board, task)
    board.set_terms(task, terms)
    withdraw_approval(board, task)
    note_needs(board, terms)
    sized = (terms.estimate_seconds, terms.complexity, terms.kind, terms.milestone)
    if sized != (old.estimate_seconds, old.complexity, old.kind, old.milestone):
        sizing = board.plan.ledger.sizing
        # With no median in use, this task's size can change without changing any other task's.
        if not (sizing.fill is None and old.milestone == terms.milestone and keeps_sizing(terms, sizing)):
            board.rank_afresh()


def link(board: Board, task: Task, above: Task, reason: str | None) -> None:
    """Make `task` wait for `above`, unless it does already."""
    if above.n in board.up[task.n]:
        return
    if board.plan.ledger.edges >= limits.EDGES:
        raise Problem("too_large", f"A plan holds at most {limits.EDGES:,} edges. Use milestones to join them.")
    board.link(task, above, reason)


def unlink(board: Board, task: Task, above: Task, reason: str | None) -> None:
    if not above.met:
        withdraw_approval(board, task)
    board.unlink(task, above, reason)


def wait_for(board: Board, task: Task, ids: Collection[str]) -> None:
    """Give a task that is being released more prerequisites."""
    if not ids or task.tally.stopping or board.plan.control == "draining":
        return
    wanted = [known(board, name, "`wait_for`") for name in ids]
    for above in wanted:
        link(board, task, above, "its worker found that it needs this first")
    revise(board)


def revise(board: Board) -> None:
    """Call after each edit. It raises the revision, and withdraws the approvals of tasks that gained inputs."""
    changes, plan = board.open(), board.plan
    plan.revision += 1
    if plan.ledger.has_gates:
        withdraw_for_inputs(board, {n for n, _ in changes.linked})
    milestones = (old.terms.milestone != board.tasks[n].terms.milestone for n, old in changes.tasks.items())
    if changes.linked or changes.unlinked or changes.plan.ledger.size < plan.ledger.size or any(milestones):
        plan.ledger.reshaped_in = plan.revision
        if plan.policy in WHOLE_PLAN_POLICIES:
            board.rank_afresh()


def skip(board: Board, task: Task, reason: str | None, *, left_file: bool = False) -> None:
    if task.status == "succeeded":
        raise Problem("wrong_state", f"{task.id} has succeeded. Reopen it first if that was wrong.")
    if task.status == "skipped":
        board.set_rejected(task, False)
        return
    require_unused(board, task)
    board.record(task, note=reason and wording.clip(reason, 200), late_ok=False)
    if task.status != "running":
        move(board, task, "skipped", {"reason": reason} if reason else None)
        board.record(task, left_file=left_file)
    elif not task.tally.stopping:
        board.record(task, stopping=True)
        board.emit("task.stopping", task, {"reason": reason})
