"""`longpole sync`: merge a file into its plan, then write the plan's progress into the file."""

import os
import shlex
from collections import defaultdict
from json import loads
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from longpole.cli import disk, output
from longpole.cli.calls import connect, everything
from longpole.cli.client import DEFAULT_URL, Client, Url, path
from longpole.cli.commands.files import Format, Tag
from longpole.cli.database import fail
from longpole.cli.output import Json
from longpole.core.wording import clip, count, listing, printable

if TYPE_CHECKING:
    from longpole.cli.links import Link

Tasks = list[dict[str, Any]]


def sync(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE|PLAN]", help="Default: every imported file of this repository.")
    ] = None,
    id: Annotated[str | None, typer.Option(help="The plan. Default: the one that the file was imported as.")] = None,
    format: Format = None,
    tag: Tag = None,
    force: Annotated[bool, typer.Option("--force", help="Merge even if the file looks like another plan.")] = False,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Merge a file's changes into its plan, and mark finished tasks in the file."""
    client, results = connect(url), []
    for link in _chosen(client, file, id):
        result = _sync(client, link._replace(format=format or link.format, tag=tag or link.tag), force)
        results.append(result)
        if not json:
            _show(result)
    if json:
        output.as_json({"synced": results})


def _refuse(message: str) -> NoReturn:
    fail(printable(message))


def _chosen(client: Client, file: Path | None, plan: str | None) -> list["Link"]:
    from longpole.cli import links

    if file and plan is None and not os.path.isfile(file):
        if named := links.of_plan(str(file), client):
            return named
        _refuse(
            f"{file} is neither a file nor a plan that was imported on this machine. "
            "Name both with `longpole sync FILE --id PLAN`."
        )
    if file:
        disk.read(file)  # a mistyped name is not a file that was never imported
    place = file.resolve() if file else disk.repository(Path.cwd()) or Path.cwd()
    found = [
        link
        for link in links.within(place, client)
        if plan in (None, link.plan)
        if file or (Path(link.file).exists() and disk.repository(Path(link.file)) == disk.repository(place))
    ]
    if file and plan and not found:
        return [links.Link(str(place), plan, client.call("GET", path("plans", plan))["created_at"], None, None)]
    if not found:
        _refuse(
            f"No plan at {client.url} is known to come from {file or f'a file in {place}'}. Import it with "
            "`longpole import FILE --id NAME`, or name its plan with `longpole sync FILE --id NAME`."
        )
    for link in found:
        # Through the file, each plan would take the other's progress for its own.
        twins = [other.plan for other in found if (other.file, other.tag) == (link.file, link.tag)]
        if len(twins) > 1:
            _refuse(f"{link.file} was imported as {listing(twins)}. Choose one with --id.")
    return found


def _sync(client: Client, link: "Link", force: bool) -> dict[str, Any]:
    from longpole.cli import links
    from longpole.core.editing import file_merge
    from longpole.formats import reading
    from longpole.formats.writers import write_back

    file, tasks = Path(os.path.relpath(link.file)), path("plans", link.plan, "tasks")
    data = disk.read(file)
    with disk.about(file):
        filed = reading.read(data, link.format, usual_tag=link.tag)
    link = link._replace(tag=filed.tag)

    def merge(content: bytes) -> Any:
        params = {"id": link.plan, "format": link.format, "tag": link.tag, "update": True}
        return loads(client.send("POST", "/plans/import", content=content, params=params))

    if not force:
        _require_likeness(file, filed.tasks, link.plan, everything(client, tasks))
    plan = merge(data)
    statuses, held = _finished(client, plan, everything(client, tasks))
    with disk.about(file):
        written = write_back.write_back(data, statuses, plan["format"], tag=link.tag)
    if written.data != data:
        disk.replace(file, data, written.data)
        if plan["state"] not in ("draining", "cancelled"):
            # Or the next merge would take these marks for news, and undo a reopening made in between.
            merge(written.data)
    links.save(link)
    return {
        "file": str(file),
        "plan": {name: plan[name] for name in ("id", "state", "counts")},
        "changed": plan["changed"],
        "notes": [note for note in plan["notes"] if plan["changed"] or note["kind"] in file_merge.NOTES],
        "marked": written.marked,
        "unmarked": written.unmarked,
        "held": held,
        "commands": [shlex.join(command) for command in written.commands],
    }


def _require_likeness(file: Path, filed: Any, plan: str, tasks: Tasks) -> None:
    """A path gets reused for the next piece of work, and another branch may hold another plan there."""
    ours, theirs = (
        {clip(task.get("title") or task["id"]) for task in each if not task.get("milestone")} for each in (tasks, filed)
    )
    if 4 * len(ours & theirs) < min(len(ours), len(theirs)):
        _refuse(
            f"{file} shares {count(len(ours & theirs), 'title')} with {plan}, so it looks like another plan. "
            "Import it under a new --id, or merge it anyway with --force."
        )


def _finished(client: Client, plan: dict[str, Any], tasks: Tasks) -> tuple[dict[str, Any], list[str]]:
    """The statuses to write, and the skipped tasks that must not be written.

    In a file, a cancelled task lets its dependents go on. Here a skipped one holds them back.
    """
    statuses = {task["id"]: task["status"] for task in tasks if task["status"] == "succeeded"}
    skipped = {task["id"] for task in tasks if task["status"] == "skipped"}
    # To cancel a plan is to end this run of the work, not to strike the work from the file.
    if not skipped or plan["state"] in ("draining", "cancelled"):
        return statuses, []
    needs = defaultdict(list)
    for edge in everything(client, path("plans", plan["id"], "edges")):
        needs[edge["task"]].append(edge["depends_on"])
    free, waiting = set(skipped), [name for name in needs if name not in statuses and name not in skipped]
    while waiting:
        held = free.intersection(needs[waiting.pop()])
        free -= held
        waiting += held
    return statuses | dict.fromkeys(free, "skipped"), sorted(skipped - free)


def _show(result: dict[str, Any]) -> None:
    file, plan = result["file"], result["plan"]
    if result["changed"]:
        output.say(f"Merged the changes of {file} into {plan['id']}.")
    output.notes(result["notes"])
    if result["marked"]:
        output.say(f"Marked {listing(result['marked'])} as finished in {file}.", "green")
    if result["unmarked"]:
        output.prose(f"{file} has no way to mark {listing(result['unmarked'])}.")
    if result["held"]:
        output.prose(f"Skipped, but left open in the file since other work waits for it: {listing(result['held'])}.")
    if result["commands"]:
        output.say("Beads keeps its own database. To close what has finished, run:")
        for command in result["commands"]:
            output.say(f"  {command}")
    if not any(result[name] for name in ("changed", "notes", "marked", "unmarked", "held", "commands")):
        output.say(f"{file} and {plan['id']} agree.")
    output.say(output.standing(plan))
