"""How fast `longpole work` is: what it adds to a task in place, and whole plans with sleeping agents."""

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
from tests.support.harness import TOKEN

JOBS, SECONDS = 8, 4  # a task takes this long, and its check a quarter of it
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
    """Milliseconds a task, alone and under `work`, one at a time and outside a repository."""
    started = time.perf_counter()
    for _ in range(tasks):
        subprocess.run(_COMMAND, check=True)
    direct = (time.perf_counter() - started) * 1000 / tasks

    with Client(url, token) as client, tempfile.TemporaryDirectory() as folder:
        Path(folder, "project").mkdir()
        plan = client.create_plan([{"id": f"T{n}"} for n in range(tasks)], id=f"bench-{uuid.uuid4().hex[:8]}")["id"]
        work = _work(client, token, plan, folder, "--", *_COMMAND) * 1000 / tasks
    return direct, work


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


def _merge(client, tasks, seconds):
    with tempfile.TemporaryDirectory() as folder:
        git = ["git", "-c", "user.name=Bench", "-c", "user.email=bench@localhost"]
        subprocess.run([*git, "init", "-q", "-b", "main", "project"], cwd=folder, check=True)
        subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Start"], cwd=f"{folder}/project", check=True)
        check = f"sleep {seconds / 4}"
        agent = ["sh", "-c", f'sleep {seconds}; touch "task-$LONGPOLE_TASK_ID"']
        plan = client.create_plan(tasks.values())["id"]
        return _work(client, TOKEN, plan, folder, "--worktrees", "-j", str(JOBS), "--check", check, "--", *agent)


async def work(rig):
    heading("`longpole work`", "A trivial command alone", "Under `work`", "Added to a task")
    async with rig.service() as (server, _):
        direct, under = overhead(server.url, tasks=rig.size(300))
    row(*(f"{ms:.1f} ms" for ms in (direct, under, under - direct)))


async def plans(rig):
    heading(f"`longpole work -j {JOBS}`", "Plan", "Tasks", "Longest chain", "Bound", "Took", "Ratio")
    seconds = rig.seconds(SECONDS)
    async with rig.service() as (server, _):
        with Client(server.url, TOKEN) as client:
            for file in rig.plans:
                total, chain = _size(tasks := _graph(client, file))
                bound, took = max(chain, total / JOBS) * seconds * 1.25, _merge(client, tasks, seconds)
                row(file.stem, total, chain, f"{bound:.0f} s", f"{took:.0f} s", f"{took / bound:.2f}x")
