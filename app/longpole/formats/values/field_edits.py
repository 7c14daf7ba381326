"""Changing values in a valid JSON or YAML text, and no other character."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from yaml import CSafeLoader, MappingNode, Node, ScalarNode, compose

from longpole.formats.assembly.outline import Edit, Marker
from longpole.formats.assembly.statuses import Finish
from longpole.formats.values.json_values import Path
from longpole.formats.values.yaml_values import members

_ALIAS = re.compile(r"\s*:\s*(\*[\w-]+)")
_GAP = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


class JsonEditor:
    """Collects edits. Each container may be extended once."""

    def __init__(self, text: str) -> None:
        self.edits: list[Edit] = []
        self._text = text
        self._scanned: dict[int, dict[str | int, slice]] = {}

    def put(self, path: Path, values: Mapping[str, object]) -> None:
        """Set members of the object at the path."""
        start = self._find(path)
        members = self._members(start)
        for key in values.keys() & members.keys():
            self.edits.append((members[key].start, members[key].stop, _dump(values[key])))
        self._insert(start, [f"{_dump(key)}: {_dump(values[key])}" for key in values if key not in members])

    def extend(self, path: Path, values: Sequence[object]) -> None:
        """Add to the list at the path."""
        self._insert(self._find(path), [_dump(value) for value in values])

    def _insert(self, start: int, items: list[str]) -> None:
        if not items:
            return
        if members := self._members(start).values():
            indent = self._text[start + 1 : self._skip(start + 1)] or " "
            end = max(member.stop for member in members)
            self.edits.append((end, end, "".join(f",{indent}{item}" for item in items)))
        else:
            self.edits.append((start + 1, start + 1, ", ".join(items)))

    def _find(self, path: Path) -> int:
        start = self._skip(0)
        for step in path:
            start = self._members(start)[step].start
        return start

    def _members(self, start: int) -> dict[str | int, slice]:
        if start not in self._scanned:
            members = self._scanned[start] = {}
            at = self._skip(start + 1)
            while self._text[at] not in "]}":
                key: str | int = len(members)
                if self._text[start] == "{":
                    key, at = _DECODER.raw_decode(self._text, at)
                    at = self._skip(at)
                end = _DECODER.raw_decode(self._text, at)[1]
                members[key] = slice(at, end)
                at = self._skip(end)
        return self._scanned[start]

    def _skip(self, at: int) -> int:
        gap = _GAP.match(self._text, at)
        return gap.end() if gap else at


def _dump(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


class YamlEditor:
    """Collects edits. Values are text."""

    def __init__(self, text: str) -> None:
        self.edits: list[Edit] = []
        self._text = text + "\n"  # so that the last line has an end too
        self._root: Any = compose(text, CSafeLoader)

    def put(self, path: Path, values: Mapping[str, object]) -> None:
        """Set members of the mapping at the path."""
        node = self._root
        for step in path:
            node = node.value[step] if isinstance(step, int) else members(node)[step]
        own = {key.value: (key, value) for key, value in node.value}
        for name, value in values.items():
            word = value if re.fullmatch(r"[^\W\d][\w ]*", str(value)) else _dump(value)
            self.edits.append(self._replace(*own[name], word) if name in own else self._add(node, f"{name}: {word}"))

    def _replace(self, key: ScalarNode, old: Node, word: object) -> Edit:
        if alias := _ALIAS.match(self._text, key.end_mark.index):
            return *alias.span(1), str(word)
        start = key.end_mark.index
        end = start + len(self._text[start : old.end_mark.index].rstrip())
        quote = old.style if isinstance(old, ScalarNode) and old.style in ("'", '"') and str(word)[0] != '"' else ""
        return start, end, f": {quote}{word}{quote}"

    def _add(self, node: MappingNode, pair: str) -> Edit:
        """The pair goes on the line after the first one, which is usually the id, or else before it."""
        key, value = node.value[0]
        gap = ", " if node.flow_style else "\n" + " " * key.start_mark.column
        if not node.flow_style and value.end_mark.line == key.start_mark.line:
            end = self._text.index("\n", key.end_mark.index)
            return end, end, gap + pair
        return key.start_mark.index, key.start_mark.index, pair + gap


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
