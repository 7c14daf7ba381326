"""Moves the plan's branch while no run serves the plan, with the check and setup of the run that last did."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from typing import Any

from longpole.client import Client, Refused
from longpole.work import attempt as attempts
from longpole.work import context as contexts
from longpole.work import environment, folders, git
from longpole.work.agents import handover
from longpole.work.context import Context
from longpole.work.delivery import Failed
from longpole.work.following import Follower
from longpole.work.git import MergeConflict
from longpole.work.names import Names
from longpole.work.options import Halt, Options
from longpole.work.service import Service
from longpole.work.steps import Steps

Say = Callable[[str], None]
_NEXT_RUN = "The next run gives it back to the agent, with its work."


@contextmanager
def opened(client: Client, names: Names, cwd: Path, options: Options, say: Say) -> Iterator[tuple[Context, Follower]]:
    with (
        environment.for_commands(client, names.plan) as env,
        contexts.opened(Service(client, options, say), names, env, git.find(cwd, env)) as context,
    ):
        assert context.follower
        yield context, context.follower


def follow(client: Client, plan: Mapping[str, Any], say: Say) -> None:
    """Revert what was skipped and merge what was named. Raises Halt if that takes a person."""
    names = Names.of(plan)
    if not (last := contexts.last_run(names, client.url)) or folders.is_served(names):
        return
    if git.git_in(last[0]).commit(f"refs/heads/{names.branch}"):
        with opened(client, names, *last, say) as (_, follower):
            if follower.branch.tip(Event()) != follower.follow(Event()):
                say(f"{names.branch} now agrees with the plan.")


def merge_accepted(client: Client, plan: Mapping[str, Any], task: Mapping[str, Any], say: Say) -> str:
    """Returns what came of it. Raises Halt if the work no longer merges or passes the check."""
    names, name = Names.of(plan), task["id"]
    if folders.is_served(names):
        return "The run that is going will merge it."
    attempt, last = attempts.of_task(names, name).get(task["attempts_total"]), contexts.last_run(names, client.url)
    if not (attempt and attempt.state.checkout and last and attempt.state.base and not attempt.state.in_place):
        return "The next run will finish it. Its attempt had no worktree on this machine."
    with opened(client, names, *last, say) as (context, follower):
        branch, own = follower.branch, context.checks.folders
        assert own
        list(branch.prepare())
        tip, attempt.job = follower.follow(Event()), attempt.job | {"notes": task["notes"]}
        attempt.variables = handover.variables(attempt.job, own.run, slot=0)  # its own files stay as they are
        attempt.note(home=branch.home)
        say(f"Checking and merging {name}. The log is {attempt.log}" if context.options.check else f"Merging {name}.")
        try:
            with own.worktree(name) as tree:
                if not Steps(context, attempt, tree, task["attempts"][::-1]).merge_accepted(
                    branch.unmerged(name, tip), tip
                ):
                    return f"Its branch is gone or has been merged. {_NEXT_RUN}"
        except (MergeConflict, Failed) as error:
            cause = f"It conflicts with {branch.name} in {error}." if isinstance(error, MergeConflict) else error
            raise Halt(f"{name} is accepted, but was not merged. {cause}\n{_NEXT_RUN}") from None
        try:
            client.done_elsewhere(names.plan, name, attempt.state.evidence(), output=attempt.state.output)
        except Refused as refusal:
            if refusal.status != 409:  # otherwise a run took the task meanwhile, and finds it merged
                raise
        else:
            if attempt.state.follow_ups:  # only a leased outcome can carry them
                client.change(names.plan, add_tasks=attempt.state.added_tasks())
        return f"It is merged into {branch.name}."
