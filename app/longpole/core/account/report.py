"""The account as users get it: where the time went, and what the attempts add up to."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from heapq import nlargest
from itertools import accumulate
from math import fsum
from statistics import fmean
from typing import NotRequired

from typing_extensions import TypedDict

from longpole.core import wording
from longpole.core.account.chain import Cause, Stretch, chain
from longpole.core.account.rewind import PastAttempt, PlanHistory, wasted
from longpole.core.model import State, Task
from longpole.core.state.board import Board

_LINKS_SHOWN, _HOLDER_CHARACTERS, _ROWS_SHOWN = 40, 100, 20
_NAMED, _WORTH_NAMING = 3, 0.05  # the summary names this many causes besides running, if they have this share
# A cause in words: alone, and with the tasks, pools or paths that it is about.
_WORDS: dict[Cause, tuple[str, str]] = {
    "running": ("running", ""),
    "failed_attempts": ("in failed attempts", "in failed attempts of {tasks}"),
    "no_worker": ("waiting for a worker", ""),
    "outranked": ("giving way to other plans", ""),
    "plan_not_active": ("with the plan not active", ""),
    "budget_exhausted": ("with the token budget spent", ""),
    "plan_at_capacity": ("waiting for a slot under max_running", ""),
    "awaiting_answer": ("waiting for an answer", "waiting for an answer to {tasks}"),
    "awaiting_approval": ("waiting for approval", "waiting for approval of {tasks}"),
    "backing_off": ("backing off between attempts", ""),
    "exceeds_pool": ("waiting for a larger pool", "waiting for a larger pool {names}"),
    "pool_full": ("waiting for a pool", "waiting for the pool {names}"),
    "path_conflict": ("waiting for a path", "waiting for the path {names}"),
    "reserved": ("giving way to a task that goes first", ""),
    "no_eligible_agent": ("waiting for an able agent", "waiting for an agent able to do {tasks}"),
    "agent_busy": ("waiting for a busy agent", ""),
    "waiting_on_dependency": ("waiting for its prerequisites", ""),
    "succeeded": ("done", ""),
    "failed": ("waiting for a retry", "waiting for a retry of {tasks}"),
    "skipped": ("held up by a skipped task", "held up by the skip of {tasks}"),
    "not_recorded": ("not recorded", ""),
}


class Spent(TypedDict):
    """`seconds` add up over attempts that ran side by side. `cost` is in dollars."""

    attempts: int
    seconds: float
    tokens: int
    cost: float


class Parallelism(TypedDict):
    """How many tasks ran at once. `mean` is over the time in which any ran."""

    mean: float
    peak: int


class Durations(TypedDict):
    """The mean seconds of the succeeded tasks of one kind and complexity, without their failed attempts.

    `ratio` is actual over estimated time. It and `estimated_seconds` are of the tasks that have an estimate.
    """

    kind: str | None
    complexity: float | None
    tasks: int
    actual_seconds: float
    estimated_seconds: float | None
    ratio: float | None


def _seconds(attempt: PastAttempt, now: datetime) -> float:
    return ((attempt.ended_at or now) - attempt.started_at).total_seconds()


def _own(attempts: Sequence[PastAttempt]) -> list[PastAttempt]:
    """Those that took a slot. A delegated one runs within its parent's time."""
    return [each for each in attempts if each.parent is None and each.ending != "done_elsewhere"]


def _spent(attempts: Sequence[PastAttempt], now: datetime) -> Spent:
    own = _own(attempts)
    return Spent(
        attempts=len(own),
        seconds=round(fsum(_seconds(each, now) for each in own), 3),
        tokens=sum(each.tokens or 0 for each in attempts),
        cost=round(fsum(each.cost or 0 for each in attempts), 9),
    )


def _wasted(attempts: Sequence[PastAttempt], tasks: Sequence[Task]) -> list[PastAttempt]:
    """The wasted attempts, with those that they delegated."""
    lost = {(each.task, each.number) for each in _own(attempts) if wasted(each, tasks[each.task])}
    return [each for each in attempts if (each.task, each.number) in lost]


def _parallelism(attempts: Sequence[PastAttempt], now: datetime) -> Parallelism:
    own = _own(attempts)
    steps = sorted([(each.started_at, 1) for each in own] + [(each.ended_at or now, -1) for each in own])
    counts = list(accumulate(step for _, step in steps))
    spans = zip(steps, steps[1:], counts, strict=False)
    busy = fsum((later - earlier).total_seconds() for (earlier, _), (later, _), count in spans if count > 0)
    mean = fsum(_seconds(each, now) for each in own) / busy if busy else 0
    return Parallelism(mean=round(mean, 2), peak=max([*counts, sum(not each.ending for each in own)]))


def _durations(attempts: Sequence[PastAttempt], tasks: Sequence[Task], now: datetime) -> list[Durations]:
    """The largest groups first."""
    took: defaultdict[int, float] = defaultdict(float)
    done: defaultdict[tuple[str | None, float | None], list[Task]] = defaultdict(list)
    for attempt in _own(attempts):
        if not wasted(attempt, task := tasks[attempt.task]):
            took[task.n] += _seconds(attempt, now)
            if attempt.ending == "succeeded":
                done[task.terms.kind, task.terms.complexity].append(task)
    rows = []
    for (kind, complexity), group in sorted(done.items(), key=lambda item: -len(item[1])):
        estimates = {task.n: task.terms.estimate_seconds for task in group if task.terms.estimate_seconds}
        rows.append(
            Durations(
                kind=kind,
                complexity=complexity,
                tasks=len(group),
                actual_seconds=round(fmean(took[task.n] for task in group), 3),
                estimated_seconds=round(fmean(estimates.values()), 3) if estimates else None,
                ratio=round(fsum(took[n] for n in estimates) / fsum(estimates.values()), 3) if estimates else None,
            )
        )
    return rows


