"""Finds the steps that would finish a plan soonest, within a counted budget, so that the result is the same everywhere.

Under pools and paths any change reshuffles the whole run, so the saving in one future is mostly luck, and the budget
covers few simulations. So a saving starts as a guess: what the step takes off the longest chain, which one cheap pass
gives for all steps. Simulations correct the guess, and the next ones always go to a step that may yet be the best.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import zip_longest
from math import sqrt
from operator import mul
from statistics import fmean, median
from typing import NamedTuple

from longpole.core.forecast import candidates
from longpole.core.forecast.candidates import BY_PERSON, Step
from longpole.core.forecast.remaining import Remaining
from longpole.core.state.board import Board

MOST_STEPS = 5
MOST_TASKS = 20_000  # beyond this, even the fewest simulations take many seconds
_LOOKS = 1_400_000  # the budget, in the looks of a `Meter`; about three quarters of a second
_FIRST_GUESSES = 0.08  # the share of the budget that is spent on guesses before candidates are chosen
_MOST_FUTURES, _MOST_CANDIDATES = 1_000, 30
_OF_A_KIND = 3  # so that the steps are not all about one chain's edges, which may all be needed
_LEAST = 0.002  # of the time that is left; a smaller saving is not worth a step
_EXACT = 0.02  # of the best saving; a step with a smaller error needs no more futures
_GUESS_OFF, _NO_GUESS_OFF = 0.4, 2  # how far a saving may be from its guess, as a multiple of the best saving
_FIELD = 0.45  # of n candidates, the best n ** _FIELD are simulated further at first


class Saving(NamedTuple):
    """The mean seconds saved, and its variance in two parts: from the simulated futures, and from the guessed ones."""

    seconds: float
    of_simulations: float
    of_guesses: float

    @property
    def error(self) -> float:
        return sqrt(self.of_simulations + self.of_guesses)

    @property
    def margin(self) -> float:
        return 2 * self.error


def best(board: Board, left: Remaining, pools: Mapping[str, int], noise: Callable[[], float]) -> dict[Step, Saving]:
    """Up to `MOST_STEPS` with what each saves alone, best first. Raises OverBudget as `Remaining.lengths` does."""

    def draw(count: int) -> list[list[float]]:
        return sorted(left.futures(count, noise), key=lambda _: noise())

    trials = Trials(board, left, pools, draw(1))
    trials.length(1)
    cost = trials.spent
    simulations = int(_LOOKS / cost)
    if (futures := min(simulations // 4, _MOST_FUTURES)) > 1:
        trials = Trials(board, left, pools, draw(futures))
        trials.spent += cost
    race = _Race(trials)
    if (more := min(int(_FIRST_GUESSES * _LOOKS / race.guess_cost), _MOST_FUTURES) - len(race.guesses)) > 0:
        race.guess(draw(more))
    steps = _candidates(left, pools, race.guessed)[: min(max(simulations // 12, 4), _MOST_CANDIDATES)]
    if not steps:
        return {}
    for at, step in enumerate(steps):
        if at < 2 or trials.spent + cost < _LOOKS:
            race.simulate(step, max(futures // 30, 2) if futures > 3 else 1)
    race.run(_LOOKS, cost, draw)
    found, least = race.savings(), _LEAST * trials.length(1)
    clear = [step for step, saving in found.items() if saving.seconds > max(least, saving.margin)]
    return {step: found[step] for step in _varied(sorted(clear, key=lambda step: -found[step].seconds))}


def _varied(steps: Iterable[Step]) -> list[Step]:
    kinds: Counter[str] = Counter()
    kept = []
    for step in steps:
        kinds[step.kind] += 1
        if kinds[step.kind] <= _OF_A_KIND:
            kept.append(step)
    return kept[:MOST_STEPS]


def _candidates(left: Remaining, pools: Mapping[str, int], guessed: Mapping[Step, float]) -> list[Step]:
    """The likeliest of each sort, taken in turn."""
    model = left.model
    gainful = sorted((step for step in guessed if guessed[step] > 0), key=lambda step: -guessed[step])
    on_chains = [
        each for each in gainful if each.kind == "revoke_edge" or candidates.can_split(model.sources[each.task])
    ]
    sorts = (
        sorted(candidates.for_people(model), key=lambda step: model.sources[step.task].rank)[:_OF_A_KIND],
        candidates.for_limits(model, left.typical(), pools),
        on_chains[::2],
        on_chains[1::2],
    )
    return [step for each in zip_longest(*sorts) for step in each if step]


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


class _Sums(NamedTuple):
    """Over the futures in which a step was simulated: of its savings, of its guesses, and of their products."""

    futures: int
    saved: float
    guessed: float
    saved_squares: float
    products: float
    guessed_squares: float

    def beyond(self, slope: float) -> tuple[float, float]:
        """The mean of what it saved beyond `slope` times the guess, and the sum of squares around that mean."""
        mean = (self.saved - slope * self.guessed) / self.futures
        squares = self.saved_squares - 2 * slope * self.products + slope**2 * self.guessed_squares
        return mean, max(squares - self.futures * mean**2, 0)


class _Race:
    """What the guesses and the simulations so far say of each step."""

    def __init__(self, trials: Trials) -> None:
        self.trials = trials
        self.sums: dict[Step, _Sums] = {}
        self.guesses: list[dict[Step, float]] = []  # by future, first those of the trials
        self.guessed: defaultdict[Step, float] = defaultdict(float)
        self._squares: defaultdict[Step, float] = defaultdict(float)
        self.guess_cost = 7 * trials.size  # the looks to draw one future and guess on it
        self.guess(trials.futures)

    def guess(self, futures: Sequence[Sequence[float]]) -> None:
        for at in range(len(futures)):
            self.guesses.append(candidates.chain_gains(self.trials.left.model, futures, at))
            for step, gain in self.guesses[-1].items():
                self.guessed[step] += gain
                self._squares[step] += gain * gain
        self.trials.spent += self.guess_cost * len(futures)

    def simulate(self, step: Step, futures: int) -> None:
        self.trials.saving(step, futures)
        saved, guessed = self.trials.saved[step], [each.get(step, 0) for each in self.guesses[:futures]]
        products = (sum(map(mul, *pair)) for pair in ((saved, saved), (saved, guessed), (guessed, guessed)))
        self.sums[step] = _Sums(futures, sum(saved), sum(guessed), *products)

    def savings(self) -> dict[Step, Saving]:
        """The part of a guess that comes true, as fitted over all steps, plus what each step saved beyond that."""
        sums, count, length = self.sums.values(), len(self.guesses), self.trials.length(1)
        slope = sum(each.products for each in sums) / (sum(each.guessed_squares for each in sums) or 1)
        slope = min(max(slope, 0), 1)
        beyond = {step: each.beyond(slope) for step, each in self.sums.items()}
        # The variance of one future. With no step simulated twice, that of a sum of as many tasks stands in.
        repeats, tasks = sum(each.futures - 1 for each in sums), len(self.trials.futures[0])
        usual = sum(squares for _, squares in beyond.values()) / repeats if repeats else length**2 / tasks / 4
        # By step: its mean guess, the mean that it saved beyond that, and the variance of this mean. A few futures
        # say little of a variance, so `usual` is mixed in with the weight of three.
        rows = {}
        for step, (mean, squares) in beyond.items():
            futures = self.sums[step].futures
            rows[step] = self.guessed.get(step, 0) / count, mean, (squares + 3 * usual) / (futures + 2) / futures
        top = max(_LEAST * length, *(slope * guess + mean - sqrt(variance) for guess, mean, variance in rows.values()))
        found = {}
        for step, (guess, mean, variance) in rows.items():
            # Whichever of many steps was luckiest would win, so an unsure mean is pulled back towards the guess.
            prior = max(((_GUESS_OFF if guess else _NO_GUESS_OFF) * top) ** 2, usual / 4)
            weight = prior / (prior + variance)
            of_guess = slope**2 * max(self._squares.get(step, 0) / count - guess**2, 0) / count
            found[step] = Saving(slope * guess + weight * mean, weight * variance, of_guess)
        return found

    def run(self, budget: float, cost: float, draw: Callable[[int], list[list[float]]]) -> None:
        """Spend the rest of the budget, on a field of the best steps that narrows to two. `cost` is a simulation's."""
        most, at_first = len(self.trials.futures), budget - self.trials.spent
        while (looks := budget - self.trials.spent) > 2 * cost:
            found, done = self.savings(), {step: each.futures for step, each in self.sums.items()}
            exact = _EXACT * max(saving.seconds for saving in found.values())
            unsure = [
                step
                for step, saving in found.items()
                if saving.error > exact and (done[step] < most or saving.of_guesses > saving.of_simulations / 2)
            ]
            if not unsure:
                return
            unsure.sort(key=lambda step: -found[step].seconds - found[step].error)
            step = min(unsure[: max(round(len(found) ** (_FIELD * looks / at_first)), 2)], key=done.__getitem__)
            # Add a third more simulations or a third more guesses, whichever cuts the error more for its cost.
            saving, futures, guesses = found[step], done[step], len(self.guesses)
            if (
                futures < most
                and saving.of_simulations / futures / cost > saving.of_guesses / guesses / self.guess_cost
            ):
                self.simulate(step, min(futures + min(futures // 3 + 1, int(looks / cost / 2)), most))
            else:
                self.guess(draw(int(min(guesses / 3, looks / self.guess_cost)) + 1))
