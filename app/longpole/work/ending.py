"""What the user is told when a run ends or has to wait."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from threading import Event
from typing import Any

from longpole.cli import output, remedies
from longpole.core.wording import clip, count, last_line, listing
from longpole.work.attempt.run import Ended
from longpole.work.git.merging import Branch
from longpole.work.service import Service

_SHOWN = 10
_OF_THE_PLAN = ("plan_not_active", "budget_exhausted", "plan_at_capacity")


@dataclass(frozen=True, slots=True)
class Cause:
    message: str
    remedy: str


def causes(service: Service, until: Event) -> list[Cause]:
    """The root causes that someone has to act on. What follows from one shares its remedy, and is left out."""
    found: dict[str, tuple[str, dict[str, Any]]] = {}
    for status in ("failed", "ready", "stranded", "blocked", "skipped"):
        if status == "skipped" and found:  # only a rejection can hold a plan up and strand nothing
            break
        for task in service.explain(until, status=status)["tasks"]:
            for reason in task["reasons"]:
                if "remedy" in reason:
                    found.setdefault(reason["remedy"], (task["id"], reason))
    shown = list(found.items())[:_SHOWN]
    url = service.options.url
    return [Cause(_message(task, reason), remedies.as_command(url, remedy)) for remedy, (task, reason) in shown]


def single_tries(service: Service, until: Event) -> Iterator[Cause]:
    """Points out that failed tasks had no retries, which is the default."""
    plan, params = service.options.plan, {"status": "failed", "page_size": _SHOWN}
    failed = (task["id"] for task in service.insist(until, "GET", "plans", plan, "tasks", params=params)["tasks"])
    if once := [name for name in failed if not service.insist(until, "GET", "plans", plan, "tasks", name)["retries"]]:
        yield Cause(
            f"{listing(once)} had only one try, as `retries` is 0. To have failed tasks tried again from now on:",
            output.command(service.options.url, "import", "FILE", "--id", plan, "--update", "--retries", "2"),
        )


def _message(task: str, reason: dict[str, Any]) -> str:
    message: str = reason["message"].partition(" When chosen:")[0]
    return message if reason["code"] in _OF_THE_PLAN else f"{clip(task, 60)}: {message}"


def quick_failures(tasks: str, last: Ended) -> str:
    return (
        f"{tasks} failed quickly, one after another, as with a rate limit or a lapsed login. They are ready again.\n"
        f"The last one: {last_line(last.error or '')}\n"
        "Fix the cause and run this again. If the tasks themselves are at fault, add --quick-failures 0."
    )


def result(branch: Branch | None, cwd: str, unchanged: list[str]) -> Iterator[str]:
    if unchanged:
        yield f"{count(len(unchanged), 'task')} succeeded without changing a file: {listing(unchanged)}."
    if branch is None:
        yield f"The result is in {cwd}."
        return
    name = shlex.quote(branch.name)
    yield f"The result is on the branch {branch.name}."
    yield f"  Review it: git diff HEAD...{name}"
    yield f"  Take it:   git merge {name}"
