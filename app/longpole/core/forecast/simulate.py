"""Plays a plan forward with the decision function of dispatch, as if agents asked the moment a task ended."""

from bisect import bisect_left, insort
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from heapq import heapify, heappop, heappush, merge
from itertools import chain
from typing import NamedTuple

from longpole.core import graph, limits
from longpole.core.model import PATIENCE, Ledger, Plan, Sizing, Task, Terms
from longpole.core.scheduling.decide import decide
from longpole.core.scheduling.reservations import MOST_PLACES
from longpole.core.scheduling.rules import holdbacks, rounded_up
from longpole.core.scheduling.scene import ANYONE, Ask, Pick, Scene
from longpole.core.state.holdings import POOL, Held, claims, subject
from longpole.core.state.sizing import size_of
from longpole.core.state.world import World

_COMMON = 64  # tasks get a shared queue for a path if at least this many need it
_CROWD = 8  # the fewest tasks that are worth a queue of their own
_NO_TIME = datetime.fromtimestamp(1, UTC)  # no simulated task backs off


class OverBudget(Exception):
    pass


@dataclass(slots=True)
class Meter:
    """A budget of work. It is counted, not timed, so that results are the same on every machine.

    Its unit is a look, which takes about half a microsecond. `simulate` says how many looks each of its steps costs.
    """

    left: float = float("inf")


class Timing(NamedTuple):
    """What time alone does to a pool, in seconds from now."""

    per_seconds: float | None = None
    paused_for: float = 0
    spent: Sequence[tuple[float, int]] = ()  # when units come back, and how many, soonest first


def timings(world: World, pools: Iterable[str]) -> dict[str, Timing]:
    """For those of the pools that have a rate or a pause, by their held names."""
    found, now = {}, world.now
    for name in (POOL + each for each in pools if POOL + each in world.held.timed):
        pool = world.held.timed[name]
        ages = (((now - each.at).total_seconds(), each.units) for each in world.held.spent.get(name, ()))
        spent = [(window - age, units) for age, units in ages if age < (window := pool.per_seconds or 0)]
        found[name] = Timing(pool.per_seconds, max(((pool.paused_until or now) - now).total_seconds(), 0), spent)
    return found


@dataclass(frozen=True, slots=True)
class Model:
    """The unfinished part of a plan, numbered from 0. It waits for no person and no particular agent."""

    sources: list[Task]  # the plan's own tasks
    tasks: list[Task]  # copies with only what the rules about pools and paths read
    down: list[list[int]]
    up: list[list[int]]
    order: list[int]  # prerequisites first
    running: list[int]
    held: Held
    timings: Mapping[str, Timing]
    crowds: list[int]  # for each task, the number of its group of tasks with needs in common, or 0
    common: frozenset[str]  # the pools and locks by which those groups are formed
    slots: int | None
    sizing: Sizing
    patience: dict[int, int]  # `Tally.patience`, where it is not the usual
    takes: float  # how many pools and locks a task takes on average

    def mirrored(self) -> "Model":
        """The plan run backwards from its end, where nothing is running, spent or paused yet."""
        rates = {name: Timing(each.per_seconds) for name, each in self.timings.items()}
        return replace(self, down=self.up, up=self.down, order=self.order[::-1], running=[], timings=rates)

    def rate_of(self, pool: str) -> float | None:
        return self.timings.get(POOL + pool, Timing()).per_seconds

    def with_patience(self, patience: int) -> "Model":
        return replace(self, patience=dict.fromkeys(range(len(self.tasks)), patience))


def model_of(
    tasks: Sequence[Task],
    down: graph.Graph,
    pools: Mapping[str, int],
    slots: int | None,
    sizing: Sizing,
    timed: Mapping[str, Timing] | None = None,
) -> Model:
    """`sizing` is the plan's. It gives the durations that dispatch expects, which a simulation need not bear out."""
    sources = [task for task in tasks if not task.finished]
    index = {task.n: at for at, task in enumerate(sources)}
    below = [[index[n] for n in down[task.n] if n in index and tasks[n].status != "running"] for task in sources]
    above: list[list[int]] = [[] for _ in sources]
    for at, dependents in enumerate(below):
        for n in dependents:
            above[n].append(at)
    held, plain = Held(), Terms()
    held.capacity = {POOL + name: capacity for name, capacity in pools.items()}
    timed = {name: each for name, each in (timed or {}).items() if name in held.capacity}
    held.spent = {name: deque() for name, each in timed.items() if each.per_seconds}
    copies = []
    for at, task in enumerate(sources):
        terms, kept = task.terms, plain
        if terms.milestone or terms.uses or terms.reads or terms.writes:
            kept = Terms(
                estimate_seconds=size_of(terms, sizing),
                uses=terms.uses,
                reads=terms.reads,
                writes=terms.writes,
                milestone=terms.milestone,
            )
        copies.append(Task(at, task.id, kept, "ready", rank=(task.rank[0], 0, 0, 0)))
        for name, units in claims(copies[-1], "").pools:
            held.capacity[name] = max(held.capacity.get(name, 0), units)
    running = [at for at, task in enumerate(sources) if task.status == "running"]
    patience = {at: task.tally.patience for at, task in enumerate(sources) if task.tally.patience != PATIENCE}
    takes, order = sum(len(claims(task, "").takes) for task in copies) / (len(copies) or 1), graph.order(below)
    crowds, common = _crowds(copies, sizing)
    return Model(
        sources,
        copies,
        below,
        above,
        order,
        running,
        held,
        timed,
        crowds,
        common,
        slots or None,
        sizing,
        patience,
        takes,
    )


