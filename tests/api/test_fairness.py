"""Nothing starves: kept places through the service, across plans and replicas."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import httpx2
import pytest

from tests.support.harness import eventually, graph, ids, sql
from tests.support.polling import until_waiting

GPU = {"uses": {"gpu": 1}}


def done(*jobs):
    return [{"lease": job["lease"], "status": "succeeded"} for job in jobs]


def keeps_a_place(server, plan):
    return sql(server.database, "SELECT 1 FROM longpole.plans WHERE id = %s AND ledger->'kept' IS NOT NULL", [plan])


@pytest.mark.parametrize("priority", [100, 0])
@pytest.mark.parametrize(
    ("large", "small"),
    [({"writes": ["src"]}, lambda n: {"writes": [f"src/{n}.py"]}), ({"uses": {"gpu": 2}}, lambda _: GPU)],
    ids=["folder", "pool"],
)
def test_a_task_that_needs_everything_is_among_the_first_dozen_of_322(api, large, small, priority):
    api.put("/pools/gpu", {"capacity": 2})
    chain = [{"id": f"c{n}", "depends_on": [f"c{n - 1}" if n else "large"]} for n in range(20)]
    head = [{"id": "start"}, {"id": "large", "depends_on": ["start"], "priority": priority, **large}]
    api.plan(head + chain + [{"id": f"s{n}", **small(n)} for n in range(300)], max_running=2)
    running = api.take(2)
    order = ids(running)
    while "large" not in order:
        started = api.take(2, outcomes=done(running.pop(0)))
        running += started
        order += ids(started)
    assert len(order) <= (3 if priority else 12)


@pytest.mark.parametrize("priorities", [(100, -100), (0, 0)])
def test_two_plans_share_a_pool_of_one_each_with_its_own_worker_and_replica(api, other, server, priorities):
    api.put("/pools/gpu", {"capacity": 1})
    for name, priority in zip("pq", priorities, strict=True):
        api.plan([{"id": f"t{n}", **GPU} for n in range(6)], id=name, priority=priority, workspace=name)
    order = []

    def work(client, plan, rival):
        jobs = []
        while jobs := client.take(1, plan, outcomes=done(*jobs), wait_seconds=10):
            order.append(plan)
            if order.count(rival) < 6:  # last until the other worker has asked, as any real task does
                eventually(lambda: keeps_a_place(server, rival))

    with ThreadPoolExecutor() as pool:
        second = pool.submit(work, other, "q", "p")
        eventually(lambda: order)
        work(api, "p", "q")
        second.result()
    assert "".join(order) == ("qppppppqqqqq" if priorities[0] else "qp" * 6)


@pytest.fixture
def held(api, clock):
    """The job with which plan q holds the whole pool, while the better plan p has asked for it."""
    api.put("/pools/gpu", {"capacity": 1})
    api.plan(graph("A B C", A=GPU, B=GPU, C=GPU), id="q")
    api.plan(graph("X", X=GPU), priority=1)
    [job] = api.take(1, "q")
    assert api.take(1, "p") == []
    return job


def test_the_reason_names_the_task_and_its_plan_now_and_in_the_past_round(api, other, held):
    reply = other.dispatch("q", outcomes=done(held))
    assert (reply["idle"]["state"], reply["idle"]["reason_counts"]) == ("waiting", {"reserved": 2})
    [now] = api.explain("q")["by_id"]["B"]["reasons"]
    assert (now["code"], now["tasks"], now["plans"]) == ("reserved", ["X"], ["p"])
    assert now["message"] == "It needs gpu, where a place is kept for X of plan p."
    assert ids(api.take(1, "p")) == ["X"]
    assert api.get("/plans/q/tasks/B/explain", round=reply["round"])["reasons"] == [now]


ENDINGS = {
    "its plan stops asking": lambda api, clock: clock.advance(10),
    "its plan is paused": lambda api, _: api.post("/plans/p/pause"),
    "its plan is deleted": lambda api, _: api.delete("/plans/p"),
    "its plan loses priority": lambda api, _: api.patch("/plans/p", {"priority": -1}),
    "it is skipped": lambda api, _: api.act("X", "skip"),
    "it needs approval": lambda api, _: api.patch("/plans/p/tasks/X", {"needs_approval": True}),
    "it can no longer fit": lambda api, _: api.patch("/plans/p/tasks/X", {"uses": {"gpu": 2}}),
    "its worker takes other work": lambda api, _: (api.post("/plans/p/tasks", {"id": "Y", "priority": 1}), api.take()),
}


@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
def test_a_waiter_gets_the_pool_when_a_place_ends_because(api, other, server, clock, held, ending):
    api.report(held)
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(other.take, 1, "q", wait_seconds=10)
        eventually(lambda: keeps_a_place(server, "q"))
        assert not waiter.done()
        ending(api, clock)
        assert ids(waiter.result()) == ["B"]


def test_a_dry_run_and_an_explanation_keep_no_place(api, clock, held):
    clock.advance(10)
    api.dispatch("p", dry_run=True)
    api.explain("p")
    assert ids(api.take(1, "q", outcomes=done(held))) == ["B"]


def test_another_plan_backfills_what_it_gives_back_in_time(api, clock):
    api.put("/pools/gpu", {"capacity": 2})
    lengths = {"A": 100, "long": 80, "short": 50}
    api.plan([{"id": name, "estimate_seconds": seconds, **GPU} for name, seconds in lengths.items()], id="q")
    api.plan([{"id": "X", "uses": {"gpu": 2}}], priority=1)
    assert ids(api.take(1, "q")) == ["A"]
    clock.advance(30)
    assert api.take(1, "p") == []
    assert ids(api.take(2, "q")) == ["short"]


@pytest.mark.parametrize(("workspace", "expected"), [("default", []), ("elsewhere", ["B"])])
def test_a_path_is_kept_only_within_its_workspace(api, workspace, expected):
    api.plan(graph("A X", A={"writes": ["src/a"]}, X={"writes": ["src"]}), priority=1)
    api.plan(graph("B", B={"writes": ["src/b"]}), id="q", workspace=workspace)
    assert ids(api.take(2)) == ["A"]
    assert ids(api.take(1, "q")) == expected


def test_places_that_cross_in_two_plans_do_not_deadlock(api, clock):
    """By age alone P0 would wait for Q, Q for P1, and by rank P1 for P0."""
    api.plan(graph("A B", A={"writes": ["a"]}, B={"writes": ["b"]}), id="holder")
    api.plan(graph("P1", P1={"writes": ["a", "x", "z"]}))
    api.plan(graph("Q", Q={"writes": ["a", "x", "y"]}), id="q")
    jobs = api.take(2, "holder")
    assert api.take(1, "p") == api.take(1, "q") == []
    api.post("/plans/p/tasks", {"id": "P0", "priority": 1, "writes": ["b", "y", "z"]})
    assert api.take(1, "p") == []
    order = []
    for _ in range(3):
        api.dispatch(None, limit=0, outcomes=done(*jobs))
        jobs = api.take(1, "q") + api.take(1, "p")
        order += ids(jobs)
    assert order == ["P0", "Q", "P1"]


def test_a_waiter_that_hangs_up_keeps_nothing(api, server, clock):
    api.put("/pools/gpu", {"capacity": 1})
    api.plan("A B", id="q", defaults=GPU)
    api.plan("X", priority=1, defaults=GPU)
    [job] = api.take(1, "q")
    with pytest.raises(httpx2.ReadTimeout):
        api.http.post("/dispatch", json={"plan": "p", "wait_seconds": 30}, timeout=0.5)
    eventually(lambda: not keeps_a_place(server, "p"))
    assert ids(api.take(1, "q", outcomes=done(job))) == ["B"]


def test_a_rate_outlasts_its_tasks_and_plans_and_wakes_a_waiter_on_any_replica(api, other, clock):
    api.put("/pools/gpu", {"capacity": 3, "per_seconds": 60})
    api.plan("A B", defaults=GPU)
    assert api.drain() == ["A", "B"]
    api.delete("/plans/p")
    clock.advance(10)
    api.plan("X Y Z W", defaults=GPU)
    assert other.drain() == ["X"]
    [reason] = api.explain()["by_id"]["Y"]["reasons"]
    assert (reason["code"], reason["until"]) == ("pool_full", "2030-01-01T00:01:00Z")
    assert (api.dispatch()["idle"]["until"], api.get("/pools/gpu")["in_use"]) == (reason["until"], 3)
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(other.take, 9, wait_seconds=30)
        until_waiting(other, 1)
        clock.advance(50)
        assert ids(waiter.result()) == ["Y", "Z"]


def test_a_release_pauses_its_pools_for_every_plan_until_then_or_until_an_admin_ends_it(api, other, clock):
    api.put("/pools/gpu", {"capacity": 9})
    api.plan("A B", defaults=GPU)
    api.plan("X Y", id="q", defaults=GPU)
    a, b = api.take(2)
    api.report(a, "released", pause_pools=True, expect=422)
    api.report(a, "released", retry_after_seconds=30, pause_pools=True)
    assert other.get("/pools/gpu").items() >= {"in_use": 1, "paused_until": "2030-01-01T00:00:30Z"}.items()
    assert other.dispatch("q")["idle"]["until"] == "2030-01-01T00:00:30Z"
    clock.advance(30)
    assert ids(other.take(1, "q")) == ["X"]
    api.report(b, "released", retry_after_seconds=1e6, pause_pools=True)
    assert api.get("/pools/gpu")["paused_until"] == "2030-01-01T01:00:30Z"
    assert other.take(1, "q") == []
    api.put("/pools/gpu", {"capacity": 9})
    assert ids(other.take(1, "q")) == ["Y"]


def test_releases_that_name_no_wait_back_off_once_they_repeat(api, clock):
    api.plan("A")
    for _ in range(5):
        api.report(*api.take(), "released", retry_after_seconds=0)
    for seconds in (0, 0, 0, 1, 2, 4, 8, 16, 32, 60, 60):
        api.report(*api.take(), "released")
        if seconds:
            assert datetime.fromisoformat(api.dispatch()["idle"]["until"]) == clock.now + timedelta(seconds=seconds)
            clock.advance(100)
    api.report(*api.take(), "released", question="Which?")
    api.act("A", "answer", text="This")
    api.report(*api.take(), "released")
    assert api.take()


def test_an_admin_ends_a_pause_and_a_snapshot_keeps_the_rate(api):
    api.put("/pools/calls", {"capacity": 9, "per_seconds": 60})
    api.plan("A B", defaults={"uses": {"calls": 1}})
    api.report(*api.take(), "released", retry_after_seconds=600, pause_pools=True)
    assert api.take() == []
    assert api.post("/pools/calls/resume")["per_seconds"] == 60
    api.report(*api.take())
    snapshot = api.get("/plans/p/export")
    api.delete("/plans/p")
    api.delete("/pools/calls")
    api.post("/plans/import", snapshot)
    assert (snapshot["version"], api.get("/pools/calls")["per_seconds"]) == (3, 60)
    api.put("/pools/calls", {"capacity": 9})
    plain = api.get("/plans/p/export")
    assert (plain["version"], plain["per_seconds"]) == (3, {})


@pytest.mark.parametrize(("change", "in_use"), [("delete", 0), ("drop the rate", 0), ("lengthen", 1)])
def test_replicas_agree_on_what_was_spent_before_a_rate_changed(api, other, clock, change, in_use):
    api.put("/pools/gpu", {"capacity": 3, "per_seconds": 60})
    api.plan("A B", defaults=GPU)
    for _ in "AB":
        api.report(*api.take())
        clock.advance(40)
    if change == "delete":
        api.delete("/pools/gpu")
    elif change == "drop the rate":
        api.put("/pools/gpu", {"capacity": 3})
    api.put("/pools/gpu", {"capacity": 3, "per_seconds": 600})
    assert [each.get("/pools/gpu")["in_use"] for each in (api, other)] == [in_use, in_use]


def test_a_delegated_attempt_pauses_the_pool_that_it_took(api):
    api.put("/pools/gpu", {"capacity": 9})
    api.plan("A")
    child = api.on(*api.take(), "delegate", task=GPU)
    api.report(child, "released", retry_after_seconds=600, pause_pools=True)
    assert api.get("/pools/gpu")["paused_until"]
