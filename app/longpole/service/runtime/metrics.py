"""Counters of this process. No label names a plan, a task or an agent."""

from collections.abc import Sequence

from prometheus_client import Counter, Gauge, Histogram

from longpole.core.state.board import Changes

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


def count(changes: Sequence[Changes], waiting: int) -> None:
    """Call after each batch."""
    WAITING.set(waiting)
    if changes:
        TRANSACTIONS.inc()
        ROUNDS.inc(sum(len(each.rounds) for each in changes))
        DISPATCHED.inc(sum(len(record.picks) for each in changes for record in each.rounds))
    for each in changes:
        for key, before in each.attempts.items():
            if before and not before.ending and (after := each.board.ended.get(key)) and after.ending == "expired":
                EXPIRED.inc()
