"""What finished attempts teach about how long tasks take."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import exp, log, sqrt
from statistics import fmean
from typing import Literal, NamedTuple

from msgspec import Struct

from longpole.core.model import Task, Terms
from longpole.core.state.lanes import USUAL_COMPLEXITY
from longpole.core.state.sizing import class_of, topic_of

OWN_PLAN = ""  # the topic of tasks that say nothing of their size: they learn only from their own plan
_ENOUGH = 3  # samples that make a class of its own
_MANY = 20  # samples that show how durations are distributed; with fewer, they are taken to be lognormal
USUAL_SPREAD, _SPREAD_WEIGHT = 0.4, 1  # the spread assumed at first, and how many samples it counts as
UNTESTED_DOUBT = 0.2  # how far a plan's estimates may all be off in one direction
_SHORTEST = 1e-3
_CLASSES_KEPT = 100  # learned durations are few, since every commit on the plan rewrites them


class Sample(Struct, frozen=True):
    seconds: float
    estimate_seconds: float | None
    complexity: float | None


class Belief(NamedTuple):
    """A task's duration as a distribution, on a logarithmic scale.

    `spread` is the deviation of one task around the median. `doubt` is that of the median itself, an error
    that all tasks of a `family` have in common. `seen` has the samples' own deviations in order, if there are many.
    """

    median: float
    spread: float
    doubt: float
    family: str
    basis: Literal["estimate", "corrected", "learned", "filled", "assumed"]
    seen: Sequence[float] = ()


class _Fit(NamedTuple):
    samples: int = 0
    median: float = 1
    spread: float = 0
    seen: Sequence[float] = ()

    def belief(self, times: float, family: str, basis: Literal["corrected", "learned"]) -> Belief:
        return Belief(self.median * times, self.spread, self.spread / sqrt(self.samples), family, basis, self.seen)


def _fit(logs: Sequence[float]) -> _Fit:
    mean = fmean(logs)
    squares = sum((value - mean) ** 2 for value in logs) + _SPREAD_WEIGHT * USUAL_SPREAD**2
    spread = sqrt(squares / (len(logs) - 1 + _SPREAD_WEIGHT))
    return _Fit(len(logs), exp(mean), spread, sorted(value - mean for value in logs) if len(logs) >= _MANY else ())


class Lessons:
    """Distributions fitted to the durations of finished attempts."""

    def __init__(self, samples: Mapping[str, Sequence[Sample]], workspace: str) -> None:
        self.samples, self._workspace = samples, workspace
        groups: defaultdict[tuple[str, float | str | None], list[float]] = defaultdict(list)
        for topic, found in samples.items():
            for sample in found:
                length = log(max(sample.seconds, _SHORTEST))
                groups[topic, sample.complexity].append(length)
                groups[topic, "per point"].append(length - log(sample.complexity or USUAL_COMPLEXITY))
                if sample.estimate_seconds:
                    groups[topic, "error"].append(length - log(sample.estimate_seconds))
        self._fits = defaultdict(_Fit, {key: _fit(logs) for key, logs in groups.items()})

    def belief(self, terms: Terms) -> Belief | None:
        topic = topic_of(terms, self._workspace) or OWN_PLAN
        if terms.estimate_seconds is not None:
            if (fit := self._fits[topic, "error"]).samples < _ENOUGH:
                return Belief(terms.estimate_seconds, USUAL_SPREAD, UNTESTED_DOUBT, "estimates", "estimate")
            return fit.belief(terms.estimate_seconds, f"{topic}\terror", "corrected")
        if (fit := self._fits[topic, terms.complexity]).samples >= _ENOUGH:
            return fit.belief(1, f"{topic}\t{terms.complexity}", "learned")
        if (fit := self._fits[topic, "per point"]).samples:
            return fit.belief(terms.complexity or USUAL_COMPLEXITY, topic, "learned")
        return None

    def seconds_for(self, wanted: Mapping[str, Terms]) -> dict[str, float]:
        """Seconds for the classes that `unestimated` gives, as the ranking will use them."""
        found: dict[str, float] = {}
        for name, terms in wanted.items():
            if len(found) < _CLASSES_KEPT and (belief := self.belief(terms)):
                # They are ranked against estimates, so scale them by the estimates' usual error.
                error = self._fits[topic_of(terms, self._workspace) or OWN_PLAN, "error"]
                found[name] = float(f"{belief.median / (error.median if error.samples >= _ENOUGH else 1):.3g}")
        return found


def unestimated(tasks: Iterable[Task]) -> dict[str, Terms]:
    """One example of each class of task for which a learned duration would stand in.

    Complexity alone ranks a plan well, so it becomes seconds only if the plan also has estimates or kinds.
    """
    work = [task.terms for task in tasks if not task.terms.milestone]
    if all(terms.estimate_seconds is None and terms.kind is None for terms in work):
        return {}
    return {class_of(t): t for t in work if t.estimate_seconds is None and (t.kind or t.complexity)}
