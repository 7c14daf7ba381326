"""The public graphs as plans, for the benchmarks of forecasts, the account and advice. `bench.order` has their form."""

import json
from pathlib import Path
from random import Random

from bench.order import board_of, model_on
from longpole.core.forecast.simulate import chains


def read(folder, most_tasks=None):
    """By name, the smallest first."""
    graphs = {path.stem: json.loads(path.read_text()) for path in sorted(Path(folder).glob("*.json"))}
    by_size = sorted(graphs.items(), key=lambda item: len(item[1]["tasks"]))
    return {name: graph for name, graph in by_size if len(graph["tasks"]) <= (most_tasks or len(graph["tasks"]))}


def tasks_of(graph, *, estimates=True):
    return [
        {"id": task["id"], "depends_on": task["depends_on"], "uses": task.get("uses")}
        | {"writes": task.get("writes")}
        | ({"estimate_seconds": task["estimate"] or None} if estimates else {})
        for task in graph["tasks"]
    ]


def with_locks(graph):
    """As agents would have it: half of the tasks write a file or its folder, and three in ten use a small pool."""
    rng, files = Random(len(graph["tasks"])), len(graph["tasks"]) // 5

    def dressed(task):
        file = rng.randrange(files)
        path = f"src/{file % 4}" if rng.random() < 0.1 else f"src/{file % 4}/{file}.py"
        return task | {"writes": [path] * (rng.random() < 0.5), "uses": {"db": 1} if rng.random() < 0.3 else {}}

    return graph | {"pools": {"db": 3}, "tasks": list(map(dressed, graph["tasks"]))}


def width(graph):
    """Its work over its longest chain: about as many slots as it can keep busy."""
    seconds = [task["estimate"] for task in graph["tasks"]]
    return sum(seconds) / max(chains(model_on(board_of(tasks_of(graph)), {}, None), seconds))
