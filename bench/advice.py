"""How good the first step of the advice is: `python -m bench.advice FOLDER [MOST_TASKS]`.

The truth is the mean saving on futures that no search has seen. Brute force tries every step of every kind:
each edge that no other path implies, each split, each pool, each folder and one more agent. It gives all of them a few
futures, and the better ones more. The best is whichever of its last three and the advised step truly saves most.
"""

import sys
import time
from random import Random
from statistics import fmean

from bench import graphs
from bench.order import board_of, model_on
from longpole.core.forecast import candidates, estimate, savings
from longpole.core.forecast.candidates import Step
from longpole.core.forecast.learning import Lessons
from longpole.core.forecast.remaining import Remaining
from longpole.core.forecast.savings import Trials

FUTURES = 1_000
STAGES = (20, 40), (80, 12), (300, 3)  # futures, and how many steps go on
MOST_LOCKED = 60  # tasks; with paths, brute force on more is slow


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
    """Four ratios: the first step's true saving to the best, its stated saving and its margin to its true, and the
    best to the whole."""
    board, left, pools = start(graph, slots)
    advised = savings.best(board, left, pools, Random(0).random)
    search, truth = trials_for(board, left, pools)
    steps = every_step(left, pools)
    for futures, kept in STAGES:
        steps = sorted(steps, key=lambda step: -search.saving(step, futures))[:kept]
    best = max(truth.saving(step, FUTURES) for step in steps + list(advised)[:1])
    if not advised:
        return 0, 0, 0, best / fmean(truth.lengths)
    first, stated = next(iter(advised.items()))
    saved = truth.saving(first, FUTURES)
    return saved / best, stated.seconds / saved, stated.margin / saved, best / fmean(truth.lengths)


def cases(graph):
    if graph.get("pools"):
        return [("Pools", graph, None)]
    short = max(2, round(0.75 * graphs.width(graph)))
    locked = [("Paths and a pool", graphs.with_locks(graph), None)] * (len(graph["tasks"]) <= MOST_LOCKED)
    return [("Slots are short", graph, short), ("Slots to spare", graph, None), *locked]


def compare(folder, most_tasks):
    results = {}
    for name, public in graphs.read(folder, most_tasks).items():
        for column, graph, slots in cases(public):
            share, stated, margin, size = one_case(graph, slots)
            row = column, "100 or more" if len(graph["tasks"]) >= 100 else "Under 100"
            results.setdefault(row, []).append((share, abs(stated - 1), margin))
            if share < 0.9 or abs(stated - 1) > 0.15:
                print(f"{name}, {column}: saves {share:.0%} of the best ({size:.1%}), states {stated:.0%}", flush=True)
    print("\n| Limit | Tasks | Cases | Saves 90% of the best | Least | Stated within 15% | Worst | Within the margin |")
    print("|---" * 8 + "|")
    for (column, tasks), found in sorted(results.items()):
        shares, errors, _ = zip(*found, strict=True)
        print(
            f"| {column} | {tasks} | {len(found)} | {sum(share >= 0.9 for share in shares)} | {min(shares):.0%} "
            f"| {sum(error <= 0.15 for error in errors)} | {max(errors):.0%} "
            f"| {sum(error <= margin for _, error, margin in found)} |"
        )


def time_largest(folder):
    print("\n| Tasks | Limit | CPU seconds | Stated over true saving |\n|---|---|---|---|")
    for public in list(graphs.read(folder).values())[-4:]:
        for column, graph, slots in (*cases(public), ("Paths and a pool", graphs.with_locks(public), None)):
            board, left, pools = start(graph, slots)
            started = time.process_time()
            advised = savings.best(board, left, pools, Random(0).random)
            took, ratio = time.process_time() - started, "no step was clear"
            for first, stated in list(advised.items())[:1]:
                count = 40 if pools else 300
                saved = Trials(board, left, pools, left.futures(count, Random(1).random)).saving(first, count)
                ratio = f"{stated.seconds / saved:.0%}"
            print(f"| {len(graph['tasks']):,} | {column} | {took:.2f} | {ratio} |", flush=True)


def main(folder, most_tasks=210):
    compare(folder, int(most_tasks))
    time_largest(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