def _crowds(tasks: Sequence[Task], sizing: Sizing) -> tuple[list[int], frozenset[str]]:
    """Group the tasks that a full pool or a much wanted path holds back together, whatever else each of them locks.

    Their durations must be alike too, since a short task may go ahead of a kept place where a long one may not.
    """
    needs = [claims(task, "") for task in tasks]
    taken = {name for each in needs for name, _ in each.takes}
    waiting = Counter(chain.from_iterable(each.clashes for each in needs))
    common = frozenset(name for name in taken if name.startswith(POOL) or waiting[name] >= _COMMON)
    by_length = sizing.basis == "estimate_seconds"
    kinds = [
        (each.pools, common.intersection(each.clashes), by_length and rounded_up(task.terms.estimate_seconds or 0))
        for task, each in zip(tasks, needs, strict=True)
    ]
    large = (kind for kind, count in Counter(kinds).items() if count >= _CROWD and any(kind[:2]))
    numbers = {kind: number for number, kind in enumerate(large, 1)}
    return [numbers.get(kind, 0) for kind in kinds], common


def simulate(
    model: Model, positions: Sequence[int], seconds: Sequence[float], meter: Meter | None = None, *, fifo: bool = False
) -> list[float]:
    """When each task ends. Lower `positions` go first; with `fifo`, equal ones go by when they became ready.

    Raises OverBudget when the meter runs out.
    """
    tasks, down, crowds, size = model.tasks, model.down, model.crowds, len(model.tasks)
    meter, a_pick = meter or Meter(), 4 + 2.7 * model.takes
    plan = Plan(0, "", _NO_TIME, "", max_running=model.slots, ledger=Ledger(sizing=model.sizing))
    scene = Scene(plan, model.held, Ask(limits.TASKS), _NO_TIME)
    scene.patience = model.patience.copy()
    unmet, ends = [len(above) for above in model.up], [0.0] * size
    keys = [0] * size  # sort keys; `key % size` is the task
    queues: dict[int, list[int]] = {0: []}
    loose = queues[0]
    lacks: dict[int, tuple[str, int]] = {}  # by key: a name that held the task back, and the units then in use
    finishing: list[tuple[float, int, Pick]] = []
    rates = {name: each.per_seconds for name, each in model.timings.items() if each.per_seconds}
    returning = _returning(model)
    for _, name, units in returning:
        scene.units[name] += units

    def of_rates(pick: Pick) -> Iterator[tuple[str, int]]:
        return ((name, units) for name, units in scene.claims(pick.task).pools if name in rates)

    for n in model.running:
        scene.take(pick := Pick(tasks[n], ANYONE[0], ""))
        for name, units in of_rates(pick):  # what it took of a rate is among the returning units, or is back
            scene.units[name] -= units
        heappush(finishing, (seconds[n], n, pick))
        unmet[n] = -1
    woken, now, step, skipped = [n for n in range(size) if not unmet[n]], 0.0, 0, 0

    def until_passed_over(queue: list[int]) -> Iterator[int]:
        """A crowd's tasks, up to the first that is held back by something that holds back them all."""
        for key in queue:
            yield key
            if (not scene.picks or scene.picks[-1].task.n != key % size) and any(
                each.firm and each.name in model.common for each in holdbacks(tasks[key % size], scene)
            ):
                return

    def worth_a_look(ready: Iterable[int]) -> Iterator[Task]:
        """Leave out what `decide` would pass over again: a task that still lacks the same, behind another."""
        nonlocal skipped
        in_use, awaited, in_line = scene.units, scene.awaited, scene.in_line
        for key in ready:
            lack = lacks.get(key)
            if not (lack and (len(in_line) == MOST_PLACES or lack[0] in awaited) and in_use[lack[0]] >= lack[1]):
                yield tasks[key % size]
            else:
                skipped += 1

    def finish(n: int) -> None:
        ends[n] = now
        for dependent in down[n]:
            unmet[dependent] -= 1
            if not unmet[dependent]:
                woken.append(dependent)

    while True:
        for n in woken:
            if tasks[n].terms.milestone:
                finish(n)
            else:
                keys[n] = (positions[n] * (size + 1) + step) * size + n
                insort(queues.setdefault(crowds[n], []) if crowds[n] else loose, keys[n])
        woken.clear()
        scene.start_round()
        scene.clock = 1 + now
        lanes = (
            [until_passed_over(queue) for crowd, queue in queues.items() if crowd and queue] if len(queues) > 1 else ()
        )
        if loose or lanes:
            passed = decide(scene, worth_a_look(merge(loose, *lanes) if lanes else loose)).passed
            looks = 3 + a_pick * len(scene.picks) + 4 * len(lanes)
            for task, holdback in passed:
                looks += 16 if holdback.code == "reserved" else 9
                if holdback.code in ("pool_full", "path_conflict"):
                    lacks[keys[task.n]] = holdback.name, scene.units[holdback.name]
            meter.left -= looks + len(scene.reservations) + skipped / 5
            skipped = 0
            if meter.left < 0:
                raise OverBudget
        for pick in scene.picks:
            n = pick.task.n
            queue = queues[crowds[n]]
            del queue[bisect_left(queue, keys[n])]
            heappush(finishing, (now + seconds[n], n, pick))
            for name, units in of_rates(pick) if rates else ():
                heappush(returning, (now + rates[name], name, units))
        if not (finishing or (returning and any(queues.values()))):
            return ends
        now = returning[0][0] if returning and not (finishing and finishing[0] < returning[0][:1]) else finishing[0][0]
        step += fifo
        while returning and returning[0][0] <= now:
            _, name, units = heappop(returning)
            scene.units[name] -= units
        while finishing and finishing[0][0] <= now:
            _, n, pick = heappop(finishing)
            scene.give_back(pick)
            for name, units in of_rates(pick) if rates else ():  # the end of a task gives nothing back to a rate
                scene.units[name] += units
            finish(n)


