"""What live attempts hold. A pool, a path lock and an agent are each one name with units in use."""

from collections import Counter, deque
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import chain

from msgspec import Struct

from longpole.core.model import Claims, Plan, Pool, Spend, Task, Terms
from longpole.core.state import paths
from longpole.core.state.sizing import size_of

NOTHING = Claims()
POOL, AGENT = "pool\t", "agent\t"  # ids, workspaces and paths cannot contain a tab
_PACE = 8  # the parts of its period over which a contested rate is spread
HolderKey = tuple[int, int, int]  # a plan's key, a task's `n`, and a serial


class Holder(Struct, frozen=True, gc=False):
    """Times are in seconds since the epoch."""

    plan: str
    task: str
    units: int = 1
    until: float = 0  # see `expected_end`
    since: float = 0


def subject(name: str) -> str:
    """The pool, agent or path that a held name is about."""
    return name.rpartition("\t")[2]


def expected_seconds(terms: Terms, plan: Plan) -> float | None:
    sizing = plan.ledger.sizing
    return size_of(terms, sizing) if sizing.basis == "estimate_seconds" else None


def expected_end(terms: Terms, plan: Plan, start: float) -> float:
    """In seconds since the epoch, like `start`. It is 0 in a plan with no estimates."""
    seconds = expected_seconds(terms, plan)
    return 0 if seconds is None else start + seconds


def claims(task: Task, workspace: str) -> Claims:
    if task.claims is None:
        task.claims = claims_of(task.terms, workspace)
    return task.claims


def claims_of(terms: Terms, workspace: str) -> Claims:
    if terms.milestone or not (terms.uses or terms.reads or terms.writes):
        return NOTHING
    return _claims(tuple(terms.uses.items()), terms.reads, terms.writes, workspace)


@lru_cache(maxsize=16)  # tasks often have the same needs, from the plan's defaults
def _claims(uses: tuple[tuple[str, int], ...], reads: tuple[str, ...], writes: tuple[str, ...], space: str) -> Claims:
    pools = tuple((POOL + pool, units) for pool, units in sorted(uses))
    locks = paths.locks(reads, writes)
    clashes = {f"{other}\t{space}\t{path}": None for mode, path in locks for other in paths.CLASHES[mode]}
    return Claims(pools, tuple(clashes), pools + tuple((f"{mode}\t{space}\t{path}", 1) for mode, path in locks))


