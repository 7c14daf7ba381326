"""The steps that advice can weigh, what each would make of the plan, and a guess at which are worth simulating."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from heapq import heappop, heappush
from typing import Literal, NamedTuple

from msgspec.structs import replace

from longpole.core.forecast.remaining import Remaining
from longpole.core.forecast.simulate import Model, chains, model_of
from longpole.core.model import Task, Terms
from longpole.core.scheduling import rules
from longpole.core.state import paths
from longpole.core.state.board import Board
from longpole.core.state.lanes import USUAL_COMPLEXITY, rank_of
from longpole.core.state.sizing import size_of

Kind = Literal["approve", "answer", "retry", "add_agent", "grow_pool", "revoke_edge", "narrow_path", "split_task"]
BY_PERSON: tuple[Kind, ...] = ("approve", "answer", "retry")
MOST_NARROWED = 50  # tasks in one step, which keeps its body small


class Step(NamedTuple):
    """`task` and `above`, its prerequisite, are positions in the model. `name` is a pool or a path."""

    kind: Kind
    task: int = -1
    above: int = -1
    name: str = ""


def for_people(model: Model) -> Iterator[Step]:
    for n, task in enumerate(model.sources):
        if task.status == "failed":
            yield Step("retry", n)
        elif task.status == "ready" and (holdback := rules.first_awaited(task)):
            yield Step("answer" if holdback.code == "awaiting_answer" else "approve", n)


def for_limits(model: Model, seconds: Sequence[float], pools: Mapping[str, int]) -> list[Step]:
    """More room in the slots, the pools and the folders that tasks compete for, the busiest first."""
    loads: defaultdict[Step, float] = defaultdict(float)
    lockers: Counter[str] = Counter()
    entered = {paths.ROOT}
    if model.slots:
        loads[Step("add_agent")] = sum(seconds) / model.slots
    for task, length in zip(model.sources, seconds, strict=True):
        for pool, units in task.terms.uses.items():
            loads[Step("grow_pool", name=pool)] += (model.rate_of(pool) or length) * units / max(pools.get(pool, 0), 1)
        for mode, path in paths.locks(task.terms.reads, task.terms.writes):
            lockers[path] += 1
            if mode.endswith("-below"):
                entered.add(path)
            elif task.status != "running":
                loads[Step("narrow_path", name=path)] += length

    def is_folder(path: str) -> bool:
        """The service sees no files, so a name with a dot, or one like Makefile, is taken for a file."""
        name = posixpath.basename(path)
        return path in entered or not ("." in name or name.endswith("file"))

    steps = sorted(loads, key=lambda step: -loads[step])
    return [step for step in steps if step.kind != "narrow_path" or (lockers[step.name] > 1 and is_folder(step.name))]


def chain_gains(model: Model, futures: Sequence[Sequence[float]], at: int) -> dict[Step, float]:
    """By how much revoking one edge, or splitting one task, would shorten the longest chain of one of the futures.

    Every chain crosses each point of a topological order exactly once, if it is given an edge from the order's start
    and one to its end. So the longest chain without an edge is the longest through another edge over the same point.
    """
    seconds = futures[at]
    tails, heads = chains(model, seconds), chains(model.mirrored(), seconds)
    longest, end = max(tails), len(tails)
    point_of = {n: point for point, n in enumerate(model.order)}
    crossing = sorted((-tails[n], point_of[n]) for n in model.order)  # a heap: a chain's length, its edge's end
    gains: dict[Step, float] = {}
    for point, n in enumerate(model.order):
        while crossing and crossing[0][1] <= point:
            heappop(crossing)
        around = -crossing[0][0] if crossing else 0
        split = heads[n] + tails[n] - 2 * seconds[n] + max(_halves(futures, at, n))
        if abs(gain := longest - max(around, split)) > longest * 1e-9:
            gains[Step("split_task", n)] = gain
        if around < longest * (1 - 1e-9):  # every longest chain runs through this task
            below = sorted(model.down[n], key=lambda dependent: -tails[dependent])[:2]
            if below:
                other = heads[n] + (tails[below[1]] if below[1:] else 0)
                beside = heads[n] + tails[below[0]] - min(seconds[n], seconds[below[0]])
                gains[Step("revoke_edge", below[0], n)] = longest - max(around, other, beside)
        for dependent in model.down[n]:
            heappush(crossing, (-heads[n] - tails[dependent], point_of[dependent]))
        heappush(crossing, (-heads[n], end))
    return gains


def kept_waits(model: Model, step: Step) -> list[tuple[int, int]]:
    """The edges, as a task and its prerequisite, with which revoking an edge frees only its two ends of each other."""
    behind = [(step.task, n) for n in model.up[step.above] if n not in model.up[step.task]]
    return behind + [(n, step.above) for n in model.down[step.task] if n not in model.down[step.above]]


def grown(model: Model, pools: Mapping[str, int], name: str) -> int:
    """One more unit, or for a rate, which may count thousands of tokens, a tenth more."""
    capacity = pools.get(name, 0)
    return capacity + (max(capacity // 10, 1) if model.rate_of(name) else 1)


def can_split(task: Task) -> bool:
    """Halves that write the same paths could not run side by side."""
    return not (task.terms.milestone or task.terms.writes or task.status == "running")


def narrowed(model: Model, path: str) -> dict[int, Terms]:
    """New terms for the tasks that lock this folder, in which each has a part of its own."""
    found = {}
    for n in sorted(range(len(model.sources)), key=lambda n: model.sources[n].rank):
        task = model.sources[n]
        if task.status != "running" and path in map(paths.normalize, task.terms.reads + task.terms.writes):
            own = posixpath.normpath(f"{path}/FILES-OF-TASK-{task.n + 1}")
            reads, writes = (
                tuple(own if paths.normalize(each) == path else each for each in given)
                for given in (task.terms.reads, task.terms.writes)
            )
            found[n] = replace(task.terms, reads=reads, writes=writes)
            if len(found) == MOST_NARROWED:
                break
    return found


def halved(terms: Terms) -> Terms:
    if terms.estimate_seconds is not None:
        return replace(terms, estimate_seconds=terms.estimate_seconds / 2)
    return replace(terms, complexity=max((terms.complexity or USUAL_COMPLEXITY) / 2, 1))


def after(step: Step, board: Board, left: Remaining, pools: Mapping[str, int]) -> Remaining:
    """The work that would be left after a step. For a person's step it is the reverse: that task goes last of all.

    The second half of a split task comes after the others, and has no belief of its own: see `seconds_after`.
    """
    model, slots = left.model, left.model.slots
    tasks = [replace(task, n=n) for n, task in enumerate(model.sources)]
    down = list(model.down)
    match step.kind:
        case "add_agent":
            slots = (slots or 0) + 1
        case "grow_pool":
            pools = {**pools, step.name: grown(model, pools, step.name)}
        case "revoke_edge":
            down[step.above] = [n for n in down[step.above] if n != step.task]
            for n, above in kept_waits(model, step):
                down[above] = [*down[above], n]
        case "narrow_path":
            for n, terms in narrowed(model, step.name).items():
                tasks[n].terms = terms
        case "split_task":
            tasks[step.task].terms = halved(tasks[step.task].terms)
            for n in model.up[step.task]:
                down[n] = [*down[n], len(tasks)]
            down.append(down[step.task])
            tasks.append(replace(tasks[step.task], n=len(tasks)))
        case _:
            later = {step.task}
            for n in model.order:
                if n in later:
                    later.update(down[n])
                elif step.task not in down[n]:
                    down[n] = [*down[n], step.task]
    changed = model_of(tasks, down, pools, slots, model.sizing, model.timings)
    if step.kind in ("revoke_edge", "split_task"):
        sizing = board.plan.ledger.sizing
        for task, weight in zip(tasks, chains(changed, [size_of(task.terms, sizing) for task in tasks]), strict=True):
            if abs(weight - task.measures.weight) > 1e-3:
                task.rank = rank_of(replace(task, measures=replace(task.measures, weight=weight)), board.plan)
    return Remaining(changed, left.beliefs, fifo=left.fifo)


def seconds_after(step: Step, futures: Sequence[Sequence[float]], at: int) -> Sequence[float]:
    """One of the futures, for the tasks that `after` gives."""
    if step.kind != "split_task":
        return futures[at]
    split = [*futures[at], 0]
    split[step.task], split[-1] = _halves(futures, at, step.task)
    return split


def _halves(futures: Sequence[Sequence[float]], at: int, n: int) -> tuple[float, float]:
    """Halves are never even, so the second has the luck of another future."""
    return futures[at][n] / 2, futures[at - 1][n] / 2
