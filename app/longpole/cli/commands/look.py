"""Commands that only look."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import typer

from longpole.cli import output
from longpole.cli.output import Json, PlanId, Url
from longpole.client import DEFAULT_URL, Client
from longpole.console import commands
from longpole.core import wording
from longpole.core.wording import clip, moment

Status = Literal["blocked", "ready", "running", "succeeded", "failed", "skipped", "stranded"]


def plans(url: Url = DEFAULT_URL, json: Json = False) -> None:
    """List the plans."""
    found = list(Client(url).plans())
    if json:
        output.as_json({"plans": found})
    elif found:
        paid = any(p["cost"] for p in found)
        rows = (
            [
                p["id"],
                p["state"],
                p["workspace"],
                output.counts(p),
                *[output.dollars(p["cost"])] * paid,
                clip(p["title"], 60),
            ]
            for p in found
        )
        output.table(["PLAN", "STATE", "WORKSPACE", "TASKS", *["COST"] * paid, "TITLE"], rows)
    else:
        output.say(f"There are no plans. Bring one: {commands.command(url, 'import', 'FILE', '--id', 'NAME')}")


def tasks(plan: PlanId, status: Status | None = None, url: Url = DEFAULT_URL, json: Json = False) -> None:
    """List a plan's tasks."""
    found = Client(url).tasks(plan, status=status)
    if json:
        return output.as_json({"tasks": list(found)})
    rows = (
        [
            task["id"],
            wording.status(task),
            _ids(task["depends_on"], task["depends_on_total"]),
            f"{task['title']} (needs {need})" if (need := output.awaited(task)) else task["title"],
        ]
        for task in found
    )
    return output.table(["TASK", "STATUS", "DEPENDS ON", "TITLE"], rows)


def _ids(ids: list[str], total: int) -> str:
    """The first few, each whole."""
    return ", ".join(ids[:3]) + f" and {total - 3:,} more" * (total > 3) or "-"


def explain(
    plan: PlanId,
    task: Annotated[str | None, typer.Argument(help="One task, with the blockers behind it.")] = None,
    slots: Annotated[int | None, typer.Option(help="Free workers to assume. Default: 100.")] = None,
    agent: Annotated[str | None, typer.Option(help="As if this agent asked.")] = None,
    status: Annotated[Status | None, typer.Option(help="Only these tasks.")] = None,
    rows: Annotated[int, typer.Option(help="Tasks to show, up to 1,000.")] = 20,
    round: Annotated[int | None, typer.Option(help="With TASK: as it stood in this past round.")] = None,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Say what runs next, and why the rest does not."""
    from longpole.console import explanations

    client = Client(url)

    def remedy(action: Mapping[str, Any]) -> str:
        # Pasted later, these two must not settle another attempt's question.
        seen = client.task(plan, action["task"])["attempts_total"] if action["verb"] in ("answer", "accept") else None
        return commands.of_action(url, action, seen)

    if task is not None:
        one = client.explain_task(plan, task, slots=slots, agent=agent, round=round)
        if json:
            output.as_json(one)
        else:
            output.block(explanations.task_explanation(one, remedy))
        return
    if round is not None:
        raise typer.BadParameter("--round needs a TASK.")
    found = client.explain(plan, slots=slots, agent=agent, status=status, page_size=rows)
    if json:
        output.as_json(found)
        return
    for line in explanations.heading(found):
        output.prose(line)
    heads, *table = explanations.rows(found)
    output.table(heads, table)
    if found["next_cursor"]:
        output.say(f"{len(table)} of {found['total']:,} shown. See others with --rows or --status.")
    for line in explanations.remedies(found, remedy):
        output.say(line)


def pools(url: Url = DEFAULT_URL, json: Json = False) -> None:
    """List the pools."""
    found = list(Client(url).pools())
    if json:
        return output.as_json({"pools": found})
    if not found:
        return output.say(f"There are no pools. Make one: {commands.command(url, 'pool', 'NAME', 'CAPACITY')}")
    output.table(["POOL", "IN USE", "CAPACITY"], ([p["name"], p["in_use"], output.capacity(p)] for p in found))
    for pool in found:
        if until := pool["paused_until"]:
            resume = commands.on(url, "pool", [pool["name"]], ["--resume"])
            output.say(f"{pool['name']} is paused until {moment(until)}. To end that: {resume}", "yellow")
    return None


def agents(url: Url = DEFAULT_URL, json: Json = False) -> None:
    """List the registered agents."""
    found = list(Client(url).agents())
    if json:
        return output.as_json({"agents": found})
    if not found:
        return output.say("No agent is registered. Workers need not be, unless they are to have a cap or be assigned.")
    rows = ([a["name"], f"{a['running']} of {a['max_running']}", ", ".join(a["capabilities"])] for a in found)
    return output.table(["AGENT", "RUNNING", "CAPABILITIES"], rows)
