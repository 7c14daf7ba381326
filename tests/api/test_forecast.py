import re

import pytest

from bench.calibration import coverage, drawn
from longpole.core.forecast import estimate
from tests.support.harness import graph


def forecast_of(api, **params):
    return api.get("/plans/p/forecast", **params)


def many(count, **fields):
    return [{"id": n, "estimate_seconds": 600, **fields} for n in range(count)]


def test_with_nothing_known_there_is_no_time_until_the_plan_itself_has_taught_some(api, clock):
    api.plan("A B:A C:B D:C E:D")
    found = forecast_of(api)
    assert (found["p50_seconds"], found["p90_seconds"], found["curve"]) == (None, None, [])
    for _ in range(3):
        [job] = api.take()
        clock.advance(100)
        api.report(job)
    found = forecast_of(api)
    assert found["p50_seconds"] == pytest.approx(200, rel=0.1)
    assert found["basis"] == "2 tasks by durations learned from 3 finished attempts."


def test_more_slots_help_until_the_chain_is_the_limit(api):
    api.plan(many(12), max_running=2)
    found = forecast_of(api)
    assert 3500 < found["p50_seconds"] < found["p90_seconds"] < 6500
    assert found["bottleneck"]["kind"] == "slots"
    assert found["curve"][0] == {"slots": 2, "p50_seconds": found["p50_seconds"]}
    assert found["curve"][-1]["p50_seconds"] < found["p50_seconds"] / 2
    assert found["summary"].endswith("more does not help.")
    assert found == forecast_of(api)
    assert forecast_of(api, slots=12)["bottleneck"]["kind"] == "chain"


@pytest.mark.parametrize(
    ("need", "kind", "name"), [({"uses": {"gpu": 1}}, "pool", "gpu"), ({"writes": ["a"]}, "path", "a")]
)
def test_the_bottleneck_can_be_a_pool_or_a_path(api, need, kind, name):
    api.put("/pools/gpu", {"capacity": 1})
    api.plan(many(6, **need))
    found = forecast_of(api)
    assert (found["bottleneck"]["kind"], found["bottleneck"]["name"]) == (kind, name)
    assert found["p50_seconds"] == pytest.approx(3600, rel=0.15)


def test_estimates_are_corrected_by_how_far_they_were_off_and_running_time_counts(api, clock):
    api.plan(many(6), id="past")
    jobs = api.take(6, "past")
    clock.advance(1800)
    for job in jobs:
        api.report(job)
    api.plan(many(1))
    assert forecast_of(api)["p50_seconds"] == pytest.approx(1800, rel=0.05)
    api.take()
    clock.advance(1000)
    assert forecast_of(api)["p50_seconds"] == pytest.approx(800, rel=0.15)


def test_work_that_waits_for_a_person_is_named_and_a_finished_plan_takes_no_time(api):
    api.plan(graph("F G H:F", G={"needs_approval": True}), defaults={"estimate_seconds": 60})
    api.report(api.take()[0], "failed")
    assert forecast_of(api)["waiting_for_person"] == ["F", "G"]
    api.post("/plans/p/cancel")
    assert forecast_of(api)["p90_seconds"] == 0


def test_the_true_finish_falls_under_p90_about_nine_times_in_ten(monkeypatch):
    monkeypatch.setattr(estimate, "_MOST", 50)
    monkeypatch.setattr(estimate, "_CURVE_LOOKS", 0)
    p50, p90, _ = coverage(drawn(seed, 15, failing=seed % 3 / 10) for seed in range(400))
    assert 0.42 <= p50 <= 0.58
    assert 0.85 <= p90 <= 0.95


def test_with_no_slots_given_it_counts_the_workers_that_are_there(api, clock):
    api.plan(many(40))
    found = forecast_of(api)
    assert (found["slots"], found["slots_from"], found["curve"][0]["slots"]) == (None, "unlimited", 1)
    assert found["curve"][0]["p50_seconds"] == pytest.approx(40 * 600, rel=0.1)
    assert re.match(r"No worker has asked yet. About [67] h \d+ to go with one. .* under \d+ min", found["summary"])
    api.put("/agents/solo", {"max_running": 1})
    assert [forecast_of(api)[name] for name in ("slots", "slots_from")] == [1, "registered"]
    api.take(5, agent="solo")
    found = forecast_of(api)
    assert (found["slots"], found["workers"], found["slots_from"]) == (1, 1, "workers")
    assert found["p50_seconds"] == pytest.approx(40 * 600, rel=0.1)
    assert "with its 1 worker" in found["summary"]
    assert [point["slots"] for point in found["curve"] if point.get("current")] == [1]
    api.take(1, agent="work@host", slots=6)
    assert forecast_of(api)["slots"] == 7
    api.patch("/plans/p", {"max_running": 3})
    assert [forecast_of(api)[name] for name in ("slots", "workers", "slots_from")] == [3, 7, "max_running"]


