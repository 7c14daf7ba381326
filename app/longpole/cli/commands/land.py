"""`longpole land`."""

from collections import defaultdict
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from longpole.cli import links, output
from longpole.cli.commands import attempts, sync
from longpole.cli.output import PlanId, Url
from longpole.client import DEFAULT_URL, Client, Refused
from longpole.console import commands
from longpole.core.wording import count

if TYPE_CHECKING:
    from longpole.work.landing import Landing
    from longpole.work.names import Names
    from longpole.work.options import Options

_FIRST = 1_000_000_000  # the highest priority


def land(
    plan: PlanId,
    onto: Annotated[str | None, typer.Option(metavar="REF", help="Default: the branch that it started from.")] = None,
    branch: Annotated[
        str | None, typer.Option(metavar="NAME", help="Leave the result on this branch, for a pull request.")
    ] = None,
    split: Annotated[bool, typer.Option("--split", help="Make a branch for each task, with what it needs.")] = False,
    fix: Annotated[bool, typer.Option("--fix", help="Have the agent mend a conflict or a failed check.")] = False,
    check: Annotated[str | None, typer.Option(help="Default: the last run's.")] = None,
    url: Url = DEFAULT_URL,
) -> None:
    """Replay a plan's commits on your branch, check the result, and move that branch forward."""
    from longpole.work import between_runs
    from longpole.work.landing import Blocked, Landing
    from longpole.work.names import Names
    from longpole.work.options import Halt

    client = Client(url)
    view = client.plan(plan)
    with attempts.ending_on_trouble():
        if split and fix:
            raise Halt("Choose one of --split and --fix.")
        cwd, options = _last_run(names := Names.of(view), url, check)
        for may_fix in (fix, False):
            with between_runs.opened(client, names, cwd, options, attempts.tell) as (context, _):
                landing = Landing.of(context, onto)
                try:
                    moved = _split(client, landing, branch) if split else _land(landing, branch, view["title"] or plan)
                    break
                except Blocked as blocked:
                    if not may_fix:
                        again = [
                            *(["--onto", onto] if onto else []),
                            *(["--branch", branch] if branch else []),
                            "--fix",
                        ]
                        advice = f"To have the agent mend that: {commands.on(url, 'land', [plan], again)}"
                        raise Halt(f"{blocked}\nNothing was moved. {advice}") from None
                    trouble = str(blocked)
            _fix(client, landing, trouble, cwd, options)
    if moved and links.of_plan(plan, client):
        sync.sync(Path(plan), url=url)


def _last_run(names: "Names", url: str, check: str | None) -> tuple[Path, "Options"]:
    """Its folder, unless the user is now in another clone, and its options."""
    from longpole.work import context, git
    from longpole.work.options import Halt, Options

    if not ((last := context.last_run(names, url)) or check):
        raise Halt(f"No run of {names.plan} on this machine had worktrees, so its check is not known. Add --check CMD.")
    cwd, options = last or (Path.cwd(), Options(names.plan, url, worktrees=True, wait=False))
    if (here := git.root(Path.cwd())) and not cwd.is_relative_to(here):
        cwd = here / (cwd.relative_to(there) if (there := git.root(cwd)) else ".")
    return cwd, replace(options, check=check or options.check)


def _land(landing: "Landing", branch: str | None, title: str) -> bool:
    """Returns whether the target has the plan's work now."""
    if not branch:
        landing.require_movable()
    result, target, check = landing.replay(), landing.target, landing.context.options.check
    if not landing.landed:
        output.say(f"{target} has all the work of {landing.branch.name} already.")
        return not branch
    attempts.tell(
        f"Checking the result. The log is {landing.context.names.folder / 'log'}" if check else "No check is set."
    )
    landing.check(result)
    if branch:
        landing.leave_on(branch, result)
    else:
        landing.move_target(result)
    commits = count(len(landing.landed), "commit")
    output.say(f"{branch} is {target} with {commits}:" if branch else f"Landed {commits} on {target}:", "green")
    for commit in landing.landed:
        output.say(f"  {commit.message.splitlines()[0] if commit.message else commit.id}")
    if branch:
        output.say("To open a pull request:")
        for line in landing.pull_request(branch, title, landing.landed):
            output.say(f"  {line}")
    return not branch


def _split(client: Client, landing: "Landing", prefix: str | None) -> bool:
    needs = defaultdict(list)
    for edge in client.edges(landing.branch.names.plan):
        needs[edge["task"]].append(edge["depends_on"])
    for line in landing.split(prefix, needs):
        output.say(line)
    return False


def _fix(client: Client, landing: "Landing", trouble: str, cwd: Path, options: "Options") -> None:
    """Add a task that merges the target into the plan's branch, and run the agent until that task has ended."""
    from longpole.work import start
    from longpole.work.options import Halt

    plan, target, task = options.plan, landing.target, f"land-{landing.onto[:7]}-{landing.tip[:7]}"
    if not options.agent:
        raise Halt(f"{trouble}\nThis machine does not know the plan's agent. Run the plan once, then try again.")
    description = (
        f"Your files are the plan's work, merged with what {target} has gained meanwhile. Make the two work together, "
        f"and keep the changes of both.\n\n{trouble}"
    )
    attempts.tell(f"{trouble}\nThe agent gets that as the task {task}.")
    try:
        client.add_task(
            plan,
            id=task,
            title=f"Bring the plan's work together with {target}",
            description=description,
            metadata={"land_onto": landing.onto},
            priority=_FIRST,
            retries=2,
            retry_delay_seconds=0,
        )
    except Refused as refusal:
        if refusal.code != "task_exists":
            raise
    if (view := client.task(plan, task))["status"] == "ready" and not (view["question"] or view["awaiting_approval"]):
        with chdir(cwd):
            if code := start.work(replace(options, jobs=1), links.plan_files, last_task=task):
                raise typer.Exit(code)
    if client.task(plan, task)["status"] != "succeeded":
        show = commands.on(options.url, "show", [plan, task])
        raise Halt(f"{task} has not succeeded, so nothing was moved. See what it needs, then run this again: {show}")
