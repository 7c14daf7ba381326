import pytest

from longpole.service.tokens import digest
from tests.support.harness import Api, graph, sql


@pytest.fixture
def run(api, clock):
    def run(seconds, status="succeeded", plan="p", **fields):
        [job] = api.take(plan=plan, agent="ann")
        clock.advance(seconds)
        api.report(job, status, **fields)

    return run


def report_of(api, plan="p"):
    found = api.get(f"/plans/{plan}/report")
    assert sum(found["causes"].values()) == pytest.approx(found["seconds"])
    return found


def links(found):
    return [(link["task"], link["cause"], link["seconds"]) for link in found["chain"]]


def test_every_second_has_one_cause(api, clock, run):
    fields = {"build": {"retries": 1, "estimate_seconds": 500, "kind": "code"}, "deploy": {"needs_approval": True}}
    api.plan(graph("build deploy:build", **fields))
    clock.advance(5)
    run(100, "failed", tokens=30, cost=0.25)
    clock.advance(25)
    run(1000, tokens=70, cost=0.5)
    clock.advance(3000)
    assert report_of(api)["causes"]["awaiting_approval"] == 3000
    api.act("deploy", "approve")
    run(900)
    clock.advance(9999)
    found = report_of(api)
    assert links(found) == [
        ("build", "no_worker", 5),
        ("build", "failed_attempts", 100),
        ("build", "backing_off", 10),
        ("build", "no_worker", 15),
        ("build", "running", 1000),
        ("deploy", "awaiting_approval", 3000),
        ("deploy", "running", 900),
    ]
    assert found["summary"] == "1 h 24: 32 min running, 50 min waiting for approval of deploy."
    assert (found["tokens"], found["cost"], found["failed_share"]) == (100, 0.75, 0.05)
    assert found["failed"] == {"attempts": 1, "seconds": 100, "tokens": 30, "cost": 0.25}
    assert found["parallelism"] == {"mean": 1, "peak": 1}
    assert [(row["kind"], row["actual_seconds"], row["ratio"]) for row in found["durations"]] == [
        (None, 900, None),
        ("code", 1000, 2),
    ]


@pytest.mark.parametrize(
    ("need", "cause", "name"), [({"uses": {"gpu": 1}}, "pool_full", "gpu"), ({"writes": ["a"]}, "path_conflict", "a")]
)
def test_it_names_the_other_plan_that_held_a_pool_or_a_path(api, clock, run, need, cause, name):
    api.put("/pools/gpu", {"capacity": 1})
    api.plan([{"id": "theirs", **need}], id="other")
    api.plan([{"id": "ours", **need}])
    run(100, plan="other")
    clock.advance(7)
    run(20)
    found = report_of(api)
    assert found["causes"] == {cause: 100, "running": 20, "no_worker": 7}
    assert [found["chain"][0][key] for key in ("name", "held_by", "plans")] == [name, ["theirs"], ["other"]]


def test_a_draft_a_pause_a_question_a_failure_and_a_spent_budget_are_told_apart(api, clock, run):
    api.plan("a", state="draft", token_budget=10)
    clock.advance(1)
    api.post("/plans/p/freeze")
    run(2, "released", question="Which?")
    clock.advance(4)
    api.act("a", "answer", text="That.")
    run(8, "failed", tokens=10)
    clock.advance(16)
    api.act("a", "retry")
    clock.advance(32)
    api.patch("/plans/p", {"token_budget": 99})
    api.post("/plans/p/pause")
    clock.advance(64)
    api.post("/plans/p/resume")
    run(128)
    assert report_of(api)["causes"] == {
        "running": 130,
        "plan_not_active": 65,
        "budget_exhausted": 32,
        "failed": 16,
        "failed_attempts": 8,
        "awaiting_answer": 4,
    }


def test_it_follows_edges_and_tasks_that_came_and_went(api, clock, run):
    api.plan("a")
    [job] = api.take()
    clock.advance(10)
    api.post("/plans/p/tasks", {"id": "first"})
    api.report(job, "released", wait_for=["first"])
    [job] = api.take()
    clock.advance(20)
    api.post("/plans/p/changes", {"revoke_edges": [{"task": "a", "depends_on": "first"}]})
    [last] = api.take()
    api.report(job)
    clock.advance(30)
    api.report(last)
    assert links(report_of(api)) == [("a", "running", 10), ("first", "running", 20), ("a", "running", 30)]
    clock.advance(40)
    api.act("a", "reopen")
    run(50)
    assert links(report_of(api))[-3:] == [
        ("a", "failed_attempts", 30),
        (None, "plan_not_active", 40),
        ("a", "running", 50),
    ]


def test_a_running_plan_is_followed_from_the_head_of_its_longest_chain(api, clock):
    api.plan(graph("small gate last:gate", gate={"needs_approval": True}))
    api.take()
    clock.advance(60)
    assert links(report_of(api)) == [("gate", "awaiting_approval", 60)]


def test_an_expired_lease_is_a_failed_attempt_unless_its_success_still_comes(api, clock):
    api.plan("a")
    [job] = api.take(lease_seconds=10)
    clock.advance(11)
    assert report_of(api)["causes"] == {"failed_attempts": 11}
    api.post("/plans/p/tasks", {"id": "b", "status": "skipped"})
    clock.advance(9)
    api.report(job)
    assert report_of(api)["causes"] == {"running": 20}


