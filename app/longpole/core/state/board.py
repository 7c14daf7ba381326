"""One whole plan in memory, and the changes to it that are not committed yet."""

from bisect import bisect_left, insort
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from copy import copy
from datetime import datetime
from heapq import merge
from itertools import islice
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from longpole.core.model import (
    DEAD,
    FINISHED,
    STATUSES,
    Actor,
    Attempt,
    Claims,
    Ending,
    Event,
    Measures,
    Plan,
    PlanSpec,
    Rank,
    Spec,
    Status,
    Task,
    Terms,
)
from longpole.core.problems import Problem
from longpole.core.state import holdings
from longpole.core.state.holdings import AGENT, Holder
from longpole.core.state.lanes import ACCEPTED, Lane, first_lane, rank_of

if TYPE_CHECKING:
    from longpole.core.state.world import World

Ends = dict[int, None]  # a task's dependents or prerequisites; a set would take three times the memory
Pair = tuple[int, int]  # a task and its prerequisite
AttemptKey = tuple[int, int]  # a task's `n`, and a serial
_CODES = {status: code for code, status in enumerate(STATUSES)}


class Unread(Exception):
    """Text or ended attempts are needed, which stay in the database. The caller undoes its work, reads, and repeats."""

    def __init__(self, board: "Board", specs: Collection[int] = (), attempts: Collection[AttemptKey] = ()) -> None:
        self.board, self.specs, self.attempts = board, specs, attempts


class Heavy(Exception):
    """The work would hold up other plans. The caller undoes it, and repeats it on a copy of the plan."""


class Locked(Exception):
    """Heavy work on a copy of this plan is under way. The caller undoes its own, and repeats it later."""


class Delta(Struct):
    """What one step did to a board: enough to write it and to undo it. Its values are those from before."""

    board: "Board"
    plan: Plan
    at: datetime
    tasks: dict[int, Task] = {}
    attempts: dict[AttemptKey, Attempt | None] = {}
    specs: dict[int, Spec | None] = {}
    plan_spec: PlanSpec | None = None
    linked: dict[Pair, str | None] = {}  # with the reason given
    unlinked: dict[Pair, str | None] = {}
    events: list[Event] = []
    rounds: list[Any] = []
    creates: bool = False
    # The plan's, once the step has ended.
    size: int = 0
    revision: int = 0


