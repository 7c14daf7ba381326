"""A task as a file to edit: its fields in TOML between `+++` lines, then its description."""

import json
import re
import tomllib
from collections.abc import Mapping
from typing import Any

# Each with what is shown, commented out, where the task has no value.
_FIELDS: dict[str, object] = {
    "title": "", "depends_on": [], "writes": [], "reads": [], "uses": {}, "requires": [], "assignee": "",
    "needs_approval": False, "priority": 0, "retries": 0, "retry_delay_seconds": 10, "lease_seconds": 3600,
    "estimate_seconds": 600, "complexity": 5, "kind": "", "group": "", "milestone": False,
    "timeout_seconds": 1800, "allow_failure": False,
}  # fmt: skip
_FILE = re.compile(r"\s*\+\+\+[ \t]*\r?\n(.*?)^\+\+\+[ \t]*(?:\r?\n|\Z)(.*?)(?:\r?\n)?", re.DOTALL | re.MULTILINE)


def fields_of(task: Mapping[str, Any]) -> dict[str, Any]:
    return {name: task[name] for name in (*_FIELDS, "description")}


def write(fields: Mapping[str, Any]) -> str:
    lines = [
        f"# {name} = {_toml(blank)}" if fields[name] is None else f"{name} = {_toml(fields[name])}"
        for name, blank in _FIELDS.items()
    ]
    advice = "# A field that you delete returns to its default. The description follows the second +++."
    return "\n".join(["+++", advice, *lines, "+++", fields["description"], ""])


def read(text: str) -> dict[str, Any]:
    """Every field, with None for those left out. Raises ValueError."""
    if not (found := _FILE.fullmatch(text)):
        raise ValueError("The fields go between two lines of +++, at the top.")
    fields = tomllib.loads("\n" + found[1])  # so that an error's line number is the file's
    if unknown := fields.keys() - _FIELDS.keys():
        raise ValueError(f"{min(unknown)!r} is not a field. They are: {', '.join(_FIELDS)}.")
    return dict.fromkeys(_FIELDS) | fields | {"description": found[2]}


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")  # JSON allows a bare DEL; TOML does not
