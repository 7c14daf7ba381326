"""What outcomes, time and people's actions do to the statuses of tasks and the state of their plan."""

import pytest

from longpole.core.editing import actions
from longpole.core.problems import Problem
from tests.support.memory_plan import MemoryPlan

STEPS = {
    "take": lambda plan: plan.take(9),
    "succeed": lambda plan, name: plan.report(name),
    "fail": lambda plan, name: plan.report(name, "failed"),
    "give-up": lambda plan, name: plan.report(name, "failed", retryable=False),
    "release": lambda plan, name: plan.report(name, "released"),
    "wait": lambda plan, seconds: plan.wait(int(seconds)),
    "skip": lambda plan, name: plan.act(actions.skip, name, bypass=False),
    "bypass": lambda plan, name: plan.act(actions.skip, name, bypass=True),
    "reopen": lambda plan, name: plan.act(actions.reopen, name, cascade=False),
    "cascade": lambda plan, name: plan.act(actions.reopen, name, cascade=True),
    "retry": lambda plan, name: plan.act(actions.retry, name),
    "reclaim": lambda plan, name: plan.act(actions.reclaim, name),
    "plan": lambda plan, verb: actions.control(plan.board, verb),
}


def play(script, **first):
    """The chain A, B, C after these steps. `first` are more fields of A, whose lease lasts 10 s."""
    plan = MemoryPlan("A B:A C:B", {"A": {"lease_seconds": 10, **first}})
    for verb, *arguments in map(str.split, script.split(", ")):
        STEPS[verb](plan, *arguments)
    return plan


EXPIRE = "take, wait 10"


@pytest.mark.parametrize(
    ("script", "statuses", "state"),
    [
        ("take", "running blocked blocked", "active"),
        ("take, succeed A", "succeeded ready blocked", "active"),
        ("take, succeed A, succeed A", "succeeded ready blocked", "active"),
        ("take, succeed A, take, succeed B, take, succeed C", "succeeded succeeded succeeded", "succeeded"),
        ("take, fail A", "failed stranded stranded", "stuck"),
        ("take, fail A, retry A", "ready blocked blocked", "active"),
        ("take, release A", "ready blocked blocked", "active"),
        ("take, reclaim A", "ready blocked blocked", "active"),
        ("take, wait 9", "running blocked blocked", "active"),
        (EXPIRE, "ready blocked blocked", "active"),
        (f"{EXPIRE}, succeed A", "succeeded ready blocked", "active"),
        (f"{EXPIRE}, {EXPIRE}, {EXPIRE}", "failed stranded stranded", "stuck"),
        (f"{EXPIRE}, {EXPIRE}, {EXPIRE}, succeed A", "succeeded ready blocked", "active"),
        ("skip B", "ready skipped stranded", "active"),
        ("bypass B, take, succeed A", "succeeded skipped ready", "active"),
        ("take, skip A", "running blocked blocked", "active"),
        ("take, skip A, succeed A", "skipped stranded stranded", "stuck"),
        ("take, skip A, retry A, succeed A", "succeeded ready blocked", "active"),
        ("take, succeed A, reopen A", "ready blocked blocked", "active"),
        ("take, succeed A, take, succeed B, reopen A", "ready succeeded ready", "active"),
        ("take, succeed A, take, succeed B, cascade A", "ready blocked blocked", "active"),
        ("take, plan pause, succeed A, take", "succeeded ready blocked", "paused"),
        ("take, plan cancel", "running blocked blocked", "draining"),
        ("take, plan cancel, succeed A", "succeeded skipped skipped", "cancelled"),
        ("take, plan cancel, release A", "skipped skipped skipped", "cancelled"),
    ],
)
def test_statuses(script, statuses, state):
    plan = play(script)
    assert (plan.statuses(), plan.board.plan.state) == (statuses, state)


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("take, fail A, wait 9, take", "ready"),
        ("take, fail A, wait 10, take", "running"),
        ("take, fail A, wait 10, take, fail A, wait 19, take", "ready"),
        ("take, fail A, wait 10, take, fail A, wait 20, take, fail A", "failed"),
        ("take, give-up A", "failed"),
        ("take, release A, take, release A, take, release A, take, fail A", "ready"),
    ],
)
def test_two_retries_wait_twice_as_long_each_time(script, status):
    assert play(script, retries=2).board.ids["A"].status == status


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("take, succeed A, fail A", "outcome_conflict"),
        ("take, reclaim A, succeed A", "stale_lease"),
        (f"{EXPIRE}, fail A", "stale_lease"),
        (f"{EXPIRE}, skip A, succeed A", "stale_lease"),
        ("retry A", "wrong_state"),
        ("reclaim A", "wrong_state"),
        ("take, succeed A, skip A", "wrong_state"),
        ("take, succeed A, take, cascade A", "wrong_state"),
        ("plan cancel, retry A", "wrong_state"),
    ],
)
def test_the_last_step_is_refused(script, code):
    before, _, last = script.rpartition(", ")
    plan, (verb, *arguments) = play(before or "wait 0"), last.split()
    statuses = plan.statuses()
    with pytest.raises(Problem) as refused:
        STEPS[verb](plan, *arguments)
    assert (refused.value.code, plan.statuses()) == (code, statuses)


def test_a_milestone_succeeds_with_its_prerequisites_and_reopens_with_them():
    plan = MemoryPlan("A M:A B:M", {"M": {"milestone": True}})
    plan.take()
    assert plan.report("A").now_ready == ["B"]
    assert plan.statuses() == "succeeded succeeded ready"
    plan.act(actions.reopen, "A", cascade=False)
    assert plan.statuses() == "ready blocked blocked"