def test_a_new_plan_expects_the_workers_lately_seen_in_its_workspace(api, clock):
    for plan, workspace, slots in ("old", "shop", 2), ("last", "shop", 3), ("other", "blog", 5):
        api.plan(many(1), id=plan, workspace=workspace)
        api.report(api.take(1, plan, agent="work@host", slots=slots)[0])
        clock.advance(60)
    api.plan(many(40), workspace="shop")
    assert [forecast_of(api)[name] for name in ("slots", "slots_from")] == [3, "workspace"]
    api.plan(many(40), id="limited", workspace="shop", max_running=8)
    assert api.get("/plans/limited/forecast")["slots"] == 8
    clock.advance(8 * 86_400)
    assert forecast_of(api)["slots_from"] == "unlimited"


def test_one_early_failure_after_hours_adds_little(api, clock):
    api.plan(many(20), max_running=1, defaults={"retries": 5, "retry_delay_seconds": 0})
    before, [job] = forecast_of(api)["p50_seconds"], api.take(lease_seconds=86_400)
    clock.advance(3 * 3600)
    api.report(job, "failed")
    assert before < forecast_of(api)["p50_seconds"] < 1.3 * before


def test_failures_count_at_the_rate_seen_so_far(api, clock):
    api.plan(many(30), max_running=1, defaults={"retries": 5, "retry_delay_seconds": 0})
    for status in ["failed", "succeeded"] * 10:
        [job] = api.take()
        clock.advance(600)
        api.report(job, status)
    found = forecast_of(api)
    assert found["p50_seconds"] == pytest.approx(2 * 20 * 600, rel=0.1)
    assert found["basis"].endswith("10 in 20.")


def test_a_delay_that_a_worker_asked_for_is_named(api, clock):
    api.plan(many(1))
    api.report(api.take()[0], "released", retry_after_seconds=7200)
    assert forecast_of(api)["caveats"] == ["Not counted: up to 2 h 00 before the next attempt of 0."]


def test_a_what_if_forecasts_the_changed_plan_and_stores_nothing(api):
    api.put("/pools/gpu", {"capacity": 1})
    api.plan("a b:a c:b d:c", defaults={"estimate_seconds": 600, "uses": {"gpu": 1}})
    before, revoke = api.get("/plans/p/events"), {"revoke_edges": [{"task": "c", "depends_on": "b"}]}
    assert api.post("/plans/p/forecast", {}) == forecast_of(api)
    assert api.post("/plans/p/forecast", revoke)["p50_seconds"] == pytest.approx(2400, rel=0.1)
    freed = api.post("/plans/p/forecast", revoke | {"pools": {"gpu": 2}})
    assert freed["p50_seconds"] == pytest.approx(1500, rel=0.1)
    assert api.post("/plans/p/forecast", {"changes": revoke, "pools": {"gpu": 2}}) == freed
    assert api.post("/plans/p/forecast", revoke | {"pools": {"gpu": 2}, "slots": 1})["p50_seconds"] > 2200
    assert api.get("/plans/p/events") == before and api.get("/pools/gpu")["capacity"] == 1


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({"add_edges": [{"task": "a", "depends_on": "b"}]}, "cycle"),
        ({"skip_tasks": ["z"]}, "unknown_task"),
        ({"pools": {"gpu": 2}}, "unknown_pool"),
        ({"skip_tasks": ["a"], "changes": {"skip_tasks": ["b"]}}, "invalid"),
    ],
)
def test_a_what_if_that_cannot_be_is_refused(api, body, code):
    api.plan("a b:a")
    assert api.http.post("/plans/p/forecast", json=body).json()["code"] == code


def test_a_rate_sets_the_time_however_short_the_tasks_and_a_pause_comes_first(api, clock):
    api.put("/pools/rpm", {"capacity": 10, "per_seconds": 60})
    api.plan(many(40, estimate_seconds=1, uses={"rpm": 1}))
    found = forecast_of(api)
    assert found["p50_seconds"] == pytest.approx(181, abs=2)
    assert found["curve"][0]["p50_seconds"] >= 180
    assert found["bottleneck"]["message"].startswith(
        "With the rate of the pool rpm, 40 tasks cannot end in under 3 min"
    )
    jobs = api.take(10, slots=100)
    clock.advance(1)
    api.dispatch(slots=100, outcomes=[{"lease": job["lease"], "status": "succeeded"} for job in jobs[1:]])
    assert forecast_of(api)["p50_seconds"] == pytest.approx(180, abs=2)
    api.report(jobs[0], "released", retry_after_seconds=1000, pause_pools=True)
    assert forecast_of(api)["p50_seconds"] == pytest.approx(1181, abs=2)


def test_workers_that_name_no_plan_count_for_a_plan_that_they_have_not_reached(api, clock):
    for name in "abc":
        api.plan(many(2), id=name, workspace="blue")
    api.take(4, None, agent="ann")
    api.take(1, None, agent="bob", workspace="blue")
    api.take(1, "c", agent="cy", slots=9)
    api.plan(many(40))
    api.plan(many(40), id="near", workspace="blue")
    clock.advance(600)
    found = forecast_of(api)
    assert (found["slots"], found["slots_from"]) == (4, "workers")
    assert found["caveats"] == ["Not counted: other plans share its workers, which run 4 of their tasks now."]
    assert api.get("/plans/near/forecast")["slots"] == 5
