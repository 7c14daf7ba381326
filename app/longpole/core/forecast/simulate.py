"""Plays a plan forward with the decision function of dispatch, as if agents asked the moment a task ended."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from heapq import heappop, heappush, merge

from longpole.core import graph, limits
from longpole.core.model import FINISHED, PATIENCE, Ledger, Plan, Sizing, Task, Terms
from longpole.core.scheduling.decide import decide
from longpole.core.scheduling.reservations import MOST_PLACES
from longpole.core.scheduling.rules import holdbacks, rounded_up
from longpole.core.scheduling.scene import ANYONE, Ask, Pick, Scene
from longpole.core.state.holdings import POOL, Held, claims
from longpole.core.state.sizing import size_of

_CROWD = 64  # this many tasks with the same needs are passed over together, like a lane
_NO_TIME = datetime.fromtimestamp(1, UTC)  # no simulated task backs off


class OverBudget(Exception):
    pass


@dataclass(slots=True)
class Meter:
    """A budget of work. It is counted, not timed, so that results are the same on every machine.

    A look is about half a microsecond. The prices in `simulate` were fitted to plans with and without pools and paths.
    """

    left: float = float("inf")


@dataclass(frozen=True, slots=True)
class Model:
    """The unfinished part of a plan, numbered from 0. It waits for no person and no particular agent."""

    sources: list[Task]
    tasks: list[Task]
    down: list[list[int]]
    up: list[list[int]]
    order: list[int]
    running: list[int]
    held: Held
    crowds: list[int]  # for each task, the number of its group of tasks with the same needs, or 0
    slots: int | None
    sizing: Sizing
    patience: dict[int, int]  # `Tally.patience`, where it is not the usual
    takes: float  # how many pools and locks a task takes on average

    def mirrored(self) -> "Model":
        return replace(self, down=self.up, up=self.down, order=self.order[::-1], running=[])

    def with_patience(self, patience: int) -> "Model":
        return replace(self, patience=dict.fromkeys(range(len(self.tasks)), patience))


def model_of(
    tasks: Sequence[Task], down: graph.Graph, pools: Mapping[str, int], slots: int | None, sizing: Sizing
) -> Model:
    """`sizing` is the plan's. It gives the durations that dispatch expects, which a simulation need not bear out."""
    sources = [task for task in tasks if task.status not in FINISHED]
    index = {task.n: at for at, task in enumerate(sources)}
    below = [[index[n] for n in down[task.n] if n in index and tasks[n].status != "running"] for task in sources]
    above: list[list[int]] = [[] for _ in sources]
    for at, dependents in enumerate(below):
        for n in dependents:
            above[n].append(at)
    held, plain = Held(), Terms()
    held.capacity = {POOL + name: capacity for name, capacity in pools.items()}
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
    timed = sizing.basis == "estimate_seconds"
    needs = [(claims(task, ""), timed and rounded_up(task.terms.estimate_seconds or 0)) for task in copies]
    common = [each for each, count in Counter(needs).items() if count >= _CROWD and each[0].takes]
    crowd = {each: number for number, each in enumerate(common, 1)}
    running = [at for at, task in enumerate(sources) if task.status == "running"]
    patience = {at: task.tally.patience for at, task in enumerate(sources) if task.tally.patience != PATIENCE}
    crowds = [crowd.get(each, 0) for each in needs]
    takes, order = sum(len(each.takes) for each, _ in needs) / (len(needs) or 1), graph.order(below)
    return Model(sources, copies, below, above, order, running, held, crowds, slots or None, sizing, patience, takes)


def simulate(
    model: Model, places: Sequence[int], seconds: Sequence[float], meter: Meter | None = None, *, fifo: bool = False
) -> list[float]:
    """When each task ends. Lower `places` go first; with `fifo`, equal ones go by when they became ready.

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
    for n in model.running:
        scene.take(pick := Pick(tasks[n], ANYONE[0], ""))
        heappush(finishing, (seconds[n], n, pick))
        unmet[n] = -1
    woken, now, step, skipped = [n for n in range(size) if not unmet[n]], 0.0, 0, 0

    def until_passed_over(queue: list[int]) -> Iterator[int]:
        for key in queue:
            yield key
            if (not scene.picks or scene.picks[-1].task.n != key % size) and any(
                each.firm for each in holdbacks(tasks[key % size], scene)
            ):
                return

    def worth_a_look(ready: Iterable[int]) -> Iterator[Task]:
        """Leaves out a task if what it lacked is no freer, and no place can be kept for it. Most that wait are such."""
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
                keys[n] = (places[n] * (size + 1) + step) * size + n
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
        if not finishing:
            return ends
        now, step = finishing[0][0], step + fifo
        while finishing and finishing[0][0] <= now:
            _, n, pick = heappop(finishing)
            scene.give_back(pick)
            finish(n)


def places_by(keys: Sequence[object]) -> list[int]:
    """Each task's position when sorted by these keys, then by plan order."""
    places = [0] * len(keys)
    for place, n in enumerate(sorted(range(len(keys)), key=keys.__getitem__)):  # type: ignore[arg-type]
        places[n] = place
    return places


def chains(model: Model, seconds: Sequence[float]) -> list[float]:
    """The seconds of the longest chain from each task on."""
    found = list(seconds)
    for n in reversed(model.order):
        if model.down[n]:
            found[n] += max([found[dependent] for dependent in model.down[n]])
    return found


def loads(model: Model, seconds: Sequence[float]) -> dict[str, float]:
    """The seconds for which each pool, and each path that is written, must at least be busy."""
    found: Counter[str] = Counter()
    for task, length in zip(model.tasks, seconds, strict=True):
        for name, units in exclusive(model, task):
            found[name] += length * units  # type: ignore[assignment]
    return dict(found)


def exclusive(model: Model, task: Task) -> Iterator[tuple[str, float]]:
    """The pools and written paths that a task takes, each with its share of the whole."""
    for name, units in claims(task, "").takes:
        if name.startswith((POOL, "write\t")):
            yield name, units / model.held.capacity.get(name, 1)
