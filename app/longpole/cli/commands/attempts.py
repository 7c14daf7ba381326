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
from longpole.core.wording import count, listing, printable

if TYPE_CHECKING:
    from longpole.work.attempt import LocalAttempt

Which = Annotated[int | None, typer.Option("--attempt", metavar="N", help="Default: the latest.")]
_POLL_SECONDS = 0.5


def _complain(error: object) -> None:
    typer.echo(f"longpole: {printable(str(error))}", err=True)


@contextmanager
def ending_on_trouble() -> Iterator[None]:
    from longpole.work.git import GitError
    from longpole.work.options import Halt

    try:
        yield
    except BrokenPipeError:
        raise
    except (Halt, GitError, OSError) as error:
        _complain(error)
        raise typer.Exit(1) from None


def tell(text: str) -> None:
    typer.echo(printable(text), err=True)


def accept(
    plan: PlanId, task: TaskId, attempt: output.Attempt = None, url: Url = DEFAULT_URL, json: Json = False
) -> None:
    """Merge work that waits for review, without running the agent again."""
    from longpole.work import between_runs

    client = Client(url)
    view: Any = client.task(plan, task)
    accepted = view["status"] == "ready" and [note["kind"] for note in view["notes"][-1:]] == ["accepted"]
    if not accepted or attempt not in (None, view["attempts_total"]):  # it may have been accepted in the page
        client.act(plan, task, "accept", attempt=attempt)
    with ending_on_trouble():
        view = client.call("GET", path("plans", plan, "tasks", task))
        result = between_runs.merge_accepted(client, client.call("GET", path("plans", plan)), view, tell)
    output.result(client.task(plan, task), json, f"{task} is accepted. {result}")


def follow(url: str, plan: str) -> None:
    """For commands that settle a task by hand. They have succeeded, whatever becomes of the plan's branch."""
    from longpole.work import names

    if not names.plan_folder(plan).exists():
        return
    from longpole.work import between_runs
    from longpole.work.git import GitError
    from longpole.work.options import Halt

    client = Client(url)
    try:
        between_runs.follow(client, client.call("GET", path("plans", plan)), tell)
    except (Halt, GitError, OSError) as error:
        _complain(error)


def _chosen(client: Client, plan: str, task: str, number: int | None) -> tuple[int, "LocalAttempt | None"]:
    """The attempt's number, and its folder if that is on this machine. By default, the latest that ran an agent."""
    from longpole.work.attempt import State, of_task
    from longpole.work.names import Names
    from longpole.work.options import Halt

    view = client.task(plan, task)
    if not 0 < (number or view["attempts_total"]) <= view["attempts_total"]:
        raise Halt(f"{task} has no attempt {number}." if number else f"{task} has not run yet.")
    local = of_task(Names.of(client.plan(plan)), task)
    own = [each for each in view["attempts"] if each["status"] != "done_elsewhere"]
    ran = [each["attempt"] for each in own if each["status"] == "running" or State.of(each).command]
    ran += (n for n, each in local.items() if each.state.command or (each.state.base and each.state.branch))
    number = number or max(ran or local, default=view["attempts_total"])
    return number, local.get(number)


def _nothing_of(task: str, number: int, what: str) -> Exception:
    from longpole.work.options import Halt

    return Halt(
        f"Neither this machine nor the service has a {what} of attempt {number} of {task}. It may have run elsewhere "
        "with --no-upload, or not under `longpole work`."
    )


def log(
    plan: PlanId,
    task: TaskId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the attempt ends.")] = False,
    attempt: Which = None,
    url: Url = DEFAULT_URL,
) -> None:
    """Print what an attempt's agent, setup and check printed."""
    client = Client(url)
    with ending_on_trouble():
        number, local = _chosen(client, plan, task, attempt)
        pieces = _local_log(client, plan, task, number, local.log) if local else _stored_log(client, plan, task, number)
        for text, running in pieces:
            print(printable(text), end="", flush=True)
            if not (follow and running):
                return
            time.sleep(_POLL_SECONDS)


def _local_log(client: Client, plan: str, task: str, number: int, file: Path) -> Iterator[tuple[str, bool]]:
    """Each piece that is new, and whether more may come."""
    from longpole.work.processes import plain_text

    file.touch()
    with file.open(encoding="utf-8", errors="replace", newline="\n") as lines:
        while True:
            attempts = client.task(plan, task)["attempts"]  # asked first, so that the last lines are not missed
            running = any((each["attempt"], each["status"]) == (number, "running") for each in attempts)
            yield "".join(plain_text(line) + "\n" for line in lines), running


def _stored_log(client: Client, plan: str, task: str, number: int) -> Iterator[tuple[str, bool]]:
    after = 0
    while (piece := client.log(plan, task, attempt=number, after=after))["attempt"]:
        if piece["cut"]:
            tell("The service keeps only the end of a long log, so something is missing here.")
        after = piece["end"]
        yield piece["text"], piece["running"]
    raise _nothing_of(task, number, "log")


def diff(
    plan: PlanId,
    task: TaskId,
    stat: Annotated[bool, typer.Option("--stat", help="Only the files, and how much each changed.")] = False,
    attempt: Which = None,
    url: Url = DEFAULT_URL,
) -> None:
    """Print a task's changes as of an attempt. On the machine that runs it, also while it runs."""
    from longpole.work import saving

    client = Client(url)
    with ending_on_trouble():
        number, local = _chosen(client, plan, task, attempt)
        if (text := saving.patch(local, "--stat" if stat else "--binary") if local else None) is None:
            text = _stored_diff(client, plan, task, number, stat=stat)
    if not text:
        tell("It changed nothing.")
    elif sys.stdout.isatty():
        for line in printable(text.encode(errors="replace").decode().replace("\r\n", "\n")).split("\n"):
            typer.secho(line, fg=None if stat else {"+": "green", "-": "red", "@": "cyan"}.get(line[:1]))
    else:  # byte for byte, so that `git apply` takes it
        sys.stdout.buffer.write(text.encode(errors="surrogateescape") + b"\n")


def _stored_diff(client: Client, plan: str, task: str, number: int, *, stat: bool) -> str:
    if not (stored := client.diff(plan, task, attempt=number, text=not stat))["attempt"]:
        raise _nothing_of(task, number, "diff")
    if stat:
        return "\n".join(f" {each['path']} | +{each['added']} -{each['removed']}" for each in stored["files"])
    if cut := [each["path"] for each in stored["files"] if each["cut"]]:
        tell(f"The service keeps only the start of the changes to {listing(cut)}.")
    return "".join(each["text"] for each in stored["files"]).removesuffix("\n")


def clean(
    plan: Annotated[str | None, typer.Argument(metavar="[PLAN]", help="Default: every plan.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Also remove unmerged work, without asking.")] = False,
    remote: Annotated[str | None, typer.Option(help="Also remove the attempt branches on this remote.")] = None,
    url: Url = DEFAULT_URL,
) -> None:
    """Remove the attempt branches and folders of finished tasks. Asks before it removes unmerged work."""
    from longpole.work import cleaning, git

    client = Client(url)
    with ending_on_trouble():
        here = git.find(Path.cwd()) if remote or git.root(Path.cwd()) else None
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
