"""`longpole plan`: the user's own agent turns a goal into a plan file and a draft."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from longpole.cli import background, disk, links, output
from longpole.cli.commands import batches, files
from longpole.cli.output import Json, Url
from longpole.client import DEFAULT_URL, Client, Refused


def plan(
    goal: Annotated[str, typer.Argument(help="What the plan should achieve.")],
    command: Annotated[list[str], typer.Argument(metavar="-- AGENT...", help="claude, codex or another command.")],
    id: Annotated[str | None, typer.Option(help="The plan's id. Default: the first words of the goal.")] = None,
    to: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: ID.plan.yaml at the top of the repository.")
    ] = None,
    tries: Annotated[int, typer.Option(ge=1, le=10, help="How often the agent may answer.")] = 3,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Have your agent read the repository and write a plan for a goal."""
    from longpole.cli import proposal

    if not goal.strip():
        raise typer.BadParameter("The goal is empty.")
    repository, client = disk.repository(Path.cwd()), Client(url := background.ensure_service(url))
    root, id = repository or Path.cwd(), id or proposal.id_for(goal)
    file = to or Path(os.path.relpath(root / f"{id}.plan.yaml"))
    options = {"format": "longpole", "repository": (repository and repository.name) or None}
    # Whatever could stop the plan from being kept is tried before the agent spends tokens on it.
    try:
        client.import_plan('{"tasks": [{"id": "A"}]}', id=id, dry_run=True, **options)
    except Refused as refusal:
        if refusal.code == "plan_exists":
            output.fail(f"The plan {id} exists. Choose another with --id.")
        raise
    if file.exists() or not os.access(file.parent, os.W_OK):
        output.fail(f"{file} {'exists' if file.exists() else 'cannot be written'}. Choose another file with -o.")

    def check(answer: str) -> tuple[str, Any, dict[str, Any]]:
        text, tasks = proposal.as_file(answer, id, goal, {"retries": files.RETRIES})
        return text, tasks, batches.of_tasks(tasks)

    text, tasks, found = proposal.obtain(command, proposal.plan_prompt(goal), root, tries, check)
    with disk.about(file), file.open("xb") as opened:
        opened.write(text.encode())
    output.say(f"Saved the plan as {file}.", "green", err=json)
    stored = client.import_plan(text, **options)
    links.save(links.Link.to(stored, file, "longpole", None))
    if json:
        output.as_json({**stored, "file": str(file), "batches": found["batches"]})
        return
    titles = {task["id"]: task.get("title") for task in tasks}
    rows = ([n, id, titles[id]] for n, batch in enumerate(found["batches"], 1) for id in batch)
    output.say()
    output.table(["BATCH", "TASK", "TITLE"], rows)
    output.say(batches.measure(found["summary"]))
    output.say()
    output.say(f"{id} is a draft, so nothing runs yet.")
    slots = str(min(found["summary"]["max_parallelism"], 4))
    steps = {
        "After editing the file": ["sync", str(file)],
        "Accept the plan": ["freeze", id],
        "Then run it": ["run", id, "-j", slots, "--", *command],
    }
    files.show_steps(url, steps)
