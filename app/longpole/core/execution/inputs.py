"""Which outputs of its prerequisites go out with a task."""

from heapq import nsmallest
from typing import NamedTuple

from longpole.core import limits
from longpole.core.model import Task
from longpole.core.state.board import Board


class Inputs(NamedTuple):
    given: list[Task]
    omitted: list[str]  # ids
    omitted_total: int


def choose(board: Board, task: Task, firsts: dict[int, list[int]]) -> Inputs:
    """Each output that still fits, of the nearest prerequisites, looking through milestones.

    `firsts` keeps the first prerequisites of the plan's tasks, since many tasks may wait for one large milestone.
    """
    found: dict[int, Task] = {}
    unseen, through = 0, [task.n]
    for n in through:  # grows as it goes
        if len(found) > limits.PREREQUISITES:
            unseen += len(board.up[n])
            continue
        if n not in firsts:
            firsts[n] = nsmallest(limits.PREREQUISITES + 1, board.up[n])
        unseen += len(board.up[n]) - len(firsts[n])
        for above in firsts[n]:
            if above not in found:
                found[above] = board.tasks[above]
                if found[above].terms.milestone:
                    through.append(above)
    room, given, omitted = limits.INPUT_BYTES, [], []
    for at, each in enumerate(found.values()):
        if at >= limits.PREREQUISITES or each.tally.output_bytes > room:
            omitted.append(each.id)
        elif each.tally.output_bytes:
            room -= each.tally.output_bytes
            given.append(each)
    return Inputs(given, omitted, len(omitted) + unseen)
