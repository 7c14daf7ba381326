"""`longpole show`."""

from collections.abc import Mapping
from datetime import UTC, datetime
from json import dumps
from typing import Any

from longpole.cli import output
from longpole.cli.commands.edit import whole_task
from longpole.cli.output import Json, PlanId, TaskId, Url
from longpole.client import DEFAULT_URL, Client
from longpole.console import commands
from longpole.core import wording
from longpole.core.wording import count, duration

View = Mapping[str, Any]


def show(plan: PlanId, task: TaskId, url: Url = DEFAULT_URL, json: Json = False) -> None:
    """Show one task: its text, notes, output, cost and every attempt."""
    from longpole.console.explanations import sentence
    from longpole.work.attempt import State, of_task
    from longpole.work.names import Names

    client = Client(url)
    view = whole_task(client, plan, task)
    local = of_task(Names.of(client.plan(plan)), task)
    for attempt in view["attempts"]:
        if here := local.get(attempt["attempt"]):
            attempt |= {"log": str(here.log) if here.log.exists() else None, "branch": here.live_branch}
    if json:
        output.as_json(view)
        return
    reasons = client.explain_task(plan, task)["reasons"]
    status = wording.status(view)
    output.say(f"{' '.join(filter(None, [task, view['title']]))}: {status}", output.colour_of(status))
    for reason in reasons:
        reason.pop("when_chosen", None)  # that is for `explain`
        merged_by_accept = reason["code"] == "done_elsewhere" and State.of(view) != State()
        output.prose("Its work was accepted and merged." if merged_by_accept else sentence(reason), "  ")
    _facts(
        {
            "Spent": _spent(sum(map(_tokens, view["attempts"])), view["cost"]),
            "Depends on": ", ".join(view["depends_on"]),
            "Writes": ", ".join(view["writes"]),
            "Reads": ", ".join(view["reads"]),
        }
    )
    _section("Description", view["description"])
    for note in view["notes"]:
        by = f" by {note['by']}" if note["by"] else ""
        _section(f"{note['kind'].capitalize()}{by}, {_time(note['at'])}", note["text"] or "-")
    _section("Output", view["output"])
    if State.of(view) == State():  # that of `work` is its own bookkeeping
        _section("Evidence", view["evidence"])
    if earlier := view["attempts_total"] - len(view["attempts"]):
        output.say()
        output.say(f"Not shown: {count(earlier, 'earlier attempt')}.")
    for attempt in sorted(view["attempts"], key=lambda each: each["attempt"]):
        output.say()
        name = f"Merge of attempt {attempt['merges']}" if "merges" in attempt else f"Attempt {attempt['attempt']}"
        _attempt(name, attempt, "")
        known = State.of(attempt)
        _facts({"Command": known.command, "Log": attempt.get("log"), "Branch": attempt.get("branch")})
        _facts({"Merge": known.merge, "Check": known.check, "Changed tests": ", ".join(known.changed_tests)})
    offered = []
    for reason in reasons:  # a stranded task's action is on the task behind it
        own = "action" in reason and reason["action"].get("task") == task
        offered += commands.for_reason(
            url, reason, view["attempts_total"] if own else None, view["digest"] if own else None
        )
    _section("To move on", "\n".join(dict.fromkeys(offered)))


def _attempt(name: str, attempt: View, indent: str) -> None:
    seconds = ((attempt["ended_at"] or datetime.now(UTC)) - attempt["started_at"]).total_seconds()
    merged = "merges" in attempt and attempt["status"] == "done_elsewhere"  # by `longpole accept`
    facts = [
        "succeeded" if merged else wording.status(attempt),
        attempt["agent"],
        _time(attempt["started_at"]),
        duration(max(seconds, 0)),
    ]
    facts.append(_spent(attempt["tokens"], attempt["cost"]))
    output.say(f"{indent}{name}: {', '.join(filter(None, facts))}", output.colour_of(attempt["status"]))
    if attempt["error"]:
        output.block(attempt["error"], f"{indent}  | ")
    if attempt["progress"] and attempt["status"] != "succeeded":
        output.say(f"{indent}  Latest step: {attempt['progress']}")
    for child in attempt["children"]:
        _attempt(f"Delegated {child['title'] or child['id']}", child, f"{indent}  ")


def _facts(facts: View) -> None:
    """Not wrapped, since they hold names to copy."""
    for name, value in facts.items():
        if value:
            output.say(f"  {name}: {value}")


def _section(title: str, value: object) -> None:
    if value not in (None, ""):
        output.say()
        output.say(f"{title}:")
        output.block(value if isinstance(value, str) else dumps(value, indent=2, ensure_ascii=False), "  ")


def _tokens(attempt: View) -> int:
    return int(attempt["tokens"] or 0) + sum(map(_tokens, attempt["children"]))


def _spent(tokens: int | None, cost: float | None) -> str:
    return ", ".join(([count(tokens, "token")] if tokens else []) + ([output.dollars(cost)] if cost else []))


def _time(at: datetime) -> str:
    return at.astimezone().strftime("%Y-%m-%d %H:%M:%S")
