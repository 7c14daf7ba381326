from datetime import UTC, datetime

import pytest

from longpole.core.model import Ledger, Plan
from longpole.core.scheduling import across_plans
from longpole.core.scheduling.across_plans import Offer


def offer(name, priority=0, running=0, ready=9):
    """Plans are as old as their names are early in the alphabet."""
    return Offer(ord(name), name, priority, running, ready)


SHARES = {
    "a higher priority goes first, however much it runs": ([offer("a"), offer("b", 1, running=50)], 3, {"b": 3}),
    "a negative priority goes last": ([offer("a", -1), offer("b")], 1, {"b": 1}),
    "at equal priority the plan that runs fewest goes first": ([offer("a", running=1), offer("b")], 1, {"b": 1}),
    "a tie goes to the oldest": ([offer("b"), offer("a")], 1, {"a": 1}),
    "equal plans share evenly": ([offer("a"), offer("b"), offer("c")], 7, {"a": 3, "b": 2, "c": 2}),
    "a plan that is behind catches up first": ([offer("a", running=3), offer("b")], 5, {"b": 4, "a": 1}),
    "what a plan cannot give goes to the next": ([offer("a"), offer("b", 1, ready=2)], 5, {"b": 2, "a": 3}),
    "no plan is asked for more than it has": ([offer("a", ready=1), offer("b", ready=2)], 9, {"a": 1, "b": 2}),
    "a plan with only an overdue lease is asked for one": ([offer("a", ready=0)], 5, {"a": 1}),
    "nothing is on offer": ([], 5, {}),
    "nothing is wanted": ([offer("a")], 0, {}),
}


@pytest.mark.parametrize(("offers", "wanted", "expected"), SHARES.values(), ids=SHARES)
def test_shares(offers, wanted, expected):
    assert list(across_plans.shares(offers, wanted).items()) == list(expected.items())


def plan(counts, tokens=0, **fields):
    ledger = Ledger(counts=counts, size=sum(counts.values()), tokens=tokens)
    return Plan(1, "p", datetime(2030, 1, 1, tzinfo=UTC), "", running=counts.get("running", 0), ledger=ledger, **fields)


BUSY = {"running": 1, "ready": 1}
IDLE = {
    "an empty plan waits for tasks": (plan({}), "waiting"),
    "blocked work waits for running work": (plan({"running": 1, "blocked": 1}), "waiting"),
    "a full plan waits for running work": (plan(BUSY, max_running=1), "waiting"),
    "max_running 0 needs a person although a task runs": (plan(BUSY, max_running=0), "needs_person"),
    "a spent budget needs a person although a task runs": (plan(BUSY, 5, token_budget=5), "needs_person"),
    "a pause needs a person although a task runs": (plan(BUSY, control="paused", state="paused"), "needs_person"),
    "a draft needs a person": (plan({}, control="draft", state="draft"), "needs_person"),
    "a stuck plan needs a person": (plan({"failed": 1}, state="stuck"), "needs_person"),
    "a draining plan waits": (plan(BUSY, control="draining", state="draining"), "waiting"),
    "work that became ready after the offers were read": (plan({"ready": 1}, offering=True), "waiting"),
}


@pytest.mark.parametrize(("unasked", "state"), IDLE.values(), ids=IDLE)
def test_the_idle_state_of_a_plan_that_was_not_on_offer(unasked, state):
    assert across_plans.idle_of(unasked)["state"] == state


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        (["needs_person", "waiting", "waiting"], ("waiting", "Plan 1: Why.", {"running": 3})),
        (["finished", "needs_person"], ("needs_person", "Plan 1: Why.", {"running": 2})),
        (["finished"], ("finished", "No plan has work left.", {})),
        ([], ("finished", "No plan has work left.", {})),
    ],
)
def test_a_person_is_needed_only_if_no_plan_can_go_on(states, expected):
    idles = {str(n): {"state": s, "message": "Why.", "reason_counts": {"running": 1}} for n, s in enumerate(states)}
    assert tuple(across_plans.idle_of_all(idles).values()) == expected
