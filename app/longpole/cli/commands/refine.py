"""`longpole refine`: the user's own agent finds which tasks of a plan can run side by side."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from json import loads
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from longpole.cli import disk, links, output
from longpole.cli.output import Json, PlanId, Url
from longpole.client import DEFAULT_URL, Client, Refused, path
from longpole.console.commands import command as spelled
from longpole.core.problems import Problem
from longpole.core.wording import clip, count, duration

if TYPE_CHECKING:
    from longpole.schemas.imports import Refined

_SLOTS = 4  # assumed for a plan that has no workers yet
_ASSUMED_SECONDS = 600


def refine(
    plan: PlanId,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="-- AGENT...", help="claude, codex or another command.")
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Restore the file's order.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Apply it without asking.")] = False,
    slots: Annotated[
        int | None, typer.Option("--slots", "-j", ge=1, help="Agents to assume.", show_default="those at work, or 4")
    ] = None,
    tries: Annotated[int, typer.Option(ge=1, le=10, help="How often the agent may answer.")] = 3,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Have your agent find which tasks can run side by side."""
    client = Client(url)
    if undo == bool(command):
        raise typer.BadParameter("Give an agent after --, such as `-- claude`, or else --undo.")
    if undo:
        reply = client.refine(plan, [])
        said = f"{plan} follows its file's order again." if reply["changed"] else f"{plan} has no refinement."
        output.result(reply, json, said)
    elif json and not yes:
        raise typer.BadParameter("--json cannot ask, so it needs --yes.")
    elif not offer(client, plan, command or (), slots, tries=tries, yes=yes, json=json) and not output.can_ask():
        output.fail("Nothing was changed, as there is no terminal to ask on. Add --yes to apply it.")


def offer(
    client: Client,
    plan: str,
    command: Sequence[str],
    slots: int | None,
    *,
    tries: int = 3,
    yes: bool = False,
    json: bool = False,
) -> bool:
    """Ask the agent, show what would change, and apply it on a yes. False if it was declined."""
    from longpole.cli import proposal
    from longpole.core.editing.refinement import MOST_TASKS

    saved = loads(client.export_plan(plan))
    if not any((saved["source"] or {}).get("implied", {}).values()):
        output.fail(f"No edge of {plan} came from the order of a file, so there is nothing to refine.")
    if len(saved["tasks"]) > MOST_TASKS:
        output.fail(f"{plan} has over {MOST_TASKS:,} tasks, which is too many to refine.")
    file = links.path_of(plan, saved["plan"]["created_at"])
    root = disk.repository(file if file and file.exists() else Path.cwd()) or Path.cwd()

    def check(answer: str) -> tuple[list[Any], "Refined"]:
        tasks = proposal.refined_tasks(answer)
        try:
            return tasks, client.refine(plan, tasks, dry_run=True)
        except Refused as refusal:
            if refusal.code not in ("cycle", "unknown_task", "invalid"):
                raise
            raise Problem("invalid", refusal.problem["detail"]) from None

    tasks, result = proposal.obtain(command, proposal.refine_prompt(saved, file, root), root, tries, check)
    revision = client.plan(plan)["revision"]
    if not json:
        if not result["changed"]:
            output.say(f"The agent would change nothing in {plan}.")
            return True
        _show_changes(saved, result["changes"])
        _show_times(client, saved, result, slots)
    if not (yes or (output.can_ask() and output.confirm("Apply this?"))):
        return False
    reply = client.refine(plan, tasks, if_revision=revision)
    way_back = spelled(client.url, "refine", plan, "--undo")
    output.result(reply, json, f"Refined {plan}. Its file is unchanged. To go back: {way_back}")
    return True


def _show_changes(saved: Mapping[str, Any], changes: Mapping[str, Any]) -> None:
    from longpole.formats.assembly.cycles import postorder

    tasks = {task["id"]: task for task in saved["tasks"]}
    before: defaultdict[str, set[str]] = defaultdict(set)
    for edge in saved["edges"]:
        if not edge.get("revoked_at") and tasks[edge["task"]]["status"] != "succeeded":
            before[edge["task"]].add(edge["depends_on"])
    after = defaultdict(set, {id: set(needs) for id, needs in before.items()})
    for edge in changes["revoke_edges"]:
        after[edge["task"]].discard(edge["depends_on"])
    for edge in changes["add_edges"]:
        after[edge["task"]].add(edge["depends_on"])
    updates = {fields["id"]: fields for fields in changes["update_tasks"]}
    work = [id for id, task in tasks.items() if task["status"] != "succeeded" and not task.get("milestone")]
    for id in work:
        # A wait also goes when an edge further up does.
        was, now = (set(postorder(graph, [id])) for graph in (before, after))
        fields = updates.get(id, {})
        lines = {
            "no longer waits for": [other for other in work if other in was and other not in now],
            "now also waits for": [other for other in work if other in now and other not in was],
            "writes": fields.get("writes") or [],
            "needs": ["approval"] * bool(fields.get("needs_approval")),
        }
        if any(lines.values()):
            output.say(f"{id}  {clip(tasks[id].get('title') or '', 70)}", "cyan")
        for words, names in lines.items():
            if names:
                output.prose(f"{words} {', '.join(names)}", "    ")


def _show_times(client: Client, saved: Mapping[str, Any], result: "Refined", slots: int | None) -> None:
    plan, changes = result["id"], result["changes"]
    present = client.forecast(plan, slots=slots)
    slots = slots or present["workers"] or _SLOTS
    assumed = []
    if present["p50_seconds"] is None:
        waiting = (task for task in saved["tasks"] if task["status"] != "succeeded" and not task.get("milestone"))
        assumed = [{"id": task["id"], "estimate_seconds": _ASSUMED_SECONDS} for task in waiting]
    supposed = {"update_tasks": assumed}, changes | {"update_tasks": changes["update_tasks"] + assumed}
    times = [duration(client.forecast(plan, slots=slots, changes=each)["p50_seconds"] or 0) for each in supposed]
    summaries = client.call("GET", path("plans", plan, "batches"))["summary"], result["summary"]
    chains = [count(summary["critical_path_length"], "task") for summary in summaries]
    output.say()
    output.table(["", "BEFORE", "AFTER"], [["Longest chain", *chains], [f"Time on {count(slots, 'slot')}", *times]])
    if assumed:
        output.prose(f"No durations are known yet, so each task counts as about {duration(_ASSUMED_SECONDS)}.")
