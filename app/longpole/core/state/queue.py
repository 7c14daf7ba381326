"""The one order among plans, and the queue of those that offer work."""

from bisect import bisect_left, insort
from collections.abc import Collection, Container, Mapping
from typing import NamedTuple

from msgspec import Struct

from longpole.core.model import Plan, Turn
from longpole.core.state.board import Board
from longpole.core.state.lanes import Lane

Order = tuple[int, int, int, str, int, int]  # lowest goes first
_NO_TURN = Turn("", "")
_LONGEST_WAIT_EVERY = 4


class _Entry(NamedTuple):
    workspace: str
    by_age: tuple[int, int]
    by_wait: tuple[int, int, int]
    lanes: dict[Lane, int]  # with its tasks in each


class _Line(Struct):
    """The plans of one workspace that have tasks in one lane, in both orders. Each entry ends with a plan's key."""

    by_age: list[tuple[int, ...]] = []
    by_wait: list[tuple[int, ...]] = []
    tasks: int = 0


class Queue:
    def __init__(self, shares: Mapping[tuple[str, str], int]) -> None:
        self.turns: dict[tuple[str, str], Turn] = {}  # by workspace and pool
        self.starts = 0  # numbers every start, so that any two can be told apart
        self.lanes: dict[Lane, dict[str, _Line]] = {}  # by workspace
        self._shares = shares
        self._entries: dict[int, _Entry] = {}

    def order(self, plan: Plan, pool: str) -> Order:
        """Where a plan stands in line for a pool, or with "", for a worker or a path.

        Priority comes first. Then the workspace that has least of it, or had it longest ago. In a workspace the oldest
        plan goes first, so that plans finish one after another; but every fourth turn goes to the one that has waited
        longest. All of this is stored or follows from what is, so replicas agree.
        """
        share, turn = self._shares[plan.workspace, pool], self.turn(plan.workspace, pool)
        waiting_since = plan.ledger.waiting_since if self._by_wait(turn) else 0
        return -plan.priority, share, turn.last, plan.workspace, waiting_since, plan.key

    def turn(self, workspace: str, pool: str) -> Turn:
        return self.turns.get((workspace, pool), _NO_TURN)

    def set_turn(self, turn: Turn) -> None:
        self.turns[turn.workspace, turn.pool] = turn
        self.starts = max(self.starts, turn.last)

    @staticmethod
    def _by_wait(turn: Turn) -> bool:
        return (turn.count + 1) % _LONGEST_WAIT_EVERY == 0

    def firsts(self, lane: Lane, workspaces: Collection[str] | None, but: Container[int] = ()) -> list[int]:
        """The key of the first plan of each workspace that has tasks in this lane."""
        found, lines = [], self.lanes[lane]
        for workspace in lines if workspaces is None else (each for each in workspaces if each in lines):
            line = lines[workspace]
            for entry in line.by_wait if self._by_wait(self.turn(workspace, lane.pool)) else line.by_age:
                if entry[-1] not in but:
                    found.append(entry[-1])
                    break
        return found

    def keys(self, lane: Lane, workspace: str) -> list[int]:
        return [entry[-1] for entry in self.lanes[lane][workspace].by_age]

    def update(self, board: Board) -> None:
        plan = board.plan
        stopped = plan.stops(len(board.live))
        lanes = {} if stopped else {lane: len(ranks) for lane, ranks in board.lanes.items() if lane.offered}
        by_wait = -plan.priority, plan.ledger.waiting_since, plan.key
        entry = _Entry(plan.workspace, (-plan.priority, plan.key), by_wait, lanes)
        if entry == self._entries.get(plan.key):
            return
        self.remove(plan.key)
        self._entries[plan.key] = entry
        for lane, tasks in lanes.items():
            line = self.lanes.setdefault(lane, {}).setdefault(plan.workspace, _Line())
            line.tasks += tasks
            insort(line.by_age, entry.by_age)
            insort(line.by_wait, entry.by_wait)

    def remove(self, key: int) -> None:
        if (entry := self._entries.pop(key, None)) is None:
            return
        for lane, tasks in entry.lanes.items():
            lines = self.lanes[lane]
            line = lines[entry.workspace]
            line.tasks -= tasks
            del line.by_age[bisect_left(line.by_age, entry.by_age)]
            del line.by_wait[bisect_left(line.by_wait, entry.by_wait)]
            if not line.by_age:
                del lines[entry.workspace]
            if not lines:
                del self.lanes[lane]
