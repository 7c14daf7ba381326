"""The simulator, and the search for a better order."""

import heapq
import random
from datetime import timedelta

import pytest

from longpole.core.dispatch import outcomes
from longpole.core.execution import leases
from longpole.core.forecast import estimate, order_search, remaining
from longpole.core.forecast.learning import Lessons
from longpole.core.forecast.remaining import Remaining
from longpole.core.forecast.simulate import simulate
from longpole.core.model import Pool
from tests.support.harness import graph, ids
from tests.support.memory_plan import START, MemoryPlan

# Longest first takes 7 on two slots. 3+3 beside 2+2+2 takes 6.
UNEVEN = [{"id": name, "estimate_seconds": size * 60} for name, size in zip("ABCDE", (3, 3, 2, 2, 2), strict=True)]


def run_live(api, clock, seconds):
    """When each task ends, if agents ask the moment that one does."""
    now, running, ends, outcomes = 0, [], {}, []
    while True:
        for job in api.take(1000, outcomes=outcomes):
            heapq.heappush(running, (now + seconds[job["id"]], job["id"], job["lease"]))
        if not running:
            return ends
        clock.advance(running[0][0] - now)
        now, outcomes = running[0][0], []
        while running and running[0][0] == now:
            _, name, lease = heapq.heappop(running)
            ends[name] = now
            outcomes.append({"lease": lease, "status": "succeeded"})


def simulated_and_dispatched(plan):
    """When each task ends: by the simulator, and by real rounds that are asked the moment anything comes free."""
    board, world = plan.board, plan.world
    left = remaining_of(board)
    seconds = [task.terms.estimate_seconds for task in left.model.sources]
    found = simulate(left.model, left.positions(), seconds, fifo=left.fifo)
    simulated = {task.id: end for task, end in zip(left.model.tasks, found, strict=True) if not task.terms.milestone}
    now, running, ends = 0, [], {}
    while board.plan.state != "succeeded":
        for name in plan.take(1000):
            heapq.heappush(running, (now + board.ids[name].terms.estimate_seconds, name))
        if not running or running[0][0] > now:
            now += 1
            plan.wait(1)
            world.held.advance(world.now)
        while running and running[0][0] == now:
            ends[name := heapq.heappop(running)[1]] = now
            lease = leases.issue(board.plan, board.current(board.ids[name]))
            outcomes.report(board, outcomes.WorkerReport("succeeded", lease))  # all in one step, as in one dispatch
    return simulated, ends


def remaining_of(board):
    model = order_search.model_for(board)
    return Remaining(model, estimate.beliefs_of(model, Lessons({}, "")), fifo=board.plan.policy == "fifo")


def plan_of(tasks, pool, **settings):
    plan = MemoryPlan("", pools={"opus": pool}, **settings)
    plan.edit(add_tasks=tasks)
    return plan


@pytest.mark.parametrize("policy", ["remaining_chain", "longest_chain", "most_dependents", "simplest_first", "fifo"])
@pytest.mark.parametrize("pool", [3, Pool("opus", 3, 4), Pool("opus", 3, None, START + timedelta(seconds=30))])
def test_the_simulator_gives_the_schedule_of_dispatch(policy, pool, monkeypatch):
    rng = random.Random(f"{policy}{pool}")
    needs = [{}, {"uses": {"opus": 1}}, {"uses": {"opus": 1}}, {"uses": {"opus": 2}}, {"writes": ["src/a"]}]
    tasks = [
        {
            "id": f"t{n}",
            "depends_on": [f"t{m}" for m in range(n) if rng.random() < 0.03],
            "estimate_seconds": rng.randint(1, 9),
            "complexity": rng.randint(1, 10),
            "priority": int(rng.random() < 0.05),
            **rng.choice([*needs, {"reads": ["src"]}, {"milestone": True}]),
        }
        for n in range(80)
    ]
    plan = plan_of(tasks, pool, policy=policy, max_running=4)
    if policy == "remaining_chain":
        monkeypatch.setattr(order_search, "MOST_SIMULATIONS", 20)
        model = order_search.model_for(plan.board)
        order_search.adopt(plan.board, order_search.search(model, 1, rng.random))
    simulated, dispatched = simulated_and_dispatched(plan)
    assert simulated == dispatched


def wide_and_narrow(size):
    rng = random.Random(1)
    tasks = [
        {
            "id": str(n),
            "estimate_seconds": rng.randint(1, 9),
            "uses": {"opus": rng.choice([1, 2, 8])},
            "writes": [f"src/{n}.py" if n % 21 else "src"],
        }
        for n in range(size)
    ]
    return plan_of(tasks, 8)


