"""Moves the plan's branch while no run serves the plan, with the check and setup of the run that last did."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from typing import Any

from longpole.client import Client, Refused
from longpole.work import records
from longpole.work.attempt import context as contexts
from longpole.work.attempt import environment, handover
from longpole.work.attempt.checks import Subject
from longpole.work.attempt.context import Context, Repository
from longpole.work.attempt.delivery import Failed, add_evidence
from longpole.work.attempt.in_worktree import Work
from longpole.work.attempt.state import Attempt
from longpole.work.git import clone, folders
from longpole.work.git.branch import Branch
from longpole.work.git.merging import Conflict
from longpole.work.options import Halt, Options
from longpole.work.places import Places
from longpole.work.records import Settings
from longpole.work.service import Service

Say = Callable[[str], None]
_NEXT_RUN = "The next `longpole work` gives it back to the agent, with its work."


def follow(client: Client, plan: Mapping[str, Any], say: Say) -> None:
    """Revert what was skipped and merge what was done by hand. Raises Halt if that takes a person."""
    where = Places.of(plan)
    settings = next(filter(None, (record.facts.settings for record in records.newest_first(where))), None)
    if not settings or folders.is_served(where.folder):
        return
    if clone.git_in(Path(settings.cwd)).commit(f"refs/heads/{where.branch}"):
        with _opened(client, where, settings, say) as (_, repository):
            before = repository.branch.tip(Event())
            if repository.follower.follow(Event()) != before:
                say(f"{where.branch} now agrees with the plan.")


def merge_accepted(client: Client, plan: Mapping[str, Any], task: Mapping[str, Any], say: Say) -> str:
    """Returns what came of it. Raises Halt if the work no longer merges or passes the check."""
    where, name = Places.of(plan), task["id"]
    if folders.is_served(where.folder):
        return "The running `longpole work` will merge it."
    record = records.of_task(where, name).get(task["attempts_total"])
    if not record or not (settings := record.facts.settings):
        return "The next `longpole work` will merge it. Its attempt did not run on this machine."
    with _opened(client, where, settings, say) as (context, repository), repository.folders.worktree(name) as tree:
        branch, job = repository.branch, record.job | {"notes": task["notes"]}
        list(branch.prepare())
        attempt, tip = Attempt(job, record.folder, slot=0), repository.follower.follow(Event())
        variables = handover.variables(Attempt(job, repository.folders.run, slot=0))  # its own files stay as they are
        work = Work(context, repository, Subject(attempt, variables, tree), tree, task["attempts"][::-1])
        if not work.is_accepted(kept := branch.unmerged(name, tip)):
            return f"Its branch is gone or has been merged. {_NEXT_RUN}"
        say(f"Checking and merging {name}. The log is {record.log}" if settings.check else f"Merging {name}.")
        add_evidence(attempt, home=branch.home)
        try:
            work.merge_accepted(kept)
        except (Conflict, Failed) as error:
            cause = f"It conflicts with {branch.name} in {error}." if isinstance(error, Conflict) else error
            raise Halt(f"{name} is accepted, but was not merged. {cause}\n{_NEXT_RUN}") from None
        try:
            client.done_elsewhere(where.plan, name, attempt.evidence, output=attempt.output)
        except Refused as refusal:
            if refusal.status != 409:  # otherwise a run took the task meanwhile, and finds it merged
                raise
        return f"It is merged into {branch.name}."


@contextmanager
def _opened(client: Client, where: Places, settings: Settings, say: Say) -> Iterator[tuple[Context, Repository]]:
    options = Options(
        where.plan,
        client.url,
        check=settings.check,
        setup=settings.setup,
        timeout=settings.timeout,
        remote=settings.remote,
        wait=False,
    )
    with environment.for_commands(client, where.plan) as env:
        branch = Branch(clone.find(Path(settings.cwd), env), where, settings.remote, say)
        with contexts.opened(Service(client, options, say), where, env, branch) as context:
            assert context.repository
            yield context, context.repository
