"""A plan that lives on one board, for testing the core with no server and no database."""

from datetime import UTC, datetime, timedelta

from longpole.core.board import Board
from longpole.core.editing import changes
from longpole.core.execution import attempts, leases, outcomes
from longpole.core.explain import explanation
from longpole.core.model import Plan
from longpole.core.scheduling import dispatch, ready_queue
from longpole.core.scheduling.holdings import POOL, Held, Holder
from longpole.core.scheduling.scene import ANYONE, Ask
from tests.support.harness import graph

START = datetime(2030, 1, 1, tzinfo=UTC)


class MemoryPlan:
    """`text` and `fields` are as for `harness.graph`. `settings` are fields of the plan."""

    def __init__(self, text, fields=None, pools=None, **settings):
        self.pools = pools or {}
        self.board = Board.for_new(Plan(1, "p", START, "secret", **settings), START)
        self.board.plan.pools = tuple(self.pools)
        self.edit(add_tasks=graph(text, **(fields or {})), recording=True)
        self.board.creating = False

    def run(self, steps):
        """The board is whole, so a step can want nothing that is not on it, once the holdings are."""
        board = self.board
        board.held = Held(board.plan.workspace)
        board.held.capacity = {POOL + name: capacity for name, capacity in self.pools.items()}
        for holding in board.taken:
            if board.attempts[holding.task][holding.serial].ending is None:
                holder = Holder("p", board.tasks[holding.task].id, holding.units, holding.until)
                board.held.add(holding.name, holder, (holding.task, holding.serial))
        try:
            while True:
                board.held.known.update(next(steps).held)
        except StopIteration as stop:
            return stop.value

    def edit(self, **lists):
        self.run(changes.apply(self.board, changes.Edit(**lists), {}))

    def act(self, action, name, **options):
        self.run(action(self.board, self.board.ids[name], None, **options))

    def take(self, limit=1, agents=ANYONE, **ask):
        """The ids of the tasks that start, in order."""
        served = self.run(dispatch.serve(self.board, Ask(limit, agents, **ask), None, {}))
        self.idle = served.idle
        return [task.id for task, _ in served.started]

    def report(self, name, status="succeeded", **fields):
        lease = leases.issue(self.board.plan, self.board.current(self.board.ids[name]))
        return self.run(outcomes.report(self.board, outcomes.Report(status, lease, **fields)))

    def wait(self, seconds):
        board = self.board
        board.now += timedelta(seconds=seconds)
        later = [task.due_at for task in board.tasks.values() if task.due_at and task.due_at > board.now]
        board.next_due = min(later, default=None)
        self.run(attempts.expire(board))

    def drain(self):
        """Finish all that can run, one at a time. Returns the ids in that order."""
        order = []
        while started := self.take():
            order += started
            self.board.plan.version += 1  # as a commit would
            self.report(started[0])
        return order

    def statuses(self):
        return " ".join(task.status for task in self.board.tasks.values())

    def reasons(self, name, limit=100, agents=ANYONE):
        """Each of a task's reason codes, with the tasks that are responsible."""

        def steps():
            decision = yield from ready_queue.choose(self.board, Ask(limit, agents))
            return (yield from explanation.explain(self.board, decision, [task]))

        task = self.board.ids[name]
        return {each["code"]: each["tasks"] for each in self.run(steps())[task.n]}
