"""The steps from which every edit of a graph is made.

They leave consequences for `lifecycle.settle`, so an edit is judged on its end result. They may
refuse half-way, so an edit needs a transaction of its own. Edges must change before statuses do:
an edge is counted by its prerequisite's present status.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import msgspec

from longpole.core import limits, wording
from longpole.core.board import Board, Loading, Pair, Want
from longpole.core.execution.lifecycle import move, recount
from longpole.core.model import DEAD, Spec, Task, Terms
from longpole.core.permissions import guard_terms, withdraw_approval
from longpole.core.problems import Problem, suggestion
from longpole.core.scheduling import lanes, ranking
from longpole.core.scheduling.sizing import keeps_sizing

TERMS = frozenset(Terms.__struct_fields__)
_PLAIN = Terms()


def require_open(board: Board) -> None:
    if board.plan.control in ("draining", "cancelled"):
        detail = f"Plan {board.plan.id!r} is {board.plan.control} and takes no more changes. Create a new plan."
        raise Problem("wrong_state", detail)


def load_ids(board: Board, ids: Iterable[str]) -> Loading[None]:
    if not board.whole and (missing := {name for name in ids if name not in board.ids}):
        yield Want(ids=missing)


def known(board: Board, task_id: str, where: str) -> Task:
    """A task that a request body names, once `load_ids` has looked for it."""
    task = board.ids.get(task_id)
    if task is None:
        hint = suggestion(task_id, board.ids) if len(board.ids) <= 2_000 else ""
        detail = f"{where} names {task_id!r}, which is not a task of this plan.{hint or ' Add it or drop it.'}"
        raise Problem("unknown_task", detail, task=task_id)
    return task


def terms_of(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> Terms:
    return msgspec.convert({**defaults, **given}, Terms) if given or defaults else _PLAIN


def _note_needs(board: Board, terms: Terms) -> None:
    plan = board.plan
    if terms.uses:
        board.pools_named.update(terms.uses)
    if terms.reads or terms.writes:
        plan.has_paths = True
    if terms.needs_approval:
        plan.ledger.has_gates = True


def add_task(board: Board, spec: Spec, terms: Terms) -> Task:
    ledger = board.plan.ledger
    if ledger.size >= limits.TASKS:
        raise Problem("too_large", f"A plan holds at most {limits.TASKS:,} tasks. Split it in two.")
    task = Task(spec.n, spec.id, terms)
    ledger.size += 1
    ledger.counts["blocked"] = ledger.counts.get("blocked", 0) + 1
    board.tasks[task.n] = board.ids[task.id] = board.changed[task.n] = task
    board.specs[task.n] = board.changed_specs[task.n] = spec
    board.down[task.n], board.up[task.n] = {}, {}
    board.unsure.add(task.n)
    if terms is not _PLAIN:
        _note_needs(board, terms)
    if not board.stale_all:
        board.stale.add(task.n)
        board.stale_all = not keeps_sizing(terms, ledger.sizing)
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
    task.terms = terms
    withdraw_approval(board, task)
    board.milestones_changed |= old.milestone != terms.milestone
    board.changed[task.n] = task
    board.reranked.add(task.n)
    board.unsure.add(task.n)
    board.stale.add(task.n)
    lanes.reset(board, task)
    _note_needs(board, terms)
    sized = (terms.estimate_seconds, terms.complexity, terms.kind, terms.milestone)
    if sized != (old.estimate_seconds, old.complexity, old.kind, old.milestone):
        sizing = board.plan.ledger.sizing
        # With no median in use, one size can stand in for another and no other task's size moves.
        swaps = sizing.fill is None and old.milestone == terms.milestone and keeps_sizing(terms, sizing)
        board.stale_all |= not swaps


def load_ends(board: Board, pairs: Collection[Pair]) -> Loading[None]:
    yield from board.neighbours(up=(task for task, _ in pairs), down=(above for _, above in pairs))


def link(board: Board, task: Task, above: Task, reason: str | None) -> None:
    """Make `task` wait for `above`, unless it does already."""
    if above.n in board.up[task.n]:
        return
    ledger = board.plan.ledger
    if ledger.edges >= limits.EDGES:
        raise Problem("too_large", f"A plan holds at most {limits.EDGES:,} edges. Use milestones to join them.")
    ledger.edges += 1
    board.up[task.n][above.n] = board.down[above.n][task.n] = None
    board.linked[task.n, above.n] = reason
    _edge_changed(board, task, above, 1, reason)


def unlink(board: Board, task: Task, above: Task, reason: str | None) -> None:
    board.plan.ledger.edges -= 1
    if above.status != "succeeded":
        withdraw_approval(board, task)
    del board.up[task.n][above.n], board.down[above.n][task.n]
    if (task.n, above.n) in board.linked:
        del board.linked[task.n, above.n]
    else:
        board.unlinked[task.n, above.n] = reason
    _edge_changed(board, task, above, -1, reason)


def _edge_changed(board: Board, task: Task, above: Task, sign: int, reason: str | None) -> None:
    if above.status != "succeeded":
        recount(board, task, sign, sign * (above.status in DEAD))
    if not board.creating:
        board.unsure.add(task.n)
        board.stale.add(above.n)
        board.emit("edge.added" if sign > 0 else "edge.revoked", task, {"depends_on": above.id, "reason": reason})


def wait_for(board: Board, task: Task, ids: Collection[str]) -> Loading[None]:
    """Give a task that is being released more prerequisites."""
    if not ids or task.tally.stopping or board.plan.control == "draining":
        return
    yield from load_ids(board, ids)
    wanted = [known(board, name, "`wait_for`") for name in ids]
    yield from load_ends(board, [(task.n, above.n) for above in wanted])
    for above in wanted:
        link(board, task, above, "its worker found that it needs this first")
    revise(board)


def revise(board: Board) -> None:
    """Count one edit of the plan."""
    board.plan.revision += 1
    if board.topology_changed and board.plan.policy in ranking.WHOLE_PLAN_POLICIES:
        board.stale_all = True


def clear_rejection(board: Board, task: Task) -> None:
    if task.tally.rejected:
        task.tally.rejected = False
        board.plan.ledger.rejected -= 1
        board.changed[task.n] = task


def skip(board: Board, task: Task, reason: str | None, *, left_file: bool = False) -> None:
    if task.status == "succeeded":
        raise Problem("wrong_state", f"{task.id} has succeeded. Reopen it first if that was wrong.")
    if task.status == "skipped":
        clear_rejection(board, task)
        return
    task.tally.note, task.tally.late_ok = reason and wording.clip(reason, 200), False
    if task.status != "running":
        move(board, task, "skipped", {"reason": reason} if reason else None)
        task.tally.left_file = left_file
    elif not task.tally.stopping:
        task.tally.stopping = True
        board.changed[task.n] = task
        board.emit("task.stopping", task, {"reason": reason})
