"""`longpole batches`, of a plan or straight from a file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from longpole.cli import disk, output
from longpole.cli.output import Json, Url
from longpole.client import DEFAULT_URL, Client, path
from longpole.core.problems import Problem
from longpole.core.wording import count
from longpole.schemas.file_formats import Format

FileFormat = Annotated[Format | None, typer.Option(metavar="NAME", help="Default: by the content and the name.")]
Tag = Annotated[str | None, typer.Option(help="Which tag of a Task Master file.")]
Only = Annotated[str | None, typer.Option(help="One parent or phase, with what it needs.")]


def batches(
    source: Annotated[str, typer.Argument(metavar="FILE|PLAN", help="A file needs no service.")],
    max_size: Annotated[int | None, typer.Option(ge=1, help="Most tasks in a batch.")] = None,
    write: Annotated[bool, typer.Option("--write", help="Put the schedule into a handoff file.")] = False,
    format: FileFormat = None,
    tag: Tag = None,
    only: Only = None,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Show unfinished tasks in batches that can run together."""
    file = Path(source)
    for_file = (
        write or format or tag or only or "/" in source or file.suffix in (".md", ".json", ".jsonl", ".yaml", ".csv")
    )
    found: dict[str, Any]
    if for_file or file.is_file():
        from longpole.cli import plan_source
        from longpole.formats import reading, write_back

        with disk.about(file):
            local = plan_source.read(file, disk.repository(file))
            plan = reading.read(data := local.body(), format, name=local.name, tag=tag, only=only)
            found = of_tasks(plan.tasks, max_size) | {"notes": plan.notes}
            if write and plan.format != "handoff":
                raise Problem("invalid_file", f"Only a handoff file holds a schedule, and this is {plan.format}.")
            if write:
                disk.replace(file, data, write_back.write_schedule(data, found["batches"]))
    else:
        every = list(Client(url).pages(path("plans", source, "batches"), max_size=max_size))
        found = {"batches": [batch for page in every for batch in page["batches"]], "summary": every[-1]["summary"]}
    if json:
        output.as_json(found)
        return
    _show(found)
    if write:
        output.say(f"Wrote the schedule to {file}.", "green")


def of_tasks(tasks: Any, max_size: int | None = None) -> dict[str, Any]:
    """Creates the plan in memory, as the service would."""
    from datetime import UTC, datetime

    from longpole.core.editing import changes
    from longpole.core.explain import batches
    from longpole.core.model import Plan, PlanSpec, Pool
    from longpole.core.state.world import World

    world = World(datetime.now(UTC))
    for name in {name for task in tasks for name in task.get("uses") or ()}:
        world.set_pool(name, Pool(name, 1))
    board = world.new_board(Plan(0, "file", world.now, ""), PlanSpec())
    changes.apply(board, changes.Edit(add_tasks=tasks, recording=True))
    return batches.batches(board.tasks, board.down, max_size)._asdict()


def _show(found: dict[str, Any]) -> None:
    if found.get("notes"):
        output.notes(found["notes"])
        output.say()
    if found["batches"]:
        output.table(["BATCH", "TASKS"], ([n, ", ".join(ids)] for n, ids in enumerate(found["batches"], 1)))
    output.say(measure(found["summary"]))


def measure(summary: Mapping[str, Any]) -> str:
    if not summary["total_tasks"]:
        return "No task is left to do."
    return (
        f"{count(summary['total_tasks'], 'task')} to do, and up to {summary['max_parallelism']:,} can run at once. "
        f"The critical path has {count(summary['critical_path_length'], 'task')}."
    )
