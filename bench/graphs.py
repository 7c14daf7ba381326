"""Task graphs as plans, with no service.

A graph is a JSON file with `tasks` (`id`, `estimate`, `depends_on`, perhaps `uses`), and perhaps `pools`
and `optimum`, which maps a count of slots, or `unlimited`, to the proven shortest makespan.
"""

import json
from datetime import UTC, datetime

from longpole.core.editing import changes
from longpole.core.forecast.simulate import model_of
from longpole.core.model import Plan, PlanSpec, Pool
from longpole.core.state.world import World


def read(folder):
    return [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]


def tasks_of(graph, *, estimates=True):
    return [
        {"id": task["id"], "depends_on": task["depends_on"], "uses": task.get("uses")}
        | {"writes": task.get("writes")}
        | ({"estimate_seconds": task["estimate"] or None} if estimates else {})
        for task in graph["tasks"]
    ]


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
