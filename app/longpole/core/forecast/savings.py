"""Finds the steps that would finish a plan soonest: picks the candidates, and shares a budget out among them.

The work is bounded by a count, so the result is the same everywhere.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import zip_longest

from longpole.core.forecast import candidates
from longpole.core.forecast.candidates import Step
from longpole.core.forecast.race import LEAST, Race, Saving
from longpole.core.forecast.remaining import Remaining
from longpole.core.forecast.trials import Trials
from longpole.core.state.board import Board

MOST_STEPS = 5
MOST_TASKS = 20_000  # beyond this, even the fewest simulations take many seconds
_LOOKS = 1_400_000  # the budget, in the looks of a `Meter`; about three quarters of a second
_FIRST_GUESSES = 0.08  # of the budget, before the candidates are chosen
_MOST_FUTURES, _MOST_CANDIDATES = 1_000, 30
_OF_A_KIND = 3  # so that the steps are not all about one chain's edges, which may all be needed


def best(board: Board, left: Remaining, pools: Mapping[str, int], noise: Callable[[], float]) -> dict[Step, Saving]:
    """Up to `MOST_STEPS` with what each saves alone, best first."""

    def draw(count: int) -> list[list[float]]:
        return sorted(left.futures(count, noise), key=lambda _: noise())

    trials = Trials(board, left, pools, draw(1))
    trials.length(1)
    cost = trials.spent
    simulations = int(_LOOKS / cost)
    if (futures := min(simulations // 4, _MOST_FUTURES)) > 1:
        trials = Trials(board, left, pools, draw(futures))
        trials.spent += cost
    race = Race(trials)
    if (more := min(int(_FIRST_GUESSES * _LOOKS / race.guess_cost), _MOST_FUTURES) - len(race.guesses)) > 0:
        race.guess(draw(more))
    steps = _candidates(left, pools, race.guessed)[: min(max(simulations // 12, 4), _MOST_CANDIDATES)]
    if not steps:
        return {}
    for at, step in enumerate(steps):
        if at < 2 or trials.spent + cost < _LOOKS:
            race.simulate(step, max(futures // 30, 2) if futures > 3 else 1)
    race.run(_LOOKS, cost, draw)
    found, least = race.savings(), LEAST * trials.length(1)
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
