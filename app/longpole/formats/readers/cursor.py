"""Cursor's *.plan.md: the tasks are the `todos` of the front matter, and the Markdown is their context."""

import re

from longpole.formats.assembly.outline import Marker, Outline, invalid
from longpole.formats.readers import records, yaml_values
from longpole.formats.readers.json_values import Path, as_list, as_object, as_text, place_of
from longpole.formats.writers.field_edits import field_marker
from longpole.formats.writers.yaml_edits import YamlEditor

_TODOS = re.compile(r"^ *+todos:\s*+(?:-|\[\s*+\{)", re.M)


def recognises(text: str) -> bool:
    return bool((parts := yaml_values.front_matter(text)) and _TODOS.search(parts[0]))


def read(outline: Outline, text: str) -> Marker:
    if not (parts := yaml_values.front_matter(text)):
        raise invalid("line 1", "there is no front matter. A Cursor plan opens with '---' and lists `todos`.")
    root = as_object(yaml_values.load(parts[0]), "line 1")
    outline.title = as_text(root.get("name"))
    outline.description = f"{as_text(root.get('overview'))}\n\n{parts[1].strip()}".strip().replace("\r\n", "\n")
    holders: dict[Path, object] = {(): root}
    holders |= {("phases", n): phase for n, phase in enumerate(as_list(root.get("phases"), "$.phases"))}
    found, fields = [], list[Path | None]()
    for path, holder in holders.items():
        todos = holder.get("todos") if isinstance(holder, dict) else None
        for n, todo in enumerate(as_list(todos, place_of((*path, "todos")))):
            pairs = todo.items() if isinstance(todo, dict) else [("content", todo)]
            found.append(records.record(place_of((*path, "todos", n)), pairs))
            fields.append((*path, "todos", n, "status") if isinstance(todo, dict) and todo else None)
    records.read(outline, found, in_order=True)
    paths = {each.id: field for each, field in zip(found, fields, strict=True) if field}
    return field_marker(YamlEditor, parts[0], paths, {"succeeded": "completed", "skipped": "cancelled"})
