"""Kept places within one plan: who waits, who may go ahead, and what it costs."""

import pytest

from longpole.core.editing import actions
from longpole.core.model import Agent
from longpole.core.scheduling.decide import choose
from longpole.core.scheduling.scene import Ask
from tests.support.memory_plan import MemoryPlan

ADA, BOB = (Agent("ada", ("go",)),), (Agent("bob"),)


def needs(text):
    """Fields from `"gpu=2 w:src r:docs 60s"`."""
    fields = {}
    for word in text.split():
        if "=" in word:
            fields.setdefault("uses", {})[word.split("=")[0]] = int(word.split("=")[1])
        elif ":" in word:
            fields.setdefault({"w": "writes", "r": "reads"}[word[0]], []).append(word[2:])
        else:
            fields["estimate_seconds"] = float(word[:-1])
    return fields


def waiting(running, first, others, priority=1, **fields):
    """A plan in which R0, R1... have started, and then `first` and the others, T0, T1..., were added."""
    started = {f"R{n}": needs(text) for n, text in enumerate(running)}
    plan = MemoryPlan(" ".join(started), started, {"gpu": 4, "db": 1}, policy="fifo")
    assert len(plan.take(9)) == len(running)
    added = [{"id": f"T{n}", **needs(text)} for n, text in enumerate(others)]
    plan.edit(add_tasks=[{"id": "first", "priority": priority, **needs(first), **fields}, *added])
    return plan


# What runs, what the first in rank needs, what those behind it need, and which of them start.
CASES = {
    "a folder is kept": (["w:src/a"], "w:src", ["w:src/b", "r:src/c", "w:docs", ""], "T2 T3"),
    "a file is kept from a writer of its folder": (["w:a"], "w:a w:src/b", ["w:src", "w:src/c"], "T1"),
    "readers cannot starve a writer": (["r:src"], "w:src", ["r:src"], ""),
    "readers share with a reader that waits": (["w:src/a"], "r:src", ["r:src/b", "w:src/c"], "T0"),
    "a whole pool is kept": (["gpu=1"], "gpu=4", ["gpu=1", "db=1"], "T1"),
    "units that it will not need are free": (["gpu=2"], "gpu=3", ["gpu=2", "gpu=1", "gpu=1"], "T1"),
    "all that it needs is kept, not only what it lacks": (["w:a"], "w:a db=1", ["db=1"], ""),
    "it counts on the units of the task that it waits for": (["w:a gpu=1"], "w:a gpu=1", ["gpu=1"] * 4, "T0 T1 T2"),
    "what ends in time goes ahead": (["gpu=1 60s"], "gpu=4 9s", ["gpu=1 61s", "gpu=1 60s"], "T1"),
    "a path is free when its last holder ends": (["r:s 9s", "r:s 60s"], "w:s 9s", ["r:s 61s", "r:s 50s"], "T1"),
    "a pool is free when enough have ended": (["gpu=1 9s", "gpu=1 60s"], "gpu=3 9s", ["gpu=1 10s", "gpu=1 9s"], "T1"),
    "it starts when the last thing is free": (["gpu=1 9s", "db=1 60s"], "gpu=4 db=1 9s", ["gpu=1 60s"], "T0"),
    "nothing is kept for what can never fit": (["gpu=1"], "gpu=5", ["gpu=1"], "T0"),
    "the second in line keeps nothing": (["w:a"], "w:a", ["w:a w:b", "w:b"], "T1"),
}


@pytest.mark.parametrize(("running", "first", "others", "expected"), CASES.values(), ids=CASES)
def test_who_goes_ahead_of_a_task_that_waits(running, first, others, expected):
    at_once, singly = waiting(running, first, others), waiting(running, first, others)
    assert at_once.take(9) == [name for _ in others for name in singly.take()] == expected.split()


