"""When a plan will finish, and what would finish it sooner."""

from typing import Annotated, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from longpole.core import limits
from longpole.core.forecast.advice import Advised
from longpole.core.forecast.workers import SlotsFrom
from longpole.schemas.fields import Count, Id, example
from longpole.schemas.plans import Changes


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
    """`current` marks the point at which the plan's workers are."""

    slots: int
    p50_seconds: float
    current: NotRequired[bool]


class Forecast(TypedDict):
    """Time to finish from now. The seconds are null where nothing is known of durations.

    `workers` is how many tasks the plan's workers can run at once, and `slots` how many the forecast lets run.
    `saturated` says that more slots than the last of `curve` do not help. `caveats` say what the time leaves out.
    """

    plan: str
    summary: str
    p50_seconds: float | None
    p90_seconds: float | None
    slots: int | None
    slots_from: SlotsFrom
    workers: int | None
    basis: str
    samples: int
    bottleneck: Bottleneck | None
    curve: list[CurvePoint]
    saturated: bool
    caveats: list[str]
    waiting_for_person: list[str]
    waiting_for_person_total: int


class WhatIf(Changes):
    """The body of `POST /plans/{id}/changes`, or that body under `changes`, with other slots and pool sizes."""

    model_config = example({"revoke_edges": [{"task": "C", "depends_on": "B"}], "slots": 4})
    changes: Changes | None = None
    slots: int | None = Field(None, ge=1, le=limits.TASKS)
    pools: Annotated[dict[Id, Count], Field(max_length=limits.PAGE, description="Capacities, by name.")] = {}


class Advice(TypedDict):
    """The best steps first. `basis` says what their savings rest on. Unless `timed`, those only rank the steps."""

    plan: str
    summary: str
    slots: int | None
    basis: str
    advice: list[Advised]
    note: str
    timed: bool
