"""Tells the best of some steps from the rest with few simulations.

Under pools and paths any change reshuffles the whole run, so one future's saving is mostly luck, and a second holds
few simulations. So a saving starts as a guess, what the step takes off the longest chain, which one cheap pass gives
for all steps. Simulations correct the guess, and the next ones always go to a step that may yet be the best.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from math import sqrt
from operator import mul
from typing import NamedTuple

from longpole.core.forecast import candidates
from longpole.core.forecast.candidates import Step
from longpole.core.forecast.trials import Trials

LEAST = 0.002  # of the time that is left; a smaller saving is not worth a step
_EXACT = 0.02  # of the best saving; a step with a smaller error needs no more futures
_GUESS_OFF, _NO_GUESS_OFF = 0.4, 2  # how far a saving may be from its guess, as a multiple of the best saving
_FIELD = 0.45  # the race starts with the number of candidates to this power


class Saving(NamedTuple):
    """A mean, with the variances that come of having simulated few futures, and of having guessed few."""

    seconds: float
    of_simulations: float
    of_guesses: float

    @property
    def error(self) -> float:
        return sqrt(self.of_simulations + self.of_guesses)

    @property
    def margin(self) -> float:
        return 2 * self.error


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


class Race:
    """What the guesses and the simulations so far say of each step."""

    def __init__(self, trials: Trials) -> None:
        self.trials = trials
        self.sums: dict[Step, _Sums] = {}
        self.guesses: list[dict[Step, float]] = []  # by future, first those of the trials
        self.guessed: defaultdict[Step, float] = defaultdict(float)
        self._squares: defaultdict[Step, float] = defaultdict(float)
        self.guess_cost = 7 * trials.size  # with that of drawing its future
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
        rows = {}  # the mean guess, the mean beyond it, and its variance, for which `usual` counts as three futures
        for step, (mean, squares) in beyond.items():
            futures = self.sums[step].futures
            rows[step] = self.guessed.get(step, 0) / count, mean, (squares + 3 * usual) / (futures + 2) / futures
        top = max(LEAST * length, *(slope * guess + mean - sqrt(variance) for guess, mean, variance in rows.values()))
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
            # Add a third more of whichever takes more off the error for its cost.
            saving, futures, guesses = found[step], done[step], len(self.guesses)
            if (
                futures < most
                and saving.of_simulations / futures / cost > saving.of_guesses / guesses / self.guess_cost
            ):
                self.simulate(step, min(futures + min(futures // 3 + 1, int(looks / cost / 2)), most))
            else:
                self.guess(draw(int(min(guesses / 3, looks / self.guess_cost)) + 1))
