"""A running attempt hands part of its work to another agent, and waits for it."""

from collections.abc import Mapping
from typing import Any

from longpole.core import limits
from longpole.core.editing import steps
from longpole.core.execution import attempts
from longpole.core.model import Agent, Attempt, Task, Terms
from longpole.core.problems import Problem
from longpole.core.scheduling import rules
from longpole.core.state.board import Board
from longpole.core.state.holdings import NOTHING, POOL, claims_of, subject

# A child is no part of the graph and is never retried.
_NOT_FOR_CHILDREN = (
    "depends_on",
    "needed_by",
    "status",
    "milestone",
    "needs_approval",
    "retries",
    "allow_failure",
    "timeout_seconds",
)


def _refusal(detail: str) -> Problem:
    return Problem("cannot_delegate", detail)


def delegate(
    board: Board, lease: str, task_id: str, fields: Mapping[str, Any], agent_name: str | None
) -> tuple[Task, Attempt]:
    """Start a child attempt at once, or refuse: a child that waited could deadlock with its parent."""
    if unfit := [name for name in _NOT_FOR_CHILDREN if fields.get(name)]:
        raise Problem("invalid", f"A delegated task cannot have `{unfit[0]}`. Add a task to the plan instead.")
    board.open()
    task, parent = attempts.find(board, lease, task_id)
    if parent.ending is not None:
        raise attempts.stale(task, parent)
    chain = board.live[task.n]
    if chain[-1] is not parent:
        raise _refusal("This attempt has a child already. Report that one first.")
    if len(chain) > limits.DELEGATION_DEPTH:
        raise _refusal(f"Delegation goes at most {limits.DELEGATION_DEPTH} deep. Do this work yourself.")
    if why := task.why_stop(chain[0], board.now):
        raise _refusal(f"Stop working on {task.id} and report: {why}.")
    if "budget_exhausted" in board.plan.stops(0):
        raise _refusal("The plan's token budget is spent. Finish alone, or release the task.")

    given = steps.given_terms(fields)
    terms = steps.terms_of(given, {"lease_seconds": parent.lease_seconds})
    name = agent_name or terms.assignee
    if not rules.eligible(terms, board.world.agents.get(name or "", Agent(name))):
        raise _refusal(f"{name or 'An unnamed agent'} does not meet the task's `requires` or `assignee`.")
    steps.note_needs(board, terms)
    takes = _extra_claims(board, task, chain, terms)

    delegated = {
        "id": fields.get("id") or f"{task.id}.{task.tally.serial + 1}",
        "title": fields.get("title") or "",
        "takes": dict(takes),
    }
    why = f"Delegated by {parent.agent or task.id}."
    child = attempts.begin(board, task, name, terms.lease_seconds, why, parent=parent.serial, delegated=delegated)
    board.world.spend(takes, board.plan.workspace)
    attempts.renew(board, task, parent)
    board.emit("delegation.started", task, {"agent": name, "by": parent.agent, "depth": len(chain)})
    return task, child


def _extra_claims(board: Board, task: Task, chain: list[Attempt], terms: Terms) -> list[tuple[str, int]]:
    """What the child needs beyond what it borrows from its ancestors."""
    claims = claims_of(terms, board.plan.workspace)
    if claims is NOTHING:
        return []
    borrowed = dict(board.claims(task).takes)
    for link in chain[1:]:
        for name, units in (link.delegated or {})["takes"].items():
            borrowed[name] = borrowed.get(name, 0) + units
    held = board.world.held
    borrowed = {name: units for name, units in borrowed.items() if name not in held.spent}  # spent units cannot be lent
    in_use = {name: held.units.get(name, 0) - borrowed.get(name, 0) for name in claims.names}
    for holdback in rules.collisions(claims, in_use, held.capacity):
        what = "the pool" if holdback.name.startswith(POOL) else "the path"
        detail = f"The child cannot have {what} {subject(holdback.name)!r} now. Try later, or do the work yourself."
        raise _refusal(detail)
    return [(name, extra) for name, units in claims.takes if (extra := units - borrowed.get(name, 0)) > 0]
