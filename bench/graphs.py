"""The public graphs as plans, for the benchmarks of forecasts, the account and advice. `bench.order` has their form."""

import json
from pathlib import Path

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
        | ({"estimate_seconds": task["estimate"] or None} if estimates else {})
        for task in graph["tasks"]
    ]


def width(graph):
    """Its work over its longest chain: about as many slots as it can keep busy."""
    seconds = [task["estimate"] for task in graph["tasks"]]
    return sum(seconds) / max(chains(model_on(board_of(tasks_of(graph)), {}, None), seconds))
