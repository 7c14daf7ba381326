"""The work that is left of a plan, and possible futures for it: how long each task may yet take."""

from bisect import bisect
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import exp, log, pow, sqrt
from statistics import NormalDist, fmean
from typing import NamedTuple

from longpole.core.execution.attempts import backoff_seconds
from longpole.core.forecast.learning import Belief
from longpole.core.forecast.simulate import Meter, Model, positions_by, simulate

NORMAL = NormalDist()
_MOST_FAILURES = 20  # of one task in one future
_MISHAP = 8  # imagined successes, divided by the failures seen: a first failure says little about the rate
_TAIL = 0.7  # how far beyond the longest sample a duration may lie, in spreads
_LOOKS, _LOOKS_A_TASK = 3_000_000, 50  # together, the most that one simulation may cost


class Failures(NamedTuple):
    """The plan's attempts so far, and the mean seconds of each sort."""

    failed: int = 0
    succeeded: int = 0
    failed_seconds: float = 0
    succeeded_seconds: float = 0

    def rate(self, deviation: float) -> float:
        """The chance that an attempt fails, this many standard errors above what was seen."""
        if not self.failed:
            return 0
        succeeded = self.succeeded + max(_MISHAP / self.failed, 1)
        odds = self.failed / succeeded * exp(deviation * sqrt(1 / (self.failed + 1) + 1 / (succeeded + 1)))
        return odds / (1 + odds)


@dataclass(frozen=True, slots=True)
class Remaining:
    model: Model
    beliefs: Sequence[Belief]
    elapsed: Mapping[int, float] = field(default_factory=dict)  # for how long each running task has run
    failures: Failures = field(default_factory=Failures)
    fifo: bool = False

    def positions(self) -> list[int]:
        ranks = [task.rank for task in self.model.sources]
        return [int(rank[0]) for rank in ranks] if self.fifo else positions_by(ranks)

    def typical(self) -> list[float]:
        """The usual seconds left of each task, if nothing fails."""
        return [max(b.median - self.elapsed.get(n, 0), b.median / 10) for n, b in enumerate(self.beliefs)]

    def lengths(self, futures: Sequence[Sequence[float]]) -> tuple[list[float], float]:
        """How long each future takes, and what it cost to simulate them, in the looks of a `Meter`.

        Raises OverBudget for a plan in which very many tasks wait for very many different things.
        """
        looks = len(futures) * (_LOOKS + _LOOKS_A_TASK * len(self.model.tasks))
        meter, positions = Meter(looks), self.positions()
        found = [max(simulate(self.model, positions, seconds, meter, fifo=self.fifo)) for seconds in futures]
        return found, looks - meter.left

    def _failed_share(self) -> float:
        """The length of a failed attempt, as a part of a successful one's.

        One that hung for hours says little of the next, so a long one counts in full only once there are several.
        """
        usual = self.failures.succeeded_seconds or fmean([b.median for b in self.beliefs if b.median] or [1])
        share, weight = self.failures.failed_seconds / usual, self.failures.failed**2
        return min(share, pow(share, weight / (weight + 3)))

    def futures(self, count: int, noise: Callable[[], float], *, backoffs: bool = False) -> list[list[float]]:
        """The seconds left of each task in `count` futures. Together they cover each task's range evenly.

        A simulated task keeps its slot from its first attempt to its last. So count `backoffs` only where
        slots are to spare: elsewhere another task would use that time.
        """

        def evenly() -> list[float]:
            return sorted(((at + noise()) / count for at in range(count)), key=lambda _: noise())

        # Order the futures by the error that most tasks share, so that every n-th one is a fair sample of them.
        families = [name for name, _ in Counter(b.family for b in self.beliefs if b.median).most_common()]
        rising = [(at + 0.5) / count for at in range(count)]
        errors = {name: list(map(_normal, evenly() if at else rising)) for at, name in enumerate(families)}
        rates, failed_share = [self.failures.rate(_normal(each)) for each in evenly()], self._failed_share()
        by_task = []
        for n, belief in enumerate(self.beliefs):
            if not belief.median:
                by_task.append([0.0] * count)
                continue
            centres = [belief.median * exp(belief.doubt * error) for error in errors[belief.family]]
            if spent := self.elapsed.get(n):
                seconds = [_rest(belief, centre, spent, each) for centre, each in zip(centres, evenly(), strict=True)]
            else:
                seconds = [c * exp(_deviation(belief, each)) for c, each in zip(centres, evenly(), strict=True)]
            for at, each in enumerate(evenly() if self.failures.failed else ()):
                if times := min(int(log(max(each, 1e-9)) / log(rates[at])), _MOST_FAILURES):
                    seconds[at] += times * failed_share * centres[at] + backoffs * self._backoff(n, times)
            by_task.append(seconds)
        return [list(future) for future in zip(*by_task, strict=True)]

    def _backoff(self, n: int, times: int) -> float:
        """Once its retries are spent a task waits for a person, which no forecast counts."""
        task = self.model.sources[n]
        failures = range(task.tally.failures + 1, min(task.tally.failures + times, task.terms.retries) + 1)
        return sum(backoff_seconds(task.terms, failure) for failure in failures)


def _normal(quantile: float) -> float:
    return NORMAL.inv_cdf(min(max(quantile, 1e-9), 1 - 1e-9))


def _deviation(belief: Belief, quantile: float) -> float:
    """How far from the median a duration lies at this quantile, as a logarithm."""
    if not (seen := belief.seen):
        return belief.spread * _normal(quantile)
    # Samples cut the range into one more part than there are of them. The two ends lie beyond all that was seen.
    at, part = divmod(quantile * (len(seen) + 1), 1)
    if 1 <= at < len(seen):
        return seen[int(at) - 1] + part * (seen[int(at)] - seen[int(at) - 1])
    beyond = _TAIL * belief.spread * part
    return seen[-1] + beyond if at else seen[0] - beyond


def _rest(belief: Belief, centre: float, spent: float, quantile: float) -> float:
    """What is left of a running task, which is known to take longer than it has so far."""
    past, seen = log(spent / centre), belief.seen
    low = bisect(seen, past) / (len(seen) + 1) if seen else NORMAL.cdf(past / belief.spread)
    total = centre * exp(_deviation(belief, low + (1 - low) * quantile))
    return total - spent if total > spent else spent * belief.spread * quantile
