"""Searches for an order that finishes a limited plan sooner than longest chain first.

It simulates a few priority lists, improves the best by forward-backward passes, and then tries
randomly perturbed copies of the best. The work is bounded by a count, so the result is the same everywhere.

With pools or paths it searches twice: for an order that keeps them busy, and for one that no task may overtake,
which can leave them idle on purpose.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from longpole.core import limits, wording
from longpole.core.forecast.simulate import (
    Meter,
    Model,
    OverBudget,
    chains,
    exclusive,
    least,
    loads,
    model_of,
    positions_by,
    simulate,
    timings,
)
from longpole.core.model import PATIENCE, Plan, Search
from longpole.core.state.board import Board
from longpole.core.state.sizing import size_of

LOOKS = 300_000  # the budget of the `Meter`
LOOKS_WITH_LOCKS = 1_200_000  # with pools or paths, where a simulation costs more and the order matters more
_BRIEF_LOOKS = 5_000
MOST_SIMULATIONS = 1_024
MOST_TASKS = 5_000  # beyond this, LOOKS would not cover two simulations


class Found(NamedTuple):
    search: Search
    shifts: dict[int, float]  # by `n`: added to a task's chain, they sort the tasks into the order found
    patience: int = PATIENCE  # the `Tally.patience` with which dispatch keeps to this order


def obstacle(plan: Plan) -> str | None:
    """Why there is nothing to search for, if so."""
    if plan.policy != "remaining_chain":
        return "Only the policy remaining_chain is searched."
    if plan.ledger.cycle:
        return "The draft has a cycle."
    if plan.ledger.sizing.basis != "estimate_seconds":
        return "The plan has no estimates, and no durations are known for its kinds."
    if not (plan.max_running or plan.pools or plan.has_paths):
        return "The plan has no max_running, pool or path, so the order does not change when it ends."
    if plan.ledger.size - plan.count("succeeded", "skipped") - plan.ledger.failures_allowed > MOST_TASKS:
        return f"More than {MOST_TASKS:,} tasks are left, which is too many to search."
    return None


def model_for(board: Board) -> Model:
    """What was spent of a rate is left out: it says how busy other plans are just now, and not which order is best."""
    plan, world = board.plan, board.world
    timed = {name: each._replace(spent=()) for name, each in timings(world, plan.pools).items()}
    return model_of(board.tasks, board.down, world.capacities(plan.pools), plan.max_running, plan.ledger.sizing, timed)


def search(model: Model, revision: int, noise: Callable[[], float]) -> Found:
    """`revision` is the plan's, and `noise` gives seeded numbers between 0 and 1."""
    return _search(model, revision, noise, LOOKS_WITH_LOCKS if model.takes else LOOKS)[0]


def search_briefly(model: Model, revision: int, noise: Callable[[], float]) -> Found | None:
    """What `search` finds, if that takes no more than a few milliseconds."""
    if len(model.tasks) > _BRIEF_LOOKS / 10:
        return None
    found, complete = _search(model, revision, noise, _BRIEF_LOOKS)
    return found if complete else None