def test_wide_tasks_are_simulated_truly_at_a_cost_in_proportion_to_the_plan():
    simulated, dispatched = simulated_and_dispatched(wide_and_narrow(200))
    assert simulated == dispatched
    small, large = (remaining_of(wide_and_narrow(size).board) for size in (500, 2000))
    assert large.lengths([large.typical()])[1] < 6 * small.lengths([small.typical()])[1]


def test_a_plan_that_costs_too_much_to_simulate_gets_its_lower_bound(monkeypatch):
    left = remaining_of(wide_and_narrow(100).board)
    [simulated], _ = left.lengths([left.typical()])
    monkeypatch.setattr(remaining, "_LOOKS", 0)
    found = estimate.outlook(left, random.Random(0).random)
    assert (found.samples, found.limit.kind) == (0, "pool")
    assert 0.6 * simulated < found.p50 < 1.1 * simulated


def test_the_search_beats_longest_first_and_explain_says_by_how_much(api, clock):
    api.plan(UNEVEN, max_running=2)
    found = api.explain()
    assert found["search"]["saving_seconds"] == 60
    assert "should save 60 s of 7 min" in found["summary"]
    assert max(run_live(api, clock, {task["id"]: task["estimate_seconds"] for task in UNEVEN}).values()) == 360


def test_the_search_leaves_a_pool_idle_where_that_ends_sooner(api, clock):
    """If `filler` took the free unit, `wide` and the long task behind it would start late."""
    api.put("/pools/gpu", {"capacity": 2})
    seconds = {"first": 20, "gate": 10, "wide": 10, "tail": 100, "filler": 60, "after": 110}
    fields = {name: {"estimate_seconds": length} for name, length in seconds.items()}
    for name, units in {"first": 1, "wide": 2, "filler": 1}.items():
        fields[name]["uses"] = {"gpu": units}
    api.plan(graph("first gate wide:gate tail:wide filler:gate after:first", **fields))
    assert api.explain()["search"]["saving_seconds"] == 50
    assert max(run_live(api, clock, seconds).values()) == 130


def test_without_a_limit_or_without_estimates_the_order_is_the_chains(api):
    api.plan(UNEVEN)
    api.plan("A B", id="q", max_running=1)
    assert api.explain()["next"] == list("ABCDE")
    assert "no max_running" in api.post("/plans/p/optimize")["message"]
    assert "no estimates" in api.post("/plans/q/optimize")["message"]


def test_the_searched_order_yields_to_priority_and_to_edits_and_can_be_found_again(api):
    api.plan(UNEVEN, max_running=2)
    order = ids(api.explain()["tasks"])
    api.post("/plans/p/tasks", {"id": "long", "estimate_seconds": 900, "depends_on": [order[-1]]})
    found = api.explain()
    assert found["next"][0] == order[-1]
    assert "before later edits" in found["search"]["message"]
    api.patch(f"/plans/p/tasks/{order[-2]}", {"priority": 1})
    api.post("/plans/p/optimize")
    assert api.explain()["next"][0] == order[-2]

    api.patch(f"/plans/p/tasks/{order[-2]}", {"priority": 0})
    api.delete(f"/plans/p/edges/long/{order[-1]}")
    api.act("long", "skip")
    assert api.post("/plans/p/optimize")["expected_seconds"] == 360
    assert ids(api.explain()["tasks"])[:5] == order
    api.patch("/plans/p", {"max_running": None})
    assert api.explain()["next"] == list("ABCDE")


def test_learned_durations_rank_a_new_plan_and_then_stay_fixed_until_it_is_optimized(api, clock):
    def teach(name, seconds):
        api.plan([{"id": f"{kind}{n}", "kind": kind} for kind in seconds for n in range(3)], id=name)
        jobs, start = api.take(9, name, lease_seconds=1e6), clock.now
        for job in sorted(jobs, key=lambda job: seconds[job["kind"]]):
            clock.advance(seconds[job["kind"]] - (clock.now - start).total_seconds())
            api.report(job)

    teach("first", {"docs": 10, "build": 100})
    api.plan(graph("D d:D B", D={"kind": "docs"}, d={"kind": "docs"}, B={"kind": "build"}))
    assert api.explain()["next"] == ["B", "D"]
    teach("second", {"docs": 100_000})
    api.post("/plans/p/tasks", {"id": "e", "kind": "docs", "depends_on": ["d"]})
    assert api.explain()["next"] == ["B", "D"]
    api.post("/plans/p/optimize")
    assert api.explain()["next"] == ["D", "B"]
