"""`longpole import` and `longpole export`."""

import sys
from contextlib import suppress
from json import loads
from pathlib import Path
from typing import Annotated, Literal

import typer

from app.cli import disk, output
from app.cli.calls import connect
from app.cli.client import DEFAULT_URL, Refused, Url, path
from app.cli.output import Json, PlanId
from app.core.problems import Problem

Format = Annotated[
    Literal["markdown", "speckit", "taskmaster", "beads", "handoff"] | None,
    typer.Option(help="Default: by the content."),
]
Tag = Annotated[str | None, typer.Option(help="Which tag of a Task Master file.")]
Only = Annotated[str | None, typer.Option(help="One parent or phase, with what it needs.")]


def import_(
    file: Annotated[Path, typer.Argument(help="A plan file or a snapshot.")],
    id: Annotated[str | None, typer.Option(help="The plan's id. Default: a new one.")] = None,
    format: Format = None,
    tag: Tag = None,
    only: Only = None,
    workspace: Annotated[str | None, typer.Option(help="Default: the name of the file's git repository.")] = None,
    update: Annotated[bool, typer.Option("--update", help="Merge into the plan, if it exists.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check and show, but store nothing.")] = False,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Make a plan from a Markdown, spec-kit, Task Master, Beads or handoff file."""
    from app.cli import links
    from app.formats import sources

    if update and id is None:
        raise typer.BadParameter("--update needs the --id of the plan.")
    data, home = disk.read(file), disk.repository(file)
    # A snapshot names its own workspace.
    if workspace is None and home and b'"longpole-snapshot"' not in data[:100]:
        workspace = home.name or None
    params = {"id": id, "format": format, "tag": tag, "only": only, "workspace": workspace}
    try:
        reply = connect(url).send(
            "POST", "/plans/import", content=data, params=params | {"update": update, "dry_run": dry_run}
        )
    except Refused as refusal:
        if refusal.code == "plan_exists":
            detail = f"{refusal} To merge the file into it, add --update."
            raise Refused(refusal.status, refusal.problem | {"detail": detail}) from None
        raise
    plan = loads(reply)
    syncs = plan["format"] != "snapshot" and file.is_file()
    if syncs and not dry_run:
        with suppress(Problem):  # several tags, in a merge: the plan has its link already
            if plan["format"] == "taskmaster" and tag is None:
                tag = sources.open_source(data, "taskmaster", None).draft.tag
            links.save(links.Link(str(file.resolve()), plan["id"], plan["created_at"], format, tag))
    if json:
        output.as_json(plan)
        return
    done = (
        "Checked" if dry_run else "Imported" if plan["created"] else "Merged" if plan["changed"] else "Nothing new in"
    )
    output.say(f"{done} {file} ({plan['format']}). Workspace: {plan['workspace']}.")
    output.say(output.standing(plan), output.colour_of(plan["state"]))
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


def export(
    plan: PlanId,
    format: Literal["snapshot", "handoff", "schedule", "markdown", "dot", "mermaid"] = "snapshot",
    to: Annotated[Path | None, typer.Option("--output", "-o", help="Default: standard output.")] = None,
    url: Url = DEFAULT_URL,
) -> None:
    """Write a plan as a snapshot, a plan file or a diagram."""
    data = connect(url).send("GET", path("plans", plan, "export"), params={"format": format})
    if to:
        with disk.about(to):
            to.write_bytes(data)
    elif sys.stdout.isatty():
        for line in data.decode().rstrip("\n").split("\n"):
            output.say(line)
    else:
        typer.echo(data, nl=False)
