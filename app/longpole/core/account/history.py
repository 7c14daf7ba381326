"""What is stored of a plan's past, as the account reads it."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from longpole.core.explain.past_rounds import Round
from longpole.core.model import Ending, Event, Task
from longpole.core.state.holdings import Holder

FAILED_ENDINGS: tuple[Ending, ...] = ("failed", "expired", "reclaimed")


class PastAttempt(Struct, frozen=True, gc=False):
    task: int
    number: int
    parent: int | None
    agent: str | None
    started_at: datetime
    ended_at: datetime | None
    ending: Ending | None
    tokens: int | None
    cost: float | None


class Hold(NamedTuple):
    """Pool units or path locks that the plan's events do not show: another plan's, or a delegated attempt's."""

    holder: Holder
    takes: Sequence[tuple[str, int]]
    start: datetime
    end: datetime | None


class History(NamedTuple):
    """All in order of time. `rounds` need only hold those that passed over a task, and `pools` are today's."""

    events: Sequence[tuple[datetime, Event]]
    rounds: Sequence[tuple[datetime, Round]]
    attempts: Sequence[PastAttempt]
    holds: Sequence[Hold]
    pools: Mapping[str, int]


def wasted(attempt: PastAttempt, task: Task) -> bool:
    """Whether it failed, or its success was later undone. A released attempt's work may be carried on."""
    if attempt.ending == "succeeded" and attempt.parent is None:
        return task.status != "succeeded" or attempt.number < task.tally.attempts
    return attempt.ending in FAILED_ENDINGS
