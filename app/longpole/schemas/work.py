"""Taking work and reporting on it."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field, SkipValidation
from typing_extensions import TypedDict

from longpole.core import limits
from longpole.core.dispatch.rounds import Idle
from longpole.core.model import Assignment, State
from longpole.core.problems import Code
from longpole.schemas.fields import (
    Body,
    Count,
    Dollars,
    Id,
    Lease,
    LeaseSeconds,
    Name,
    Names,
    Page,
    Seconds,
    Text,
    Tokens,
    example,
)
from longpole.schemas.plans import NewTask, Readied
from longpole.schemas.tasks import NoteView

AddedTasks = Annotated[list[NewTask], Field(max_length=limits.ADDED_TASKS, fail_fast=True)]


class Outcome(Body):
    model_config = example({"lease": "<from the dispatch>", "status": "succeeded", "output": {"pr": 12}})
    status: Literal["succeeded", "failed", "released", "done_elsewhere"]
    lease: Lease | None = Field(None, description="Needed for all but `done_elsewhere`.")
    output: Any = Field(None, description="Any JSON up to 256 KiB; dependents get it as an input.")
    error: str | None = Field(None, description="Up to 256 KiB; the next attempt gets it as `last_error`.")
    retryable: bool = Field(True, description="False makes a failure final.")
    retry_after_seconds: Seconds | None = Field(None, description="A delay. Without it, repeated releases back off.")
    pause_pools: bool = Field(False, description="With `released`: its pools give nothing until `retry_after_seconds`.")
    wait_for: Annotated[list[Id], Field(max_length=limits.PAGE)] | None = Field(
        None, description="With `released`: tasks that become its prerequisites."
    )
    # Checked with the outcome's sizes, so that a wrong task spoils no other outcome of a dispatch.
    add_tasks: SkipValidation[AddedTasks | None] = Field(
        None, description="With `succeeded`: tasks that are added with the success, or else it is refused."
    )
    evidence: Any = Field(None, description="Where the work is: text or any JSON. `done_elsewhere` needs it.")
    question: str | None = Field(None, description="With `released`: the task waits until a person answers this.")
    attempt: Count | None = Field(None, description="With `done_elsewhere`: refuse unless this is the latest one.")
    review: bool = Field(False, description="The `question` asks a person to accept finished work.")
    tokens: Tokens | None = Field(None, description="The attempt's total.")
    cost: Dollars | None = Field(None, description="In dollars.")


class Additions(Body):
    add_tasks: AddedTasks


class Weights(Body):
    fit: float = Field(0.7, ge=0, le=1_000)
    load: float = Field(0.3, ge=0, le=1_000)


class Dispatch(Body):
    model_config = example({"plan": "upload", "agent": "worker-1", "limit": 1})
    plan: Id | None = Field(None, description="Without it, any plan.")
    workspace: Name | None = Field(None, description="Only its plans.")
    limit: int = Field(1, ge=0, le=limits.DISPATCH, description="Most tasks wanted; 0 only reports.")
    slots: int | None = Field(
        None, ge=1, le=limits.TASKS, description="How many tasks this worker runs at once. Only forecasts read it."
    )
    agent: Id | None = Field(None, description="Who asks.")
    capabilities: Names | None = Field(None, description="Added to those of a registered agent.")
    agents: Annotated[list[Id], Field(max_length=limits.DISPATCH)] | None = Field(
        None, description="Registered agents to assign the tasks among."
    )
    assignment: Assignment = Field("dependency_first", description="How to choose among `agents`.")
    weights: Weights | None = Field(None, description="The `fit` and `load` of the assignment `composite`.")
    outcomes: Annotated[list[Outcome], Field(max_length=limits.DISPATCH)] | None = Field(
        None, description="Applied first, so that a worker needs one call a task."
    )
    wait_seconds: float = Field(0, ge=0, le=limits.WAIT_SECONDS, description="Waits for work, or the plan's end.")
    lease_seconds: LeaseSeconds | None = Field(None, description="In place of the task's.")
    dry_run: bool = Field(False, description="Decides, but changes nothing and gives no leases.")


class Heartbeat(Body):
    model_config = example({"lease": "<from the dispatch>"})
    lease: Lease
    lease_seconds: LeaseSeconds | None = Field(None, description="A new length for the lease.")
    progress: Text | None = Field(None, description="What it is doing, in one line.")
    tokens: Tokens | None = Field(None, description="The attempt's total so far.")
    evidence: Any = Field(None, description="Where the work is so far: text or any JSON.")


class Delegate(Body):
    model_config = example({"lease": "<the parent's>", "task": {"title": "Review it"}, "agent": "critic"})
    lease: Lease
    task: NewTask
    agent: Id | None = None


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
    timeout_seconds: NotRequired[float]
    why: str
    context: str
    inputs: dict[str, Any]
    failed_inputs: dict[str, str]
    inputs_omitted: NotRequired[list[str]]
    inputs_omitted_total: NotRequired[int]
    last_error: str | None
    notes: list[NoteView]
    metadata: dict[str, Any]
    kind: str | None
    uses: dict[str, int]
    reads: Sequence[str]
    writes: Sequence[str]


class Inputs(Page):
    """The outputs of a task's prerequisites, and the errors of those that failed as they were allowed to, by id."""

    inputs: dict[str, Any]
    failed_inputs: dict[str, str]


class Result(Page):
    """The outputs of the tasks that no work waits for, and the errors of all that failed, by id."""

    state: State
    outputs: dict[str, Any]
    failed: dict[str, str]


class Reported(Readied):
    """`status` is the task's now. `repeat` says that this same report had been accepted before.

    `timed_out` says that it came after the task's timeout, and so counted as a failure.
    """

    plan: str
    task: str
    status: str
    accepted: bool
    code: None
    repeat: bool
    timed_out: NotRequired[bool]


class RefusedOutcome(TypedDict):
    accepted: bool
    code: Code
    detail: str


class Dispatched(TypedDict):
    round: int | None
    tasks: list[Job]
    outcomes: list[Reported | RefusedOutcome]
    idle: NotRequired[Idle]


class Renewed(TypedDict):
    """With `stop`, stop working and then report. `why` says if it was skipped, was cancelled or timed out."""

    lease_expires_at: datetime
    stop: bool
    why: NotRequired[str]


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
