"""What one decision works with: the request, what is held, and the picks made so far."""

from collections.abc import Callable, Mapping
from datetime import datetime
from heapq import nsmallest
from itertools import islice

from msgspec import Struct

from longpole.core.model import Actor, Agent, Assignment, Claims, Plan, Task
from longpole.core.scheduling.reservations import Leeway, Reservation, has_stalled, leeway
from longpole.core.state.holdings import AGENT, Held, Holder, claims, expected_end, subject
from longpole.core.state.lanes import Lane, first_pool
from longpole.core.state.queue import Order

ANYONE = (Agent(None),)
_MOST_HOLDERS, _MOST_TAKERS = 20, 100  # that count towards a leeway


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


class InUse(dict[str, int]):
    """The units of each name that are held, and that a scene has added. Only the names that it asks for are copied."""

    def __init__(self, held: Mapping[str, int]) -> None:
        self._held = held

    def __missing__(self, name: str) -> int:
        self[name] = units = self._held.get(name, 0)
        return units


def _ahead(first: Task, task: Task) -> bool:
    """The simulator's tasks share ranks, and of two such, the one with a reservation was scanned first."""
    return first is not task and first.rank <= task.rank


class Scene:
    """The state that the rules see. It counts the picks as running, and leaves the board unchanged."""

    def __init__(self, plan: Plan, held: Held, ask: Ask, now: datetime) -> None:
        self.plan, self.held, self.ask, self.now = plan, held, ask, now
        self.clock = now.timestamp()
        self.units = InUse(held.units)
        self.running = plan.count("running")
        self.last_agent = plan.ledger.last_agent
        self.capped = any(agent.max_running is not None for agent in ask.agents)
        self.takers: dict[str, dict[int, Holder]] = {}  # the picks that take each name, by `n`
        self.patience: dict[int, int] = {}  # new values of `Tally.patience`, by `n`
        self.grown_at = 0.0  # when a task was last added to any plan
        # The places of other plans, which are looked up only if they could matter, and this plan's order at a pool.
        self.rivals: Callable[[], list[Reservation]] | None = None
        self.order: Callable[[str], Order] | None = None
        self.teams: Callable[[str], int] | None = None  # how many workspaces compete for a rate, this plan's included
        self.reader: Actor | None = None  # of its reasons; None if they may be stored, where anyone may read them
        self.start_round()

    def start_round(self) -> None:
        """The simulator keeps one scene for all of its rounds."""
        self.picks: list[Pick] = []
        self.closed: dict[Lane, str] = {}  # the lanes passed over whole, with the code that held them back
        self.in_line: list[Task] = []  # the tasks that are first in line for all that they wait for
        self.awaited: set[str] = set()  # the names that those wait for
        self.reservations: dict[str, list[Reservation]] = {}  # by each name that their tasks will take
        self.near_misses = 0  # tasks that were only a little too long to go ahead of a reservation
        self._leeways: dict[Reservation, Leeway | None] = {}

    def shows(self, workspace: str) -> bool:
        """Whether a reason may name what lies in a workspace."""
        reader = self.reader
        return workspace == self.plan.workspace or bool(reader and not reader.plan and reader.sees(workspace))

    def load(self, agent: Agent) -> int:
        return self.units[f"{AGENT}{agent.name}"]

    def has_room(self, agent: Agent) -> bool:
        return agent.max_running is None or self.load(agent) < agent.max_running

    @property
    def all_busy(self) -> bool:
        return self.capped and not any(map(self.has_room, self.ask.agents))

    def claims(self, task: Task) -> Claims:
        return claims(task, self.plan.workspace)

    def takes(self, pick: Pick) -> tuple[tuple[str, int], ...]:
        taken = self.claims(pick.task).takes
        return taken if pick.agent.max_running is None else (*taken, (f"{AGENT}{pick.agent.name}", 1))

    def take(self, pick: Pick) -> None:
        self.picks.append(pick)
        self.running += 1
        if len(self.ask.agents) > 1:
            self.last_agent = pick.agent.name
        if taken := self.takes(pick):
            task, until = pick.task, expected_end(pick.task.terms, self.plan, self.clock)
            for name, units in taken:
                self.units[name] += units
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

    def paced_until(self, name: str) -> datetime | None:
        """Beyond its even share of a rate, a workspace takes units only at an even pace, which still uses them all.

        Units come back in bursts, and these would otherwise go to whoever has the most free slots at that moment.
        """
        if not (self.teams and name in self.held.spent) or (teams := self.teams(name)) == 1:
            return None
        taking = self.units[name] - self.held.units.get(name, 0)
        has_share = (self.held.shares[self.plan.workspace, subject(name)] + taking) * teams >= self.held.capacity[name]
        return self.held.paced_until(name, taking, self.now) if has_share else None

    def patience_of(self, task: Task) -> int:
        return self.patience.get(task.n, task.tally.patience)

    def kept_at(self, name: str, task: Task) -> list[Reservation]:
        """The reservations for a name that come before this task."""
        if self.rivals:
            for reservation in self.rivals():
                self.reserve(reservation)
            self.rivals = None
        if not (found := self.reservations.get(name)):
            return []
        order = self.order(first_pool(task.terms)) if self.order else ()
        return [each for each in found if (each.order < order if each.order else _ahead(each.task, task))]

    def binds(self, reservation: Reservation, task: Task) -> bool:
        """False if this task may still overtake the reservation's."""
        first = reservation.task
        return bool(reservation.order) or first.rank[0] < task.rank[0] or not self.patience_of(first)

    def leeway(self, reservation: Reservation) -> Leeway | None:
        """None while the reservation holds nothing back."""
        if reservation not in self._leeways:
            capacity = self.held.capacity
            stalled = self.grown_at and has_stalled(reservation, capacity, self._all_holders, self.grown_at, self.clock)
            found = None if stalled else leeway(reservation.claims, self.units, capacity, self._holders, self.clock)
            self._leeways[reservation] = found
        return self._leeways[reservation]

    def _all_holders(self, name: str) -> list[Holder]:
        """A pool with a rate has none that matter, since the end of a task gives nothing back."""
        return [] if name in self.held.spent else list(self.held.holders.get(name, {}).values())

    def _holders(self, name: str) -> list[Holder]:
        if name in self.held.spent:
            return []
        first = (
            nsmallest(_MOST_HOLDERS, self._all_holders(name), key=lambda each: each.until) if self.held.holders else []
        )
        return [*first, *islice(self.takers.get(name, {}).values(), _MOST_TAKERS)]
