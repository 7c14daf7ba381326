"""Tasks and their attempts, as callers see them."""

from datetime import datetime
from typing import Any, NotRequired

from typing_extensions import TypedDict

from longpole.core.model import NoteKind, Stage, Status
from longpole.schemas.fields import Page
from longpole.schemas.plans import Readied


class TaskItem(TypedDict):
    """`stage` says that a ready task `asks`, is `in_review`, or is `accepted` and waits for a run."""

    id: str
    title: str
    status: Status
    stage: Stage | None
    group: str | None
    milestone: bool
    allow_failure: bool
    awaiting_approval: bool
    awaiting_answer: bool
    depends_on: list[str]
    depends_on_total: int
    attempts_total: int


class Tasks(Page):
    tasks: list[TaskItem]


class NoteView(TypedDict):
    """`by` is the agent that asked, or the name of the token that acted."""

    kind: NoteKind
    text: str
    by: str | None
    at: datetime


class AttemptView(TypedDict):
    """`status` is `running`, an outcome, `expired`, `reclaimed` or `abandoned`.

    One that ended with a question has a `stage`. One that only `merges` another's accepted work is no new try.
    """

    attempt: int
    status: str
    agent: str | None
    why: str
    started_at: datetime
    last_seen_at: datetime
    lease_expires_at: datetime
    ended_at: datetime | None
    tokens: int | None
    cost: float | None
    progress: str | None
    error: str | None
    output: Any
    evidence: Any
    children: list["AttemptView"]
    stage: NotRequired[Stage]
    merges: NotRequired[int]
    id: NotRequired[str]
    title: NotRequired[str]


class TaskView(TaskItem):
    """`question` is the open one, and `review` says that it asks to accept work. `progress` is for while it runs."""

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
    digest: str | None  # if it needs approval; send it with `approve`
    rejected: bool
    stopping: bool
    strands: bool
    retries: int
    retry_delay_seconds: float
    lease_seconds: float
    timeout_seconds: float | None
    created_at: datetime
    output: Any
    evidence: Any
    cost: float
    progress: str | None
    question: str | None
    review: bool
    notes: list[NoteView]
    attempts: list[AttemptView]


class Acted(TaskView, Readied):
    """The task after an action or an edit."""

    revision: int
