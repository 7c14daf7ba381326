"""When a plan will finish: the simulator, run on durations drawn from what is known."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from math import exp, log, sqrt
from statistics import fmean, median, quantiles, stdev
from typing import Literal, NamedTuple

from longpole.core import wording
from longpole.core.forecast.learning import UNTESTED_DOUBT, USUAL_SPREAD, Belief, Lessons
from longpole.core.forecast.remaining import NORMAL, Remaining
from longpole.core.forecast.simulate import (
    Meter,
    Model,
    OverBudget,
    chains,
    exclusive,
    least,
    loads,
    simulate,
    timed_loads,
)
from longpole.core.state.holdings import POOL, subject
from longpole.core.state.lanes import USUAL_COMPLEXITY

_LOOKS, _CURVE_LOOKS = 500_000, 500_000  # budgets for a `Meter`; together about half a second
_FEWEST, _MOST = 2, 300  # simulated runs
_LADDER = sorted({1, *(2**power * factor for power in range(18) for factor in (2, 3))})
_POINTS = 5
_ASSUMED = 600  # seconds
_NO_HELP = 1.02  # within this factor of the best possible, more slots do not help
_COUNTABLE = 50  # with this many runs the percentiles are read off; with fewer, a lognormal is fitted


class Limit(NamedTuple):
    kind: Literal["chain", "slots", "pool", "path"]
    name: str | None
    tasks: list[str]
    message: str


class Outlook(NamedTuple):
    p50: float
    p90: float
    samples: int  # 0 if the plan costs too much to simulate, and the times are the least that it can take
    limit: Limit
    curve: list[tuple[int, float]]
    saturated: bool  # more slots than the curve's last would not help


def beliefs_of(model: Model, lessons: Lessons) -> list[Belief] | None:
    """None where nothing is known of any task. Otherwise the median of the known fills the gaps."""
    nothing = Belief(0, 0, 0, "", "estimate")
    found = [nothing if task.terms.milestone else lessons.belief(task.terms) for task in model.sources]
    known = [belief.median for belief in found if belief and belief is not nothing]
    if not known:
        return None
    fill = Belief(median(known), 0.8, 0.5, "filled", "filled")
    return [belief or fill for belief in found]


def assumed(model: Model) -> list[Belief]:
    """For advice on a plan of which nothing is known: which step is best hardly depends on the scale."""
    sizes = (0 if t.terms.milestone else t.terms.complexity or USUAL_COMPLEXITY for t in model.sources)
    return [Belief(_ASSUMED * size / USUAL_COMPLEXITY, USUAL_SPREAD, UNTESTED_DOUBT, "", "assumed") for size in sizes]


def basis(left: Remaining, lessons: Lessons) -> str:
    counts = Counter(b.basis for b, t in zip(left.beliefs, left.model.tasks, strict=True) if not t.terms.milestone)
    past = wording.count(sum(map(len, lessons.samples.values())), "finished attempt")
    words = {
        "estimate": "estimates, not yet checked against finished work",
        "corrected": f"estimates, corrected by how far they were off in {past}",
        "learned": f"durations learned from {past}",
        "filled": "the median of the others, since nothing is known of them",
        "assumed": f"a guess of {wording.duration(_ASSUMED)} at complexity 5, since nothing is known of durations",
    }
    text = "; ".join(f"{wording.count(count, 'task')} by {words[name]}" for name, count in counts.most_common())
    failed, succeeded, *_ = left.failures
    seen = f" More attempts are expected to fail, after {failed:,} in {failed + succeeded:,}." if failed else ""
    return f"{text}.{seen}"


def outlook(left: Remaining, noise: Callable[[], float]) -> Outlook:
    model, positions, fifo = left.model, left.positions(), left.fifo
    limit = _limit(model, left.typical())
    try:
        cost = left.lengths([left.typical()])[1] + 2 * len(positions)  # of drawing one future and simulating it
        count = int(min(max(_LOOKS // cost, _FEWEST), _MOST))
        futures = left.futures(count, noise, backoffs=limit.kind == "chain")
        p50, p90 = _percentiles(left.lengths(futures)[0])
    except OverBudget:
        p50, p90 = _percentiles([least(model, each) for each in left.futures(_FEWEST, noise)])
        return Outlook(p50, p90, 0, limit, [], False)

    # One worker's time is the sum of the durations. That needs no simulation, so even the largest plan's curve has it.
    alone = (max([sum(each), *timed_loads(model, each).values()]) for each in futures)
    curve = [(model.slots, p50) if model.slots else (1, _percentiles(list(alone))[0])]
    saturated = False
    with suppress(OverBudget):
        meter, few = Meter(_CURVE_LOOKS), int(min(max(_CURVE_LOOKS // cost // (_POINTS + 2), 1), 10))
        some = futures[count // (2 * few) :: max(count // few, 1)][:few]

        def mean(slots: int | None) -> float:
            return fmean(max(simulate(replace(model, slots=slots), positions, each, meter, fifo=fifo)) for each in some)

        unlimited = [simulate(replace(model, slots=None), positions, seconds, meter, fifo=fifo) for seconds in some]
        best = fmean(map(max, unlimited))
        scale = p50 / ((mean(model.slots) if model.slots else best) or 1)
        counts = _slot_counts(curve[0][0], max(map(_peak, unlimited, some)))
        while counts and curve[-1][1] > best * scale * _NO_HELP:
            slots = counts.pop(0)
            curve.append((slots, min(mean(slots) * scale, curve[-1][1])))
        saturated = curve[-1][1] <= best * scale * _NO_HELP
    return Outlook(p50, p90, count, limit, curve, saturated)


def _percentiles(lengths: Sequence[float]) -> tuple[float, float]:
    """The 50th and the 90th."""
    count, logs = len(lengths), [log(max(each, 1e-6)) for each in lengths]
    if count >= _COUNTABLE:
        deciles = quantiles(lengths, n=10)
        return deciles[4], deciles[8]
    # A few samples understate the spread, so widen it by what that many quantiles of a normal would miss.
    spanned = stdev(NORMAL.inv_cdf((at + 0.5) / count) for at in range(count))
    p50, spread = exp(fmean(logs)), stdev(logs) / spanned * sqrt(1 + 1 / count)
    return p50, p50 * exp(NORMAL.inv_cdf(0.9) * spread)


def _peak(ends: Sequence[float], seconds: Sequence[float]) -> int:
    """The most tasks that run at once."""
    spans = [(end - length * (1 - 1e-9), end) for end, length in zip(ends, seconds, strict=True) if length]
    steps = sorted([(start, 1) for start, _ in spans] + [(end, -1) for _, end in spans])
    return max(accumulate(step for _, step in steps), default=1)


def _slot_counts(first: int, peak: int) -> list[int]:
    """A few counts above the first, up to the most that the plan can use."""
    steps = [slots for slots in _LADDER if first < slots < peak]
    return steps[:: -(-len(steps) // (_POINTS - 2)) or 1] + [peak] * (peak > first)


def _limit(model: Model, seconds: Sequence[float]) -> Limit:
    """Whatever alone would make the plan take longest."""
    lengths = chains(model, seconds)
    chain = [max(range(len(lengths)), key=lengths.__getitem__)]
    name, load = max(loads(model, seconds).items(), key=lambda item: item[1], default=("", 0.0))
    filled = sum(seconds) / model.slots if model.slots else 0
    longest = max(lengths[chain[0]], load, filled)
    takes = wording.duration(longest)
    if longest <= lengths[chain[0]] * (1 + 1e-9):
        while model.down[chain[-1]]:
            chain.append(max(model.down[chain[-1]], key=lengths.__getitem__))
        ids = [model.tasks[n].id for n in chain if not model.tasks[n].terms.milestone]
        what = "chain" if len(ids) > 1 else "task"
        return Limit("chain", None, ids, f"The {what} {wording.path(ids)} alone takes {takes}.")
    if filled > load:
        return Limit("slots", None, [], f"The work fills {wording.count(model.slots or 0, 'slot')} for {takes}.")
    ids = [task.id for task in model.tasks if name in dict(exclusive(model, task))]
    kind: Literal["pool", "path"] = "pool" if name.startswith(POOL) else "path"
    message = f"The {kind} {subject(name)} is needed by {wording.count(len(ids), 'task')}, which fill it for {takes}."
    if timing := model.timings.get(name):
        why, tasks = "rate" if timing.per_seconds else "pause", wording.count(len(ids), "task")
        message = f"With the {why} of the pool {subject(name)}, {tasks} cannot end in under {takes}."
    return Limit(kind, subject(name), ids, message)
