"""An agent's view of what a plan's tasks need, laid over the order of the plan's file.

It is applied to every later reading of the file, so a merge keeps it. It replaces only edges that came from the file's
order. Whatever it does not cover still waits for all that the file puts before it.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec import Struct

from longpole.core.editing import steps
from longpole.core.editing.changes import Fields
from longpole.core.model import WAITING
from longpole.core.problems import Problem
from longpole.core.scheduling.ranking import in_order
from longpole.core.state.board import Board

MOST_TASKS = 5_000  # `applied` takes memory by the square of this
FIELDS = ("depends_on", "writes", "needs_approval", "complexity")


class Refinement(Struct):
    answers: dict[str, dict[str, Any]]  # by task, its id and `FIELDS` as the agent gave them
    titles: dict[str, str]  # of the tasks that the agent saw; one that is new or renamed since is not moved
    gates: list[str]  # the tasks that needed approval then


def of(board: Board, filed: Sequence[Fields], answers: Sequence[Fields], earlier: Refinement | None) -> Refinement:
    """`filed` are the tasks as the file gives them. Answers for tasks that have started are dropped."""
    names = {task["id"] for task in filed}
    kept = {}
    for answer in answers:
        for name in (answer["id"], *answer["depends_on"]):
            steps.known(board, name, "The answer")
            if name not in names:
                raise Problem("unknown_task", f"{name!r} is not in the plan's file. Leave it out.", task=name)
        task = board.ids[answer["id"]]
        if task.status in WAITING and not task.terms.milestone:
            kept[task.id] = dict(answer)
    gates = sorted(id for id in names if board.ids[id].terms.needs_approval)
    for id, answer in earlier.answers.items() if earlier else ():
        if answer.get("needs_approval") and id in gates:  # only an undo takes an agent's gate away
            kept[id] = kept.get(id, answer) | {"needs_approval": True}
    return Refinement(kept, {task["id"]: task.get("title") or "" for task in filed}, gates)


def applied(refinement: Refinement, filed: Sequence[Fields], implied: Mapping[str, Collection[str]]) -> list[Fields]:
    """The file's tasks, refined. `implied` has the prerequisites of each that only the file's order gives."""
    if len(filed) > MOST_TASKS:
        raise Problem("too_large", f"A refined plan has at most {MOST_TASKS:,} tasks. Undo the refinement.")
    tasks = _in_order(filed)
    bits = {task["id"]: 1 << n for n, task in enumerate(tasks)}
    unchanged = {
        task["id"]
        for task in tasks
        if task.get("status") != "skipped" and refinement.titles.get(task["id"]) == (task.get("title") or "")
    }
    movable = unchanged.difference(refinement.gates, (task["id"] for task in tasks if task.get("needs_approval")))
    open_ = sum(bits[task["id"]] for task in tasks if not task.get("status"))
    fixed = sum(bits[task["id"]] for task in tasks if task["id"] not in movable)
    # For each task, as bits: itself and all that it waits for, directly or not, in the file and once refined.
    before: dict[str, int] = {}
    after: dict[str, int] = {}
    refined: dict[str, Fields] = {}
    for task in tasks:
        id, needs = task["id"], list(task.get("depends_on") or ())
        wanted = _union(before, needs)
        before[id], after[id], refined[id] = wanted | bits[id], bits[id], task
        if task.get("status"):
            continue  # a finished task holds nothing back, so nothing is waited for through it
        answer = refinement.answers.get(id, {}) if id in unchanged else {}
        if answer and id in movable and unchanged.issuperset(answer["depends_on"]):
            stated = [name for name in needs if name not in implied.get(id, ())]
            needs, wanted = list(dict.fromkeys([*stated, *answer["depends_on"]])), wanted & fixed
        after[id] |= _union(after, needs)
        while lost := wanted & open_ & ~after[id]:
            needs.append(tasks[lost.bit_length() - 1]["id"])
            after[id] |= after[needs[-1]]
        refined[id] = {**task, **_tightened(task, answer), "depends_on": needs}
    _in_order(result := [refined[task["id"]] for task in filed])
    return result


def _union(sets: Mapping[str, int], names: Sequence[str]) -> int:
    found = 0
    for name in names:
        found |= sets.get(name, 0)
    return found


def _tightened(task: Fields, answer: Fields) -> Fields:
    """The answer adds to what the file says of a task, and takes nothing from it."""
    fields = {
        "writes": list(dict.fromkeys([*(task.get("writes") or ()), *answer.get("writes", ())])),
        "needs_approval": task.get("needs_approval") or answer.get("needs_approval"),
        "complexity": task.get("complexity") or answer.get("complexity"),
    }
    return {name: value for name, value in fields.items() if value}


def _in_order(tasks: Sequence[Fields]) -> list[Fields]:
    """Prerequisites first. A cycle is refused."""
    numbers = {task["id"]: n for n, task in enumerate(tasks)}
    down: list[list[int]] = [[] for _ in tasks]
    for n, task in enumerate(tasks):
        for name in task.get("depends_on") or ():
            if name in numbers:
                down[numbers[name]].append(n)
    return [tasks[n] for n in in_order(down, [task["id"] for task in tasks])]
