"""Plans, their edges and changes to them."""

from datetime import datetime
from typing import Annotated, Any, Literal, NotRequired, Required

from pydantic import ConfigDict, Field, with_config
from typing_extensions import TypedDict

from longpole.core import limits
from longpole.core.model import Policy, Stage, State, Status
from longpole.core.permissions import Verb
from longpole.schemas.fields import (
    STRICT,
    Body,
    Count,
    Id,
    Ids,
    LeaseSeconds,
    Metadata,
    Name,
    Names,
    NoteText,
    Page,
    Paths,
    Priority,
    Seconds,
    Text,
    Title,
    Tokens,
    Units,
    about,
    example,
)

Settled = Annotated[Literal["succeeded", "skipped"] | None, about("For work that is settled already.")]


# Tasks are dicts, not models: a plan holds up to 200,000, and which keys were given matters.
@with_config(STRICT)
class Defaults(TypedDict, total=False):
    """How a task is scheduled. A null is the same as leaving the field out."""

    priority: Annotated[Priority | None, about("Higher goes first.")]
    estimate_seconds: Annotated[Seconds | None, about("How long it should take.")]
    complexity: Annotated[Annotated[float, Field(ge=1, le=10)] | None, about("Its size, from 1 to 10.")]
    kind: Annotated[Name | None, about("The class under which its duration is learned.")]
    uses: Annotated[
        Annotated[dict[Id, Units], Field(max_length=100)] | None,
        about('The units of each pool that it takes: `{"opus": 1}`.'),
    ]
    reads: Annotated[Paths | None, about("Paths that no other task may write meanwhile.")]
    writes: Annotated[Paths | None, about("Paths that no other task may read or write meanwhile.")]
    requires: Annotated[Names | None, about("Capabilities that its agent must have.")]
    assignee: Annotated[Id | None, about("The one agent that may take it.")]
    needs_approval: Annotated[bool | None, about("It waits until an admin approves it.")]
    retries: Annotated[Count | None, about("Further tries after a failure.")]
    retry_delay_seconds: Annotated[Seconds | None, about("Before the first retry. It doubles for each further one.")]
    lease_seconds: Annotated[LeaseSeconds | None, about("How long an attempt lasts with no heartbeat.")]
    timeout_seconds: Annotated[
        Annotated[Seconds, Field(gt=0)] | None, about("An attempt that takes longer is told to stop, and fails.")
    ]
    allow_failure: Annotated[bool | None, about("If it fails for good, its dependents go on with its error.")]


@with_config(STRICT)
class TaskFields(Defaults, total=False):
    """What can be said of a task, and changed later."""

    title: Title | None
    description: Annotated[Text | None, about("All that an agent needs to do it.")]
    metadata: Annotated[Metadata | None, about("Any JSON object, for your own use.")]
    group: Annotated[Id | None, about("The task that it belongs to, whose text joins its `context`. It is no edge.")]
    milestone: Annotated[bool | None, about("It has no work, and is never dispatched.")]
    depends_on: Annotated[Ids | None, about("The ids of the tasks that it waits for.")]


@with_config(STRICT)
class TaskIn(TaskFields, total=False):
    """A task of a new plan."""

    id: Required[Id]
    status: Settled


@with_config(STRICT)
class NewTask(TaskFields, total=False):
    """A task added to a plan."""

    id: Id | None
    status: Settled
    needed_by: Annotated[Ids | None, about("When it is added: existing tasks that are to wait for it.")]


@with_config(STRICT)
class TaskUpdate(TaskFields, total=False):
    """New values for one task. `depends_on` replaces its prerequisites."""

    id: Required[Id]


class PlanPatch(Body):
    title: Title | None = None
    description: Text | None = Field(None, description="Reaches every task as context.")
    policy: Policy = Field("remaining_chain", description="How its ready tasks are ranked.")
    max_running: Count | None = Field(None, description="Most tasks at once.")
    priority: Priority = Field(0, description="Higher goes before other plans.")
    workspace: Name = Field("default", description="Plans of one workspace share files.")
    token_budget: Tokens | None = Field(None, description="Once it is spent, no task starts.")
    defaults: Defaults | None = Field(None, description="Values for the fields that a task leaves out.")


