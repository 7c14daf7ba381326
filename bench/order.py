"""How soon each rule finishes the graphs of a folder: `python -m bench.order FOLDER`.

A graph is a JSON file with `tasks` (`id`, `estimate`, `depends_on`, perhaps `uses`), and perhaps `pools`
and `optimum`, which maps a count of slots, or `unlimited`, to the proven shortest makespan.
"""

import json
import sys
import time
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from statistics import fmean

from longpole.core.editing import changes
from longpole.core.forecast import order_search
from longpole.core.forecast.simulate import chains, model_of, positions_by, simulate
from longpole.core.model import Plan, PlanSpec, Pool
from longpole.core.state.world import World

DEFAULT = "Longpole's default"
RULES = {
    "level batches with barriers": "barriers",
    "first in, first out": "fifo",
    "whole-plan longest chain": "longest_chain",
    "most dependents": "most_dependents",
    "remaining chain, no search": "plain",
    DEFAULT: "remaining_chain",
}


def board_of(tasks, pools=None, **settings):
    """A plan as the service creates it, without a database."""
    world = World(datetime.now(UTC))
    for name in {name for task in tasks for name in task.get("uses") or ()}:
        world.set_pool(name, Pool(name, (pools or {}).get(name, 1)))
    board = world.new_board(Plan(0, "", world.now, "", pools=tuple(pools or ()), **settings), PlanSpec())
    changes.apply(board, changes.Edit(add_tasks=tasks))
    return board


def model_on(board, pools, slots):
    return model_of(board.tasks, board.down, pools, slots, board.plan.ledger.sizing)


def with_barriers(tasks):
    model = model_on(board_of(tasks), {}, None)
    levels = [int(depth) for depth in chains(model.mirrored(), [1] * len(tasks))]
    members = defaultdict(list)
    for task, level in zip(tasks, levels, strict=True):
        members[level].append(task["id"])
    waiting = [
        task | {"depends_on": [f"level {level - 1}"] * (level > 1)} for task, level in zip(tasks, levels, strict=True)
    ]
    return waiting + [{"id": f"level {level}", "milestone": True, "depends_on": ids} for level, ids in members.items()]


def makespan(graph, slots, rule, estimates, timings):
    """Rank by `estimates` (None: there are none), then run with the true durations."""
    pools, seconds = graph.get("pools", {}), [task["estimate"] for task in graph["tasks"]]
    tasks = [
        {"id": task["id"], "depends_on": task["depends_on"], "uses": task.get("uses"), "estimate_seconds": estimate}
        for task, estimate in zip(graph["tasks"], estimates or [None] * len(seconds), strict=True)
    ]
    policy = {"barriers": "fifo", "plain": "remaining_chain"}.get(rule, rule)
    board = board_of(with_barriers(tasks) if rule == "barriers" else tasks, pools, policy=policy, max_running=slots)
    if rule == "remaining_chain" and not order_search.obstacle(board.plan):
        started = time.process_time()
        order_search.adopt(board, order_search.search(order_search.model_for(board), 1, Random(0).random))
        timings.append(time.process_time() - started)
    model = model_on(board, pools, slots)
    positions = [0] * len(model.tasks) if policy == "fifo" else positions_by([task.rank for task in model.sources])
    return max(simulate(model, positions, seconds + [0] * (len(positions) - len(seconds)), fifo=policy == "fifo"))


def cases(graphs):
    """Each as its column, graph, slots and the bound on its makespan."""
    for graph in graphs:
        optimum = graph.get("optimum", {})
        if graph.get("pools"):
            yield "PSPLIB", graph, None, optimum["unlimited"]
            continue
        seconds = [task["estimate"] for task in graph["tasks"]]
        tasks = [{"id": task["id"], "depends_on": task["depends_on"]} for task in graph["tasks"]]
        path, work = max(chains(model_on(board_of(tasks), {}, None), seconds)), sum(seconds)
        for slots in (max(2, round(share * work / path)) for share in (0.75, 1, 1.25)):
            yield "Contended", graph, slots, optimum.get(str(slots)) or max(path, work / slots)
        for slots in (2, 4, 8, 16):
            if str(slots) in optimum:
                yield "STG", graph, slots, optimum[str(slots)]


def main(folder, sigmas=(0, 0.5, 1, None), rules=RULES, columns=("Contended", "STG", "PSPLIB")):
    graphs = [json.loads(path.read_text()) for path in sorted(Path(folder).glob("*.json"))]
    found, timings = [case for case in cases(graphs) if case[0] in columns], []
    blind = {}  # results that estimates cannot change; under pools they decide what may go ahead of a kept place
    for sigma in sigmas:
        ratios = defaultdict(list)
        for number, (column, graph, slots, bound) in enumerate(found):
            rng = Random(number)
            guesses = sigma is not None and [t["estimate"] * rng.lognormvariate(0, sigma) for t in graph["tasks"]]
            for name, rule in rules.items():
                if rule in ("plain", "remaining_chain") or graph.get("pools") or (number, rule) not in blind:
                    blind[number, rule] = makespan(graph, slots, rule, guesses or None, timings) / bound
                ratios[name, column].append(blind[number, rule])
        label = {0: "Exact estimates", None: "No estimates"}.get(sigma, f"Estimates off by sigma {sigma}")
        print(f"\n| {label} | " + " | ".join(f"{c} ({len(ratios[DEFAULT, c])})" for c in columns) + " |")
        print("|---" * (len(columns) + 1) + "|")
        for name in rules:
            print(f"| {name} | " + " | ".join(f"{fmean(ratios[name, column]):.3f}" for column in columns) + " |")
        pairs = [zip(ratios[DEFAULT, column], ratios["most dependents", column], strict=True) for column in columns]
        losses = [[ours / theirs - 1 for ours, theirs in each if ours > theirs + 1e-9] for each in pairs]
        cells = (f"{len(lost)}, by up to {max(lost):.1%}" if lost else "0" for lost in losses)
        print(f"| cases that the default loses to most dependents | {' | '.join(cells)} |")
        if sigma == 0:
            cells = (f"{fmean(ratio < 1 + 1e-9 for ratio in ratios[DEFAULT, column]):.0%}" for column in columns)
            print(f"| cases in which the default meets the bound | {' | '.join(cells)} |")
    if timings:
        print(f"\nThe search took {fmean(timings):.2f} s of CPU on average, and {max(timings):.2f} s at most.")


if __name__ == "__main__":
    main(sys.argv[1])
