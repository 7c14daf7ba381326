"""Plans, tasks and attempts, as they are stored. Inside its plan a task is known by `n`, its position in plan order."""

from datetime import datetime
from typing import Any, Literal, NamedTuple

from msgspec import Struct, field

from longpole.core import wording

Status = Literal["blocked", "ready", "running", "succeeded", "failed", "skipped", "stranded"]
Control = Literal["draft", "active", "paused", "draining", "cancelled"]
State = Literal["draft", "active", "paused", "draining", "cancelled", "succeeded", "stuck"]
Policy = Literal["remaining_chain", "longest_chain", "most_dependents", "simplest_first", "fifo"]
Assignment = Literal["round_robin", "least_busy", "capability_match", "dependency_first", "composite"]
Ending = Literal["succeeded", "failed", "released", "expired", "reclaimed", "abandoned", "done_elsewhere"]
NoteKind = Literal["question", "review", "answer", "accepted", "retry", "reopen", "approval"]
# What people call a ready task that has been before them, and the attempt that brought it there.
Stage = Literal["asks", "answered", "in_review", "sent_back", "accepted"]
Role = Literal["viewer", "worker", "planner", "admin"]
# Lowest goes first: negated priority, the policy's two measures, plan order.
Rank = tuple[float, float, float, int]
Stop = Literal["plan_not_active", "budget_exhausted", "plan_at_capacity"]

STATUSES: tuple[Status, ...] = ("blocked", "ready", "running", "succeeded", "failed", "skipped", "stranded")
EVENTS: dict[Status, str] = {status: f"task.{status}" for status in STATUSES} | {"running": "task.dispatched"}
STATUS_AFTER = {kind: status for status, kind in EVENTS.items()}
ROLES: tuple[Role, ...] = ("viewer", "worker", "planner", "admin")
FINISHED = frozenset({"succeeded", "skipped"})
UNMET = frozenset(STATUSES) - {"succeeded"}
# A plan in one of these states does nothing more by itself.
AT_REST = frozenset({"succeeded", "cancelled", "stuck"})
# These follow from the prerequisites alone.
WAITING = frozenset({"blocked", "ready", "stranded"})
# These strand their dependents.
DEAD = frozenset({"failed", "skipped", "stranded"})
# How often a task that waits for a pool or a path may be overtaken by others of its plan and priority. A pool that
# stands idle costs time, and most waits end by themselves: with 0, the plans of bench/order.py take up to 5% longer.
PATIENCE = 4
CANCELLED = "the plan was cancelled"  # the `Tally.note` of the tasks that this skips


class Actor(Struct, frozen=True):
    """Who makes a request: a token's name, role and limits."""

    name: str
    role: Role
    workspaces: tuple[str, ...] | None = None  # those in which it has the role; None for all
    max_priority: int | None = None  # the highest that it may give a plan
    plan: str | None = None  # the one plan that it is limited to

    def sees(self, workspace: str) -> bool:
        return self.workspaces is None or workspace in self.workspaces

    def may(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)


class Terms(Struct, frozen=True, omit_defaults=True, gc=False):
    """The fields of a task that scheduling reads, with the plan's defaults filled in."""

    priority: int = 0
    estimate_seconds: float | None = None
    complexity: float | None = None
    kind: str | None = None
    uses: dict[str, int] = {}
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    assignee: str | None = None
    needs_approval: bool = False
    retries: int = 0
    retry_delay_seconds: float = 10.0
    lease_seconds: float = 3600.0
    timeout_seconds: float | None = None
    allow_failure: bool = False
    milestone: bool = False
    group: str | None = None


class Measures(Struct, frozen=True, array_like=True, gc=False):
    """What ranks a task. They are worked out from the tasks that wait for it."""

    height: int = 0  # the longest path from here, finished tasks included, so always above its dependents'
    chain: int = 0  # unfinished tasks on the longest path from here
    weight: float = 0.0  # the heaviest such path, by size
    priority: int = 0  # its own, or that of unfinished work that waits for it
    # Only a pass over the whole plan sets these two, so that a small edit stays small.
    follows: float = 0.0  # the tasks downstream, where one with two prerequisites counts half for each
    score: float = 0.0  # the policy's measure, or what the order search adds to `weight`


