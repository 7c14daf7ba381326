import subprocess

import pytest

from tests.support.harness import codes, environment, eventually, graph, ids

RELEASES = {
    "retry": (lambda api: api.act("A", "retry"), ["A"]),
    "retry all": (lambda api: api.post("/plans/p/retry"), ["A"]),
    "elsewhere": (lambda api: api.act("A", "outcome", status="done_elsewhere", evidence="commit 1f2e"), ["B"]),
    "revoke": (lambda api: api.delete("/plans/p/edges/B/A"), ["B"]),
}


@pytest.mark.parametrize("way", RELEASES)
def test_a_failure_strands_only_what_follows_it_until_it_is_dealt_with(api, way):
    api.plan("A B:A C:B X Y:X")
    assert api.report(api.take()[0], "failed", error="boom")["status"] == "failed"
    assert api.drain() == ["X", "Y"]
    found = api.explain()
    assert found["state"] == "stuck"
    assert [(r["code"], r["tasks"]) for r in found["by_id"]["C"]["reasons"]] == [("upstream_failed", ["A"])]
    assert api.dispatch()["idle"]["state"] == "needs_person"

    release, expected = RELEASES[way]
    release(api)
    assert ids(api.take(5)) == expected
    assert api.statuses()["C"] == "blocked"


def test_a_remedy_can_be_pasted_whatever_the_ids(api):
    name = "it's $(odd) 任务?#"
    api.plan([{"id": name}])
    api.report(api.take()[0], "failed")
    [reason] = api.explain()["tasks"][0]["reasons"]
    assert reason["action"] == {"verb": "retry", "plan": "p", "task": name}
    subprocess.run(reason["remedy"], shell=True, check=True, capture_output=True, env=environment())
    assert ids(api.take()) == [name]


def test_retries_wait_twice_as_long_each_time_and_pass_on_the_error(api, clock):
    api.plan(graph("A", A={"retries": 2}))
    for attempt, delay in (1, 10), (2, 20):
        [job] = api.take()
        assert api.report(job, "failed", error=f"error {attempt}")["status"] == "ready"
        clock.advance(delay - 1)
        assert api.dispatch()["idle"]["reason_counts"] == {"backing_off": 1}
        clock.advance(1)
    [job] = api.take()
    assert (job["attempt"], job["last_error"]) == (3, "error 2")
    assert api.report(job, "failed")["status"] == "failed"


def test_a_retry_ends_the_wait_of_a_task_that_was_given_back(api):
    api.plan("A")
    api.report(api.take()[0], "released", retry_after_seconds=86_400)
    assert api.take() == []
    api.act("A", "retry")
    assert [job["attempt"] for job in api.take()] == [2]


def test_a_retry_in_the_round_of_its_failure_gets_the_error(api):
    api.plan("A", defaults={"retries": 1, "retry_delay_seconds": 0})
    [again] = api.take(outcomes=[{"lease": api.take()[0]["lease"], "status": "failed", "error": "boom"}])
    assert again["last_error"] == "boom"


def test_a_failure_that_is_not_retryable_is_final_and_a_release_costs_no_try(api):
    api.plan("A", defaults={"retries": 1})
    for _ in range(3):
        assert api.report(api.take()[0], "released")["status"] == "ready"
    assert api.report(api.take()[0], "failed", retryable=False)["status"] == "failed"


def test_the_same_report_counts_once_and_a_different_one_is_refused(api):
    api.plan("A")
    [job] = api.take()
    api.report(job, output={"a": 1, "b": 2}, tokens=5)
    assert api.report(job, output={"b": 2, "a": 1}, tokens=5)["repeat"]
    assert api.report(job, output={"a": 2}, expect=409)["code"] == "outcome_conflict"
    assert api.report(job, "failed", expect=409)["code"] == "outcome_conflict"
    assert (api.get("/plans/p")["tokens"], api.task("A")["output"]) == (5, {"a": 1, "b": 2})


