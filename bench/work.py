"""How fast `longpole work` is.

`python -m bench.work FILE...` runs each plan file with sleeping agents, with checks side by side and one at a time.
`overhead` measures what `work` adds to each task in place.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import uuid
from graphlib import TopologicalSorter
from pathlib import Path

from bench.rig import heading, row
from longpole import Client
from longpole.store import embedded
from tests.support.harness import TOKEN, Server, new_database

TARGET_MS = 10
_COMMAND = ["true"]


def _work(client, token, plan, folder, *args):
    """Seconds from the first task's start to the last one's end, by the service's clock."""
    variables = {"XDG_STATE_HOME": f"{folder}/state", "LONGPOLE_TOKEN": token}
    command = [sys.executable, "-m", "longpole", "work", plan, "--url", client.url, *args]
    subprocess.run(command, cwd=f"{folder}/project", env=os.environ | variables, stdout=subprocess.DEVNULL, check=True)
    times = [event["at"] for event in client.events(plan) if event["type"] in ("task.dispatched", "plan.finished")]
    client.delete_plan(plan)
    return (times[-1] - times[0]).total_seconds()


def overhead(url, token=TOKEN, tasks=300):
    """Milliseconds a task, one at a time, outside a repository."""
    started = time.perf_counter()
    for _ in range(tasks):
        subprocess.run(_COMMAND, check=True)
    direct = (time.perf_counter() - started) * 1000 / tasks

    with Client(url, token) as client, tempfile.TemporaryDirectory() as folder:
        Path(folder, "project").mkdir()
        plan = client.create_plan([{"id": f"T{n}"} for n in range(tasks)], id=f"bench-{uuid.uuid4().hex[:8]}")["id"]
        work = _work(client, token, plan, folder, "--", *_COMMAND) * 1000 / tasks
    figures = {"direct_ms": direct, "work_ms": work, "added_ms": work - direct}
    return {"tasks": tasks, **{name: round(ms, 2) for name, ms in figures.items()}, "target_ms": TARGET_MS}


def _graph(client, file):
    """The file's tasks and edges, all unfinished. Paths and gates are left out, as the bound knows nothing of them."""
    plan = client.import_plan(file.read_bytes(), id=f"bench-{uuid.uuid4().hex[:8]}")["id"]
    tasks = {
        task["id"]: {"id": task["id"], "milestone": task["milestone"], "depends_on": []} for task in client.tasks(plan)
    }
    for edge in client.edges(plan):
        tasks[edge["task"]]["depends_on"].append(edge["depends_on"])
    client.delete_plan(plan)
    return tasks


def _size(tasks):
    """The number of tasks, and of those on the longest chain."""
    chain = {}
    for name in TopologicalSorter({name: task["depends_on"] for name, task in tasks.items()}).static_order():
        chain[name] = max(map(chain.get, tasks[name]["depends_on"]), default=0) + (not tasks[name]["milestone"])
    return sum(not task["milestone"] for task in tasks.values()), max(chain.values())


def _merge(client, tasks, jobs, seconds, serial):
    with tempfile.TemporaryDirectory() as folder:
        git = ["git", "-c", "user.name=Bench", "-c", "user.email=bench@localhost"]
        subprocess.run([*git, "init", "-q", "-b", "main", "project"], cwd=folder, check=True)
        subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Start"], cwd=f"{folder}/project", check=True)
        check = f"{f'flock {folder}/lock ' if serial else ''}sleep {seconds / 4}"
        agent = ["sh", "-c", f'sleep {seconds}; touch "task-$LONGPOLE_TASK_ID"']
        plan = client.create_plan(tasks.values())["id"]
        return _work(client, TOKEN, plan, folder, "--worktrees", "-j", str(jobs), "--check", check, "--", *agent)


def plans(url, files, jobs, seconds):
    columns = ("Plan", "Tasks", "Longest chain", "Bound", "Checks side by side", "One check at a time")
    heading(f"`longpole work -j {jobs}` with tasks of {seconds:g} s", *columns)
    with Client(url, TOKEN) as client:
        for file in files:
            total, chain = _size(tasks := _graph(client, file))
            bound = max(chain, total / jobs) * seconds * 1.25
            took = (_merge(client, tasks, jobs, seconds, serial) for serial in (False, True))
            row(file.stem, total, chain, f"{bound:.0f} s", *(f"{each:.0f} s ({each / bound:.2f})" for each in took))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.work")
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="plan files that `longpole import` reads")
    parser.add_argument("--jobs", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=8, help="each task's; a check takes a quarter of it")
    given = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as data,
        embedded.postgres(Path(data)) as postgres,
        Server(new_database(postgres), LONGPOLE_LOG_LEVEL="warning") as server,
    ):
        plans(server.url, given.files, given.jobs, given.seconds)
