"""The snapshot format: one plan with all that it has done."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NotRequired

from pydantic import AfterValidator, AwareDatetime, Field, Strict, with_config
from typing_extensions import TypedDict

from longpole.core import limits
from longpole.core.model import Ending, NoteKind, State, Status
from longpole.schemas.fields import (
    NO_NUL,
    STRICT,
    Body,
    Count,
    Dollars,
    Id,
    LeaseSeconds,
    Name,
    Seconds,
    Text,
    Title,
    Tokens,
    Value,
)
from longpole.schemas.imports import RefinedTask
from longpole.schemas.plans import PlanPatch, TaskFields, TaskIn

FORMAT, VERSION = "longpole-snapshot", 3


def _utc(at: datetime) -> datetime:
    if not 1970 < at.year < 9000:
        raise ValueError("The year is out of range")
    return at.astimezone(UTC)


Time = Annotated[AwareDatetime, Strict(False), AfterValidator(_utc)]
Serial = Annotated[int, Field(ge=1, le=100_000_000)]


@with_config(STRICT)
class SavedDelegation(TypedDict):
    id: Id
    title: Title


@with_config(STRICT)
class SavedAttempt(TypedDict):
    """`ending` is absent while it runs. `parent` is the `serial` of the attempt that delegated it."""

    serial: Serial
    number: Serial
    started_at: Time
    seen_at: Time
    expires_at: Time
    lease_seconds: Seconds
    why: Text
    agent: NotRequired[Id]
    actor: NotRequired[Name]
    parent: NotRequired[Serial]
    delegated: NotRequired[SavedDelegation]
    ended_at: NotRequired[Time]
    ending: NotRequired[Ending]
    tokens: NotRequired[Tokens]
    cost: NotRequired[Dollars]
    progress: NotRequired[Title]
    progress_at: NotRequired[Time]
    output: NotRequired[Value]
    evidence: NotRequired[Value]
    error: NotRequired[Text]


@with_config(STRICT)
class Progress(TypedDict, total=False):
    """`flips` are the times at which the task finished, was reopened, finished again..."""

    failures: Count
    expiries: Count
    approved: bool
    rejected: bool
    stopping: bool
    note: Title
    left_file: bool
    delayed_by: Title
    flips: list[Time]


@with_config(STRICT)
class SavedNote(TypedDict):
    kind: NoteKind
    text: Annotated[str, Field(max_length=limits.NOTE_CHARACTERS, pattern=NO_NUL)]
    by: Name | None
    at: Time


@with_config(STRICT)
class SavedTask(TaskFields):
    """`awaiting_answer` says that the last question among its `notes` is open."""

    id: Id
    status: Status
    created_at: Time
    not_before: NotRequired[Time]
    progress: NotRequired[Progress]
    notes: NotRequired[list[SavedNote]]
    awaiting_answer: NotRequired[bool]
    attempts: NotRequired[list[SavedAttempt]]


@with_config(STRICT)
class SavedEdge(TypedDict):
    task: Id
    depends_on: Id
    added_at: Time
    reason: NotRequired[Title]
    revoked_at: NotRequired[Time]
    revoke_reason: NotRequired[Title]


class SavedPlan(PlanPatch):
    id: Id
    state: State
    paused: bool = False
    tokens: Tokens = 0
    created_at: Time


class SavedRefinement(Body):
    answers: dict[Id, RefinedTask]
    titles: dict[Id, Title]
    gates: list[Id]


class SavedSource(Body):
    """What a plan's file said at its last import."""

    format: Name
    tag: Title | None = None
    only: Title | None = None
    title: Title | None = None
    description: Text | None = None
    settings: dict[str, Any] | None = None  # the plan's own fields, where the file states them
    implied: dict[Id, list[Id]] = {}  # by task, the prerequisites that only the order of the file gives
    doubts: list[str] = []
    tasks: list[TaskIn] = Field(max_length=limits.TASKS, fail_fast=True)
    refinement: SavedRefinement | None = None
    unrefined: dict[Id, TaskFields] = {}  # the file's values of the fields that the refinement can change


class Snapshot(Body):
    format: Literal["longpole-snapshot"]
    version: Literal[1, 2, 3]
    plan: SavedPlan
    pools: dict[Id, Count] = {}
    per_seconds: dict[Id, LeaseSeconds] = {}  # of the pools that are rates
    tasks: list[SavedTask] = Field(max_length=limits.TASKS, fail_fast=True)
    edges: list[SavedEdge] = Field([], fail_fast=True)
    source: SavedSource | None = None
