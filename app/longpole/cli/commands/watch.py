"""`longpole watch`."""

import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from json import loads
from typing import Annotated, Any

import typer

from longpole.cli import output
from longpole.cli.calls import connect
from longpole.cli.client import DEFAULT_URL, Client, Unreachable, Url, path
from longpole.cli.output import Json, PlanId
from longpole.core.wording import clip

UNFINISHED = 4  # the exit code of a plan that is cancelled or stuck
_SILENCE_SECONDS = 30  # the service pings an idle stream more often than this


def _stream(client: Client, plan: str, after: int) -> Iterator[dict[str, Any]]:
    """Events until the stream ends, for whatever cause. The next look at the plan names it."""
    import httpx2

    request: dict[str, Any] = {"params": {"after": after}, "headers": {"Accept": "text/event-stream"}}
    with (
        suppress(httpx2.TransportError),
        client.http.stream("GET", path("plans", plan, "events"), timeout=_SILENCE_SECONDS, **request) as reply,
    ):
        rest = b""
        for chunk in reply.iter_bytes():
            *lines, rest = (rest + chunk).split(b"\n")
            yield from (loads(line.removeprefix(b"data:")) for line in lines if line.startswith(b"data:"))


def _show(event: dict[str, Any]) -> None:
    at = datetime.fromisoformat(event["at"]).astimezone().strftime("%H:%M:%S")
    facts = (f"{name}={clip(str(value), 80)}" for name, value in event["data"].items() if value is not None)
    line = " ".join(filter(None, [at, event["type"].ljust(16), event["task"], *facts]))
    output.say(line.rstrip(), output.colour_of(event["type"].partition(".")[2]))


def watch(
    plan: PlanId,
    after: Annotated[int | None, typer.Option(ge=0, help="Start after this event; 0 replays all.")] = None,
    keep: Annotated[bool, typer.Option("--keep", help="Go on while the plan is stuck.")] = False,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Print a plan's events until it ends. Exits with 0 if it succeeded, else 4."""
    client, ends = connect(url), ["succeeded", "cancelled", *["stuck"] * (not keep)]
    first = now = client.call("GET", path("plans", plan))
    seen = now["last_seq"] if after is None else min(after, now["last_seq"])
    if now["state"] not in ends:
        output.say(output.standing(now), err=json)
    lost = False
    while now["state"] not in ends or seen < now["last_seq"]:
        for event in _stream(client, plan, seen):
            seen = event["seq"]
            (output.as_json if json else _show)(event)
            if seen >= now["last_seq"] and (now["state"] in ends or event["type"] in ("plan.finished", "plan.stuck")):
                break
        else:
            time.sleep(0.5)
        try:
            now, lost = client.call("GET", path("plans", plan)), False
        except Unreachable:
            if not lost:
                output.say("Lost the service. Trying again until it is back.", err=True)
            lost = True
        if now["created_at"] != first["created_at"]:
            output.say(f"{plan} was deleted, and another plan has its id.", err=True)
            raise typer.Exit(1)
    output.say(output.standing(now), output.colour_of(now["state"]), err=json)
    if now["state"] == "stuck":
        output.say(f"See why: {output.command(url, 'explain', plan)}", err=json)
    raise typer.Exit(0 if now["state"] == "succeeded" else UNFINISHED)
