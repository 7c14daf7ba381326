"""The rules again, slow and obvious: everything is recomputed from the edges each time."""

from dataclasses import dataclass, field

POOL = 2
AGENTS = {"ada": {"go"}, "bob": set()}  # each runs one task at a time
PATIENCE, KEPT_SECONDS, RENEWAL_SECONDS, STALL_SECONDS = 4, 10, 3, 5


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
    patience: int = PATIENCE
    started: float = 0

    @property
    def gated(self):
        return self.fields.get("needs_approval") and not self.approved

    @property
    def units(self):
        return self.fields.get("uses", {}).get("gpu", 0)

    @property
    def milestone(self):
        return self.fields.get("milestone", False)


@dataclass
class Model:
    policy: str
    max_running: int | None
    timed: bool = False  # every task has an estimate
    budget: int = 6
    tasks: dict[str, Task] = field(default_factory=dict)
    edges: set[tuple[str, str]] = field(default_factory=set)  # a task and its prerequisite
    control: str = "active"
    tokens: int = 0
    cost: float = 0
    now: float = 0
    kept: dict[str, tuple[float, str | None, float]] = field(default_factory=dict)  # until, who asked, and since
    grown_at: float = 0
    reserved: int = 0  # how often only a kept place held a task back

    def above(self, name):
        return [above for task, above in self.edges if task == name]

    def below(self, name):
        return [task for task, above in self.edges if above == name]

    def descendants(self, name):
        return {found for task in self.below(name) for found in (task, *self.descendants(task))}

    def status(self, name):
        task, above = self.tasks[name], {self.counts_as(each) for each in self.above(name)}
        if task.result:
            return task.result
        if above & {"failed", "skipped", "stranded"}:
            return "stranded"
        if above - {"succeeded"}:
            return "blocked"
        return "succeeded" if task.milestone and not task.gated else "ready"

    def counts_as(self, name):
        allowed = self.tasks[name].result == "failed" and self.tasks[name].fields.get("allow_failure")
        return "succeeded" if allowed else self.status(name)

    def started(self, name):
        return self.tasks[name].result and self.counts_as(name) in ("running", "succeeded")

    def relied_on(self, name):
        passed = [each for each in self.below(name) if self.counts_as(each) in ("running", "succeeded")]
        return any(not self.tasks[each].milestone or self.relied_on(each) for each in passed)

    def having(self, *statuses):
        return [name for name in self.tasks if self.status(name) in statuses]

    def state(self):
        if self.control in ("active", "paused") and self.tasks and not self.having("ready", "running"):
            rejected = any(task.rejected for task in self.tasks.values())
            if set(map(self.counts_as, self.tasks)) <= {"succeeded", "skipped"} and not rejected:
                return "succeeded"
            return "stuck" if self.control == "active" else "paused"
        return self.control

    def waiting_for_person(self):
        held = [name for name in self.having("ready") if self.tasks[name].gated or self.tasks[name].question]
        return {*held, *(name for name in self.tasks if self.counts_as(name) == "failed")}

    def _open_below(self, name):
        return [each for each in self.below(name) if self.counts_as(each) not in ("succeeded", "skipped")]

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

    def dispatch(self, limit, agent, ties):
        """The tasks that start. `ties` puts tasks of equal rank in order."""
        running, found = self.having("running"), []
        ready = sorted(self.having("ready"), key=lambda n: (-self.priority(n), self.measure(n), [*ties, n].index(n)))
        ready = [name for name in ready if self._may_start(self.tasks[name])]
        able = {name for name in ready if set(self.tasks[name].fields.get("requires", ())) <= AGENTS.get(agent, set())}
        if agent:
            limit = 0 if any(self.tasks[name].job["agent"] == agent for name in running) else 1
        if self.control != "active" or self.tokens >= self.budget:
            limit = 0
        limit = min(limit, (self.max_running or 99) - len(running))

        places, in_line, awaited = [], [], set()
        for name in ready:
            if len(found) >= limit:
                break
            if name not in able:
                places += [name] * (self.kept.get(name, (0,))[0] > self.now)
                continue
            task, lacks = self.tasks[name], self._lacks(name, running)
            delayed = [first for first in places if self._delays(name, first, running, lacks)]
            if any(self.priority(first) > self.priority(name) or not self.tasks[first].patience for first in delayed):
                self.reserved += not lacks
            elif not lacks:
                for first in delayed:
                    self.tasks[first].patience -= 1
                task.started = self.now
                found.append(name)
                running.append(name)
            elif not lacks & awaited:
                awaited |= lacks
                places.append(name)
                in_line.append(name)

        for name, (until, asker, since) in list(self.kept.items()):
            if name not in ready or name in found or until + KEPT_SECONDS <= self.now:
                del self.kept[name]
            elif name in able and asker == agent and (len(found) >= limit or name not in in_line):
                self.kept[name] = min(until, self.now), asker, since
        for name in in_line if len(found) < limit else ():
            if self.kept.get(name, (0,))[0] <= self.now + KEPT_SECONDS - RENEWAL_SECONDS:
                self.kept[name] = self.now + KEPT_SECONDS, agent, self.kept.get(name, (self.now,))[-1]
        return found

    def _may_start(self, task):
        return not task.gated and not task.question and task.not_before <= self.now

    def _lacks(self, name, running):
        """What running tasks hold that this one needs."""
        task, others = self.tasks[name], [self.tasks[each] for each in running]
        pool = {"gpu"} if sum(each.units for each in [*others, task]) > POOL else set()
        return pool.union(*(_clashes(task, other) for other in others))

    def _delays(self, name, first, running, lacks):
        """Whether starting a task now might make `first` start later."""
        task, waiting = self.tasks[name], self.tasks[first]

        since = self.kept.get(first, (self.now,))[-1]
        stalled = [
            each
            for each in map(self.tasks.get, running)
            if each.started < self.grown_at and self.now > since + STALL_SECONDS + 3 * max(each.started - since, 0)
        ]
        if sum(each.units for each in [*stalled, waiting]) > POOL or any(_clashes(waiting, each) for each in stalled):
            return False

        def end(each):
            return self.tasks[each].started + self.tasks[each].fields["estimate_seconds"] if self.timed else 0

        awaited = [each for each in running if _clashes(waiting, self.tasks[each])]
        spare = POOL - waiting.units - sum(self.tasks[each].units for each in running)
        short = -spare
        for each in sorted(running, key=lambda each: (end(each), -self.tasks[each].units, each)):
            if short > 0 and self.tasks[each].units:
                short -= self.tasks[each].units
                awaited.append(each)
        start = max(map(end, awaited), default=0)
        if self.timed and self.now + task.fields["estimate_seconds"] <= start:
            return False
        back = [each for each in running if each in awaited or (start > self.now and end(each) <= start)]
        spare += sum(self.tasks[each].units for each in back)
        takes_units = waiting.units and task.units > spare and task.units and "gpu" not in lacks
        return bool(takes_units or _clashes(task, waiting) - lacks)

    def come_back(self, task, result):
        """An attempt ends. `result` is None if the task may run again."""
        draining = self.control == "draining" and result != "succeeded"
        task.result = "skipped" if task.stopping or draining else result
        task.late_ok &= task.result != "skipped" and not (task.result and task.fields.get("allow_failure"))
        task.stopping = False

    def settle(self):
        for name, task in self.tasks.items():
            unmet = {each for each in self.above(name) if self.counts_as(each) != "succeeded"}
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


def _clashes(task, other):
    """The paths of `other` that are in the way of `task`. All that lie below a path of `task` count as one."""
    return {
        (mode, theirs if ours.startswith(theirs) else f"below {ours}")
        for own_mode in ("reads", "writes")
        for mode in ("reads", "writes")
        for ours in task.fields.get(own_mode, ())
        for theirs in other.fields.get(mode, ())
        if "writes" in (own_mode, mode) and (ours.startswith(theirs) or theirs.startswith(ours))
    }
