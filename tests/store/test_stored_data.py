"""What each released version stored must open whole in this one."""

import json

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
def test_a_database_and_a_snapshot_of_each_schema_open_whole_and_go_on(database, schema):
    kept = json.loads((HERE / f"{schema}.json").read_text())
    sql(database, (HERE / f"{schema}.sql").read_text())
    with Server(database) as server, Api(server.url, kept["token"]) as api:
        for view, then in kept["views"].items():
            assert within(then, api.get(f"/plans/p/{view}")), view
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
