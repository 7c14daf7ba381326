"""Plans that grow as they run, tasks that may fail or time out, and results."""

import pytest

from tests.support.harness import ids

SEARCH = {"id": "search", "depends_on": ["planner"], "needed_by": ["join"]}


def test_a_success_adds_its_tasks_once_and_before_any_dependent_starts(api):
    api.plan([{"id": "planner"}, {"id": "join", "milestone": True, "depends_on": ["planner"]}], defaults={"retries": 2})
    [job] = api.take()
    outcome = {"lease": job["lease"], "status": "succeeded", "output": "tides", "add_tasks": [SEARCH, {}]}

    reply = api.dispatch(outcomes=[outcome])
    assert [(job["id"], job["inputs"]) for job in reply["tasks"]] == [("search", {"planner": "tides"})]
    assert api.dispatch(outcomes=[outcome], limit=0)["outcomes"][0]["repeat"]
    assert api.statuses() == {"planner": "succeeded", "join": "blocked", "search": "running", "task-4": "ready"}
    assert api.task("search")["retries"] == 2
    assert not {"plan.finished", "plan.stuck"} & {event["type"] for event in api.events()}
    assert api.report(job, output="tides", expect=409)["code"] == "outcome_conflict"


@pytest.mark.parametrize(
    ("wrong", "code"),
    [
        ({"id": "join"}, "task_exists"),
        ({"depends_on": ["nothing"]}, "unknown_task"),
        ({"depends_on": ["join"], "needed_by": ["search"]}, "cycle"),
        ({"needed_by": ["planner"]}, "already_started"),
        ({"uses": {"nothing": 1}}, "unknown_pool"),
        ({"colour": "red"}, "unknown_field"),
        ({"id": ""}, "invalid"),
    ],
)
def test_refused_tasks_refuse_only_their_outcome_and_its_lease_goes_on(api, wrong, code):
    api.plan("planner other join:planner")
    job, other = api.take(2)
    outcomes = [{"lease": job["lease"], "status": "succeeded", "add_tasks": [SEARCH, wrong]}]
    refused, accepted = api.dispatch(outcomes=[*outcomes, {"lease": other["lease"], "status": "succeeded"}])["outcomes"]

    assert refused["code"] == code and accepted["accepted"]
    assert api.statuses() == {"planner": "running", "other": "succeeded", "join": "blocked"}
    api.on(job, "heartbeat")
    assert api.report(job, add_tasks=[SEARCH])["now_ready"] == ["search"]


def test_many_tasks_are_added_from_a_dispatch(api):
    api.plan("planner")
    added = [{"id": f"t{n}"} for n in range(3_100)]
    outcome = {"lease": api.take()[0]["lease"], "status": "succeeded", "add_tasks": added}
    assert ids(api.take(outcomes=[outcome])) == ["t0"]


def test_nothing_is_added_by_a_failure_a_skipped_task_or_a_cancelled_plan(api):
    api.plan("A B")
    first, second = api.take(2)
    assert "succeeded" in api.report(first, "failed", add_tasks=[{}], expect=422)["detail"]
    api.act("A", "skip")
    api.report(first, add_tasks=[{}])
    api.post("/plans/p/cancel")
    api.report(second, add_tasks=[{}])
    assert api.statuses() == {"A": "skipped", "B": "succeeded"}