def _returning(model: Model) -> list[tuple[float, str, int]]:
    """A heap of the units that come back by time: when, to which pool, and how many. A pause withholds them all."""
    found = [(at, name, units) for name, each in model.timings.items() for at, units in each.spent]
    paused = ((name, each.paused_for) for name, each in model.timings.items() if each.paused_for)
    found += [(seconds, name, model.held.capacity[name]) for name, seconds in paused]
    heapify(found)
    return found


def positions_by(keys: Sequence[object]) -> list[int]:
    """Each task's position when sorted by these keys, then by plan order."""
    positions = [0] * len(keys)
    for position, n in enumerate(sorted(range(len(keys)), key=keys.__getitem__)):  # type: ignore[arg-type]
        positions[n] = position
    return positions


def chains(model: Model, seconds: Sequence[float]) -> list[float]:
    """The seconds of the longest chain from each task on."""
    found = list(seconds)
    for n in reversed(model.order):
        if model.down[n]:
            found[n] += max([found[dependent] for dependent in model.down[n]])
    return found


def loads(model: Model, seconds: Sequence[float]) -> dict[str, float]:
    """The seconds that each pool, and each path that is written, would make the plan take at the least."""
    found: Counter[str] = Counter()
    for task, length in zip(model.tasks, seconds, strict=True):
        for name, units in exclusive(model, task):
            found[name] += length * units  # type: ignore[assignment]
    return {**found, **timed_loads(model, seconds)}


def timed_loads(model: Model, seconds: Sequence[float]) -> dict[str, float]:
    """The same for the pools with a rate or a pause, which hold back only the tasks that have not started."""
    found, running = {}, set(model.running)
    for name, timing in model.timings.items():
        uses = ((task.n, task.terms.uses.get(subject(name))) for task in model.tasks if not task.terms.milestone)
        if not (wanted := [(units, seconds[n]) for n, units in uses if units and n not in running]):
            continue
        capacity = model.held.capacity[name]
        if not timing.per_seconds:
            found[name] = timing.paused_for + sum(units * length for units, length in wanted) / capacity
            continue
        # Each unit is used once a window, from when it is first free. Find when the last one wanted is.
        windows, last = divmod(sum(units for units, _ in wanted) - 1, capacity)
        free, since = capacity - sum(units for _, units in timing.spent), 0.0
        for at, units in timing.spent:
            if free <= last:
                free, since = free + units, at
        found[name] = max(since, timing.paused_for) + windows * timing.per_seconds + min(each for _, each in wanted)
    return found


def least(model: Model, seconds: Sequence[float]) -> float:
    """No order finishes sooner than this."""
    return max([0, *chains(model, seconds), *loads(model, seconds).values(), sum(seconds) / (model.slots or 1e18)])


def exclusive(model: Model, task: Task) -> Iterator[tuple[str, float]]:
    """The pools and written paths that a task takes, each with its share of the whole."""
    for name, units in claims(task, "").takes:
        if name.startswith((POOL, "write\t")):
            yield name, units / model.held.capacity.get(name, 1)
