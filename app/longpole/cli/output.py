"""What commands print. Text from plans and files passes through here, so it cannot steer the terminal."""

import json
import os
import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

import typer

from longpole.console.commands import command as command
from longpole.core.wording import listing, printable

Url = Annotated[str, typer.Option(envvar="LONGPOLE_URL", help="The service's address. LONGPOLE_TOKEN is its token.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
PlanId = Annotated[str, typer.Argument(metavar="PLAN", help="The plan's id.")]
TaskId = Annotated[str, typer.Argument(metavar="TASK", help="The task's id.")]

_COLOURS = {
    "succeeded": "green",
    **dict.fromkeys(("ready", "chosen", "active"), "cyan"),
    **dict.fromkeys(("running", "dispatched", "paused", "draining", "draft"), "yellow"),
    **dict.fromkeys(("failed", "stranded", "stuck", "rejected"), "red"),
    **dict.fromkeys(("skipped", "cancelled"), "bright_black"),
}


def _plain(text: object) -> str:
    return printable(str(text)).replace("\n", " ").replace("\t", " ")


def _echo(text: str, *, err: bool = False) -> None:
    typer.echo(text, err=err, color=False if os.environ.get("NO_COLOR") else None)


def _wrapped(text: str, taken: int) -> list[str]:
    """Lines that fit a terminal beside `taken` columns. Whatever reads a pipe gets one line."""
    room = shutil.get_terminal_size().columns - taken
    if not sys.stdout.isatty() or room < 24:
        return [text]
    return textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False) or [""]


def say(text: str = "", colour: str | None = None, *, err: bool = False) -> None:
    _echo(typer.style(_plain(text), fg=colour) if colour else _plain(text), err=err)


def prose(text: str, indent: str = "") -> None:
    for line in _wrapped(_plain(text), len(indent)):
        _echo(indent + line)


def colour_of(status: str) -> str | None:
    return _COLOURS.get(status)


def as_json(value: Any) -> None:
    """Times are written as the service writes them."""
    typer.echo(json.dumps(value, default=lambda at: at.isoformat().replace("+00:00", "Z")))


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The last column wraps, and a STATUS or STATE column is coloured."""
    from rich.cells import cell_len

    lines = [heads, *([_plain(cell) for cell in row] for row in rows)]
    widths = [max(cell_len(line[at]) for line in lines) + 2 for at in range(len(heads) - 1)]
    for line in lines:
        cells = [
            (typer.style(cell, fg=_COLOURS.get(cell)) if head in ("STATUS", "STATE") and line is not heads else cell)
            + " " * (width - cell_len(cell))
            for head, cell, width in zip(heads, line, widths, strict=False)
        ]
        text = "".join(cells) + f"\n{' ' * sum(widths)}".join(_wrapped(line[-1], sum(widths)))
        _echo(typer.style(text, bold=True) if line is heads else text.rstrip())


def counts(plan: Mapping[str, Any]) -> str:
    return ", ".join(f"{number:,} {status}" for status, number in plan["counts"].items() if number) or "no tasks"


def standing(plan: Mapping[str, Any]) -> str:
    state = (
        "has succeeded" if plan["state"] == "succeeded" else f"is {'a ' * (plan['state'] == 'draft')}{plan['state']}"
    )
    return f"{plan['id']} {state}: {counts(plan)}."


def now_ready(reply: Mapping[str, Any]) -> str:
    return f" Now ready: {listing(reply['now_ready'], reply['now_ready_total'])}." if reply["now_ready"] else ""


def notes(found: Iterable[Mapping[str, Any]]) -> None:
    for note in found:
        say(f"{note['kind']} ({note['total']:,})", "yellow")
        prose(note["message"], "  ")
        prose(", ".join([*note["ids"], *["…"] * (note["total"] > len(note["ids"]))]), "  ")
