"""What is stored of a plan's past, and the plan as it was then: today's state, with its events undone one at a time."""

from bisect import bisect
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from longpole.core import limits
from longpole.core.explain.past_rounds import Round
from longpole.core.model import STATUS_AFTER, Agent, Control, Ending, Event, Status, Stop, Tally, Task
from longpole.core.scheduling import rules
from longpole.core.scheduling.scene import Ask, Scene
from longpole.core.state.board import Board
from longpole.core.state.holdings import POOL, Held, Holder

_CONTROL_AFTER: dict[str, Control] = {"plan.active": "active", "plan.paused": "paused", "plan.draining": "draining"}
_CLAIM_FIELDS = frozenset({"uses", "reads", "writes"})
_UNFINISHED: tuple[Status, ...] = ("running", "ready", "failed", "stranded", "blocked")
PAUSED = "paused\t"  # before a pool's held name, it names the pause of that pool
FAILED_ENDINGS: tuple[Ending, ...] = ("failed", "expired", "reclaimed")


class PastAttempt(Struct, frozen=True, gc=False):
    task: int
    number: int
    parent: int | None
    agent: str | None
    started_at: datetime
    ended_at: datetime | None
    ending: Ending | None
    tokens: int | None
    cost: float | None


class Holding(NamedTuple):
    """What another plan's attempt, or a delegated one, had. The plan's own events do not show it."""

    holder: Holder
    takes: Sequence[tuple[str, int]]
    start: datetime
    end: datetime | None
    worker: Agent | None = None  # if it had a worker that asked all plans, this one included


class PoolPause(NamedTuple):
    pool: str
    by: Holder
    start: datetime
    until: datetime


class PlanHistory(NamedTuple):
    """All in order of time. `rounds` need only hold those that passed over a task, and `pools` are today's."""

    events: Sequence[tuple[datetime, Event]]
    rounds: Sequence[tuple[datetime, Round]]
    attempts: Sequence[PastAttempt]
    holds: Sequence[Holding]
    pools: Mapping[str, int]
    rates: Mapping[str, float] = {}  # `per_seconds`, by held name
    pauses: Sequence[PoolPause] = ()
    visible: Container[str] | None = None  # the ids of the plans that the reader may see; None for all


def wasted(attempt: PastAttempt, task: Task) -> bool:
    """Whether it failed, or its success was later undone. A released attempt's work may be carried on."""
    if attempt.ending == "succeeded" and attempt.parent is None:
        return task.status != "succeeded" or attempt.number < task.tally.attempts
    return attempt.ending in FAILED_ENDINGS


class Standing(Struct, frozen=True, gc=False):
    """A task between two changes of its status, which is None before it was added."""

    status: Status | None = "blocked"
    attempt: int = 0  # the number of its latest
    late: bool = False  # its lease had expired, but that attempt was still at work and went on to succeed
    since: datetime | None = None


class _Controls(Struct, frozen=True):
    control: Control
    budget_spent: bool


