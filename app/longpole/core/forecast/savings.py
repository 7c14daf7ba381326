"""Finds the steps that would finish a plan soonest, by simulating each on the same futures as the plan itself.

A quick look at the chains picks the candidates. All get a few futures, and the better ones get more.
The work is bounded by a count, so the result is the same everywhere.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, zip_longest
from math import sqrt
from statistics import fmean, median, stdev

from longpole.core.board import Board
from longpole.core.forecast import candidates
from longpole.core.forecast.candidates import BY_PERSON, Step
from longpole.core.forecast.remaining import Remaining
from longpole.core.forecast.simulate import simulate

MOST_STEPS = 5
MOST_TASKS = 20_000  # beyond this, even the fewest simulations take over ten seconds
_LOOKS = 1_250_000  # the budget, in the looks of a `Meter`; about half a second
_LOOKS_A_NAME = 0.4  # a look at a task costs this much more for each lock that it concerns, and four times that a pool
_FEWEST, _MOST = 2, 1_000  # futures
_SPARE = 9  # with this many futures, the search can have some of its own
_FEWEST_CANDIDATES = 4
_OF_A_KIND = 3  # so that the steps are not all about one chain's edges, which may all be needed
_LEAST = 0.002  # of the time that is left; a smaller saving is not worth a step


class Trials:
    """The seconds that steps save in each of some futures."""

    def __init__(self, board: Board, left: Remaining, pools: Mapping[str, int], futures: list[list[float]]) -> None:
        self._board, self._left, self._pools, self.futures = board, left, pools, futures
        places = left.places()
        self.ends = [simulate(left.model, places, seconds, fifo=left.fifo) for seconds in futures]
        self.lengths = list(map(max, self.ends))
        self.saved: defaultdict[Step, list[float]] = defaultdict(list)
        self._after: dict[Step, Remaining] = {}
        # Without advice, a person is taken to act one usual task's time after all other work has run out.
        self._delay = median([belief.median for belief in left.beliefs if belief.median] or [0])

    def saving(self, step: Step, futures: int) -> float:
        """The mean over the first so many futures."""
        saved = self.saved[step]
        if len(saved) < futures:
            if step not in self._after:
                self._after[step] = candidates.after(step, self._board, self._left, self._pools)
            changed = self._after[step]
            places = changed.places()
            for at in range(len(saved), futures):
                seconds = candidates.seconds_after(step, self.futures, at)
                gain = self.lengths[at] - max(simulate(changed.model, places, seconds, fifo=changed.fifo))
                saved.append(self._delay - gain if step.kind in BY_PERSON else gain)
        return fmean(saved[:futures])

    def is_clear(self, step: Step) -> bool:
        """Whether a saving stands out from what a different order gains or loses by luck."""
        saved = self.saved[step]
        noise = stdev(saved) / sqrt(len(saved)) * (1 + 2 / len(saved))  # a few futures understate it
        return fmean(saved) > max(_LEAST * fmean(self.lengths), noise)


def best(board: Board, left: Remaining, pools: Mapping[str, int], noise: Callable[[], float]) -> dict[Step, float]:
    """Up to `MOST_STEPS` with the seconds that each saves alone, best first."""
    claims = map(left.model.held.claims, left.model.tasks)
    names = fmean(len(each.takes) + 3 * len(each.pools) + len(each.clashes) for each in claims)
    simulations = int(_LOOKS // (left.cost() * (1 + _LOOKS_A_NAME * names)))
    count = min(max(simulations // 15, _FEWEST), _MOST)
    few, more = max(count // 6, 1), count // 3 if count >= _SPARE else count
    trials = Trials(board, left, pools, sorted(left.futures(more, noise), key=lambda _: noise()))
    steps = _candidates(left, pools, trials, few, max(simulations // 4 // (few + 1), _FEWEST_CANDIDATES))
    for futures, kept in (few, MOST_STEPS * (1 + (more < count))), (more, MOST_STEPS):
        steps = _varied(sorted(steps, key=lambda step: -trials.saving(step, futures)), kept)
    if more < count:  # the futures that chose a step flatter it, so its saving is taken from new ones
        trials = Trials(board, left, pools, left.futures(count, noise))
    savings = {step: trials.saving(step, count) for step in steps}
    return {step: savings[step] for step in sorted(steps, key=lambda step: -savings[step]) if trials.is_clear(step)}


def _varied(steps: Sequence[Step], most: int) -> list[Step]:
    kinds: Counter[str] = Counter()
    kept = []
    for step in steps:
        kinds[step.kind] += 1
        if kinds[step.kind] <= _OF_A_KIND * most // MOST_STEPS:
            kept.append(step)
    return kept[:most]


def _candidates(left: Remaining, pools: Mapping[str, int], trials: Trials, futures: int, most: int) -> list[Step]:
    """The likeliest of each sort, taken in turn."""
    model = left.model
    gains: defaultdict[Step, float] = defaultdict(float)
    for seconds, ends in zip(trials.futures[:futures], trials.ends, strict=False):
        # With each task's wait added to it, the longest chain is the one that ended that simulated run.
        waited = [end - max([ends[n] for n in above], default=0) for end, above in zip(ends, model.up, strict=True)]
        for step, gain in chain(*(candidates.chain_gains(model, each).items() for each in (seconds, waited))):
            gains[step] += min(gain, seconds[step.task] / 2) if step.kind == "split_task" else gain
    on_chains = sorted((step for step in gains if gains[step] > 0), key=lambda step: -gains[step])
    limits = candidates.for_limits(model, left.typical(), pools)
    sorts = (
        sorted(candidates.for_people(model), key=lambda step: model.sources[step.task].rank)[:_OF_A_KIND],
        limits[::2],
        [step for step in on_chains if step.kind == "revoke_edge"],
        [step for step in on_chains if step.kind == "split_task" and candidates.can_split(model.sources[step.task])],
        limits[1::2],
    )
    return [step for each in zip_longest(*sorts) for step in each if step][:most]
