"""A replica decides on the plans in its memory. No answer may differ from that of a fresh read."""

import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from longpole.service.session import MOST_WORK
from longpole.store.database import LOCKS
from tests.support.harness import Api, Server, cut_connections, eventually, ids, lock_waiters, sql

p = "p"


def done(job, **fields):
    return {"lease": job["lease"], "status": "succeeded", **fields}


def busy(api, **fields):
    """A plan that has just been written, with one task running."""
    api.plan([{"id": f"t{n}"} for n in range(20)], p, **fields)
    return api.take(1, p)[0]


def test_what_another_replica_did_is_seen(api, other):
    busy(api)
    assert ids(other.take(1, p)) == ["t1"]
    assert ids(api.take(1, p)) == ["t2"]
    other.post(f"/plans/{p}/pause")
    assert api.take(1, p) == []
    other.post(f"/plans/{p}/resume")
    assert ids(api.take(1, p)) == ["t3"]


def test_a_refusal_is_not_given_from_an_old_board(api, other):
    busy(api)
    [job] = other.take(1, p)
    assert api.report(job)["accepted"]


def test_an_agent_that_has_just_been_registered_is_held_to_its_cap(api):
    busy(api)
    assert len(api.take(1, p, agent="ada")) == 1
    api.put("/agents/ada", {"max_running": 1})
    assert api.take(1, p, agent="ada") == []


SHARED = {
    "a pool": ({"uses": {"gpu": 1}}, None),
    "a path": ({"writes": ["src"]}, None),
    "an agent": ({}, "ada"),
}


@pytest.mark.parametrize("shared", SHARED)
@pytest.mark.parametrize("replica", ["api", "other"])
def test_what_another_plan_takes_and_gives_back_is_seen(api, shared, replica, request):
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
def test_a_change_to_a_pool_or_an_agent_is_seen(api, change):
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


def test_a_pool_with_more_holders_than_are_named_is_counted_exactly(api):
    api.put("/pools/gpu", {"capacity": 30})
    api.plan([{"id": n} for n in range(120)], p, defaults={"uses": {"gpu": 1}})
    running = api.take(30, p)
    for count in (1, 7, 30, 2):
        started = api.take(count, p, outcomes=[done(running.pop()) for _ in range(count)])
        running = started + running
        assert len(started) == count
    assert api.take(1, p) == []


def test_pools_are_counted_across_plans(api):
    api.put("/pools/gpu", {"capacity": 3})
    api.plan("X", id="q", defaults={"uses": {"gpu": 1}})
    first = busy(api, defaults={"uses": {"gpu": 1}})
    assert len(api.take(plan="q")) == 1
    [second] = api.take(5, p)
    api.put("/pools/gpu", {"capacity": 2})
    assert api.take(1, p, outcomes=[done(first)]) == []
    assert len(api.take(5, p, outcomes=[done(second)])) == 1


def test_a_refused_outcome_frees_nothing(api):
    api.put("/pools/gpu", {"capacity": 1})
    job = busy(api, defaults={"uses": {"gpu": 1}})
    forged = job | {"lease": job["lease"][:-32] + "0" * 32}
    assert api.take(1, p, outcomes=[done(forged)]) == []


def test_the_clock_is_seen_to_move(api, clock):
    job = busy(api, defaults={"lease_seconds": 100})
    clock.advance(10)
    [later] = api.take(1, p)
    assert later["lease_expires_at"] == "2030-01-01T00:01:50Z"
    clock.advance(95)
    assert api.on(job, "heartbeat", expect=409)["code"] == "stale_lease"


@pytest.mark.parametrize("limit", [0, 1])
def test_a_used_key_changes_nothing(api, limit):
    job = busy(api)
    first = api.take(1, p, key="k")
    assert api.take(1, p, key="k") == first
    api.take(1, p)
    assert api.dispatch(p, key="k", limit=limit, outcomes=[done(job)], expect=422)["code"] == "idempotency_mismatch"
    assert list(api.statuses(p).values()).count("running") == 3


