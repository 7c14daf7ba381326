"""Counters of this process. No label names a plan, a task or an agent."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import get_args

from prometheus_client import Counter, Gauge, Histogram, Metric
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily

from longpole.core.model import Actor, Attempt, Ending, Plan, Task
from longpole.core.state.board import AttemptKey, Board, Delta

WORKSPACES, _OTHERS = 100, "(others)"  # this many get a label of their own, and the rest share one
_BUCKETS = (0.1, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3_600.0, 14_400.0)

TRANSACTIONS = Counter("longpole_transactions", "Commits. Many calls can share one.")
ROUNDS = Counter("longpole_rounds", "Recorded dispatch decisions.")
DISPATCHED = Counter("longpole_tasks_dispatched", "Tasks handed out.")
EXPIRED = Counter("longpole_leases_expired", "Leases that ran out.")
WAITING = Gauge("longpole_waiting_dispatches", "Long polls that found no work and are waiting.")
REQUESTS = Histogram(
    "longpole_request_seconds",
    "Time to answer a request, long polls and streams included.",
    ["method", "route", "status"],
    buckets=(0.002, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10, 60),
)


class _Spread:
    """A histogram's counts. The library's own would cost a dispatch several times as much."""

    def __init__(self) -> None:
        self.counts, self.sum = [0] * (len(_BUCKETS) + 1), 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(_BUCKETS, seconds)] += 1
        self.sum += seconds


@dataclass(slots=True)
class _Work:
    """Of one workspace. Delegated attempts count only for what they spent."""

    waits: _Spread = field(default_factory=_Spread)
    durations: _Spread = field(default_factory=_Spread)
    endings: dict[str, int] = field(default_factory=lambda: dict.fromkeys(get_args(Ending), 0))
    tokens: int = 0
    cost: float = 0


_work: defaultdict[str, _Work] = defaultdict(_Work)


def ready_since(task: Task, plan: Plan) -> float:
    """Time in a paused plan does not count. For tasks stored without `ready_at`, its creation stands in."""
    return max(task.tally.ready_at, plan.ledger.resumed_at) or plan.created_at.timestamp()


def count(changes: Sequence[Delta]) -> None:
    """Call after each commit, while the boards still have their ended attempts."""
    if changes:
        TRANSACTIONS.inc()
        ROUNDS.inc(sum(len(each.rounds) for each in changes))
        DISPATCHED.inc(sum(len(record.picks) for each in changes for record in each.rounds))
    earliest: dict[Board, dict[AttemptKey, Attempt | None]] = {}
    for each in reversed(changes):
        if each.attempts and not each.creates:  # a snapshot's attempts were made elsewhere
            earliest.setdefault(each.board, {}).update(each.attempts)
    for board, attempts in earliest.items():
        name = board.plan.workspace
        work = _work[name if name in _work or len(_work) < WORKSPACES else _OTHERS]
        for key, before in attempts.items():
            if after := board.attempt(*key):
                _count_attempt(work, board, before, after)


def _count_attempt(work: _Work, board: Board, before: Attempt | None, after: Attempt) -> None:
    ran = after.parent is None and after.ending != "done_elsewhere"
    if ran and not before:
        work.waits.add(max(after.started_at.timestamp() - ready_since(board.tasks[after.task], board.plan), 0))
    if not (after.ending and after.ended_at):
        return
    counted = before if before and before.ending else None  # a late report can still bring tokens, or a success
    work.tokens += max((after.tokens or 0) - ((counted and counted.tokens) or 0), 0)
    work.cost += (after.cost or 0) - ((counted and counted.cost) or 0)
    if after.parent is None and not counted:
        work.endings[after.ending] += 1
        if ran:
            work.durations.add((after.ended_at - after.started_at).total_seconds())
    if after.ending == "expired" and not counted:
        EXPIRED.inc()


def by_workspace(actor: Actor) -> list[Metric]:
    def histogram(name: str, about: str) -> HistogramMetricFamily:
        return HistogramMetricFamily(f"longpole_attempt_{name}_seconds", about, labels=["workspace"])

    waits = histogram("wait", "From when a task could have started until it did.")
    durations = histogram("duration", "From the start of an attempt to its end.")
    endings = CounterMetricFamily("longpole_attempts", "Attempts that have ended.", labels=["workspace", "ending"])
    tokens = CounterMetricFamily("longpole_tokens", "Tokens of ended attempts.", labels=["workspace"])
    cost = CounterMetricFamily("longpole_cost_dollars", "Cost of ended attempts.", labels=["workspace"])
    for name, work in _work.items():
        if actor.sees(name):
            for family, spread in ((waits, work.waits), (durations, work.durations)):
                buckets = zip(map(str, (*_BUCKETS, "+Inf")), accumulate(spread.counts), strict=True)
                family.add_metric([name], list(buckets), spread.sum)
            for ending, number in work.endings.items():
                endings.add_metric([name, ending], number)
            tokens.add_metric([name], work.tokens)
            cost.add_metric([name], work.cost)
    return [waits, durations, endings, tokens, cost]
