"""`longpole import` and `longpole export`."""

import os
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from longpole.cli import background, disk, links, output
from longpole.cli.commands import batches
from longpole.cli.commands.batches import FileFormat, Only, Tag
from longpole.cli.output import Json, PlanId, Url
from longpole.client import DEFAULT_URL, Client, Refused, path
from longpole.console.commands import command
from longpole.core.problems import Problem
from longpole.core.wording import listing
from longpole.schemas.file_formats import Format

if TYPE_CHECKING:
    from longpole.cli.plan_source import PlanSource
    from longpole.schemas.imports import Imported

RETRIES = 2  # of a new plan, so that an agent gets to see why its check failed
_BY_SUFFIX = {".md": "markdown", ".dot": "dot", ".gv": "dot", ".mmd": "mermaid", ".mermaid": "mermaid"}


def import_(
    file: Annotated[
        Path | None, typer.Argument(help="A plan file, a folder of tasks or a snapshot. Default: list the plans here.")
    ] = None,
    id: Annotated[str | None, typer.Option(help="The plan's id. Default: the name of the repository or file.")] = None,
    format: FileFormat = None,
    tag: Tag = None,
    only: Only = None,
    workspace: Annotated[str | None, typer.Option(help="Default: the name of the file's git repository.")] = None,
    retries: Annotated[
        int | None, typer.Option(ge=0, le=1000, help=f"Further tries for a task that fails. A new plan has {RETRIES}.")
    ] = None,
    update: Annotated[bool, typer.Option("--update", help="Merge into the plan, if it exists.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check and show, but store nothing.")] = False,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Make a plan from the file that your planning tool keeps."""
    if file is None:
        _list_plans(url, json)
        return
    client = Client(url := background.ensure_service(url))
    options: dict[str, Any] = {"format": format, "tag": tag, "only": only, "workspace": workspace, "dry_run": dry_run}
    options["retries"] = RETRIES if retries is None else retries
    plan = send(client, file, id, update=update, **options)
    if retries is not None and not dry_run and plan["defaults"].get("retries") != retries:
        view = client.update_plan(plan["id"], defaults=plan["defaults"] | {"retries": retries})  # replaces them whole
        plan = {**plan, **view, "changed": True}
    if json:
        output.as_json(plan)
    else:
        _show(plan, file, url, syncs=plan["format"] != "snapshot" and _is_kept(file), dry_run=dry_run)


def send(
    client: Client, file: Path, id: str | None, *, update: bool, alike: bool = False, **options: Any
) -> "Imported":
    """Import a file, and remember which plan it became. Without `update`, a merge is only offered.

    With `alike`, the plan `id` must look like the file.
    """
    from longpole.cli import plan_source

    root = disk.repository(file)
    with disk.about(file):
        source = plan_source.read(file, root)
        if source.is_stale_export():
            way = shlex.join(["bd", "export", "-o", str(file)])
            raise Problem(
                "wrong_state", f"Beads' database is newer, so this may show closed work as open. Run `{way}`."
            )
    options |= {"repository": (root and root.name) or None, **source.hints()}
    if id and alike and _holds_other_work(client, source, id, None, options.get("tag")):
        output.fail(f"{file} shares few titles with the plan {id}, so it looks like another plan. Give a new --id.")
    id = id or _earlier(client, source, options.get("tag"))
    try:
        plan = client.import_plan(source.body(), id=id, update=update, **options)
    except Refused as refusal:
        if "tags" in refusal.problem:
            output.fail(f"{refusal.problem['cause']} {disk.CHOOSE_TAG}")
        if refusal.code != "plan_exists":
            raise
        id = id or refusal.problem.get("plan")
        if not (id and output.can_ask() and output.confirm(f"The plan {id} exists. Merge {file} into it?")):
            known = f"The plan {id!r} exists." if id else str(refusal)
            output.fail(f"{known} To merge the file into it, add --update. For a second plan, give a new --id.")
        plan = client.import_plan(source.body(), id=id, update=True, **options)
    if plan["format"] != "snapshot" and _is_kept(file) and not options.get("dry_run"):
        links.save(links.Link.to(plan, source.path, options.get("format"), plan.get("tag")))
    return plan


def _is_kept(file: Path) -> bool:
    """A pipe cannot be synced."""
    return file.is_file() or file.is_dir()


def _earlier(client: Client, source: "PlanSource", tag: str | None) -> str | None:
    """The plan that this file was imported as here, unless it now holds other work."""
    location = source.path.resolve()
    plans = [
        link.plan
        for link in links.within(location, client)
        if Path(link.file) == location and tag in (None, link.tag)
        if not _holds_other_work(client, source, link.plan, link.format, link.tag)
    ]
    if len(plans) > 1:
        output.fail(f"{source.path} was imported as {listing(plans)}. Choose one with --id.")
    return plans[0] if plans else None


def _holds_other_work(client: Client, source: "PlanSource", plan: str, format: Format | None, tag: str | None) -> bool:
    from longpole.core.editing.file_merge import are_alike
    from longpole.formats import reading

    with disk.about(source.path):
        filed = reading.read(source.body(), format, name=source.name, usual_tag=tag)
    with suppress(Refused):  # there is no such plan yet
        return not are_alike(client.tasks(plan), filed.tasks)
    return False


def _show(plan: "Imported", file: Path, url: str, *, syncs: bool, dry_run: bool) -> None:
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
    steps = {"See what runs first, and why": ["explain", plan["id"]], "Follow the work": ["watch", plan["id"]]}
    if plan["state"] == "draft":
        steps["Accept the draft"] = ["freeze", plan["id"]]
    steps["Have agents do it"] = ["run", plan["id"]]
    if syncs:
        steps["Write progress to the file"] = ["sync", str(file)]
    if dry_run:
        output.say("Nothing was stored.")
    else:
        show_steps(url, steps)
    if "summary" in plan:
        output.say()
        output.say(batches.measure(plan["summary"]))
    if is_one_chain(plan) and not dry_run:
        way = command(url, "refine", plan["id"], "--", "claude")
        output.prose(f"It is one chain, so only one agent works at a time. To find what can run side by side: {way}")


def is_one_chain(plan: "Imported") -> bool:
    """Whether the file's order, and not its author, leaves nothing to run side by side."""
    summary = plan.get("summary")
    is_implied = any(note["kind"] == "order_implied" for note in plan["notes"])
    return bool(summary and is_implied and summary["total_tasks"] > 1 and summary["max_parallelism"] == 1)


def show_steps(url: str, steps: dict[str, list[str]]) -> None:
    for words, arguments in steps.items():
        output.say(f"{words + ':':30}{command(url, *arguments)}")


def plans_in(root: Path) -> list[dict[str, Any]]:
    """The plan files in a folder, those with open tasks first."""
    from longpole.cli import plan_source
    from longpole.formats import reading

    plans = []
    for location in plan_source.find(root):
        tags: list[str | None] = [None]
        for tag in tags:
            with suppress(OSError):
                try:
                    source = plan_source.read(location, root)
                    found = reading.read(reading.pack(source.contents), name=source.name, tag=tag)
                except Problem as problem:
                    tags += problem.extra.get("tags", []) if tag is None else []
                    continue
                work = [task for task in found.tasks if not task.get("milestone")]
                counts = {"open": sum(not task.get("status") for task in work), "tasks": len(work)}
                plans.append({"file": os.path.relpath(location), "tag": tag, "format": found.format, **counts})
    return sorted(plans, key=lambda plan: not plan["open"])


def _list_plans(url: str, json: bool) -> None:
    plans = plans_in(root := disk.repository(Path.cwd()) or Path.cwd())
    if json:
        output.as_json({"plans": plans})
    elif plans:
        words = [[str(plan["file"]), *(["--tag", str(plan["tag"])] if plan["tag"] else [])] for plan in plans]
        rows = ([p["format"], f"{p['open']} of {p['tasks']}", shlex.join(w)] for p, w in zip(plans, words, strict=True))
        output.table(["FORMAT", "OPEN", "FILE"], rows)
        output.say()
        output.say(f"Import one with, for example: {command(url, 'import', *words[0])}")
    else:
        output.prose(f'No plan was found in {root}. Name a file, or make one with `longpole plan "GOAL" -- claude`.')


def export(
    plan: PlanId,
    format: Annotated[
        Literal["snapshot", "handoff", "schedule", "markdown", "dot", "mermaid"] | None,
        typer.Option(help="Default: by the suffix of --output, or else snapshot."),
    ] = None,
    to: Annotated[Path | None, typer.Option("--output", "-o", help="Default: standard output.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Write a snapshot that is too large to import.")] = False,
    url: Url = DEFAULT_URL,
) -> None:
    """Write a plan as a snapshot, a plan file or a diagram."""
    params = {"format": format or _BY_SUFFIX.get(to.suffix.lower() if to else "", "snapshot"), "force": force or None}
    data = Client(url).send("GET", path("plans", plan, "export"), params=params)
    if to:
        with disk.about(to):
            to.write_bytes(data)
    elif sys.stdout.isatty():
        for line in data.decode().rstrip("\n").split("\n"):
            output.say(line)
    else:
        typer.echo(data, nl=False)
