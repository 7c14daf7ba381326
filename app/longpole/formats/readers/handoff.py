"""triadev-handoff.json, in both of its spellings."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from longpole.formats.assembly.outline import Edit, Entry, Marker, Outline, invalid
from longpole.formats.assembly.statuses import Finish
from longpole.formats.values.field_edits import JsonEditor
from longpole.formats.values.json_values import Path, as_id, as_ids, as_list, as_object, as_text, json_path, load

_FIRST, _SECOND = "tasks_extracted", "extracted_tasks"
_EDGE_KEYS = ("dependencies", "depends_on")
_TAKEN = {"id", "name", "title", "description", "status", "priority", "complexity", *_EDGE_KEYS}
_TAKEN |= {"group", "milestone", "bypass"}


def read(outline: Outline, text: str, root: Mapping[str, Any]) -> Marker:
    path, rows = _tasks(root)
    outline.title = as_text(root.get("project"))
    outline.description = as_text(root.get("description"))
    for n, row in enumerate(rows):
        where = json_path((*path, n))
        outline.add(_entry(outline, as_object(row, where), where))

    def known(ids: object, where: str) -> list[str]:
        found = as_ids(ids, where)
        for n, id in enumerate(found):
            outline.require([id], f"{where}[{n}]")
        return found

    for entry, row in zip(outline.entries.values(), rows, strict=True):
        for key in _EDGE_KEYS:
            outline.link(entry, known(row.get(key), f"{entry.where}.{key}"))
    progress = as_object(root.get("implementation") or {}, "$.implementation")
    if (current := outline.entries.get(as_text(progress.get("current")))) and current.state == "open":
        current.state = "started"
    for id in known(progress.get("completed"), "$.implementation.completed"):
        outline.entries[id].state = "done"
    return partial(_mark, text, root)


def _mark(text: str, root: Mapping[str, Any], statuses: Mapping[str, Finish]) -> tuple[list[Edit], list[str]]:
    path, rows = _tasks(root)
    editor = JsonEditor(text)
    marked, completed = [], []
    for n, row in enumerate(rows):
        if not (status := statuses.get(id := str(row["id"]))):
            continue
        has_status = path[-1] == _SECOND or "status" in row
        if has_status:
            editor.put((*path, n), {"status": "completed" if status == "succeeded" else "cancelled"})
        if status == "succeeded" and path[-1] == _FIRST:
            completed.append(row["id"] if isinstance(row["id"], int) else id)
        if has_status or status == "succeeded":
            marked.append(id)
    if completed and (root.get("implementation") or {}).get("completed") is not None:
        editor.extend(("implementation", "completed"), completed)
    elif completed:
        _put_in(editor, root, "implementation", {"completed": completed})
    return editor.edits, marked


def schedule(text: str, batches: list[list[str]]) -> list[Edit]:
    root = load(text)
    path, _ = _tasks(root)
    editor = JsonEditor(text)
    if path[-1] == _SECOND:
        editor.put(() if "scheduled_batches" in root else path[:-1], {"scheduled_batches": batches})
    else:
        _put_in(editor, root, "scheduling", {"status": "complete", "batches": batches})
    return editor.edits


def _put_in(editor: JsonEditor, root: Mapping[str, Any], key: str, values: Mapping[str, object]) -> None:
    if isinstance(root.get(key), dict):
        editor.put((key,), values)
    else:
        editor.put((), {key: values})


def task_lists(root: Mapping[str, Any]) -> list[tuple[Path, Any]]:
    holders: list[tuple[Path, Any]] = [(("planning",), root.get("planning")), ((), root)]
    return [
        ((*path, key), holder[key])
        for path, holder in holders
        for key in (_FIRST, _SECOND)
        if isinstance(holder, dict) and key in holder
    ]


def _tasks(root: Mapping[str, Any]) -> tuple[Path, list[Any]]:
    for path, rows in task_lists(root):
        if rows:
            return path, as_list(rows, json_path(path))
    raise invalid(f"$.planning.{_FIRST}", "there are no tasks. List them as {id, name, dependencies}.")


def _entry(outline: Outline, row: Mapping[str, Any], where: str) -> Entry:
    entry = Entry(as_id(row.get("id"), f"{where}.id"), where)
    outline.keep(entry, row, _TAKEN)
    entry.title = as_text(row.get("name") or row.get("title"))
    entry.description = as_text(row.get("description"))
    if "name" not in row and "title" not in row:
        entry.title = entry.description.partition("\n")[0][:200]
    entry.state = outline.state(entry, row.get("status"))
    entry.group = as_text(row.get("group"))
    entry.milestone = row.get("milestone") is True
    entry.bypass = row.get("bypass") is not False
    outline.rate(entry, row)
    return entry
