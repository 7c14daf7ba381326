"""What commands print. Text from plans and files passes through here, so it cannot steer the terminal."""

import json
import os
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import Annotated, Any, NoReturn

import typer

from longpole.console.summaries import counts as counts
from longpole.console.summaries import dollars as dollars
from longpole.console.summaries import standing as standing
from longpole.core import limits
from longpole.core.wording import listing, printable

Url = Annotated[str, typer.Option(envvar="LONGPOLE_URL", help="The service's address. LONGPOLE_TOKEN is its token.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
PlanId = Annotated[str, typer.Argument(metavar="PLAN", help="The plan's id.")]
TaskId = Annotated[str, typer.Argument(metavar="TASK", help="The task's id.")]
Estimate = Annotated[float | None, typer.Option(ge=0, le=limits.YEAR_SECONDS, help="How long the task should take.")]
Attempt = Annotated[
    int | None, typer.Option(metavar="N", help="The last attempt that you saw. Refused if there has been another.")
]
Notify = Annotated[
    str | None,
    typer.Option(metavar="CMD", help="Run this when a person is needed or the plan ends, with the message as input."),
]

_COLOURS = {
    "succeeded": "green",
    **dict.fromkeys(("ready", "chosen", "active"), "cyan"),
    **dict.fromkeys(("running", "dispatched", "paused", "draining", "draft"), "yellow"),
    **dict.fromkeys(("in review", "asks", "accepted"), "magenta"),
    **dict.fromkeys(("failed", "stranded", "stuck", "rejected"), "red"),
    **dict.fromkeys(("skipped", "cancelled"), "bright_black"),
}


def _plain(text: object) -> str:
    return printable(str(text)).replace("\n", " ").replace("\t", " ")


def _echo(text: str, *, err: bool = False) -> None:
    typer.echo(text, err=err, color=False if os.environ.get("NO_COLOR") else None)


def _wrapper(taken: int) -> Callable[[str], list[str]]:
    """Makes lines that fit a terminal beside `taken` columns. Whatever reads a pipe gets one line."""
    room = shutil.get_terminal_size().columns - taken
    if not sys.stdout.isatty() or room < 24:
        return lambda text: [text]
    return lambda text: textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False) or [""]


def say(text: str = "", colour: str | None = None, *, err: bool = False) -> None:
    _echo(typer.style(_plain(text), fg=colour) if colour else _plain(text), err=err)


def fail(message: object) -> NoReturn:
    """End the command with the exit code 1."""
    _echo(f"longpole: {printable(str(message))}", err=True)
    raise typer.Exit(1)


def prose(text: str, indent: str = "") -> None:
    for line in _wrapper(len(indent))(_plain(text)):
        _echo(indent + line)


def block(text: str, indent: str = "", *, err: bool = False) -> None:
    """Text of many lines, whole and unwrapped."""
    _echo(textwrap.indent(printable(text.replace("\r\n", "\n").rstrip()), indent, lambda _: True), err=err)


def can_ask() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def confirm(question: str, *, default: bool = False) -> bool:
    return typer.confirm(_plain(question), default=default)


def colour_of(status: str) -> str | None:
    return _COLOURS.get(status)


def as_json(value: Any) -> None:
    """Times are written as the service writes them."""
    typer.echo(json.dumps(value, default=lambda at: at.isoformat().replace("+00:00", "Z")))


def result(reply: Any, json: bool, text: str) -> None:
    if json:
        as_json(reply)
    else:
        say(text)


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The last column wraps, and a STATUS or STATE column is coloured. A long table is printed as its rows arrive."""
    from rich.cells import cell_len

    remaining, widths = iter(rows), [0] * (len(heads) - 1)
    lines = [heads]
    while lines := lines + [[_plain(cell) for cell in row] for row in islice(remaining, limits.PAGE)]:
        widths = [max(width, *(cell_len(line[at]) + 2 for line in lines)) for at, width in enumerate(widths)]
        wrap, printed = _wrapper(sum(widths)), []
        for line in lines:
            cells = [
                (_coloured(cell) if head in ("STATUS", "STATE") and line is not heads else cell)
                + " " * (width - cell_len(cell))
                for head, cell, width in zip(heads, line, widths, strict=False)
            ]
            text = "".join(cells) + f"\n{' ' * sum(widths)}".join(wrap(line[-1]))
            printed.append(typer.style(text, bold=True) if line is heads else text.rstrip())
        _echo("\n".join(printed))
        lines = []


@cache
def _coloured(status: str) -> str:
    return typer.style(status, fg=_COLOURS.get(status))


def awaited(task: Mapping[str, Any]) -> str:
    """What a person has to give before the task can run, if anything."""
    return (
        "an answer"
        if task["awaiting_answer"] and not task["stage"]
        else "approval"
        if task["awaiting_approval"]
        else ""
    )


def now_ready(reply: Mapping[str, Any]) -> str:
    return f" Now ready: {listing(reply['now_ready'], reply['now_ready_total'])}." if reply["now_ready"] else ""


def notes(found: Iterable[Mapping[str, Any]]) -> None:
    for note in found:
        say(f"{note['kind']} ({note['total']:,})", "yellow")
        prose(note["message"], "  ")
        prose(", ".join([*note["ids"], *["…"] * (note["total"] > len(note["ids"]))]), "  ")


def capacity(pool: Mapping[str, Any]) -> str:
    rate = f" per {pool['per_seconds']:,.10g} s" if pool["per_seconds"] else ""
    return f"{pool['capacity']:,}{rate}"