def test_limits_that_have_since_been_raised_are_known_from_the_rounds(api, clock):
    api.put("/pools/gpu", {"capacity": 1})
    api.plan([{"id": name, "uses": {"gpu": 1}} for name in "ab"], max_running=1)
    [first] = api.take(2)
    clock.advance(100)
    api.patch("/plans/p", {"max_running": 2})
    assert api.take() == []
    clock.advance(50)
    api.put("/pools/gpu", {"capacity": 2})
    [second] = api.take()
    api.report(first)
    clock.advance(5)
    api.report(second)
    assert report_of(api)["causes"] == {"plan_at_capacity": 100, "pool_full": 50, "running": 5}


def test_what_the_record_cannot_tell_is_called_so(api, clock, run):
    api.plan(graph("a", a={"writes": ["old"]}))
    clock.advance(10)
    api.patch("/plans/p/tasks/a", {"writes": ["new"]})
    run(5)
    assert report_of(api)["causes"] == {"not_recorded": 10, "running": 5}
    api.post("/plans/import", api.get("/plans/p/export", format="snapshot"), id="copy")
    found = report_of(api, "copy")
    assert (found["causes"], found["work_seconds"]) == ({"not_recorded": 15}, 5)


def test_a_plan_with_no_tasks_or_with_a_cycle_has_an_account(api, clock):
    api.plan([])
    api.plan("a:b b:a", id="loop", state="draft")
    assert report_of(api)["summary"] == "No time has passed yet."
    clock.advance(3)
    assert report_of(api)["causes"] == report_of(api, "loop")["causes"] == {"plan_not_active": 3}


def test_a_rate_holds_tasks_back_after_those_that_spent_it_have_ended(api, clock, run):
    api.put("/pools/rpm", {"capacity": 1, "per_seconds": 60})
    api.plan("x", id="other", defaults={"uses": {"rpm": 1}})
    run(0, plan="other")
    clock.advance(20)
    api.plan("a b:a", defaults={"uses": {"rpm": 1}})
    clock.advance(45)
    run(100)
    run(10)
    assert links(report_of(api)) == [
        ("a", "pool_full", 40),
        ("a", "no_worker", 5),
        ("a", "running", 100),
        ("b", "running", 10),
    ]
    assert report_of(api)["chain"][0]["plans"] == ["other"]
    api.plan("c d:c", id="q", defaults={"uses": {"rpm": 1}})
    for _ in "cd":
        clock.advance(50)
        run(10, plan="q")
    assert report_of(api, "q")["causes"] == {"pool_full": 100, "running": 20}


@pytest.mark.parametrize("ended", [False, True])
def test_a_pause_counts_until_its_end_or_until_a_task_starts(api, clock, run, ended):
    api.put("/pools/gpu", {"capacity": 5})
    api.plan("x", id="other", defaults={"uses": {"gpu": 1}})
    run(1, "released", plan="other", retry_after_seconds=100, pause_pools=True)
    api.plan("a b:a", defaults={"uses": {"gpu": 1}})
    clock.advance(30 if ended else 100)
    api.put("/pools/gpu", {"capacity": 5})
    run(10)
    clock.advance(7)
    run(10)
    assert report_of(api)["causes"] == {"pool_full": 30 if ended else 100, "running": 20, "no_worker": 7}


@pytest.mark.parametrize(
    ("asking", "needs", "cause"),
    [
        ({"plan": None}, {}, "outranked"),
        ({"plan": None, "capabilities": ["gpu"]}, {"requires": ["gpu"]}, "outranked"),
        ({"plan": None}, {"requires": ["gpu"]}, "no_worker"),
        ({"plan": None, "workspace": "blue"}, {}, "no_worker"),
        ({"plan": "first"}, {}, "no_worker"),
    ],
)
def test_a_wait_is_behind_another_plan_if_its_worker_could_have_come_here(api, clock, asking, needs, cause):
    api.plan("x", id="first", workspace="blue", priority=1)
    api.plan("a", defaults=needs)
    [job] = api.take(**asking)
    clock.advance(50)
    api.report(job)
    clock.advance(5)
    found = report_of(api)
    assert found["causes"] == ({"outranked": 50, "no_worker": 5} if cause == "outranked" else {"no_worker": 55})
    assert found["chain"][0].get("plans") == (["first"] if cause == "outranked" else None)


def test_a_token_of_one_workspace_is_not_told_who_went_first_in_another(api, server, clock):
    columns = "longpole.tokens (name, role, digest, created_at, workspaces)"
    sql(server.database, f"INSERT INTO {columns} VALUES ('red', 'viewer', %s, now(), '{{red}}')", [digest("lp_red")])
    api.plan("secret", id="theirs", workspace="blue", priority=1)
    api.plan("a", workspace="red")
    api.take(plan=None)
    clock.advance(50)
    with Api(server.url, "lp_red") as red:
        for link in *report_of(red)["chain"], red.get("/plans/p/tasks/a/past"):
            assert (link["message"], link["held_by"]) == ("giving way to other plans, behind another workspace", [])
            assert "plans" not in link
