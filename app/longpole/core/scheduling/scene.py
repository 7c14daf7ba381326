"""What one decision works with: the request, what is held, and the picks made so far."""

from datetime import datetime

from msgspec import Struct

from longpole.core.model import Agent, Assignment, Plan, Task
from longpole.core.scheduling.holdings import AGENT, Held

ANYONE = (Agent(None),)


class Ask(Struct, frozen=True):
    """One request for work."""

    limit: int
    agents: tuple[Agent, ...] = ANYONE
    assignment: Assignment = "dependency_first"
    fit_weight: float = 0.7
    load_weight: float = 0.3


class Pick(Struct, frozen=True, gc=False):
    task: Task
    agent: Agent
    why_agent: str


class Scene:
    """The state that the rules see. It counts the picks as running, and leaves the board unchanged."""

    def __init__(self, plan: Plan, held: Held, ask: Ask, now: datetime) -> None:
        self.plan, self.held, self.ask, self.now = plan, held, ask, now
        self.units = held.units.copy()
        self.running = plan.count("running")
        self.last_agent = plan.ledger.last_agent
        self.capped = any(agent.max_running is not None for agent in ask.agents)
        self.picks: list[Pick] = []
        self.takers: dict[str, list[Task]] = {}  # the picks that take each name
        self.closed: dict[str, str] = {}  # the lanes passed over unread, with the code that held them back

    def load(self, agent: Agent) -> int:
        return self.units.get(f"{AGENT}{agent.name}", 0)

    def has_room(self, agent: Agent) -> bool:
        return agent.max_running is None or self.load(agent) < agent.max_running

    def takes(self, pick: Pick) -> tuple[tuple[str, int], ...]:
        taken = self.held.claims(pick.task).takes
        return taken if pick.agent.max_running is None else (*taken, (f"{AGENT}{pick.agent.name}", 1))

    def take(self, pick: Pick) -> None:
        self.picks.append(pick)
        self.running += 1
        if len(self.ask.agents) > 1:
            self.last_agent = pick.agent.name
        for name, units in self.takes(pick):
            self.units[name] = self.units.get(name, 0) + units
            self.takers.setdefault(name, []).append(pick.task)

    def give_back(self, pick: Pick) -> None:
        """For the simulator, which keeps one scene as its tasks start and end."""
        self.running -= 1
        for name, units in self.takes(pick):
            self.units[name] -= units
