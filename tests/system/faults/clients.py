"""Workers, a planner and a reader of events. Each logs what the service acknowledged to it."""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count

import httpx2

from tests.support.harness import AUTHORIZATION

LEASE_SECONDS = 1.5
POOL, MAX_RUNNING = 5, 8
HURRIED = 4  # workers on the busy plan
IN_EVERY_OUTPUT = "did attempt"


@dataclass
class Logs:
    plans: dict = field(default_factory=dict)  # by id: the tasks that it was created with
    changes: list = field(default_factory=list)  # plan, body
    jobs: list = field(default_factory=list)  # with `held`: when the task was certainly this worker's
    results: list = field(default_factory=list)  # job, output
    streams: dict = field(default_factory=dict)  # by plan: the events seen


class World:
    """What the clients share: the replicas' addresses, the logs, and faults that are waiting to strike."""

    def __init__(self, urls):
        self.urls, self.logs = urls, Logs()
        self.busy = None  # that plan, and the replica that its workers go to
        self.planning, self.working = threading.Event(), threading.Event()
        self.planning.set()
        self.working.set()
        self.freezes, self.dropped_replies = threading.Semaphore(0), threading.Semaphore(0)
        self.http = httpx2.Client(
            headers=AUTHORIZATION, trust_env=False, timeout=30, limits=httpx2.Limits(max_connections=None)
        )

    def call(self, rng, method, path, body=None, key=None, url=None):
        """Repeats a call until it is answered: first at `url`, if there is one, and then on either replica."""
        deadline = time.monotonic() + 90
        while time.monotonic() < deadline:
            with suppress(httpx2.TransportError):
                headers = {"Idempotency-Key": key} if key else None
                reply = self.http.request(method, (url or rng.choice(self.urls)) + path, json=body, headers=headers)
                if reply.status_code != 503 and not (method == "POST" and self.dropped_replies.acquire(blocking=False)):
                    assert reply.status_code < 500, reply.text
                    return reply
            url = None
            time.sleep(0.05)
        raise TimeoutError(f"{method} {path} was never answered")


def _do(world, rng, name, jobs, seconds):
    """Work on the tasks for a while, or freeze. Gives each with its outcome, just before that is sent."""
    received = time.time()
    time.sleep(LEASE_SECONDS * 1.3 if jobs and world.freezes.acquire(blocking=False) else rng.uniform(0, seconds))
    for job in jobs:
        until = min(time.time(), datetime.fromisoformat(job["lease_expires_at"]).timestamp())
        world.logs.jobs.append(job | {"held": (received, until)})
        status = rng.choices(["succeeded", "failed", "released"], [18, 1, 1])[0]
        yield job, {"lease": job["lease"], "status": status, "output": f"{name} {IN_EVERY_OUTPUT} {job['attempt']}"}


def _log_result(world, job, outcome, reply):
    assert reply["code"] in (None, "stale_lease"), reply
    if reply.get("accepted") and outcome["status"] == "succeeded":
        world.logs.results.append((job, outcome["output"]))


def work(world, rng, name):
    """Takes tasks of any plan in the default workspace, from either replica."""
    for number in count():
        if not world.working.is_set():
            return
        ask = {"agent": name, "limit": rng.randint(1, 2), "wait_seconds": 0.5, "lease_seconds": LEASE_SECONDS}
        jobs = world.call(rng, "POST", "/dispatch", ask | {"workspace": "default"}, f"{name}-{number}").json()["tasks"]
        for job, outcome in _do(world, rng, name, jobs, 0.1):
            if rng.random() < 0.5:
                reply = world.call(rng, "POST", f"/plans/{job['plan']}/tasks/{job['id']}/outcome", outcome).json()
            else:
                [reply] = world.call(rng, "POST", "/dispatch", {"limit": 0, "outcomes": [outcome]}).json()["outcomes"]
            _log_result(world, job, outcome, reply)


def hurry(world, rng, name):
    """Keeps the busy plan busy on one replica. Outcomes go with the next dispatch."""
    done = []
    for number in count():
        if not (world.working.is_set() or done):
            return
        plan, url = world.busy
        ask = {"plan": plan, "agent": name, "limit": rng.randint(1, 2), "lease_seconds": LEASE_SECONDS}
        ask |= {"outcomes": [outcome for _, outcome in done], "wait_seconds": 0 if done else 0.1}
        reply = world.call(rng, "POST", "/dispatch", ask, f"{name}-{number}", url).json()
        for (job, outcome), result in zip(done, reply["outcomes"], strict=True):
            _log_result(world, job, outcome, result)
        done = list(_do(world, rng, name, reply["tasks"], 0.01))


