import json

import pytest

from tests.api.test_roles import call_tool
from tests.support.harness import graph

TEN_MINUTES = {"estimate_seconds": 600}


def advice_of(api, **params):
    return api.get("/plans/p/advice", **params)["advice"]


def seconds_left(api, body=None):
    return api.post("/plans/p/forecast", body or {})["p50_seconds"]


def test_advice_to_revoke_an_edge_keeps_every_other_wait(api):
    api.plan("a b:a c:b d:c", max_running=4, defaults=TEN_MINUTES)
    before = api.get("/plans/p/events")
    steps = advice_of(api)
    first, names = steps[0], ("revoke_edges", "add_edges")
    edges = {name: {edge["task"] + edge["depends_on"] for edge in first["changes"][name]} for name in names}
    assert list(edges.values()) in ([{"ba"}, {"ca"}], [{"cb"}, {"ca", "db"}], [{"dc"}, {"db"}])
    assert 300 < first["saves_seconds"] < 600
    assert 0 < first["margin_seconds"] < 120
    assert not first["inferred"] and "Only a person knows" in first["message"]
    savings = [step["saves_seconds"] for step in steps]
    assert len(steps) == 5 and savings == sorted(savings, reverse=True)
    assert steps == advice_of(api) and api.get("/plans/p/events") == before


def test_an_unsure_saving_says_its_margin_and_none_is_within_it(api):
    api.plan([{"id": n} for n in range(40)], defaults=TEN_MINUTES)  # a split helps only if that task runs longest
    steps = advice_of(api)
    assert "give or take" in steps[0]["message"]
    assert all(step["saves_seconds"] > step["margin_seconds"] for step in steps)


@pytest.mark.parametrize(
    ("kind", "tasks"),
    [
        ("split_task", graph("a b:a c:b", b={"estimate_seconds": 36_000, "kind": "code", "retries": 2})),
        ("narrow_path", graph("a b c d", a={"writes": ["src/"]}, **{n: {"writes": [f"src/{n}.py"]} for n in "bcd"})),
        ("narrow_path", [{"id": n, "writes": ["."]} for n in range(6)]),
    ],
)
def test_the_changes_of_a_step_can_be_applied_and_save_what_it_says(api, kind, tasks):
    api.plan(tasks, defaults=TEN_MINUTES)
    first, before = advice_of(api)[0], seconds_left(api)
    supposed = seconds_left(api, first["changes"])
    api.post("/plans/p/changes", first["changes"])
    assert first["kind"] == kind and seconds_left(api) == supposed
    assert before - supposed == pytest.approx(first["saves_seconds"], rel=0.25)


def test_one_more_agent_or_pool_unit_comes_with_its_command(api):
    api.put("/pools/gpu", {"capacity": 1})
    api.plan([{"id": n, "uses": {"gpu": 1}} for n in range(12)], defaults=TEN_MINUTES)
    first = advice_of(api)[0]
    assert first["action"] == {"verb": "set_pool", "pool": "gpu", "fields": {"capacity": 2}}
    assert "/pools/gpu" in first["command"] and first["saves_seconds"] == pytest.approx(3600, rel=0.15)
    api.put("/pools/gpu", {"capacity": 12})
    api.take(agent="solo")
    first = advice_of(api)[0]
    assert (first["kind"], first["command"]) == ("add_agent", "longpole work p -j 2 -- YOUR-AGENT")
    api.patch("/plans/p", {"max_running": 1})
    assert advice_of(api)[0]["message"].startswith("Raise max_running to 2 and run one more agent")


def test_what_waits_for_a_person_is_priced_by_what_it_holds_up(api):
    api.plan(graph("gate b:gate c:b asks x y:x z:y", gate={"needs_approval": True}), defaults=TEN_MINUTES)
    jobs = {job["id"]: job for job in api.take(5)}
    api.report(jobs["asks"], "released", question="Which colour?")
    assert [step["action"]["verb"] for step in advice_of(api)[:2]] == ["approve", "answer"]


def test_an_edge_from_file_order_is_marked_and_needs_no_estimates(api):
    api.post("/plans/import", b"- [ ] One\n- [ ] Two\n- [ ] Three\n- [ ] Four\n", id="p", name="todo.md")
    found = api.get("/plans/p/advice")
    assert found["advice"][0]["inferred"] and "order of the file" in found["summary"]
    assert "nothing is known of durations" in found["basis"]
    api.post("/plans/import", api.get("/plans/p/export", format="snapshot"), id="copy")
    assert api.get("/plans/copy/advice")["advice"][0]["inferred"]


@pytest.mark.parametrize("stop", [{"token_budget": 0}, {"max_running": 0}, {"state": "draft"}])
def test_advice_says_first_that_a_plan_dispatches_nothing(api, stop):
    api.plan("a b:a", **stop)
    found = api.get("/plans/p/advice")
    assert all(found[part].startswith("The plan dispatches nothing") for part in ("summary", "basis"))


def test_on_a_stuck_plan_the_retry_comes_first(api):
    api.plan("a b:a c:b d:c", defaults=TEN_MINUTES)
    api.report(api.take(slots=4)[0], "failed")
    found = api.get("/plans/p/advice")
    assert found["advice"][0]["kind"] == "retry" and found["summary"].startswith("The plan is stuck")
    assert api.get("/plans/p/forecast")["caveats"][0].startswith("The plan is stuck")


def test_workers_that_have_gone_are_pointed_out(api, clock):
    api.plan("a b:a", defaults=TEN_MINUTES)
    api.report(api.take()[0])
    assert api.get("/plans/p/forecast")["caveats"] == []
    clock.advance(600)
    [caveat] = api.get("/plans/p/forecast")["caveats"]
    assert caveat == "No worker has asked for 10 min, so start one."
    assert api.get("/plans/p/advice")["summary"].startswith(caveat)


def test_a_task_that_writes_a_path_is_not_split(api):
    tasks = graph("a b c", a={"estimate_seconds": 900, "writes": ["a.py"]})
    api.plan(tasks, max_running=2, defaults=TEN_MINUTES)
    assert {step["task"] for step in advice_of(api) if step["kind"] == "split_task"} <= {"b", "c"}


def test_a_finished_plan_has_no_advice(api):
    api.plan("a")
    api.drain()
    assert advice_of(api) == []


def test_mcp_explains_the_time_and_a_step_of_its_advice_fits_edit_plan(api):
    def tool(name, **arguments):
        result = call_tool(api, name, {"plan": "p", **arguments}).json()["result"]
        assert not result.get("isError"), result
        return json.loads(result["content"][0]["text"])

    api.plan("a b:a c:b d:c", defaults=TEN_MINUTES)
    tool("edit_plan", **tool("explain", about="advice", slots=4)["advice"][0]["changes"])
    assert tool("explain", about="forecast")["p50_seconds"] == seconds_left(api) < 2200
    assert tool("explain", about="report")["causes"].keys() == {"no_worker"}


def test_an_action_on_a_pool_keeps_its_rate(api):
    api.put("/pools/tpm", {"capacity": 10_000, "per_seconds": 60})
    api.plan([{"id": n, "estimate_seconds": 1, "uses": {"tpm": 1_000}} for n in range(110)])
    assert advice_of(api)[0]["action"]["fields"] == {"capacity": 11_000, "per_seconds": 60}
    api.plan([{"id": "wide", "uses": {"tpm": 20_000}}], id="q")
    [reason] = api.get("/plans/q/explain")["tasks"][0]["reasons"]
    assert reason["action"]["fields"] == {"capacity": 20_000, "per_seconds": 60}
