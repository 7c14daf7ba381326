"""What a plan's attempts add up to: time, tokens and cost, how many ran at once, and how good the estimates were."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from itertools import accumulate
from math import fsum
from statistics import fmean

from typing_extensions import TypedDict

from longpole.core.account.rewind import PastAttempt, wasted
from longpole.core.model import Task


class Spent(TypedDict):
    """`seconds` add up over attempts that ran side by side. `cost` is in dollars."""

    attempts: int
    seconds: float
    tokens: int
    cost: float


class Parallelism(TypedDict):
    """How many tasks ran at once. `mean` is over the time in which any ran."""

    mean: float
    peak: int


class Durations(TypedDict):
    """The mean seconds of the succeeded tasks of one kind and complexity, without their failed attempts.

    `ratio` is actual over estimated time. It and `estimated_seconds` are of the tasks that have an estimate.
    """

    kind: str | None
    complexity: float | None
    tasks: int
    actual_seconds: float
    estimated_seconds: float | None
    ratio: float | None


def _seconds(attempt: PastAttempt, now: datetime) -> float:
    return ((attempt.ended_at or now) - attempt.started_at).total_seconds()


def _own(attempts: Sequence[PastAttempt]) -> list[PastAttempt]:
    """Those that took a slot. A delegated one runs within its parent's time."""
    return [each for each in attempts if each.parent is None and each.ending != "done_elsewhere"]


def spent(attempts: Sequence[PastAttempt], now: datetime) -> Spent:
    own = _own(attempts)
    return Spent(
        attempts=len(own),
        seconds=round(fsum(_seconds(each, now) for each in own), 3),
        tokens=sum(each.tokens or 0 for each in attempts),
        cost=round(fsum(each.cost or 0 for each in attempts), 9),
    )


def failed(attempts: Sequence[PastAttempt], tasks: Sequence[Task]) -> list[PastAttempt]:
    """The wasted attempts, with those that they delegated."""
    lost = {(each.task, each.number) for each in _own(attempts) if wasted(each, tasks[each.task])}
    return [each for each in attempts if (each.task, each.number) in lost]


def parallelism(attempts: Sequence[PastAttempt], now: datetime) -> Parallelism:
    own = _own(attempts)
    steps = sorted([(each.started_at, 1) for each in own] + [(each.ended_at or now, -1) for each in own])
    counts = list(accumulate(step for _, step in steps))
    spans = zip(steps, steps[1:], counts, strict=False)
    busy = fsum((later - earlier).total_seconds() for (earlier, _), (later, _), count in spans if count > 0)
    mean = fsum(_seconds(each, now) for each in own) / busy if busy else 0
    return Parallelism(mean=round(mean, 2), peak=max([*counts, sum(not each.ending for each in own)]))


def durations(attempts: Sequence[PastAttempt], tasks: Sequence[Task], now: datetime) -> list[Durations]:
    """The largest groups first."""
    took: defaultdict[int, float] = defaultdict(float)
    done: defaultdict[tuple[str | None, float | None], list[Task]] = defaultdict(list)
    for attempt in _own(attempts):
        if not wasted(attempt, task := tasks[attempt.task]):
            took[task.n] += _seconds(attempt, now)
            if attempt.ending == "succeeded":
                done[task.terms.kind, task.terms.complexity].append(task)
    rows = []
    for (kind, complexity), group in sorted(done.items(), key=lambda item: -len(item[1])):
        estimates = {task.n: task.terms.estimate_seconds for task in group if task.terms.estimate_seconds}
        rows.append(
            Durations(
                kind=kind,
                complexity=complexity,
                tasks=len(group),
                actual_seconds=round(fmean(took[task.n] for task in group), 3),
                estimated_seconds=round(fmean(estimates.values()), 3) if estimates else None,
                ratio=round(fsum(took[n] for n in estimates) / fsum(estimates.values()), 3) if estimates else None,
            )
        )
    return rows
