"""Changing values in a valid JSON text, and no other character."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from longpole.formats.assembly.outline import Edit
from longpole.formats.readers.json_values import Path

_GAP = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


class _Member(NamedTuple):
    start: int
    end: int


class JsonEditor:
    """Collects edits. Each container may be extended once."""

    def __init__(self, text: str) -> None:
        self.edits: list[Edit] = []
        self._text = text
        self._scanned: dict[int, dict[str | int, _Member]] = {}

    def put(self, path: Path, values: Mapping[str, object]) -> None:
        """Set members of the object at the path."""
        start = self._find(path)
        members = self._members(start)
        for key in values.keys() & members.keys():
            self.edits.append((members[key].start, members[key].end, _dump(values[key])))
        self._insert(start, [f"{_dump(key)}: {_dump(values[key])}" for key in values if key not in members])

    def extend(self, path: Path, values: Sequence[object]) -> None:
        """Add to the list at the path."""
        self._insert(self._find(path), [_dump(value) for value in values])

    def _insert(self, start: int, items: list[str]) -> None:
        if not items:
            return
        if members := self._members(start).values():
            indent = self._text[start + 1 : self._skip(start + 1)] or " "
            end = max(member.end for member in members)
            self.edits.append((end, end, "".join(f",{indent}{item}" for item in items)))
        else:
            self.edits.append((start + 1, start + 1, ", ".join(items)))

    def _find(self, path: Path) -> int:
        start = self._skip(0)
        for step in path:
            start = self._members(start)[step].start
        return start

    def _members(self, start: int) -> dict[str | int, _Member]:
        if start not in self._scanned:
            members = self._scanned[start] = {}
            at = self._skip(start + 1)
            while self._text[at] not in "]}":
                key: str | int = len(members)
                if self._text[start] == "{":
                    key, at = _DECODER.raw_decode(self._text, at)
                    at = self._skip(at)
                end = _DECODER.raw_decode(self._text, at)[1]
                members[key] = _Member(at, end)
                at = self._skip(end)
        return self._scanned[start]

    def _skip(self, at: int) -> int:
        gap = _GAP.match(self._text, at)
        return gap.end() if gap else at


def _dump(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
