"""What the user is told when a run ends or has to wait."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Any

from longpole.client import Refused, Unreachable
from longpole.console import summaries
from longpole.console.commands import for_reason, of_action, on
from longpole.core.wording import clip, count, last_line, listing
from longpole.work import attempt as attempts
from longpole.work.checks import HERE
from longpole.work.context import Context
from longpole.work.options import Halt
from longpole.work.queue import CheckFailure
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


def failing_at_start(failure: CheckFailure) -> str:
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
    checks, plan = context.checks, context.service.plan(stopped)
    tip = context.follower.follow(stopped) if context.follower else HERE
    if plan["state"] != "succeeded":
        return plan
    if checks.checkout:
        checks.checkout.require_others_work(stopped)
    # A check that needs a task says nothing of the whole, unless the last task put it off.
    last = next(attempts.newest_first(context.names), None)
    if (checks.need_no_task or (last and last.state.check == "put off")) and (
        failure := checks.on_result(tip, stopped)
    ):
        where = f"on {context.branch.name}" if context.branch else "here"
        remedy = on(context.service.options.url, "add", [plan["id"], "Make the check pass"])
        raise Halt(
            f"No task is left, but the check fails {where}, so the plan is not done.\n{failure.error}\n"
            f"Reopen the task that should pass it, or add one, and run this again: {remedy}"
        )
    return plan


def time_spent(service: Service) -> list[str]:
    """The start of the plan's report. The run's result does not depend on it, so a failure leaves it out."""
    try:
        lines = list(summaries.account(service.client.account(service.options.plan)))
    except (Refused, Unreachable):
        return []
    return [*lines, f"  In full: {on(service.options.url, 'report', [service.options.plan])}"]


def result(context: Context, unchanged: list[str], *, whole: bool) -> Iterator[str]:
    """`whole` says that the plan is done."""
    if unchanged:
        yield f"{count(len(unchanged), 'task')} succeeded without changing a file: {listing(unchanged)}."
    accepted = (each for each in attempts.newest_first(context.names) if each.state.succeeded)
    for task, files in sorted({each.job["id"]: each.state.changed_tests for each in list(accepted)[::-1]}.items()):
        if files:
            yield f"{task} was accepted with changed tests: {listing(files)}."
    if not (branch := context.branch):
        yield from [f"The result is in {Path.cwd()}."] if whole else []
        return
    users = branch.started_from() or "HEAD"
    moved, ahead = map(int, branch.git("rev-list", "--count", "--left-right", f"{users}...{branch.ref}").split())
    if not (whole or ahead):
        return
    name = shlex.quote(f"{branch.remote}/{branch.name}" if branch.remote else branch.name)
    theirs, land = users.removeprefix("refs/heads/"), on(context.options.url, "land", [context.names.plan])
    what = "The result" if whole else "The work accepted so far"
    yield f"{what} is on the branch {branch.name}{f' of {branch.remote}' if branch.remote else ''}."
    if moved:
        yield f"{theirs} has moved by {count(moved, 'commit')} meanwhile. Landing checks the two together."
    else:
        yield f"{theirs} has not moved, so `git merge {name}` would do too."
    yield f"  Review it: git log -p {shlex.quote(theirs)}..{name}"
    yield f"  Land it:   {land}"
