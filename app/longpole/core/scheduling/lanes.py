"""Lanes keep a full pool or a held path from costing a read of every task that waits for it.

Ready tasks start in the lane "". When many are passed over for one need, they move to a lane named
after it. From then on, if that need holds back one of them, it holds back the rest, unread.
A move adds a need to the lane's name, so a task moves at most once for each need that it has.

A task that waits for a person is in the lane of that need from the start, so the inbox finds it without a search.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from functools import lru_cache
from hashlib import blake2b

from longpole.core.board import Board
from longpole.core.model import Lane, Plan, Task
from longpole.core.scheduling.rules import OF_PEOPLE, Holdback, first_awaited

_CROWD = 32  # fewer than this are cheaper to read again than to keep a lane for
_MOST_NEEDS = 16


@lru_cache(maxsize=1024)
def _token(need: str) -> str:
    return blake2b(need.encode(), digest_size=8).hexdigest()


def shared(plan: Plan, lane: str, holdbacks: Iterable[Holdback]) -> Holdback | None:
    """The first of a member's holdbacks that the whole lane has, if the lane is large enough to pass over unread."""
    if plan.lanes[lane].size < _CROWD:
        return None
    tokens = lane.split()
    return next((holdback for holdback in holdbacks if holdback.firm and _token(holdback.need) in tokens), None)


def awaiting_people(plan: Plan) -> Counter[str]:
    """How many ready tasks wait for a person, by reason."""
    found = {code: plan.lanes.get(_token(need)) for code, need in OF_PEOPLE.items()}
    return Counter({code: lane.size for code, lane in found.items() if lane})


def _first_lane(task: Task) -> str:
    return _token(holdback.need) if (holdback := first_awaited(task)) else ""


def enter(board: Board, task: Task, name: str | None = None) -> None:
    name = _first_lane(task) if name is None else name
    board.set_lane(task, name)
    board.plan.lanes.setdefault(name, Lane(0, task.rank)).size += 1


def leave(board: Board, task: Task) -> None:
    board.plan.lanes[task.lane].size -= 1
    board.set_lane(task, "")


def reset(board: Board, task: Task) -> None:
    """Call when a task's needs have changed."""
    if task.status == "ready" and task.lane != _first_lane(task):
        leave(board, task)
        enter(board, task)


def move_passed(board: Board, passed: list[tuple[Task, Holdback]], closed: Container[str]) -> None:
    """Move tasks that were passed over to the lane of their need, if it exists or they are many."""
    crowds: defaultdict[tuple[str, str], list[Task]] = defaultdict(list)
    for task, holdback in passed:
        if task.lane not in closed:
            crowds[task.lane, holdback.need].append(task)
    for (lane, need), tasks in crowds.items():
        name = " ".join(sorted({*lane.split()[: _MOST_NEEDS - 1], _token(need)}))
        if name != lane and (len(tasks) >= _CROWD or name in board.plan.lanes):
            for task in tasks:
                leave(board, task)
                enter(board, task, name)


def update_floors(board: Board) -> None:
    """Drop empty lanes, and set each floor to the best rank that a member, read or unread, can have."""
    sizes = {name: lane.size for name, lane in board.plan.lanes.items() if lane.size}
    floors, unmet = dict(board.horizons), set(sizes)
    for task in board.ready():
        if not unmet:
            break
        if task.lane in unmet:
            unmet.remove(task.lane)
            floors[task.lane] = min(task.rank, floors.get(task.lane, task.rank))
    board.plan.lanes = {name: Lane(size, floors[name]) for name, size in sizes.items()}
