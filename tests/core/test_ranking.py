"""The order in which one worker gets a plan's tasks."""

import pytest

from longpole.core.editing import actions
from longpole.core.problems import Problem
from tests.support.memory_plan import MemoryPlan


def each(field, **values):
    return {name: {field: value} for name, value in values.items()}


ORDERS = {
    "the longest chain goes first": ("A B C:B D:C", {}, "remaining_chain", "B C A D"),
    "a tie goes to more work downstream": ("A B C:A D:B E:B", {}, "remaining_chain", "B A C D E"),
    "estimates outweigh counts": ("A B C:B", each("estimate_seconds", A=9, B=1, C=1), "remaining_chain", "A B C"),
    "complexity stands in for them": ("A B C:B", each("complexity", A=9, B=1, C=1), "remaining_chain", "A B C"),
    "the median fills a gap": ("A B C", each("estimate_seconds", A=1, C=9), "remaining_chain", "C B A"),
    "a milestone adds nothing": ("A B M:B", each("milestone", M=True), "remaining_chain", "A B"),
    "priority beats any chain": ("A B:A C", each("priority", C=1), "remaining_chain", "C A B"),
    "prerequisites inherit priority": ("A B:A C:B D E:D", each("priority", E=1), "remaining_chain", "D E A B C"),
    "off the longest chain, ids count up": ("T10 T2 X Y:X", {}, "longest_chain", "X Y T2 T10"),
    "most dependents beats the chain": ("A B:A C:B D E:D F:D G:D", {}, "most_dependents", "D A B C E F G"),
    "no complexity counts as 5": ("A B C", each("complexity", A=6, C=4), "simplest_first", "C B A"),
    "what was ready earlier goes first": ("A B:A C", {}, "fifo", "A C B"),
}


@pytest.mark.parametrize(("text", "fields", "policy", "order"), ORDERS.values(), ids=ORDERS)
def test_the_order(text, fields, policy, order):
    assert MemoryPlan(text, fields, policy=policy).drain() == order.split()


EDITS = {
    "a new task lengthens a chain": (
        {"add_tasks": [{"id": "X", "depends_on": ["B"]}, {"id": "Y", "depends_on": ["X"]}]},
        "B",
    ),
    "a new edge moves a chain": ({"add_edges": [{"task": "A", "depends_on": "B"}]}, "B"),
    "a priority passes upwards": ({"update_tasks": [{"id": "D", "priority": 1}]}, "C"),
    "a revoked edge shortens a chain": ({"revoke_edges": [{"task": "E", "depends_on": "A"}]}, "C"),
    "a skipped task leaves its chain": ({"skip_tasks": [{"id": "E"}]}, "C"),
}


@pytest.mark.parametrize(("edit", "first"), EDITS.values(), ids=EDITS)
def test_ranks_follow_an_edit(edit, first):
    assert MemoryPlan("A B C D:C E:A").take() == ["A"]
    plan = MemoryPlan("A B C D:C E:A")
    plan.edit(**edit)
    assert plan.take() == [first]


def test_a_reopened_task_gets_its_chain_back():
    plan = MemoryPlan("A B C:B")
    plan.drain()
    for name in "AB":
        plan.act(actions.reopen, name, cascade=True)
    assert plan.drain() == ["B", "A", "C"]


def test_a_cycle_is_refused_with_its_path():
    with pytest.raises(Problem) as refused:
        MemoryPlan("A B:A C:B").edit(add_edges=[{"task": "A", "depends_on": "C"}])
    assert (refused.value.code, refused.value.extra["cycle"]) == ("cycle", ["A", "B", "C", "A"])
