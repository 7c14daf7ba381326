"""Cursor, Ralph, Backlog.md and Claude Code: where each keeps the records of its tasks, and their statuses."""

import re
from collections.abc import Mapping
from typing import Any

from longpole.core.problems import Problem
from longpole.formats.assembly.outline import Marker, Outline, check_count, invalid
from longpole.formats.assembly.statuses import leading_status
from longpole.formats.readers import records
from longpole.formats.values import yaml_values
from longpole.formats.values.field_edits import JsonEditor, YamlEditor, field_marker
from longpole.formats.values.json_values import Path, as_list, as_object, as_text, json_path, load

BACKLOG_CONFIG = re.compile(r"(?:^|[/.])config\.ya?ml$")
_STATUSES = re.compile(r"^statuses:.*+(?:\n[ \t\]-].*+)*+", re.M)
_TODOS = re.compile(r"^ *+todos:\s*+(?:-|\[\s*+\{)", re.M)
_RANK = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_SECTION_MARK = re.compile(r"^<!-- [A-Z_:]+:(?:BEGIN|END) -->\n?", re.M)
_BACKLOG_SIGNS = re.compile(r"^(?:created_date:|## Description|## Acceptance Criteria)", re.M | re.I)
# Backlog.md accepts `assignee: @kim`, which YAML does not. The stand-in has the same length, so offsets hold.
_BARE_AT, _STAND_IN = re.compile(r"(?:(?<=^assignee: )|(?<=^reporter: )|(?<=- )|(?<=\[)|(?<=, ))@", re.M), "\ue000"
_CLAUDE_OPENING = re.compile(r'\s*+\{[^{]*?"subject"\s*+:')


def is_cursor(text: str) -> bool:
    return bool((parts := yaml_values.front_matter(text)) and _TODOS.search(parts[0]))


def read_cursor(outline: Outline, text: str) -> Marker:
    """Cursor's *.plan.md: the tasks are the `todos` of the front matter, and the Markdown is their context."""
    if not (parts := yaml_values.front_matter(text)):
        raise invalid("line 1", "there is no front matter. A Cursor plan opens with '---' and lists `todos`.")
    root = as_object(yaml_values.load(parts[0]), "line 1")
    outline.title = as_text(root.get("name"))
    outline.description = f"{as_text(root.get('overview'))}\n\n{parts[1].strip()}".strip()
    holders: dict[Path, object] = {(): root}
    holders |= {("phases", n): phase for n, phase in enumerate(as_list(root.get("phases"), "$.phases"))}
    found, fields = [], list[Path | None]()
    for path, holder in holders.items():
        todos = holder.get("todos") if isinstance(holder, dict) else None
        for n, todo in enumerate(as_list(todos, json_path((*path, "todos")))):
            pairs = todo.items() if isinstance(todo, dict) else [("content", todo)]
            found.append(records.record(json_path((*path, "todos", n)), pairs))
            fields.append((*path, "todos", n, "status") if isinstance(todo, dict) and todo else None)
    records.read(outline, found, in_order=True)
    paths = {each.id: field for each, field in zip(found, fields, strict=True) if field}
    return field_marker(YamlEditor, parts[0], paths, {"succeeded": "completed", "skipped": "cancelled"})


def read_ralph(outline: Outline, text: str, root: Any) -> Marker:
    """Ralph's prd.json: stories with a `passes` flag, which the loop takes one at a time by priority."""
    if isinstance(root, dict):
        outline.title = as_text(root.get("project") or root.get("projectName") or root.get("name") or root.get("title"))
        outline.description = as_text(root.get("description") or root.get("overview"))
    check_count(len(stories := ralph_stories(root)), "$")
    found = {path: records.record(json_path(path), as_object(row, json_path(path)).items()) for path, row in stories}
    # A number is a place in the order, not a level. Stories without one come last.
    ranks = {path: float(rank) for path, each in found.items() if _RANK.fullmatch(rank := each.text("priority"))}
    for path in ranks:
        found[path].others["priority"] = found[path].fields.pop("priority")[0]
    for each in found.values():
        if each.get("done") is False and leading_status(each.text("status"))[0] == "done":
            each.fields["status"] = ["in review"]  # the file says both, so a person decides
    order = sorted(found, key=lambda path: (path not in ranks, ranks.get(path, 0)))
    records.read(outline, [found[path] for path in order], in_order=True)
    fields = {each.id: (*path, each.names.get("done", "passes")) for path, each in found.items()}
    return field_marker(JsonEditor, text, fields, {"succeeded": True})


