"""The rules again, slow and obvious: everything is recomputed from the edges each time."""

from dataclasses import dataclass, field

POOL = 2
AGENTS = {"ada": {"go"}, "bob": set()}  # each runs one task at a time


@dataclass
class Task:
    fields: dict
    result: str | None = None  # running, succeeded, failed or skipped
    approved: bool = False
    rejected: bool = False
    stopping: bool = False
    failures: int = 0
    expiries: int = 0
    not_before: float = 0
    job: dict | None = None  # of its last attempt
    until: float = 0
    late_ok: bool = False
    question: str | None = None  # "question" or "review", while one is open
    notes: list[str] = field(default_factory=list)  # their kinds
    in_flight: int = 0  # the tokens of its last attempt's heartbeats
    unmet: set[str] = field(default_factory=set)

    @property
    def gated(self):
        return self.fields.get("needs_approval") and not self.approved

    @property
    def milestone(self):
        return self.fields.get("milestone", False)


@dataclass
class Model:
    policy: str
    max_running: int | None
    budget: int = 6
    tasks: dict[str, Task] = field(default_factory=dict)
    edges: set[tuple[str, str]] = field(default_factory=set)  # a task and its prerequisite
    control: str = "active"
    tokens: int = 0
    cost: float = 0
    now: float = 0

    def above(self, name):
        return [above for task, above in self.edges if task == name]

    def below(self, name):
        return [task for task, above in self.edges if above == name]

    def descendants(self, name):
        return {found for task in self.below(name) for found in (task, *self.descendants(task))}

    def status(self, name):
        task, above = self.tasks[name], {self.status(each) for each in self.above(name)}
        if task.result:
            return task.result
        if above & {"failed", "skipped", "stranded"}:
            return "stranded"
        if above - {"succeeded"}:
            return "blocked"
        return "succeeded" if task.milestone and not task.gated else "ready"

    def having(self, *statuses):
        return [name for name in self.tasks if self.status(name) in statuses]

    def state(self):
        if self.control in ("active", "paused") and self.tasks and not self.having("ready", "running"):
            rejected = any(task.rejected for task in self.tasks.values())
            if len(self.having("succeeded", "skipped")) == len(self.tasks) and not rejected:
                return "succeeded"
            return "stuck" if self.control == "active" else "paused"
        return self.control

    def waiting_for_person(self):
        held = [name for name in self.having("ready") if self.tasks[name].gated or self.tasks[name].question]
        return {*held, *self.having("failed")}

    def _open_below(self, name):
        return [each for each in self.below(name) if self.status(each) not in ("succeeded", "skipped")]

    def chain(self, name):
        return (not self.tasks[name].milestone) + max(map(self.chain, self._open_below(name)), default=0)

    def priority(self, name):
        return max([self.tasks[name].fields.get("priority", 0), *map(self.priority, self._open_below(name))])

    def _longest(self, name, onward):
        rest = max((self._longest(each, onward) for each in onward(name)), default=0)
        return rest + (not self.tasks[name].milestone)

    def on_longest_chain(self, name):
        through = self._longest(name, self.above) + self._longest(name, self.below) - 1
        return through == max(self._longest(each, self.below) for each in self.tasks)

    def measure(self, name):
        if self.policy == "remaining_chain":
            return -self.chain(name)
        if self.policy == "longest_chain":
            return not self.on_longest_chain(name), int(name)
        return -sum(not self.tasks[each].milestone for each in self.descendants(name)), int(name)

    def picks(self, limit, agent, ties):
        """`ties` puts tasks of equal rank in order."""
        running, found = [self.tasks[name] for name in self.having("running")], []
        if self.control != "active" or self.tokens >= self.budget:
            return found
        if agent and any(task.job["agent"] == agent for task in running):
            return found
        ready = sorted(self.having("ready"), key=lambda n: (-self.priority(n), self.measure(n), [*ties, n].index(n)))
        for name in ready:
            task = self.tasks[name]
            if (
                len(found) < (min(limit, 1) if agent else limit)
                and len(running) < (self.max_running or 99)
                and not task.gated
                and not task.question
                and task.not_before <= self.now
                and set(task.fields.get("requires", ())) <= AGENTS.get(agent, set())
                and sum(each.fields.get("uses", {}).get("gpu", 0) for each in [*running, task]) <= POOL
                and not any(
                    _collide(task.fields, each.fields) or _collide(each.fields, task.fields) for each in running
                )
            ):
                found.append(name)
                running.append(task)
        return found

    def come_back(self, task, result):
        """An attempt ends. `result` is None if the task may run again."""
        draining = self.control == "draining" and result != "succeeded"
        task.result = "skipped" if task.stopping or draining else result
        task.late_ok &= task.result != "skipped"
        task.stopping = False

    def settle(self):
        for name, task in self.tasks.items():
            unmet = {each for each in self.above(name) if self.status(each) != "succeeded"}
            task.late_ok &= unmet <= task.unmet  # more to wait for supersedes an expired lease
            task.unmet = unmet
            if task.result == "running" and task.until <= self.now:
                task.expiries, task.late_ok = task.expiries + 1, True
                self.come_back(task, "failed" if task.expiries >= 3 else None)
        if self.control == "draining" and not self.having("running"):
            self.control = "cancelled"
            for task in self.tasks.values():
                task.late_ok = False
            for name in self.having("ready", "blocked", "stranded"):
                self.tasks[name].result = "skipped"
        for task in self.tasks.values():
            task.question = None if task.result else task.question


def _collide(writer, other):
    paths = other.get("writes", []) + other.get("reads", [])
    return any(a.startswith(b) or b.startswith(a) for a in writer.get("writes", ()) for b in paths)
