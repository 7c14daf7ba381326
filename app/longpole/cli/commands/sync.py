"""`longpole sync`: merge a file into its plan, then write the plan's progress into the file."""

import os
import shlex
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from longpole.cli import disk, links, output
from longpole.cli.commands.batches import FileFormat, Tag
from longpole.cli.links import Link
from longpole.cli.output import Json, Url
from longpole.client import DEFAULT_URL, Client, path
from longpole.core import wording
from longpole.core.wording import listing

if TYPE_CHECKING:
    from longpole.schemas.imports import Imported
    from longpole.schemas.tasks import TaskItem


def sync(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE|PLAN]", help="Default: every imported file of this repository.")
    ] = None,
    id: Annotated[str | None, typer.Option(help="The plan. Default: the one that the file was imported as.")] = None,
    format: FileFormat = None,
    tag: Tag = None,
    force: Annotated[
        bool,
        typer.Option(
            "--force", help="Merge a file that looks like another plan, and mark tasks whose code is not here."
        ),
    ] = False,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Merge a file's changes into its plan, and mark finished tasks in the file."""
    client, results = Client(url), []
    for link in _chosen(client, file, id):
        result = _sync(client, link._replace(format=format or link.format, tag=tag or link.tag), force)
        results.append(result)
        if not json:
            _show(result)
    if json:
        output.as_json({"synced": results})


def _chosen(client: Client, file: Path | None, plan: str | None) -> list[Link]:
    if file and plan is None and not os.path.isfile(file):
        if named := links.of_plan(str(file), client):
            return named
        if not os.path.isdir(file):
            output.fail(
                f"{file} is neither a file nor a plan that was imported on this machine. "
                "Name both with `longpole sync FILE --id PLAN`."
            )
    if file:
        with disk.about(file):
            file.stat()  # a mistyped name is not a file that was never imported
    location = file.resolve() if file else disk.repository(Path.cwd()) or Path.cwd()
    found = [
        link
        for link in links.within(location, client)
        if plan in (None, link.plan)
        if file or (Path(link.file).exists() and disk.repository(Path(link.file)) == disk.repository(location))
    ]
    if file and plan and not found:
        return [Link.to(client.plan(plan), location, None, None)]
    if not found:
        output.fail(
            f"No plan at {client.url} is known to come from {file or f'a file in {location}'}. Import it with "
            "`longpole import FILE --id NAME`, or name its plan with `longpole sync FILE --id NAME`."
        )
    for link in found:
        # Through the file, each plan would take the other's progress for its own.
        twins = [other.plan for other in found if (other.file, other.tag) == (link.file, link.tag)]
        if len(twins) > 1:
            output.fail(f"{link.file} was imported as {listing(twins)}. Choose one with --id.")
    return found


def _sync(client: Client, link: Link, force: bool) -> dict[str, Any]:
    from longpole.cli import plan_source
    from longpole.core.editing import file_merge
    from longpole.formats import reading, write_back

    file = Path(os.path.relpath(link.file))
    with disk.about(file):
        source = plan_source.read(file, disk.repository(file))
        filed = reading.read(data := source.body(), link.format, name=source.name, usual_tag=link.tag)
    link = link._replace(tag=filed.tag)
    hints = source.hints() | {"tag": link.tag}

    def merge(body: bytes) -> "Imported":
        return client.import_plan(body, id=link.plan, format=link.format, update=True, **hints)

    # A path gets reused for the next piece of work, and another branch may hold another plan there.
    if not force and not file_merge.are_alike(client.tasks(link.plan), filed.tasks):
        output.fail(
            f"{file} shares few titles with {link.plan}, so it looks like another plan. "
            "Import it under a new --id, or merge it anyway with --force."
        )
    plan = merge(data)
    tasks = list(client.tasks(link.plan))
    statuses, held = _finished(client, plan, tasks)
    ticked = {task["id"] for task in filed.tasks if task.get("status") == "succeeded"}
    unmerged = {} if force else _unmerged(client, link.plan, file, [task for task in tasks if task["id"] not in ticked])
    statuses = {id: status for id, status in statuses.items() if id not in unmerged}
    with disk.about(file):
        written = write_back.write_back(data, statuses, link.format, usual_format=plan["format"], **hints)
    if written.files:
        source.write(written.files, locked=plan["format"] == "taskmaster")
        if plan["state"] not in ("draining", "cancelled"):
            # Or the next merge would take these marks for news, and undo a reopening made in between.
            merge(source.body(written.files))
    links.save(link)
    return {
        "file": str(file),
        "plan": {"id": plan["id"], "state": plan["state"], "counts": plan["counts"]},
        "changed": plan["changed"],
        "notes": [note for note in plan["notes"] if plan["changed"] or note["kind"] in file_merge.NOTES],
        "marked": written.marked,
        "unmarked": written.unmarked,
        "held": held,
        "unmerged": {
            task["id"]: unmerged[task["id"]] for task in tasks if task["id"] in unmerged and not task["milestone"]
        },
        "stale": source.is_stale_export(),
        "commands": [shlex.join(command) for command in written.commands],
    }


