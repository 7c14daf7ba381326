"""`longpole watch`."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from longpole.cli import output
from longpole.cli.output import Json, Notify, Url
from longpole.client import DEFAULT_URL, Client
from longpole.console import commands
from longpole.core.wording import clip, duration

if TYPE_CHECKING:
    from longpole.schemas.history import EventView

UNFINISHED = 4  # the exit code of a plan that is cancelled or stuck


def _show(event: "EventView", plan: str = "") -> None:
    at = event["at"].astimezone().strftime("%H:%M:%S")
    data = {name: value for name, value in event["data"].items() if value is not None}
    if event["type"] == "plan.needs_person":  # its message names the tasks
        words = [data["message"]]
    else:
        why = _why_released(data) if event["type"] == "attempt.released" else ""
        words = [event["task"], *(f"{name}={_fact(value)}" for name, value in data.items()), why]
    line = " ".join(filter(None, [at, plan, event["type"].ljust(16), *words]))
    output.say(line.rstrip(), output.colour_of(event["type"].partition(".")[2]))


def _fact(value: object) -> str:
    """Long enough for any id, and for the last line of an error."""
    return clip(",".join(map(str, value)) if isinstance(value, list) else str(value), 500)


def _why_released(data: dict[str, Any]) -> str:
    """Takes what it words out of `data`."""
    review, parts = data.pop("review", False), []
    if question := data.pop("question", None):
        parts.append(f"{'for review' if review else 'it asks'}: {question}")
    if error := data.pop("error", None):
        parts.append(error)
    if wait_for := data.pop("wait_for", None):
        parts.append(f"it waits for {_fact(wait_for)}")
    if seconds := data.pop("retry_after_seconds", None):
        parts.append(f"again in {duration(seconds)}")
    return f"({'; '.join(parts) or 'its worker gave no reason'})"


def watch(
    plan: Annotated[str | None, typer.Argument(metavar="[PLAN]", help="Default: every plan, until stopped.")] = None,
    workspace: Annotated[str | None, typer.Option(help="With no plan: only those of this workspace.")] = None,
    after: Annotated[str | None, typer.Option(metavar="EVENT", help="Start after this one; 0 replays all.")] = None,
    keep: Annotated[bool, typer.Option("--keep", help="Go on while the plan is stuck.")] = False,
    notify: Notify = None,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Print a plan's events until it ends. Exits with 0 if it succeeded, else 4."""
    from longpole.console.notifier import Notifier

    client, say = Client(url), partial(output.say, err=True)
    patient = client.patient(say=lambda news: say(news.partition("\n")[0]))
    if plan is None:
        client.call("GET", "/whoami")  # a wrong address is an error now, and only later an outage
        events = patient.follow_all(workspace=workspace, after=after)
        say(f"Watching every plan{f' of {workspace}' if workspace else ''}. Ctrl-C ends it.")
        with Notifier(patient, None, notify, say) as notifier:
            notifier.tell_inbox(workspace)
            for each in events:
                output.as_json(each) if json else _show(each, each["plan"])
                notifier.hear(each["plan"], each)
        return
    if workspace or not (after or "0").isdecimal():
        raise typer.BadParameter("With a plan, leave --workspace out, and give --after an event's `seq`.")
    now = client.plan(plan)
    if now["state"] not in ("succeeded", "cancelled", *["stuck"] * (not keep)):
        output.say(output.standing(now), err=json)
    with Notifier(patient, plan, notify, say):
        for event in patient.follow(plan, after=int(after or now["last_seq"]), keep=keep):
            (output.as_json if json else _show)(event)
    now = patient.plan(plan)
    output.say(output.standing(now), output.colour_of(now["state"]), err=json)
    if now["state"] == "stuck":
        output.say(f"See why: {commands.on(url, 'inbox', [plan])}", err=json)
    raise typer.Exit(0 if now["state"] == "succeeded" else UNFINISHED)