class Rewind:
    """`undo` takes the events from the last to the first. The board is left unchanged."""

    def __init__(self, board: Board, history: PlanHistory) -> None:
        self.board, self._events, self._rates = board, history.events, history.rates
        self.plan = replace(board.plan)
        self.up = [dict(above) for above in board.up]
        self.standing = [Standing()] * len(board.tasks)
        # Unlike a dict, an OrderedDict finds its first key at once after many deletions.
        self.unfinished: dict[Status | None, OrderedDict[int, None]] = {each: OrderedDict() for each in _UNFINISHED}
        self.holders: defaultdict[str, dict[Holder, None]] = defaultdict(dict)
        self.held = Held()
        # A pool that has been deleted is taken to have had room. Only the rounds can tell otherwise.
        self.held.capacity = {POOL + name: history.pools.get(name, limits.EXACT) for name in self.plan.pools}
        self.scene = Scene(self.plan, self.held, Ask(1), board.now)
        tasks = board.tasks
        self.gated = {task.n for task in tasks if task.gated}
        self.asking = {task.n for task in tasks if task.tally.question}
        self.backoffs = {task.n: task.due_at for task in tasks if task.due_at and task.status != "running"}
        self.edited: set[int] = set()  # tasks whose pools or paths were changed later; the old ones are not stored
        self.defaults_edited = False
        self._approvals: Counter[int] = Counter()  # those not yet undone
        self._before: dict[int, Standing | _Controls] = {}  # by an event's position
        latest = self._read_forwards()
        for task in tasks:
            self._set(task, Standing(task.status, latest[task.n].attempt, since=latest[task.n].since))

    def _read_forwards(self) -> list[Standing]:
        """Note what each event replaced, which the event itself does not say."""
        ids, standing = self.board.ids, list(self.standing)
        first = next(filter(None, (_control_after(event) for _, event in self._events)), None)
        controls = _Controls("draft" if first == "active" else "active" if first else self.plan.control, False)
        for position, (at, event) in enumerate(self._events):
            data = event.data or {}
            if status := STATUS_AFTER.get(event.type):
                task = ids[event.task or ""]
                was = standing[task.n]
                if status == "succeeded" and was.status != "running" and was.attempt and not data:
                    was = replace(was, late=not task.terms.milestone)
                self._before[position] = was
                standing[task.n] = Standing(status, data.get("attempt", was.attempt), since=at)
            elif event.type == "task.approved":
                self._approvals[ids[event.task or ""].n] += 1
            elif event.type.startswith("plan."):
                self._before[position] = controls
                spent = controls.budget_spent and "token_budget" not in data.get("fields", ())
                spent |= event.type == "plan.budget_exhausted"
                spent |= event.type == "plan.needs_person" and data["reason"] == "budget_exhausted"
                controls = _Controls(_control_after(event) or controls.control, spent)
        return standing

    def undo(self, position: int) -> None:
        at, event = self._events[position]
        before, data = self._before.pop(position, None), event.data or {}
        if isinstance(before, _Controls):
            self.plan.control, self.plan.token_budget = before.control, 0 if before.budget_spent else None
            if "max_running" in data.get("fields", ()):
                self.plan.max_running = None  # the old value is not stored, but rounds say when it held tasks back
            self.defaults_edited |= "defaults" in data.get("fields", ())
        elif event.task is not None:
            task = self.board.ids[event.task]
            if before or event.type == "task.added":
                self._set(task, before or Standing(None))
            self._undo_waits(task, event.type, data, at)

    def _undo_waits(self, task: Task, kind: str, data: dict[str, Any], at: datetime) -> None:
        n = task.n
        match kind:
            case "task.dispatched":
                self.gated.discard(n)
                self.asking.discard(n)
                self.backoffs.pop(n, None)
            case "task.approved" | "task.rejected":
                self.gated.add(n)
                self._approvals[n] -= kind == "task.approved"
            case "task.answered" | "task.accepted":
                self.asking.add(n)
            case "task.backoff_ended":
                self.backoffs[n] = datetime.fromisoformat(data["until"]) if "until" in data else at
            case "edge.added":
                self.up[n].pop(self.board.ids[data["depends_on"]].n, None)
            case "edge.revoked":
                self.up[n][self.board.ids[data["depends_on"]].n] = None
            case "task.updated":
                # An edit can repeat what a running task holds, but cannot change it.
                if not _CLAIM_FIELDS.isdisjoint(data["fields"]) and self.standing[n].status != "running":
                    self.edited.add(n)
                if "needs_approval" in data["fields"]:
                    self.gated ^= {n}
        if kind in ("task.updated", "edge.added", "edge.revoked") and self._approvals[n]:
            self.gated.discard(n)  # it had been approved, and such an edit is what withdraws an approval

    def _set(self, task: Task, standing: Standing) -> None:
        if standing.status == "failed" and task.terms.allow_failure:  # nothing waited for its retry
            standing = replace(standing, status="succeeded")
        old, new = self.standing[task.n].status, standing.status
        self.standing[task.n] = standing
        if old in self.unfinished:
            self.unfinished[old].pop(task.n, None)
        if new in self.unfinished:
            self.unfinished[new][task.n] = None
        if (old == "running") != (new == "running") and task.n not in self.edited:
            claims, capacity = self.board.claims(task), self.held.capacity
            for name, _ in claims.pools if old == "running" else ():
                # It started here, so the pool had room for all that it then held, even if it has since been cut.
                capacity[name] = max(capacity.get(name, 0), self.scene.units[name])
            takes = (each for each in claims.takes if each[0] not in self._rates)  # `spans` covers rates
            self.hold(Holder(self.plan.id, task.id), takes, holding=new == "running")

    def hold(self, holder: Holder, takes: Iterable[tuple[str, int]], *, holding: bool) -> None:
        units = self.scene.units
        for name, amount in takes:
            units[name] += amount if holding else -amount
            if holding:
                self.holders[name][holder] = None
            else:
                self.holders[name].pop(holder, None)

    def claims_known(self, task: Task) -> bool:
        return task.n not in self.edited and not (self.defaults_edited and (self.plan.pools or self.plan.has_paths))

    def held_back(self, task: Task, at: datetime) -> Sequence[tuple[Stop | rules.Hold, str]]:
        """The codes of the rules that held back a ready task, each with the name that was held, if any.

        Which agents asked is not in the events, so the rules about agents are left out.
        """
        terms = replace(task.terms, requires=(), assignee=None, needs_approval=task.n in self.gated)
        if not self.claims_known(task):
            terms = replace(terms, uses={}, reads=(), writes=())
        tally = Tally(question="?" if task.n in self.asking else None)
        then = Task(task.n, task.id, terms, "ready", due_at=self.backoffs.get(task.n), tally=tally)
        self.scene.now = at
        stops = self.plan.stops(len(self.unfinished["running"]))
        found: list[tuple[Stop | rules.Hold, str]] = [(code, "") for code in stops]
        found += [(each.code, each.name) for each in rules.holdbacks(then, self.scene)]
        return found + [("pool_full", name) for pool in terms.uses if self.scene.units[name := PAUSED + POOL + pool]]


