"""Why a ready task is held back, in words, with who is responsible and what would help."""

import json
import shlex
from collections.abc import Sequence
from typing import Any, Literal, NotRequired
from urllib.parse import quote

from typing_extensions import TypedDict

from longpole.core import limits, wording
from longpole.core.board import Board, Loading, Want
from longpole.core.model import Task
from longpole.core.scheduling import ranking, rules
from longpole.core.scheduling.decide import Decision
from longpole.core.scheduling.holdings import AGENT, Holder, subject
from longpole.core.scheduling.rules import Hold, Holdback, Pick, Scene, Stop

ReasonCode = Literal[
    "chosen", "running", "succeeded", "done_elsewhere",
    "waiting_on_dependency", "outranked", "plan_at_capacity", "pool_full", "path_conflict", "agent_busy",
    "backing_off",
    "failed", "skipped", "upstream_failed", "upstream_skipped", "awaiting_approval", "budget_exhausted",
    "plan_not_active", "exceeds_pool", "no_eligible_agent",
    "not_recorded",
]  # fmt: skip


class Reason(TypedDict):
    """`tasks` are the ones responsible. Where some belong to other plans, `plans` gives each one's."""

    code: ReasonCode
    message: str
    tasks: list[str]
    tasks_total: int
    plans: NotRequired[list[str]]
    remedy: NotRequired[str]


def reason(code: ReasonCode, message: str, tasks: Sequence[str] = (), total: int = 0, remedy: str = "") -> Reason:
    found = Reason(code=code, message=message, tasks=wording.shown(tasks), tasks_total=max(total, len(tasks)))
    if remedy:
        found["remedy"] = remedy
    return found


def call(board: Board, method: str, *path: str, body: dict[str, Any] | None = None) -> str:
    """A curl command for whoever is asking."""
    actor = board.actor
    url = "/".join([actor.origin if actor else "", *(quote(part, safe="") for part in path)])
    command = shlex.join(["curl", "-X", method, url, *(["-d", json.dumps(body)] if body else [])])
    return command + (' -H "Authorization: Bearer $LONGPOLE_TOKEN"' if actor and actor.bearer else "")


def task_call(board: Board, task: Task, verb: str) -> str:
    return call(board, "POST", "plans", board.plan.id, "tasks", task.id, verb)


def why(pick: Pick, scene: Scene) -> str:
    text = f"It {ranking.why(pick.task, scene.plan)}."
    return f"{text} It goes to {pick.agent.name} because {pick.why_agent}." if pick.why_agent else text


def of_plan(board: Board, scene: Scene) -> Loading[list[Reason]]:
    """What holds back every task of the plan, once the picks have started."""
    stops = rules.stops(board.plan, scene.running)
    running: list[Task] = []
    if "plan_at_capacity" in stops:
        running = [task for task in board.tasks.values() if task.status == "running"]
        if len(running) < limits.IDS_SHOWN:
            running = yield from board.having("running", limits.IDS_SHOWN)
    return [_stop(board, scene, stop, running) for stop in stops]


def _stop(board: Board, scene: Scene, stop: Stop, running: list[Task]) -> Reason:
    plan = board.plan
    if stop == "plan_not_active":
        verb = {"draft": "freeze", "paused": "resume"}.get(plan.control)
        message = "The plan is a draft." if plan.control == "draft" else f"The plan is {plan.control}."
        return reason(stop, message, remedy=call(board, "POST", "plans", plan.id, verb) if verb else "")
    if stop == "budget_exhausted":
        spent = plan.ledger.tokens
        remedy = call(board, "PATCH", "plans", plan.id, body={"token_budget": min(2 * spent + 1000, limits.EXACT)})
        return reason(stop, f"The plan has spent {spent:,} of its {plan.token_budget:,} tokens.", remedy=remedy)
    if not plan.max_running:
        remedy = call(board, "PATCH", "plans", plan.id, body={"max_running": 1})
        return reason(stop, "The plan's max_running is 0.", remedy=remedy)
    holders = [task.id for task in running] + [pick.task.id for pick in scene.picks[: limits.IDS_SHOWN]]
    message = f"The plan runs at most {plan.max_running:,} at once, taken by {wording.listing(holders, scene.running)}."
    return reason(stop, message, holders, scene.running)


