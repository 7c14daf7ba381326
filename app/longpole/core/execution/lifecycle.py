"""Changes of status, and how they spread to dependents and to the plan."""

from typing import Any

from longpole.core.execution import needs
from longpole.core.model import CANCELLED, EVENTS, WAITING, Plan, State, Status, Task
from longpole.core.scheduling import ranking
from longpole.core.state.board import Board


def move(board: Board, task: Task, status: Status, data: dict[str, Any] | None = None) -> None:
    """Set a status. Its dependents learn of it in `settle`."""
    old = task.status
    board.set_status(task, status)
    board.emit(EVENTS[status], task, data)
    if old != "ready" and (task.tally.runner or task.tally.left_file):
        board.record(task, runner=None, left_file=False)
    if task.tally.question and status not in WAITING:
        board.set_question(task, None)
    needs.update(board, task)
    if status == "ready":
        plan = board.plan
        board.record(task, ready_in=plan.version, ready_at=board.now.timestamp())
        if plan.policy == "fifo":
            board.set_measures(task, task.measures)
        if plan.ledger.counts["ready"] == 1:
            plan.ledger.waiting_since = board.world.queue.starts


def natural_status(task: Task, plan: Plan) -> Status:
    """The status that follows from its prerequisites, for a task that has no result and is not running."""
    if task.unmet:
        return "stranded" if task.dead else "blocked"
    passes = task.terms.milestone and not task.gated and plan.control != "draft"
    return "succeeded" if passes else "ready"


def put_back(board: Board, task: Task, data: dict[str, Any] | None = None) -> None:
    move(board, task, natural_status(task, board.plan), data)


def reopen_milestone(board: Board, task: Task) -> None:
    if task.terms.milestone and task.status == "succeeded" and task.unmet:
        put_back(board, task)


def _correct_status(board: Board, task: Task) -> None:
    if task.status in WAITING and (status := natural_status(task, board.plan)) != task.status:
        move(board, task, status)


def spread(board: Board) -> None:
    """Pass every change of status on to the dependents, and theirs on in turn."""
    steps_left = 4 * board.plan.ledger.size
    while board.status_changes:
        # On a cycle, milestones could succeed and reopen for ever. So after many steps, refuse any cycle.
        if (steps_left := steps_left - 1) == 0 and board.plan.control != "draft":
            ranking.in_order(board.down, [task.id for task in board.everything()])
        source, undone = board.status_changes.popleft()
        for n in sorted(board.down[source]):
            task = board.tasks[n]
            if undone:
                if task.tally.late_ok:
                    board.record(task, late_ok=False)
                reopen_milestone(board, task)
            _correct_status(board, task)


def settle(board: Board) -> None:
    """Work out every consequence of the changes so far: statuses, ranks, the plan's state, and what needs a person."""
    board.open()
    while board.status_changes or board.unsure:
        spread(board)
        unsure, board.unsure = board.unsure, set()
        for task in (board.tasks[n] for n in sorted(unsure)):
            _correct_status(board, task)
            needs.update(board, task)
    plan = board.plan
    if plan.control == "draining" and not plan.count("running"):
        _skip_the_rest(board)
    if board.stale or board.stale_above or board.stale_all:
        ranking.refresh(board)
    if (state := _state(plan)) != plan.state:
        plan.state = state
        board.emit("plan.finished" if plan.finished else f"plan.{state}", None, {"state": state})
        if state == "stuck":
            needs.announce_stuck(board)
    needs.announce(board)


def _skip_the_rest(board: Board) -> None:
    board.plan.control = "cancelled"
    for task in board.everything():
        if task.tally.late_ok:
            board.record(task, late_ok=False)
        if task.status in WAITING:
            board.record(task, note=CANCELLED)
            move(board, task, "skipped")
    settle(board)


def _state(plan: Plan) -> State:
    if plan.control in ("active", "paused") and plan.ledger.size and not plan.count("ready", "running"):
        if not (plan.ledger.rejected or plan.failures or plan.count("blocked", "stranded")):
            return "succeeded"
        if plan.control == "active":
            return "stuck"
    return plan.control
