"""Changes of status, and how they spread to dependents and to the plan."""

from typing import Any

from longpole.core.board import Board, Loading
from longpole.core.execution import needs
from longpole.core.model import FINISHED, STATUSES, WAITING, Plan, State, Status, Task
from longpole.core.scheduling import lanes, ranking, rules

EVENTS: dict[Status, str] = {status: f"task.{status}" for status in STATUSES} | {"running": "task.dispatched"}


def move(board: Board, task: Task, status: Status, data: dict[str, Any] | None = None) -> None:
    """Set a status. Its dependents learn of it in `settle`."""
    old = task.status
    board.set_status(task, status)
    board.emit(EVENTS[status], task, data)
    if old == "ready":
        lanes.leave(board, task)
    elif task.tally.runner or task.tally.left_file:
        board.record(task, runner=None, left_file=False)
    if task.tally.question and status not in WAITING:
        board.set_question(task, None)
    needs.update(board, task)
    if status == "ready":
        board.record(task, ready_in=board.plan.version)
        if board.plan.policy == "fifo":
            ranking.put(board, task, task.place)
        lanes.enter(board, task)
    if (old in FINISHED) != (status in FINISHED):
        board.record(task, flips=(*task.tally.flips, board.now))
        board.set_due(task, None)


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


def spread(board: Board) -> Loading[None]:
    """Pass every change of status on to the dependents, and theirs on in turn."""
    steps_left = 4 * board.plan.ledger.size
    while board.status_changes:
        if (steps_left := steps_left - 1) == 0:  # on a cycle, milestones could succeed and reopen for ever
            yield from ranking.refuse_cycle(board)
        if board.status_changes[0][0] not in board.down:
            yield from board.neighbours(down=[n for n, _, _ in board.status_changes])
        source, unmet, dead = board.status_changes.popleft()
        for n in sorted(board.down[source]):
            task = board.tasks[n]
            board.recount(task, unmet, dead)
            if unmet > 0:
                reopen_milestone(board, task)
            _correct_status(board, task)


def settle(board: Board) -> Loading[None]:
    """Work out every consequence of the changes so far: statuses, ranks, the plan's state, and what needs a person."""
    while board.status_changes or board.unsure:
        yield from spread(board)
        unsure, board.unsure = board.unsure, set()
        for task in (board.tasks[n] for n in sorted(unsure)):
            _correct_status(board, task)
            lanes.reset(board, task)
            needs.update(board, task)
    plan = board.plan
    if plan.control == "draining" and not plan.count("running"):
        yield from _skip_the_rest(board)
    if board.stale or board.stale_above or board.stale_all:
        yield from ranking.refresh(board)
    if (state := _state(plan)) != plan.state:
        plan.state = state
        finished = state in ("succeeded", "cancelled")
        board.emit("plan.finished" if finished else f"plan.{state}", None, {"state": state})
        if state == "stuck":
            needs.announce_stuck(board)
    yield from needs.announce(board)


def _skip_the_rest(board: Board) -> Loading[None]:
    board.plan.control = "cancelled"
    for task in (yield from board.everything()):
        if task.tally.late_ok:
            board.record(task, late_ok=False)
        if task.status in WAITING:
            board.record(task, note="the plan was cancelled")
            move(board, task, "skipped")
    yield from settle(board)


def _state(plan: Plan) -> State:
    if plan.control in ("active", "paused") and plan.ledger.size and not plan.count("ready", "running"):
        if not plan.ledger.rejected and plan.count("succeeded", "skipped") == plan.ledger.size:
            return "succeeded"
        if plan.control == "active":
            return "stuck"
    return plan.control


def summarize(board: Board) -> None:
    """Refresh the plan's columns that others read without a lock."""
    plan = board.plan
    plan.running = plan.count("running")
    awaiting = lanes.awaiting_people(plan).total() if plan.ledger.needs else 0
    plan.offering = plan.count("ready") > awaiting and not rules.stops(plan, plan.running)
    plan.ledger.events += len(board.events)
    lanes.update_floors(board)