def of_task(board: Board, scene: Scene, task: Task) -> Loading[list[Reason]]:
    """What holds back this task alone. Its holdings must be on the board."""
    grouped: dict[Hold, list[Holdback]] = {}
    for holdback in rules.holdbacks(task, scene):
        grouped.setdefault(holdback.code, []).append(holdback)
    if "no_eligible_agent" in grouped and not board.has_roster:
        yield Want(roster=True)
    return [_held_back(board, scene, task, holdbacks) for holdbacks in grouped.values()]


def _held_back(board: Board, scene: Scene, task: Task, holdbacks: list[Holdback]) -> Reason:
    code, name = holdbacks[0].code, subject(holdbacks[0].name)
    if code == "awaiting_approval":
        return reason(code, "It needs approval.", remedy=task_call(board, task, "approve"))
    if code == "backing_off":
        return reason(code, f"It may start again at {wording.moment(task.due_at or scene.now)}.")
    if code == "no_eligible_agent":
        return _no_agent(board, task)
    capacity = scene.held.capacity.get(holdbacks[0].name, 0)
    if code == "exceeds_pool":
        units = task.terms.uses[name]
        message = f"It needs {units:,} of the pool {name}, whose capacity is {capacity:,}."
        return reason(code, message, remedy=call(board, "PUT", "pools", name, body={"capacity": units}))

    return _in_use(board, scene, code, {holdback.name for holdback in holdbacks})


def all_busy(board: Board, scene: Scene) -> Reason:
    return _in_use(board, scene, "agent_busy", {f"{AGENT}{agent.name}" for agent in scene.ask.agents})


def _in_use(board: Board, scene: Scene, code: Hold, names: set[str]) -> Reason:
    holders, total = _holders(scene, names)
    what = wording.listing(sorted({subject(name) for name in names}))
    own = board.plan.id
    who = wording.listing([h.task if h.plan == own else f"{h.task} of plan {h.plan}" for h in holders], total)
    message = {
        "pool_full": f"The pool {what} has no room for it: taken by {who}.",
        "path_conflict": f"The path {what} is in use by {who}.",
        "agent_busy": f"Every agent that may take it ({what}) is busy{f' with {who}' if who else ''}.",
    }[code]
    found = reason(code, message, [holder.task for holder in holders], total)
    if any(holder.plan != own for holder in holders):
        found["plans"] = [holder.plan for holder in holders[: len(found["tasks"])]]
    return found


def _holders(scene: Scene, names: set[str]) -> tuple[list[Holder], int]:
    held = scene.held
    holders = dict.fromkeys(holder for name in sorted(names) for holder in held.holders.get(name, ()))
    for name in sorted(names):
        holders.update(dict.fromkeys(Holder(scene.plan.id, task.id) for task in scene.takers.get(name, ())))
    return list(holders), len(holders) + sum(held.unnamed.get(name, 0) for name in names)


def _no_agent(board: Board, task: Task) -> Reason:
    terms = task.terms
    needs = [f"the agent {terms.assignee}"] if terms.assignee else []
    needs += [f"an agent with {wording.listing(terms.requires)}"] if terms.requires else []
    message = f"It needs {', '.join(needs)}"
    if able := sorted(name for name, agent in board.agents.items() if rules.eligible(terms, agent)):
        return reason("no_eligible_agent", f"{message}, so it waits for {wording.listing(able)} to ask.")
    name = terms.assignee or "new-agent"
    known = board.agents[name].capabilities if name in board.agents else ()
    remedy = call(board, "PUT", "agents", name, body={"capabilities": sorted({*known, *terms.requires})})
    return reason("no_eligible_agent", f"{message}, and no such agent is asking or registered.", remedy=remedy)


def outranked(winners: Sequence[str], total: int = 0) -> Reason:
    return reason("outranked", f"It is outranked by {wording.listing(winners, total)}.", winners, total)


def of_ready(board: Board, decision: Decision, task: Task, shared: list[Reason]) -> Loading[list[Reason]]:
    """Every reason why a ready task was not picked. `shared` is the result of `of_plan`."""
    found = shared + (yield from of_task(board, decision.scene, task))
    picks = decision.scene.picks
    could_run = not any("remedy" in each or each["code"] in ("no_eligible_agent", "backing_off") for each in found)
    if decision.full and picks and could_run and task.rank > picks[-1].task.rank:
        found.append(outranked([pick.task.id for pick in picks[: limits.IDS_SHOWN]], len(picks)))
    return found or [reason("outranked", "No slot was asked for.")]
