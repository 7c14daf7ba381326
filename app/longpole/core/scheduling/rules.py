"""The hard rules. Rank never overrides one.

To add a rule, write a check that yields a `Holdback`, list it in `holdbacks` (or `stops`, if it
concerns the whole plan), and give its code a sentence in `reasons`.
"""

from collections.abc import Iterator
from datetime import datetime
from typing import Literal

from msgspec import Struct

from longpole.core.model import Agent, Assignment, Plan, Task, Terms
from longpole.core.scheduling.holdings import AGENT, Claims, Held

Stop = Literal["plan_not_active", "budget_exhausted", "plan_at_capacity"]
Hold = Literal[
    "awaiting_approval", "backing_off", "exceeds_pool", "pool_full", "path_conflict",
    "no_eligible_agent", "agent_busy",
]  # fmt: skip
ANYONE = (Agent(None),)


class Ask(Struct, frozen=True):
    """One request for work."""

    limit: int
    agents: tuple[Agent, ...] = ANYONE
    assignment: Assignment = "dependency_first"
    fit_weight: float = 0.7
    load_weight: float = 0.3


class Holdback(Struct, frozen=True, gc=False):
    code: Hold
    need: str  # any ready task that has this same need is held back too
    name: str = ""  # what is held


class Pick(Struct, frozen=True, gc=False):
    task: Task
    agent: Agent
    why_agent: str


class Scene:
    """What the rules see during one decision: the holdings, and the picks made so far."""

    def __init__(self, plan: Plan, held: Held, ask: Ask, now: datetime) -> None:
        self.plan, self.held, self.ask, self.now = plan, held, ask, now
        self.units = held.units.copy()
        self.running = plan.count("running")
        self.last_agent = plan.ledger.last_agent
        self.capped = any(agent.max_running is not None for agent in ask.agents)
        self.picks: list[Pick] = []
        self.takers: dict[str, list[Task]] = {}  # the picks that take each name
        self.closed: dict[str, Holdback] = {}  # lanes passed over whole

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


def stops(plan: Plan, running: int) -> list[Stop]:
    """What holds back every task of the plan."""
    found: list[Stop] = []
    if plan.control != "active":
        found.append("plan_not_active")
    if plan.token_budget is not None and plan.ledger.tokens >= plan.token_budget:
        found.append("budget_exhausted")
    if plan.max_running is not None and running >= plan.max_running:
        found.append("plan_at_capacity")
    return found


def holdbacks(task: Task, scene: Scene) -> Iterator[Holdback]:
    """What holds back this task, the longest-lasting first."""
    terms = task.terms
    if terms.needs_approval and task.gated:
        yield Holdback("awaiting_approval", "approval")
    if task.due_at is not None and task.due_at > scene.now:
        yield Holdback("backing_off", "back-off")
    if terms.milestone:
        return
    able = scene.ask.agents
    if terms.requires or terms.assignee is not None:
        able = tuple(agent for agent in able if eligible(terms, agent))
        if not able:
            yield Holdback("no_eligible_agent", _agent_need(terms))
    if terms.uses or terms.reads or terms.writes:
        yield from collisions(scene.held.claims(task), scene.units, scene.held.capacity)
    if scene.capped and not any(map(scene.has_room, able)):
        for agent in able:
            yield Holdback("agent_busy", _agent_need(terms), f"{AGENT}{agent.name}")


def collisions(claims: Claims, in_use: dict[str, int], capacity: dict[str, int]) -> Iterator[Holdback]:
    for name, units in claims.pools:
        size = capacity.get(name, 0)
        if units + in_use.get(name, 0) > size:
            yield Holdback("exceeds_pool" if units > size else "pool_full", f"{units} {name}", name)
    for name in claims.clashes:
        if in_use.get(name):
            yield Holdback("path_conflict", name, name)


def eligible(terms: Terms, agent: Agent) -> bool:
    if terms.assignee is not None and terms.assignee != agent.name:
        return False
    return not terms.requires or set(terms.requires).issubset(agent.capabilities)


def _agent_need(terms: Terms) -> str:
    return repr((terms.assignee, terms.requires))
