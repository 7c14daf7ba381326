"""Nothing starves: kept places through the service, across plans and replicas."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.harness import eventually, graph, ids, sql

GPU = {"uses": {"gpu": 1}}


def done(*jobs):
    return [{"lease": job["lease"], "status": "succeeded"} for job in jobs]


def keeps_a_place(server, plan):
    return sql(server.database, "SELECT 1 FROM longpole.plans WHERE id = %s AND kept_until IS NOT NULL", [plan])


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
        api.plan([{"id": f"t{n}", **GPU} for n in range(6)], id=name, priority=priority)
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


def test_an_older_place_for_something_else_gives_a_plan_no_head_start(api):
    api.put("/pools/gpu", {"capacity": 1})
    tasks = [{"id": f"t{n}", **GPU} for n in range(6)]
    api.plan([{"id": "long", "writes": ["docs"], "priority": 1}, *tasks, {"id": "later", "writes": ["docs"]}])
    api.plan(tasks, id="q")
    _, job = api.take(3)
    order = ""
    for _ in range(6):
        assert api.take(1, "q") == api.take(1, "p") == []
        [job] = api.take(2, job["plan"], outcomes=done(job)) + api.take(2, "q") + api.take(2, "p")
        order += job["plan"]
    assert order in ("pqpqpq", "qpqpqp")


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
