"""What the dashboard reads beyond the rest of the API."""

from datetime import datetime

from typing_extensions import TypedDict

from longpole.core.explain.reasons import Reason
from longpole.core.model import Status


class Match(TypedDict):
    id: str
    title: str
    status: Status


class Matches(TypedDict):
    """`more` says that further tasks match."""

    tasks: list[Match]
    more: bool


class DrawnTask(Match):
    """`x` and `y` are its top left corner. `more_above` and `more_below` say that some of its edges are not drawn."""

    x: float
    y: float
    milestone: bool
    on_longest_chain: bool
    more_above: bool
    more_below: bool


class DrawnEdge(TypedDict):
    """`path` is SVG path data, from the prerequisite to the task."""

    task: str
    depends_on: str
    path: str
    on_longest_chain: bool


class Drawing(TypedDict):
    """`around` is null where the whole plan is drawn. `rough` says that Graphviz gave up, and tasks stand in rows."""

    around: str | None
    rough: bool
    width: float
    height: float
    task_width: float
    task_height: float
    tasks: list[DrawnTask]
    edges: list[DrawnEdge]


class Span(TypedDict):
    """One attempt. `status` is `running`, an outcome, `expired`, `reclaimed` or `abandoned`."""

    task: str
    title: str
    attempt: int
    delegated: bool
    agent: str | None
    status: str
    started_at: datetime
    ended_at: datetime | None


class Timeline(TypedDict):
    """Oldest first. `partial` says that earlier attempts may be left out."""

    now: datetime
    attempts: list[Span]
    partial: bool


class LiveAttempt(TypedDict):
    """`registered` is about its agent. `silent_seconds` have passed since its start or its last heartbeat."""

    plan: str
    task: str
    delegated: bool
    agent: str | None
    registered: bool
    elapsed_seconds: float
    silent_seconds: float


class Running(TypedDict):
    """`more` says that further attempts are live."""

    attempts: list[LiveAttempt]
    more: bool


class Need(TypedDict):
    """`task` is null where the reason holds for the whole plan."""

    task: str | None
    title: str
    reason: Reason


class Attention(TypedDict):
    """One entry for each remedy. `more` says that there may be others."""

    needs: list[Need]
    more: bool
