"""The order in which ready tasks are offered."""

from collections.abc import Sequence
from math import fsum

from msgspec.structs import replace

from longpole.core import graph, wording
from longpole.core.model import Measures, Plan, Task
from longpole.core.problems import Problem
from longpole.core.state.board import Board
from longpole.core.state.lanes import USUAL_COMPLEXITY
from longpole.core.state.sizing import size_of, sizing_of

OFF_CHAIN = 2**20  # added to the position in id order; above any plan's size


def _measures(board: Board, task: Task, follows: float, score: float) -> Measures:
    height = chain = 0
    weight, priority = 0.0, task.terms.priority
    for n in board.down[task.n]:
        dependent = board.tasks[n]
        measures = dependent.measures
        if measures.height > height:
            height = measures.height
        if not dependent.finished:
            if measures.chain > chain:
                chain = measures.chain
            if measures.weight > weight:
                weight = measures.weight
            if measures.priority > priority:
                priority = measures.priority
    if task.finished:
        return replace(task.measures, height=height + 1, follows=follows, score=score)
    weight = round(weight + size_of(task.terms, board.plan.ledger.sizing), 6)
    return Measures(height + 1, chain + (not task.terms.milestone), weight, priority, follows, score)


def refresh(board: Board) -> None:
    """Bring ranks up to date, moving up from the stale tasks only as far as something changes.

    A task's height is above its dependents', so on a cycle this would never end. Once it has done as much
    work as a pass over the whole plan would, it makes that pass, which finds any cycle.
    """
    size = board.plan.ledger.size
    budget = 0 if board.stale_all or board.plan.ledger.cycle else size
    while budget > 0 and (board.stale or board.stale_above):
        stale = board.stale.union(*(board.up[n] for n in board.stale_above))
        board.stale, board.stale_above = set(), set()
        for task in sorted((board.tasks[n] for n in stale), key=lambda task: task.measures.height):
            budget -= 1 + len(board.down[task.n]) // 8
            board.world.weigh(size - budget)
            measures = _measures(board, task, task.measures.follows, task.measures.score)
            if measures != task.measures:
                board.stale_above.add(task.n)
            board.set_measures(task, measures)
    if board.stale_all or board.stale or board.stale_above:
        board.rank_afresh()
        _rank_all(board, board.everything())


def _rank_all(board: Board, tasks: list[Task]) -> None:
    ledger, down = board.plan.ledger, board.down
    board.stale, board.stale_above, board.stale_all = set(), set(), False
    ledger.sizing, ledger.cycle = sizing_of(tasks, ledger.sizing.learned), ()
    try:
        order = graph.order(down)
    except graph.CycleError as error:
        ledger.search = None
        ledger.cycle = tuple(tasks[n].id for n in error.cycle)
        if board.plan.control in ("active", "paused"):
            raise cycle_problem(ledger.cycle) from None
        for task, position in zip(tasks, _id_order(tasks), strict=True):
            board.set_measures(task, Measures(score=position))
        return
    scores = _scores(board.plan, tasks, down)
    shares = [0.0] * len(tasks)  # a task and what follows it, divided among its prerequisites
    for n in reversed(order):
        follows = fsum([shares[dependent] for dependent in down[n]])
        shares[n] = (follows + (not tasks[n].terms.milestone)) / (len(board.up[n]) or 1)
        board.set_measures(tasks[n], _measures(board, tasks[n], round(follows, 3), scores[n]))


def _scores(plan: Plan, tasks: list[Task], down: graph.Graph) -> Sequence[float]:
    if plan.policy == "most_dependents":
        return [-count for count in graph.dependents(down, work_sizes(tasks))]
    if plan.policy == "longest_chain":
        members = graph.longest_chains(down, work_sizes(tasks)).members
        return [at + (0 if members[n] else OFF_CHAIN) for n, at in enumerate(_id_order(tasks))]
    return [task.measures.score if plan.ledger.search else 0 for task in tasks]


def work_sizes(tasks: Sequence[Task]) -> list[int]:
    return [0 if task.terms.milestone else 1 for task in tasks]


def _id_order(tasks: list[Task]) -> list[int]:
    positions = [0] * len(tasks)
    for position, task in enumerate(sorted(tasks, key=lambda task: graph.natural(task.id))):
        positions[task.n] = position
    return positions


def in_order(down: graph.Graph, ids: Sequence[str]) -> list[int]:
    """Prerequisites first. A cycle is refused."""
    try:
        return graph.order(down)
    except graph.CycleError as error:
        raise cycle_problem([ids[n] for n in error.cycle]) from None


def cycle_problem(cycle: Sequence[str]) -> Problem:
    detail = f"These tasks would wait for each other: {wording.path(cycle)}. Drop one of the edges."
    return Problem("cycle", detail, cycle=list(cycle))


def why(task: Task, plan: Plan) -> str:
    """Why a task ranks as it does, as words that follow "It"."""
    measures, basis = task.measures, plan.ledger.sizing.basis
    if plan.policy == "remaining_chain":
        text = f"heads a remaining chain of {wording.count(measures.chain, 'task')}"
        if basis == "estimate_seconds":
            text += f" (estimated {wording.duration(measures.weight)})"
        elif basis == "complexity":
            text += f" (complexity {measures.weight:g})"
        if plan.ledger.search and plan.ledger.search.saving:
            text += ", and is next in the order that the search found"
    elif plan.policy == "longest_chain":
        text = "is on a longest chain" if measures.score < OFF_CHAIN else "is off the longest chains, in id order"
    elif plan.policy == "most_dependents":
        text = f"has {wording.count(int(-measures.score), 'dependent')}"
    elif plan.policy == "simplest_first":
        text = f"has complexity {task.terms.complexity or USUAL_COMPLEXITY:g}"
    else:
        text = "has waited longest"
    if measures.priority:
        inherited = "" if measures.priority == task.terms.priority else "inherited "
        return f"has {inherited}priority {measures.priority} and {text}"
    return text
