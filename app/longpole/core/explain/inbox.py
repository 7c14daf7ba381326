"""What a plan needs a person for, found by reading a bounded part of it."""

from collections import Counter
from typing import NamedTuple

from longpole.core.board import Board, Loading, Want
from longpole.core.explain import explanation, reasons
from longpole.core.explain.reasons import Reason
from longpole.core.model import Plan, Task
from longpole.core.scheduling import ready_queue, rules
from longpole.core.scheduling.scene import Ask

_EACH = 100  # failed tasks, and ready tasks of each lane
_READY, _SKIPPED = 300, 1_000


class Needs(NamedTuple):
    of_plan: list[Reason]
    of_tasks: list[tuple[Task, Reason]]  # a skipped task is among them even if nothing waits for it
    more: bool


def may_have_needs(plan: Plan) -> bool:
    """False where the plan's row alone shows that it has none."""
    ledger = plan.ledger
    if plan.state in ("succeeded", "draining", "cancelled"):
        return False
    may_lack = plan.count("ready") and (plan.pools or ledger.has_requirements)
    return bool(ledger.needs or ledger.rejected or plan.count("stranded") or may_lack or rules.stops(plan, 0))


def find(board: Board) -> Loading[Needs]:
    plan = board.plan
    decision = yield from ready_queue.choose(board, Ask(0))
    shared = yield from reasons.of_plan(board, decision.scene)
    # A cap or a budget matters only to tasks that have yet to start.
    shared = [each for each in shared if "action" in each and (plan.control != "active" or unstarted(plan))]
    if plan.control == "draft":
        return Needs(shared, [], more=False)
    tasks = (yield from board.having("failed", _EACH)) + (yield from _ready(board))
    more = plan.ledger.needs > sum(bool(task.tally.need) for task in tasks)
    if plan.ledger.rejected or plan.count("stranded"):
        tasks += yield from board.having("skipped", _SKIPPED)
        more |= plan.count("skipped") > _SKIPPED
    found = yield from explanation.explain(board, decision, tasks)
    own = [(task, each) for task in tasks for each in found[task.n] if "action" in each and "whole_plan" not in each]
    return Needs(shared, own, more)


def unstarted(plan: Plan) -> int:
    return plan.count("ready", "blocked")


def _ready(board: Board) -> Loading[list[Task]]:
    """The first of every lane. Gates and questions have lanes of their own, so no other work can hide them."""
    if board.horizons:
        yield Want(page=_EACH)
    seen: Counter[str] = Counter()
    heads = []
    for task in ready_queue.ready(board):
        if task.tally.need or task.terms.uses or task.terms.requires or task.terms.assignee:
            seen[task.lane] += 1
            heads.append((not task.tally.need, seen[task.lane], task.rank, task))
    return [task for *_, task in sorted(heads, key=lambda head: head[:3])[:_READY]]
