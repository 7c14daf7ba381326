"""Which tasks the decision takes, and the exact reason for each that it leaves."""

from typing import get_args

import pytest

from longpole.core.editing import actions
from longpole.core.model import Agent, Plan, Stop, Task, Terms
from longpole.core.scheduling.decide import choose, decide
from longpole.core.scheduling.rules import RULES, Hold
from longpole.core.scheduling.scene import ANYONE, Ask, Scene
from longpole.core.state.holdings import AGENT, POOL, Held
from tests.support.memory_plan import START, MemoryPlan

GPU, GO = {"uses": {"gpu": 1}}, {"requires": ("go",)}
ADA, BOB = Agent("ada", ("go",), max_running=1), Agent("bob", max_running=1)


def decided(terms, limit=9, agents=ANYONE, in_use=None, **settings):
    """Tasks are named 0, 1, 2 in rank order. Returns each one's agent, or the rule that held it back."""
    plan = Plan(1, "p", START, "", **settings)
    held = Held()
    held.capacity, held.units = {POOL + "gpu": 2}, in_use or {}
    tasks = [Task(n, str(n), Terms(**each), "ready") for n, each in enumerate(terms)]
    decision = decide(Scene(plan, held, Ask(limit, agents), START), tasks)
    found = {pick.task.n: pick.agent.name or "starts" for pick in decision.scene.picks}
    found |= {task.n: holdback.code for task, holdback in decision.passed}
    return " ".join(found.get(n, "-") for n in range(len(tasks)))


DECISIONS = {
    "the limit ends the scan": ([{}, {}, {}], {"limit": 2}, "starts starts -"),
    "a limit of 0 takes nothing": ([{}], {"limit": 0}, "-"),
    "max_running counts the picks": ([{}, {}, {}], {"max_running": 2}, "starts starts -"),
    "a paused plan starts nothing": ([{}], {"control": "paused"}, "-"),
    "a budget of 0 is spent": ([{}], {"token_budget": 0}, "-"),
    "a gate is passed over": ([{"needs_approval": True}, {}], {"limit": 1}, "awaiting_approval starts"),
    "picks fill a pool": ([GPU, GPU, GPU, {}], {}, "starts starts pool_full starts"),
    "other plans fill a pool": ([GPU, GPU], {"in_use": {POOL + "gpu": 1}}, "starts pool_full"),
    "a task can need more than a pool has": ([{"uses": {"gpu": 3}}, GPU], {}, "exceeds_pool starts"),
    "a capability is needed": ([GO, {}], {}, "no_eligible_agent starts"),
    "an assignee is needed": ([{"assignee": "ada"}, {}], {"agents": (BOB,)}, "no_eligible_agent bob"),
    "the only able agent is busy": ([GO, GO, {}], {"agents": (ADA, BOB)}, "ada agent_busy bob"),
    "an agent's tasks elsewhere count": ([{}, {}], {"agents": (ADA, BOB), "in_use": {AGENT + "ada": 1}}, "bob -"),
    "agents go in turn": ([{}, {}, {}], {"agents": (Agent("a"), Agent("b"))}, "a b a"),
}


@pytest.mark.parametrize(("terms", "given", "expected"), DECISIONS.values(), ids=DECISIONS)
def test_the_decision(terms, given, expected):
    assert decided(terms, **given) == expected


@pytest.mark.parametrize(
    ("first", "second", "collide"),
    [
        ("writes src", "writes src", True),
        ("writes src", "reads src/a.py", True),
        ("writes src/a.py", "reads src", True),
        ("reads src", "reads src", False),
        ("reads src/a.py", "writes src/b.py", False),
        ("writes src", "writes src2", False),
        ("writes ./SRC//a.py", "writes src\\a.py", True),
        ("writes src/*.py", "writes src/b/c.txt", True),
        ("writes *", "reads docs", True),
        ("writes db:users", "writes db:orders", False),
    ],
)
def test_paths_collide_in_either_order(first, second, collide):
    terms = [{mode: (path,)} for mode, path in map(str.split, (first, second))]
    assert decided(terms) == decided(terms[::-1]) == ("starts path_conflict" if collide else "starts starts")


REASONS = {
    "a full plan": ({}, {"max_running": 1}, {"plan_at_capacity": ["A"]}),
    "a full pool": ({"A": GPU, "B": GPU}, {"pools": {"gpu": 1}}, {"pool_full": ["A"]}),
    "a small pool": ({"B": GPU}, {"pools": {"gpu": 0}}, {"exceeds_pool": []}),
    "a held path": ({"A": {"writes": ["a"]}, "B": {"reads": ["a/b"]}}, {}, {"path_conflict": ["A"]}),
    "every rule that applies": (
        {"B": GO | {"needs_approval": True}},
        {},
        {"awaiting_approval": [], "no_eligible_agent": []},
    ),
    "no rule": ({}, {}, {"chosen": []}),
}


@pytest.mark.parametrize(("fields", "settings", "expected"), REASONS.values(), ids=REASONS)
def test_the_reasons_of_b_while_a_runs(fields, settings, expected):
    plan = MemoryPlan("A B", fields, **settings)
    assert plan.take() == ["A"]
    assert plan.reasons("B") == expected


def test_a_task_without_a_slot_is_outranked_and_one_behind_it_waits():
    plan = MemoryPlan("A B C:A")
    assert [plan.reasons(name, limit=1) for name in "BC"] == [{"outranked": ["A"]}, {"waiting_on_dependency": ["A"]}]


def test_a_crowd_that_one_pool_holds_back_is_passed_over_whole_and_still_runs_in_order():
    names = [f"T{n}" for n in range(40)]
    plan = MemoryPlan(" ".join([*names, "free"]), dict.fromkeys(names, GPU), {"gpu": 1})
    assert plan.take(5) == ["T0", "free"]
    assert len(choose(plan.board, Ask(1)).passed) < 20
    assert (plan.take(), plan.idle["reason_counts"]["pool_full"]) == ([], 39)
    plan.report("T0")
    assert plan.drain() == names[1:]


def test_approval_lets_a_task_start():
    plan = MemoryPlan("A", {"A": {"needs_approval": True}})
    assert (plan.take(), plan.idle["state"]) == ([], "needs_person")
    plan.act(actions.approve, "A")
    assert plan.take() == ["A"]


def test_every_rule_has_its_row():
    assert set(RULES) == {*get_args(Stop), *get_args(Hold)}
