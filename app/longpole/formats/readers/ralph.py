"""Ralph's prd.json: stories with a `passes` flag, which the loop takes one at a time by priority."""

import re
from typing import Any

from longpole.formats.assembly.outline import Marker, Outline, check_count
from longpole.formats.assembly.statuses import leading_status
from longpole.formats.readers import records
from longpole.formats.readers.json_values import Path, as_object, as_text, place_of
from longpole.formats.writers.field_edits import field_marker
from longpole.formats.writers.json_edits import JsonEditor

_RANK = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")


def recognises(root: Any) -> bool:
    return bool(_stories(root))


def read(outline: Outline, text: str, root: Any) -> Marker:
    if isinstance(root, dict):
        outline.title = as_text(root.get("project") or root.get("projectName") or root.get("name") or root.get("title"))
        outline.description = as_text(root.get("description") or root.get("overview"))
    check_count(len(stories := _stories(root)), "$")
    found = {path: records.record(place_of(path), as_object(row, place_of(path)).items()) for path, row in stories}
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


def _stories(value: Any, path: Path = ()) -> list[tuple[Path, Any]]:
    """Forks of Ralph rename the list, or split it by phase, but all keep `passes`."""
    if isinstance(value, list):
        if path[-1:] == ("userStories",) or any(isinstance(row, dict) and "passes" in row for row in value):
            return [((*path, n), row) for n, row in enumerate(value)]
        inner: Any = enumerate(value)
    else:
        inner = value.items() if isinstance(value, dict) else ()
    if len(path) > 2:
        return []
    return [story for step, item in inner if isinstance(item, dict | list) for story in _stories(item, (*path, step))]
