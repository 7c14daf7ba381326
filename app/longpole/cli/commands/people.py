"""`longpole inbox` and `longpole answer`: what waits for a person."""

import sys
from typing import Annotated

import typer

from longpole.cli import output
from longpole.cli.commands.change import status_of
from longpole.cli.output import Attempt, Json, PlanId, TaskId, Url
from longpole.client import DEFAULT_URL, Client
from longpole.console import commands
from longpole.core.wording import clip, count

_QUESTION_LINES = 12


def inbox(
    plan: Annotated[str | None, typer.Argument(help="Default: every plan.")] = None,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """List all that waits for a person, with the command that settles each."""
    found = Client(url).inbox(plan)
    if json:
        return output.as_json(found)
    for item in found["items"]:
        reason, name = item["reason"], " ".join(filter(None, [item["plan"], item["task"]]))
        title = f": {clip(item['title'], 60)}" if item["title"] else ""
        holds_up = f" (holds up {count(item['holds_up'], 'task')})" if item["holds_up"] else ""
        output.say(f"{name}{title}{holds_up}", "yellow")
        if "question" in reason:
            lines = reason["question"].strip().split("\n")
            output.prose("Its work waits for review:" if reason.get("review") else "It asks:", "  ")
            for line in lines[:_QUESTION_LINES]:
                output.prose(line.rstrip(), "  | ")
            if rest := len(lines[_QUESTION_LINES:]):
                output.say(f"  | … {count(rest, 'more line')}")
        else:
            output.prose(reason["message"], "  ")
        for line in commands.for_reason(url, reason, item["attempt"], item.get("digest")):
            output.say(f"    {line}")
        output.say()
    if not found["items"]:
        return output.say("Nothing waits for a person.")
    more = ", and more will show once these are settled" * found["more"]
    return output.say(f"{len(found['items']):,} waiting{more}. `longpole show PLAN TASK` has the whole of a task.")


def answer(
    plan: PlanId,
    task: TaskId,
    text: Annotated[str | None, typer.Argument(help="Default: show the question, and read standard input.")] = None,
    attempt: Attempt = None,
    url: Url = DEFAULT_URL,
    json: Json = False,
) -> None:
    """Answer a task's question, or send reviewed work back with feedback."""
    client, question = Client(url), None
    if text is None and sys.stdin.isatty():
        seen = client.task(plan, task)
        question = seen["question"]
        if question is None or attempt not in (None, seen["attempts_total"]):  # before the person has typed for nothing
            output.say(f"longpole: That question is not open. {commands.on(url, 'show', [plan, task])}", err=True)
            raise typer.Exit(1)
        output.block(question, "| ", err=True)
        text, attempt = typer.prompt("Your answer", err=True), seen["attempts_total"]
    elif text is None:
        text = sys.stdin.read().strip()
    reply = client.answer(plan, task, text, attempt=attempt, question=question)
    output.result(reply, json, f"Answered. {status_of(reply)}")
