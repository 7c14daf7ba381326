"""What the service answers. A list of ids stops at 20; the `_total` beside it is the true count."""

from datetime import date, datetime
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from app.core.batches import Summary
from app.core.dispatching import Idle
from app.core.explaining import Explained
from app.core.model import Policy, Role, State, Status
from app.core.problems import Code
from app.core.reasons import Reason


class Page(TypedDict):
    total: int
    next_cursor: str | None


class PlanItem(TypedDict):
    id: str
    title: str
    state: State
    policy: Policy
    max_running: int | None
    priority: int
    workspace: str
    token_budget: int | None
    tokens: int
    counts: dict[Status, int]
    tasks_total: int
    edges_total: int
    revision: int
    last_seq: int
    created_at: datetime


class PlanView(PlanItem):
    description: str
    defaults: dict[str, Any]
    cycle: list[str] | None


class Note(TypedDict):
    """Something that an import inferred or dropped."""

    kind: str
    message: str
    ids: list[str]
    total: int


class Imported(PlanView):
    """`changed` is false when an update found nothing new."""

    format: str
    notes: list[Note]
    created: bool
    changed: bool


class Plans(Page):
    plans: list[PlanItem]


class TaskItem(TypedDict):
    id: str
    title: str
    status: Status
    group: str | None
    milestone: bool
    awaiting_approval: bool
    depends_on: list[str]
    depends_on_total: int
    attempts_total: int


class Tasks(Page):
    tasks: list[TaskItem]


class AttemptView(TypedDict):
    """`status` is `running`, an outcome, `expired`, `reclaimed` or `abandoned`."""

    attempt: int
    status: str
    agent: str | None
    why: str
    started_at: datetime
    last_seen_at: datetime
    lease_expires_at: datetime
    ended_at: datetime | None
    tokens: int | None
    error: str | None
    output: Any
    evidence: Any
    children: list["AttemptView"]
    id: NotRequired[str]
    title: NotRequired[str]


class TaskView(TaskItem):
    plan: str
    description: str
    metadata: dict[str, Any]
    priority: int
    estimate_seconds: float | None
    complexity: float | None
    kind: str | None
    uses: dict[str, int]
    reads: list[str]
    writes: list[str]
    requires: list[str]
    assignee: str | None
    needs_approval: bool
    approved: bool
    rejected: bool
    stopping: bool
    retries: int
    retry_delay_seconds: float
    lease_seconds: float
    created_at: datetime
    output: Any
    evidence: Any
    attempts: list[AttemptView]


class Readied(TypedDict):
    now_ready: list[str]
    now_ready_total: int


class Acted(TaskView, Readied):
    """The task after an action or an edit."""

    revision: int


class Retried(PlanView):
    retried: list[str]
    retried_total: int


class Changed(Readied):
    revision: int
    state: State
    counts: dict[Status, int]
    added: list[str]
    added_total: int
    dry_run: bool


class EdgeChanged(Readied):
    task: str
    depends_on: str
    message: str
    status: Status
    revision: int


class EdgeView(TypedDict):
    task: str
    depends_on: str
    reason: str | None
    added_at: datetime
    revoked: bool
    revoked_at: datetime | None
    revoke_reason: str | None


class Edges(Page):
    edges: list[EdgeView]


class Job(TypedDict):
    """A task handed to an agent, with all that is needed to do it. A dry run gives no lease."""

    plan: str
    id: str
    title: str
    description: str
    agent: str | None
    attempt: int
    lease: str | None
    lease_expires_at: datetime | None
    lease_seconds: float
    why: str
    context: str
    inputs: dict[str, Any]
    inputs_omitted: NotRequired[list[str]]
    inputs_omitted_total: NotRequired[int]
    last_error: str | None
    metadata: dict[str, Any]
    kind: str | None
    uses: dict[str, int]
    reads: tuple[str, ...]
    writes: tuple[str, ...]


class Reported(Readied):
    """`status` is the task's now. `repeat` says that this same report had been accepted before."""

    plan: str
    task: str
    status: str
    accepted: bool
    code: None
    repeat: bool


class Refused(TypedDict):
    accepted: bool
    code: Code
    detail: str


