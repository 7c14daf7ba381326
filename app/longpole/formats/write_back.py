"""Writing progress into a plan's files, and changing no other byte."""

import re
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from longpole.formats.assembly.outline import Edit, Entry
from longpole.formats.assembly.statuses import Finish
from longpole.formats.readers import beads, handoff
from longpole.formats.reading import BOM, Hints, normalised, open_source
from longpole.schemas.file_formats import Format


@dataclass(frozen=True, slots=True)
class WriteBack:
    files: dict[str, bytes]  # those that changed, by name
    marked: list[str]  # changed by this call
    unmarked: list[str]  # finished, but the file has no way to say so
    commands: list[list[str]]


def write_back(data: bytes, statuses: Mapping[str, Finish], format: Format | None = None, **hints: Any) -> WriteBack:
    """Ids that the file lacks are ignored, and what it shows as done is left alone."""
    source = open_source(data, Hints(format, **hints))
    entries = source.outline.entries
    left = {id: statuses[id] for id, entry in entries.items() if _is_news(entry, statuses.get(id))}
    if source.format == "beads":
        return WriteBack({}, [], [], beads.close_commands(source.outline, left))
    files, marked = {}, list[str]()
    for name, marker in source.markers.items():
        edits, ids = marker(left)
        if edits:
            files[name] = _edited(source.files[name], edits)
        marked += ids
        for id in ids:
            del left[id]
    return WriteBack(files, marked, [id for id in left if not entries[id].added], [])


def write_schedule(data: bytes, batches: list[list[str]]) -> bytes:
    """A handoff file with these batches as its schedule."""
    [text] = open_source(data, Hints("handoff")).files.values()
    return _edited(text, handoff.schedule(normalised(text), batches))


def _is_news(entry: Entry, status: Finish | None) -> bool:
    return status is not None and entry.state != "done" and (entry.state, status) != ("cancelled", "skipped")


def _edited(whole: str, edits: list[Edit]) -> bytes:
    """The edits' offsets are those of the normalised text, which lacks the byte-order mark and the CR of each CRLF."""
    text = whole.removeprefix(BOM)
    shortened = [found.start() - n for n, found in enumerate(re.finditer("\r\n", text))]
    newline = found[0] if (found := re.search("\r\n?|\n", text)) else "\n"
    parts, done = [BOM * whole.startswith(BOM)], 0
    for start, end, new in sorted(edits):
        parts += (text[done : start + bisect_left(shortened, start)], new.replace("\n", newline))
        done = end + bisect_left(shortened, end)
    return "".join([*parts, text[done:]]).encode()
