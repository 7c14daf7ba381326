"""What has happened in a plan, and its work by batch and by day."""

from datetime import date, datetime
from typing import Any

from typing_extensions import TypedDict

from longpole.core.explain.batches import Summary
from longpole.core.explain.reasons import Reason
from longpole.schemas.fields import Page


class PassedOver(TypedDict):
    id: str
    reasons: list[Reason]


class RoundView(TypedDict):
    round: int
    at: datetime
    request: dict[str, Any]
    picks: list[str]
    picks_total: int
    agents: list[str | None]
    limits: dict[str, int | None]
    reasons: list[Reason]
    passed_over: list[PassedOver]
    passed_over_is_complete: bool
    idle: str | None


class Rounds(Page):
    rounds: list[RoundView]


class EventView(TypedDict):
    seq: int
    type: str
    task: str | None
    at: datetime
    actor: str | None
    data: dict[str, Any]


class Events(Page):
    events: list[EventView]


class PlanEvent(EventView):
    """`position` orders it among the events of all plans, to be given as `after`."""

    plan: str
    position: str


class AllEvents(TypedDict):
    """`latest` is the position after all that has happened so far."""

    events: list[PlanEvent]
    next_cursor: str | None
    latest: str


class BatchesView(Page):
    """`first_batch` numbers the page's first batch from 1. A huge batch goes on in the next page."""

    first_batch: int
    batches: list[list[str]]
    summary: Summary


class DayView(TypedDict):
    date: date
    tz: str
    carried_over: list[str]
    added: list[str]
    finished: list[str]
    still_open: list[str]
    totals: dict[str, int]
    total: int
    next_cursor: str | None
