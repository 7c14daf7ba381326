"""Unfinished work by level, for people to read. Dispatch has no barriers between batches."""

from collections.abc import Sequence
from typing import NamedTuple

from typing_extensions import TypedDict

from longpole.core import graph
from longpole.core.model import Task
from longpole.core.scheduling.ranking import in_order
from longpole.core.state.lanes import USUAL_COMPLEXITY


class Summary(TypedDict):
    total_tasks: int
    total_batches: int
    critical_path_length: int
    max_parallelism: int


class Batches(NamedTuple):
    batches: list[list[str]]
    summary: Summary


def batches(tasks: Sequence[Task], down: graph.Graph, max_size: int | None = None) -> Batches:
    """Each level by complexity, then plan order, cut into batches of at most `max_size`."""
    depth = [0] * len(tasks)
    for n in in_order(down, [task.id for task in tasks]):
        if not tasks[n].finished:
            below = depth[n] + (not tasks[n].terms.milestone)
            for dependent in down[n]:
                depth[dependent] = max(depth[dependent], below)
    levels: dict[int, list[Task]] = {}
    for task in tasks:
        if not (task.finished or task.terms.milestone):
            levels.setdefault(depth[task.n], []).append(task)
    found = []
    for _, level in sorted(levels.items()):
        level.sort(key=lambda task: task.terms.complexity or USUAL_COMPLEXITY)
        size = max_size or len(level)
        found += [[task.id for task in level[at : at + size]] for at in range(0, len(level), size)]
    summary = Summary(
        total_tasks=sum(map(len, found)),
        total_batches=len(found),
        critical_path_length=len(levels),
        max_parallelism=max(map(len, found), default=0),
    )
    return Batches(found, summary)
