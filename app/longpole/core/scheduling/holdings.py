"""What running tasks hold. A pool, a path lock and an agent are each one name with units in use."""

from collections.abc import Hashable, Iterable
from itertools import filterfalse
from typing import NamedTuple

from msgspec import Struct

from longpole.core.model import Kept, Plan, Task, Terms
from longpole.core.scheduling import paths
from longpole.core.scheduling.sizing import size_of


class Claims(NamedTuple):
    pools: tuple[tuple[str, int], ...] = ()  # names and units
    clashes: tuple[str, ...] = ()  # path locks that nobody may be holding
    takes: tuple[tuple[str, int], ...] = ()  # all that it holds while it runs

    @property
    def names(self) -> list[str]:
        """What must be read to know whether it can start."""
        return [*(name for name, _ in self.pools), *self.clashes]


class Holder(Struct, frozen=True, gc=False):
    plan: str
    task: str
    units: int = 1
    until: float = 0  # see `expected_end`


class Rival(Struct, frozen=True, array_like=True):
    """Another plan that keeps places and may need the same pools or paths. `tasks` are those of its places."""

    plan: str
    key: int
    priority: int
    workspace: str
    kept: list[Kept]
    tasks: list[Task]


NOTHING = Claims()
POOL, AGENT, WORKSPACE = "pool\t", "agent\t", "workspace\t"  # ids, workspaces and paths cannot contain a tab
AttemptKey = tuple[int, int]  # a task's `n`, and a serial


def subject(name: str) -> str:
    """The pool, agent or path that a held name is about."""
    return name.rpartition("\t")[2]


def resource(name: str) -> str:
    """The resource whose version covers a held name. All the paths of a workspace are one."""
    return name if name.startswith((POOL, AGENT)) else WORKSPACE + name.split("\t")[1]


def expected_seconds(terms: Terms, plan: Plan) -> float | None:
    sizing = plan.ledger.sizing
    return size_of(terms, sizing) if sizing.basis == "estimate_seconds" else None


def expected_end(terms: Terms, plan: Plan, start: float) -> float:
    """In seconds since the epoch, like `start`. It is 0 in a plan with no estimates."""
    seconds = expected_seconds(terms, plan)
    return 0 if seconds is None else start + seconds


def claims_of(terms: Terms, workspace: str) -> Claims:
    if terms.milestone or not (terms.uses or terms.reads or terms.writes):
        return NOTHING
    pools = tuple((POOL + pool, units) for pool, units in sorted(terms.uses.items()))
    locks = paths.locks(terms.reads, terms.writes)
    clashes = {f"{other}\t{workspace}\t{path}": 1 for mode, path in locks for other in paths.CLASHES[mode]}
    taken = tuple((f"{mode}\t{workspace}\t{path}", 1) for mode, path in locks)
    return Claims(pools, tuple(clashes), pools + taken)


class Held:
    """The holdings, across all plans, of the names that have been read."""

    def __init__(self, workspace: str) -> None:
        self.workspace = workspace
        self.known: set[str] = set()
        self.units: dict[str, int] = {}
        self.capacity: dict[str, int] = {}
        self.holders: dict[str, list[Holder]] = {}  # the first few to end
        self.unnamed: dict[str, int] = {}  # how many more there are
        self.rivals: list[Rival] = []
        self.versions: dict[str, int] = {}  # of each resource, from when it was first read
        self.foreign: set[str] = set()  # the names that another plan holds too
        self._own: dict[AttemptKey, dict[str, int]] = {}  # the units of each name that this plan's attempts hold
        self._claims: dict[int, Claims] = {}
        self._claims_by_terms: dict[Hashable, Claims] = {}  # tasks often have the same paths, from the plan's defaults
        self._known_for: set[int] = set()  # the tasks whose names are all known

    def claims(self, task: Task) -> Claims:
        found = self._claims.get(task.n)
        if found is None:
            terms = task.terms
            key = terms.reads, terms.writes, terms.milestone, *terms.uses.items()
            found = self._claims_by_terms.get(key) or claims_of(terms, self.workspace)
            self._claims[task.n] = self._claims_by_terms[key] = found
        return found

    def forget_claims(self, task: Task) -> None:
        self._claims.pop(task.n, None)
        self._known_for.discard(task.n)

    def unknown(self, tasks: Iterable[Task]) -> set[str]:
        """The names that these tasks depend on and that have not been read."""
        missing: set[str] = set()
        for task in tasks:
            if task.n not in self._known_for:
                names = self.claims(task).names
                if self.known.issuperset(names):
                    self._known_for.add(task.n)
                else:
                    missing.update(filterfalse(self.known.__contains__, names))
        return missing

    def learn(self, name: str, units: int, total: int, first: list[Holder], own: list[tuple[int, int, int]]) -> None:
        """Add what is stored to what has been taken since. `own` has a task, serial and units for this plan's part."""
        if name in self.known:
            return
        self.units[name] = self.units.get(name, 0) + units
        self.holders[name] = first + self.holders.get(name, [])
        self.unnamed[name] = total - len(first)
        if len(own) < total:
            self.foreign.add(name)
        for task, serial, taken in own:
            self._own.setdefault((task, serial), {})[name] = taken

    def add(self, name: str, holder: Holder, attempt: AttemptKey) -> None:
        self.units[name] = self.units.get(name, 0) + holder.units
        self.holders.setdefault(name, []).append(holder)
        self._own.setdefault(attempt, {})[name] = holder.units

    def give_back(self, attempt: AttemptKey, plan: str, task: str) -> None:
        """A name that has not been read needs nothing, since its read will leave out the attempts that have ended."""
        for name, units in self._own.pop(attempt, {}).items():
            if name not in self.known:
                continue
            self.units[name] -= units
            holders = self.holders[name]
            if not self.units[name]:
                self._drop(name)
            elif named := next((h for h in holders if h.task == task and h.plan == plan and h.units == units), None):
                holders.remove(named)
            else:
                self.unnamed[name] -= 1

    def raise_versions(self, agents: Iterable[str]) -> dict[str, int]:
        """For a write that may start tasks for these agents. Returns the versions that it must find."""
        found = {name: self.versions[name] for name in agents}
        found |= {name: version for name, version in self.versions.items() if not name.startswith(AGENT)}
        self.versions |= {name: version + 1 for name, version in found.items()}
        return found

    def carry(self, *, waiting: bool) -> None:
        """Once its changes are being saved, keep only what stays true for as long as the `versions` do.

        Another plan gives back without raising one. And a task that is `waiting` for its place needs the holders
        that end first, which only a read can name.
        """
        if stale := set(self.known) if waiting or self.rivals else self.foreign:
            self.known -= stale
            self._known_for.clear()
        for name in self.units.keys() - self.known:
            self._drop(name)
        self.foreign, self.rivals = set(), []

    def _drop(self, name: str) -> None:
        del self.units[name], self.holders[name]
        self.unnamed.pop(name, None)
