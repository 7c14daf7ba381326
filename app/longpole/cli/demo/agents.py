"""Simulated agents. They are real workers whose handler sleeps."""

import logging
import random
from threading import Thread
from typing import Any

from longpole import Client, Failure, Question, Task, Worker
from longpole.cli.demo import plan

_AGENTS = [f"simulated-{number}" for number in range(1, 5)]
_ESTIMATES = {task["id"]: task.get("estimate_seconds", 0) for task in plan.TASKS}
_STEPS = ["Reading the code", "Making the change", "Running the tests"]
_DOLLARS_A_TOKEN = 6e-6


def start(url: str) -> None:
    """Create the plan and set the agents to work, until the process ends."""
    logging.getLogger("longpole.worker").setLevel(logging.ERROR)  # the failures are part of the show
    with Client(url) as client:
        for name, capacity in plan.POOLS.items():
            client.set_pool(name, capacity)
        for name in _AGENTS:
            client.set_agent(name, description="Simulated: it sleeps instead of working")
        client.create_plan(**plan.PLAN)
    for name in _AGENTS:
        # They serve any plan, so that one dropped on the page is played too.
        Thread(target=Worker(agent=name, url=url).run, args=[_pretend], daemon=True).start()


def _pretend(task: Task) -> dict[str, Any]:
    ours = task.plan == plan.ID
    seconds = _ESTIMATES.get(task.id, 6) if ours else 6
    if ours and task.id in plan.QUESTIONS and task.answer is None:
        raise Question(plan.QUESTIONS[task.id])
    for step in _STEPS:
        tokens = round(seconds * random.uniform(300, 550))
        task.spend(tokens=tokens, cost=tokens * _DOLLARS_A_TOKEN)
        task.progress(step)
        task.sleep(seconds / len(_STEPS) * random.uniform(0.9, 1.1))
    if ours and task.attempt == 1 and task.id in plan.FAILURES:
        raise Failure(plan.FAILURES[task.id])
    return {"simulated": True, "changed": task.job["writes"]}
