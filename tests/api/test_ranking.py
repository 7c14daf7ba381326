import random

import pytest

from longpole.core import graph as graphs
from tests.support.harness import codes, graph, ids


def test_one_slot_goes_to_the_longest_chain_and_explain_says_why(api):
    api.plan("A B:A C:B D:A")
    assert api.report(api.take()[0])["now_ready"] == ["B", "D"]

    found = api.explain(slots=1)
    b, c, d = (found["by_id"][name] for name in "BCD")
    assert found["next"] == ["B"]
    assert found["longest_chains"] == {"length": 3, "total": 1, "total_is_exact": True, "shown": [["A", "B", "C"]]}
    assert (b["chosen"], b["on_longest_chain"], b["chain"], b["unlocks"]) == (True, True, 2, ["C"])
    assert [(r["code"], r["tasks"]) for r in d["reasons"]] == [("outranked", ["B"])]
    assert [(r["code"], r["tasks"]) for r in c["reasons"]] == [("waiting_on_dependency", ["B"])]
    assert ids(found["tasks"]) == ["B", "D", "C", "A"]
    assert ids(api.take()) == ["B"]


@pytest.mark.parametrize(("policy", "first"), [("longest_chain", "L4"), ("remaining_chain", "S1")])
def test_the_two_chain_policies_differ_on_a_nearly_finished_chain(api, policy, first):
    done = {"status": "succeeded"}
    api.plan(graph("L1 L2:L1 L3:L2 L4:L3 S1 S2:S1 S3:S2", L1=done, L2=done, L3=done), policy=policy)
    assert ids(api.take()) == [first]


def test_all_32_longest_chains_are_preferred_though_16_are_shown(api):
    api.plan("a1 a2 " + " ".join(f"x{n} y{n}:x{n}" for n in range(32)), policy="longest_chain")
    chains = api.explain()["longest_chains"]
    assert (chains["length"], chains["total"], len(chains["shown"])) == (2, 32, 16)
    assert ids(api.take(33)) == [f"x{n}" for n in range(32)] + ["a1"]


@pytest.mark.parametrize(
    ("policy", "tasks", "order"),
    [
        ("longest_chain", graph("T10 T2 T1"), "T1 T2 T10"),
        ("most_dependents", graph("A a1:A a2:a1 B b1:B b2:B b3:B C"), "B A C"),
        ("simplest_first", graph("A B C", A={"complexity": 7}, C={"complexity": 2}), "C B A"),
        ("fifo", graph("A B c:B"), "A B"),
        ("remaining_chain", graph("A a:A B", A={"complexity": 1}, a={"complexity": 1}, B={"complexity": 3}), "B A"),
        ("remaining_chain", graph("A B C", A={"estimate_seconds": 1}, C={"estimate_seconds": 9}), "C B A"),
        ("remaining_chain", graph("A a:A B b1:B b2:B"), "B A"),
        ("remaining_chain", graph("A a:A aa:a B b:B", b={"priority": 1}), "B A"),
        ("remaining_chain", graph("A M:A N:M B b:B", M={"milestone": True}, N={"milestone": True}), "B A"),
    ],
)
def test_each_policy_orders_ready_tasks_as_documented(api, policy, tasks, order):
    api.plan(tasks, policy=policy)
    assert ids(api.take(10)) == order.split()


def test_fifo_goes_by_when_a_task_became_ready(api):
    api.plan("late:A A early", policy="fifo")
    assert api.drain() == ["A", "early", "late"]


def test_ranks_follow_edits_skips_and_a_change_of_policy(api):
    api.plan("A B b:B")
    assert api.explain()["next"] == ["B", "A"]
    api.post("/plans/p/tasks", {"id": "a", "depends_on": ["A"]})
    api.post("/plans/p/tasks", {"id": "aa", "depends_on": ["a"]})
    assert api.explain()["next"] == ["A", "B"]
    api.act("a", "skip")
    assert api.explain()["next"] == ["B", "A"]
    api.patch("/plans/p", {"policy": "fifo"})
    assert api.explain()["next"] == ["A", "B"]


