from datetime import UTC, datetime

import pytest

from tests.support.harness import Api, Server, codes, graph, ids


def causes(explained):
    return [(reason["code"], reason["tasks"]) for reason in explained["reasons"]]


def test_a_past_round_explains_each_task_as_explain_did_at_the_time(api):
    api.put("/pools/opus", {"capacity": 1})
    opus, src = {"uses": {"opus": 1}}, {"writes": ["src"]}
    tasks = graph("O1 S1 F O2 S2 gate pick late after:O1 lost:F", O1=opus, O2=opus, S1=src, S2=src)
    tasks[5]["needs_approval"] = True
    for task, priority in zip(tasks, range(8, 0, -1), strict=False):
        task["priority"] = priority
    api.plan(tasks, max_running=3)
    jobs = api.take(3)
    api.report(jobs.pop(), "failed")

    live = api.explain(slots=1)["by_id"]
    reply = api.dispatch()
    for job in jobs + reply["tasks"]:
        api.report(job)
    api.delete("/plans/p/edges/lost/F")
    api.post("/plans/p/tasks", {"id": "new"})
    api.drain()

    for name, then in live.items():
        past = api.get(f"/plans/p/tasks/{name}/explain", round=reply["round"])
        assert (past["status"], past["chosen"], causes(past)) == (then["status"], then["chosen"], causes(then))
    assert ("pool_full", ["O1"]) in causes(live["O2"])
    assert codes(api.get("/plans/p/tasks/new/explain", round=reply["round"])) == ["not_recorded"]
    assert api.get("/plans/p/tasks/new/explain", round=999, expect=404)["code"] == "round_not_found"


def test_a_round_says_what_its_record_cannot_tell(api):
    api.plan([{"id": n} for n in range(30)], defaults={"writes": ["src"]})
    number = api.dispatch(limit=2)["round"]
    assert codes(api.get("/plans/p/tasks/1/explain", round=number)) == ["path_conflict"]
    assert codes(api.get("/plans/p/tasks/29/explain", round=number)) == ["not_recorded"]


def test_idle_polls_with_the_same_answer_add_no_round_and_rounds_are_found_by_time(api, clock):
    api.plan("A B", max_running=1)
    [job] = api.take()
    clock.advance(60)
    assert {api.dispatch(agent=f"a{n}")["round"] for n in range(5)} == {2}
    clock.advance(60)
    api.report(job)
    api.take()
    assert [each["picks"] for each in api.pages("/plans/p/rounds", "rounds", page_size=2)] == [["B"], [], ["A"]]
    then = api.get("/plans/p/rounds", at="2030-01-01T00:01:30Z")["rounds"][0]
    assert (then["round"], causes(then)) == (2, [("plan_at_capacity", ["A"])])


def test_batches_go_by_level_then_complexity(api):
    sizes = {f"T{n}": {"complexity": size} for n, size in enumerate((2, 4, 5, 7, 3, 2), 1)}
    api.plan(graph("T1 T2:T1 T3:T1 T4:T2,T3 T5:T2 T6:T4", **sizes))
    found = api.get("/plans/p/batches")
    assert found["batches"] == [["T1"], ["T2", "T3"], ["T5", "T4"], ["T6"]]
    assert found["summary"] == {"total_tasks": 6, "total_batches": 4, "critical_path_length": 4, "max_parallelism": 2}
    api.report(api.take()[0])
    assert api.get("/plans/p/batches", max_size=1)["batches"] == [["T2"], ["T3"], ["T5"], ["T4"], ["T6"]]


def lists(api, day, tz):
    found = api.get(f"/plans/p/days/{day}", tz=tz)
    return [found[name] for name in ("carried_over", "added", "finished", "still_open")]


def test_work_carries_over_midnight_in_the_zone_that_is_asked_for(api, clock):
    clock.set(datetime(2030, 1, 1, 15, 59, tzinfo=UTC))  # 23:59 in Shanghai
    api.plan("A B C")
    api.report(api.take()[0])
    clock.advance(120)
    api.report(api.take()[0])
    api.act("A", "reopen")
    assert lists(api, "2030-01-01", "Asia/Shanghai") == [[], ["A", "B", "C"], ["A"], ["B", "C"]]
    assert lists(api, "2030-01-02", "Asia/Shanghai") == [["B", "C"], [], ["B"], ["A", "C"]]
    assert lists(api, "2030-01-01", "UTC") == [[], ["A", "B", "C"], ["B"], ["A", "C"]]
    assert "- [x] B" in api.get("/plans/p/days/2030-01-02", tz="Asia/Shanghai", format="markdown")
    assert api.get("/plans/p/days/2030-01-02", tz="../etc", expect=422)["code"] == "invalid"


