"""A request does all that it says, or nothing. Postgres itself makes the steps fail or wait."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.support.harness import Api, Server, eventually, graph, ids, lock_waiters, sql
from tests.support.polling import until_waiting


@pytest.fixture
def fail(server):
    """Makes inserts of the rows that meet a condition fail as in an outage."""

    def install(table, when):
        body = "BEGIN RAISE too_many_connections; END"
        sql(server.database, f"CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS '{body}'")
        trigger = f"CREATE TRIGGER fail BEFORE INSERT ON longpole.{table} FOR EACH ROW WHEN ({when})"
        sql(server.database, f"{trigger} EXECUTE FUNCTION fail()")

    yield install
    sql(server.database, "DROP FUNCTION IF EXISTS fail CASCADE")


def of_plan(server, plan):
    return f"NEW.plan = {sql(server.database, 'SELECT key FROM longpole.plans WHERE id = %s', [plan])[0][0]}"


def done(job, **fields):
    return {"lease": job["lease"], "status": "succeeded", **fields}


def until_blocked(server, count):
    eventually(lambda: len(lock_waiters(server.database)) == count)


@pytest.mark.parametrize("needs", [{"group": "M"}, {"depends_on": ["M"]}])
def test_a_dispatch_reads_nothing_after_its_commit(api, server, needs):
    api.plan(graph("M A", M={"milestone": True}, A=needs), id=(name := f"reads-{min(needs)}"))
    url = server.database
    with ThreadPoolExecutor() as pool, psycopg.connect(url) as writes, psycopg.connect(url) as reads:
        writes.execute("SELECT FROM longpole.plans FOR UPDATE")
        taken = pool.submit(api.take, plan=name)
        until_blocked(server, 1)
        # This is granted once the dispatch has committed, and then stops any read of text or inputs.
        locked = pool.submit(reads.execute, "LOCK longpole.attempts, longpole.specs")
        until_blocked(server, 2)
        writes.rollback()
        locked.result(10)
        try:
            assert ids(taken.result(10)) == ["A"]
        finally:
            reads.rollback()


@pytest.mark.parametrize("table", ["attempts", "replies"])
def test_a_dispatch_whose_write_fails_does_nothing_in_any_plan_and_can_be_repeated(api, server, fail, table):
    api.plan("A")
    api.plan("X Y", id="q")
    outcomes = [done(api.take(plan="q")[0])]
    fail(table, "true")
    api.dispatch(None, limit=2, outcomes=outcomes, key="k", expect=503)
    assert (api.statuses(), api.statuses("q")) == ({"A": "ready"}, {"X": "running", "Y": "ready"})
    sql(server.database, "DROP FUNCTION fail CASCADE")
    assert sorted(ids(api.take(2, None, outcomes=outcomes, key="k"))) == ["A", "Y"]


@pytest.mark.parametrize("plan", ["p", None])
def test_no_task_is_taken_while_an_outcome_cannot_be_applied(api, server, fail, plan):
    api.plan("A")
    api.plan("X", id="q")
    [x] = api.take(plan="q")
    fail("events", of_plan(server, "q"))
    api.dispatch(plan, outcomes=[done(x)], expect=503)
    assert (api.statuses(), api.statuses("q")) == ({"A": "ready"}, {"X": "running"})


def test_applied_outcomes_are_reported_although_the_plan_is_deleted_during_the_wait(api):
    api.plan([])
    api.plan("X", id="q")
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(api.dispatch, outcomes=[done(api.take(plan="q")[0])], wait_seconds=60)
        until_waiting(api, 1)
        api.delete("/plans/p")
        reply = waiter.result(20)
    assert reply["outcomes"][0]["accepted"] and "There is no plan 'p'" in reply["idle"]["message"]


@pytest.mark.parametrize(
    ("wrong", "status"),
    [
        ({"workspace": "other"}, 404),
        ({"plan": "ghost"}, 404),
        ({"agents": ["ghost"]}, 422),
        ({"plan": None, "agents": ["ghost"]}, 422),
    ],
)
def test_a_refused_dispatch_applies_no_outcome(api, wrong, status):
    api.plan("A B C")
    api.plan("X", id="q")
    a, b, x = *api.take(2), *api.take(plan="q")
    before = api.events(), api.events("q")
    for outcome in done(a), done(b, status="released", wait_for=["C"]), done(x):
        api.dispatch(**wrong, outcomes=[outcome], expect=status)
    assert (api.events(), api.events("q")) == before


def test_a_unique_violation_that_is_not_of_the_key_is_not_retried(database):
    with Server(database) as server, Api(server.url) as api:
        api.plan("A")
        sql(database, "CREATE UNIQUE INDEX only_one ON longpole.rounds ((true))")
        api.plan("X", id="q")
        api.take(plan="q")
        assert api.dispatch(key="k", expect=500)["code"] == "internal"
        assert api.statuses() == {"A": "ready"}


@pytest.mark.parametrize("carried", [False, True])
@pytest.mark.parametrize("scale", [1, 3])
def test_inputs_are_the_same_however_the_outcomes_arrived(api, carried, scale):
    names = ["A", *(f"B{n}" for n in range(scale)), "C"]
    api.plan([*graph(" ".join(names)), {"id": "Z", "depends_on": names}])
    outcomes = [done(job, output="ok" if job["id"] == "C" else "x" * 10_000) for job in api.take(9)]
    if not carried:
        api.dispatch(limit=0, outcomes=outcomes)
    for options in {"dry_run": True}, {"key": "k"}, {"key": "k"}:
        [job] = api.take(outcomes=outcomes * carried, **options)
        assert (job["inputs"], job["inputs_omitted"]) == ({"A": "x" * 10_000, "C": "ok"}, names[1:-1])


CAUSES = {
    "max_running 0": lambda api: api.patch("/plans/p", {"max_running": 0}),
    "max_running 1": lambda api: api.patch("/plans/p", {"max_running": 1}),
    "the budget": lambda api: api.patch("/plans/p", {"token_budget": 0}),
    "a pause": lambda api: api.post("/plans/p/pause"),
    "a cancellation": lambda api: api.post("/plans/p/cancel"),
    "an approval": lambda api: api.patch("/plans/p/tasks/B", {"needs_approval": True}),
    "a missing agent": lambda api: api.patch("/plans/p/tasks/B", {"requires": ["rust"]}),
    "a failure": lambda api: api.report(api.take()[0], "failed"),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_the_idle_state_is_the_same_whether_or_not_the_plan_is_named(api, cause):
    api.plan("A B")
    [job] = api.take()
    CAUSES[cause](api)
    for _ in "while a task runs", "and after it":
        named, unnamed = (api.dispatch(plan, dry_run=True).get("idle", {}) for plan in ("p", None))
        assert named.get("state") == unnamed.get("state")
        if named.get("state") != "finished":
            assert named.get("reason_counts") == unnamed.get("reason_counts")
        api.report(job)


USERS_OF_A_POOL = {
    "an edit": lambda api, **how: api.post("/plans/p/tasks", {"id": "A", "uses": {"gpu": 1}}, **how),
    "a new plan": lambda api, **how: api.post("/plans", {"tasks": [{"id": "A", "uses": {"gpu": 1}}]}, **how),
}


@pytest.mark.parametrize("user", USERS_OF_A_POOL)
def test_deleting_a_pool_waits_for_whoever_is_naming_it(api, other, server, user):
    api.put("/pools/gpu", {"capacity": 1})
    api.plan([])
    with ThreadPoolExecutor() as pool, psycopg.connect(server.database) as holder:
        holder.execute("LOCK longpole.events")
        used = pool.submit(USERS_OF_A_POOL[user], api)
        until_blocked(server, 1)
        deleted = pool.submit(other.delete, "/pools/gpu", expect=409)
        until_blocked(server, 2)
        holder.rollback()
        assert used.result() and deleted.result()["code"] == "pool_in_use"
    assert api.get("/pools/gpu")["capacity"] == 1


def test_a_pool_that_a_delegated_attempt_holds_cannot_be_deleted(api):
    api.put("/pools/gpu", {"capacity": 1})
    api.plan("A")
    child = api.on(api.take()[0], "delegate", task={"uses": {"gpu": 1}})
    assert api.delete("/pools/gpu", expect=409)["code"] == "pool_in_use"
    api.report(child)
    api.delete("/pools/gpu")
