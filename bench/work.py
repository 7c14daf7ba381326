"""What `longpole work` adds to each task in place: `python -m bench.work URL`."""

import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import closing
from datetime import datetime
from pathlib import Path

from longpole.cli.client import Client

TARGET_MS = 10
_COMMAND = ["true"]


def overhead(url: str, tasks: int = 300) -> dict[str, float]:
    """Milliseconds a task, one at a time. The service's own times bound the run, so start-up is left out."""
    started = time.perf_counter()
    for _ in range(tasks):
        subprocess.run(_COMMAND, check=True)
    direct = (time.perf_counter() - started) * 1000 / tasks

    client, plan = Client(url), f"bench-{uuid.uuid4().hex[:8]}"
    with closing(client.http), tempfile.TemporaryDirectory() as folder:
        client.call("POST", "/plans", {"id": plan, "tasks": [{"id": f"T{n}"} for n in range(tasks)]})
        subprocess.run(
            [sys.executable, "-m", "longpole", "work", plan, "--url", url, "--", *_COMMAND],
            cwd=Path(__file__).parents[1],
            env=os.environ | {"XDG_STATE_HOME": folder},
            stdout=subprocess.DEVNULL,
            check=True,
        )
        first = client.call("GET", f"/plans/{plan}/tasks/T0")["attempts"][0]["started_at"]
        last = client.call("GET", f"/plans/{plan}/tasks/T{tasks - 1}")["attempts"][0]["ended_at"]
        client.call("DELETE", f"/plans/{plan}")
    work = (datetime.fromisoformat(last) - datetime.fromisoformat(first)).total_seconds() * 1000 / tasks
    figures = {"direct_ms": direct, "work_ms": work, "added_ms": work - direct}
    return {"tasks": tasks, **{name: round(ms, 2) for name, ms in figures.items()}, "target_ms": TARGET_MS}


if __name__ == "__main__":
    print(json.dumps(overhead(sys.argv[1])))