class Board:
    """Tasks, edges and attempts change only through its methods, which keep its indexes true and note what changed.

    Call `open` before changing a field of `plan`.
    """

    def __init__(self, world: "World", plan: Plan) -> None:
        self.world, self.plan = world, plan
        self.tasks: list[Task] = []
        self.ids: dict[str, Task] = {}
        self.down: list[Ends] = []
        self.up: list[Ends] = []
        self.live: dict[int, list[Attempt]] = {}  # of each running task: its attempt, then that one's child, and so on
        self.creating = False  # a new plan's tasks and edges get no events of their own
        self._statuses = bytearray()  # one byte a task, in which those of a status are found at the speed of C
        self._lanes: dict[Lane, list[Rank]] | None = None
        self._changes: Delta | None = None
        self.forget_text()
        self._forget_pending()

    def forget_text(self) -> None:
        """Drop what was read or written of the things that stay in the database."""
        self.specs: dict[int, Spec] = {}
        self.ended: dict[AttemptKey, Attempt | None] = {}  # None where there is no such attempt
        self.plan_spec: PlanSpec | None = None

    def _forget_pending(self) -> None:
        """Start with nothing left for `lifecycle.settle` to work out."""
        self.status_changes: deque[tuple[int, bool]] = deque()  # a task, and whether it has stopped being a success
        self.unsure: set[int] = set()  # their status or need may be out of date
        self.stale: set[int] = set()  # their measures may be out of date
        self.stale_above: set[int] = set()  # the measures of their prerequisites may be out of date
        self.stale_all = False
        self.new_needs: dict[int, Task] = {}  # they have begun to wait for a person

    @property
    def now(self) -> datetime:
        return self.world.now

    @property
    def actor(self) -> Actor | None:
        return self.world.actor

    @property
    def in_sight(self) -> bool:
        """Whether the plan is in one of the actor's workspaces."""
        actor = self.world.actor
        return actor is None or actor.sees(self.plan.workspace)

    # Noting changes, and undoing them.

    def open(self) -> Delta:
        if self._changes is None:
            plan = self.plan
            if plan.key in self.world.locked:
                raise Locked
            before = replace(plan, ledger=replace(plan.ledger, counts=plan.ledger.counts.copy()))
            self._changes = Delta(self, before, self.now)
            self.world.opened.append(self)
        return self._changes

    def close(self) -> Delta | None:
        """End the step. Returns its changes, if there are any."""
        changes, self._changes, plan = self.open(), None, self.plan
        if not (changes.events or changes.tasks or changes.attempts or changes.plan_spec or changes.plan != plan):
            return None
        plan.version, plan.running = plan.version + 1, len(self.live)
        changes.size, changes.revision = len(self.tasks), plan.revision
        return changes

    def undo(self, changes: Delta) -> None:
        self._forget_pending()
        for n, above in changes.linked:
            self._join(n, above, -1)
        for n, above in changes.unlinked:
            self._join(n, above, 1)
        for task in changes.tasks.values():
            self._put(task)
        while len(self.tasks) > changes.plan.ledger.size:
            self._unlist(self.tasks[-1])
            del self.ids[self.tasks.pop().id], self.down[-1], self.up[-1], self._statuses[-1]
        self.set_plan(changes.plan)
        for key, attempt in changes.attempts.items():
            self._put_attempt(key, attempt)
        for n, spec in changes.specs.items():
            del self.specs[n]
            self.specs |= {n: spec} if spec else {}
        self.plan_spec = changes.plan_spec or self.plan_spec

    def _touch(self, task: Task) -> None:
        changes = self._changes or self.open()
        if task.n not in changes.tasks and task.n < changes.plan.ledger.size:
            changes.tasks[task.n] = copy(task)
            self.world.weigh(len(changes.tasks))

    def emit(self, kind: str, task: Task | None = None, data: dict[str, Any] | None = None) -> None:
        actor = self.world.actor
        self.open().events.append(Event(kind, task.id if task else None, actor.name if actor else None, data))
        self.plan.ledger.events += 1

    # Taking in stored rows.

    def set_plan(self, plan: Plan) -> None:
        """Replace the plan's row, or with that same row, take in a change of its workspace."""
        moves, self.plan = plan is self.plan or plan.workspace != self.plan.workspace, plan
        if moves:
            for task in self.tasks:
                task.claims = None
            self._lanes = None
            for attempt in [each for chain in self.live.values() for each in chain]:
                self._put_attempt((attempt.task, attempt.serial), attempt)  # now of the new workspace's share

    def load(self, tasks: Iterable[Task], attempts: Iterable[Attempt]) -> None:
        """Add or replace these tasks, which come in plan order. `attempts` are their live ones."""
        for task in tasks:
            task.rank = rank_of(task, self.plan)
            if task.n < len(self.tasks):
                for attempt in list(self.live.get(task.n, ())):
                    self._put_attempt((task.n, attempt.serial), None)
                self._put(task)
            else:
                self._append(task)
        for attempt in attempts:
            self._put_attempt((attempt.task, attempt.serial), attempt)

    def load_edges(self, n: int, prerequisites: Collection[int]) -> None:
        for above in list(self.up[n]):
            self._join(n, above, -1)
        for above in prerequisites:
            self._join(n, above, 1)

    # The indexes.

    def _append(self, task: Task) -> None:
        self.tasks.append(task)
        self.ids[task.id] = task
        self.down.append({})
        self.up.append({})
        self._statuses.append(_CODES[task.status])
        self._list(task)

    def _put(self, task: Task) -> None:
        old = self.tasks[task.n]
        self._unlist(old)
        task.unmet, task.dead = old.unmet, old.dead
        self.tasks[task.n] = self.ids[task.id] = task
        self._recount(task, old.counts_as, task.counts_as)
        self._list(task)

    def _list(self, task: Task) -> None:
        if task.due_at:
            insort(self.world.deadlines, (task.due_at, self.plan.key, task.n))
        if task.status == "ready" and self._lanes is not None:
            task.lane = first_lane(task)
            insort(self._lanes.setdefault(task.lane, []), task.rank)

    def _unlist(self, task: Task) -> None:
        if task.due_at:
            deadlines = self.world.deadlines
            del deadlines[bisect_left(deadlines, (task.due_at, self.plan.key, task.n))]
        if task.status == "ready" and self._lanes is not None:
            ranks = self._lanes[task.lane]
            del ranks[bisect_left(ranks, task.rank)]
            if not ranks:
                del self._lanes[task.lane]

    def _recount(self, task: Task, old: Status, new: Status) -> bool:
        """Bring its dependents' counts into line with what a task now counts as. Returns whether they changed."""
        self._statuses[task.n] = _CODES[task.status]
        unmet, dead = (old == "succeeded") - (new == "succeeded"), (new in DEAD) - (old in DEAD)
        for n in self.down[task.n] if unmet or dead else ():
            self.tasks[n].unmet += unmet
            self.tasks[n].dead += dead
        return bool(unmet or dead)

    def _join(self, n: int, above: int, sign: int) -> None:
        if sign > 0:
            self.up[n][above] = self.down[above][n] = None
        else:
            del self.up[n][above], self.down[above][n]
        if (status := self.tasks[above].counts_as) != "succeeded":
            self.tasks[n].unmet += sign
            self.tasks[n].dead += sign * (status in DEAD)

    def _put_attempt(self, key: AttemptKey, attempt: Attempt | None) -> None:
        n, serial = key
        chain = self.live.pop(n, [])
        others = [each for each in chain if each.serial != serial]
        for old in chain:
            if old.serial == serial:
                self.world.held.give_back((self.plan.key, n, serial))
                self.world.freed.update(self.plan.resources, [f"{AGENT}{old.agent}"])
        self.ended.pop(key, None)
        if attempt and attempt.ending:
            self.ended[key] = attempt
        elif attempt:
            insort(others, attempt, key=lambda each: each.serial)
            self.hold(attempt)
        if others:
            self.live[n] = others

    def hold(self, attempt: Attempt) -> None:
        """Add what a live attempt takes to the holdings."""
        task, plan, since = self.tasks[attempt.task], self.plan, attempt.started_at.timestamp()
        own = attempt.delegated is None
        takes = self.claims(task).takes if attempt.delegated is None else tuple(attempt.delegated["takes"].items())
        if attempt.agent:
            takes += ((AGENT + attempt.agent, int(own)),)
        holder = Holder(plan.id, task.id, 1, holdings.expected_end(task.terms, plan, since), since)
        self.world.held.take((plan.key, task.n, attempt.serial), holder, plan.workspace, own, takes)

    @property
    def lanes(self) -> dict[Lane, list[Rank]]:
        """The ranks of the ready tasks, in order. A rank ends with its task's `n`."""
        if self._lanes is None:
            self._lanes = {}
            for task in sorted(self.having("ready"), key=lambda task: task.rank):
                task.lane = first_lane(task)
                self._lanes.setdefault(task.lane, []).append(task.rank)
        return self._lanes

    def add_needs(self, needs: Iterable[tuple[Task, str]]) -> None:
        """Move each of these ready tasks to the lane that also has its need."""
        left = set()
        for task, need in needs:
            if task.status == "ready" and task.lane.offered and need not in task.lane.needs:
                left.add(task.lane)
                task.lane = task.lane._replace(needs=task.lane.needs | {need})
                insort(self.lanes.setdefault(task.lane, []), task.rank)
                last = task.rank
        for lane in left:
            ranks = self.lanes[lane]
            end = bisect_left(ranks, last) + 1
            ranks[:end] = [rank for rank in ranks[:end] if self.tasks[rank[3]].lane == lane]
            if not ranks:
                del self.lanes[lane]
            self.world.unreviewed.add(self)

    # Changes to tasks.

    def create(self, spec: Spec, terms: Terms) -> Task:
        self.open()
        task, ledger = Task(spec.n, spec.id, terms, rank=(0, 0, 0, spec.n)), self.plan.ledger
        ledger.size += 1
        ledger.counts["blocked"] = ledger.counts.get("blocked", 0) + 1
        ledger.grown_at = self.now.timestamp()
        self._append(task)
        self.set_spec(spec)
        self.unsure.add(task.n)
        if not self.stale_all:
            self.stale.add(task.n)
        return task

    def set_spec(self, spec: Spec) -> None:
        self.open().specs.setdefault(spec.n, self.specs.get(spec.n))
        self.specs[spec.n] = spec
        size = len(msgspec.json.encode((spec.title, spec.description, spec.meta, spec.notes)))
        self.record(self.tasks[spec.n], text_bytes=size)

    def set_plan_spec(self, spec: PlanSpec) -> None:
        changes = self.open()
        changes.plan_spec = changes.plan_spec or self.plan_spec or PlanSpec()
        self.plan_spec = spec
        self.plan.ledger.text_bytes = sum(
            len(msgspec.json.encode(text)) for text in (spec.title, spec.description) if text
        )

    def record(self, task: Task, **fields: Any) -> None:
        """Change these fields of a task's `Tally`. They must not be those that its lane depends on."""
        self._touch(task)
        task.tally = replace(task.tally, **fields)

    def _set(self, task: Task, field: str, value: object) -> None:
        self._touch(task)
        self._unlist(task)
        setattr(task, field, value)
        self._list(task)

    def set_terms(self, task: Task, terms: Terms) -> None:
        status, old = task.status, task.counts_as
        self._set(task, "terms", terms)
        self._pass_on(task, status, old)
        task.claims = None
        self.unsure.add(task.n)
        self.stale.add(task.n)

    def set_approved(self, task: Task, approved: bool) -> None:
        self._set(task, "tally", replace(task.tally, approved=approved, ready_at=self.now.timestamp()))
        self.unsure.add(task.n)

    def set_question(self, task: Task, question: str | None, *, review: bool = False) -> None:
        self._set(task, "tally", replace(task.tally, question=question, review=review, ready_at=self.now.timestamp()))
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
            self.record(task, rejected=rejected)
            self.plan.ledger.rejected += 1 if rejected else -1

    def set_status(self, task: Task, status: Status) -> None:
        """Only for `lifecycle.move`, which also keeps the events."""
        before, old = task.status, task.counts_as
        self._set(task, "status", status)
        counts = self.plan.ledger.counts
        counts[before] -= 1
        counts[status] = counts.get(status, 0) + 1
        self._pass_on(task, before, old)

    def _pass_on(self, task: Task, status: Status, old: Status) -> None:
        """Follow a change of what a task counts as. Before it, the task had `status` and counted as `old`."""
        n, new = task.n, task.counts_as
        if status != old or task.status != new:
            self.plan.ledger.failures_allowed += (task.status != new) - (status != old)
        if (old in FINISHED) != (new in FINISHED):
            self.record(task, flips=(*task.tally.flips, self.now), delayed_by=None)
            if task.due_at:
                self._set(task, "due_at", None)
            # With every prerequisite succeeded, no unfinished task's chain runs through this one.
            if task.unmet:
                self.stale_above.add(n)
            if old in FINISHED:
                self.stale.add(n)
            task.claims = None
        if self._recount(task, old, new):
            self.status_changes.append((n, old == "succeeded"))

    def set_due(self, task: Task, at: datetime | None, delayed_by: str | None = None) -> None:
        """Set when a task's lease or back-off ends. `delayed_by` is the cause of a back-off."""
        if at != task.due_at:
            self._set(task, "due_at", at)
        if delayed_by != task.tally.delayed_by:
            self.record(task, delayed_by=delayed_by)

    def set_measures(self, task: Task, measures: Measures) -> None:
        """Give a task its measures and the rank that follows from them."""
        if measures != task.measures:
            self._touch(task)
            task.measures = measures
        if (rank := rank_of(task, self.plan)) != task.rank:
            self._set(task, "rank", rank)

    def rank_afresh(self) -> None:
        self.stale_all = True
        self._lanes = None  # sorting them once is cheaper than moving every task

    def recheck(self, tasks: Iterable[Task]) -> None:
        self.unsure.update(task.n for task in tasks)

    # Changes to edges.

    def link(self, task: Task, above: Task, reason: str | None) -> None:
        self.open().linked[task.n, above.n] = reason
        self._edge_changed(task, above, 1, reason)
        if task.tally.late_ok and not above.met:
            self.record(task, late_ok=False)

    def unlink(self, task: Task, above: Task, reason: str | None) -> None:
        changes = self.open()
        if (task.n, above.n) in changes.linked:
            del changes.linked[task.n, above.n]
        else:
            changes.unlinked[task.n, above.n] = reason
        self._edge_changed(task, above, -1, reason)

    def _edge_changed(self, task: Task, above: Task, sign: int, reason: str | None) -> None:
        self._join(task.n, above.n, sign)
        self.plan.ledger.edges += sign
        if not self.creating:
            self.unsure.add(task.n)
            self.stale.add(above.n)
            self.emit("edge.added" if sign > 0 else "edge.revoked", task, {"depends_on": above.id, "reason": reason})
            self.world.weigh(len(self.open().events) // 4)

    # Changes to attempts.

    def begin(self, attempt: Attempt) -> None:
        self.open().attempts[attempt.task, attempt.serial] = None
        self._put_attempt((attempt.task, attempt.serial), attempt)

    def update(self, attempt: Attempt, **fields: Any) -> None:
        before, key = self.open().attempts, (attempt.task, attempt.serial)
        if key not in before:
            before[key] = copy(attempt)
        for name, value in fields.items():
            setattr(attempt, name, value)

    def end(self, attempt: Attempt, ending: Ending) -> None:
        """End a live attempt, which gives back what it holds."""
        self.update(attempt, ending=ending, ended_at=self.now)
        self._put_attempt((attempt.task, attempt.serial), attempt)

    # Reading.

    def claims(self, task: Task) -> Claims:
        return holdings.claims(task, self.plan.workspace)

    def find(self, task_id: str) -> Task:
        if task_id not in self.ids:
            advice = f"GET /plans/{self.plan.id}/tasks lists them."
            raise Problem("task_not_found", f"Plan {self.plan.id!r} has no task {task_id!r}.", advice=advice)
        return self.ids[task_id]

    def names(self, numbers: Iterable[int]) -> list[str]:
        """The ids of these tasks, in plan order."""
        return [self.tasks[n].id for n in sorted(numbers)]

    def everything(self) -> list[Task]:
        """Every task in plan order, for a pass over the whole plan."""
        self.world.weigh(self.plan.bulk)
        return self.tasks

    def having(self, status: Status, most: int | None = None, start: int = 0) -> list[Task]:
        """The first tasks of a status in plan order, from `start` on."""
        found: list[Task] = []
        while len(found) != most and (start := self._statuses.find(_CODES[status], start) + 1):
            found.append(self.tasks[start - 1])
        return found

    def ready(self, after: Rank | None = None) -> Iterator[Task]:
        """The ready tasks by rank."""
        tails = (islice(ranks, bisect_left(ranks, after) if after else 0, None) for ranks in self.lanes.values())
        return (self.tasks[rank[3]] for rank in merge(*tails) if rank != after)

    def staged(self) -> Iterator[Task]:
        """The tasks that have a `stage`."""
        lanes = (ranks for lane, ranks in self.lanes.items() if lane.needs & {"awaiting_answer", ACCEPTED})
        return (task for ranks in lanes for rank in ranks if (task := self.tasks[rank[3]]).stage)

    @property
    def offering(self) -> bool:
        """Whether it has ready tasks that wait for no person and no time, and no rule stops the whole plan."""
        return any(lane.offered for lane in self.lanes) and not self.plan.stops(len(self.live))

    def reach(self, start: Iterable[int], through: Collection[Status], *, up: bool) -> set[int]:
        """The tasks above or below `start`, passing only through those that count as one of these statuses."""
        edges, found, queue = self.up if up else self.down, set[int](), list(start)
        for node in queue:  # grows as it goes
            fresh = [n for n in edges[node] if n not in found]
            found.update(fresh)
            queue += [n for n in fresh if self.tasks[n].counts_as in through]
        return found

    def started_on(self, task: Task) -> Task | None:
        """A dependent that runs, or has run, on what this task gave. It looks through milestones."""
        seen, queue = {task.n}, [task.n]
        for node in queue:  # grows as it goes
            for below in map(self.tasks.__getitem__, self.down[node]):
                if below.n not in seen and (below.met or below.status == "running"):
                    if not below.terms.milestone:
                        return below
                    seen.add(below.n)
                    queue.append(below.n)
        return None

    def waiting_for(self, task: Task, most: int) -> int:
        """How many tasks wait for this one, directly or not. It stops counting at `most`."""
        found, queue = {task.n}, [task.n]
        for node in queue:  # grows as it goes
            for n in islice(self.down[node], most):
                if n not in found and self.tasks[n].status in ("blocked", "stranded"):
                    found.add(n)
                    queue.append(n)
            if len(found) > most:
                return most
        return len(found) - 1

    # Reading what stays in the database. Each of these may raise `Unread`.

    def need_specs(self, tasks: Iterable[Task]) -> None:
        if missing := [task.n for task in tasks if task.n not in self.specs]:
            self.world.weigh(len(missing))
            raise Unread(self, specs=missing)

    def spec(self, task: Task) -> Spec:
        self.need_specs([task])
        return self.specs[task.n]

    def own_spec(self) -> PlanSpec:
        if self.plan_spec is None:
            raise Unread(self)
        return self.plan_spec

    def open_question(self, task: Task) -> str | None:
        """The whole text of the question that the task waits with."""
        note = self.spec(task).last_question if task.tally.question else None
        return note.text if note else task.tally.question

    def attempt(self, n: int, serial: int) -> Attempt | None:
        for attempt in self.live.get(n, ()):
            if attempt.serial == serial:
                return attempt
        if n >= len(self.tasks) or not 0 < serial <= self.tasks[n].tally.serial:
            return None
        if (n, serial) not in self.ended:
            raise Unread(self, attempts=[(n, serial)])
        return self.ended[n, serial]

    def need_attempts(self, keys: Iterable[AttemptKey]) -> None:
        """Ask for many at once, since each `Unread` costs a read."""
        missing: list[AttemptKey] = []
        for key in keys:
            try:
                self.attempt(*key)
            except Unread:
                missing.append(key)
        if missing:
            raise Unread(self, attempts=missing)

    def current(self, task: Task) -> Attempt | None:
        """The task's newest attempt that is not delegated."""
        return self.attempt(task.n, task.tally.current)
