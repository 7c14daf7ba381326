"""How good the first step of the advice is: `python -m bench.advice FOLDER [MOST_TASKS]`.

The truth is the mean saving on futures that no search has seen. Brute force tries every step of every kind:
each edge that no other path implies, each split, each pool, each folder and one more agent. It gives all of them a few
futures, and the better ones more.
"""

import sys
import time
from random import Random
from statistics import fmean, median

from bench import graphs
from bench.order import board_of, model_on
from longpole.core.forecast import candidates, estimate, savings
from longpole.core.forecast.candidates import Step
from longpole.core.forecast.learning import Lessons
from longpole.core.forecast.remaining import Remaining

FUTURES = 1_000
STAGES = (8, 30), (40, 6), (200, 1)  # futures, and how many steps go on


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


def one_case(graph, slots):
    """Three ratios: the first step's true saving to the best, its stated to its true, and the best to the whole."""
    board, left, pools = start(graph, slots)
    advised = savings.best(board, left, pools, Random(0).random)
    rng = Random(1)
    search, truth = (
        savings.Trials(board, left, pools, rng.sample(left.futures(count, rng.random), count))
        for count in (STAGES[-1][0], FUTURES)
    )
    steps = every_step(left, pools)
    for futures, kept in STAGES:
        steps = sorted(steps, key=lambda step: -search.saving(step, futures))[:kept]
    if not advised:
        return 0, 0, truth.saving(steps[0], FUTURES) / fmean(truth.lengths)
    first = next(iter(advised))
    saved = truth.saving(first, FUTURES)
    best = max(saved, truth.saving(steps[0], FUTURES))
    return saved / best, advised[first] / saved, best / fmean(truth.lengths)


def cases(graph):
    if graph.get("pools"):
        return [("Pools", None)]
    width = graphs.width(graph)
    return [("Slots are short", max(2, round(0.75 * width))), ("Slots to spare", None)]


def main(folder, most_tasks=100):
    results = {}
    for name, graph in graphs.read(folder, int(most_tasks)).items():
        for column, slots in cases(graph):
            share, stated, size = one_case(graph, slots)
            results.setdefault(column, []).append((share, abs(stated - 1)))
            if share < 0.9 or abs(stated - 1) > 0.15:
                print(f"{name}, {column}: saves {share:.0%} of the best ({size:.1%}), states {stated:.0%}", flush=True)
    print("\n| Limit | Cases | Share of the best: mean | least | At least 90% | Error: median | most | Within 15% |")
    print("|---" * 8 + "|")
    for column, found in results.items():
        shares, errors = zip(*found, strict=True)
        print(
            f"| {column} | {len(found)} | {fmean(shares):.0%} | {min(shares):.0%} | {sum(s >= 0.9 for s in shares)} "
            f"| {median(errors):.0%} | {max(errors):.0%} | {sum(error <= 0.15 for error in errors)} |"
        )
    print("\n| Graph | Tasks | CPU seconds | Stated over true saving |\n|---|---|---|---|")
    for name, graph in list(graphs.read(folder).items())[-4:]:
        board, left, pools = start(graph, cases(graph)[0][1])
        started = time.process_time()
        advised = savings.best(board, left, pools, Random(0).random)
        took, ratio = time.process_time() - started, "no step was clear"
        for first in list(advised)[:1]:
            saved = savings.Trials(board, left, pools, left.futures(100, Random(1).random)).saving(first, 100)
            ratio = f"{advised[first] / saved:.0%}"
        print(f"| {name} | {len(graph['tasks']):,} | {took:.2f} | {ratio} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