class Agent(Struct, frozen=True, omit_defaults=True):
    """One who takes tasks. One that is not registered has no cap."""

    name: str | None
    capabilities: tuple[str, ...] = ()
    description: str = ""
    max_running: int | None = None


class Tally(Struct, frozen=True, omit_defaults=True, gc=False):
    """What has happened to a task. `Board.record` changes it."""

    serial: int = 0  # of its newest attempt, delegated ones included
    current: int = 0  # serial of its newest attempt that is not delegated
    attempts: int = 0
    failures: int = 0
    expiries: int = 0
    releases: int = 0  # how many in a row gave no wait, question or `wait_for`
    edits: int = 0  # made while it needed approval; `permissions.digest` is made from this
    late_ok: bool = False  # its last lease expired, and a success of that attempt would still be accepted
    approved: bool = False
    rejected: bool = False
    stopping: bool = False  # skipped while running
    note: str | None = None  # why it was skipped
    left_file: bool = False  # it was skipped because it left the plan's file
    delayed_by: str | None = None  # why it is backing off
    runner: Agent | None = None  # who runs it now, with the capabilities that it asked with
    question: str | None = None  # the start of its open question; the whole of it is among its notes
    review: bool = False  # that question asks to accept finished work
    accepted: bool = False  # its last note is an acceptance
    merge_due: bool = False  # and no attempt has started since, so none has found that the work no longer merges
    need: str | None = None  # the code of the reason for which it waits for a person
    cost: float = 0  # dollars, over all its attempts
    ready_in: int = 0  # the plan's version when it last became ready
    ready_at: float = 0  # since when it has waited only for its turn, in seconds since the epoch
    patience: int = PATIENCE  # how many more times it may be overtaken before its place is kept
    flips: tuple[datetime, ...] = ()  # the times at which it finished, was reopened, finished again...
    # The sizes of what stays in the database, as JSON, so that a reply can be kept within its limit before it is read.
    text_bytes: int = 0
    output_bytes: int = 0  # of the current attempt
    error_bytes: int = 0  # of the last one that had an error


class Claims(NamedTuple):
    """What a task needs of the things that plans share, by their names in the holdings."""

    pools: tuple[tuple[str, int], ...] = ()  # names and units
    clashes: tuple[str, ...] = ()  # path locks that nobody may be holding
    takes: tuple[tuple[str, int], ...] = ()  # all that it holds while it runs

    @property
    def names(self) -> list[str]:
        """Those on which its start depends."""
        return [*(name for name, _ in self.pools), *self.clashes]


class Task(Struct, array_like=True, gc=False):
    n: int
    id: str
    terms: Terms
    status: Status = "blocked"
    due_at: datetime | None = None  # when its first lease or its back-off ends
    measures: Measures = Measures()
    tally: Tally = Tally()
    # The rest is not stored.
    unmet: int = 0  # prerequisites that are not `met`
    dead: int = 0  # those of them that are failed, skipped or stranded
    rank: Rank = (0, 0, 0, 0)
    lane: Any = None  # while it is ready, a `lanes.Lane`
    claims: Claims | None = None  # once they have been needed

    @property
    def gated(self) -> bool:
        return self.terms.needs_approval and not self.tally.approved

    @property
    def counts_as(self) -> Status:
        """Its status to its dependents and its plan, for which an allowed failure is as good as a success."""
        return "succeeded" if self.status == "failed" and self.terms.allow_failure else self.status

    @property
    def met(self) -> bool:
        return self.counts_as == "succeeded"

    @property
    def finished(self) -> bool:
        return self.counts_as in FINISHED

    def timed_out(self, attempt: "Attempt", at: datetime) -> bool:
        seconds = self.terms.timeout_seconds
        return seconds is not None and (at - attempt.started_at).total_seconds() >= seconds

    def why_stop(self, attempt: "Attempt", now: datetime) -> str | None:
        """Why the running attempt, and all that it delegated, should stop."""
        if self.tally.stopping:
            return CANCELLED if self.tally.note == CANCELLED else "the task was skipped"
        if self.timed_out(attempt, now):
            return f"it timed out after {wording.duration(self.terms.timeout_seconds or 0)}"
        return None

    @property
    def stage(self) -> Stage | None:
        if self.status != "ready":
            return None
        if self.tally.question:
            return "in_review" if self.tally.review else "asks"
        return "accepted" if self.tally.merge_due else None