def _finished(client: Client, plan: "Imported", tasks: list["TaskItem"]) -> tuple[dict[str, Any], list[str]]:
    """The statuses to write, and the skipped tasks that must not be written.

    In a file, a cancelled task lets its dependents go on. Here a skipped one holds them back.
    """
    statuses: dict[str, Any] = {task["id"]: task["status"] for task in tasks if task["status"] == "succeeded"}
    skipped = {task["id"] for task in tasks if task["status"] == "skipped"}
    # To cancel a plan is to end this run of the work, not to strike the work from the file.
    if not skipped or plan["state"] in ("draining", "cancelled"):
        return statuses, []
    needs = defaultdict(list)
    for edge in client.edges(plan["id"]):
        needs[edge["task"]].append(edge["depends_on"])
    free, waiting = set(skipped), [name for name in needs if name not in statuses and name not in skipped]
    while waiting:
        held = free.intersection(needs[waiting.pop()])
        free -= held
        waiting += held
    return statuses | dict.fromkeys(free, "skipped"), sorted(skipped - free)


def _unmerged(client: Client, plan: str, file: Path, tasks: list["TaskItem"]) -> dict[str, str]:
    """The successes whose code this checkout lacks, and the milestones over them, with the branch that has it."""
    from longpole.work import history

    succeeded = [task for task in tasks if task["status"] == "succeeded"]
    ran = [task["id"] for task in succeeded if task["attempts_total"] and not task["milestone"]]
    if not ran:
        return {}
    view = client.call("GET", path("plans", plan))
    checkout = disk.repository(file) or Path.cwd()
    lacking = history.lacking(checkout, view, ran, lambda id: client.call("GET", path("plans", plan, "tasks", id)))
    milestones, above = {task["id"] for task in succeeded if task["milestone"]}, defaultdict(list)
    for edge in client.edges(plan) if lacking and milestones else ():
        if edge["task"] in milestones:
            above[edge["depends_on"]].append(edge["task"])
    waiting = list(lacking)
    for id in waiting:
        waiting += (fresh := [milestone for milestone in above[id] if milestone not in lacking])
        lacking |= dict.fromkeys(fresh, lacking[id])
    return lacking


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
    if unmerged := result["unmerged"]:
        output.prose(
            f"Left open, since this checkout lacks their code: {listing(list(unmerged))}. "
            f"Run `{wording.command('land', [plan['id']])}`, or mark them anyway with --force."
        )
    if result["stale"]:
        output.prose(f"Beads' database is newer than {file}. Run `bd export -o {shlex.quote(file)}`, and sync again.")
    if result["commands"]:
        output.say("Beads keeps its own database. To close what has finished, run:")
        for command in result["commands"]:
            output.say(f"  {command}")
    if not any(
        result[name] for name in ("changed", "notes", "marked", "unmarked", "held", "unmerged", "stale", "commands")
    ):
        output.say(f"{file} and {plan['id']} agree.")
    output.say(output.standing(plan))
