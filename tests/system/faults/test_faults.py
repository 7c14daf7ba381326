import json
import select
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.client import HTTPResponse

import psutil
import psycopg
import pytest

from tests.support.harness import Api, Server, eventually, ids, lock_waiters, new_database, sql
from tests.support.polling import stream, until_waiting, waiting
from tests.system.faults import checker
from tests.system.faults.relay import relay
from tests.system.faults.run import KINDS, cluster, frozen, run


def test_no_promise_is_broken_by_any_kind_of_fault_and_the_checker_would_notice(tmp_path):
    with cluster(tmp_path) as running, Api(running.servers[0].url) as api:
        logs, _ = run(running, len(KINDS), seed=1)
        stored = checker.read(api)
    assert len(logs.results) >= 80
    assert checker.check(stored, logs) == []

    def found(logs=logs, **fields):
        """With these fields of the first plan replaced."""
        return {kind for kind, _ in checker.check(stored | {"plan-0": stored["plan-0"] | fields}, logs)}

    tasks, events = stored["plan-0"]["tasks"], stored["plan-0"]["events"]
    assert "lost write" in found(tasks=[tasks[0] | {"attempts": []}, *tasks[1:]])
    assert "lost write" in found(edges=[])
    assert "event gap" in found(events=events[:40] + events[41:])
    assert "two results" in found(replace(logs, results=[*logs.results, (logs.results[0][0], "x")]))
    ring = [task | {"depends_on": [tasks[n - 1]["id"]]} for n, task in enumerate(logs.plans["plan-0"])]
    assert "started early" in found(replace(logs, plans={"plan-0": ring}))
    at_once = [task | {"attempts": tasks[0]["attempts"][-1:]} for task in tasks]
    assert found(tasks=at_once) >= {"pool broken", "path broken", "cap broken"}


@pytest.mark.parametrize("needs", [{"uses": {"gpu": 1}}, {"writes": ["src"]}], ids=["a pool", "a path"])
def test_a_replica_that_wakes_from_a_freeze_does_not_act_on_what_it_remembers(database, needs):
    with Server(database) as sleeper, Server(database) as second, Api(sleeper.url) as api, Api(second.url) as other:
        api.put("/pools/gpu", {"capacity": 1})
        api.plan("A B C:B", defaults=needs)
        api.plan("X", "q", defaults=needs)
        [old] = api.take()
        assert old["id"] == "B"
        with frozen(sleeper):
            other.act("B", "reclaim")
            other.act("A", "skip")
            assert ids(other.take(plan="q")) == ["X"]
            # It finds this waiting when it wakes. By its memory the success stands, and frees what the rest need.
            asked = waiting(sleeper, wait_seconds=0, limit=3, outcomes=[{"lease": old["lease"], "status": "succeeded"}])
        with asked, HTTPResponse(asked) as response:
            response.begin()
            reply = json.load(response)
        assert (reply["tasks"], reply["outcomes"][0]["code"]) == ([], "stale_lease")
        assert api.statuses() == other.statuses() == {"A": "skipped", "B": "ready", "C": "blocked"}


def test_a_commit_whose_acknowledgement_is_lost_is_neither_forgotten_nor_made_twice(database):
    with relay(database) as relayed, Server(relayed.url) as server, Api(server.url) as api:
        api.put("/pools/gpu", {"capacity": 1})
        api.plan("A B:A", defaults={"uses": {"gpu": 1}})
        [job] = api.take()
        lost = relayed.lose_commit(b"the output of A")
        body = {"plan": "p", "outcomes": [{"lease": job["lease"], "status": "succeeded", "output": "the output of A"}]}
        first = api.http.post("/dispatch", json=body, headers={"Idempotency-Key": "k"})
        assert lost.is_set() and first.status_code in (200, 503)
        assert sql(database, "SELECT count(*) FROM longpole.attempts WHERE ending = 'succeeded'") == [(1,)]
        again = api.post("/dispatch", body, headers={"Idempotency-Key": "k"})
        assert first.status_code == 503 or first.json() == again
        assert [(job["id"], job["attempt"], job["inputs"]) for job in again["tasks"]] == [
            ("B", 1, {"A": "the output of A"})
        ]
        api.plan("X", "q", defaults={"uses": {"gpu": 1}})
        assert api.take(plan="q") == []
        api.report(again["tasks"][0])
        assert [event["type"] for event in api.events()].count("task.succeeded") == 2
        assert ids(api.take(plan="q")) == ["X"]


