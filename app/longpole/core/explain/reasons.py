"""Reasons: why a ready task was picked or held back, who is responsible, and what would help."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NotRequired, cast

from longpole.core import limits, wording
from longpole.core.model import Plan, Stop, Task
from longpole.core.permissions import Verb
from longpole.core.scheduling import ranking, rules
from longpole.core.scheduling.decide import Decision
from longpole.core.scheduling.details import Action, Details, details
from longpole.core.scheduling.rules import RULES, Case, Hold
from longpole.core.scheduling.scene import Pick, Scene
from longpole.core.state.board import Board
from longpole.core.state.holdings import AGENT

ReasonCode = Literal[
    Stop, Hold,
    "chosen", "running", "succeeded", "done_elsewhere", "waiting_on_dependency", "outranked",
    "failed", "skipped", "upstream_failed", "upstream_skipped", "not_recorded", "accepted", "no_worker",
]  # fmt: skip
MEANINGS: dict[tuple[ReasonCode, ...], str] = {
    ("chosen", "running", "succeeded", "done_elsewhere", "failed", "skipped"): "Its own progress or result",
    ("waiting_on_dependency",): "Prerequisites have not succeeded",
    ("upstream_failed", "upstream_skipped"): "It is stranded behind `tasks`",
    ("outranked",): "Better-ranked tasks took the slots",
    ("plan_at_capacity", "pool_full", "path_conflict", "agent_busy"): "Others have what it needs, or go first",
    ("reserved",): "What it needs is free, but kept for a task that goes first",
    ("backing_off",): "It waits out a delay",
    ("awaiting_answer",): "Its last attempt asked a question, or for a review",
    ("awaiting_approval", "budget_exhausted", "plan_not_active"): "A person must let it through",
    ("exceeds_pool",): "It needs more than the pool has",
    ("no_eligible_agent",): "The agent that asks may not take it",
    ("accepted",): "In the inbox: reviewed work waits for a run to merge it",
    ("no_worker",): "Work is ready, and no worker asks for it",
    ("not_recorded",): "For a past time: the record cannot tell",
}
# How a front end writes an action for its user to paste.
Remedy = Callable[[Action], str]


class Reason(Details):
    """`tasks` are the ones responsible. Where some belong to other plans, `plans` gives each one's.

    One that needs someone to act has an `action`, and over HTTP the same as a curl command in `remedy`.
    `whole_plan` marks one that holds for every task. `until` is the end of a back-off or of a lease.
    `question` is the whole of an open question, and `review` says that it asks to accept finished work.
    In the inbox, `no_worker` and `accepted` have a `command` to run in place of an `action`.
    """

    code: ReasonCode
    question: NotRequired[str]
    whole_plan: NotRequired[bool]
    remedy: NotRequired[str]
    command: NotRequired[str]


def _coded(code: ReasonCode, said: Details) -> Reason:
    return cast(Reason, {"code": code, **said})


def reason(code: ReasonCode, message: str, tasks: Sequence[str] = (), action: Action | None = None) -> Reason:
    return _coded(code, details(message, tasks, action=action))


def add_remedies(found: Iterable[Reason], remedy: Remedy | None) -> None:
    """Call before a page is cut to size, since remedies count towards it."""
    for each in found:
        if remedy and "action" in each:
            each["remedy"] = remedy(each["action"])


def why(pick: Pick, scene: Scene) -> str:
    text = f"It {ranking.why(pick.task, scene.plan)}."
    return f"{text} It goes to {pick.agent.name} because {pick.why_agent}." if pick.why_agent else text


def of_rule(code: Stop | Hold, case: Case) -> Reason:
    return _coded(code, RULES[code].say(case))


def of_plan(board: Board, scene: Scene) -> list[Reason]:
    """What holds back every task of the plan, once the picks have started."""
    found = []
    for stop in board.plan.stops(scene.running):
        found.append(of_rule(stop, Case(board, scene)))
        found[-1]["whole_plan"] = True
    return found


def of_task(board: Board, scene: Scene, task: Task) -> list[Reason]:
    """What holds back this task alone."""
    names: dict[Hold, list[str]] = {}
    for holdback in rules.holdbacks(task, scene):
        names.setdefault(holdback.code, []).append(holdback.name)
    return [of_rule(code, Case(board, scene, task, held)) for code, held in names.items()]


def all_busy(board: Board, scene: Scene) -> Reason:
    return of_rule("agent_busy", Case(board, scene, None, [f"{AGENT}{agent.name}" for agent in scene.ask.agents]))


def outranked(winners: Sequence[str], total: int = 0) -> Reason:
    return _coded("outranked", details(f"It is outranked by {wording.listing(winners, total)}.", winners, total))


def of_ready(board: Board, decision: Decision, task: Task, shared: list[Reason]) -> list[Reason]:
    """Every reason why a ready task was not picked. `shared` is the result of `of_plan`."""
    found = shared + of_task(board, decision.scene, task)
    picks = decision.scene.picks
    only_lacks_room = all(each["code"] in rules.CROWDED for each in found)
    if decision.full and picks and only_lacks_room and task.rank > picks[-1].task.rank:
        found.append(outranked([pick.task.id for pick in picks[: limits.IDS_SHOWN]], len(picks)))
    return found or [reason("outranked", "No slot was asked for.")]


def action_on(verb: Verb, board: Board, task: Task) -> Action | None:
    """None in a cancelled plan, which would refuse it."""
    closed = board.plan.control in ("draining", "cancelled")
    return None if closed else Action(verb=verb, plan=board.plan.id, task=task.id)


def of_result(board: Board, task: Task) -> Reason:
    """For a task that is running or has ended."""
    tally = task.tally
    if task.status == "skipped":
        message = f"It was {'rejected' if tally.rejected else 'skipped'}{f': {tally.note}' if tally.note else ''}."
        return reason("skipped", message, action=action_on("approve" if tally.rejected else "retry", board, task))
    attempt = board.current(task)
    if attempt is None and task.status == "failed":  # a snapshot need not have its attempts
        return _failed(board, task, "It failed.")
    if attempt is None or (task.terms.milestone and attempt.ending != "done_elsewhere"):
        passed = task.terms.milestone and not task.unmet
        return reason("succeeded", "This milestone is reached." if passed else "It was done before it was added.")
    if attempt.ending == "done_elsewhere":
        evidence = (attempt.evidence or "").strip('"')
        return reason("done_elsewhere", f"It was done elsewhere: {wording.clip(evidence)}")
    by = f" by {attempt.agent}" if attempt.agent else ""
    if task.status == "running":
        why = task.why_stop(attempt, board.now)
        stopping = f" It is asked to stop: {why}." if why else ""
        found = reason("running", f"It is being run{by}.{stopping}")
        found["last_seen_at"], found["until"] = attempt.seen_at, attempt.expires_at
    elif task.status == "succeeded":
        found = reason("succeeded", f"It was done{by}.")
    else:
        cause = "its lease expired for the third time" if attempt.ending == "expired" else attempt.error
        message = f"Attempt {attempt.number}{by} failed: {wording.last_line(cause or 'no error was given')}."
        found = _failed(board, task, message)
    found["when_chosen"] = attempt.why
    return found


def _failed(board: Board, task: Task, message: str) -> Reason:
    if task.met:
        return reason("failed", f"{message} That is allowed, so the plan goes on.")
    return reason("failed", message, action=action_on("retry", board, task))


def trouble(plan: Plan) -> str:
    """What keeps a plan from finishing, or nothing."""
    counts = {
        "failed": plan.failures,
        "rejected": plan.ledger.rejected,
        "stranded": plan.count("stranded"),
    }
    return ", ".join(f"{wording.count(number, 'task')} {word}" for word, number in counts.items() if number)