def _task(rng, name, earlier):
    return {
        "id": name,
        "depends_on": rng.sample(earlier, min(len(earlier), rng.randint(0, 2))),
        "uses": rng.choice([{}, {"gpu": 1}, {"gpu": 2}]),
        rng.choice(["reads", "writes"]): [rng.choices(["src", f"src/{rng.randint(0, 9)}", name], [1, 10, 10])[0]],
    }


def _create(world, rng, name, tasks, **fields):
    body = {"id": name, "tasks": tasks, "max_running": MAX_RUNNING, **fields}
    defaults = {"retries": 1, "retry_delay_seconds": 0.05}
    assert world.call(rng, "POST", "/plans", body | {"defaults": defaults}, key=name).status_code == 201
    world.logs.plans[name], world.logs.streams[name] = tasks, []


def plan_busy(world, rng, spawn):
    """Keeps one plan going for the workers in a hurry. One in three shares the pool with the other plans."""
    world.call(rng, "PUT", "/pools/gpu", {"capacity": POOL})
    for number in count():
        if not world.planning.is_set():
            return
        name, uses = f"busy-{number}", [{}, {"gpu": 1} if number % 3 == 2 else {}]
        above = (rng.sample(range(n), min(n, rng.randint(0, 2))) for n in range(100))
        tasks = [
            {"id": f"t{n}", "depends_on": [f"t{m}" for m in each], "uses": rng.choice(uses)}
            for n, each in enumerate(above)
        ]
        _create(world, rng, name, tasks, workspace="busy")
        world.busy = name, rng.choice(world.urls)
        spawn(follow, name)
        for n in range(HURRIED * (number == 0)):
            spawn(hurry, f"hurried-{n}")
        while world.call(rng, "POST", f"/plans/{name}/retry", url=world.busy[1]).json()["state"] != "succeeded":
            time.sleep(0.3)


def plan(world, rng, spawn):
    """Keeps two plans going and edits them, until told to stop. Then sees them to their end."""
    logs, unfinished = world.logs, []
    world.call(rng, "PUT", "/pools/gpu", {"capacity": POOL})
    for number in count():
        if world.planning.is_set() and len(unfinished) < 2:
            name = f"plan-{number}"
            _create(world, rng, name, [_task(rng, f"t{n}", [f"t{m}" for m in range(n)]) for n in range(40)])
            unfinished.append(name)
            spawn(follow, name)
        if not unfinished:
            return
        name = rng.choice(unfinished)
        if world.call(rng, "POST", f"/plans/{name}/retry").json()["state"] == "succeeded":
            unfinished.remove(name)
        elif world.planning.is_set() and rng.random() < 0.5:
            a, b = (f"t{n}" for n in rng.sample(range(40), 2))
            doomed = rng.choice([task for task in logs.plans[name] if task["depends_on"]])
            change = rng.choice(
                [
                    {"add_tasks": [_task(rng, f"new{number}", [a]) | {"needed_by": [b]}]},
                    {"add_edges": [{"task": a, "depends_on": b}]},
                    {"revoke_edges": [{"task": doomed["id"], "depends_on": doomed["depends_on"][0]}]},
                ]
            )
            if world.call(rng, "POST", f"/plans/{name}/changes", change, key=f"change-{number}").is_success:
                logs.changes.append((name, change))
        time.sleep(0.05)


def follow(world, rng, name):
    seen = world.logs.streams[name]
    while world.working.is_set():
        headers = {"Accept": "text/event-stream", "Last-Event-ID": str(seen[-1]["seq"] if seen else 0)}
        url = f"{rng.choice(world.urls)}/plans/{name}/events"
        with suppress(httpx2.TransportError), world.http.stream("GET", url, headers=headers, timeout=2) as reply:
            for line in reply.iter_lines():
                if line.startswith("data: "):
                    seen.append(json.loads(line[6:]))
                    if seen[-1]["type"] == "plan.finished":
                        return
        time.sleep(0.05)
