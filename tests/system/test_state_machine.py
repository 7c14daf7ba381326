"""Drives the API at random, and after every step compares it with the model."""

import os
from collections import Counter

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.conftest import Clock, wipe
from tests.support.harness import ids
from tests.support.model import AGENTS, POOL, Model, Task

LEASE, DELAY = 10, 4
index = st.integers(0, 99)
NEEDS = st.sampled_from(
    [
        *[{}] * 4,
        {"milestone": True},
        {"milestone": True, "needs_approval": True},
        {"needs_approval": True},
        {"uses": {"gpu": 1}},
        {"uses": {"gpu": 2}, "retries": 1},
        {"writes": ["src/"]},
        {"writes": ["src/a/"], "priority": 1},
        {"reads": ["src/a/"]},
        {"writes": ["src/b/"], "uses": {"gpu": 1}},
        {"requires": ["go"]},
        {"requires": ["go"], "uses": {"gpu": 2}, "priority": 1},
        {"priority": 2, "retries": 1},
        *[{"allow_failure": True}] * 2,
    ]
)
OF_PEOPLE = ("failed", "awaiting_approval", "awaiting_answer")
CROWD = 36  # enough tasks with one need for a lane
CROWDS = [
    {"uses": {"gpu": 2}, "priority": 1},
    {"uses": {"gpu": 1}},
    {"requires": ["go"], "priority": 1},
    {"needs_approval": True},
]
RIVALS = [
    ({"uses": {"gpu": 2}}, {"uses": {"gpu": 1}}),
    ({"uses": {"gpu": 2}, "requires": ["go"]}, {"uses": {"gpu": 1}}),
    ({"writes": ["src/"]}, {"reads": ["src/a/"]}),
]
ASKERS = st.sampled_from([None, None, *AGENTS])
ESTIMATES = 8, 2, 16, 4  # powers of two, which the service never rounds
is_open = precondition(lambda self: self.model.control in ("active", "paused"))


