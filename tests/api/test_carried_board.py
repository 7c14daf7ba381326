"""A replica carries a busy plan's board between transactions. No answer may differ from that of a fresh read."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.support.harness import Api, eventually, ids, lock_waiters, sql


@pytest.fixture
def p():
    """A new id, since a replica remembers for a while which plans were contended or needed locks."""
    return secrets.token_hex(4)


def done(job, **fields):
    return {"lease": job["lease"], "status": "succeeded", **fields}


def busy(api, p, **fields):
    """A plan whose board is carried, with one task running."""
    api.plan([{"id": f"t{n}"} for n in range(20)], p, **fields)
    return api.take(1, p)[0]


def test_a_busy_plan_reads_far_less_often_than_it_writes(api, p, server):
    api.plan([{"id": n, "depends_on": [n - 20] * (n >= 20)} for n in range(200)], p)
    url = server.database
    sql(url, "CREATE SEQUENCE reads")
    view = "CREATE OR REPLACE VIEW longpole.now AS SELECT coalesce((SELECT at FROM longpole.clock), {}) AS at"
    # Every read and every write looks at the clock once.
    sql(url, view.format("clock_timestamp() + nextval('reads') * interval '0'"))
    try:
        assert api.drain(p) == [str(n) for n in range(200)]
        assert 200 < sql(url, "SELECT last_value FROM reads")[0][0] < 350
    finally:
        sql(url, f"{view.format('clock_timestamp()')}; DROP SEQUENCE reads")


def test_what_another_replica_did_is_seen(api, p, other):
    busy(api, p)
    assert ids(other.take(1, p)) == ["t1"]
    assert ids(api.take(1, p)) == ["t2"]
    other.post(f"/plans/{p}/pause")
    assert api.take(1, p) == []
    other.post(f"/plans/{p}/resume")
    assert ids(api.take(1, p)) == ["t3"]


def test_a_refusal_is_not_given_from_an_old_board(api, p, other):
    busy(api, p)
    [job] = other.take(1, p)
    assert api.report(job)["accepted"]


def test_an_agent_that_has_just_been_registered_is_held_to_its_cap(api, p):
    busy(api, p)
    assert len(api.take(1, p, agent="ada")) == 1
    api.put("/agents/ada", {"max_running": 1})
    assert api.take(1, p, agent="ada") == []


def test_pools_are_read_afresh(api, p):
    api.put("/pools/gpu", {"capacity": 3})
    api.plan("X", id="q", defaults={"uses": {"gpu": 1}})
    first = busy(api, p, defaults={"uses": {"gpu": 1}})
    assert len(api.take(plan="q")) == 1
    [second] = api.take(5, p)
    api.put("/pools/gpu", {"capacity": 2})
    assert api.take(1, p, outcomes=[done(first)]) == []
    assert len(api.take(5, p, outcomes=[done(second)])) == 1


def test_a_refused_outcome_frees_nothing(api, p):
    api.put("/pools/gpu", {"capacity": 1})
    job = busy(api, p, defaults={"uses": {"gpu": 1}})
    forged = job | {"lease": job["lease"][:-32] + "0" * 32}
    assert api.take(1, p, outcomes=[done(forged)]) == []


def test_the_clock_is_seen_to_move(api, p, clock):
    job = busy(api, p, defaults={"lease_seconds": 100})
    clock.advance(10)
    [later] = api.take(1, p)
    assert later["lease_expires_at"] == "2030-01-01T00:01:50Z"
    clock.advance(95)
    assert api.on(job, "heartbeat", expect=409)["code"] == "stale_lease"


@pytest.mark.parametrize("limit", [0, 1])
def test_a_used_key_changes_nothing(api, p, limit):
    job = busy(api, p)
    first = api.take(1, p, key="k")
    assert api.take(1, p, key="k") == first
    api.take(1, p)
    assert api.dispatch(p, key="k", limit=limit, outcomes=[done(job)], expect=422)["code"] == "idempotency_mismatch"
    assert list(api.statuses(p).values()).count("running") == 3


def test_no_answer_rests_on_a_write_that_fails(api, p, server):
    api.plan("first A B:A", p)
    a = next(job for job in api.take(2, p) if job["id"] == "A")
    url = server.database
    with ThreadPoolExecutor() as pool, psycopg.connect(url) as holder, Api(api.url) as second:
        api.on(a, "heartbeat")
        holder.execute("LOCK longpole.events")
        reported = pool.submit(api.report, a, expect=503)
        eventually(lambda: lock_waiters(url))
        taken = pool.submit(second.http.post, "/dispatch", json={"plan": p})  # decided behind that write: it gets B
        with pytest.raises(TimeoutError):
            taken.result(0.2)
        waiting = "wait_event_type = 'Lock' AND datname = current_database()"
        sql(url, f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {waiting}")
        reported.result()
        holder.rollback()
        assert taken.result().status_code == 503
    assert api.statuses(p) == {"first": "running", "A": "running", "B": "blocked"}


def test_many_workers_get_each_task_once_in_order_with_its_inputs(api, p):
    tasks = [{"id": n, "depends_on": [m for m in (n - 30, n - 37) if m >= 0]} for n in range(600)]
    api.plan([*tasks, *({"id": f"leaf{n}", "depends_on": [100]} for n in range(40))], p)

    def work(name):
        seen, jobs = [], []
        with Api(api.url) as own:
            while True:
                outcomes = [done(job, output=job["id"]) for job in jobs]
                reply = own.dispatch(
                    p, limit=3, outcomes=outcomes, wait_seconds=5, key=f"{name} {len(seen)} {len(jobs)}"
                )
                seen += (jobs := reply["tasks"])
                if not jobs and reply["idle"]["state"] == "finished":
                    return seen

    with ThreadPoolExecutor(6) as pool:
        jobs = [job for seen in pool.map(work, range(6)) for job in seen]
    inputs = {job["id"]: job["inputs"] for job in jobs}
    assert len(jobs) == len(inputs) == 640
    assert all(inputs[str(task["id"])] == {str(m): str(m) for m in task["depends_on"]} for task in tasks)
