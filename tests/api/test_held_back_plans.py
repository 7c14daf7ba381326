"""A dispatch with no `plan` passes over plans that wait for what has just held others back, and misses no work."""

import pytest

from tests.support.harness import sql

PLANS = 24
NEEDS = {"pool": {"uses": {"opus": 1}}, "path": {"writes": ["src/a.py"]}, "capability": {"requires": ["rust"]}}
LAST = f"p{PLANS - 1}"


def hold_back(api, needs):
    """Returns the job that holds the pool and the path."""
    api.put("/pools/opus", {"capacity": 1})
    api.plan([{"id": "A", **NEEDS["pool"], **NEEDS["path"]}], "holder", workspace="w")
    [job] = api.take(plan="holder")
    for n in range(PLANS):
        api.plan([{"id": "A", **needs}], f"p{n}", workspace="w")
    assert not api.take(plan=None)
    return job


def taken(api, limit=1, **fields):
    return [(job["plan"], job["id"]) for job in api.take(limit, None, **fields)]


@pytest.mark.parametrize("needs", NEEDS.values(), ids=NEEDS)
def test_only_the_first_plans_are_asked_again(api, server, clock, needs):
    hold_back(api, needs)
    versions = "SELECT id, version FROM longpole.plans"
    before = sql(server.database, versions)
    clock.advance(30)  # a plan that is asked after so long notes it
    assert api.dispatch(None)["idle"]["state"] == "waiting"
    assert {name for name, _ in set(sql(server.database, versions)) - set(before)} == {f"p{n}" for n in range(16)}


@pytest.mark.parametrize("needs", NEEDS.values(), ids=NEEDS)
def test_a_plan_that_is_passed_over_gives_a_task_that_is_added(api, needs):
    hold_back(api, needs)
    api.post(f"/plans/{LAST}/tasks", {"id": "B"})
    assert taken(api) == [(LAST, "B")]


def test_a_plan_that_waits_for_something_else_is_still_asked(api):
    hold_back(api, NEEDS["pool"])
    api.plan([{"id": "A", **NEEDS["capability"]}], "rusty")
    assert not taken(api)
    api.put("/agents/ada", {"capabilities": ["rust"]})
    assert taken(api, agent="ada") == [("rusty", "A")]


def test_the_same_path_in_another_workspace_is_not_the_same_need(api):
    first = hold_back(api, NEEDS["path"])
    api.plan([{"id": name, **NEEDS["path"]} for name in "AB"], "elsewhere", workspace="other")
    [job] = api.take(plan=None)
    assert not taken(api)
    api.report(job)
    assert (first["plan"], taken(api)) == ("holder", [("elsewhere", "B")])


def test_every_plan_is_served_once_the_pool_has_room(api):
    hold_back(api, NEEDS["pool"])
    api.put("/pools/opus", {"capacity": PLANS + 1})
    assert sorted(taken(api, PLANS)) == sorted((f"p{n}", "A") for n in range(PLANS))


def test_a_back_off_that_has_ended_is_not_passed_over(api, clock):
    for n in range(PLANS):
        api.plan("A", f"p{n}")
        api.report(api.take(plan=f"p{n}")[0], "released", retry_after_seconds=10 if n == PLANS - 1 else 1000)
    assert not taken(api)
    clock.advance(11)
    assert taken(api) == [(LAST, "A")]
