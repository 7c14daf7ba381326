"""Plans that live in memory alone, for testing the core with no server and no database."""

from datetime import UTC, datetime, timedelta

from longpole.core.dispatch import outcomes, rounds
from longpole.core.editing import changes
from longpole.core.execution import attempts, leases
from longpole.core.explain import explanation
from longpole.core.model import Plan, PlanSpec, Pool
from longpole.core.scheduling.decide import choose
from longpole.core.scheduling.scene import ANYONE, Ask
from longpole.core.state.world import World
from tests.support.harness import graph

START = datetime(2030, 1, 1, tzinfo=UTC)


def new_world(**pools):
    world = World(START)
    for name, capacity in pools.items():
        world.set_pool(name, capacity if isinstance(capacity, Pool) else Pool(name, capacity))
    return world


class MemoryPlan:
    """`text` and `fields` are as for `harness.graph`. `settings` are fields of the plan."""

    def __init__(self, text, fields=None, pools=None, world=None, id="p", **settings):
        self.world = world or new_world(**pools or {})
        plan = Plan(len(self.world.boards) + 1, id, self.world.now, "secret", **settings)
        self.board = self.world.new_board(plan, PlanSpec())
        self.edit(add_tasks=graph(text, **(fields or {})), recording=True)
        self.board.creating = False

    def edit(self, **lists):
        changes.apply(self.board, changes.Edit(**lists))
        self.world.mark()

    def act(self, action, name, **options):
        action(self.board, self.board.ids[name], None, **options)
        self.world.mark()

    def take(self, limit=1, agents=ANYONE, **ask):
        """The ids of the tasks that start, in order."""
        served = rounds.serve(self.board, rounds.Request(Ask(limit, agents, **ask)))
        self.world.mark()
        self.idle = served.idle
        return [task.id for task, _ in served.started]

    def report(self, name, status="succeeded", **fields):
        lease = leases.issue(self.board.plan, self.board.current(self.board.ids[name]))
        accepted = outcomes.report(self.board, outcomes.WorkerReport(status, lease, **fields))
        self.world.mark()
        return accepted

    def wait(self, seconds):
        self.world.now += timedelta(seconds=seconds)
        attempts.expire_all(self.world)
        self.world.mark()

    def drain(self):
        """Finish all that can run, one at a time. Returns the ids in that order."""
        order = []
        while started := self.take():
            order += started
            self.report(started[0])
        return order

    def statuses(self):
        return " ".join(task.status for task in self.board.tasks)

    def reasons(self, name, limit=100, agents=ANYONE):
        """Each of a task's reason codes, with the tasks that are responsible."""
        task = self.board.ids[name]
        found = explanation.explain(self.board, choose(self.board, Ask(limit, agents)), [task])
        return {each["code"]: each["tasks"] for each in found[task.n]}
