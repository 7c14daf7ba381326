"""A folder of Backlog.md tasks: one Markdown file a task, with its fields in front matter."""

import re
from collections.abc import Mapping

from longpole.formats.assembly.outline import Marker, Outline
from longpole.formats.readers import records, yaml_values
from longpole.formats.readers.json_values import as_object
from longpole.formats.writers.field_edits import field_marker
from longpole.formats.writers.yaml_edits import YamlEditor

_SECTION_MARK = re.compile(r"^<!-- [A-Z_:]+:(?:BEGIN|END) -->\n?", re.M)
_OWN_SIGNS = re.compile(r"^(?:created_date:|## Description|## Acceptance Criteria)", re.M | re.I)
# Backlog.md accepts `assignee: @kim`, which YAML does not. The stand-in has the same length, so offsets hold.
_BARE_AT, _STAND_IN = re.compile(r"(?:(?<=^assignee: )|(?<=^reporter: )|(?<=- )|(?<=\[)|(?<=, ))@", re.M), "\ue000"


def has_task(text: str) -> bool:
    parts = yaml_values.front_matter(text)
    return bool(parts and all(re.search(f"^{key}:", parts[0], re.M) for key in ("id", "(?:title|status)")))


def recognises(text: str) -> bool:
    """For a file on its own, which might as well be a plan that has an id."""
    return has_task(text) and bool(_OWN_SIGNS.search(text))


def read(outline: Outline, files: Mapping[str, str]) -> dict[str, Marker]:
    found = {}
    for name, text in files.items():
        if not (parts := yaml_values.front_matter(text)) or not has_task(text):
            outline.notes.add("not_task_file", name)
            continue
        front = _BARE_AT.sub(_STAND_IN, parts[0])
        fields = as_object(yaml_values.load(front, f"{name}, " if name else ""), name or "line 1")
        body = _SECTION_MARK.sub("", parts[1].replace("\r\n", "\n")).strip().removeprefix("## Description").strip()
        pairs = [("description", body), *((key, _restored(value)) for key, value in fields.items())]
        found[name] = front, records.record(name or "line 1", pairs)
    records.read(outline, [each for _, each in found.values()], in_order=False, same=_number)
    return {
        name: field_marker(YamlEditor, front, {each.id: ("status",)}, {"succeeded": "Done"})
        for name, (front, each) in found.items()
    }


def _restored(value: object) -> object:
    if isinstance(value, list):
        return list(map(_restored, value))
    return value.replace(_STAND_IN, "@") if isinstance(value, str) else value


def _number(id: str) -> str:
    """Projects change their prefix and their padding, so `task-6.1` still names `BACK-006.01`."""
    found = re.fullmatch(r"(?:(?!draft)[a-z]+-)?([\d.]+)", id)
    return re.sub(r"\b0+(?=\d)", "", found[1]) if found else id
