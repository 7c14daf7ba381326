"""Recording progress by setting a field of each finished task, in JSON or YAML."""

from collections.abc import Mapping

from longpole.formats.assembly.outline import Edit, Marker
from longpole.formats.assembly.statuses import Finish
from longpole.formats.readers.json_values import Path
from longpole.formats.writers.json_edits import JsonEditor
from longpole.formats.writers.yaml_edits import YamlEditor


def field_marker(
    editor_type: type[JsonEditor | YamlEditor], text: str, fields: Mapping[str, Path], values: Mapping[Finish, object]
) -> Marker:
    """`fields` has the path of each task's status. A status that `values` lacks cannot be written."""

    def mark(statuses: Mapping[str, Finish]) -> tuple[list[Edit], list[str]]:
        marked = [id for id in fields if statuses.get(id) in values]
        if not marked:
            return [], []
        editor = editor_type(text)
        for id in marked:
            editor.put(fields[id][:-1], {str(fields[id][-1]): values[statuses[id]]})
        return editor.edits, marked

    return mark
