"""Commands that a person can paste."""

import os
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from longpole.client import DEFAULT_URL, Refused, credentials
from longpole.core import wording

_ADVICE = {
    "unauthorized": "Set LONGPOLE_TOKEN to a valid one. On the service's machine, `longpole token show` prints one.",
    "plan_not_found": "`longpole plans` lists them.",
    "task_not_found": "`longpole tasks PLAN` lists them.",
    "edge_not_found": "`longpole tasks PLAN` shows what each task waits for.",
    "pool_not_found": "`longpole pools` lists them.",
    "agent_not_found": "`longpole agents` lists them.",
    "unknown_pool": "Create it with `longpole pool NAME CAPACITY`.",
}
_INSIDE_RUN = "Commands that `longpole work` starts need the run's LONGPOLE_TOKEN. This one lacks it, or the run ended."


def _elsewhere(url: str) -> list[str]:
    """`--url`, if that is needed to reach the same service."""
    return ["--url", url] if url != (os.environ.get("LONGPOLE_URL") or DEFAULT_URL) else []


def command(url: str, *words: str) -> str:
    at = words.index("--") if "--" in words else len(words)
    return shlex.join(["longpole", *words[:at], *_elsewhere(url), *words[at:]])


def on(url: str, verb: str, names: Sequence[str], options: Sequence[str] = ()) -> str:
    """A command on ids."""
    return wording.command(verb, names, [*options, *_elsewhere(url)])


def of_action(url: str, action: Mapping[str, Any], attempt: int | None = None, digest: str | None = None) -> str:
    """The command for a reason's `action`. With the task's `attempt` or `digest`, it is refused if those change."""
    verb, fields = action["verb"], action.get("fields", {})
    names = [action[key] for key in ("plan", "task", "pool", "agent") if key in action]
    options = ["--attempt", str(attempt)] if attempt and "task" in action else []
    if verb == "approve" and digest:
        options += ["--digest", digest]
    elif verb == "set_pool":
        verb, names = "pool", [*names, str(fields["capacity"])]
        options = ["--per-seconds", str(fields["per_seconds"])] if "per_seconds" in fields else []
    elif verb == "set_agent":
        verb, options = "agent", [word for name in fields["capabilities"] for word in ("--capability", name)]
    elif verb in ("set_budget", "set_max_running"):
        verb = "edit"
        options = [word for name, value in fields.items() for word in (f"--{name.replace('_', '-')}", str(value))]
    return on(url, verb, names, options)


def for_reason(url: str, reason: Mapping[str, Any], attempt: int | None, digest: str | None = None) -> list[str]:
    """The command that settles a reason, if it needs one. A review has three: look, accept, or send it back."""
    if "command" in reason:
        return [command(url, *shlex.split(reason["command"])[1:])]
    if not (action := reason.get("action")):
        return []
    if not reason.get("review"):
        return [of_action(url, action, attempt, digest)]
    settle = (of_action(url, {**action, "verb": verb}, attempt) for verb in ("accept", "answer"))
    return [on(url, "diff", [action["plan"], action["task"]]), *settle]


def for_error(error: Exception) -> str:
    """An error's message. The service names the way out of a refusal in HTTP's terms, and this in commands."""
    if isinstance(error, Refused) and "cause" in error.problem and error.code in _ADVICE:
        advice = _INSIDE_RUN if error.code == "unauthorized" and credentials.inside_run() else _ADVICE[error.code]
        return f"{error.problem['cause']} {advice}"
    return str(error)
