"""Commands that a person can paste."""

import os
import shlex
from collections.abc import Mapping
from typing import Any

from longpole.client import DEFAULT_URL


def command(url: str, *words: str) -> str:
    """`longpole WORDS`, with `--url` if that is needed to reach the same service."""
    elsewhere = ["--url", url] if url != (os.environ.get("LONGPOLE_URL") or DEFAULT_URL) else []
    at = words.index("--") if "--" in words else len(words)
    return shlex.join(["longpole", *words[:at], *elsewhere, *words[at:]])


def of_action(url: str, action: Mapping[str, Any], attempt: int | None = None) -> str:
    """The command for a reason's `action`. With the task's `attempt`, it is refused if the task has moved on."""
    verb, fields = action["verb"], action.get("fields", {})
    names = [action[key] for key in ("plan", "task", "pool", "agent") if key in action]
    options = ["--attempt", str(attempt)] if attempt and "task" in action else []
    if verb == "set_pool":
        verb, names = "pool", [*names, str(fields["capacity"])]
    elif verb == "set_agent":
        verb, options = "agent", [word for name in fields["capabilities"] for word in ("--capability", name)]
    elif verb in ("set_budget", "set_max_running"):
        verb = "edit"
        options = [word for name, value in fields.items() for word in (f"--{name.replace('_', '-')}", str(value))]
    if any(name.startswith("-") for name in names):  # or it would be read as an option
        return command(url, verb, *options, "--", *names)
    return command(url, verb, *names, *options)
