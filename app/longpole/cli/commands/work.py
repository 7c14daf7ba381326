"""`longpole work`."""

from typing import Annotated

import typer

from longpole.cli.client import DEFAULT_URL, Url

_USAGE = 2  # exit code
_GIT, _CALM, _WHO = "Working in a repository", "When things go wrong", "Who asks"


def work(
    plan: Annotated[str, typer.Argument(help="The plan's id.")],
    command: Annotated[list[str], typer.Argument(help="After --: the agent and its arguments. No shell is used.")],
    jobs: Annotated[int, typer.Option("--jobs", "-j", ge=1, le=100, help="Tasks at once.")] = 1,
    check: Annotated[str | None, typer.Option(help="A shell command that must pass for a task to succeed.")] = None,
    wait: Annotated[bool, typer.Option(help="Wait while the plan needs an approval, a resume or a budget.")] = True,
    notify: Annotated[
        str | None, typer.Option(help="A shell command to run when a person is needed or the plan ends.")
    ] = None,
    url: Url = DEFAULT_URL,
    worktrees: Annotated[
        bool,
        typer.Option("--worktrees", help="A git worktree an attempt, merged into longpole/PLAN.", rich_help_panel=_GIT),
    ] = False,
    in_place: Annotated[
        bool, typer.Option("--in-place", help="Let several tasks share this checkout.", rich_help_panel=_GIT)
    ] = False,
    setup: Annotated[
        str | None, typer.Option(help="A shell command that prepares each fresh worktree.", rich_help_panel=_GIT)
    ] = None,
    conflict_retries: Annotated[
        int, typer.Option(ge=0, le=40, help="Reruns after a merge conflict.", rich_help_panel=_GIT)
    ] = 5,
    timeout: Annotated[
        float | None, typer.Option(gt=0, help="Seconds that each command may take.", rich_help_panel=_CALM)
    ] = None,
    silence: Annotated[
        float,
        typer.Option(ge=0, help="Seconds with no sign of life that stop an agent; 0 is never.", rich_help_panel=_CALM),
    ] = 1800,
    lease: Annotated[
        float, typer.Option(ge=1, le=86_400, help="Seconds of silence that lose a task.", rich_help_panel=_CALM)
    ] = 60,
    quick_failures: Annotated[
        int, typer.Option(ge=0, help="So many in a row stop the run; 0 never does.", rich_help_panel=_CALM)
    ] = 3,
    quick_seconds: Annotated[
        float, typer.Option(ge=0, help="A failure sooner than this is quick.", rich_help_panel=_CALM)
    ] = 15,
    agent: Annotated[
        str | None, typer.Option(help="The agent's name.", show_default="work@HOST", rich_help_panel=_WHO)
    ] = None,
    capabilities: Annotated[
        list[str] | None, typer.Option(help="What it can do, separated by commas.", rich_help_panel=_WHO)
    ] = None,
) -> None:
    """Run a command on each task of a plan, until the plan is done.

    longpole work shop -j 4 --worktrees --check 'pytest -q' -- claude -p --permission-mode acceptEdits {prompt}

    Arguments may hold {prompt}, {id}, {title}, {description}, {plan}, {attempt}, {prompt_file}, {task_file} and {result_file}. With no {prompt}, the prompt goes to standard input.
    """  # noqa: E501 - the help wraps it
    from longpole.core.wording import printable
    from longpole.work import start
    from longpole.work.git.clone import GitError
    from longpole.work.options import Halt, Options

    options = Options(
        plan=plan,
        command=tuple(command),
        url=url,
        jobs=jobs,
        worktrees=worktrees,
        in_place=in_place,
        check=check,
        setup=setup,
        timeout=timeout,
        wait=wait,
        agent=agent,
        capabilities=tuple(name.strip() for each in capabilities or () for name in each.split(",") if name.strip()),
        lease=lease,
        conflict_retries=conflict_retries,
        quick_failures=quick_failures,
        quick_seconds=quick_seconds,
        notify=notify,
        silence=silence,
    )
    try:
        raise typer.Exit(start.work(start.vet(options)))
    except (Halt, GitError, OSError) as error:
        typer.echo(f"longpole: {printable(str(error))}", err=True)
        raise typer.Exit(_USAGE if isinstance(error, Halt) else start.UNFINISHED) from None


def register(cli: typer.Typer) -> None:
    cli.command()(work)
