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
    Paths,
    Priority,
    Seconds,
    Text,
    Title,
    Tokens,
    Units,
    example,
)
from longpole.schemas.paging import Page


# Tasks are dicts, not models: a plan holds up to 200,000, and which keys were given matters.
@with_config(STRICT)
class Defaults(TypedDict, total=False):
    """How a task is scheduled. A null is the same as leaving the field out."""

    priority: Priority | None
    estimate_seconds: Seconds | None
    complexity: Annotated[float, Field(ge=1, le=10)] | None
    kind: Name | None
    uses: Annotated[dict[Id, Units], Field(max_length=100)] | None
    reads: Paths | None
    writes: Paths | None
    requires: Names | None
    assignee: Id | None
    needs_approval: bool | None
    retries: Count | None
    retry_delay_seconds: Seconds | None
    lease_seconds: LeaseSeconds | None
    timeout_seconds: Annotated[Seconds, Field(gt=0)] | None
    allow_failure: bool | None


@with_config(STRICT)
class TaskFields(Defaults, total=False):
    """What can be said of a task, and changed later."""

    title: Title | None
    description: Text | None
    metadata: Metadata | None
    group: Id | None
    milestone: bool | None
    depends_on: Ids | None


@with_config(STRICT)
class TaskIn(TaskFields, total=False):
    """A task of a new plan."""

    id: Required[Id]
    status: Literal["succeeded", "skipped"] | None


@with_config(STRICT)
class NewTask(TaskFields, total=False):
    """A task added to a plan. `needed_by` makes existing tasks wait for it."""

    id: Id | None
    status: Literal["succeeded", "skipped"] | None
    needed_by: Ids | None


@with_config(STRICT)
class TaskUpdate(TaskFields, total=False):
    """New values for one task. `depends_on` replaces its prerequisites."""

    id: Required[Id]


class PlanPatch(Body):
    title: Title | None = None
    description: Text | None = Field(None, description="Reaches every task as context.")
    policy: Policy = "remaining_chain"
    max_running: Count | None = None
    priority: Priority = 0
    workspace: Name = Field("default", description="Plans of one workspace share files.")
    token_budget: Tokens | None = None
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
    state: Literal["active", "draft"] = "active"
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