class Dispatched(TypedDict):
    round: int | None
    tasks: list[Job]
    outcomes: list[Reported | Refused]
    idle: NotRequired[Idle]


class Renewed(TypedDict):
    """`stop` means that the task was skipped: stop working, then report."""

    lease_expires_at: datetime
    stop: bool


class Delegated(TypedDict):
    """Report and heartbeat with this lease, at the parent task's path."""

    plan: str
    task: str
    id: str
    title: str
    description: str
    agent: str | None
    attempt: int
    depth: int
    lease: str
    lease_expires_at: datetime


class LongestChains(TypedDict):
    length: int
    total: int
    total_is_exact: bool
    shown: list[list[str]]


class Searched(TypedDict):
    message: str
    saving_seconds: float


class Explanation(Page):
    plan: str
    state: State
    policy: Policy
    summary: str
    counts: dict[Status, int]
    next: list[str]
    next_total: int
    reason_counts: dict[str, int]
    reason_counts_partial: bool
    longest_chains: LongestChains
    search: NotRequired[Searched]
    cycle: NotRequired[list[str]]
    tasks: list[Explained]


class Blocker(TypedDict):
    id: str
    status: Status
    reasons: list[Reason]


class TaskExplanation(Explained):
    plan: str
    root_blockers: list[Blocker]
    root_blockers_total: int


class PastExplanation(TypedDict):
    plan: str
    id: str
    round: int
    at: datetime
    status: Status | None
    chosen: bool
    reasons: list[Reason]


class PassedOver(TypedDict):
    id: str
    reasons: list[Reason]


class RoundView(TypedDict):
    round: int
    at: datetime
    request: dict[str, Any]
    picks: list[str]
    picks_total: int
    agents: list[str | None]
    limits: dict[str, int | None]
    reasons: list[Reason]
    passed_over: list[PassedOver]
    passed_over_is_complete: bool
    idle: str | None


class Rounds(Page):
    rounds: list[RoundView]


class EventView(TypedDict):
    seq: int
    type: str
    task: str | None
    at: datetime
    actor: str | None
    data: dict[str, Any]


class Events(Page):
    events: list[EventView]


class BatchesView(Page):
    """`first_batch` numbers the page's first batch from 1. A huge batch goes on in the next page."""

    first_batch: int
    batches: list[list[str]]
    summary: Summary


class DayView(TypedDict):
    date: date
    tz: str
    carried_over: list[str]
    added: list[str]
    finished: list[str]
    still_open: list[str]
    totals: dict[str, int]
    total: int
    next_cursor: str | None


class Optimized(TypedDict):
    """`changed` says that the order now differs from longest chain first."""

    message: str
    changed: bool
    saving_seconds: float
    expected_seconds: float | None
    simulations: int


class Bottleneck(TypedDict):
    """`name` is the pool or path. `tasks` are those of the chain, or some that need the pool or path."""

    kind: Literal["chain", "slots", "pool", "path"]
    name: str | None
    tasks: list[str]
    tasks_total: int
    message: str


class CurvePoint(TypedDict):
    slots: int
    p50_seconds: float


class Forecast(TypedDict):
    """Time to finish from now. The seconds are null where nothing is known of durations."""

    plan: str
    summary: str
    p50_seconds: float | None
    p90_seconds: float | None
    slots: int | None
    basis: str
    samples: int
    bottleneck: Bottleneck | None
    curve: list[CurvePoint]
    waiting_for_person: list[str]
    waiting_for_person_total: int


class PoolView(TypedDict):
    name: str
    capacity: int
    in_use: int


class Pools(Page):
    pools: list[PoolView]


class HeldTask(TypedDict):
    plan: str
    id: str
    attempt: int
    delegated: bool
    started_at: datetime
    lease_expires_at: datetime


class AgentView(TypedDict):
    name: str
    registered: bool
    capabilities: list[str]
    description: str
    max_running: int | None
    running: int
    tasks: list[HeldTask]


class Agents(Page):
    agents: list[AgentView]


class Identity(TypedDict):
    name: str
    role: Role


class ProblemView(TypedDict):
    """An error, as in RFC 9457."""

    type: str
    title: str
    status: int
    code: Code
    detail: str
    cycle: NotRequired[list[str]]
