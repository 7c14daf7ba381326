"""Who may do what. Only an admin gets past a gate, whatever the route."""

from collections.abc import Collection

from longpole.core.board import Board, Loading
from longpole.core.model import STATUSES, Actor, Role, Task, Terms
from longpole.core.problems import Problem

_UNMET = frozenset(STATUSES) - {"succeeded"}


def require(actor: Actor | None, role: Role, action: str) -> None:
    if actor is not None and not actor.may(role):
        detail = f"{action} needs the role {role}, and this token's role is {actor.role}. Ask someone who has it."
        raise Problem("forbidden", detail)


def guard(board: Board, tasks: Collection[Task], action: str) -> Loading[None]:
    """Refuse to let work around these tasks if one awaits approval, or waits for one that does."""
    if not board.plan.ledger.has_gates or board.actor is None or board.actor.may("admin"):
        return
    start = [task.n for task in tasks if task.status != "succeeded"]
    above = yield from board.reach(start, _UNMET, up=True)
    for n in sorted(above.union(start)):
        task = board.tasks[n]
        if task.gated and task.status != "succeeded":
            require(board.actor, "admin", f"{action} would get past the approval of {task.id}, so it")


def guard_terms(actor: Actor | None, task_id: str, old: Terms, new: Terms) -> None:
    """Refuse terms that drop an approval or use less of a pool."""
    if old.needs_approval and not new.needs_approval:
        require(actor, "admin", f"Dropping the approval of {task_id}")
    if any(new.uses.get(pool, 0) < n for pool, n in old.uses.items()):
        require(actor, "admin", f"Lowering what {task_id} uses of a pool")


def withdraw_approval(board: Board, task: Task) -> None:
    """After anyone but an admin changes a task, what was approved is no longer what would run."""
    if task.tally.approved and board.actor is not None and not board.actor.may("admin"):
        task.tally.approved = False
        board.changed[task.n] = task
