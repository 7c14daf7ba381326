"""What each released version stored must open whole in this one."""

import json
from hashlib import sha256

import pytest
from alembic.script import ScriptDirectory

from longpole.store import migrations
from tests.stored.fill import HERE
from tests.support.harness import Api, Server, sql

SCHEMAS = [script.revision for script in ScriptDirectory.from_config(migrations.config()).walk_revisions()]


def within(old, new):
    """Whether `new` says all that `old` did. A later version may say more."""
    if isinstance(old, dict):
        return all(name in new and within(value, new[name]) for name, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


@pytest.mark.parametrize("schema", SCHEMAS)
def test_a_database_and_a_snapshot_of_each_schema_open_whole_and_go_on(bare_database, schema):
    kept = json.loads((HERE / f"{schema}.json").read_text())
    sql(bare_database, (HERE / f"{schema}.sql").read_text())
    with Server(bare_database) as server, Api(server.url, kept["token"]) as api:
        for view, then in kept["views"].items():
            now = api.get(f"/plans/p/{view}")
            assert within(then, now | {"version": then["version"]} if view == "export" else now), view
        needs = [(item["task"], item["reason"]["code"]) for item in api.get("/inbox", plan="p")["items"]]
        assert needs == [("F", "failed"), ("gate", "awaiting_approval")]
        assert within([kept["running"]], api.take(2, key="kept"))
        assert api.get("/pools/opus")["in_use"] == 1
        file = b"- [x] One (id: 1)\n- [ ] Two (id: 2, deps: 1)\n"
        assert not api.post("/plans/import", file, id="file", update=True)["changed"]

        api.report(kept["running"])
        api.post("/plans/import", kept["views"]["export"], id="copy")
        for plan, left in ("p", set()), ("copy", {"R"}):
            api.act("F", "retry", plan)
            api.act("gate", "approve", plan)
            assert set(api.drain(plan, agent="ada")) == {"B", "F", "G", "held", "gate", "later"} | left
            assert api.task("A", plan)["output"] == {"pr": 1}


def test_a_task_that_left_its_file_under_the_first_schema_comes_back_with_it(bare_database):
    """The first schema and the first snapshots said so only in the words of the task's note."""
    kept = json.loads((HERE / "0001.json").read_text())
    sql(bare_database, (HERE / "0001.sql").read_text())
    sql(
        bare_database,
        """UPDATE longpole.tasks SET status = 'skipped', tally = '{"note": "it left the file"}' WHERE id = '2';
        UPDATE longpole.plans SET lanes = '{}', state = 'succeeded', offering = false,
            ledger = (ledger::jsonb || '{"counts": {"succeeded": 1, "skipped": 1}}')::json WHERE id = 'file'""",
    )
    with Server(bare_database) as server, Api(server.url, kept["token"]) as api:
        snapshot = api.get("/plans/file/export")
        assert snapshot["tasks"][1]["progress"].pop("left_file")
        api.post("/plans/import", snapshot | {"version": 1}, id="copy")
        assert api.get("/plans/copy/export")["tasks"][1]["progress"]["left_file"]
        for plan in ("file", "copy"):
            api.post("/plans/import", b"- [x] One (id: 1)\n- [ ] Two (id: 2, deps: 1)\n", id=plan, update=True)
            assert api.statuses(plan)["2"] == "ready"


def test_a_creation_under_the_first_schema_is_repeated_by_its_key(bare_database):
    kept = json.loads((HERE / "0001.json").read_text())
    sql(bare_database, (HERE / "0001.sql").read_text())
    key = sha256(b'["kept",null,"made"]').hexdigest()
    reply = """{"id":"p","title":"","state":"active","policy":"remaining_chain","max_running":null,"priority":0,
        "workspace":"default","token_budget":null,"tokens":0,"counts":{"ready":1},"tasks_total":1,"edges_total":0,
        "revision":1,"last_seq":2,"created_at":"2030-01-01T00:00:00Z","description":"","defaults":{},"cycle":null}"""
    sql(bare_database, f"INSERT INTO longpole.replies VALUES ('{key}', 0, '2030-01-01', '{key}', true, '{reply}')")
    with Server(bare_database) as server, Api(server.url, kept["token"]) as api:
        again = api.post("/plans", {"id": "p", "tasks": [{"id": "A"}]}, headers={"Idempotency-Key": "made"})
        assert again == json.loads(reply) | {"cost": 0}


def test_a_mark_that_an_earlier_import_guessed_no_longer_excuses_every_failure_but_a_users_does(bare_database):
    kept = json.loads((HERE / "0005.json").read_text())
    sql(bare_database, (HERE / "0005.sql").read_text())
    sql(
        bare_database,
        """UPDATE longpole.specs SET meta = '{"defer_check": true}' WHERE id IN ('1', '2');
        UPDATE longpole.plan_specs SET source = jsonb_set(source::jsonb, '{tasks,1,metadata}', '{"defer_check": true}')
        WHERE source IS NOT NULL""",
    )
    with Server(bare_database) as server, Api(server.url, kept["token"]) as api:
        assert [api.task(task, "file")["metadata"]["defer_check"] for task in "12"] == [True, "if_failing"]


def test_work_that_was_accepted_under_an_earlier_schema_waits_for_a_run_unless_one_came_since(bare_database):
    kept = json.loads((HERE / "0005.json").read_text())
    sql(bare_database, (HERE / "0005.sql").read_text())
    sql(
        bare_database,
        """UPDATE longpole.tasks SET tally = (tally::jsonb || '{"accepted": true}')::json WHERE id IN ('B', 'R');
        UPDATE longpole.specs SET notes = '[{"kind": "accepted", "text": "", "by": null, "at": "2030-01-01T00:00:00Z"}]'
        WHERE id IN ('B', 'R')""",
    )
    with Server(bare_database) as server, Api(server.url, kept["token"]) as api:
        api.report(kept["running"], "released", retry_after_seconds=0)
        assert [api.task(task)["stage"] for task in "BR"] == ["accepted", None]
