"""Two runs serve one plan with misbehaving agents, and are killed now and then.

LONGPOLE_FAULT_SEEDS=N tries N seeds in place of one.
"""

import os
import sys
import time
from pathlib import Path
from random import Random

import pytest

from tests.work.git.faults import checker

AGENT = Path(__file__).with_name("agent.py")
TASKS, KILLS, SECONDS = 12, 3, 240


def survive(api, repo, clones, options, seed):
    """Plays the person too: restarts the runs, answers questions and retries what failed."""
    random, journal = Random(seed), repo.out / "journal"
    graph = [{"id": f"T{n}", "depends_on": [f"T{m}" for m in range(n) if random.random() < 0.15]} for n in range(TASKS)]
    api.plan(graph, defaults={"retries": 9, "retry_delay_seconds": 0})
    command = (
        *options,
        "-j",
        "3",
        "--quick-failures",
        "0",
        "--check",
        checker.CHECK,
        "--",
        sys.executable,
        "-S",
        AGENT,
    )

    def start(n):
        return repo.start("--agent", f"run{n}", *command, str(seed), journal, cwd=clones[n])

    runs, deadline = [start(0), start(1)], time.monotonic() + SECONDS
    kills = sorted(random.sample(range(2, TASKS + 6), KILLS))  # after so many files were made
    while api.get("/plans/p")["state"] != "succeeded":
        assert time.monotonic() < deadline, [work.printed.read_text() for work in runs]
        time.sleep(random.uniform(0.1, 0.4))
        if kills and len(repo.lines("journal")) >= kills[0]:
            kills.pop(0)
            runs[n := random.randrange(2)].process.kill()
            runs[n].process.wait()
            for task in api.get("/plans/p/tasks", status="running")["tasks"]:
                if (attempt := api.task(task["id"])["attempts"][-1])["agent"] == f"run{n}":
                    api.http.post(f"/plans/p/tasks/{task['id']}/reclaim", json={"attempt": attempt["attempt"]})
            runs[n] = start(n)
        for item in api.get("/inbox")["items"]:
            verb = item["reason"]["action"]["verb"]
            api.act(item["task"], verb, **({"text": "Go on"} if verb == "answer" else {}))
        assert all(work.process.poll() in (None, 0) for work in runs), [work.printed.read_text() for work in runs]
    for work in runs:
        work.end()
    return journal.read_text().splitlines(keepends=True)


@pytest.mark.parametrize("seed", range(int(os.environ.get("LONGPOLE_FAULT_SEEDS", "1"))))
@pytest.mark.parametrize("remote", [False, True], ids=["one clone", "two clones"])
def test_every_success_is_true_and_no_work_is_lost(api, repo, remote, seed):
    repo.commit({".gitignore": "lib/\n", "list": ""})
    truth, clones = repo.cwd, [repo.cwd, repo.cwd]
    if remote:
        truth, clones = repo.out / "origin", [repo.out / "one", repo.out / "two"]
        repo.git("clone", "-q", "--bare", ".", str(truth))
        for clone in clones:
            repo.git("clone", "-q", str(truth), str(clone))
    made = survive(api, repo, clones, ("--remote", "origin") if remote else (), 2 * seed + remote)
    assert len(made) > TASKS and checker.check(api, truth, clones, made) == []


def test_the_checker_notices_each_broken_promise(api, repo):
    api.plan("A B:A C D")
    api.act("D", "skip")
    api.drain()
    repo.git("switch", "-qc", "longpole/p")
    repo.commit({"parts/A": "", "parts/B": "", "parts/D": "", "broken/A": ""})
    found = {kind for kind, _ in checker.check(api, repo.cwd, [repo.cwd], ["A 1 file\n"])}
    assert found == {"missing", "unwanted", "ran without its prerequisites", "fails the check", "lost"}
