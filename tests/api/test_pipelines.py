"""Plans that grow as they run, tasks that may fail or time out, and results."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.harness import graph, ids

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


def test_inputs_and_errors_come_with_the_task_or_in_pages_and_survive_a_snapshot(api):
    names = [f"s{n}" for n in range(40)]
    tasks = [*({"id": name} for name in names), {"id": "all", "milestone": True, "depends_on": names}]
    api.plan([*tasks, {"id": "join", "depends_on": ["all"]}], defaults={"allow_failure": True})
    first, second, *rest = api.take(40)
    api.report(first, "failed", error="Down", output="half")
    outcomes = [{"lease": job["lease"], "status": "succeeded", "output": "x" * 4_000} for job in rest]
    [job] = api.take(outcomes=[{"lease": second["lease"], "status": "failed"}, *outcomes])
    failed = {"s0": "Down", "s1": "It gave no error."}
    assert (job["failed_inputs"], len(job["inputs"]), job["inputs_omitted_total"]) == (failed, 4, 34)

    assert api.get("/plans/p/tasks/join/inputs")["failed_inputs"] == failed
    assert api.pages("/plans/p/tasks/join/inputs", "inputs") == names[2:]
    past = api.get("/plans/p/tasks/join/explain", round=1)
    assert [each["code"] for each in past["reasons"]] == ["waiting_on_dependency"]
    api.report(job, output={"n": 38})
    api.post("/plans/import", api.get("/plans/p/export"), id="copy")
    result = {"state": "succeeded", "outputs": {"join": {"n": 38}}, "failed": failed, "total": 3, "next_cursor": None}
    assert api.get("/plans/p/result") == api.get("/plans/copy/result") == result
    assert api.get("/plans/copy")["failures_allowed"] == 2


@pytest.mark.parametrize(("status", "state"), [("succeeded", "succeeded"), ("failed", "stuck")])
def test_a_wait_for_a_result_ends_when_another_replica_ends_the_plan(api, other, status, state):
    api.plan("A B:A")
    assert other.get("/plans/p/result", wait_seconds=0.05)["state"] == "active"
    with ThreadPoolExecutor() as threads:
        waiter = threads.submit(other.get, "/plans/p/result", wait_seconds=60)
        api.report(api.take()[0])
        api.report(api.take()[0], status)
        assert waiter.result(20)["state"] == state


def test_a_cancel_can_interrupt_what_an_earlier_one_let_run(api):
    api.plan("A B:A")
    [job] = api.take()
    api.post("/plans/p/cancel")
    assert not api.on(job, "heartbeat")["stop"]
    assert api.post("/plans/p/cancel", {"interrupt": True})["state"] == "draining"
    assert api.on(job, "heartbeat")["why"] == "the plan was cancelled"
    api.report(job, "released")
    assert api.get("/plans/p/result")["state"] == "cancelled"


def test_an_allowed_failure_is_not_blamed_for_what_another_failure_strands(api):
    api.plan(graph("A B C:A,B", A={"allow_failure": True}))
    for job in api.take(limit=2):
        api.report(job, "failed")
    assert [api.task(name)["strands"] for name in "AB"] == [False, True]


def test_a_markdown_plan_gives_a_timeout_and_allows_a_failure(api):
    api.post("/plans/import", b"- [ ] Search\n  - Timeout seconds: 2 min\n  - Allow failure: yes\n", id="p")
    assert api.take()[0]["timeout_seconds"] == 120 and api.task("search")["allow_failure"]


def test_an_allowed_failure_that_was_built_on_cannot_be_skipped_and_so_retried(api):
    api.plan(graph("A B:A", A={"allow_failure": True}))
    api.report(*api.take(), "failed")
    api.take()
    assert [api.act("A", verb, expect=409)["code"] for verb in ("retry", "skip")] == ["wrong_state"] * 2


def test_a_drawing_takes_an_allowed_failure_as_finished(api):
    done = [{"id": f"t{n}", "status": "succeeded"} for n in range(60)]
    may_fail = {"allow_failure": True}
    group = [{"id": "G", "milestone": True, "depends_on": ["B", "C"]}, {"id": "C", "group": "G", "depends_on": ["B"]}]
    api.plan([*done, {"id": "A", **may_fail}, {"id": "B", "group": "G", **may_fail}, *group])
    for job in api.take(2):
        api.report(job, "failed")

    def drawn(**options):
        return {task["id"]: task["status"] for task in api.get("/plans/p/drawing", fold=True, **options)["tasks"]}

    assert drawn(finished=False) == {"G": "ready"}
    assert drawn(finished=True)["A"] == "failed"
    api.post("/plans/p/changes", {"add_tasks": [{}] * 300})
    assert api.get("/plans/p/drawing")["around"] not in ("A", "B")


def test_a_failure_hands_on_its_own_cause_and_not_an_earlier_attempts(api, clock):
    api.plan(graph("A B:A C", A={"allow_failure": True}))
    for job in api.take(2):
        api.report(job, "released", error="429")
    silent, _ = api.take(2, lease_seconds=10)
    api.report(silent, "failed")
    jobs = {job["id"]: job for job in api.take(2)}
    assert jobs["B"]["failed_inputs"] == {"A": "It gave no error."}
    for _ in range(3):
        clock.advance(11)
        api.take(lease_seconds=10)
    expected = {"A": "It gave no error.", "C": "Its lease expired for the third time."}
    assert api.get("/plans/p/result")["failed"] == expected
