"""Schemathesis against the service's own description of itself."""

import subprocess
import sys
from pathlib import Path

from tests.support.harness import TOKEN, Api, Server, graph

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# Most requests name things that exist, so that they get past the 404.
CONFIG = """
[dictionaries]
plans = { values = ["upload"] }
tasks = { values = ["A", "B", "C", "D", "E"] }
[parameters]
"path.id" = { dictionary = "plans", probability = 0.9 }
"path.task" = { dictionary = "tasks", probability = 0.9 }
"path.depends_on" = { dictionary = "tasks", probability = 0.9 }
"body.wait_seconds" = 0
"query.wait_seconds" = 0
"""


def test_no_request_gets_a_500_or_an_undocumented_reply(database, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    with Server(database) as server, Api(server.url) as api:
        api.plan(graph("A B:A C:B D:A E", E={"needs_approval": True}), id="upload", defaults={"estimate_seconds": 5})
        api.report(api.take(plan="upload")[0], output={"pr": 1})
        api.on(api.take(plan="upload")[0], "delegate", task={})
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
        options = ["--checks", CHECKS, "--seed", "1", "--max-examples", "15", "--phases", "examples,fuzzing"]
        options += ["--header", f"Authorization: Bearer {TOKEN}"]
        ending = "cancel_plan|delete_plan"  # these go last, since they would leave the others nothing to work on
        for which in ("--exclude-operation-id-regex", "--include-operation-id-regex"):
            done = subprocess.run([*command, *options, which, ending], cwd=tmp_path, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout[-6000:] + done.stderr
        assert '"level": "error"' not in server.log()
