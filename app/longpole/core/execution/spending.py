"""Tokens and dollars. Each attempt counts once, even if its lease has ended: what it spent is spent."""

from longpole.core import limits
from longpole.core.model import Attempt, Task
from longpole.core.state.board import Board


def count_tokens(board: Board, attempt: Attempt, tokens: int | None, *, so_far: bool = False) -> None:
    """A heartbeat's figure is a total `so_far`, and only rises. The first report's replaces it, and stands."""
    if tokens is None or (attempt.tokens is not None and not attempt.tokens_so_far):
        return
    counted, ledger, budget = attempt.tokens or 0, board.plan.ledger, board.plan.token_budget
    tokens = max(tokens, counted) if so_far else tokens
    board.update(attempt, tokens=tokens, tokens_so_far=so_far or None)
    before, ledger.tokens = ledger.tokens, min(max(ledger.tokens + tokens - counted, 0), limits.EXACT)
    if budget is not None and before < budget <= ledger.tokens:
        board.emit("plan.budget_exhausted", None, {"tokens": ledger.tokens, "token_budget": budget})


def count_cost(board: Board, task: Task, attempt: Attempt, cost: float | None) -> None:
    if cost is not None and attempt.cost is None:
        board.update(attempt, cost=cost)
        board.record(task, cost=_sum(task.tally.cost, cost))
        board.plan.ledger.cost = _sum(board.plan.ledger.cost, cost)


def _sum(total: float, cost: float) -> float:
    return round(total + cost, 9)  # so that 0.1 and 0.2 make 0.3