class PlanIn(PlanPatch):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "id": "upload",
                    "tasks": [
                        {"id": "A", "title": "Agree on the interface"},
                        {"id": "B", "depends_on": ["A"]},
                        {"id": "C", "depends_on": ["B"]},
                        {"id": "D", "depends_on": ["A"]},
                    ],
                }
            ]
        }
    )
    id: Id | None = None
    state: Literal["active", "draft"] = Field("active", description="A draft dispatches nothing.")
    tasks: list[TaskIn] = Field([], max_length=limits.TASKS, fail_fast=True)


@with_config(STRICT)
class EdgeIn(TypedDict):
    """`task` waits for `depends_on`."""

    task: Id
    depends_on: Id
    reason: NotRequired[Title | None]


class Because(Body):
    reason: Title | None = None


class Cancel(Because):
    interrupt: bool = Field(False, description="Also tell the running tasks to stop.")


class Seen(Body):
    """What the person who acts on a task saw. If any of it has changed since, the action is refused."""

    attempt: Count | None = Field(None, description="The number of its latest attempt; 0 if it has had none.")
    question: NoteText | None = Field(None, description="The whole text of its open question.")
    digest: Name | None = Field(None, description="The `digest` of a task that needs approval.")


class TaskAction(Because, Seen):
    pass


class Skipping(Because):
    bypass: bool = Field(False, description="Its dependents wait for its prerequisites instead.")


class Skip(Skipping, Seen):
    pass


class SkipTask(Skipping):
    id: Id


class Reopen(TaskAction):
    cascade: bool = Field(False, description="Also reopen the successes built on it.")


class Answer(Seen):
    model_config = example({"text": "Use the second one."})
    text: NoteText


def body_of(verb: Verb) -> type[Seen]:
    """The request of an action on a task."""
    special: dict[Verb, type[Seen]] = {"skip": Skip, "reopen": Reopen, "answer": Answer}
    return special.get(verb, TaskAction)


class Changes(Body):
    """Applied all or not at all, and judged on the end result."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "add_tasks": [{"id": "B1", "depends_on": ["A"], "needed_by": ["C"]}],
                    "skip_tasks": [{"id": "B", "bypass": True}],
                    "if_revision": 1,
                }
            ]
        }
    )
    add_tasks: list[NewTask] = Field([], max_length=limits.TASKS, fail_fast=True)
    update_tasks: list[TaskUpdate] = Field([], max_length=limits.TASKS, fail_fast=True)
    skip_tasks: list[Id | SkipTask] = Field([], max_length=limits.TASKS, fail_fast=True)
    add_edges: list[EdgeIn] = Field([], max_length=limits.EDGES, fail_fast=True)
    revoke_edges: list[EdgeIn] = Field([], max_length=limits.EDGES, fail_fast=True)
    dry_run: bool = False
    if_revision: Tokens | None = Field(None, description="Refuse if the plan's revision is another.")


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
    cost: float
    counts: dict[Status, int]
    failures_allowed: NotRequired[int]  # a reply stored by an earlier release has none
    tasks_total: int
    edges_total: int
    revision: int
    last_seq: int
    created_at: datetime
    stages: NotRequired[dict[Stage, int]]  # of those that are counted as ready


class PlanView(PlanItem):
    description: str
    defaults: dict[str, Any]
    cycle: list[str] | None


class Plans(Page):
    plans: list[PlanItem]


class Retried(PlanView):
    retried: list[str]
    retried_total: int


class Readied(TypedDict):
    now_ready: list[str]
    now_ready_total: int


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


class EdgeRevoked(EdgeChanged):
    """`also_freed_from` has the unfinished tasks that `task` waited for only through this edge, gates first."""

    also_freed_from: list[str]
    also_freed_from_total: int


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
