"""Whatever was done, refused or not, undoing it leaves memory exactly as it was."""

import random
from contextlib import suppress
from copy import deepcopy

import pytest

from longpole.core.editing import actions
from longpole.core.model import Agent, Pool
from longpole.core.problems import Problem
from longpole.core.state import paths
from tests.support.memory_plan import MemoryPlan, new_world

NEEDS = [
    {},
    {"uses": {"gpu": 1}},
    {"uses": {"rpm": 2}},
    {"writes": ["a"]},
    {"needs_approval": True},
    {"milestone": True},
    {"allow_failure": True},
]


def state(plan):
    board, world = plan.board, plan.world
    world.review()
    held = world.held
    tasks = [(t.id, t.terms, t.status, t.due_at, t.measures, t.tally, t.unmet, t.dead, t.rank) for t in board.tasks]
    return deepcopy(
        [
            (board.plan, tasks, sorted(board.ids), board.up, board.down, board.live, board.specs, board.plan_spec),
            ([task.n for task in board.ready()], [task.n for task in board.having("failed")], world.deadlines),
            (held.units, held.holders.keys() - (), +held.shares, held.spent, held.pools, world.tasks),
            {key: turn for key, turn in world.queue.turns.items() if turn.count},
        ]
    )


def act(plan, rng):
    some, other = (rng.choice(plan.board.tasks).id for _ in range(2))
    running = rng.choice(plan.board.having("running") or plan.board.tasks)
    steps = [
        lambda: plan.take(2, (Agent("ada"),)),
        lambda: running.status == "running" and plan.report(running.id, rng.choice(["succeeded", "failed"])),
        lambda: running.status == "running" and plan.report(running.id, "released", question="?", wait_for=(other,)),
        lambda: (
            running.status == "running" and plan.report(running.id, "released", retry_after_seconds=9, pause_pools=True)
        ),
        lambda: plan.edit(add_tasks=[{"depends_on": [some], "needed_by": [other], **rng.choice(NEEDS)}]),
        lambda: plan.edit(update_tasks=[{"id": some, "depends_on": [other], "priority": rng.randint(0, 3)}]),
        lambda: plan.edit(update_tasks=[{"id": some, "allow_failure": rng.random() < 0.5}]),
        lambda: running.status == "running" and plan.report(running.id, add_tasks=[{"needed_by": [other]}]),
        lambda: plan.act(actions.skip, some, bypass=rng.random() < 0.5),
        lambda: plan.act(actions.reopen, some, cascade=True),
        lambda: plan.act(rng.choice([actions.retry, actions.approve, actions.reclaim]), some),
        lambda: actions.configure(plan.board, {"policy": rng.choice(["fifo", "most_dependents"]), "title": some}),
    ]
    rng.choices(steps, [6, 6, *[1] * 10])[0]()


@pytest.mark.parametrize("seed", range(20))
def test_undoing_any_steps_restores_the_plan_and_all_that_follows_from_it(seed):
    rng = random.Random(seed)
    world = new_world(gpu=2, rpm=Pool("rpm", 9, 60))
    plan = MemoryPlan("A B C:A D:A,B E:C F:D,E G", {name: rng.choice(NEEDS) for name in "ABCDEFG"}, world=world)
    for _ in range(25):
        mark, before = world.mark(), state(plan)
        with suppress(Problem):
            for _ in range(3):
                act(plan, rng)
        world.undo(mark)
        assert state(plan) == before
        try:
            act(plan, rng)
        except Problem:
            world.undo(mark)


def test_the_locks_of_deep_paths_take_memory_in_proportion_to_their_text_and_still_collide():
    deep = "/".join(["a-folder-name"] * 63)
    assert sum(len(name) for _, name in paths.locks([], [f"{deep}/x"])) < 4 * len(deep)
    writes = {"A": [f"{deep}/x"], "B": [f"{deep}/y"], "C": [deep], "D": [f"{deep}/x"]}
    plan = MemoryPlan("A B C D", {name: {"writes": each} for name, each in writes.items()})
    assert plan.take(4) == ["A", "B"]
