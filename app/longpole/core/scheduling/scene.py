"""What one decision works with: the request, what is held, and the picks made so far."""

from collections.abc import Iterable
from datetime import datetime
from itertools import islice

from msgspec import Struct

from longpole.core.model import Agent, Assignment, Plan, Task
from longpole.core.scheduling.holdings import AGENT, Held, Holder, expected_end
from longpole.core.scheduling.reservations import Leeway, Reservation, leeway

ANYONE = (Agent(None),)
_MOST_TAKERS = 100  # that count towards a leeway; a simulation can have thousands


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

    def __init__(self, plan: Plan, held: Held, ask: Ask, now: datetime, kept: Iterable[Reservation] = ()) -> None:
        self.plan, self.held, self.ask, self.now = plan, held, ask, now
        self.clock = now.timestamp()
        self.units = held.units.copy()
        self.running = plan.count("running")
        self.last_agent = plan.ledger.last_agent
        self.capped = any(agent.max_running is not None for agent in ask.agents)
        self.takers: dict[str, dict[int, Holder]] = {}  # the picks that take each name, by `n`
        self.patience: dict[int, int] = {}  # new values of `Tally.patience`, by `n`
        self.start_round()
        for reservation in kept:
            self.reserve(reservation)

    def start_round(self) -> None:
        """The simulator keeps one scene for all of its rounds."""
        self.picks: list[Pick] = []
        self.closed: dict[str, str] = {}  # the lanes passed over unread, with the code that held them back
        self.in_line: list[Task] = []  # the tasks that are first in line for all that they wait for
        self.awaited: set[str] = set()  # the names that those wait for
        self.reservations: dict[str, list[Reservation]] = {}  # by each name that their tasks will take
        self.near_misses = 0  # tasks that were only a little too long to go ahead of a reservation
        self._leeways: dict[Reservation, Leeway] = {}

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
        if taken := self.takes(pick):
            task, until = pick.task, expected_end(pick.task.terms, self.plan, self.clock)
            for name, units in taken:
                self.units[name] = self.units.get(name, 0) + units
                self.takers.setdefault(name, {})[task.n] = Holder(self.plan.id, task.id, units, until)
            self._leeways.clear()

    def give_back(self, pick: Pick) -> None:
        """For the simulator, when a task ends."""
        self.running -= 1
        for name, units in self.takes(pick):
            self.units[name] -= units
            del self.takers[name][pick.task.n]

    def reserve(self, reservation: Reservation) -> None:
        for name, _ in reservation.claims.takes:
            self.reservations.setdefault(name, []).append(reservation)

    def patience_of(self, task: Task) -> int:
        return self.patience.get(task.n, task.tally.patience)

    def binds(self, reservation: Reservation, task: Task) -> bool:
        """False if this task may still overtake the reservation's."""
        first = reservation.task
        return reservation.plan != self.plan.id or first.rank[0] < task.rank[0] or not self.patience_of(first)

    def leeway(self, reservation: Reservation) -> Leeway:
        if (found := self._leeways.get(reservation)) is None:
            found = leeway(reservation.claims, self.units, self.held.capacity, self._holders, self.clock)
            self._leeways[reservation] = found
        return found

    def _holders(self, name: str) -> list[Holder]:
        return [*self.held.holders.get(name, ()), *islice(self.takers.get(name, {}).values(), _MOST_TAKERS)]
