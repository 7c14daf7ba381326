"""Keeps a database of the present schema for later versions to open: `python -m tests.stored.fill`.

Run it once for each new migration, before the release. The files of earlier schemas never change.
The token and lease in them open nothing but that test database.
"""

import json
import re
import subprocess
import tempfile
from pathlib import Path

from longpole.store import embedded
from tests.conftest import Clock
from tests.support.harness import LONGPOLE, Api, Server, graph, sql

HERE = Path(__file__).parent
VIEWS = ("export", "events", "rounds", "tasks/A", "tasks/held/explain?round=2")


def fill(api):
    api.put("/pools/opus", {"capacity": 1})
    api.put("/agents/ada", {"capabilities": ["go"], "max_running": 5})
    needs = {"uses": {"opus": 1}, "writes": ["src/a"]}
    tasks = graph(
        "A B:A F G:F R held gate M:B later:M",
        A={"title": "界", "kind": "code", "priority": 3, "metadata": {"k": [1]}},
        F={"priority": 2},
        R=needs | {"priority": 1},
        held=needs,
        gate={"needs_approval": True},
        M={"milestone": True},
        later={"group": "M", "requires": ["go"]},
    )
    api.plan(tasks, description="Text", max_running=4, token_budget=99, defaults={"estimate_seconds": 60})
    a, f = api.take(2, agent="ada")
    [running] = api.take(2, key="kept")
    api.report(api.on(a, "delegate", task={"title": "Help"}), output="helped")
    api.report(a, output={"pr": 1}, tokens=9, cost=0.5)
    api.on(running, "heartbeat", progress="Testing", tokens=2)
    api.report(f, "failed", error="boom")
    api.act("F", "skip")
    api.act("F", "retry", reason="Once more")
    api.report(api.take()[0], "failed", error="boom")
    api.post("/plans/p/edges", {"task": "gate", "depends_on": "F"})
    api.delete("/plans/p/edges/gate/F", reason="not needed")
    api.post("/plans/import", b"- [x] One (id: 1)\n- [ ] Two (id: 2, deps: 1)\n", id="file")
    return {"running": running, "views": {view: api.get(f"/plans/p/{view}") for view in VIEWS}}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, embedded.postgres(Path(folder)) as url:
        with Server(url) as server:
            create = [*LONGPOLE, "token", "create", "kept", "--role", "admin", "--database-url", url]
            token = subprocess.check_output(create, text=True).strip()
            Clock(url)
            with Api(server.url, token) as api:
                expected = fill(api) | {"token": token}
        [(version,)] = sql(url, "SELECT version_num FROM longpole.alembic_version")
        dump = [embedded.binaries() / "pg_dump", "--schema=longpole", "--inserts", "--no-owner", url]
        statements = re.sub(r"^(--.*|\\.*|SET .*)?\n", "", subprocess.check_output(dump, text=True), flags=re.MULTILINE)
    (HERE / f"{version}.sql").write_text(statements)
    (HERE / f"{version}.json").write_text(json.dumps(expected, indent=1, ensure_ascii=False) + "\n")