def ralph_stories(value: Any, path: Path = ()) -> list[tuple[Path, Any]]:
    """Forks of Ralph rename the list, or split it by phase, but all keep `passes`."""
    if isinstance(value, list):
        if path[-1:] == ("userStories",) or any(isinstance(row, dict) and "passes" in row for row in value):
            return [((*path, n), row) for n, row in enumerate(value)]
        inner: Any = enumerate(value)
    else:
        inner = value.items() if isinstance(value, dict) else ()
    deeper = ((item, (*path, step)) for step, item in inner if isinstance(item, dict | list))
    return [story for item, at in deeper for story in ralph_stories(item, at)] if len(path) <= 2 else []


def has_backlog_task(text: str) -> bool:
    parts = yaml_values.front_matter(text)
    return bool(parts and all(re.search(f"^{key}:", parts[0], re.M) for key in ("id", "(?:title|status)")))


def is_backlog(text: str) -> bool:
    """For a file on its own, which might as well be a plan that has an id."""
    return has_backlog_task(text) and bool(_BACKLOG_SIGNS.search(text))


def read_backlog(outline: Outline, files: Mapping[str, str]) -> dict[str, Marker]:
    """A folder of Backlog.md tasks: one Markdown file a task, with its fields in front matter."""
    found, statuses = {}, _backlog_statuses(files)
    finished = statuses[-1] if statuses else "Done"
    for name, text in files.items():
        if BACKLOG_CONFIG.search(name):
            continue
        if not (parts := yaml_values.front_matter(text)) or not has_backlog_task(text):
            outline.notes.add("not_task_file", name)
            continue
        front = _BARE_AT.sub(_STAND_IN, parts[0])
        fields = as_object(yaml_values.load(front, f"{name}, " if name else ""), name or "line 1")
        body = _SECTION_MARK.sub("", parts[1]).strip().removeprefix("## Description").strip()
        pairs = [("description", body), *((key, _restored(value)) for key, value in fields.items())]
        found[name] = front, (record := records.record(name or "line 1", pairs))
        status = record.text("status").casefold()
        if status == finished.casefold():
            record.fields["status"] = ["done"]
        elif status in map(str.casefold, statuses) and leading_status(status)[0] == "done":
            record.fields["status"] = ["in review"]  # on this board, another column comes after "Done"
    records.read(outline, [each for _, each in found.values()], in_order=False, same=_number)
    return {
        name: field_marker(YamlEditor, front, {each.id: ("status",)}, {"succeeded": finished})
        for name, (front, each) in found.items()
    }


def _backlog_statuses(files: Mapping[str, str]) -> list[str]:
    """The columns of the project's board, of which the last is for finished work. One for dropped work is left out."""
    for name, text in files.items():
        if BACKLOG_CONFIG.search(name) and (line := _STATUSES.search(text)):
            columns = as_list(as_object(yaml_values.load(line[0], f"{name}, "), name).get("statuses"), name)
            return [column for column in map(as_text, columns) if column and leading_status(column)[0] != "cancelled"]
    return []


def _restored(value: object) -> object:
    if isinstance(value, list):
        return list(map(_restored, value))
    return value.replace(_STAND_IN, "@") if isinstance(value, str) else value


def _number(id: str) -> str:
    """Projects change their prefix and their padding, so `task-6.1` still names `BACK-006.01`."""
    found = re.fullmatch(r"(?:(?!draft)[a-z]+-)?([\d.]+)", id)
    return re.sub(r"\b0+(?=\d)", "", found[1]) if found else id


def is_claude(text: str) -> bool:
    return bool(_CLAUDE_OPENING.match(text)) and '"tasks":' not in text


def read_claude(outline: Outline, files: Mapping[str, str]) -> dict[str, Marker]:
    """A folder of Claude Code's tasks (~/.claude/tasks/LIST): one JSON object a file."""
    found = {}
    for name, text in files.items():
        if not is_claude(text):
            outline.notes.add("not_task_file", name)
            continue
        try:
            found[name] = records.record(name or "$", as_object(load(text), "$").items())
        except Problem as problem:
            raise Problem(problem.code, f"In {name or 'the file'}: {problem.detail}") from None
    records.read(outline, list(found.values()), in_order=False)
    return {
        name: field_marker(JsonEditor, files[name], {each.id: ("status",)}, {"succeeded": "completed"})
        for name, each in found.items()
    }
