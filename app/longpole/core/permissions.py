"""Who may do what. Only an admin can approve a task, or let work bypass one that awaits approval."""

from collections.abc import Collection
from hashlib import blake2b
from typing import Literal

from longpole.core import wording
from longpole.core.model import UNMET, Actor, Role, Task, Terms
from longpole.core.problems import Problem
from longpole.core.state.board import Board

Verb = Literal[
    "retry", "skip", "reopen", "reclaim", "approve", "reject", "answer", "accept",
    "freeze", "pause", "resume", "cancel", "set_budget", "set_max_running", "update_plan", "delete_plan",
    "create_plan", "import_plan", "optimize", "add_task", "update_task", "add_edge", "revoke_edge",
    "set_pool", "set_agent",
]  # fmt: skip
# The least role for each thing that a person can do. The routes, MCP and the dashboard all read it here.
ROLE_FOR: dict[Verb, Role] = {
    "retry": "planner",
    "skip": "planner",
    "reopen": "planner",
    "reclaim": "worker",
    "approve": "admin",
    "reject": "admin",
    "answer": "planner",
    "accept": "planner",
    "freeze": "planner",
    "pause": "planner",
    "resume": "planner",
    "cancel": "planner",
    "set_budget": "admin",
    "set_max_running": "planner",
    "update_plan": "planner",
    "delete_plan": "planner",
    "create_plan": "planner",
    "import_plan": "planner",
    "optimize": "planner",
    "add_task": "worker",
    "update_task": "planner",
    "add_edge": "worker",
    "revoke_edge": "planner",
    "set_pool": "admin",
    "set_agent": "planner",
}
_ON_SHARED = ("set_pool", "set_agent")  # all workspaces share pools and agents


def require(actor: Actor | None, role: Role, action: str) -> None:
    if actor is not None and not actor.may(role):
        detail = f"{action} needs the role {role}, and this token's role is {actor.role}. Ask someone who has it."
        raise Problem("forbidden", detail)


def verbs(actor: Actor) -> list[Verb]:
    allowed = (verb for verb, role in ROLE_FOR.items() if actor.may(role))
    return [verb for verb in allowed if actor.workspaces is None or verb not in _ON_SHARED]


def _limited(actor: Actor, rest: str) -> Problem:
    own = actor.workspaces or ()
    return Problem(
        "forbidden", f"This token is limited to the workspace{'s' * (len(own) > 1)} {wording.listing(own)}{rest}"
    )


def require_unlimited(actor: Actor | None, action: str) -> None:
    if actor and actor.workspaces is not None:
        raise _limited(actor, f". {action} concerns all workspaces. Ask someone whose token has no such limit.")


def workspaces(actor: Actor | None, asked: str | None = None) -> tuple[str, ...] | None:
    """Those that a request over many plans covers, or None for all. `asked` is the one that it names."""
    if asked is None:
        return actor.workspaces if actor else None
    if actor and not actor.sees(asked):
        raise _limited(actor, f", so it cannot use {asked!r}.")
    return (asked,)


def usual_workspace(actor: Actor, usual: str) -> str:
    """The workspace of a new plan that names none."""
    if actor.workspaces is None or usual in actor.workspaces:
        return usual
    if len(actor.workspaces) > 1:
        raise Problem("invalid", f"Give the plan a `workspace`. This token has {wording.listing(actor.workspaces)}.")
    return actor.workspaces[0]


def guard_plan(actor: Actor | None, workspace: str | None, priority: int | None) -> None:
    """Refuse to give a plan this workspace or priority. None is for one that stays as it is."""
    workspaces(actor, workspace)
    if actor and actor.max_priority is not None and priority is not None and priority > actor.max_priority:
        raise Problem("forbidden", f"This token may give a plan a priority of at most {actor.max_priority:,}.")


def guard(board: Board, tasks: Collection[Task], action: str) -> None:
    """Refuse to let work bypass these tasks if one awaits approval, or waits for one that does."""
    if not board.plan.ledger.has_gates or board.actor is None or board.actor.may(ROLE_FOR["approve"]):
        return
    start = [task.n for task in tasks if not task.met]
    above = board.reach(start, UNMET, up=True)
    for n in sorted(above.union(start)):
        task = board.tasks[n]
        if task.gated and not task.met:
            require(board.actor, ROLE_FOR["approve"], f"{action} would get past the approval of {task.id}, so it")


def guard_terms(actor: Actor | None, task_id: str, old: Terms, new: Terms) -> None:
    """Refuse terms that drop an approval or use less of a pool."""
    if old.needs_approval and not new.needs_approval:
        require(actor, ROLE_FOR["approve"], f"Dropping the approval of {task_id}")
    if any(new.uses.get(pool, 0) < n for pool, n in old.uses.items()):
        require(actor, ROLE_FOR["set_pool"], f"Lowering what {task_id} uses of a pool")


def withdraw_approval(board: Board, task: Task) -> None:
    """Call when a task has changed: what was seen or approved is no longer what would run. An admin's edit stands."""
    if task.terms.needs_approval:
        board.record(task, edits=task.tally.edits + 1)
    if task.tally.approved and board.actor is not None and not board.actor.may(ROLE_FOR["approve"]):
        board.set_approved(task, False)


def withdraw_for_inputs(board: Board, gaining: Collection[int]) -> None:
    """Call when these tasks have new prerequisites, whose outputs reach them and pass through milestones."""
    found, queue = set(gaining), sorted(gaining)
    for n in queue:  # grows as it goes
        withdraw_approval(board, task := board.tasks[n])
        if task.terms.milestone:
            queue += (fresh := [below for below in board.down[n] if below not in found])
            found.update(fresh)


def withdraw_for_context(board: Board, groups: Collection[str] | None = None) -> None:
    """Call when the text of these groups has changed, or with none the plan's. Their tasks get it as `context`."""
    for task in board.everything() if board.plan.ledger.has_gates else ():
        if task.terms.needs_approval and not task.finished:
            above = task
            while groups and above.terms.group and above.terms.group not in groups:
                above = board.ids[above.terms.group]
            if groups is None or above.terms.group:
                withdraw_approval(board, task)


def digest(board: Board, task: Task) -> str | None:
    """Stands for a task that needs approval, as it is now. It changes with its text, terms or prerequisites."""
    state = f"{board.plan.key} {task.n} {task.tally.edits}"
    return blake2b(state.encode(), digest_size=4).hexdigest() if task.terms.needs_approval else None
