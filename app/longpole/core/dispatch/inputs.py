"""What tasks hand on, to their dependents and to the plan's caller: an output, or if they failed, an error.

A milestone stands for the tasks that it waits for.
"""

from heapq import nsmallest
from typing import NamedTuple

from longpole.core import limits
from longpole.core.model import Task
from longpole.core.state.board import Board

NO_ERROR = "It gave no error."


class Chosen(NamedTuple):
    given: list[Task]
    size: int  # the most bytes that they and their ids can take in a reply
    omitted: list[str]  # ids
    omitted_total: int


def size(task: Task) -> int:
    """The bytes that a task hands on."""
    if task.status == "succeeded":
        return task.tally.output_bytes
    return task.tally.error_bytes or len(NO_ERROR) if task.status == "failed" else 0


def choose(board: Board, task: Task, firsts: dict[int, list[int]]) -> Chosen:
    """What goes out with a task: each input that still fits, of the nearest prerequisites.

    `firsts` caches each task's first prerequisites, or a large milestone's would be sorted again for each dependent.
    """
    found: dict[int, Task] = {}
    unseen, through = 0, [task.n]
    for n in through:  # grows as it goes
        if len(found) > limits.PREREQUISITES:
            unseen += len(board.up[n])
            continue
        if n not in firsts:
            few = len(board.up[n]) <= limits.PREREQUISITES
            firsts[n] = sorted(board.up[n]) if few else nsmallest(limits.PREREQUISITES + 1, board.up[n])
        unseen += len(board.up[n]) - len(firsts[n])
        for above in firsts[n]:
            if above not in found:
                found[above] = board.tasks[above]
                if found[above].terms.milestone:
                    through.append(above)
    room, names, given, omitted = limits.INPUT_BYTES, 0, [], []
    for at, each in enumerate(found.values()):
        if at >= limits.PREREQUISITES or (taken := size(each)) > room:
            omitted.append(each.id)
        elif taken:
            room, names = room - taken, names + 4 * len(each.id)
            given.append(each)
    return Chosen(given, limits.INPUT_BYTES - room + names, omitted, len(omitted) + unseen)


def of_task(board: Board, task: Task) -> list[Task]:
    """All the prerequisites that hand something on to a task, in plan order."""
    found, through = set[int](), [task.n]
    for n in through:  # grows as it goes
        fresh = board.up[n].keys() - found
        found |= fresh
        through += [above for above in fresh if board.tasks[above].terms.milestone]
    return [each for n in sorted(found) if (each := board.tasks[n]).met and size(each)]


def of_plan(board: Board) -> list[Task]:
    """The tasks with an output that no work waits for, and all that failed, in plan order."""
    last, left = [n for n, below in enumerate(board.down) if not below], dict[int, int]()
    for n in last:  # grows as it goes
        for above in board.up[n] if board.tasks[n].terms.milestone else ():
            left[above] = left.get(above, len(board.down[above])) - 1
            if not left[above]:
                last.append(above)
    found = {*last, *(task.n for task in board.having("failed"))}
    return [each for n in sorted(found) if size(each := board.tasks[n])]
