"""The part of a plan that has been read, and what one transaction has changed.

The core never reads the database. A function that may need more of the plan is a generator: it
yields a `Want`, and by the time it is resumed the service has put those rows on the board.
"""

from bisect import bisect_left, insort
from collections import deque
from collections.abc import Collection, Generator, Iterable
from copy import copy
from datetime import datetime
from operator import attrgetter
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from longpole.core.model import (
    DEAD,
    FINISHED,
    STATUSES,
    Actor,
    Agent,
    Attempt,
    Ending,
    Event,
    Holding,
    Place,
    Plan,
    Rank,
    Spec,
    Status,
    Task,
    Terms,
)
from longpole.core.problems import Problem
from longpole.core.scheduling.holdings import Held, expected_end


class Want(Struct):
    """Rows to read. Asking for dependents, prerequisites or attempts also reads the tasks concerned."""

    tasks: Collection[int] = ()
    ids: Collection[str] = ()
    down: Collection[int] = ()  # the dependents of these
    down_ahead: Collection[int] = ()  # and of these, unless they are many or large
    up: Collection[int] = ()  # the prerequisites of these
    specs: Collection[int] = ()
    attempts: Collection[tuple[int, int]] = ()  # a task, and the first serial wanted
    page: int = 0  # this many more ready tasks...
    lanes: dict[str, Rank] | None = None  # ...from each of these lanes, from a rank on; None is all
    statuses: Collection[tuple[Status, int, int]] = ()  # a status, the first `n` wanted, and how many
    due: bool = False  # tasks whose lease or back-off has ended
    agents: Collection[str] = ()
    roster: bool = False  # all registered agents
    held: Collection[str] = ()
    whole: bool = False  # every task and edge


T = TypeVar("T")
Loading = Generator[Want, None, T]
Ends = dict[int, None]  # a task's dependents or prerequisites; a set would take three times the memory
Pair = tuple[int, int]  # a task and its prerequisite
_RANK = attrgetter("rank")
LONG_QUEUE = 20_000  # a longer one is sorted again when it is needed, not kept in order


def at_once(steps: Loading[object]) -> None:
    """Run steps that need no read, as on the board of a new plan."""
    for want in steps:
        raise LookupError(want)


