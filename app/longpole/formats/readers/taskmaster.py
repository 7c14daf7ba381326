"""Task Master's tasks.json."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from longpole.core import limits
from longpole.formats.assembly.outline import Edit, Entry, Outline, invalid, shown
from longpole.formats.assembly.statuses import Finish
from longpole.formats.readers.json_values import (
    Path,
    as_id,
    as_ids,
    as_list,
    as_object,
    as_text,
    full_text,
    place_of,
    rest,
)
from longpole.formats.writers.json_edits import JsonEditor

_LONG_FIELDS = {"details": "Details", "testStrategy": "Test strategy"}
_TAKEN = {"id", "title", "description", "status", "dependencies", "subtasks", "priority", "complexity"}
_TAKEN |= _LONG_FIELDS.keys()


@dataclass(frozen=True, slots=True)
class _Row:
    entry: Entry
    path: Path
    names: list[str]


def recognises(root: Mapping[str, Any]) -> bool:
    return "tasks" in root or bool(_tags(root))


def read(outline: Outline, root: Mapping[str, Any], tag: str | None) -> dict[str, Path]:
    """Fill the outline, and return where each task is."""
    path = _chosen(outline, root, tag)
    outline.tag = str(path[0]) if path else "master"
    holder = root[outline.tag] if path else root
    about = holder.get("metadata") or holder.get("meta")
    if isinstance(about, dict):
        outline.title = as_text(about.get("projectName") or about.get("name"))
        outline.description = as_text(about.get("description"))

    rows: list[_Row] = []
    families: dict[str | None, list[_Row]] = {}
    stack = _listed(holder, (*path, "tasks"), None)
    while stack:
        value, at, parent = stack.pop()
        row = _row(outline, as_object(value, place_of(at)), at, parent)
        rows.append(row)
        families.setdefault(parent, []).append(row)
        stack += _listed(value, (*at, "subtasks"), row.entry.id)
    for row in rows:
        outline.link(row.entry, [_resolve(outline, row.entry, name) for name in row.names])
    for parent, family in families.items():
        if parent and not any(row.names for row in family):
            outline.sequence([row.entry] for row in family)
    return {row.entry.id: row.path for row in rows}


def mark(text: str, paths: Mapping[str, Path], statuses: Mapping[str, Finish]) -> tuple[list[Edit], list[str]]:
    editor = JsonEditor(text)
    marked = [id for id in statuses if id in paths]
    for id in marked:
        editor.put(paths[id], {"status": "done" if statuses[id] == "succeeded" else "cancelled"})
    return editor.edits, marked


def _tags(root: Mapping[str, Any]) -> list[str]:
    return [tag for tag, value in root.items() if isinstance(value, dict) and "tasks" in value]


def _chosen(outline: Outline, root: Mapping[str, Any], tag: str | None) -> Path:
    tags = _tags(root)
    # Task Master itself takes an untagged file as the tag `master`.
    if "tasks" in root and "tasks" not in tags and (root["tasks"] or not tags) and tag in (None, "master"):
        return ()
    filled = [name for name in tags if root[name]["tasks"]]
    choice = ", ".join(map(shown, filled[: limits.PAGE]))
    if tag is not None:
        if tag not in tags:
            way = f"Set tag= to one of {choice}." if filled else "Leave tag= out."
            raise invalid("$", f"there is no tag {shown(tag)}. {way}")
        return (tag,)
    if len(filled) > 1:
        raise invalid("$", f"several tags have tasks. Set tag= to one of {choice}.")
    if not filled:
        raise invalid("$", 'there are no tasks. Expected {"tasks": [...]} or {"<tag>": {"tasks": [...]}}.')
    if len(tags) > 1:
        outline.notes.add("tag_chosen", filled[0][:200])
    return (filled[0],)


def _listed(holder: Mapping[str, Any], path: Path, parent: str | None) -> list[tuple[Any, Path, str | None]]:
    """The rows of a list, last first, as a stack wants them."""
    values = holder.get(str(path[-1]))
    if values in (None, []):
        return []
    return [(value, (*path, n), parent) for n, value in enumerate(as_list(values, place_of(path)))][::-1]


def _row(outline: Outline, task: Mapping[str, Any], path: Path, parent: str | None) -> _Row:
    place = place_of(path)
    id = as_id(task.get("id"), f"{place}.id")
    if parent:
        id = id if id.startswith(f"{parent}.") else f"{parent}.{id}"
        # Expanding a task twice numbers its subtasks from 1 again.
        if id in outline.entries:
            id = outline.unused(id)
            outline.notes.add("id_repeated", id)
    entry = Entry(id, place, as_text(task.get("title")), full_text(task, _LONG_FIELDS), parent=parent)
    outline.keep(entry, rest(task, _TAKEN))
    entry.state = outline.state(entry, task.get("status"))
    outline.rate(entry, task)
    return _Row(outline.add(entry), path, as_ids(task.get("dependencies"), f"{place}.dependencies"))


def _resolve(outline: Outline, entry: Entry, name: str) -> str:
    if not entry.parent or ("." in name and name in outline.entries):
        return name
    sibling = f"{entry.parent}.{name}"
    if sibling in outline.entries and sibling != entry.id:
        return sibling
    if name in outline.entries:
        outline.notes.add("top_level_dependency", entry.id, name)
    return name
