"""`longpole work`."""

from dataclasses import replace
from typing import Annotated

import typer

from longpole.cli import links, project
from longpole.cli.commands import attempts, land
from longpole.cli.output import Notify, Url
from longpole.client import DEFAULT_URL

_USAGE = 2  # exit code
_GIT, _TROUBLE, _WHO = "Working in a repository", "When things go wrong", "Who asks"
_MORE = "More than one agent"


def work(
    plan: Annotated[str, typer.Argument(help="The plan's id.")],
    command: Annotated[list[str], typer.Argument(help="After --: the agent and its arguments. No shell is used.")],
    jobs: Annotated[int, typer.Option("--jobs", "-j", ge=1, le=100, help="Tasks at once.")] = 1,
    check: Annotated[str | None, typer.Option(help="A shell command that must pass for a task to succeed.")] = None,
    wait: Annotated[bool, typer.Option(help="Wait, rather than end, while the plan needs a person.")] = True,
    notify: Notify = None,
    url: Url = DEFAULT_URL,
    worktrees: Annotated[
        bool,
        typer.Option(
            "--worktrees", help="Work apart, and merge into longpole/PLAN. -j implies it.", rich_help_panel=_GIT
        ),
    ] = False,
    in_place: Annotated[
        bool, typer.Option("--in-place", help="Work in this checkout, even with -j.", rich_help_panel=_GIT)
    ] = False,
    setup: Annotated[
        str | None, typer.Option(help="A shell command that prepares each fresh worktree.", rich_help_panel=_GIT)
    ] = None,
    review: Annotated[
        bool, typer.Option("--review", help="Merge work only after `longpole accept`.", rich_help_panel=_GIT)
    ] = False,
    protect: Annotated[
        list[str] | None,
        typer.Option(
            metavar="GLOB",
            help="Files that the check must also pass with as they were. Repeat it for more.",
            show_default="tests and their settings",
            rich_help_panel=_GIT,
        ),
    ] = None,
    no_protect: Annotated[
        bool, typer.Option("--no-protect", help="Let work change tests without review.", rich_help_panel=_GIT)
    ] = False,
    upload: Annotated[bool, typer.Option(help="Store each attempt's diff and log in the service.")] = True,
    reviewer: Annotated[
        str | None,
        typer.Option(metavar="CMD", help="An agent that judges work before the merge.", rich_help_panel=_MORE),
    ] = None,
    strong: Annotated[
        str | None, typer.Option(metavar="CMD", help="An agent for every retry after a failure.", rich_help_panel=_MORE)
    ] = None,
    strong_from: Annotated[
        float | None,
        typer.Option(metavar="N", help="It also takes tasks of at least this complexity.", rich_help_panel=_MORE),
    ] = None,
    remote: Annotated[
        str | None, typer.Option(help="Merge on this git remote, so that many clones can work.", rich_help_panel=_GIT)
    ] = None,
    assume_merged: Annotated[
        bool,
        typer.Option("--assume-merged", help="Take the succeeded tasks' work as present.", rich_help_panel=_GIT),
    ] = False,
    conflict_retries: Annotated[
        int, typer.Option(ge=0, le=40, help="Reruns after a merge conflict that spend no try.", rich_help_panel=_GIT)
    ] = 5,
    timeout: Annotated[
        float | None,
        typer.Option(gt=0, help="Seconds that each setup, agent and check may take.", rich_help_panel=_TROUBLE),
    ] = None,
    silence: Annotated[
        float,
        typer.Option(
            ge=0, help="Seconds with no sign of life that stop an agent; 0 is never.", rich_help_panel=_TROUBLE
        ),
    ] = 1800,
    lease: Annotated[
        float,
        typer.Option(ge=1, le=86_400, help="Seconds with no heartbeat that lose a task.", rich_help_panel=_TROUBLE),
    ] = 60,
    quick_failures: Annotated[
        int,
        typer.Option(
            ge=0, help="So many quick or identical failures stop the run; 0 is never.", rich_help_panel=_TROUBLE
        ),
    ] = 3,
    quick_seconds: Annotated[
        float, typer.Option(ge=0, help="A failure sooner than this is quick.", rich_help_panel=_TROUBLE)
    ] = 15,
    agent: Annotated[
        str | None,
        typer.Option(help="The name to match a task's `assignee`.", show_default="work@HOST", rich_help_panel=_WHO),
    ] = None,
    capabilities: Annotated[
        list[str] | None, typer.Option(help="To match a task's `requires`, separated by commas.", rich_help_panel=_WHO)
    ] = None,
) -> None:
    """Run a command on each task of a plan, until the plan is done.

    longpole work shop -j 4 --check 'pytest -q' -- claude

    Arguments may hold {prompt}, {id}, {title}, {description}, {plan}, {attempt}, {prompt_file}, {task_file}, {result_file} and {result_dir}. With no {prompt}, the prompt goes to standard input.
    """  # noqa: E501 - the help wraps it
    from longpole.core.wording import printable
    from longpole.work import start
    from longpole.work.git import GitError
    from longpole.work.options import Halt, Options, words

    options = Options(
        plan=plan,
        agent=tuple(command),
        strong_from=strong_from,
        protect=tuple(protect or ()),
        no_protect=no_protect,
        upload=upload,
        url=url,
        jobs=jobs,
        worktrees=worktrees,
        in_place=in_place,
        check=check,
        setup=setup,
        remote=remote,
        review=review,
        assume_merged=assume_merged,
        timeout=timeout,
        wait=wait,
        agent_name=agent,
        capabilities=tuple(name.strip() for each in capabilities or () for name in each.split(",") if name.strip()),
        lease=lease,
        conflict_retries=conflict_retries,
        quick_failures=quick_failures,
        quick_seconds=quick_seconds,
        notify=notify,
        silence=silence,
    )
    try:
        options = replace(options, reviewer=words(reviewer), strong=words(strong))
        raise typer.Exit(start.work(start.vet(options), links.plan_files))
    except (Halt, GitError, OSError) as error:
        typer.echo(f"longpole: {printable(str(error))}", err=True)
        raise typer.Exit(_USAGE if isinstance(error, Halt) else start.UNFINISHED) from None


def register(cli: typer.Typer) -> None:
    cli.command(cls=project.Configured)(work)
    cli.command()(land.land)
    attempts.register(cli)
