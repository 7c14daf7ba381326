"""The event `plan.needs_person`: sent when a cause appears, and not again while it lasts."""

from collections.abc import Sequence

from longpole.core import limits, wording
from longpole.core.explain import reasons
from longpole.core.explain.reasons import Reason, ReasonCode
from longpole.core.model import Task
from longpole.core.scheduling import rules
from longpole.core.scheduling.rules import Case
from longpole.core.scheduling.scene import Ask, Scene
from longpole.core.state.board import Board


def update(board: Board, task: Task) -> None:
    """Record in `Tally.need` whether a task waits for a person. No task of a draft does."""
    holdback = task.status == "ready" and rules.first_awaited(task)
    need = holdback.code if holdback else "failed" if task.status == "failed" and not task.met else None
    if need or task.tally.need:
        board.set_need(task, None if board.plan.control == "draft" else need)


def announce(board: Board) -> None:
    """Send an event for each new cause. Tasks that one change leaves waiting for the same reason share one."""
    if board.new_needs:
        _announce_tasks(board)
    plan = board.plan
    stops = plan.stops(0)  # these hold even once all running work has ended
    if stops and not (plan.state in ("active", "paused") and plan.count("ready", "blocked")):
        stops = []
    for code in stops:
        if code not in plan.ledger.halts:
            _emit(board, reasons.of_rule(code, _case(board)))
    plan.ledger.halts = tuple(stops)


def _announce_tasks(board: Board) -> None:
    groups: dict[tuple[str | None, bool], list[Task]] = {}
    for task in board.new_needs.values():
        groups.setdefault((task.tally.need, task.tally.review), []).append(task)
    board.new_needs = {}
    for tasks in groups.values():
        first = tasks[0]
        if first.status == "ready" and (holdback := rules.first_awaited(first)):
            _emit(board, reasons.of_rule(holdback.code, _case(board, first)), tasks)
        else:
            _emit(board, reasons.of_result(board, first), tasks)


def _case(board: Board, task: Task | None = None) -> Case:
    return Case(board, Scene(board.plan, board.world.held, Ask(0), board.now), task)


def announce_stuck(board: Board) -> None:
    """Call when the plan becomes stuck. If a failure is the cause, that has had its event."""
    if not board.plan.failures:
        code: ReasonCode = "upstream_skipped" if board.plan.count("stranded") else "skipped"
        _emit(board, reasons.reason(code, f"Nothing can run: {reasons.trouble(board.plan)}."))


def announce_lack(board: Board, task: Task, reason: Reason) -> None:
    """Call when nothing can run for want of a pool or an agent, which only a round finds out."""
    ledger, action = board.plan.ledger, reason["action"]
    name = f"{action['verb']} {action.get('pool') or action.get('agent')}"
    if name not in ledger.lacks and len(ledger.lacks) < limits.IDS_SHOWN:
        ledger.lacks += (name,)
        _emit(board, reason, [task])


def _emit(board: Board, reason: Reason, tasks: Sequence[Task] = ()) -> None:
    ids = [task.id for task in tasks]
    message = f"{wording.clip(ids[0], 60)}: {reason['message']}" if ids else reason["message"]
    if len(ids) > 1:
        message += f" The same goes for {wording.listing(ids[1:])}."
    data = {"reason": reason["code"], "message": message, "tasks": wording.shown(ids), "tasks_total": len(ids)}
    action = {"action": reason["action"]} if "action" in reason else {}
    board.emit("plan.needs_person", tasks[0] if tasks else None, data | action)
