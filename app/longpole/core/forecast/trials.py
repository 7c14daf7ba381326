"""Simulates steps on the same futures as the plan itself, and counts the work that this takes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean, median

from longpole.core.forecast import candidates
from longpole.core.forecast.candidates import BY_PERSON, Step
from longpole.core.forecast.remaining import Remaining
from longpole.core.state.board import Board


class Trials:
    """The seconds that steps save in each of some futures, simulated as they are asked for."""

    def __init__(self, board: Board, left: Remaining, pools: Mapping[str, int], futures: list[list[float]]) -> None:
        self._board, self.left, self._pools, self.futures = board, left, pools, futures
        self.size = len(left.beliefs) + sum(map(len, left.model.down)) / 5  # the looks of one pass over the graph
        self.spent = 0.0  # looks
        self.lengths: list[float] = []  # without any step
        self.saved: defaultdict[Step, list[float]] = defaultdict(list)
        self._after: dict[Step, Remaining] = {}
        # Without advice, a person is taken to act one usual task's time after all other work has run out.
        self._delay = median([belief.median for belief in left.beliefs if belief.median] or [0])

    def _simulate(self, left: Remaining, futures: Sequence[Sequence[float]]) -> list[float]:
        lengths, looks = left.lengths(futures)
        self.spent += looks + self.size * (len(futures) + 1) / 2
        return lengths

    def length(self, futures: int) -> float:
        """The mean without any step, over at least the first so many futures."""
        if wanted := self.futures[len(self.lengths) : futures]:
            self.lengths += self._simulate(self.left, wanted)
        return fmean(self.lengths)

    def saving(self, step: Step, futures: int) -> float:
        """The mean over the first so many futures."""
        saved = self.saved[step]
        if wanted := range(len(saved), futures):
            self.length(futures)
            if step not in self._after:
                self._after[step] = candidates.after(step, self._board, self.left, self._pools)
                self.spent += self.size * (7 + 2 * self.left.model.takes)
            seconds = [candidates.seconds_after(step, self.futures, at) for at in wanted]
            for at, length in zip(wanted, self._simulate(self._after[step], seconds), strict=True):
                gain = self.lengths[at] - length
                saved.append(self._delay - gain if step.kind in BY_PERSON else gain)
        return fmean(saved[:futures])