class TaskNote(Struct, frozen=True, gc=False):
    """Something that an agent asked or a person said, which later attempts are told."""

    kind: NoteKind
    text: str
    by: str | None
    at: datetime


class Spec(Struct, gc=False):
    """What was said of a task. Kept apart from the row that changes on every transition."""

    n: int
    id: str
    created_at: datetime
    title: str = ""
    description: str = ""
    meta: str | None = None  # its metadata, as JSON text
    given: dict[str, Any] = {}  # the terms that it states itself
    notes: tuple[TaskNote, ...] = ()  # oldest first

    @property
    def last_question(self) -> TaskNote | None:
        return next((note for note in reversed(self.notes) if note.kind in ("question", "review")), None)


class PlanSpec(Struct, frozen=True):
    """What a plan says in words. Kept apart from the row that every round rewrites."""

    title: str = ""
    description: str = ""
    defaults: dict[str, Any] = {}


class Attempt(Struct, omit_defaults=True, gc=False):
    plan: int
    task: int
    serial: int
    number: int
    started_at: datetime
    seen_at: datetime
    expires_at: datetime
    lease_seconds: float
    why: str
    agent: str | None = None
    actor: str | None = None
    parent: int | None = None  # serial of the attempt that delegated it
    delegated: dict[str, Any] | None = None  # the delegated task's id and title, and what it `takes`
    ended_at: datetime | None = None
    ending: Ending | None = None
    report: str | None = None  # digest of the outcome, to tell a repeat from a contradiction
    tokens: int | None = None
    tokens_so_far: bool | None = None  # `tokens` came with a heartbeat, and a report may still correct it
    cost: float | None = None
    progress: str | None = None
    progress_at: datetime | None = None  # when that text was first sent
    topic: str | None = None  # of a success: the kind or workspace whose forecasts learn from its duration
    # Writing None in these three keeps the stored text. Loading leaves `output` None, and cuts the other two short.
    output: str | None = None  # JSON text
    evidence: str | None = None  # JSON text
    error: str | None = None


class Pool(Struct, frozen=True):
    """With `per_seconds` it is a rate: units come back that long after they were taken, whenever their task ends."""

    name: str
    capacity: int
    per_seconds: float | None = None
    paused_until: datetime | None = None


class Spend(Struct, frozen=True, gc=False):
    """Units that were taken of a pool with a rate."""

    pool: str
    at: datetime
    units: int
    workspace: str


class Turn(Struct, frozen=True, gc=False):
    """How many tasks a workspace has started that use a pool. The row whose `pool` is "" counts all its tasks."""

    workspace: str
    pool: str
    count: int = 0
    last: int = 0  # the number of its last start among all starts
    asked_at: datetime | None = None  # of the last dispatch that named no plan; the workspace "" stands for all


class Sizing(Struct, frozen=True):
    """What a task weighs in a chain."""

    basis: Literal["estimate_seconds", "complexity", "count"] = "count"
    fill: float | None = None  # the median, where some task gives no value
    learned: dict[str, float] = {}  # seconds by class of task, standing in for missing estimates


