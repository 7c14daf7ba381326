"""What the dashboard reads beyond the rest of the API."""

from datetime import datetime
from typing import Literal, NotRequired

from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from longpole.core import limits
from longpole.core.model import Stage, State, Status
from longpole.core.permissions import Verb
from longpole.schemas.fields import NO_CONTROL, Body, Id, Name
from longpole.schemas.plans import PlanItem


class Allowed(TypedDict):
    verbs: list[Verb]


class Markdown(Body):
    text: str = Field(max_length=20_000)


class Element(TypedDict):
    """An HTML element. `href` is a link's, and `value` a list item's number."""

    tag: str
    children: list["Element | str"]
    href: NotRequired[str]
    value: NotRequired[str]


class PlanCard(PlanItem):
    """`needs` counts its tasks that have failed, or wait for an approval or an answer."""

    needs: int


class PlanFilter(BaseModel):
    q: str = Field("", max_length=200, pattern=NO_CONTROL, description="Words that its id or title must hold.")
    state: list[State] = []
    workspace: Name | None = None
    sort: Literal["pressing", "newest", "oldest", "id", "cost"] = "pressing"
    skip: int = Field(0, ge=0, le=1_000_000_000)
    most: int = Field(50, ge=1, le=limits.PAGE)


class Overview(TypedDict):
    """`total` counts the plans that match, and `states` all plans of the chosen workspace.

    `waiting` counts, by pool, the ready tasks for which it has no room, in plans that could otherwise start one.
    """

    plans: list[PlanCard]
    total: int
    states: dict[State, int]
    workspaces: list[str]
    waiting: dict[str, int]


class Label(TypedDict):
    id: str
    title: str
    status: Status
    stage: Stage | None


class Labels(TypedDict):
    """`more` says that further tasks match."""

    tasks: list[Label]
    more: bool


class DrawingOptions(BaseModel):
    around: Id | None = Field(None, description="A task that must be drawn. Default: one where the work is.")
    fold: bool = Field(False, description="Draw each group as one box, unless it is `open` or holds `around`.")
    open: list[Id] = Field([], max_length=300)
    finished: bool = Field(True, description="If false, a crowded drawing leaves out finished work.")
    chains: bool = Field(False, description="Mark the longest chain in a neighbourhood. This reads the whole graph.")


class DrawnTask(Label):
    """`x` and `y` are its top left corner. `more_above` and `more_below` say that some of its edges are not drawn.

    Where it stands for a folded group, `folded` counts the group's tasks, and `status` is their most pressing one.
    `needs` counts the ready tasks in the box that wait for an approval or an answer.
    """

    x: float
    y: float
    milestone: bool
    folded: dict[Status, int] | None
    needs: int
    on_longest_chain: bool
    more_above: bool
    more_below: bool


class DrawnGroup(TypedDict):
    """An open group, `inside` these others. `frame` is its x, y, width and height, or null in a rough drawing."""

    id: str
    title: str
    inside: list[str]
    counts: dict[Status, int]
    frame: tuple[float, float, float, float] | None


class DrawnEdge(TypedDict):
    """`path` is SVG path data, from the prerequisite to the task."""

    task: str
    depends_on: str
    path: str
    on_longest_chain: bool


class Drawing(TypedDict):
    """`around` is null unless this is a neighbourhood. `left_out` counts the tasks that are in no box.

    `rough` says that Graphviz gave up, and tasks stand in rows.
    """

    around: str | None
    left_out: int
    rough: bool
    width: float
    height: float
    task_width: float
    task_height: float
    title_lines: int
    tasks: list[DrawnTask]
    groups: list[DrawnGroup]
    edges: list[DrawnEdge]


class Span(TypedDict):
    """One attempt. `status` is `running`, an outcome, `expired`, `reclaimed` or `abandoned`."""

    task: str
    title: str
    attempt: int
    delegated: bool
    agent: str | None
    status: str
    stage: Stage | None
    started_at: datetime
    ended_at: datetime | None


class Timeline(TypedDict):
    """Oldest first. `partial` says that earlier attempts may be left out."""

    now: datetime
    attempts: list[Span]
    partial: bool


class LiveAttempt(TypedDict):
    """`registered` is about its agent. `silent_seconds` have passed since its start or its last heartbeat.

    `progress` and `tokens` are as its heartbeats last gave them.
    """

    plan: str
    task: str
    title: str
    delegated: bool
    agent: str | None
    registered: bool
    elapsed_seconds: float
    silent_seconds: float
    progress: str | None
    progress_age_seconds: float | None
    tokens: int | None


class Running(TypedDict):
    """`more` says that further attempts are live."""

    attempts: list[LiveAttempt]
    more: bool