def test_a_succeeded_task_stops_chains_and_inherited_priority(api):
    api.plan(graph("A done:A far:done B b:B", done={"status": "succeeded"}, far={"priority": 5}))
    found = api.explain()
    assert found["next"] == ["far", "B", "A"]
    assert found["by_id"]["A"]["chain"] == 1


def test_a_ladder_of_24_diamonds_is_created_edited_and_explained(api):
    api.plan("j0 " + " ".join(f"l{n}:j{n} r{n}:j{n} j{n + 1}:l{n},r{n}" for n in range(24)))
    api.post("/plans/p/tasks", {"id": "end", "depends_on": ["j24"]})
    chains = api.explain()["longest_chains"]
    assert (chains["length"], chains["total"]) == (50, 2**24)
    assert ids(api.get("/plans/p/tasks/end/explain")["root_blockers"]) == ["j0"]


def test_the_count_of_chains_says_when_it_stops(api):
    api.plan("j0 " + " ".join(f"l{n}:j{n} r{n}:j{n} j{n + 1}:l{n},r{n}" for n in range(60)))
    chains = api.explain()["longest_chains"]
    assert (chains["total"], chains["total_is_exact"]) == (2**53 - 1, False)


def test_a_chain_20000_deep_is_created_edited_stranded_and_explained(api):
    api.plan("t0 " + " ".join(f"t{n}:t{n - 1}" for n in range(1, 20_000)))
    api.post("/plans/p/tasks", {"id": "end", "depends_on": ["t19999"]})
    found = api.explain()
    assert found["by_id"]["t0"]["chain"] == found["longest_chains"]["length"] == 20_001
    assert found["longest_chains"]["shown"][0][-2:] == ["…", "end"]
    assert len(api.post("/plans/p/edges", {"task": "t0", "depends_on": "end"}, expect=409)["cycle"]) == 20_002

    api.report(api.take()[0], "failed")
    last = api.get("/plans/p/tasks/end/explain")
    assert (codes(last), last["reasons"][0]["tasks"]) == (["upstream_failed"], ["t0"])


def test_graph_measures_agree_with_walking_every_path(monkeypatch):
    monkeypatch.setattr(graphs, "_BITSET_WIDTH", 4)
    rng = random.Random(1)
    for _ in range(200):
        size = rng.randint(1, 9)
        down = [{m for m in range(n + 1, size) if rng.random() < 0.3} for n in range(size)]
        paths = [[n] for n in range(size)]
        for path in paths:
            paths += [[*path, m] for m in down[path[-1]]]
        longest = [path for path in paths if len(path) == max(map(len, paths))]

        chains = graphs.longest_chains(down, [1] * size)
        assert (chains.total, chains.shown) == (len(longest), sorted(longest)[:16])
        assert {n for n in range(size) if chains.members[n]} == {n for path in longest for n in path}
        reached = [len({path[-1] for path in paths if path[0] == n}) - 1 for n in range(size)]
        assert graphs.dependents(down, [1] * size) == reached


@pytest.mark.parametrize(
    ("policy", "order"), [("most_dependents", "A X Z"), ("longest_chain", "A X Z"), ("fifo", "X A Z")]
)
def test_a_task_that_comes_back_has_its_rank_whatever_happened_while_it_was_finished(api, policy, order):
    api.plan(graph("Z X Y:X A B:A C:A", Z={"status": "skipped"}, A={"status": "skipped"}), policy=policy)
    for name in "AZ":
        api.act(name, "retry")
    assert api.explain()["next"] == order.split()
    api.act("Z", "skip")
    api.patch("/plans/p", {"policy": "remaining_chain"})
    api.act("Z", "retry")
    assert api.explain()["next"] == ["A", "X", "Z"]
