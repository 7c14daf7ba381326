"""`longpole import` and `longpole export`."""

import re
import sys
from contextlib import suppress
from json import loads
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from longpole.cli import disk, output
from longpole.cli.calls import connect
from longpole.cli.client import DEFAULT_URL, Client, Refused, Url, path
from longpole.cli.output import Json, PlanId
from longpole.core.problems import Problem

Format = Annotated[
    Literal["markdown", "speckit", "taskmaster", "beads", "handoff"] | None,
    typer.Option(help="Default: by the content."),
]
Tag = Annotated[str | None, typer.Option(help="Which tag of a Task Master file.")]
Only = Annotated[str | None, typer.Option(help="One parent or phase, with what it needs.")]
_BY_SUFFIX = {".md": "markdown", ".dot": "dot", ".gv": "dot", ".mmd": "mermaid", ".mermaid": "mermaid"}


def import_(
    file: Annotated[Path, typer.Argument(help="A plan file or a snapshot.")],
    id: Annotated[str | None, typer.Option(help="The plan's id. Default: the name of the repository or file.")] = None,
    format: Format = None,
    tag: Tag = None,
    only: Only = None,
    workspace: Annotated[str | None, typer.Option(help="Default: the name of the file's git repository.")] = None,
    retries: Annotated[
        int | None, typer.Option(ge=0, le=1000, help="Further tries for a task that fails. A new plan has 0.")
    ] = None,
    update: Annotated[bool, typer.Option("--update", help="Merge into the plan, if it exists.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check and show, but store nothing.")] = False,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Make a plan from a Markdown, spec-kit, Task Master, Beads or handoff file."""
    from longpole.cli import links
    from longpole.formats import recognition

    if update and id is None:
        raise typer.BadParameter("--update needs the --id of the plan.")
    data, home = disk.read(file), disk.repository(file)
    snapshot = b'"longpole-snapshot"' in data[:100]  # it names its own id and workspace
    if workspace is None and home and not snapshot:
        workspace = home.name or None
    params = {"format": format, "tag": tag, "only": only, "workspace": workspace, "update": update, "dry_run": dry_run}
    names = [home.name if home else "", file.stem] if id is None and file.is_file() and not snapshot else []
    client = connect(url)
    plan = _send(client, data, params | {"id": _free_id(client, names) or id})
    syncs = plan["format"] != "snapshot" and file.is_file()
    if syncs and not dry_run:
        with suppress(Problem):  # several tags, in a merge: the plan has its link already
            if plan["format"] == "taskmaster" and tag is None:
                tag = recognition.open_source(data, "taskmaster", None).outline.tag
            links.save(links.Link(str(file.resolve()), plan["id"], plan["created_at"], format, tag))
    if retries is not None and not dry_run:
        defaults = plan["defaults"] | {"retries": retries}  # a PATCH replaces them whole
        if defaults != plan["defaults"]:
            plan |= client.call("PATCH", path("plans", plan["id"]), {"defaults": defaults}) | {"changed": True}
    if json:
        output.as_json(plan)
        return
    done = (
        "Checked" if dry_run else "Imported" if plan["created"] else "Merged" if plan["changed"] else "Nothing new in"
    )
    output.say(f"{done} {file} ({plan['format']}). Workspace: {plan['workspace']}.")
    standing = f"{plan['id']} would be {plan['state']}: {output.counts(plan)}." if dry_run else output.standing(plan)
    output.say(standing, output.colour_of(plan["state"]))
    if plan["notes"]:
        output.say()
        output.notes(plan["notes"])
    output.say()
    if dry_run:
        output.say("Nothing was stored.")
        return
    steps = {"See what runs first, and why": ["explain", plan["id"]], "Follow the work": ["watch", plan["id"]]}
    if syncs:
        steps["Write progress to the file"] = ["sync", str(file)]
    for words, command in steps.items():
        output.say(f"{words + ':':30}{output.command(url, *command)}")


def _free_id(client: Client, names: list[str]) -> str | None:
    for name in filter(None, (re.sub(r"\W+", "-", name)[:100].strip("-") for name in names)):
        try:
            client.call("GET", path("plans", name))
        except Refused as refusal:
            if refusal.code != "plan_not_found":
                raise
            return name
    return None


def _send(client: Client, data: bytes, params: dict[str, Any]) -> Any:
    try:
        return loads(client.send("POST", "/plans/import", content=data, params=params))
    except Refused as refusal:
        if refusal.code == "plan_exists":
            detail = f"{refusal} To merge the file into it, add --update."
            raise Refused(refusal.status, refusal.problem | {"detail": detail}) from None
        raise


def export(
    plan: PlanId,
    format: Annotated[
        Literal["snapshot", "handoff", "schedule", "markdown", "dot", "mermaid"] | None,
        typer.Option(help="Default: by the suffix of --output, or else snapshot."),
    ] = None,
    to: Annotated[Path | None, typer.Option("--output", "-o", help="Default: standard output.")] = None,
    url: Url = DEFAULT_URL,
) -> None:
    """Write a plan as a snapshot, a plan file or a diagram."""
    chosen = format or _BY_SUFFIX.get(to.suffix.lower() if to else "", "snapshot")
    data = connect(url).send("GET", path("plans", plan, "export"), params={"format": chosen})
    if to:
        with disk.about(to):
            to.write_bytes(data)
    elif sys.stdout.isatty():
        for line in data.decode().rstrip("\n").split("\n"):
            output.say(line)
    else:
        typer.echo(data, nl=False)
