"""Where a plan's time went, how long the rest will take, and what would shorten that."""

from collections.abc import Mapping
from json import loads
from pathlib import Path
from typing import Annotated, Any

import typer

from longpole.cli import disk, output
from longpole.cli.output import Json, PlanId, Url
from longpole.client import DEFAULT_URL, Client
from longpole.console import commands, summaries
from longpole.core.wording import clip, duration, listing

Slots = Annotated[int | None, typer.Option(help="Workers to assume.", show_default="those at work on the plan")]
# With these, a report fits 24 lines.
_CAUSES, _LINKS, _KINDS = 5, 6, 4


def report(plan: PlanId, url: Url = DEFAULT_URL, json: Json = False) -> None:
    """Say where the time and the money went."""
    found = Client(url).account(plan)
    if json:
        output.as_json(found)
        return
    for line in summaries.account(found):
        output.prose(line)
    if not found["causes"]:
        return
    output.say()
    causes = [(seconds, found["messages"][cause]) for cause, seconds in found["causes"].items()]
    named = min(sum(seconds >= found["seconds"] / 200 for seconds, _ in causes), _CAUSES - 1)
    if len(causes) > named + 1:
        causes[named:] = [(sum(seconds for seconds, _ in causes[named:]), "other causes")]
    shares = ([duration(seconds), f"{seconds / found['seconds']:.0%}", clip(words, 60)] for seconds, words in causes)
    output.table(["TIME", "SHARE", "CAUSE"], shares)

    longest = sorted(found["chain"], key=lambda link: -link["seconds"])[:_LINKS]
    some = f", THE LONGEST {len(longest)} OF {found['chain_total']:,} LINKS" * (found["chain_total"] > len(longest))
    output.say()
    output.table(["TIME", "TASK", f"ALONG THE CHAIN{some}"], map(_link, filter(longest.__contains__, found["chain"])))

    largest = sorted(found["durations"], key=lambda row: -row["tasks"])[:_KINDS]
    if largest:
        output.say()
        heads = ["KIND", "COMPLEXITY", "TASKS", "EACH TOOK", "ESTIMATED"]
        output.table(heads, map(_durations, filter(largest.__contains__, found["durations"])))


def _link(link: Mapping[str, Any]) -> list[str]:
    by = f", by {link['agent']}" if "agent" in link else ""
    return [duration(link["seconds"]), clip(link["task"] or "-", 20), link["message"] + by]


def _durations(row: Mapping[str, Any]) -> list[object]:
    estimated = f"{duration(row['estimated_seconds'])} (took {row['ratio']:.1f}x)" if row["estimated_seconds"] else "-"
    complexity = f"{row['complexity']:g}" if row["complexity"] else "-"
    return [clip(row["kind"] or "-", 20), complexity, row["tasks"], duration(row["actual_seconds"]), estimated]


def forecast(
    plan: PlanId,
    slots: Slots = None,
    pool: Annotated[list[str] | None, typer.Option(metavar="NAME=N", help="A capacity to assume. Repeatable.")] = None,
    changes: Annotated[Path | None, typer.Option(metavar="FILE", help="A JSON body of changes to assume.")] = None,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Say how long the rest will take, as the plan is or as it could be."""
    pools = dict(map(_capacity, pool or ()))
    found = Client(url).forecast(plan, slots=slots, pools=pools, changes=_changes(changes) if changes else None)
    if json:
        output.as_json(found)
        return
    output.prose(found["summary"])
    output.prose(f"Basis: {found['basis']}")
    if found["bottleneck"]:
        output.prose(f"Bottleneck: {found['bottleneck']['message']}")
    if waiting := listing(found["waiting_for_person"], found["waiting_for_person_total"]):
        output.prose(f"Waiting for a person: {waiting}")
    if found["curve"]:
        output.say()
        marked = ([at["slots"], duration(at["p50_seconds"]) + "  (now)" * ("current" in at)] for at in found["curve"])
        output.table(["SLOTS", "LIKELY TIME"], marked)


def _capacity(text: str) -> tuple[str, int]:
    name, _, units = text.rpartition("=")
    if not (name and units.isdecimal()):
        raise typer.BadParameter(f"{text!r} is not like gpu=2.", param_hint="--pool")
    return name, int(units)


def _changes(file: Path) -> Any:
    with disk.about(file):
        data = disk.contents(file)
    try:
        return loads(data)
    except (ValueError, RecursionError) as error:
        output.fail(f"{file} is not JSON: {error}.")


def advise(plan: PlanId, slots: Slots = None, url: Url = DEFAULT_URL, json: Json = False) -> None:
    """List the steps that would finish the plan soonest. None is applied."""
    found = Client(url).advice(plan, slots=slots)
    if json:
        output.as_json(found)
        return
    if not found["advice"]:
        output.prose(found["summary"])
        return
    for number, step in enumerate(found["advice"], 1):
        output.prose(f"{number}. {step['message']}")
        for command in _commands(url, plan, step):
            output.say(f"     {command}", "cyan")
    output.say()
    output.prose(found["basis"])
    output.prose(found["note"])


def _commands(url: str, plan: str, step: Mapping[str, Any]) -> list[str]:
    if "action" in step:
        return [commands.of_action(url, step["action"])]
    if step["kind"] == "add_agent":
        return [commands.command(url, "work", plan, "-j", str(step["slots"]), "--", "YOUR-AGENT")]
    if step["kind"] == "revoke_edge" and "changes" in step:
        # The new edges come first, so that no task is free in between.
        return [
            commands.on(url, f"edge {verb}", [plan, edge["task"], edge["depends_on"]])
            for verb in ("add", "revoke")
            for edge in step["changes"].get(f"{verb}_edges", ())
        ]
    changes = step.get("changes") or {"update_tasks": [{"id": step["task"]}]}
    found = [commands.on(url, "edit", [plan, each["id"]], _options(each)) for each in changes["update_tasks"]]
    added = changes.get("add_tasks", ())
    return found + [commands.on(url, "add", [plan, half["title"]], _options(half)) for half in added]


def _options(task: Mapping[str, Any]) -> list[str]:
    lists = "depends_on", "needed_by", "writes", "reads"
    found = [f"--{name.replace('_', '-')}={value}" for name in lists for value in task.get(name, ())]
    if "estimate_seconds" in task:
        found.append(f"--estimate-seconds={task['estimate_seconds']:g}")
    return found + ["--needs-approval"] * task.get("needs_approval", False)