class Machine(RuleBasedStateMachine):
    def __init__(self, api, other, database, seen):
        super().__init__()
        self.other, self.seen = other, seen  # `seen` gets "reserved" if a place was kept
        wipe(database)
        self.api, self.database, self.clock = api, database, Clock(database)
        self.model = Model("", None)

    def some(self, at, names=None):
        names = list(self.model.tasks) if names is None else names
        return names[at % len(names)] if names else None

    def new_task(self, needs, above):
        name, model = str(len(self.model.tasks)), self.model
        prerequisites = sorted({self.some(at) for at in above} - {None})
        if model.timed:
            needs = needs | {"estimate_seconds": ESTIMATES[len(model.tasks) % len(ESTIMATES)]}
        model.tasks[name], model.grown_at = Task(needs), model.now
        model.edges |= {(name, each) for each in prerequisites}
        return {"id": name, "depends_on": prerequisites, **needs}

    @initialize(
        policy=st.sampled_from(["remaining_chain", "remaining_chain", "longest_chain", "most_dependents"]),
        cap=st.sampled_from([None, 2, 3]),
        tasks=st.lists(st.tuples(NEEDS, st.lists(index, max_size=2)), min_size=5, max_size=9),
        crowd=st.sampled_from([None, None, None, *CROWDS]),
        timed=st.booleans(),
    )
    def create(self, policy, cap, tasks, crowd, timed):
        # The model has no search, which estimates would bring on under remaining_chain.
        self.model, self.crowd = Model(policy, cap, timed and policy != "remaining_chain"), crowd
        self.api.put("/pools/gpu", {"capacity": POOL})
        for name, capabilities in AGENTS.items():
            self.api.put(f"/agents/{name}", {"capabilities": list(capabilities)})
        defaults = {"lease_seconds": LEASE, "retry_delay_seconds": DELAY}
        settings = {"policy": policy, "max_running": cap, "token_budget": self.model.budget, "defaults": defaults}
        tasks = tasks + [(crowd, [])] * (CROWD if crowd else 0)
        self.api.plan([self.new_task(*task) for task in tasks], **settings)

    @is_open
    @rule(needs=NEEDS, above=st.lists(index, max_size=2))
    def add_task(self, needs, above):
        self.api.post("/plans/p/tasks", self.new_task(needs, above))

    @is_open
    @rule(a=index, b=index)
    def add_edge(self, a, b):
        model, name, above = self.model, self.some(a), self.some(b)
        if (name, above) in model.edges:
            expect = 200
        elif above == name or above in model.descendants(name):
            expect = 409
        else:
            expect = 409 if model.started(name) and model.counts_as(above) != "succeeded" else 201
        self.api.post("/plans/p/edges", {"task": name, "depends_on": above}, expect=expect)
        if expect == 201:
            model.edges.add((name, above))

    @is_open
    @rule(at=index)
    def revoke_edge(self, at):
        if edge := self.some(at, sorted(self.model.edges)):
            self.api.delete("/plans/p/edges/{}/{}".format(*edge))
            self.model.edges.remove(edge)

    @is_open
    @rule(at=index, priority=st.integers(-1, 3))
    def set_priority(self, at, priority):
        task = self.model.tasks[self.some(at)]
        task.fields = task.fields | {"priority": priority}
        self.api.patch(f"/plans/p/tasks/{self.some(at)}", {"priority": priority})

    @rule(limit=st.integers(1, 4), agent=ASKERS, finish=st.booleans())
    def dispatch(self, limit, agent, finish):
        if finish:
            self.report(0, "succeeded", 0)
        foretold = self.api.explain(slots=limit, **({"agent": agent} if agent else {}))["next"]
        ties = ids(self.api.explain(slots=0, status="ready", page_size=1000)["tasks"])
        jobs = self.api.take(limit, agent=agent)
        assert ids(jobs) == foretold == self.model.dispatch(limit, agent, ties)
        for job in jobs:
            task = self.model.tasks[job["id"]]
            task.result, task.job, task.until = "running", job, self.model.now + LEASE
            task.late_ok, task.in_flight = False, 0
            assert [note["kind"] for note in job["notes"]] == task.notes

    @rule(limit=st.integers(1, 4))
    def dispatch_more(self, limit):
        self.dispatch(limit, None, finish=True)

    @is_open
    @rule(rivals=st.sampled_from(RIVALS), priority=st.sampled_from([2, 3]), agents=st.lists(ASKERS, max_size=3))
    def contend(self, rivals, priority, agents):
        """A large task arrives while a small one runs, and more small ones follow it."""
        large, small = rivals
        self.add_task(small | {"priority": 4}, [])
        self.dispatch(1, None, finish=False)
        tasks = [self.new_task(needs, []) for needs in (large | {"priority": 3}, *[small | {"priority": priority}] * 2)]
        self.api.post("/plans/p/changes", {"add_tasks": tasks})
        for agent in agents:
            self.dispatch(2, agent, finish=False)

    @rule(at=index, status=st.sampled_from(["succeeded", "failed", "released"]), tokens=st.integers(0, 3))
    def report(self, at, status, tokens):
        model = self.model
        if not (name := self.some(at, model.having("running"))):
            return
        task = model.tasks[name]
        outcome = {"lease": task.job["lease"], "status": status, "tokens": tokens, "cost": tokens / 4}
        assert self.api.dispatch(limit=0, outcomes=[outcome])["outcomes"][0]["accepted"]
        model.tokens += tokens - task.in_flight
        model.cost += tokens / 4
        result, task.job = status, None
        task.failures += status == "failed"
        if status == "released" or (status == "failed" and task.failures <= task.fields.get("retries", 0)):
            result, task.not_before = None, model.now + DELAY * (status == "failed")
        model.come_back(task, result)
        model.settle()

    @rule(at=index, tokens=st.integers(0, 3))
    def heartbeat(self, at, tokens):
        model = self.model
        if name := self.some(at, model.having("running")):
            task = model.tasks[name]
            assert self.api.on(task.job, "heartbeat", tokens=tokens)["stop"] == task.stopping
            model.tokens += max(tokens - task.in_flight, 0)
            task.in_flight, task.until = max(tokens, task.in_flight), model.now + LEASE

    @rule(at=index, kind=st.sampled_from(["question", "review"]))
    def ask(self, at, kind):
        if name := self.some(at, self.model.having("running")):
            task = self.model.tasks[name]
            self.api.report(task.job, "released", question="So?", review=kind == "review")
            task.question, task.job, task.not_before = kind, None, 0
            task.notes.append(kind)
            self.model.come_back(task, None)

    @is_open
    @rule(at=index, accept=st.booleans())
    def answer(self, at, accept):
        tasks = self.model.tasks
        task = tasks[name := self.some(at, [name for name, task in tasks.items() if task.question] or None)]
        fits = task.question == "review" if accept else task.question
        verb, fields = ("accept", {}) if accept else ("answer", {"text": "So."})
        self.api.act(name, verb, expect=200 if fits else 409, **fields)
        if fits:
            task.question = None
            task.notes.append("accepted" if accept else "answer")

    @rule(at=index)
    def report_late(self, at):
        tasks = self.model.tasks
        if name := self.some(at, [name for name, task in tasks.items() if task.job and task.result != "running"]):
            task = tasks[name]
            self.api.report(task.job, expect=200 if task.late_ok else 409)
            if task.late_ok:
                task.result, task.job, task.late_ok = "succeeded", None, False

    @rule(at=index)
    def delegate_and_hear_back(self, at):
        if name := self.some(at, self.model.having("running")):
            task = self.model.tasks[name]
            needs = {key: task.fields[key] for key in task.fields.keys() & {"uses", "reads", "writes"}}
            refused = task.stopping or self.model.tokens >= self.model.budget
            child = self.api.on(task.job, "delegate", task=needs, agent="bob", expect=409 if refused else 201)
            if not refused:
                self.api.report(child, "failed")
                task.until = self.model.now + LEASE

    @rule(seconds=st.sampled_from([DELAY, LEASE]))
    def wait(self, seconds):
        self.clock.advance(seconds)
        self.model.now += seconds

    @is_open
    @rule(at=index, bypass=st.booleans(), replace=st.booleans())
    def skip(self, at, bypass, replace):
        model, name = self.model, self.some(at)
        task = model.tasks[name]
        if model.status(name) == "succeeded":
            self.api.act(name, "skip", expect=409)
            return
        started = [below for below in model.below(name) if model.tasks[below].result == "running"]
        new = {(below, above) for below in started for above in model.above(name)} - model.edges
        if bypass and any(model.counts_as(above) != "succeeded" for _, above in new):
            self.api.act(name, "skip", bypass=True, expect=409)
            return
        if replace:
            change = {"skip_tasks": [{"id": name, "bypass": bypass}], "add_tasks": [self.new_task({}, [at])]}
            self.api.post("/plans/p/changes", change)
        else:
            self.api.act(name, "skip", bypass=bypass)
        for below in model.below(name) if bypass else ():
            if model.tasks[below].result == "running" or not model.started(below):
                model.edges = model.edges - {(below, name)} | {(below, above) for above in model.above(name)}
        task.late_ok = task.rejected = False
        task.stopping = task.result == "running"
        task.result = "running" if task.stopping else "skipped"

    def start_over(self, name, kind):
        task = self.model.tasks[name]
        notes = task.notes + [kind] * (task.notes[-1:] == ["accepted"])
        self.model.tasks[name] = Task(task.fields, approved=task.approved, job=task.job, notes=notes)
        self.model.tasks[name].patience = task.patience

    @is_open
    @rule(at=index)
    def retry(self, at):
        if name := self.some(at, self.model.having("failed", "skipped")):
            refused = self.model.counts_as(name) == "succeeded" and self.model.relied_on(name)
            self.api.act(name, "retry", expect=409 if refused else 200)
            if not refused:
                self.start_over(name, "retry")

    @is_open
    @rule(at=index)
    def reopen(self, at):
        if name := self.some(at, [name for name, task in self.model.tasks.items() if task.result == "succeeded"]):
            self.api.act(name, "reopen")
            self.start_over(name, "reopen")

    @rule(at=index)
    def reclaim(self, at):
        if name := self.some(at, self.model.having("running")):
            self.api.act(name, "reclaim")
            self.model.come_back(self.model.tasks[name], None)

    @is_open
    @rule(at=index)
    def finish_elsewhere(self, at):
        task = self.model.tasks[name := self.some(at)]
        if not task.milestone and task.result != "succeeded":
            running = task.result == "running"
            self.api.act(name, "outcome", status="done_elsewhere", evidence="seen", expect=409 if running else 200)
            if not running:
                task.result, task.rejected, task.late_ok = "succeeded", False, False

    @is_open
    @rule(at=index, approve=st.booleans())
    def judge(self, at, approve):
        tasks = self.model.tasks
        if name := self.some(at, [name for name, task in tasks.items() if task.gated and not task.result]):
            self.api.act(name, "approve" if approve else "reject")
            task = tasks[name]
            task.approved, task.rejected, task.result = approve, not approve, None if approve else "skipped"

    @is_open
    @rule(roll=st.integers(0, 9))
    def steer(self, roll):
        model = self.model
        if model.control == "paused" or roll == 8:
            verb, model.control = ("resume", "active") if model.control == "paused" else ("pause", "paused")
            self.api.post(f"/plans/p/{verb}")
        elif roll == 9 and model.state() != "succeeded":
            self.api.post("/plans/p/cancel")
            model.control = "draining"
        else:
            model.budget += 3
            self.api.patch("/plans/p", {"token_budget": model.budget})

    @invariant()
    def agrees(self):
        model = self.model
        model.settle()
        found = self.api.explain(page_size=1000)
        statuses = {name: model.status(name) for name in model.tasks}
        assert {task["id"]: task["status"] for task in found["tasks"]} == statuses
        assert (found["state"], +Counter(found["counts"])) == (model.state(), Counter(statuses.values()))
        for name, task in found["by_id"].items():
            assert task["reasons"]
            assert task["chain"] == (0 if model.counts_as(name) in ("succeeded", "skipped") else model.chain(name))
            assert model.tasks[name].milestone or task["on_longest_chain"] == model.on_longest_chain(name)
        if model.control in ("active", "paused"):
            items = self.api.get("/inbox", page_size=1000)["items"]
            listed = {item["task"] for item in items if item["reason"]["code"] in OF_PEOPLE}
            assert listed == model.waiting_for_person()

    def teardown(self):
        if not self.model.tasks:
            return
        api = self.api
        api.dispatch(limit=0)
        # The other replica has followed by reading rows, and an export is loaded afresh.
        alike = {"page_size": 1000, "headers": {"Host": "localhost"}}
        assert self.other.explain(**alike) == api.explain(**alike)
        assert {task["id"]: task["status"] for task in api.get("/plans/p/export")["tasks"]} == api.statuses()
        self.seen.update(["reserved"] * self.model.reserved)
        plan = api.get("/plans/p")
        assert (plan["tokens"], plan["cost"]) == (self.model.tokens, self.model.cost)
        events = api.events()
        assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
        if not self.model.having("running"):
            copy = api.post("/plans/import", api.get("/plans/p/export"), id="copy")
            assert (copy["state"], api.statuses("copy")) == (self.model.state(), api.statuses())


def test_the_service_agrees_with_a_model_that_recomputes_everything(api, other, server):
    chosen = settings(
        max_examples=int(os.environ.get("STATE_MACHINE_RUNS", "30")),
        stateful_step_count=40,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate, Phase.shrink],  # Hypothesis stops shrinking after five minutes
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    seen = set()
    run_state_machine_as_test(lambda: Machine(api, other, server.database, seen), settings=chosen)
    assert "reserved" in seen
