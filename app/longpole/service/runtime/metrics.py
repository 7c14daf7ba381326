"""Counters of this process. No label names a plan, a task or an agent."""

from prometheus_client import Counter, Gauge, Histogram

from longpole.core.board import Board

TRANSACTIONS = Counter("longpole_transactions", "Transactions on plans. Many rounds can share one.")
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


def count(board: Board) -> None:
    TRANSACTIONS.inc()
    if board.rounds:
        ROUNDS.inc(len(board.rounds))
        DISPATCHED.inc(sum(len(record.picks) for record in board.rounds))
    if expired := sum(attempt.ending == "expired" for attempt in board.ended):
        EXPIRED.inc(expired)
