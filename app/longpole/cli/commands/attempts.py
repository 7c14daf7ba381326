"""Commands about what `longpole work` made: `accept`, `log`, `diff` and `clean`."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from longpole.cli import output
from longpole.cli.output import Json, PlanId, TaskId, Url
from longpole.client import DEFAULT_URL, Client, path
from longpole.core.wording import count, printable

if TYPE_CHECKING:
    from longpole.work.records import Record

Which = Annotated[int | None, typer.Option("--attempt", metavar="N", help="Default: the latest.")]
_POLL_SECONDS = 0.5


def _complain(error: object) -> None:
    typer.echo(f"longpole: {printable(str(error))}", err=True)


@contextmanager
def _ending_on_trouble() -> Iterator[None]:
    from longpole.work.git.clone import GitError
    from longpole.work.options import Halt

    try:
        yield
    except BrokenPipeError:
        raise
    except (Halt, GitError, OSError) as error:
        _complain(error)
        raise typer.Exit(1) from None


def _tell(text: str) -> None:
    typer.echo(printable(text), err=True)


def accept(
    plan: PlanId, task: TaskId, attempt: output.Attempt = None, url: Url = DEFAULT_URL, json: Json = False
) -> None:
    """Merge work that waits for review, without running the agent again."""
    from longpole.work import between_runs

    client = Client(url)
    client.act(plan, task, "accept", attempt=attempt)
    with _ending_on_trouble():
        view = client.call("GET", path("plans", plan, "tasks", task))
        result = between_runs.merge_accepted(client, client.call("GET", path("plans", plan)), view, _tell)
    output.result(client.task(plan, task), json, f"{task} is accepted. {result}")


def follow(url: str, plan: str) -> None:
    """For commands that settle a task by hand. They have succeeded, whatever becomes of the plan's branch."""
    from longpole.work import places

    if not places.plan_folder(plan).exists():
        return
    from longpole.work import between_runs
    from longpole.work.git.clone import GitError
    from longpole.work.options import Halt

    client = Client(url)
    try:
        between_runs.follow(client, client.call("GET", path("plans", plan)), _tell)
    except (Halt, GitError, OSError) as error:
        _complain(error)


def _records(client: Client, plan: str, task: str) -> tuple[dict[int, "Record"], Any]:
    from longpole.work import records

    view = client.task(plan, task)
    return records.of_task(client.plan(plan), task), view


def _choose(found: dict[int, "Record"], view: Any, number: int | None) -> "Record":
    from longpole.work.options import Halt

    if record := found.get(number or max(found, default=0)):
        return record
    if not (attempts := [each for each in view["attempts"] if number in (None, each["attempt"])]):
        raise Halt(f"{view['id']} has no attempt {number}." if number else f"{view['id']} has not run yet.")
    raise Halt(
        f"This machine has nothing of attempt {attempts[-1]['attempt']} of {view['id']}. "
        f"It was made by {attempts[-1]['agent'] or 'someone else'}, or has been cleaned away."
    )


def log(
    plan: PlanId,
    task: TaskId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the attempt ends.")] = False,
    attempt: Which = None,
    url: Url = DEFAULT_URL,
) -> None:
    """Print what an attempt's agent, setup and check printed."""
    from longpole.work.attempt.processes import plain_text

    client = Client(url)
    with _ending_on_trouble():
        record = _choose(*_records(client, plan, task), attempt)

        def is_running() -> bool:
            attempts = client.task(plan, task)["attempts"]
            return any((each["attempt"], each["status"]) == (record.job.get("attempt"), "running") for each in attempts)

        record.log.touch()
        with record.log.open(encoding="utf-8", errors="replace", newline="\n") as file:
            while True:
                more = follow and is_running()  # asked first, so that the last lines are not missed
                sys.stdout.writelines(printable(plain_text(line)) + "\n" for line in file)
                sys.stdout.flush()
                if not more:
                    return
                time.sleep(_POLL_SECONDS)


def diff(
    plan: PlanId,
    task: TaskId,
    stat: Annotated[bool, typer.Option("--stat", help="Only the files, and how much each changed.")] = False,
    attempt: Which = None,
    url: Url = DEFAULT_URL,
) -> None:
    """Print a task's changes as of an attempt, also while it runs."""
    from longpole.work import changes

    with _ending_on_trouble():
        found, view = _records(Client(url), plan, task)
        # An attempt that only merged earlier work has no changes of its own.
        worked = {number: record for number, record in found.items() if record.facts.base}
        text = changes.of(_choose(found if attempt else worked or found, view, attempt), stat=stat)
    if not text:
        _tell("It changed nothing.")
    elif sys.stdout.isatty():
        for line in printable(text.encode(errors="replace").decode().replace("\r\n", "\n")).split("\n"):
            typer.secho(line, fg=None if stat else {"+": "green", "-": "red", "@": "cyan"}.get(line[:1]))
    else:  # byte for byte, so that `git apply` takes it
        sys.stdout.buffer.write(text.encode(errors="surrogateescape") + b"\n")


def clean(
    plan: Annotated[str | None, typer.Argument(metavar="[PLAN]", help="Default: every plan.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Also remove unmerged work, without asking.")] = False,
    remote: Annotated[str | None, typer.Option(help="Also remove the attempt branches on this remote.")] = None,
    url: Url = DEFAULT_URL,
) -> None:
    """Remove the attempt branches and folders of finished tasks. Asks before it removes unmerged work."""
    from longpole.work import cleaning
    from longpole.work.git import clone

    client = Client(url)
    with _ending_on_trouble():
        here = clone.find(Path.cwd()) if remote or clone.root(Path.cwd()) else None
        plans = cleaning.plans_here(here)
        if plan and plan not in plans:
            client.plan(plan)  # a mistyped name is refused
        found = [
            each for name in ([plan] if plan else plans) for each in cleaning.leftovers(client, here, name, remote)
        ]
        if unmerged := [name for each in found for name in each.unmerged]:
            output.say("These hold work that may be nowhere else:")
            for name in unmerged:
                output.say(f"  {name}")
            if not (yes or _agrees("Remove them too?")):
                found = [each for each in found if not each.unmerged]
                output.say("They stay. To remove them, add --yes.")
        branches = sum(each.remove() for each in found)
    folders = sum(bool(each.folder) for each in found)
    output.say(f"Removed {branches:,} {'branch' if branches == 1 else 'branches'} and {count(folders, 'folder')}.")


def _agrees(question: str) -> bool:
    try:
        return typer.confirm(question)
    except typer.Abort:
        if sys.stdin.isatty():
            raise
        typer.echo()
        return False  # nobody is there to ask


def register(cli: typer.Typer) -> None:
    cli.command(rich_help_panel="Look")(log)
    cli.command(rich_help_panel="Look")(diff)
    cli.command(rich_help_panel="Change tasks")(accept)
    cli.command()(clean)