@pytest.mark.parametrize(
    ("finished", "day"),
    [
        (datetime(2030, 3, 11, 4, 30, tzinfo=UTC), "2030-03-11"),  # the 10th has 23 hours
        (datetime(2030, 11, 4, 4, 30, tzinfo=UTC), "2030-11-03"),  # the 3rd has 25
    ],
)
def test_a_day_is_as_long_as_the_clocks_make_it(api, clock, finished, day):
    api.plan("A")
    clock.set(finished)
    api.drain()
    assert lists(api, day, "America/New_York") == [["A"], [], ["A"], []]


def test_a_snapshot_carries_a_plan_into_an_empty_database(api, database):
    for name in ("opus", "haiku"):
        api.put(f"/pools/{name}", {"capacity": 2})
    tasks = graph("A B:A F G:F R gate X", B={"uses": {"opus": 1}, "metadata": {"k": 1}}, R={"uses": {"haiku": 1}})
    tasks[5]["needs_approval"] = True
    api.plan(tasks, description="Text", token_budget=900, defaults={"kind": "code"})
    api.post("/plans/p/edges", {"task": "X", "depends_on": "F", "reason": "why"})
    api.delete("/plans/p/edges/X/F", reason="why not")
    api.act("gate", "reject")
    a, f, _ = api.take(3, agent="ada")
    api.report(api.on(a, "delegate", task={"title": "Help"}), output="helped")
    api.report(a, output={"nul": "\0"}, tokens=9)
    api.report(f, "failed", error="boom")
    snapshot = api.get("/plans/p/export")

    with Server(database) as server, Api(server.url) as fresh:
        fresh.put("/pools/opus", {"capacity": 7})
        assert fresh.post("/plans/import", snapshot | {"version": 99}, expect=422)["code"] == "invalid_file"
        assert fresh.post("/plans/import", snapshot, expect=201)["tokens"] == 9
        assert {pool["name"]: pool["capacity"] for pool in fresh.get("/pools")["pools"]} == {"opus": 7, "haiku": 2}
        assert fresh.statuses() == api.statuses() | {"R": "ready"}
        for name in ("A", "B", "F", "gate"):
            assert fresh.task(name) | {"digest": 0} == api.task(name) | {"digest": 0}
        assert fresh.get("/plans/p/edges", include_revoked=True) == api.get("/plans/p/edges", include_revoked=True)
        jobs = fresh.take(3)
        assert (ids(jobs), jobs[0]["inputs"], jobs[1]["attempt"]) == (["B", "R", "X"], {"A": {"nul": "\0"}}, 2)
        assert fresh.post("/plans/import", snapshot, id="copy")["id"] == "copy"


def test_default_replies_stay_small_and_their_pages_add_up(api):
    names = [f"{n:0>200}" for n in range(300)]
    api.plan(
        [{"id": name, "title": "x" * 2000, "depends_on": names[: 150 * (n >= 150)]} for n, name in enumerate(names)]
    )
    today = datetime.now(UTC).date()
    for path in ("explain", "tasks", "edges", "events", "batches", f"days/{today}", f"tasks/{names[-1]}/explain"):
        assert len(api.http.get(f"/plans/p/{path}").text) < 30_000, path
    assert ids(api.pages("/plans/p/tasks", "tasks")) == names
    assert [name for batch in api.pages("/plans/p/batches", "batches") for name in batch] == names
    last = api.task(names[-1])
    assert (len(last["depends_on"]) <= 20, last["depends_on_total"]) == (True, 150)


def test_the_text_of_an_explanation_is_aligned_and_cannot_steer_a_terminal(api):
    api.plan(graph("A 任务:A", A={"title": "\x1b[2Jred\nline"}))
    assert api.get("/plans/p/explain", format="text").splitlines()[3:] == [
        "TASK    TITLE            STATUS   CHAIN  WHY",
        "A *     \\x1b[2Jred line  chosen   2      It heads a remaining chain of 2 tasks. It unlocks 任务.",
        "任务 *                   blocked  1      It waits for A.",
    ]


def test_a_snapshot_imports_though_a_pool_of_its_finished_tasks_is_gone(api):
    api.put("/pools/old", {"capacity": 1})
    api.plan("A", defaults={"uses": {"old": 1}})
    api.drain()
    api.delete("/pools/old")
    assert api.post("/plans/import", api.get("/plans/p/export"), id="copy")["state"] == "succeeded"


def test_a_snapshot_that_could_not_be_imported_is_exported_only_on_request(api):
    # A control character is stored as one byte, and takes six in JSON.
    tasks = [{"id": n, "description": "\x01" * 250_000} for n in range(46)]
    api.plan(tasks[:23])
    api.post("/plans/p/changes", {"add_tasks": tasks[23:]})
    assert "longpole backup" in api.get("/plans/p/export", expect=413)["detail"]
    assert len(api.get("/plans/p/export", force=True)["tasks"]) == 46
