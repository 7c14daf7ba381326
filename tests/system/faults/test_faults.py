import select
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import psycopg
import pytest

from tests.support.harness import Api, Server, eventually, ids, lock_waiters, new_database, sql
from tests.support.polling import stream, until_waiting, waiting
from tests.system.faults import checker
from tests.system.faults.run import cluster, run


@pytest.fixture(scope="module")
def survivor(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("faults")) as running, Api(running.servers[0].url) as api:
        yield running, api, run(running, 10, seed=1)[0]


def kinds(problems):
    return {kind for kind, _ in problems}


def test_no_promise_is_broken_by_two_faults_of_each_kind(survivor):
    _, api, logs = survivor
    assert len(logs.results) >= 80
    assert checker.check(api, logs) == []


@pytest.mark.parametrize(
    ("table", "rows", "kind"),
    [
        ("attempts", "task = 5 AND ending = 'succeeded'", "lost write"),
        ("edges", "task = 39 OR task = 38 OR task = 37", "lost write"),
        ("events", "seq BETWEEN 40 AND 70", "event gap"),
    ],
)
def test_the_checker_notices_rows_that_go_missing(survivor, table, rows, kind):
    running, api, logs = survivor
    moved = f"WITH gone AS (DELETE FROM longpole.{table} WHERE {rows} RETURNING *) SELECT * INTO kept FROM gone"
    sql(running.url, moved)
    try:
        assert kind in kinds(checker.check(api, logs))
    finally:
        sql(running.url, f"INSERT INTO longpole.{table} SELECT * FROM kept; DROP TABLE kept")


def test_the_checker_notices_a_second_result_and_an_early_start(survivor):
    _, api, logs = survivor
    assert "two results" in kinds(checker.check(api, replace(logs, results=[*logs.results, (logs.results[0][0], "x")])))
    name, tasks = next(iter(logs.plans.items()))
    ring = [task | {"depends_on": [tasks[n - 1]["id"]]} for n, task in enumerate(tasks)]
    assert "started early" in kinds(checker.check(api, replace(logs, plans={name: ring})))


def test_the_checker_notices_a_service_that_forgets_what_is_held(tmp_path):
    with cluster(tmp_path) as running, Api(running.servers[0].url) as api:
        forget = "CREATE FUNCTION forget() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'"
        sql(
            running.url,
            f"{forget}; CREATE TRIGGER t BEFORE INSERT ON longpole.holdings FOR EACH ROW EXECUTE FUNCTION forget()",
        )
        logs, _ = run(running, 2, seed=2, strike=lambda *_: None)
        assert kinds(checker.check(api, logs)) >= {"pool broken", "path broken"}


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
        holder.execute("SELECT FROM longpole.plans FOR UPDATE")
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
        holder.execute("SELECT FROM longpole.plans FOR UPDATE")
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
