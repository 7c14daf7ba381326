"""What the user is told when a run ends or has to wait."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Any

from longpole.client import Refused, Unreachable
from longpole.console import account
from longpole.console.commands import command, for_reason, of_action, on
from longpole.core.wording import clip, count, last_line, listing
from longpole.work.attempt.context import Context
from longpole.work.git.queue import Failure
from longpole.work.options import Halt
from longpole.work.service import Service

_SHOWN = 10


@dataclass(frozen=True, slots=True)
class Cause:
    message: str
    commands: list[str]


def causes(service: Service, until: Event) -> list[Cause]:
    """The root causes that someone has to act on. What follows from one shares its remedy, and is left out."""
    url, found = service.options.url, dict[str, tuple[str, Any]]()
    for status in ("failed", "ready", "stranded", "blocked", "skipped"):
        if status == "skipped" and found:  # only a rejection can hold a plan up and strand nothing
            break
        for task in service.explain(until, status=status)["tasks"]:
            for reason in task["reasons"]:
                if "action" in reason:
                    about = "" if reason.get("whole_plan") else f"{clip(task['id'], 60)}: "
                    found.setdefault(of_action(url, reason["action"]), (about + reason["message"], reason))

    def commands(reason: Any) -> list[str]:
        task = reason["action"].get("task")
        return for_reason(url, reason, service.task(until, task)["attempts_total"] if task else None)

    return [Cause(message, commands(reason)) for message, reason in list(found.values())[:_SHOWN]]


def single_tries(service: Service, until: Event) -> Iterator[Cause]:
    """Points out that failed tasks had no retries."""
    failed = [task["id"] for task in service.explain(until, status="failed")["tasks"][:_SHOWN]]
    if once := [name for name in failed if not service.task(until, name)["retries"]]:
        yield Cause(
            f"{listing(once)} had only one try, as `retries` is 0. To allow more:",
            [on(service.options.url, "edit", [service.options.plan, once[0]], ["--retries", "2"])],
        )


def failing_at_start(failure: Failure) -> str:
    cause, _, output = failure.error.partition("\n")
    return " ".join(
        [
            f"The check already fails before any work. {cause}",
            *([f"Its last line: {last_line(output)}."] if output else []),
            failure.advice or "If no task is meant to mend it, stop now.",
        ]
    )


def settled_plan(context: Context, stopped: Event) -> Any:
    """The plan's view, once its branch agrees with it. Raises Halt if it has succeeded and its check fails."""
    repository, plan = context.repository, context.service.plan(stopped)
    tip = repository.follower.follow(stopped) if repository else ""
    if context.checkout and plan["state"] == "succeeded":
        context.checkout.require_others_work(stopped)
    if plan["state"] == "succeeded" and (failure := context.checks.at_end(tip, stopped)):
        where = f"on {repository.branch.name}" if repository else "here"
        remedy = command(context.service.options.url, "add", plan["id"], "Make the check pass")
        raise Halt(
            f"No task is left, but the check fails {where}, so the plan is not done.\n{failure.error}\n"
            f"Reopen the task that should pass it, or add one, and run this again: {remedy}"
        )
    return plan


def time_spent(service: Service) -> list[str]:
    """The start of the plan's report. The run's result does not depend on it, so a failure leaves it out."""
    try:
        lines = list(account.lines(service.client.account(service.options.plan)))
    except (Refused, Unreachable):
        return []
    return [*lines, f"  In full: {on(service.options.url, 'report', [service.options.plan])}"]


def result(context: Context, unchanged: list[str]) -> Iterator[str]:
    if unchanged:
        yield f"{count(len(unchanged), 'task')} succeeded without changing a file: {listing(unchanged)}."
    if not context.repository:
        yield f"The result is in {Path.cwd()}."
        return
    branch = context.repository.branch
    name = shlex.quote(f"{branch.remote}/{branch.name}" if branch.remote else branch.name)
    yield f"The result is on the branch {branch.name}{f' of {branch.remote}' if branch.remote else ''}."
    yield f"  Review it: git diff HEAD...{name}"
    yield f"  Take it:   git merge {name}"


def partial_result(context: Context) -> Iterator[str]:
    if context.repository and (branch := context.repository.branch).git("rev-list", "-1", f"HEAD..{branch.ref}"):
        yield f"The work accepted so far is on the branch {branch.name}."
