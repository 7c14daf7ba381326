"""The part of a plan that one transaction has read, and what it has changed.

The core never reads the database. A function that may need more of the plan is a generator: it
yields a `Want`, and by the time it is resumed the service has put those rows on the board.
"""

from collections import deque
from collections.abc import Collection, Generator, Iterable
from datetime import datetime
from operator import attrgetter
from typing import Any, TypeVar

from msgspec import Struct

from longpole.core.model import Actor, Agent, Attempt, Event, Holding, Plan, Rank, Spec, Status, Task
from longpole.core.problems import Problem
from longpole.core.scheduling.holdings import Held


class Want(Struct):
    """Rows to read. Tasks come with whatever refers to them."""

    tasks: Collection[int] = ()
    ids: Collection[str] = ()
    down: Collection[int] = ()  # the dependents of these
    up: Collection[int] = ()  # the prerequisites of these
    specs: Collection[int] = ()
    attempts: Collection[tuple[int, int]] = ()  # of a task, from a serial on
    page: int = 0  # this many more ready tasks...
    lanes: dict[str, Rank] | None = None  # ...from each of these lanes, from a rank on; None is all
    statuses: Collection[tuple[Status, int, int]] = ()  # tasks of a status: from an `n` on, so many
    due: bool = False  # tasks whose lease or back-off has ended
    agents: Collection[str] = ()
    roster: bool = False  # all registered agents
    held: Collection[str] = ()
    whole: bool = False  # every task and edge


T = TypeVar("T")
Loading = Generator[Want, None, T]
Ends = dict[int, None]  # the far ends of a task's edges; a set would take three times the memory
Pair = tuple[int, int]  # a task and its prerequisite


def at_once(steps: Loading[object]) -> None:
    """Run steps on a board that holds all they can want, as that of a new plan does."""
    for want in steps:
        raise LookupError(want)


class Board:
    def __init__(self, plan: Plan, now: datetime) -> None:
        self.plan = plan
        self.now = now
        self.creating = False  # a new plan's tasks and edges get no events of their own
        self.actor: Actor | None = None  # None while the service itself acts

        # What has been read.
        self.was_offering = plan.offering
        self.whole = False
        self.tasks: dict[int, Task] = {}
        self.ids: dict[str, Task] = {}
        self.down: dict[int, Ends] = {}
        self.up: dict[int, Ends] = {}
        self.specs: dict[int, Spec] = {}
        self.attempts: dict[int, dict[int, Attempt]] = {}
        self.agents: dict[str, Agent] = {}
        self.has_roster = False
        self.held = Held(plan.workspace)
        # A lane's unread members all rank at or after its horizon. A lane read to its end has none.
        self.horizons: dict[str, Rank] = {name: lane.floor for name, lane in plan.lanes.items()}
        self.next_due: datetime | None = None
        self.queue: list[Task] | None = None  # the ready tasks on the board by rank, once sorted

        # Consequences still to be worked out.
        self.ripples: deque[tuple[int, int, int]] = deque()  # a task; the change in `unmet`, `dead` below
        self.unsure: set[int] = set()  # their status may be out of date
        self.stale: set[int] = set()  # their place may be out of date
        self.stale_above: set[int] = set()  # so may that of their prerequisites
        self.stale_all = False

        # What is to be written.
        self.stored = plan.ledger.size  # tasks from this `n` on are new
        self.changed: dict[int, Task] = {}
        self.reranked: set[int] = set()  # those of them with new terms, or a new place or rank
        self.changed_specs: dict[int, Spec] = {}
        self.changed_attempts: dict[tuple[int, int], Attempt] = {}
        self.begun: set[tuple[int, int]] = set()  # those of them that are new
        self.linked: dict[Pair, str | None] = {}  # with the reason given
        self.unlinked: dict[Pair, str | None] = {}
        self.taken: list[Holding] = []
        self.ended: list[Attempt] = []  # these gave back what they held
        self.events: list[Event] = []
        self.rounds: list[Any] = []
        self.pools_named: set[str] = set()
        self.plan_changed = self.milestones_changed = False

    @classmethod
    def for_new(cls, plan: Plan, now: datetime, actor: Actor | None = None) -> "Board":
        board = cls(plan, now)
        board.creating = board.whole = board.stale_all = True
        board.actor = actor
        board.emit("plan.created")
        return board

    @property
    def topology_changed(self) -> bool:
        grown = self.creating or self.stored < self.plan.ledger.size
        return bool(grown or self.linked or self.unlinked or self.milestones_changed)

    def add(self, task: Task) -> None:
        """Put a task on the board, unless it is there already and perhaps changed."""
        if task.n not in self.tasks:
            self.tasks[task.n] = self.ids[task.id] = task
            if task.status == "ready":
                self.queue = None

    def emit(self, kind: str, task: Task | None = None, data: dict[str, Any] | None = None) -> None:
        self.events.append(Event(kind, task.id if task else None, self.actor.name if self.actor else None, data))

    def begin(self, attempt: Attempt) -> None:
        self.begun.add((attempt.task, attempt.serial))
        self.touch(attempt)

    def touch(self, attempt: Attempt) -> None:
        self.changed_attempts[attempt.task, attempt.serial] = attempt

    def names(self, numbers: Iterable[int]) -> list[str]:
        """The ids of these tasks, in plan order."""
        return [self.tasks[n].id for n in sorted(numbers)]

    def find(self, task_id: str) -> Loading[Task]:
        if task_id not in self.ids and not self.whole:
            yield Want(ids=[task_id])
        if task_id not in self.ids:
            raise Problem(
                "task_not_found",
                f"Plan {self.plan.id!r} has no task {task_id!r}.",
                advice=f"GET /plans/{self.plan.id}/tasks lists them.",
            )
        return self.ids[task_id]

    def neighbours(self, down: Iterable[int] = (), up: Iterable[int] = ()) -> Loading[None]:
        if not self.whole:
            want = Want(down={n for n in down if n not in self.down}, up={n for n in up if n not in self.up})
            if want.down or want.up:
                yield want

    def everything(self, *, specs: bool = False) -> Loading[list[Task]]:
        """Every task in plan order, with all edges on the board, and with `specs` their text."""
        if not self.whole:
            yield Want(whole=True)
        if specs:
            yield Want(specs=range(self.stored))
        return [self.tasks[n] for n in range(self.plan.ledger.size)]

    def with_status(self, status: Status) -> list[Task]:
        """The tasks of a status that are on the board, in plan order."""
        return sorted((task for task in self.tasks.values() if task.status == status), key=attrgetter("n"))

    def having(self, status: Status, most: int, start: int = 0) -> Loading[list[Task]]:
        """The first tasks of a status in plan order, from `start` on."""
        found = self.with_status(status)
        if most and len(found) < self.plan.count(status):
            # Some of the rows that the database has under this status may have moved on here.
            yield Want(statuses=[(status, start, most + len(self.changed))])
            found = self.with_status(status)
        return [task for task in found if task.n >= start][:most]

    def graph(self) -> list[Ends]:
        """The dependents of every task of a whole board."""
        return [self.down[n] for n in range(self.plan.ledger.size)]

    def reach(self, start: Iterable[int], through: Collection[Status], *, up: bool) -> Loading[set[int]]:
        """The tasks above or below `start`, passing only through those with one of these statuses."""
        edges = self.up if up else self.down
        found: set[int] = set()
        level = list(start)
        while level:
            yield from self.neighbours(up=level) if up else self.neighbours(down=level)
            fresh = {n for node in level for n in edges[node] if n not in found}
            found |= fresh
            level = [n for n in fresh if self.tasks[n].status in through]
        return found