def spans(board: Board, history: PlanHistory) -> Iterator[Holding]:
    """What was held, and for how long. Units of a rate are held for its `per_seconds`, however long the attempt ran."""
    holds, starts = list(history.holds), defaultdict[str, list[datetime]](list)
    for each in history.attempts if board.plan.pools else ():
        if each.parent is None and each.ending != "done_elsewhere":
            task = board.tasks[each.task]
            rates = [taken for taken in board.claims(task).pools if taken[0] in history.rates]
            holds += [Holding(Holder(board.plan.id, task.id), rates, each.started_at, each.started_at)] * bool(rates)
            for name, _ in board.claims(task).pools:
                starts[name].append(each.started_at)
    for hold in holds:
        for name, units in hold.takes:
            starts[name].append(hold.start)
            if seconds := history.rates.get(name):
                yield Holding(hold.holder, [(name, units)], hold.start, hold.start + timedelta(seconds=seconds))
        if (rest := [taken for taken in hold.takes if taken[0] not in history.rates]) or hold.worker:
            yield hold._replace(takes=rest)
    for times in starts.values():
        times.sort()
    for pause in history.pauses:  # nothing records that an admin ended one, but a task that started shows it
        times = starts[POOL + pause.pool]
        end = min([pause.until, *times[(later := bisect(times, pause.start)) : later + 1]])
        yield Holding(pause.by, [(PAUSED + POOL + pause.pool, 1)], pause.start, end)


def _control_after(event: Event) -> Control | None:
    """What a person set. A plan that becomes active by itself sends the same event, but without a `reason`."""
    return _CONTROL_AFTER.get(event.type) if "reason" in (event.data or ()) else None
