"""The best step of advice by brute force, to judge the search against.

The truth is the mean saving on futures that no search has seen. It tries every step of every kind:
each edge that no other path implies, each split, each pool, each folder and one more agent. It gives all of them a few
futures, and the better ones more. The best is whichever of its last two and the advised step truly saves most.
"""

from random import Random

from bench import graphs
from bench.graphs import board_of, model_on
from longpole.core.forecast import candidates, estimate, savings
from longpole.core.forecast.candidates import Step
from longpole.core.forecast.learning import Lessons
from longpole.core.forecast.remaining import Remaining
from longpole.core.forecast.savings import Trials

FUTURES = 300
STAGES = (8, 10), (60, 2)  # futures, and how many steps go on


def start(graph, slots):
    pools = graph.get("pools", {})
    board = board_of(graphs.tasks_of(graph), pools, max_running=slots)
    model = model_on(board, pools, slots)
    return board, Remaining(model, estimate.beliefs_of(model, Lessons({}, ""))), pools


def every_step(left, pools):
    model = left.model
    later = [0] * len(model.tasks)  # as bits, what each task leads to in two edges or more
    for n in reversed(model.order):
        for below in model.down[n]:
            later[n] |= later[below] | sum(1 << each for each in model.down[below])
    edges = [Step("revoke_edge", n, up) for up, below in enumerate(model.down) for n in below if not later[up] >> n & 1]
    splits = [Step("split_task", n) for n in range(len(model.tasks))]
    return candidates.for_limits(model, left.typical(), pools) + edges + splits


def trials_for(board, left, pools):
    """The futures on which brute force searches, and those that are the truth."""
    rng = Random(1)
    counts = STAGES[-1][0], FUTURES
    return [Trials(board, left, pools, rng.sample(left.futures(count, rng.random), count)) for count in counts]


def one_case(graph, slots):
    """The first step's true saving over the best, and its stated saving over its true."""
    board, left, pools = start(graph, slots)
    advised = savings.best(board, left, pools, Random(0).random)
    search, truth = trials_for(board, left, pools)
    steps = every_step(left, pools)
    for futures, kept in STAGES:
        steps = sorted(steps, key=lambda step: -search.saving(step, futures))[:kept]
    best = max(truth.saving(step, FUTURES) for step in steps + list(advised)[:1])
    first, stated = next(iter(advised.items()))
    saved = truth.saving(first, FUTURES)
    return saved / best, stated.seconds / saved
