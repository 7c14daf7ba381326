"""Simulated agents. They use the API as real ones do, and sleep instead of working."""

import random
import time
from contextlib import suppress
from threading import Thread
from typing import Any

from longpole.cli.client import Client, Refused, Unreachable, path
from longpole.cli.demo import plan

_AGENTS = [f"simulated-{number}" for number in range(1, 5)]
_ESTIMATES = {task["id"]: task.get("estimate_seconds", 0) for task in plan.TASKS}


def start(url: str) -> None:
    """Create the plan and set the agents to work, until the process ends."""
    client = Client(url)
    for name, capacity in plan.POOLS.items():
        client.call("PUT", path("pools", name), {"capacity": capacity})
    for name in _AGENTS:
        client.call("PUT", path("agents", name), {"description": "Simulated: it sleeps instead of working"})
    client.call("POST", "/plans", plan.PLAN)
    for name in _AGENTS:
        Thread(target=_work, args=(client, name), daemon=True).start()


def _work(client: Client, name: str) -> None:
    while True:
        with suppress(Refused, Unreachable):
            # Any plan, so that one dropped on the page is played too.
            for job in client.call("POST", "/dispatch", {"agent": name, "wait_seconds": 30})["tasks"]:
                outcome = {"lease": job["lease"], **_pretend(job)}
                client.call("POST", path("plans", job["plan"], "tasks", job["id"], "outcome"), outcome)
        time.sleep(0.3)


def _pretend(job: dict[str, Any]) -> dict[str, Any]:
    ours = job["plan"] == plan.ID
    seconds = _ESTIMATES.get(job["id"], 6) if ours else 6
    time.sleep(seconds * random.uniform(0.9, 1.1))
    tokens = round(seconds * random.uniform(900, 1_600))
    if ours and job["attempt"] == 1 and job["id"] in plan.FAILURES:
        return {"status": "failed", "error": plan.FAILURES[job["id"]], "tokens": tokens}
    return {"status": "succeeded", "output": {"simulated": True, "changed": job["writes"]}, "tokens": tokens}