class Search(Struct, frozen=True):
    """The simulated seconds to finish, in the plain chain order and in the order that was kept."""

    plain_seconds: float
    best_seconds: float
    simulations: int
    revision: int

    @property
    def saving(self) -> float:
        return self.plain_seconds - self.best_seconds


class Kept(Struct, frozen=True):
    """A place kept for a task that a worker is asking for. Times are in seconds since the epoch."""

    task: int
    since: float
    until: float
    agent: str | None  # who asked


class Ledger(Struct, omit_defaults=True):
    """A plan's counters and other bookkeeping, stored as one JSON column."""

    counts: dict[Status, int] = {}
    size: int = 0
    edges: int = 0
    rejected: int = 0
    failures_allowed: int = 0  # failed tasks that have `allow_failure`
    tokens: int = 0  # reported, and in flight
    cost: float = 0
    events: int = 0
    rounds: int = 0
    last_agent: str | None = field(default=None, name="turn")  # who got the last task; stored as "turn"
    sizing: Sizing = Sizing()
    search: Search | None = None
    cycle: tuple[str, ...] = ()  # only in a draft
    reshaped_in: int = 0  # the revision in which its graph last changed
    grown_at: float = 0  # when a task was last added, in seconds since the epoch
    resumed_at: float = 0  # when it last stopped being a draft or paused, in seconds since the epoch
    waiting_since: int = 0  # the `Queue.starts` at which it last started a task, or came to have a ready one
    text_bytes: int = 0  # of its title and description
    idle: dict[str, int] = {}  # the round of each distinct idle answer since the last event, by its digest
    asked_at: datetime | None = None
    reported_at: datetime | None = None  # when a worker last reported an outcome
    has_gates: bool = False  # whether any task has ever needed approval
    has_requirements: bool = False  # whether any task has ever needed a particular agent
    needs: int = 0  # tasks with a `Tally.need`
    halts: tuple[str, ...] = ()  # the codes of the reasons for which the whole plan waits for a person
    lacks: tuple[str, ...] = ()  # the pools and agents that have been announced as lacking since a task last started
    kept: tuple[Kept, ...] = ()  # oldest first


class Plan(Struct):
    key: int
    id: str
    created_at: datetime
    secret: str  # signs leases
    control: Control = "active"
    state: State = "active"
    policy: Policy = "remaining_chain"
    max_running: int | None = None
    priority: int = 0
    workspace: str = "default"
    token_budget: int | None = None
    revision: int = 1  # counts edits, for `if_revision`
    version: int = 0  # counts changes
    running: int = 0
    pools: tuple[str, ...] = ()  # every pool that a task has named
    has_paths: bool = False
    ledger: Ledger = field(default_factory=Ledger)

    def count(self, *statuses: Status) -> int:
        total = 0
        for status in statuses:  # called often, and `sum` would take three times as long
            total += self.ledger.counts.get(status, 0)
        return total

    @property
    def finished(self) -> bool:
        return self.state in ("succeeded", "cancelled")

    @property
    def bulk(self) -> int:
        """Roughly what a pass over the whole plan costs, in tasks."""
        return self.ledger.size + self.ledger.edges // 4

    @property
    def failures(self) -> int:
        """How many failed tasks keep it from succeeding."""
        return self.count("failed") - self.ledger.failures_allowed

    def stops(self, running: int) -> list[Stop]:
        """What holds back every task of the plan."""
        found: list[Stop] = []
        if self.control != "active":
            found.append("plan_not_active")
        if self.token_budget is not None and self.ledger.tokens >= self.token_budget:
            found.append("budget_exhausted")
        if self.max_running is not None and running >= self.max_running:
            found.append("plan_at_capacity")
        return found

    @property
    def resources(self) -> tuple[str, ...]:
        """What it may compete for with other plans: its pools, and the paths of its workspace."""
        return (*self.pools, f"/{self.workspace}") if self.has_paths else self.pools


class Event(Struct, omit_defaults=True, gc=False):
    type: str
    task: str | None = None
    actor: str | None = None
    data: dict[str, Any] | None = None
