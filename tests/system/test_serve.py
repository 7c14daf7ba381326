"""Starting, stopping and operating the service."""

import json
import os
import signal

import psutil
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from prometheus_client.parser import text_string_to_metric_families

from longpole.store import migrations
from longpole.store.tables import SCHEMA, Table
from tests.support.harness import (
    Api,
    Server,
    cut_connections,
    empty_database,
    eventually,
    graph,
    ids,
    longpole,
    sql,
)


def test_the_embedded_database_keeps_its_data_and_ctrl_c_leaves_no_process(tmp_path):
    with Server(None, "--data-dir", tmp_path / "my data", fresh=True) as server, Api(server.url) as api:
        api.plan("A B:A")
        [job] = api.take()
        children = psutil.Process(server.process.pid).children(recursive=True)
        assert "Another longpole process" in longpole("serve", "--data-dir", tmp_path / "my data", expect=1)
        os.killpg(server.process.pid, signal.SIGINT)
        assert server.process.wait(30) == 0
        assert children and not psutil.wait_procs(children, 5)[1]
    with Server(None, "--data-dir", tmp_path / "my data") as server, Api(server.url) as api:
        assert api.report(job)["now_ready"] == ["B"]


def test_replicas_that_start_together_migrate_once(bare_database):
    servers = [Server(bare_database, wait=False) for _ in range(3)]
    try:
        for server in servers:
            with Api(server.wait().url) as api:
                assert api.get("/plans")["total"] == 0
    finally:
        for server in servers:
            server.stop()


def test_the_migrated_schema_is_that_of_the_models(server):
    with migrations.engine(server.database).connect() as conn:
        options = {"version_table_schema": SCHEMA, "include_schemas": True}
        assert compare_metadata(MigrationContext.configure(conn, opts=options), Table.metadata) == []


def test_a_newer_schema_is_refused(database):
    sql(database, "UPDATE longpole.alembic_version SET version_num = '9999'")
    assert "newer than this Longpole" in longpole("serve", "--database-url", database, expect=1)


@pytest.mark.parametrize("url", ["postgresql://me:hunter2@/x?host=/nowhere", "postgres//me:hunter2@localhost/x"])
def test_a_database_that_cannot_be_used_is_named_without_its_password(url):
    message = longpole("serve", "--database-url", url, expect=1)
    assert "database" in message
    assert "hunter2" not in message and "Traceback" not in message


def test_a_port_in_use_is_a_plain_error(server):
    assert "--port" in longpole("serve", "--database-url", server.database, "--port", server.port, expect=1)


def test_logs_are_json_with_request_ids_and_hold_no_secret(database):
    env = {"LONGPOLE_TOKEN": "the-secret-token", "LONGPOLE_LOG_LEVEL": "debug"}
    with Server(f"{database} password=hunter2", **env) as server, Api(server.url, "the-secret-token") as api:
        api.post("/plans", {"id": "p", "tasks": graph("A")}, headers={"X-Request-Id": "mine-1"})
        [job] = api.take()
        api.report(job, "nonsense", expect=422)
        api.get(f"/plans/{job['lease']}", expect=404)
        api.get("/plans", token="the-secret-token", expect=422)
        cut_connections(database)
        name = api.http.get("/plans/p").headers["x-request-id"]
        # The pool's warning has this id too, and the request's own line comes only after its reply.
        log = eventually(lambda: f'"{name}", "method"' in server.log() and server.log())
    lines = {line.get("request_id"): line for line in map(json.loads, log.splitlines())}
    assert (lines["mine-1"]["status"], lines["mine-1"]["actor"], lines[name]["status"]) == (201, "root", 200)
    assert not [secret for secret in ("the-secret-token", "hunter2", job["lease"][-32:]) if secret in log]


def test_metrics_count_rounds_tasks_reasons_pools_and_expired_leases(api, clock):
    def read():
        families = text_string_to_metric_families(api.get("/metrics"))
        return {(s.name.removeprefix("longpole_"), *s.labels.values()): s.value for f in families for s in f.samples}

    before = read()
    api.put("/pools/opus", {"capacity": 1})
    api.plan("A B", id="secret-name", defaults={"uses": {"opus": 1}})
    api.take(plan="secret-name", lease_seconds=1)
    clock.advance(1)
    api.take(plan="secret-name")
    after = read()
    assert [after[name,] - before[name,] for name in ("rounds_total", "leases_expired_total")] == [2, 1]
    assert after["tasks", "running"] == after["task_reasons", "pool_full"] == after["pool_in_use", "opus"] == 1
    assert after["request_seconds_count", "POST", "/dispatch", "200"] >= 2
    assert "secret-name" not in str(after)


def test_a_backup_of_a_running_service_restores_into_the_embedded_database_and_back(api, server, postgres, tmp_path):
    api.plan("A B:A C:B")
    api.report(api.take()[0], output="kept")
    [job] = api.take()
    longpole("backup", tmp_path / "first", "--database-url", server.database)
    assert "longpole" in longpole("restore", tmp_path / "first", "--database-url", server.database, expect=1)
    longpole("restore", tmp_path / "first", "--data-dir", tmp_path / "data")
    longpole("backup", tmp_path / "second", "--data-dir", tmp_path / "data")
    longpole("restore", tmp_path / "second", "--database-url", target := empty_database(postgres))
    with Server(target) as restored, Api(restored.url) as copy:
        assert copy.get("/plans/p/export") == api.get("/plans/p/export")
        assert copy.report(job)["now_ready"] == ["C"]
        assert copy.plan("X", id="next")["state"] == "active"


def test_admin_commands_refuse_a_folder_with_no_database(tmp_path):
    for command in (["backup", tmp_path / "dump"], ["token", "list"], ["prune"]):
        assert "no Longpole database" in longpole(*command, "--data-dir", tmp_path / "typo", expect=1)
    assert list(tmp_path.iterdir()) == []


def test_prune_removes_only_old_finished_plans_and_only_when_told_to(api, server, clock):
    for name in ("old", "stuck", "open", "recent"):
        api.plan("A", id=name)
    api.drain("old")
    api.report(api.take(plan="stuck")[0], "failed")
    clock.advance(31 * 86_400)
    api.drain("recent")
    assert longpole("prune", "--database-url", server.database) == "old"
    assert api.get("/plans")["total"] == 4
    longpole("prune", "--yes", "--database-url", server.database)
    assert ids(api.get("/plans")["plans"]) == ["stuck", "open", "recent"]
    longpole("prune", "--stuck", "--yes", "--database-url", server.database)
    assert ids(api.get("/plans")["plans"]) == ["open", "recent"]
    for table in ("tasks", "specs", "attempts", "events", "rounds"):
        assert (
            sql(server.database, f"SELECT 1 FROM longpole.{table} WHERE plan NOT IN (SELECT key FROM longpole.plans)")
            == []
        )
