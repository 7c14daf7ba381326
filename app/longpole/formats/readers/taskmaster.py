"""Task Master's tasks.json."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from longpole.core import limits
from longpole.core.problems import Problem
from longpole.formats.assembly.outline import Entry, Marker, Outline, invalid, shown
from longpole.formats.values.field_edits import JsonEditor, field_marker
from longpole.formats.values.json_values import (
    Path,
    as_id,
    as_ids,
    as_list,
    as_object,
    as_text,
    full_text,
    json_path,
    load,
)

REPORT = re.compile(r"(?:task-complexity|complexity-report)(?:-report)?(?:_(?P<tag>[^/]+))?\.json$")
_OWN_FIELDS = ("dependencies", "subtasks", "details", "testStrategy")
_LONG_FIELDS = {"details": "Details", "testStrategy": "Test strategy"}
_TAKEN = {"id", "title", "description", "status", "dependencies", "subtasks", "priority", "complexity"}
_TAKEN |= _LONG_FIELDS.keys()


def recognises(root: Mapping[str, Any]) -> bool:
    return "tasks" in root or bool(_tags(root))


def all_rows(root: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """The tasks and subtasks of every tag, whatever else is wrong with the file."""
    lists = [root.get("tasks"), *(root[tag]["tasks"] for tag in _tags(root))]
    while lists:
        for row in rows if isinstance(rows := lists.pop(), list) else ():
            if isinstance(row, dict):
                lists.append(row.get("subtasks"))
                yield row


def telling_field(root: Mapping[str, Any]) -> str | None:
    """A field or a value that Task Master writes and Longpole's own format does not allow."""
    for row in all_rows(root):
        if name := next((name for name in _OWN_FIELDS if name in row), None):
            return name
        if row.get("status") not in (None, "succeeded", "skipped"):
            return f"status: {as_text(row['status'])[:40]}"
        if isinstance(row.get("priority"), str):
            return f"priority: {row['priority'][:40]}"
    holders = [f"{tag[:40]}.tasks" for tag in _tags(root)] + [name for name in ("metadata", "meta") if name in root]
    return next(iter(holders), None)


def read(outline: Outline, text: str, root: Mapping[str, Any], tag: str | None) -> Marker:
    path = _chosen(outline, root, tag)
    outline.tag = str(path[0]) if path else "master"
    holder = root[outline.tag] if path else root
    about = holder.get("metadata") or holder.get("meta")
    if isinstance(about, dict):
        outline.title = as_text(about.get("projectName") or about.get("name"))
        outline.description = as_text(about.get("description"))

    fields, names, subtasks = dict[str, Path](), dict[str, list[str]](), dict[str, list[Entry]]()

    def add(rows: object, path: Path, parent: str | None) -> None:
        for n, value in enumerate(as_list(rows, json_path(path))):
            row = as_object(value, where := json_path((*path, n)))
            entry = outline.add(_entry(outline, row, where, parent))
            fields[entry.id] = (*path, n, "status")
            names[entry.id] = as_ids(row.get("dependencies"), f"{where}.dependencies")
            if parent:
                subtasks.setdefault(parent, []).append(entry)
            add(row.get("subtasks"), (*path, n, "subtasks"), entry.id)

    add(holder.get("tasks"), (*path, "tasks"), None)
    for id, entry in outline.entries.items():
        outline.link(entry, [_resolve(outline, entry, name) for name in names[id]])
        # Task Master writes `"dependencies": []` by default, also on "Write tests for it", so that states nothing.
        entry.stated = bool(names[id])
    for family in subtasks.values():
        outline.sequence([entry] for entry in family)
    return field_marker(JsonEditor, text, fields, {"succeeded": "done", "skipped": "cancelled"})


def read_reports(outline: Outline, files: Mapping[str, str]) -> None:
    """Take complexities from the report of the outline's tag. A task that was renamed since has an old score."""
    for name, text in files.items():
        if (report := REPORT.search(name)) and (report["tag"] or "master") == outline.tag:
            try:
                rows = as_list(as_object(load(text), "$").get("complexityAnalysis"), "$")
                for row in (as_object(row, "$") for row in rows):
                    entry = outline.entries.get(str(row.get("taskId")))
                    if entry and entry.complexity is None and row.get("taskTitle") in (None, entry.title):
                        outline.rate(entry, {"complexity": row.get("complexityScore")})
                        outline.notes.add("report_read", name)
            except Problem:
                outline.notes.add("report_unread", name)


def _tags(root: Mapping[str, Any]) -> list[str]:
    return [tag for tag, value in root.items() if isinstance(value, dict) and "tasks" in value]


def _chosen(outline: Outline, root: Mapping[str, Any], tag: str | None) -> Path:
    tags = _tags(root)
    # Task Master itself takes an untagged file as the tag `master`.
    if "tasks" in root and "tasks" not in tags and (root["tasks"] or not tags) and tag in (None, "master"):
        return ()
    filled = [name for name in tags if root[name]["tasks"]]
    choice = ", ".join(map(shown, filled[: limits.PAGE]))
    way = {"advice": "Choose one with tag=.", "tags": filled[: limits.PAGE]}
    if tag is not None:
        if tag not in tags:
            if not filled:
                raise invalid("$", f"there is no tag {shown(tag)}. Leave the tag out.")
            raise invalid("$", f"there is no tag {shown(tag)}, only {choice}.", **way)
        return (tag,)
    if len(filled) > 1:
        raise invalid("$", f"several tags have tasks: {choice}.", **way)
    if not filled:
        raise invalid("$", 'there are no tasks. Expected {"tasks": [...]} or {"<tag>": {"tasks": [...]}}.')
    if len(tags) > 1:
        outline.notes.add("tag_chosen", filled[0][:200])
    return (filled[0],)


def _entry(outline: Outline, task: Mapping[str, Any], where: str, parent: str | None) -> Entry:
    id = as_id(task.get("id"), f"{where}.id")
    if parent:
        # Expanding a task twice numbers its subtasks from 1 again.
        id = outline.distinct(id if id.startswith(f"{parent}.") else f"{parent}.{id}")
    entry = Entry(id, where, as_text(task.get("title")), full_text(task, _LONG_FIELDS), parent=parent)
    outline.keep(entry, task, _TAKEN)
    entry.state = outline.state(entry, task.get("status"))
    outline.rate(entry, task)
    return entry


def _resolve(outline: Outline, entry: Entry, name: str) -> str:
    if not entry.parent or ("." in name and name in outline.entries):
        return name
    sibling = f"{entry.parent}.{name}"
    if sibling in outline.entries and sibling != entry.id:
        return sibling
    if name in outline.entries:
        outline.notes.add("top_level_dependency", entry.id, name)
    return name
