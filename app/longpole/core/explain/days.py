"""A day's work, read off the times at which tasks were added, finished and reopened."""

from bisect import bisect_left
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from longpole.core.model import Task


class Day(NamedTuple):
    carried_over: list[Task]
    added: list[Task]
    finished: list[Task]
    still_open: list[Task]


def bounds(day: date, zone: tzinfo) -> tuple[datetime, datetime]:
    """Local midnight to local midnight, which is 23 or 25 hours when the clocks change."""
    return datetime.combine(day, time(), zone), datetime.combine(day + timedelta(days=1), time(), zone)


def day_of(tasks: Iterable[tuple[Task, datetime]], start: datetime, end: datetime) -> Day:
    """`tasks` come with the time at which each was added."""
    day = Day([], [], [], [])
    for task, added_at in tasks:
        if added_at >= end or task.terms.milestone:
            continue
        # A task is finished after an odd number of flips.
        before, after = bisect_left(task.tally.flips, start), bisect_left(task.tally.flips, end)
        if added_at >= start:
            day.added.append(task)
        elif before % 2 == 0:
            day.carried_over.append(task)
        if after % 2 == 0:
            day.still_open.append(task)
        elif after > before:
            day.finished.append(task)
    return day
