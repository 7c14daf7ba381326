"""How soon each rule finishes public task graphs, in simulation."""

from collections import defaultdict
from random import Random
from statistics import fmean

from bench import graphs
from bench.graphs import board_of, model_on
from bench.rig import heading, row
from longpole.core.forecast import order_search
from longpole.core.forecast.simulate import chains, positions_by, simulate

COLUMNS = "Contended", "STG", "PSPLIB"
ROWS = [  # a name, a rule, and the sigma by which estimates are off
    ("Level batches with barriers", "barriers", 0),
    ("First in, first out", "fifo", 0),
    ("Whole-plan longest chain", "longest_chain", 0),
    ("Most dependents", "most_dependents", 0),
    ("Remaining chain, no search", "plain", 0),
    *(("The default", "remaining_chain", sigma) for sigma in (0, 0.5, 1, None)),
]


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


def makespan(graph, slots, rule, estimates):
    """Rank by `estimates` (None: there are none), then run with the true durations."""
    pools, seconds = graph.get("pools", {}), [task["estimate"] for task in graph["tasks"]]
    tasks = [
        {"id": task["id"], "depends_on": task["depends_on"], "uses": task.get("uses"), "estimate_seconds": estimate}
        for task, estimate in zip(graph["tasks"], estimates or [None] * len(seconds), strict=True)
    ]
    policy = {"barriers": "fifo", "plain": "remaining_chain"}.get(rule, rule)
    board = board_of(with_barriers(tasks) if rule == "barriers" else tasks, pools, policy=policy, max_running=slots)
    if rule == "remaining_chain" and not order_search.obstacle(board.plan):
        order_search.adopt(board, order_search.search(order_search.model_for(board), 1, Random(0).random))
    model = model_on(board, pools, slots)
    positions = [0] * len(model.tasks) if policy == "fifo" else positions_by([task.rank for task in model.sources])
    return max(simulate(model, positions, seconds + [0] * (len(positions) - len(seconds)), fifo=policy == "fifo"))


def cases(folder):
    """Each as its column, graph, slots and the bound on its makespan."""
    for graph in graphs.read(folder):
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


async def order(rig):
    found = list(cases(rig.graphs))
    counted = (f"{column} ({sum(case[0] == column for case in found)})" for column in COLUMNS)
    heading("Time to finish, over the best possible", "Rule", "Estimates", *counted)
    for name, rule, sigma in ROWS:
        ratios = defaultdict(list)
        for number, (column, graph, slots, bound) in enumerate(found):
            rng = Random(number)
            guesses = sigma is not None and [t["estimate"] * rng.lognormvariate(0, sigma) for t in graph["tasks"]]
            ratios[column].append(makespan(graph, slots, rule, guesses or None) / bound)
        estimates = {0: "exact", None: "none"}.get(sigma, f"off by sigma {sigma}")
        row(name, estimates, *(f"{fmean(ratios[column]):.3f}" if ratios[column] else "" for column in COLUMNS))
