"""Judges a run from the clients' logs and the API alone. It shares no code with the service."""

from collections import Counter
from datetime import datetime

from tests.system.faults.clients import MAX_RUNNING, POOL


def read(api):
    """What the service holds: for each plan its snapshot, with its `events` and its `last_seq`."""
    return {
        plan["id"]: api.get(f"/plans/{plan['id']}/export")
        | {"events": api.events(plan["id"]), "last_seq": plan["last_seq"]}
        for plan in api.pages("/plans", "plans", page_size=1000)
    }


def check(stored, logs):
    """Every broken promise, each as its kind and the evidence."""
    problems, spans = [], []
    saved = {name: stored[name] for name in logs.plans if name in stored}
    tasks = {(name, task["id"]): task for name, plan in saved.items() for task in plan["tasks"]}
    problems += [("lost write", name) for name in logs.plans.keys() - saved.keys()]
    problems += _acknowledged(logs, saved, tasks)
    problems += _results(logs, tasks)
    for name, plan in saved.items():
        events = plan["events"]
        if plan["plan"]["state"] != "succeeded":
            problems.append(("unfinished", name))
        if [event["seq"] for event in events] != list(range(1, plan["last_seq"] + 1)):
            problems.append(("event gap", name))
        if logs.streams[name] != events[: len(logs.streams[name])]:
            problems.append(("event gap", f"the stream of {name}"))
        problems += _order(name, logs.plans[name], events)
    for (name, task_id), task in tasks.items():
        for attempt in task.get("attempts", ()):
            start, *ends = (datetime.fromisoformat(attempt.get(at, attempt["expires_at"])).timestamp() for at in _TIMES)
            spans.append((start, min(ends), name, task_id))
    problems += _overlaps(spans, tasks)
    problems += _overlaps([(*job["held"], job["plan"], job["id"]) for job in logs.jobs], tasks)
    return problems


_TIMES = ("started_at", "ended_at", "expires_at")


def _acknowledged(logs, saved, tasks):
    creations = [(name, {"add_tasks": first}) for name, first in logs.plans.items()]
    for name, change in creations + logs.changes:
        edges = saved.get(name, {}).get("edges", [])
        added = [(edge["task"], edge["depends_on"]) for edge in change.get("add_edges", ())]
        for task in change.get("add_tasks", ()):
            added += [(task["id"], above) for above in task["depends_on"]]
            added += [(below, task["id"]) for below in task.get("needed_by", ())]
            if (name, task["id"]) not in tasks:
                yield "lost write", (name, task["id"])
        for pair in set(added) - {(edge["task"], edge["depends_on"]) for edge in edges}:
            yield "lost write", (name, pair)
        for gone in change.get("revoke_edges", ()):
            if not any(edge.items() >= gone.items() and "revoked_at" in edge for edge in edges):
                yield "lost write", (name, gone)
    for job in logs.jobs:
        attempts = tasks.get((job["plan"], job["id"]), {}).get("attempts", ())
        if not any((attempt["number"], attempt["agent"]) == (job["attempt"], job["agent"]) for attempt in attempts):
            yield "lost write", (job["plan"], job["id"], job["attempt"])


def _results(logs, tasks):
    accepted = {}
    for job, output in logs.results:
        if accepted.setdefault((job["plan"], job["id"]), output) != output:
            yield "two results", (job["plan"], job["id"])
    for key, task in tasks.items():
        outputs = [each.get("output") for each in task.get("attempts", ()) if each.get("ending") == "succeeded"]
        if len(outputs) > 1:
            yield "two results", key
        elif outputs != [accepted.get(key)] and (outputs or key in accepted):
            yield "lost write", (*key, outputs)
    for job in logs.jobs:
        if any(accepted.get((job["plan"], above)) != output for above, output in job["inputs"].items()):
            yield "two results", (job["plan"], job["id"], job["inputs"])
    for key, times in Counter((job["plan"], job["id"], job["attempt"]) for job in logs.jobs).items():
        if times > 1:
            yield "given twice", key


def _order(name, first, events):
    above, done = {task["id"]: set(task["depends_on"]) for task in first}, set()
    for event in events:
        waits = above.setdefault(event["task"], set())
        if event["type"] == "edge.added":
            waits.add(event["data"]["depends_on"])
        elif event["type"] == "edge.revoked":
            waits.discard(event["data"]["depends_on"])
        elif event["type"] == "task.succeeded":
            done.add(event["task"])
        elif event["type"] == "task.dispatched" and not waits <= done:
            yield "started early", (name, event["task"], waits - done)


def _overlaps(spans, tasks):
    running = []
    for start, end, *key in sorted(span for span in spans if span[0] < span[1] and span[2:] in tasks):
        running = [each for each in running if each[0] > start]
        mine = tasks[tuple(key)]
        for _, other in running:
            theirs = tasks[tuple(other)]
            if other == key:
                yield "given twice", key
            elif _collide(mine, theirs) or _collide(theirs, mine):
                yield "path broken", (key, other)
        running.append((end, key))
        if sum(tasks[tuple(each)].get("uses", {}).get("gpu", 0) for _, each in running) > POOL:
            yield "pool broken", key
        if sum(each[0] == key[0] for _, each in running) > MAX_RUNNING:
            yield "cap broken", key


def _collide(writer, other):
    paths = [f"{path}/" for path in other.get("writes", []) + other.get("reads", [])]
    return any(f"{a}/".startswith(b) or b.startswith(f"{a}/") for a in writer.get("writes", ()) for b in paths)