def test_a_worker_whose_task_went_to_another_cannot_report_but_its_tokens_count(api, clock):
    api.plan("A")
    [first] = api.take(lease_seconds=5)
    clock.advance(5)
    [second] = api.take()
    for _ in range(2):
        assert api.report(first, tokens=7, expect=409)["code"] == "stale_lease"
    assert api.on(first, "heartbeat", expect=409)["code"] == "stale_lease"
    api.report(second, output="second")
    assert [attempt["status"] for attempt in api.task("A")["attempts"]] == ["expired", "succeeded"]
    assert api.get("/plans/p")["tokens"] == 7


def test_a_lease_opens_only_its_own_task_and_appears_nowhere_else(api):
    api.plan("A B")
    a, b = api.take(2)
    assert api.report(a | {"lease": b["lease"]}, expect=409)["code"] == "stale_lease"
    forged = a["lease"][:-1] + ("0" if a["lease"][-1] != "0" else "1")
    assert api.report(a | {"lease": forged}, expect=409)["code"] == "stale_lease"
    for path in ("", "/tasks", "/tasks/A", "/explain", "/events", "/rounds", "/export"):
        assert a["lease"][-32:] not in api.http.get(f"/plans/p{path}").text


def test_the_third_expiry_fails_a_task_and_a_late_success_is_still_accepted(api, clock):
    api.plan("A B:A", defaults={"lease_seconds": 1})
    for _ in range(3):
        [job] = api.take()
        clock.advance(1)
    assert api.explain()["counts"]["failed"] == 1
    assert api.report(job)["now_ready"] == ["B"]


def test_someones_action_supersedes_an_expired_lease(api, clock):
    api.plan("A B")
    a, b = api.take(2, lease_seconds=1)
    api.act("B", "reclaim")
    clock.advance(1)
    api.act("A", "skip")
    assert [api.report(job, expect=409)["code"] for job in (a, b)] == ["stale_lease"] * 2


def test_heartbeats_keep_a_lease_alive(api, clock):
    api.plan("A")
    [job] = api.take(lease_seconds=10)
    for _ in range(3):
        clock.advance(9)
        assert api.on(job, "heartbeat")["stop"] is False
    assert api.explain()["by_id"]["A"]["last_seen_at"] == "2030-01-01T00:00:27Z"
    clock.advance(10)
    assert api.explain()["next"] == ["A"]


def test_a_dead_workers_pool_and_paths_come_back_though_nobody_polls_its_plan(api):
    api.put("/pools/gpu", {"capacity": 1})
    for name in ("dead", "p"):
        api.plan(graph("A", A={"writes": ["src"], "uses": {"gpu": 1}}), id=name)
    api.take(plan="dead", lease_seconds=0.3)
    assert ids(eventually(api.take)) == ["A"]


def test_a_skipped_task_keeps_its_slot_and_status_until_its_agent_stops(api):
    api.plan("A B", max_running=1)
    [job] = api.take()
    assert api.act("A", "skip")["status"] == "running"
    assert api.on(job, "heartbeat")["stop"] is True
    assert api.take() == []
    assert api.report(job, "released")["status"] == "skipped"
    assert ids(api.take()) == ["B"]


def test_work_done_elsewhere_keeps_its_evidence_and_cannot_displace_a_running_agent(api):
    api.plan("A B:A")
    api.take()
    done = {"status": "done_elsewhere", "evidence": "PR 12"}
    assert api.act("A", "outcome", expect=409, **done)["code"] == "wrong_state"
    assert api.act("B", "outcome", status="done_elsewhere", expect=422)["code"] == "invalid"
    assert [api.act("B", "outcome", **done)["repeat"] for _ in range(2)] == [False, True]
    assert (api.task("B")["evidence"], codes(api.explain()["by_id"]["B"])) == ("PR 12", ["done_elsewhere"])


def test_an_agent_adds_missing_work_and_steps_back(api):
    api.plan("A B:A")
    [job] = api.take()
    api.post("/plans/p/tasks", {"id": "missing"})
    assert api.report(job, "released", wait_for=["B"], expect=409)["code"] == "cycle"
    assert api.statuses()["A"] == "running"
    reply = api.dispatch(outcomes=[{"lease": job["lease"], "status": "released", "wait_for": ["missing"]}])
    assert (reply["outcomes"][0]["status"], ids(reply["tasks"])) == ("blocked", ["missing"])
    api.report(reply["tasks"][0])
    assert api.drain() == ["A", "B"]