def test_no_answer_rests_on_a_write_that_fails(api, server):
    api.plan("first A B:A", p)
    a = next(job for job in api.take(2, p) if job["id"] == "A")
    url = server.database
    with ThreadPoolExecutor() as pool, psycopg.connect(url) as holder, Api(api.url) as second:
        api.on(a, "heartbeat")
        holder.execute("LOCK longpole.events")
        reported = pool.submit(api.report, a, expect=503)
        eventually(lambda: lock_waiters(url))
        taken = pool.submit(second.http.post, "/dispatch", json={"plan": p})  # it would get B
        with pytest.raises(TimeoutError):
            taken.result(0.2)
        waiting = "wait_event_type = 'Lock' AND datname = current_database()"
        sql(url, f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {waiting}")
        reported.result()
        holder.rollback()
        assert taken.result().status_code == 503
    assert api.statuses(p) == {"first": "running", "A": "running", "B": "blocked"}


def test_many_workers_get_each_task_once_in_order_with_its_inputs(api):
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


def test_of_two_replicas_that_decide_on_the_last_unit_at_once_one_gets_it(api, other, server):
    api.put("/pools/gpu", {"capacity": 1})
    for name in "pq":
        api.plan("A", name, defaults={"uses": {"gpu": 1}})
    with ThreadPoolExecutor() as pool, psycopg.connect(server.database) as holder:
        holder.execute("LOCK longpole.events")
        takes = [pool.submit(api.take), pool.submit(other.take, 1, "q")]
        eventually(lambda: len(lock_waiters(server.database)) == 2)
        holder.rollback()
        assert sorted(len(take.result()) for take in takes) == [0, 1]


def test_a_replica_that_has_missed_more_commits_than_are_kept_loads_again(api, other, server):
    busy(api)
    assert other.statuses()["t0"] == "running"
    with psycopg.connect(server.database) as holder:
        holder.execute("UPDATE longpole.plans SET max_running = 1; UPDATE longpole.commits SET stamp = 0")
    assert api.take() == other.take() == []


def test_a_large_plan_is_edited_on_a_copy_while_both_replicas_serve_others(api, other, server):
    size = MOST_WORK + 100
    api.plan([{"id": "root"}, {"id": "side"}, *({"id": n, "depends_on": ["root"]} for n in range(size))])
    api.plan("X Y", "q")
    root, side = other.take(2)
    with ThreadPoolExecutor() as pool, psycopg.connect(server.database) as holder:
        holder.execute("SELECT FROM longpole.tasks WHERE id = '7' FOR UPDATE")
        large = pool.submit(api.take, outcomes=[done(root, output=1)])
        eventually(lambda: lock_waiters(server.database))
        small = pool.submit(other.report, side)
        assert ids(api.take(1, "q") + other.take(1, "q")) == ["X", "Y"]
        assert not small.done()
        holder.rollback()
        assert large.result()[0]["inputs"] == {"root": 1} and small.result()["accepted"]
    counts = {"ready": size - 1, "running": 1, "succeeded": 2}
    assert api.explain()["counts"].items() >= counts.items() and other.explain()["counts"].items() >= counts.items()
    assert [event["seq"] for event in api.events()] == list(range(1, api.get("/plans/p")["last_seq"] + 1))


def test_a_lease_does_not_run_out_while_a_large_edit_keeps_its_heartbeat_waiting(api, other, server, clock):
    api.plan([{"id": "root"}, {"id": "side"}, *({"id": n, "depends_on": ["root"]} for n in range(MOST_WORK + 100))])
    root, side = other.take(2, lease_seconds=20)
    with ThreadPoolExecutor() as pool, psycopg.connect(server.database) as holder:
        holder.execute("SELECT FROM longpole.tasks WHERE id = '7' FOR UPDATE")
        large = pool.submit(api.report, root)
        eventually(lambda: lock_waiters(server.database))
        clock.advance(30)
        holder.rollback()
        large.result()
    assert other.task("side")["attempts"][0]["lease_expires_at"] == "2030-01-01T00:00:50Z"
    assert not other.on(side, "heartbeat")["stop"]


def test_all_unfinished_plans_together_have_a_limit_and_a_database_past_it_still_opens(database):
    with Server(database) as server, Api(server.url) as api:
        api.plan("A B C")
    with Server(database, LONGPOLE_MAX_TASKS="2") as server, Api(server.url) as api:
        assert "LONGPOLE_MAX_TASKS" in api.plan("X", "q", expect=413)["detail"]
        api.post("/plans/p/tasks", {"id": "D"}, expect=413)
        assert api.drain() == ["A", "B", "C"]
        api.plan("X Y", "q")


def test_a_server_that_has_become_read_only_is_left_and_is_not_ready(database):
    name = conninfo_to_dict(database)["dbname"]
    with Server(database) as server, Api(server.url) as api, psycopg.connect(database, autocommit=True) as admin:
        api.plan("A")
        admin.execute("CREATE FUNCTION demoted() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
            " PERFORM set_config('default_transaction_read_only', 'on', false); RETURN NULL; END $$;"
            " CREATE TRIGGER demoted AFTER INSERT ON longpole.commits EXECUTE FUNCTION demoted()")  # fmt: skip
        api.put("/pools/gpu", {"capacity": 1})  # its connection is read-only from now on, and new ones are not
        admin.execute("DROP FUNCTION demoted CASCADE")
        for _ in range(20):
            api.http.put("/pools/gpu", json={"capacity": 2})
        assert all(api.http.put("/pools/gpu", json={"capacity": 3}).is_success for _ in range(20))
        admin.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        cut_connections(database)
        api.get("/ready", expect=503)


def test_a_small_plan_that_takes_the_id_of_a_large_one_being_stored_holds_up_nobody(api, server):
    with ThreadPoolExecutor() as pool, psycopg.connect(server.database) as holder:
        holder.execute("LOCK longpole.edges IN SHARE MODE")
        tasks = [{"id": "root"}, *({"id": n, "depends_on": ["root"]} for n in range(MOST_WORK))]
        large = pool.submit(api.plan, tasks, expect=409)
        eventually(lambda: lock_waiters(server.database))
        try:
            pool.submit(api.plan, "A").result(10)
        finally:
            holder.rollback()
        assert large.result()["code"] == "plan_exists"
    assert api.drain() == ["A"]


@pytest.mark.parametrize("replica", ["api", "other"])
def test_the_running_tasks_of_a_plan_that_moves_count_towards_its_new_workspace(api, other, replica, request):
    api.plan("A B", workspace="red")
    api.take(2)
    other.get("/plans/p")
    api.patch("/plans/p", {"workspace": "blue"})
    for name in ("blue", "red"):
        api.plan("X", name, workspace=name)
    assert request.getfixturevalue(replica).take(1, None)[0]["plan"] == "red"


def test_a_rate_is_spent_when_its_task_goes_out_and_not_before_a_wait_for_another_replica(api, server, clock):
    api.put("/pools/rpm", {"capacity": 1, "per_seconds": 60})
    api.plan("A B", defaults={"uses": {"rpm": 1}})
    time.sleep(0.1)  # the writer then reads the time before it decides, and does not just assume it
    with ThreadPoolExecutor() as pool, psycopg.connect(server.database) as holder:
        holder.execute(f"SELECT pg_advisory_xact_lock({LOCKS}, -1)")
        first = pool.submit(api.take)
        eventually(lambda: lock_waiters(server.database))
        clock.advance(60)
        holder.rollback()
        assert ids(first.result() + api.take()) == ["A"]


def test_large_plans_that_are_stored_together_leave_connections_for_others(api, server):
    tasks = [{"id": n} for n in range(MOST_WORK + 1)]
    with ThreadPoolExecutor() as pool, psycopg.connect(server.database) as holder:
        holder.execute("LOCK longpole.specs IN SHARE MODE")
        created = [pool.submit(api.plan, tasks, name) for name in "pqr"]
        eventually(lambda: len(lock_waiters(server.database)) >= 2)
        with pytest.raises(AssertionError):
            eventually(lambda: len(lock_waiters(server.database)) > 2, 1)
        holder.rollback()
        assert [each.result()["id"] for each in created] == ["p", "q", "r"]
