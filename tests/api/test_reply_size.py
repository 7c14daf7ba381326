"""A dispatch's reply stays within its size by holding fewer tasks."""

from concurrent.futures import ThreadPoolExecutor

import msgspec
import psycopg
import pytest

from longpole.core.limits import DISPATCH_BYTES, TEXT_BYTES
from tests.support.harness import eventually, ids, lock_waiters

LONG = "x" * (TEXT_BYTES - 20)


def many(count, prefix="t", **fields):
    return [{"id": f"{prefix}{n}", **fields} for n in range(count)]


def size(jobs):
    return sum(len(msgspec.json.encode(job)) for job in jobs)


def assert_full(jobs):
    """About no room is left for another such task."""
    assert size(jobs) <= DISPATCH_BYTES < 1.03 * size(jobs) + size(jobs[-1:])


def running(api, plan="p"):
    return api.get(f"/plans/{plan}")["counts"]["running"]


def nested(depth):
    return [
        {"id": f"g{n}", "milestone": True, "description": LONG, "group": f"g{n - 1}" if n else None}
        for n in range(depth)
    ]


PLANS = {
    "the plan's description": lambda: {"tasks": many(1000), "description": LONG},
    "text that grows as JSON": lambda: {"tasks": many(50), "description": "\x01" * 200_000},
    "descriptions": lambda: {"tasks": many(40, description=LONG)},
    "metadata": lambda: {"tasks": many(40, metadata={"k": LONG})},
    "groups": lambda: {"tasks": nested(8) + many(1000, group="g7")},
    "paths": lambda: {"tasks": many(90), "defaults": {"reads": [f"{n}{'p' * 1000}" for n in range(100)]}},
}


@pytest.mark.parametrize("cause", PLANS)
def test_a_reply_holds_as_many_tasks_as_fit_and_starts_no_other(api, cause):
    api.plan(**PLANS[cause]())
    dry, jobs = api.take(1000, dry_run=True), api.take(1000, key="k")
    assert_full(jobs)
    assert ids(jobs) == ids(dry) == ids(many(running(api)))
    assert api.take(1000, key="k") == jobs
    assert ids(api.take()) == [f"t{len(jobs)}"]


@pytest.mark.parametrize("carried", [False, True])
def test_last_errors_count(api, carried):
    api.plan(many(40), defaults={"retries": 1, "retry_delay_seconds": 0})
    outcomes = [{"lease": job["lease"], "status": "failed", "error": LONG} for job in api.take(40)]
    if not carried:
        api.dispatch(limit=0, outcomes=outcomes)
    reply = api.dispatch(limit=40, outcomes=outcomes * carried)
    assert_full(reply["tasks"])
    assert [each["repeat"] for each in reply["outcomes"]] == [False] * 40 * carried
    assert running(api) == len(reply["tasks"])


@pytest.mark.parametrize("carried", [False, True])
def test_inputs_count(api, carried):
    api.plan([{"id": "A"}, *many(600, depends_on=["A"])])
    outcomes = [{"lease": api.take()[0]["lease"], "status": "succeeded", "output": "x" * 16_000}]
    if not carried:
        api.dispatch(limit=0, outcomes=outcomes)
    jobs = api.take(1000, outcomes=outcomes * carried)
    assert_full(jobs)
    assert running(api) == len(jobs)


def test_one_task_is_given_however_large_it_is(api):
    api.plan(nested(64) + many(3, group="g63"))
    [job] = api.take(1000)
    assert (job["context"].count(LONG), running(api)) == (64, 1)


def test_plans_share_the_room_of_one_reply(api):
    for name in "pqr":
        api.plan(many(20), id=name, description=LONG)
    dry, jobs = api.take(1000, None, dry_run=True), api.take(1000, None, key="k")
    assert_full(jobs)
    assert ids(dry) == ids(jobs) and sum(running(api, name) for name in "pqr") == len(jobs)
    assert api.take(1000, None, key="k") == jobs


def test_a_second_plan_gives_nothing_that_does_not_fit(api):
    api.plan("A", priority=1)
    api.plan(nested(40) + many(1, group="g39"), id="q")
    assert (ids(api.take(2, None)), running(api, "q")) == (["A"], 0)


def test_a_repeat_stays_within_the_size_although_the_text_has_grown(api):
    api.plan(many(100))
    first = api.take(100, key="k")
    api.patch("/plans/p", {"description": LONG})
    again = api.take(100, key="k")
    assert_full(again)
    assert [job["lease"] for job in again] == [job["lease"] for job in first[: len(again)]]


def test_callers_that_would_share_a_transaction_each_get_a_full_reply(api, server):
    api.plan(many(200), description=LONG)
    with ThreadPoolExecutor() as pool, psycopg.connect(server.database) as holder:
        holder.execute("SELECT FROM longpole.plans FOR UPDATE")
        takes = [pool.submit(api.take, 50) for _ in range(4)]
        eventually(lambda: lock_waiters(server.database))
        holder.rollback()
        replies = [take.result() for take in takes]
    for jobs in replies:
        assert_full(jobs)
    assert len({job["id"] for jobs in replies for job in jobs}) == sum(map(len, replies)) == running(api)