def _search(model: Model, revision: int, noise: Callable[[], float], looks: int) -> tuple[Found, bool]:
    """Also returns whether the budget sufficed."""
    seconds = [size_of(task.terms, model.sizing) for task in model.sources]
    orders = busy = _Orders(model, seconds, limits.TASKS, looks)  # a patience that never runs out
    busy.run(noise)
    found = Search(busy.plain, busy.best, busy.count, revision)
    complete = busy.meter.left >= 0
    if busy.count and model.takes:
        usual, idling = _Orders(model, seconds, PATIENCE, looks), _Orders(model, seconds, 0, looks // 2)
        with suppress(OverBudget):  # time the plain order and the one found again, as dispatch would run them
            usual.start()
            usual.forward(busy.keys)
        idling.run(noise)
        orders = idling if idling.count and idling.best < usual.best else usual
        found = Search(usual.plain, orders.best, busy.count + usual.count + idling.count, revision)
        complete &= min(usual.meter.left, idling.meter.left) >= 0
    if found.saving <= found.plain_seconds * 1e-6:
        return Found(replace(found, best_seconds=found.plain_seconds), {}), complete
    # The k-th task of the order is ranked as if it had the k-th longest chain, so tasks added later fall in between.
    weights = sorted((task.measures.weight for task in model.sources), reverse=True)
    apart = max(weights[0], 1) * 1e-10
    positions = zip(model.sources, positions_by(orders.keys), strict=True)
    shifts = {task.n: weights[at] - at * apart - task.measures.weight for task, at in positions}
    return Found(found, shifts, min(orders.patience, PATIENCE)), complete


def adopt(board: Board, found: Found) -> None:
    board.open()
    board.plan.ledger.search = found.search
    for task in board.everything():
        board.set_measures(task, replace(task.measures, score=found.shifts.get(task.n, 0)))
        if task.tally.patience != found.patience and board.claims(task).takes:
            board.record(task, patience=found.patience)


def describe(plan: Plan) -> str | None:
    found = plan.ledger.search
    if found is None or not found.saving:
        return None
    edited = "" if found.revision == plan.revision else ", before later edits"
    return (
        f"A search changed the order, which should save {wording.duration(found.saving)} of "
        f"{wording.duration(found.plain_seconds)} ({found.saving / found.plain_seconds:.1%}){edited}."
    )


class _Orders:
    """Keeps the best list tried so far, as one sort key a task."""

    def __init__(self, model: Model, seconds: list[float], patience: int, looks: int) -> None:
        self.model, self.seconds, self.patience = model.with_patience(patience), seconds, patience
        self.mirror = self.model.mirrored()
        self.priorities = [-task.measures.priority for task in model.sources]
        self.meter = Meter(looks)
        self.chains = chains(model, seconds)
        self.bound = least(model, seconds)
        if not model.timings and all(float(length).is_integer() for length in seconds):  # then any finish is whole too
            self.bound = -(-round(self.bound, 6) // 1)
        self.keys: Sequence[float] = []
        self.plain = self.best = 0.0
        self.count = 0

    def _simulate(self, model: Model, keys: Sequence[object]) -> list[float]:
        self.meter.left -= len(keys)
        if self.count >= MOST_SIMULATIONS or (self.count and self.best <= self.bound * (1 + 1e-9)):
            raise OverBudget
        ends = simulate(model, positions_by(keys), self.seconds, self.meter)
        self.count += 1
        return ends

    def forward(self, keys: Sequence[float]) -> list[float]:
        """A task's priority outranks any list."""
        ends = self._simulate(self.model, list(zip(self.priorities, keys, strict=True)))
        if (length := max(ends, default=0)) < self.best or self.count == 1:
            self.best, self.keys = length, keys
        return ends

    def improve(self, ends: list[float]) -> tuple[float, Sequence[float]]:
        """Schedule backwards from the end, latest first, and then forwards in the order that this gives."""
        keys = [-end for end in self._simulate(self.mirror, [-end for end in ends])]
        ends[:] = self.forward(keys)
        return max(ends), keys

    def start(self) -> list[float]:
        """Try the plain order, longest chain first."""
        ends = self.forward(
            positions_by([(-task.measures.weight, -task.measures.follows) for task in self.model.sources])
        )
        self.plain = self.best
        return ends

    def run(self, noise: Callable[[], float]) -> None:
        with suppress(OverBudget):
            self._try_lists(noise)

    def _try_lists(self, noise: Callable[[], float]) -> None:
        tried = [self.start(), *map(self.forward, self._lists())]
        kept: list[tuple[float, Sequence[float]]] = []
        for ends in sorted(tried, key=max)[:3]:
            kept += [self.improve(ends), self.improve(ends)]
        typical = sum(self.seconds) / len(self.seconds)
        while True:
            kept = sorted(kept, key=lambda entry: entry[0])[:6]
            base, reach = kept[int(noise() ** 2 * len(kept))][1], typical * 4 * noise()
            ends = self.forward([key + reach * (noise() - 0.5) for key in base])
            kept.insert(0, self.improve(ends))

    def _lists(self) -> Iterator[list[float]]:
        model, seconds = self.model, self.seconds
        for own in (0.5, 1.0):  # less weight on a task's own length favours those that free others soon
            yield [own * length - chain for chain, length in zip(self.chains, seconds, strict=True)]
        # All the work downstream, each task's shared out among its prerequisites.
        work = list(seconds)
        for n in reversed(model.order):
            work[n] += sum(work[dependent] / len(model.up[dependent]) for dependent in model.down[n])
        yield [-amount for amount in work]
        if load := loads(model, seconds):
            top = max(load.values()) or 1
            strain = [sum(share * load[name] / top for name, share in exclusive(model, task)) for task in model.tasks]
            yield [-c for c in chains(model, [length * (1 + s) for length, s in zip(seconds, strain, strict=True)])]
