"""The demo's plan and its agents, which are real workers that sleep for each task's estimate."""

import logging
import random
from threading import Thread
from typing import Any

from longpole import Client, Failure, Question, Task, Worker

ID = "resumable-uploads"
POOLS = {"large-model": 2, "test-database": 1}
# What the first attempt at each of these reports.
FAILURES = {
    "tokens": "test_expired_token_is_refused: expected 401, got 200",
    "load-test": "p99 latency was 2.4 s, over the limit of 1 s",
}
QUESTIONS = {"quotas": "How much storage does a free account get: 5 GB, or 50?"}

_MODEL, _DATABASE = {"large-model": 1}, {"test-database": 1}
_ROUTES = ["api/uploads.py"]


def _task(id: str, title: str, seconds: int, after: str = "", **fields: Any) -> dict[str, Any]:
    return {"id": id, "title": title, "estimate_seconds": seconds, "depends_on": after.split(), **fields}


TASKS = [
    _task("protocol", "Agree on the protocol", 1, writes=["docs/protocol.md"]),
    _task("schema", "Design the upload tables", 2, "protocol", writes=["db/schema.sql"]),
    _task("chunks", "Store chunks in S3", 3, "protocol", uses=_MODEL, writes=["storage"]),
    _task("tokens", "Sign upload tokens", 2, "protocol", uses=_MODEL, writes=["auth"]),
    _task("client", "Write the upload client", 12, "protocol", uses=_MODEL, writes=["sdk"]),
    _task(
        "migrate",
        "Migrate production",
        8,
        "schema",
        needs_approval=True,
        description="Adds two tables and an index to the production database, so a person decides when.",
    ),
    _task("create", "Add POST /uploads", 12, "schema", writes=_ROUTES),
    _task("append", "Add PATCH /uploads", 12, "chunks", writes=_ROUTES),
    _task("quotas", "Enforce storage quotas", 16, "tokens", uses=_MODEL, writes=["billing"]),
    _task("widget", "Build the progress bar", 12, "resume", writes=["web/upload"]),
    _task("backfill", "Backfill old uploads", 14, "migrate", uses=_DATABASE),
    _task("cleanup", "Expire stale uploads", 12, "create", writes=["jobs"]),
    _task("assemble", "Assemble and checksum", 14, "append", uses=_MODEL, writes=["storage"]),
    _task("resume", "Resume after a drop", 10, "client", writes=["sdk"]),
    _task("translate", "翻译上传界面的文案", 9, "widget", writes=["web/locales"]),
    _task("metrics", "Export upload metrics", 9, "cleanup", writes=["jobs"]),
    _task("scan", "Scan files for malware", 14, "quotas", writes=["scanner"]),
    _task("e2e", "Test end to end", 16, "assemble resume", uses=_DATABASE, reads=["api", "sdk"]),
    _task("guide", "Write the user guide", 12, "translate", writes=["docs/guide.md"]),
    _task("alerts", "Alert on failed uploads", 8, "metrics", writes=["ops"]),
    _task("security", "Review security", 18, "scan", uses=_MODEL, reads=["api", "auth"]),
    _task("load-test", "Load test 1,000 clients", 12, "e2e", uses=_DATABASE),
    _task("notes", "Draft the release notes", 7, "security", writes=["CHANGELOG.md"]),
    _task("canary", "Roll out to 5% of users", 12, "backfill security load-test"),
    {"id": "launch", "title": "Launched", "milestone": True, "depends_on": ["canary", "alerts", "notes", "guide"]},
]
PLAN: dict[str, Any] = {
    "id": ID,
    "title": "Resumable uploads",
    "description": "Let an upload of many gigabytes survive a dropped connection. The agents here are simulated.",
    "defaults": {"retries": 1, "retry_delay_seconds": 1},
    "tasks": TASKS,
}


_AGENTS = [f"simulated-{number}" for number in range(1, 5)]
_ESTIMATES = {task["id"]: task.get("estimate_seconds", 0) for task in TASKS}
_STEPS = ["Reading the code", "Making the change", "Running the tests"]
_DOLLARS_A_TOKEN = 6e-6


def start(url: str) -> None:
    """Create the plan and set the agents to work, until the process ends."""
    logging.getLogger("longpole.worker").setLevel(logging.ERROR)  # the failures are part of the show
    with Client(url) as client:
        for name, capacity in POOLS.items():
            client.set_pool(name, capacity)
        for name in _AGENTS:
            client.set_agent(name, description="Simulated: it sleeps instead of working")
        client.create_plan(**PLAN)
    for name in _AGENTS:
        # They serve any plan, so that one dropped on the page is played too.
        Thread(target=Worker(agent=name, url=url).run, args=[_pretend], daemon=True).start()


def _pretend(task: Task) -> dict[str, Any]:
    ours = task.plan == ID
    seconds = _ESTIMATES.get(task.id, 6) if ours else 6
    if ours and task.id in QUESTIONS and task.answer is None:
        raise Question(QUESTIONS[task.id])
    for step in _STEPS:
        tokens = round(seconds * random.uniform(300, 550))
        task.spend(tokens=tokens, cost=tokens * _DOLLARS_A_TOKEN)
        task.progress(step)
        task.sleep(seconds / len(_STEPS) * random.uniform(0.9, 1.1))
    if ours and task.attempt == 1 and task.id in FAILURES:
        raise Failure(FAILURES[task.id])
    return {"simulated": True, "changed": task.job["writes"]}
