"""`longpole edit`. In an editor, a task is its fields in TOML between `+++` lines, and then its description."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Mapping
from json import dumps, loads
from pathlib import Path
from typing import Annotated, Any

import typer

from longpole.cli import output
from longpole.cli.commands.change import status_of
from longpole.cli.output import Estimate, Json, PlanId, Url
from longpole.client import DEFAULT_URL, Client, Refused, Unreachable
from longpole.console.commands import for_error

_OF_PLAN = {"title", "description", "priority", "token_budget", "max_running"}
_OF_PLAN_ONLY = {"token_budget", "max_running"}
# The fields in the editor, each with the example that is shown, commented out, if the task has no value.
_FIELDS: dict[str, object] = {
    "title": "", "depends_on": [], "writes": [], "reads": [], "uses": {}, "requires": [], "assignee": "",
    "needs_approval": False, "priority": 0, "retries": 0, "retry_delay_seconds": 10, "lease_seconds": 3600,
    "estimate_seconds": 600, "complexity": 5, "kind": "", "group": "", "milestone": False,
    "timeout_seconds": 1800, "allow_failure": False,
}  # fmt: skip
_FILE = re.compile(r"\s*\+\+\+[ \t]*\r?\n(.*?)^\+\+\+[ \t]*(?:\r?\n|\Z)(.*?)(?:\r?\n)?", re.DOTALL | re.MULTILINE)


def _list(about: str) -> Any:
    return typer.Option(help=f"{about} Repeatable; replaces the list.")


def edit(
    plan: PlanId,
    task: Annotated[str | None, typer.Argument(help="Without it, the plan itself is changed.")] = None,
    title: str | None = None,
    description: Annotated[str | None, typer.Option(help="All that an agent needs to do it.")] = None,
    depends_on: Annotated[list[str] | None, _list("A task that it waits for.")] = None,
    writes: Annotated[list[str] | None, _list("A path that it changes.")] = None,
    reads: Annotated[list[str] | None, _list("A path that it reads.")] = None,
    requires: Annotated[list[str] | None, _list("A capability that its agent needs.")] = None,
    assignee: Annotated[str | None, typer.Option(help="The one agent that may take it.")] = None,
    priority: Annotated[int | None, typer.Option(help="Higher goes first.")] = None,
    retries: Annotated[int | None, typer.Option(help="Further tries after a failure.")] = None,
    estimate_seconds: Estimate = None,
    timeout_seconds: Annotated[float | None, typer.Option(help="An attempt that takes longer fails.")] = None,
    allow_failure: Annotated[bool | None, typer.Option(help="If it fails, its dependents go on.")] = None,
    needs_approval: bool | None = None,
    metadata: Annotated[str | None, typer.Option(metavar="JSON", help="An object; replaces the old one.")] = None,
    token_budget: Annotated[int | None, typer.Option(help="Of the plan.")] = None,
    max_running: Annotated[int | None, typer.Option(help="Of the plan: most tasks at once.")] = None,
    clear: Annotated[list[str] | None, typer.Option(metavar="FIELD", help="Back to its default. Repeatable.")] = None,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Change a task's fields, by options or else in $EDITOR."""
    options = {
        "title": title, "description": description, "depends_on": depends_on, "writes": writes, "reads": reads,
        "requires": requires, "assignee": assignee, "priority": priority, "retries": retries,
        "estimate_seconds": estimate_seconds, "needs_approval": needs_approval, "metadata": _object(metadata),
        "timeout_seconds": timeout_seconds, "allow_failure": allow_failure,
        "token_budget": token_budget, "max_running": max_running,
    }  # fmt: skip
    fields: dict[str, Any] = {name.replace("-", "_"): None for name in clear or ()}
    fields |= {name: value for name, value in options.items() if value is not None}
    client = Client(url)
    if task is None:
        if not fields or fields.keys() - _OF_PLAN:
            raise typer.BadParameter(f"Name a TASK. Without one, only {_options(_OF_PLAN)} apply.")
        view = client.update_plan(plan, **fields)
        return output.result(view, json, f"Changed {', '.join(fields)}. {output.standing(view)}")
    if wrong := fields.keys() & _OF_PLAN_ONLY:
        raise typer.BadParameter(f"Leave TASK out for {_options(wrong)}.")
    if fields:
        reply: dict[str, Any] = dict(client.update_task(plan, task, **fields))
    else:
        fields, reply = _in_editor(client, plan, task)
    text = f"Changed {', '.join(fields)}. {status_of(reply)}" if fields else "Nothing was changed."
    return output.result(reply, json, text)


