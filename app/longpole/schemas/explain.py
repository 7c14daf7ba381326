"""Why each task was or was not chosen, and what waits for a person."""

from datetime import datetime
from typing import NotRequired

from typing_extensions import TypedDict

from longpole.core.explain.explanation import Explained
from longpole.core.explain.reasons import Reason
from longpole.core.model import Policy, State, Status
from longpole.schemas.fields import Page


class LongestChains(TypedDict):
    length: int
    total: int
    total_is_exact: bool
    shown: list[list[str]]


class Searched(TypedDict):
    message: str
    saving_seconds: float


class Explanation(Page):
    """`asked_at` is when a worker last asked for work, to within 10 seconds."""

    plan: str
    state: State
    policy: Policy
    summary: str
    asked_at: datetime | None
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


class InboxItem(TypedDict):
    """`task` is null where the reason holds for the whole plan, and `title` is then the plan's.

    `attempt` is the number of the task's latest attempt. `holds_up` counts the tasks that wait for it.
    A task that needs approval has a `digest`, to send with `approve`.
    """

    plan: str
    task: str | None
    title: str
    attempt: int | None
    digest: NotRequired[str]
    holds_up: int
    reason: Reason


class Inbox(Page):
    """`more` says that there may be further items than `total`, which show once these are settled."""

    items: list[InboxItem]
    more: bool
