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


@pytest.mark.parametrize("loaded", [False, True])
def test_a_busy_plan_reads_far_less_often_than_it_writes(api, p, server, loaded):
    api.put("/pools/gpu", {"capacity": 1})
    api.put("/agents/ada", {"max_running": 1})
    needs = [{"uses": {"gpu": 1}, "writes": [f"src/{n}.py"]} if loaded else {} for n in range(200)]
    api.plan([{"id": n, "depends_on": [n - 20] * (n >= 20), **needs[n]} for n in range(200)], p)
    url = server.database
    sql(url, "CREATE SEQUENCE reads")
    view = "CREATE OR REPLACE VIEW longpole.now AS SELECT coalesce((SELECT at FROM longpole.clock), {}) AS at"
    # Every read and every write looks at the clock once.
    sql(url, view.format("clock_timestamp() + nextval('reads') * interval '0'"))
    try:
        assert api.drain(p, agent="ada" if loaded else None) == [str(n) for n in range(200)]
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


def test_a_registration_waits_for_a_write_that_took_the_agent_to_be_unregistered(api, p, server):
    api.plan("A", p)
    with ThreadPoolExecutor() as pool, psycopg.connect(server.database) as holder:
        holder.execute("SELECT FROM longpole.plans WHERE id = %s FOR UPDATE", [p])
        taking = pool.submit(api.take, 1, p, agent="ada")
        eventually(lambda: lock_waiters(server.database))
        registering = pool.submit(api.put, "/agents/ada", {"max_running": 1})
        eventually(lambda: len(lock_waiters(server.database)) == 2)
        holder.rollback()
        assert (ids(taking.result()), registering.result()["running"]) == (["A"], 1)


def test_a_write_that_waits_for_a_registration_sees_it(api, p, server):
    api.plan("A B", p)
    api.take(1, p, agent="ada")
    with ThreadPoolExecutor() as pool, psycopg.connect(server.database) as holder:
        holder.execute("LOCK TABLE longpole.agents IN EXCLUSIVE MODE")
        taking = pool.submit(api.take, 1, p, agent="ada")
        eventually(lambda: lock_waiters(server.database))
        holder.execute(
            "INSERT INTO longpole.agents (name, capabilities, description, max_running) VALUES ('ada', '{}', '', 1)"
        )
        holder.commit()
        assert taking.result() == []


@pytest.mark.parametrize("needs", [{}, {"uses": {"gpu": 1}}])
def test_an_agent_that_is_registered_during_the_wait_for_the_locks_is_held_to_its_cap(api, p, server, needs):
    api.put("/pools/gpu", {"capacity": 9})
    api.plan("A B", p, defaults=needs)
    api.plan([{"id": n} for n in range(20)], q := f"{p}q")
    with ThreadPoolExecutor() as pool, psycopg.connect(server.database) as holder:
        holder.execute("UPDATE longpole.plans SET version = version + 1 WHERE id = %s", [p])
        conflicting = pool.submit(api.take, 1, p)  # after which the plan is served under the locks
        eventually(lambda: lock_waiters(server.database))
        holder.commit()
        conflicting.result()
        holder.execute("SELECT FROM longpole.plans WHERE id = %s FOR UPDATE", [p])
        taking = pool.submit(api.take, 1, p, agent="ada")
        eventually(lambda: lock_waiters(server.database))
        api.put("/agents/ada", {"max_running": 1})
        api.report(api.take(1, q, agent="ada")[0])  # its carried board now knows that she has room
        holder.rollback()
        assert ids(taking.result()) == ["B"]
    assert api.take(1, q, agent="ada") == []


SHARED = {
    "a pool": ({"uses": {"gpu": 1}}, None),
    "a path": ({"writes": ["src"]}, None),
    "an agent": ({}, "ada"),
}


@pytest.mark.parametrize("shared", SHARED)
@pytest.mark.parametrize("replica", ["api", "other"])
def test_what_another_plan_takes_and_gives_back_is_seen(api, p, shared, replica, request):
    (needs, agent), there = SHARED[shared], request.getfixturevalue(replica)
    api.put("/pools/gpu", {"capacity": 1})
    api.put("/agents/ada", {"max_running": 1})
    api.plan("X", id=f"{p}q", defaults=needs)
    api.plan("A B", p, defaults=needs)
    api.report(api.take(1, p, agent=agent)[0])
    [x] = there.take(1, f"{p}q", agent=agent)
    assert api.take(1, p, agent=agent) == []
    there.report(x)
    assert ids(api.take(1, p, agent=agent)) == ["B"]


@pytest.mark.parametrize("change", ["pool", "cap", "capabilities", "deletion"])
def test_a_change_to_a_pool_or_an_agent_is_seen(api, p, change):
    api.put("/pools/gpu", {"capacity": 9})
    api.put("/agents/ada", {"max_running": 9, "capabilities": ["go"]})
    api.plan("A B", p, defaults={"uses": {"gpu": 1}, "requires": ["go"]})
    api.take(1, p, agent="ada")
    {
        "pool": lambda: api.put("/pools/gpu", {"capacity": 1}),
        "cap": lambda: api.put("/agents/ada", {"max_running": 1, "capabilities": ["go"]}),
        "capabilities": lambda: api.put("/agents/ada", {"max_running": 9}),
        "deletion": lambda: api.delete("/agents/ada"),
    }[change]()
    assert api.take(1, p, agent="ada") == []


def test_a_pool_with_more_holders_than_are_named_is_counted_exactly(api, p):
    api.put("/pools/gpu", {"capacity": 30})
    api.plan([{"id": n} for n in range(120)], p, defaults={"uses": {"gpu": 1}})
    running = api.take(30, p)
    api.patch(f"/plans/{p}", {"title": "An edit drops the board"})
    for count in (1, 7, 30, 2):
        started = api.take(count, p, outcomes=[done(running.pop()) for _ in range(count)])
        running = started + running
        assert len(started) == count
    assert api.take(1, p) == []


def test_a_plan_that_takes_the_last_unit_first_wins_against_a_write_under_way(api, p, server):
    api.put("/pools/gpu", {"capacity": 1})
    for name in (p, f"{p}q"):
        api.plan("A", name, defaults={"uses": {"gpu": 1}})
    with ThreadPoolExecutor() as pool, psycopg.connect(server.database) as holder:
        holder.execute("SELECT FROM longpole.plans WHERE id = %s FOR UPDATE", [p])
        late = pool.submit(api.take, 1, p)
        eventually(lambda: lock_waiters(server.database))
        assert len(api.take(1, f"{p}q")) == 1
        holder.rollback()
        assert late.result() == []


def test_pools_are_counted_across_plans(api, p):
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
