"""Why each task was or was not chosen."""

from datetime import datetime
from typing import NotRequired

from typing_extensions import TypedDict

from longpole.core.explain.explanation import Explained
from longpole.core.explain.reasons import Reason
from longpole.core.model import Policy, State, Status
from longpole.schemas.paging import Page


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