def test_the_reason_names_the_task_and_the_plan_is_only_waiting():
    plan = waiting(["w:src/a"], "w:src", ["w:src/b", "w:src/a"])
    assert plan.reasons("T0") == {"reserved": ["first"]}
    assert plan.reasons("first") == {"path_conflict": ["R0"]}
    assert plan.take() == []
    assert (plan.idle["state"], plan.idle["crowded"], plan.idle["reason_counts"]["reserved"]) == ("waiting", True, 2)


@pytest.mark.parametrize(("elapsed", "expected"), [(30, ["T0", "T1"]), (31, ["T1"]), (61, [])])
def test_less_is_lent_as_time_passes_and_nothing_once_the_holder_overruns(elapsed, expected):
    plan = waiting(["gpu=1 60s"], "gpu=4 9s", ["gpu=1 30s", "gpu=1 0s"])
    plan.wait(elapsed)
    assert plan.take(9) == expected


@pytest.mark.parametrize("fields", [{"needs_approval": True}, {"requires": ["go"]}, {"assignee": "ada"}])
def test_nothing_is_kept_for_a_task_that_waits_for_someone(fields):
    assert waiting(["gpu=1"], "gpu=4", ["gpu=1"], **fields).take(9, BOB) == ["T0"]


def test_nothing_is_kept_while_a_task_backs_off():
    plan = waiting(["db=1"], "gpu=4", ["gpu=1", "gpu=1"])
    assert plan.take() == ["first"]
    plan.report("first", "released", retry_after_seconds=5)
    assert plan.take() == ["T0"]
    plan.wait(5)
    assert plan.take() == []


def test_a_task_is_overtaken_four_times_by_those_of_its_own_priority():
    plan = waiting(["w:src/a"], "w:src", [f"w:src/{n}" for n in range(9)], priority=0)
    assert [plan.take(3), plan.take(3)] == [["T0", "T1", "T2"], ["T3"]]
    assert plan.reasons("T4") == {"reserved": ["first"]}


def test_a_place_holds_against_other_workers_only_while_an_able_one_asks():
    plan = waiting(["gpu=1"], "gpu=4", ["gpu=1"] * 3, requires=["go"])
    plan.edit(add_tasks=[{"id": "other", "assignee": "ada", "needs_approval": True}])
    assert plan.take(1, ADA) == plan.take(1, BOB) == []
    plan.wait(9)
    assert plan.take(1, ADA) == []
    plan.wait(9)
    assert plan.take(1, BOB) == []
    plan.wait(1)
    assert plan.take(1, BOB) == ["T0"]

    assert plan.take(1, ADA) == []
    plan.act(actions.approve, "other")
    assert plan.take(1, ADA) == ["other"]
    assert plan.take(1, BOB) == ["T1"]

    assert plan.take(1, ADA) == []
    plan.act(actions.skip, "first", bypass=False)
    assert plan.take(1, BOB) == ["T2"]


def test_two_tasks_that_each_need_what_the_other_waits_for_both_run():
    plan = waiting(["w:a", "w:b"], "w:a w:c", ["w:b w:c w:a"])
    assert plan.take(9) == []
    plan.report("R1")
    plan.report("R0")
    assert plan.drain() == ["first", "T0"]


@pytest.mark.parametrize("seconds", [None, lambda n: 1000 + n, lambda n: 100 + n / 100], ids=["none", "long", "near"])
def test_a_crowd_behind_a_place_is_passed_over_whole_and_a_short_task_is_still_found(seconds):
    def timed(text, length):
        return f"{text} {length}s" if seconds else text

    crowd = [timed(f"w:src/{n}", seconds and seconds(n)) for n in range(500)]
    plan = waiting([timed("w:src/a", 99)], timed("w:src", 9), crowd)
    assert plan.take() == plan.take() == []
    assert plan.idle["reason_counts"]["reserved"] == 500
    assert len(choose(plan.board, Ask(1)).passed) < 70
    plan.edit(add_tasks=[{"id": "short", **needs(timed("w:src/short", 60))}])
    assert plan.take() == (["short"] if seconds else [])
