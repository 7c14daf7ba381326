"""Tasks that are allowed to fail, and attempts that time out."""

import pytest

from longpole.core.dispatch import inputs
from longpole.core.editing import actions
from longpole.core.execution import attempts, leases
from longpole.core.explain import inbox
from longpole.core.model import Actor
from longpole.core.problems import Problem
from tests.support.memory_plan import START, MemoryPlan

ALLOWED = {"allow_failure": True}


def failed(text, **fields):
    plan = MemoryPlan(text, {"A": ALLOWED} | fields)
    assert plan.take() == ["A"]
    plan.report("A", "failed", error="No")
    return plan


def beat(plan):
    """The second at which the lease ends, and why it should stop."""
    board = plan.board
    task, attempt = attempts.heartbeat(board, attempts.Beat(leases.issue(board.plan, board.live[0][0]), "A"))
    return (attempt.expires_at - START).seconds, task.why_stop(attempt, board.now)


def test_an_allowed_failure_needs_nobody_and_its_plan_succeeds():
    plan = failed("A B:A", A=ALLOWED | {"retries": 1})
    assert plan.statuses() == "ready blocked"
    plan.wait(10)
    plan.report(*plan.take(), "failed")
    assert plan.statuses() == "failed ready" and not inbox.find(plan.board).of_tasks
    assert plan.drain() == ["B"] and plan.board.plan.state == "succeeded"
    assert not [e for step in plan.world.journal for e in getattr(step, "events", ()) if e.type == "plan.needs_person"]


def test_it_is_retried_only_until_a_dependent_starts_also_beyond_a_milestone():
    plan = failed("A M:A B:M", M={"milestone": True})
    plan.act(actions.retry, "A")
    assert plan.statuses() == "ready blocked blocked"
    plan.report(*plan.take(), "failed")
    assert plan.take() == ["B"] and actions.retry_all(plan.board) == []
    with pytest.raises(Problem, match="B has gone on"):
        plan.act(actions.retry, "A")
    with pytest.raises(Problem, match="B has gone on"):
        plan.edit(update_tasks=[{"id": "A", "allow_failure": False}])


def test_a_failure_can_be_allowed_afterwards_but_not_past_a_gate():
    plan = failed("A B:A G", A={}, G={"needs_approval": True})
    plan.edit(update_tasks=[{"id": "A", **ALLOWED}])
    assert plan.statuses() == "failed ready ready"
    with pytest.raises(Problem, match="Retry it first"):
        plan.edit(add_edges=[{"task": "A", "depends_on": "G"}])

    plan = failed("A B:A G", A={}, G={"needs_approval": True})
    plan.edit(add_edges=[{"task": "A", "depends_on": "G"}])
    plan.world.actor = Actor("pat", "planner")
    with pytest.raises(Problem, match="approval of G"):
        plan.edit(update_tasks=[{"id": "A", **ALLOWED}])


def test_reopening_with_cascade_runs_an_allowed_failure_again():
    plan = MemoryPlan("S A:S B:A", {"A": ALLOWED})
    plan.report(*plan.take())
    plan.report(*plan.take(), "failed")
    plan.drain()
    plan.act(actions.reopen, "S", cascade=True)
    assert plan.statuses() == "ready blocked blocked" and not plan.board.plan.ledger.failures_allowed


def test_a_result_has_the_outputs_that_no_work_waits_for():
    plan = MemoryPlan("A B:A C D M:A,B,C N:M", {"M": {"milestone": True}, "N": {"milestone": True}})
    while started := plan.take():
        plan.report(*started, output=None if started == ["D"] else "1")
    assert [task.id for task in inputs.of_plan(plan.board)] == ["B", "C"]


@pytest.mark.parametrize(
    "said", [{}, {"add_tasks": [{}]}, {"status": "released", "question": "?"}, {"status": "failed"}]
)
def test_after_its_timeout_an_attempt_is_not_renewed_and_fails_whatever_it_reports(said):
    plan = MemoryPlan("A", {"A": {"timeout_seconds": 30, "lease_seconds": 40}})
    plan.take()
    plan.wait(29)
    assert beat(plan) == (69, None)
    plan.wait(1)
    assert beat(plan) == (69, "it timed out after 30 s")
    assert plan.report("A", **said).status == plan.statuses() == "failed"
    assert plan.board.current(plan.board.tasks[0]).error == "It timed out after 30 s."
    assert plan.report("A", **said).repeat


def test_an_attempt_that_stays_silent_fails_a_minute_after_its_timeout_and_spends_a_try():
    plan = MemoryPlan("A", {"A": {"timeout_seconds": 30, "retries": 1}})
    for after in ("ready", "failed"):
        plan.wait(10)
        plan.take()
        plan.wait(89)
        assert plan.statuses() == "running"
        plan.wait(1)
        assert plan.statuses() == after
    with pytest.raises(Problem, match="has ended"):
        plan.report("A")