def test_while_the_database_is_away_callers_get_503_and_waiters_and_streams_outlast_it(postgres):
    database = new_database(postgres)
    name = sql(database, "SELECT current_database()")[0][0]
    with Server(database) as server, Api(server.url) as api, ThreadPoolExecutor() as pool:
        api.plan([])
        waiter = pool.submit(api.take, wait_seconds=60)
        until_waiting(api, 1)
        with stream(api) as events:
            assert next(events)["type"] == "plan.created"
            sql(postgres, f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
            sql(postgres, "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s", [name])
            calls = [("GET", "/ready"), ("GET", "/plans/p"), ("POST", "/dispatch")]
            for reply in pool.map(lambda call: api.http.request(*call, timeout=15), calls):
                assert (reply.status_code, reply.json()["code"]) == (503, "database_unavailable")
                assert reply.headers["retry-after"] == "1"
            assert api.get("/health") == {"status": "ok"}

            sql(postgres, f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
            eventually(lambda: api.http.get("/ready").is_success, 30)
            api.post("/plans/p/tasks", {"id": "A"})
            assert next(events)["type"] == "task.added"
        assert ids(waiter.result(30)) == ["A"]


def test_overload_is_a_503_and_not_an_endless_queue(database):
    with Server(database) as server, Api(server.url) as api, psycopg.connect(database) as holder:
        api.plan("A")
        holder.execute("LOCK longpole.attempts IN SHARE MODE")
        clients = [waiting(server, wait_seconds=0)]
        try:
            eventually(lambda: lock_waiters(database))
            clients += [waiting(server, wait_seconds=0, limit=1000) for _ in range(200)]
            refused = select.select(clients, [], [], 30)[0][0].recv(1000)
            assert refused.startswith(b"HTTP/1.1 503") and b"retry-after: 1" in refused
            holder.rollback()
            assert clients[0].recv(12) == b"HTTP/1.1 200"
        finally:
            for client in clients:
                client.close()


def test_sigterm_lets_a_running_round_finish(database):
    with Server(database) as server, Api(server.url) as api, psycopg.connect(database) as holder:
        api.plan("A")
        holder.execute("LOCK longpole.attempts IN SHARE MODE")
        with ThreadPoolExecutor() as pool:
            taken = pool.submit(api.take)
            eventually(lambda: lock_waiters(database))
            server.process.terminate()
            sockets = psutil.Process(server.process.pid).net_connections
            eventually(lambda: all(each.status != psutil.CONN_LISTEN for each in sockets("tcp")))
            holder.rollback()
            assert ids(taken.result()) == ["A"]
        assert server.process.wait(20) == 0


@pytest.mark.parametrize("needs", [{}, {"writes": ["a"]}], ids=["one statement", "a pipeline"])
def test_a_connection_that_is_reset_with_a_statement_unread_does_not_hang_its_plan(database, needs):
    """The last words of the backend and the reset then reach the service at once."""
    with Server(database) as server, Api(server.url) as api:
        api.plan("A B", defaults=needs)
        api.report(api.take()[0])
        ours = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'longpole'"
        backends, service = [psutil.Process(pid) for (pid,) in sql(database, ours)], psutil.Process(server.process.pid)
        for backend in backends:
            backend.suspend()
        with waiting(server, wait_seconds=0) as client:
            assert not select.select([client], [], [], 0.2)[0]
            service.suspend()
            for backend in backends:
                backend.terminate()
                backend.resume()
            psutil.wait_procs(backends, 10)
            service.resume()
            client.settimeout(10)
            assert client.recv(12) == b"HTTP/1.1 503"
        assert ids(api.take()) == ["B"]
