import pytest

from bench.calibration import coverage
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
    monkeypatch.setattr(estimate, "_MOST", 40)
    monkeypatch.setattr(estimate, "_CURVE_LOOKS", 0)
    p50, p90 = coverage(400, 15)
    assert 0.42 <= p50 <= 0.58
    assert 0.85 <= p90 <= 0.95