class Board:
    """Tasks, edges and attempts change only through its methods, which note what to write and to work out again."""

    def __init__(self, plan: Plan, now: datetime) -> None:
        self.plan = plan
        self.now = now
        self.creating = False  # a new plan's tasks and edges get no events of their own
        self.actor: Actor | None = None  # None while the service itself acts

        # What has been read.
        self.whole = False
        self.bytes_seen = 0  # read and written, as a measure of the memory that the board takes
        self.path_characters = 0  # in the `reads` and `writes` of the tasks
        self.tasks: dict[int, Task] = {}
        self.ids: dict[str, Task] = {}
        self.by_status: dict[Status, dict[int, Task]] = {status: {} for status in STATUSES}
        self.down: dict[int, Ends] = {}
        self.up: dict[int, Ends] = {}
        self.specs: dict[int, Spec] = {}
        self.attempts: dict[int, dict[int, Attempt]] = {}
        # A lane's unread members all rank at or after its horizon. A lane read to its end has none.
        self.horizons: dict[str, Rank] = {name: lane.floor for name, lane in plan.lanes.items()}
        self.next_due: datetime | None = None
        self.queue: list[Task] | None = None  # see `ready`

        # What has been read from outside the plan. `held.versions` covers it, where the plan's version cannot.
        self.agents: dict[str, Agent] = {}
        self.held = Held(plan.workspace)

        # What `lifecycle.settle` has still to work out.
        # A task, and what each of its dependents must add to `unmet` and to `dead`.
        self.status_changes: deque[tuple[int, int, int]] = deque()
        self.unsure: set[int] = set()  # their status, lane or need may be out of date
        self.stale: set[int] = set()  # their place may be out of date
        self.stale_above: set[int] = set()  # the places of their prerequisites may be out of date
        self.stale_all = False
        self.new_needs: dict[int, Task] = {}  # they have begun to wait for a person
        self._start_transaction()

    def _start_transaction(self) -> None:
        plan = self.plan
        self.was_offering = plan.offering
        self.has_roster = False  # `agents` holds every registered one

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

    def hand_over(self) -> "Board":
        """Give the changes to a copy, which is to be saved, and go on as if they had been.

        The two share their tasks and attempts. If the copy is not saved, this board must be dropped.
        """
        changes = copy(self)
        self.plan = replace(self.plan, version=self.plan.version + 1)
        self.held.carry(waiting=bool(self.plan.ledger.kept))
        self._start_transaction()
        return changes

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

    @property
    def weight(self) -> int:
        """Roughly how much work a pass over the board is, in tasks. A short path costs about as much as a task."""
        return len(self.tasks) + self.path_characters // 16

    def add(self, task: Task) -> None:
        """Put a task that was read on the board, unless it is there already and perhaps changed."""
        if task.n not in self.tasks:
            self.tasks[task.n] = self.ids[task.id] = self.by_status[task.status][task.n] = task
            self._enqueue(task)
            if self.plan.has_paths:
                self.path_characters += sum(map(len, task.terms.reads + task.terms.writes))

    def _enqueue(self, task: Task) -> None:
        if self.queue is not None and task.status == "ready":
            insort(self.queue, task, key=_RANK)
            if len(self.queue) > LONG_QUEUE:
                self.queue = None

    def _dequeue(self, task: Task) -> None:
        if self.queue is not None and task.status == "ready":
            del self.queue[self.queue.index(task, bisect_left(self.queue, task.rank, key=_RANK))]

    def emit(self, kind: str, task: Task | None = None, data: dict[str, Any] | None = None) -> None:
        self.events.append(Event(kind, task.id if task else None, self.actor.name if self.actor else None, data))

    # Changes to tasks.

    def create(self, spec: Spec, terms: Terms) -> Task:
        task, ledger = Task(spec.n, spec.id, terms), self.plan.ledger
        ledger.size += 1
        ledger.counts["blocked"] = ledger.counts.get("blocked", 0) + 1
        self.add(task)
        self.set_spec(spec)
        self.changed[task.n] = task
        self.down[task.n], self.up[task.n] = {}, {}
        self.unsure.add(task.n)
        if not self.stale_all:
            self.stale.add(task.n)
        return task

    def set_spec(self, spec: Spec) -> None:
        self.specs[spec.n] = self.changed_specs[spec.n] = spec

    def set_terms(self, task: Task, terms: Terms) -> None:
        self.milestones_changed |= task.terms.milestone != terms.milestone
        task.terms = terms
        self.held.forget_claims(task)
        self.changed[task.n] = task
        self.reranked.add(task.n)
        self.unsure.add(task.n)
        self.stale.add(task.n)

    def record(self, task: Task, **fields: Any) -> None:
        """Change these fields of a task's `Tally`."""
        task.tally = replace(task.tally, **fields)
        self.changed[task.n] = task

    def set_approved(self, task: Task, approved: bool) -> None:
        self.record(task, approved=approved)
        self.unsure.add(task.n)

    def set_question(self, task: Task, question: str | None, *, review: bool = False) -> None:
        self.record(task, question=question, review=review)
        self.unsure.add(task.n)

    def set_need(self, task: Task, need: str | None) -> None:
        if need != task.tally.need:
            self.plan.ledger.needs += bool(need) - bool(task.tally.need)
            self.record(task, need=need)
            if need:
                self.new_needs[task.n] = task
            else:
                self.new_needs.pop(task.n, None)

    def set_rejected(self, task: Task, rejected: bool) -> None:
        if rejected != task.tally.rejected:
            self.plan.ledger.rejected += 1 if rejected else -1
            self.record(task, rejected=rejected)

    def set_status(self, task: Task, status: Status) -> None:
        """Only for `lifecycle.move`, which also keeps the lanes and the events."""
        old, counts, n = task.status, self.plan.ledger.counts, task.n
        self._dequeue(task)
        task.status = status
        self._enqueue(task)
        counts[old] -= 1
        counts[status] = counts.get(status, 0) + 1
        self.changed[n] = self.by_status[status][n] = self.by_status[old].pop(n)
        if (old in FINISHED) != (status in FINISHED):
            # With every prerequisite succeeded, no unfinished task's chain runs through this one.
            if task.unmet:
                self.stale_above.add(n)
            if old in FINISHED:
                self.stale.add(n)
        unmet, dead = (old == "succeeded") - (status == "succeeded"), (status in DEAD) - (old in DEAD)
        if unmet or dead:
            self.status_changes.append((n, unmet, dead))

    def recount(self, task: Task, unmet: int, dead: int) -> None:
        """Add to the counts of a task's prerequisites."""
        task.unmet += unmet
        task.dead += dead
        self.changed[task.n] = task
        if unmet > 0 and task.tally.late_ok:
            self.record(task, late_ok=False)

    def set_due(self, task: Task, at: datetime | None, delayed_by: str | None = None) -> None:
        """Set when a task's lease or back-off ends. `delayed_by` is the cause of a back-off."""
        task.due_at = at
        self.changed[task.n] = task
        if delayed_by != task.tally.delayed_by:
            self.record(task, delayed_by=delayed_by)
        if at is not None and (self.plan.due_at is None or at < self.plan.due_at):
            self.plan.due_at = at

    def set_lane(self, task: Task, lane: str) -> None:
        task.lane = lane
        self.changed[task.n] = task

    def set_rank(self, task: Task, place: Place, rank: Rank) -> None:
        if place != task.place or rank != task.rank:
            self._dequeue(task)
            task.place, task.rank = place, rank
            self._enqueue(task)
            self.changed[task.n] = task
            self.reranked.add(task.n)

    # Changes to edges. An edge is counted by its prerequisite's present status.

    def link(self, task: Task, above: Task, reason: str | None) -> None:
        self.up[task.n][above.n] = self.down[above.n][task.n] = None
        self.linked[task.n, above.n] = reason
        self._edge_changed(task, above, 1, reason)

    def unlink(self, task: Task, above: Task, reason: str | None) -> None:
        del self.up[task.n][above.n], self.down[above.n][task.n]
        if (task.n, above.n) in self.linked:
            del self.linked[task.n, above.n]
        else:
            self.unlinked[task.n, above.n] = reason
        self._edge_changed(task, above, -1, reason)

    def _edge_changed(self, task: Task, above: Task, sign: int, reason: str | None) -> None:
        self.plan.ledger.edges += sign
        if above.status != "succeeded":
            self.recount(task, sign, sign * (above.status in DEAD))
        if not self.creating:
            self.unsure.add(task.n)
            self.stale.add(above.n)
            self.emit("edge.added" if sign > 0 else "edge.revoked", task, {"depends_on": above.id, "reason": reason})

    # Changes to attempts.

    def begin(self, attempt: Attempt, takes: Iterable[tuple[str, int]] = ()) -> None:
        """Add an attempt, which holds these units of these names."""
        at = attempt.task, attempt.serial
        self.attempts.setdefault(attempt.task, {})[attempt.serial] = self.changed_attempts[at] = attempt
        self.begun.add(at)
        for name, units in takes:
            until = expected_end(self.tasks[attempt.task].terms, self.plan, attempt.started_at.timestamp())
            self.taken.append(Holding(name, units, *at, until))

    def update(self, attempt: Attempt, **fields: Any) -> None:
        for name, value in fields.items():
            setattr(attempt, name, value)
        self.changed_attempts[attempt.task, attempt.serial] = attempt

    def end(self, attempt: Attempt, ending: Ending) -> None:
        """End a live attempt, which gives back what it holds."""
        self.update(attempt, ending=ending, ended_at=self.now)
        self.ended.append(attempt)
        self.held.give_back((attempt.task, attempt.serial), self.plan.id, self.tasks[attempt.task].id)

    # Changes to the plan that no event or task would cause to be written.

    def note_asked(self) -> None:
        self.plan.ledger.asked_at, self.plan_changed = self.now, True

    def advance_due(self) -> None:
        """Once the due tasks have been read, the plan is next due with the first of the others."""
        self.plan.due_at, self.plan_changed = self.next_due, True

    # Requests to `lifecycle.settle`, after a change of the plan that concerns many tasks.

    def recheck(self, tasks: Iterable[Task]) -> None:
        self.unsure.update(task.n for task in tasks)

    def rank_afresh(self) -> None:
        self.stale_all = True

    # Reading.

    def current(self, task: Task) -> Attempt | None:
        """The task's newest attempt that is not delegated, if it has been read."""
        return self.attempts.get(task.n, {}).get(task.tally.current)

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

    def read_specs(self, tasks: Iterable[Task]) -> Loading[None]:
        if missing := [task.n for task in tasks if task.n not in self.specs]:
            yield Want(specs=missing)

    def everything(self, *, specs: bool = False) -> Loading[list[Task]]:
        """Every task in plan order, with all edges on the board, and with `specs` their text."""
        if not self.whole:
            yield Want(whole=True)
        if specs:
            yield Want(specs=range(self.stored))
        return [self.tasks[n] for n in range(self.plan.ledger.size)]

    def ready(self) -> list[Task]:
        """The ready tasks that are on the board, by rank. The list changes as they do."""
        if self.queue is None:
            self.queue = sorted(self.by_status["ready"].values(), key=_RANK)
        return self.queue

    def with_status(self, status: Status) -> list[Task]:
        """The tasks of a status that are on the board, in plan order."""
        return sorted(self.by_status[status].values(), key=attrgetter("n"))

    def having(self, status: Status, most: int, start: int = 0) -> Loading[list[Task]]:
        """The first tasks of a status in plan order, from `start` on."""
        if most and len(self.by_status[status]) < self.plan.count(status):
            # Some of the rows that the database has under this status may have another one on the board.
            yield Want(statuses=[(status, start, most + len(self.changed))])
        return [task for task in self.with_status(status) if task.n >= start][:most]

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