def _options(fields: set[str]) -> str:
    return ", ".join(f"--{name.replace('_', '-')}" for name in sorted(fields))


def _object(text: str | None) -> Any:
    try:
        return None if text is None else loads(text, parse_constant=str)
    except ValueError as error:
        raise typer.BadParameter(f"--metadata is not JSON: {error}.") from None


def _in_editor(client: Client, plan: str, task: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields that were changed, and the task afterwards. A file that could not be applied is kept."""
    chosen = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    if not (chosen or sys.stdin.isatty()):
        raise typer.BadParameter("Give the new values as options, since there is no terminal for an editor.")
    seen = whole_task(client, plan, task)
    descriptor, name = tempfile.mkstemp(prefix="longpole-", suffix=".md")
    os.close(descriptor)
    file, editor = Path(name), chosen or "vi"
    file.write_bytes((text := as_text(seen)).encode())
    before = from_text(text)
    while True:
        try:
            if code := subprocess.call(f"{editor} {shlex.quote(name)}", shell=True):
                raise ValueError(f"The editor exited with {code}.")
            after = from_text(file.read_bytes().decode("utf-8-sig"))
            fields = {field: value for field, value in after.items() if value != before[field]}
            now = whole_task(client, plan, task)
            if clashes := [field for field in fields if now[field] != seen[field]]:
                seen = now
                raise ValueError(f"Someone else changed {', '.join(clashes)} meanwhile. Yours would replace that.")
            reply = dict(client.update_task(plan, task, **fields)) if fields else now
        except (Refused, Unreachable, TypeError, ValueError) as error:
            output.say(f"longpole: {for_error(error)}", err=True)
            output.say(f"Your text is in {name}", err=True)
            if not (sys.stdin.isatty() and typer.confirm("Edit it again?", default=True, err=True)):
                raise typer.Exit(3 if isinstance(error, Unreachable) else 1) from None
        else:
            file.unlink()
            return fields, reply


def whole_task(client: Client, plan: str, task: str) -> dict[str, Any]:
    """With all its prerequisites. Its view lists only the first, and saving those would revoke the rest."""
    view = client.task(plan, task)
    if view["depends_on_total"] > len(view["depends_on"]):
        view["depends_on"] = [edge["depends_on"] for edge in client.edges(plan, task=task)]
    return dict(view)


def as_text(fields: Mapping[str, Any]) -> str:
    lines = [
        f"# {name} = {_toml(blank)}" if fields[name] is None else f"{name} = {_toml(fields[name])}"
        for name, blank in _FIELDS.items()
    ]
    advice = "# A field that you delete returns to its default. The description follows the second +++."
    return "\n".join(["+++", advice, *lines, "+++", fields["description"], ""])


def from_text(text: str) -> dict[str, Any]:
    """Every field, with None for those left out. Raises ValueError."""
    if not (found := _FILE.fullmatch(text)):
        raise ValueError("The fields go between two lines of +++, at the top.")
    fields = tomllib.loads("\n" + found[1])  # so that an error's line number is the file's
    if unknown := fields.keys() - _FIELDS.keys():
        raise ValueError(f"{min(unknown)!r} is not a field. They are: {', '.join(_FIELDS)}.")
    return dict.fromkeys(_FIELDS) | fields | {"description": found[2]}


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    return dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")  # JSON allows a bare DEL; TOML does not