class ChainLink(TypedDict):
    """A stretch of time with one cause. `task` is null where the plan had no work left, or no record.

    `agent` ran the task. `name` is the pool or path that it waited for, and `held_by` some of the tasks that had it,
    or had the slots or workers. Where some of those belong to other plans, `plans` gives each one's.
    """

    task: str | None
    cause: Cause
    message: str
    started_at: datetime
    seconds: float
    agent: NotRequired[str]
    name: NotRequired[str]
    held_by: list[str]
    plans: NotRequired[list[str]]


class Report(TypedDict):
    """Where the time went, from the plan's creation to its end or to now. `causes` sum to `seconds`.

    `messages` has each cause in words. `chain` is in order of time; of a long one, it has the longest links.
    `failed_share` is the part of all attempts' time that went on failed ones.
    """

    plan: str
    state: State
    summary: str
    seconds: float
    causes: dict[Cause, float]
    messages: dict[Cause, str]
    chain: list[ChainLink]
    chain_total: int
    attempts: int
    work_seconds: float
    tokens: int
    cost: float
    failed: Spent
    failed_share: float
    parallelism: Parallelism
    durations: list[Durations]
    durations_total: int


def report(board: Board, history: PlanHistory) -> Report:
    links, now = chain(board, history), board.now
    by_cause: defaultdict[Cause, list[Stretch]] = defaultdict(list)
    for link in links:
        by_cause[link.cause].append(link)
    lengths = {cause: _total(found) for cause, found in by_cause.items()}
    causes = dict(sorted(lengths.items(), key=lambda item: -item[1]))
    messages = {cause: _words(by_cause[cause]) for cause in causes}
    spent, failed = _spent(history.attempts, now), _spent(_wasted(history.attempts, board.tasks), now)
    durations = _durations(history.attempts, board.tasks, now)
    longest = nlargest(_LINKS_SHOWN, links, key=lambda link: link.seconds)
    return Report(
        plan=board.plan.id,
        state=board.plan.state,
        summary=_summary(_total(links), causes, messages),
        seconds=_total(links),
        causes=causes,
        messages=messages,
        chain=[shown(link, board.plan.id) for link in sorted(longest, key=lambda link: link.start)],
        chain_total=len(links),
        attempts=spent["attempts"],
        work_seconds=spent["seconds"],
        tokens=spent["tokens"],
        cost=spent["cost"],
        failed=failed,
        failed_share=round(failed["seconds"] / (spent["seconds"] or 1), 4),
        parallelism=_parallelism(history.attempts, now),
        durations=sorted(durations[:_ROWS_SHOWN], key=lambda row: (row["kind"] or "", row["complexity"] or 0)),
        durations_total=len(durations),
    )


def _total(links: Sequence[Stretch]) -> float:
    return sum((link.end - link.start for link in links), timedelta()).total_seconds()


def _words(links: Sequence[Stretch], *, with_tasks: bool = True) -> str:
    """For links that have one cause."""
    links = sorted(links, key=lambda link: -link.seconds)
    alone, about = _WORDS.get(links[0].cause, (links[0].cause, ""))
    tasks = [link.task for link in links if link.task and with_tasks]
    named = list(dict.fromkeys(tasks if "{tasks}" in about else (link.name for link in links if link.name)))
    listed = wording.listing(named)
    return about.format(tasks=listed, names=listed) if about and named else alone


def _summary(seconds: float, causes: dict[Cause, float], messages: dict[Cause, str]) -> str:
    if not causes:
        return "No time has passed yet."
    others = [cause for cause, length in causes.items() if cause != "running" and length >= _WORTH_NAMING * seconds]
    named: list[Cause] = ["running"] if "running" in causes else []
    parts = (f"{wording.duration(causes[cause])} {messages[cause]}" for cause in named + others[:_NAMED])
    return f"{wording.duration(seconds)}: {', '.join(parts)}."


def shown(link: Stretch, plan: str) -> ChainLink:
    holders = list(link.holders)[::-1]
    held_by = wording.shown([holder.task for holder in holders], characters=_HOLDER_CHARACTERS)
    labels = [each.task if each.plan == plan else f"{each.task} of plan {each.plan}" for each in holders[:3]]
    labels += ["another workspace"] * link.hidden
    others = " and others" if len(holders) > 3 else ""
    behind = f", behind {', '.join(labels) if others else wording.listing(labels)}{others}" if labels else ""
    message = wording.clip(_words([link], with_tasks=False) + behind, 160)
    shown = ChainLink(
        task=link.task, cause=link.cause, message=message, started_at=link.start, seconds=link.seconds, held_by=held_by
    )
    if link.name and link.cause in ("running", "failed_attempts"):
        shown["agent"] = link.name
    elif link.name:
        shown["name"] = link.name
    if any(holder.plan != plan for holder in holders):
        shown["plans"] = [holder.plan for holder in holders[: len(held_by)]]
    return shown
