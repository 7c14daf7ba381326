"""Runs whose truth is known, to judge the account against.

A graph is run through the real core on a simulated clock, with few workers, pools, paths, approvals and failures.
The run keeps its own note of why each task waits, by none of the core's rules, and that is the truth.
"""

from collections import Counter, defaultdict
from heapq import heappop, heappush
from random import Random

import msgspec

from longpole.core.account.report import report
from longpole.core.account.rewind import PastAttempt, PlanHistory
from longpole.core.dispatch import rounds
from longpole.core.editing import actions
from longpole.core.scheduling.scene import Ask
from longpole.core.state.board import Delta
from tests.support.memory_plan import MemoryPlan

PATHS = "src", "src/a", "src/b", "src/c", "docs", "tests/a", "tests/b"


class Run:
    def __init__(self, graph, workers, seed, max_running=None):
        self.rng, self.workers, self.max_running = Random(seed), workers, max_running
        self.pools = graph.get("pools") or {"db": 3}
        scale = 600 * len(graph["tasks"]) / sum(task["estimate"] for task in graph["tasks"])
        self.tasks = {task["id"]: self._dressed(task, scale) for task in graph["tasks"]}
        self.plan = MemoryPlan("", pools=self.pools, max_running=max_running)
        self.plan.board.creating = True
        self.plan.edit(add_tasks=list(self.tasks.values()))
        self.plan.board.creating = False
        self.events, self.rounds, self.agenda, self.now = [], [], [], 0
        self.running, self.done, self.held = {}, {}, {}  # the last two: when it ended; why it cannot start yet
        self.causes = defaultdict(Counter)

    def _dressed(self, task, scale):
        rng = self.rng
        return {
            "id": task["id"],
            "depends_on": task["depends_on"],
            "estimate_seconds": max(round(task["estimate"] * scale), 1),
            "uses": task.get("uses", {"db": rng.choice([1, 1, 3])} if rng.random() < 0.3 else {}),
            "writes": [rng.choice(PATHS)] if rng.random() < 0.3 else [],
            "needs_approval": rng.random() < 0.03,
            "retries": 1,
            "retry_delay_seconds": 60,
            "lease_seconds": 10**7,
        }

    def play(self):
        board, seen, failed = self.plan.board, set(), set()
        while True:
            ready = board.having("ready")
            for name in (task.id for task in ready if task.id not in seen):
                seen.add(name)
                if self.tasks[name]["needs_approval"]:
                    self._hold(name, "awaiting_approval", self.rng.randint(1, 2_000))
            if free := self.workers - len(self.running):
                served = rounds.serve(board, rounds.Request(Ask(free)))
                for name in (task.id for task, _ in served.started):
                    fails = name not in failed and self.rng.random() < 0.1
                    self.running[name] = "failed_attempts" if fails else "running"
                    seconds = self.tasks[name]["estimate_seconds"] * self.rng.lognormvariate(0, 0.4)
                    heappush(self.agenda, (self.now + max(round(seconds), 1), name))
            self._record()
            if not self.agenda:
                return self
            seconds = self.agenda[0][0] - self.now
            for name in [*self.running, *(task.id for task in board.having("ready"))]:
                self.causes[name][self._cause(name)] += seconds
            self.now += seconds
            self.plan.wait(seconds)
            while self.agenda and self.agenda[0][0] == self.now:
                name = heappop(self.agenda)[1]
                match self.running.pop(name, None) or self.held.pop(name):
                    case "running":
                        self.plan.report(name)
                        self.done[name] = self.now
                    case "failed_attempts":
                        self.plan.report(name, "failed")
                        failed.add(name)
                        self._hold(name, "backing_off", 60)
                    case "awaiting_approval":
                        self.plan.act(actions.approve, name)

    def _hold(self, name, cause, seconds):
        self.held[name] = cause
        heappush(self.agenda, (self.now + seconds, name))

    def _record(self):
        world = self.plan.world
        world.mark()
        for step in (entry for entry in world.journal if isinstance(entry, Delta)):
            self.events += [(step.at, event) for event in step.events]
            self.rounds += [(step.at, record) for record in step.rounds]
        world.journal.clear()

    def _cause(self, name):
        if cause := self.running.get(name) or self.held.get(name):
            return cause
        task, others = self.tasks[name], [self.tasks[other] for other in self.running]
        if len(others) == self.max_running:
            return "plan_at_capacity"
        for pool, units in task["uses"].items():
            if units + sum(other["uses"].get(pool, 0) for other in others) > self.pools[pool]:
                return "pool_full"
        pairs = ((ours, theirs) for ours in task["writes"] for other in others for theirs in other["writes"])
        if any(ours.startswith(theirs) or theirs.startswith(ours) for ours, theirs in pairs):
            return "path_conflict"
        return "no_worker" if len(others) == self.workers else "reserved"

    def truths(self):
        """The causes along the chain. Where tasks ended at the same moment, either is right, so there are several."""

        def back_from(names):
            last = max((self.done[name] for name in names), default=0)
            return [name for name in names if self.done[name] == last]

        chains = {}
        for name in self.done:  # prerequisites first
            earlier = [each for above in back_from(self.tasks[name]["depends_on"]) for each in chains[above]]
            chains[name] = [self.causes[name] + each for each in earlier[:20] or [Counter()]]
        return [each for name in back_from(self.done) for each in chains[name]]

    def report(self):
        board = self.plan.board
        stored = [board.attempt(task.n, serial + 1) for task in board.tasks for serial in range(task.tally.serial)]
        attempts = msgspec.convert(stored, list[PastAttempt], from_attributes=True)
        return report(board, PlanHistory(self.events, self.rounds, attempts, [], self.pools))

    def misplaced(self, causes):
        """The seconds that have another cause than the true one."""
        return min((Counter(causes) - truth).total() for truth in self.truths())
