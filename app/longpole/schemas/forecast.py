"""When a plan will finish, and the result of a search for a better order."""

from typing import Literal

from typing_extensions import TypedDict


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
    slots: int
    p50_seconds: float


class Forecast(TypedDict):
    """Time to finish from now. The seconds are null where nothing is known of durations.

    `saturated` says that more slots than the last of `curve` do not help. `caveats` say what the time leaves out.
    """

    plan: str
    summary: str
    p50_seconds: float | None
    p90_seconds: float | None
    slots: int | None
    basis: str
    samples: int
    bottleneck: Bottleneck | None
    curve: list[CurvePoint]
    saturated: bool
    caveats: list[str]
    waiting_for_person: list[str]
    waiting_for_person_total: int