class Held:
    """The holdings of all plans. They follow from the live attempts, the pools and what was spent of them."""

    def __init__(self) -> None:
        self.capacity: dict[str, int] = {}
        self.units: dict[str, int] = {}  # those that nobody may take now
        self.holders: dict[str, dict[HolderKey, Holder]] = {}
        self.shares: Counter[tuple[str, str]] = Counter()  # units by workspace and pool, and running tasks under ""
        self.pools: dict[str, Pool] = {}
        self.timed: dict[str, Pool] = {}  # those of them that have a rate or a pause
        self.spent: dict[str, deque[Spend]] = {}  # of each pool with a rate, oldest first
        self._paced: dict[str, datetime] = {}  # the last answer of `paced_until`, at which to wake those who wait
        self._taken: dict[HolderKey, tuple[str, bool, tuple[tuple[str, int], ...]]] = {}

    def take(
        self, key: HolderKey, holder: Holder, workspace: str, own: bool, takes: tuple[tuple[str, int], ...]
    ) -> None:
        """`own` is false for a delegated attempt, which takes no slot."""
        self._taken[key] = workspace, own, takes
        self.shares[workspace, ""] += own
        for name, units in takes:
            each = holder if units == 1 else Holder(holder.plan, holder.task, units, holder.until, holder.since)
            self.holders.setdefault(name, {})[key] = each
            if name not in self.spent:
                self._count(name, workspace, units)

    def give_back(self, key: HolderKey) -> None:
        workspace, own, takes = self._taken.pop(key)
        self.shares[workspace, ""] -= own
        for name, units in takes:
            del self.holders[name][key]
            if not self.holders[name]:
                del self.holders[name]
            if name not in self.spent:
                self._count(name, workspace, -units)

    def _count(self, name: str, workspace: str, units: int) -> None:
        if total := self.units.get(name, 0) + units:
            self.units[name] = total
        else:
            self.units.pop(name, None)
        if pool := self.pools.get(name):
            self.shares[workspace, pool.name] += units

    def spend(self, spend: Spend) -> None:
        self.spent[POOL + spend.pool].append(spend)
        self._count(POOL + spend.pool, spend.workspace, spend.units)

    def unspend(self, pool: str) -> None:
        """Take back the last `spend` of a pool."""
        spend = self.spent[POOL + pool].pop()
        self._count(POOL + pool, spend.workspace, -spend.units)

    def set_pool(self, pool_name: str, pool: Pool | None, spent: Iterable[Spend] = ()) -> None:
        """None removes it. Its units are counted afresh, since a rate changes what counts."""
        name = POOL + pool_name
        for table in (self.pools, self.timed, self.capacity, self.spent, self.units):
            table.pop(name, None)
        for key in [key for key in self.shares if key[1] == pool_name]:
            del self.shares[key]
        if pool:
            self.pools[name], self.capacity[name] = pool, pool.capacity
            if pool.per_seconds or pool.paused_until:
                self.timed[name] = pool
            if pool.paused_until:
                self.units[name] = pool.capacity  # which leaves no room, whatever is given back
        if pool and pool.per_seconds:
            self.spent[name] = deque()
            for spend in spent:
                self.spend(spend)
        else:
            for holder_key, holder in self.holders.get(name, {}).items():
                self._count(name, self._taken[holder_key][0], holder.units)

    def in_use(self, pool: Pool) -> int:
        return self.units.get(POOL + pool.name, 0) - (pool.capacity if pool.paused_until else 0)

    def advance(self, now: datetime) -> set[str]:
        """Give back the units whose time has come, and end pauses. Returns the pools concerned."""
        freed = {subject(name) for name, at in self._paced.items() if at <= now}
        for pool_name in freed:
            del self._paced[POOL + pool_name]
        for name, pool in list(self.timed.items()):
            spent, window = self.spent.get(name), timedelta(seconds=pool.per_seconds or 0)
            while spent and spent[0].at + window <= now:
                spend = spent.popleft()
                freed.add(pool.name)
                self._count(name, spend.workspace, -spend.units)
            if pool.paused_until and pool.paused_until <= now:
                self.set_pool(pool.name, Pool(pool.name, pool.capacity, pool.per_seconds), spent or ())
                freed.add(pool.name)
        return freed

    def free_at(self, name: str, lacking: int = 1) -> datetime | None:
        """When a pool's pause is over and so many of its spent units have come back. None if time does not tell."""
        if (pool := self.timed.get(name)) is None:
            return None
        times = [pool.paused_until] if pool.paused_until else []
        for spend in self.spent.get(name, ()) if lacking > 0 else ():
            if (lacking := lacking - spend.units) <= 0:
                times.append(spend.at + timedelta(seconds=pool.per_seconds or 0))
                break
        return max(times, default=None)

    def paced_until(self, name: str, taking: int, now: datetime) -> datetime | None:
        """When a rate would give its next unit if it gave them evenly over its period. None for now."""
        pool = self.pools[name]
        part, left = timedelta(seconds=(pool.per_seconds or 0) / _PACE), pool.capacity / _PACE
        for spend in chain([Spend(pool.name, now, taking, "")], reversed(self.spent[name])):
            if spend.at + part <= now:
                break
            if (left := left - spend.units) <= 0:
                self._paced[name] = spend.at + part
                return self._paced[name]
        return None

    def next_changes(self) -> list[datetime]:
        """The times at which `advance` may next free something."""
        return [*filter(None, map(self.free_at, self.timed)), *self._paced.values()]
