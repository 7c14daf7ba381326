"""A folder of Claude Code's tasks (~/.claude/tasks/LIST): one JSON object a file."""

import re
from collections.abc import Mapping

from longpole.core.problems import Problem
from longpole.formats.assembly.outline import Marker, Outline
from longpole.formats.readers import records
from longpole.formats.readers.json_values import as_object, load
from longpole.formats.writers.field_edits import field_marker
from longpole.formats.writers.json_edits import JsonEditor

_OPENING = re.compile(r'\s*+\{[^{]*?"subject"\s*+:')


def recognises(text: str) -> bool:
    return bool(_OPENING.match(text)) and '"tasks":' not in text


def read(outline: Outline, files: Mapping[str, str]) -> dict[str, Marker]:
    found = {}
    for name, text in files.items():
        if not recognises(text):
            outline.notes.add("not_task_file", name)
            continue
        try:
            found[name] = records.record(name or "$", as_object(load(text, outline.notes), "$").items())
        except Problem as problem:
            raise Problem(problem.code, f"In {name or 'the file'}: {problem.detail}") from None
    records.read(outline, list(found.values()), in_order=False)
    return {
        name: field_marker(JsonEditor, files[name], {each.id: ("status",)}, {"succeeded": "completed"})
        for name, each in found.items()
    }
