"""Longpole's own format: the body of POST /plans, as JSON or YAML. It means here just what it means there."""

import json
from collections.abc import Mapping
from typing import Any

from longpole.core.problems import Problem
from longpole.formats.assembly.outline import Entry, Marker, Outline, invalid, shown
from longpole.formats.assembly.statuses import Finish, State
from longpole.formats.readers import taskmaster
from longpole.formats.values import yaml_values
from longpole.formats.values.field_edits import JsonEditor, YamlEditor, field_marker
from longpole.formats.values.json_values import Path, Spelled
from longpole.schemas import parsing
from longpole.schemas.plans import PlanIn

# Losing one of these would let work start that should not.
_PLAN_GUARDS = ("defaults", "state", "max_running", "token_budget")
_TASK_GUARDS = ("needs_approval", "depends_on", "uses", "reads", "writes")
_STATES: dict[str | None, State] = {None: "open", "succeeded": "done", "skipped": "cancelled"}
_MARKS: dict[Finish, object] = {"succeeded": "succeeded", "skipped": "skipped"}


def telling_field(root: Mapping[str, Any]) -> str | None:
    """A field of Longpole's that must not be ignored, in JSON that has `tasks` or Task Master's tags."""
    on_tasks = (name for row in taskmaster.all_rows(root) for name in _TASK_GUARDS if row.get(name))
    return next((name for name in _PLAN_GUARDS if root.get(name) is not None), None) or next(on_tasks, None)


def read_json(outline: Outline, text: str, root: dict[str, Any]) -> Marker:
    return field_marker(JsonEditor, text, _read(outline, root), _MARKS)


def read_yaml(outline: Outline, text: str) -> Marker:
    root = yaml_values.load(text, unique=True)
    if not isinstance(root, dict) or "tasks" not in root:
        found = f", with {', '.join(map(shown, list(root)[:6]))}" if isinstance(root, dict) else ""
        raise invalid(
            "line 1", f"this is YAML of another layout{found}. Longpole reads a list `tasks` of its own fields."
        )
    return field_marker(YamlEditor, text, _read(outline, root), _MARKS)


def _read(outline: Outline, root: dict[str, Any]) -> dict[str, Path]:
    for row in root["tasks"] if isinstance(root.get("tasks"), list) else ():
        if isinstance(row, dict):
            row |= {name: _spelled(row[name]) for name in row.keys() & {"id", "group", "depends_on"}}
    try:
        plain = json.loads(json.dumps(root))  # with plain numbers, not `Spelled`
        plan = parsing.validate(PlanIn, plain, prefix="At $.")
    except Problem as problem:
        code = problem.code if problem.code == "too_large" else "invalid_file"
        raise Problem(code, f"{problem.detail} (The file was read as Longpole's own format.)") from None
    outline.title, outline.description = plan.title, plan.description
    outline.settings = plan.model_dump(include=plan.model_fields_set - {"title", "description", "tasks"})
    for n, task in enumerate(plan.tasks):
        entry = Entry(task["id"], f"$.tasks[{n}]", state=_STATES[task.get("status")], given=task)
        outline.link(outline.add(entry), task.get("depends_on") or ())
    for entry, task in zip(outline.entries.values(), plan.tasks, strict=True):
        outline.require(entry.needs, f"{entry.where}.depends_on")
        outline.require(filter(None, [task.get("group")]), f"{entry.where}.group")
        if entry.id in entry.needs:
            raise invalid(f"{entry.where}.depends_on", f"{shown(entry.id)} waits for itself. Remove that.")
    return {id: ("tasks", n, "status") for n, id in enumerate(outline.entries)}


def _spelled(value: Any) -> Any:
    """An id such as 1.10 needs no quotes."""
    if isinstance(value, list):
        return [str(item) if isinstance(item, Spelled) else item for item in value]
    return str(value) if isinstance(value, Spelled) else value
