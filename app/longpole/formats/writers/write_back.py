"""Writing progress into a plan file, and changing no other byte."""

import codecs
from collections.abc import Mapping
from dataclasses import dataclass

from longpole.formats.assembly.outline import Edit, Entry
from longpole.formats.assembly.statuses import Finish
from longpole.formats.readers import beads, handoff
from longpole.formats.readers.json_values import load
from longpole.formats.recognition import Format, open_source


@dataclass(frozen=True, slots=True)
class WriteBack:
    data: bytes
    marked: list[str]  # changed by this call
    unmarked: list[str]  # finished, but the file has no way to say so
    commands: list[list[str]]


def write_back(
    data: bytes, statuses: Mapping[str, Finish], format: Format | None = None, *, tag: str | None = None
) -> WriteBack:
    """Ids that the file lacks are ignored, and what it shows as done is left alone."""
    source = open_source(data, format, tag)
    entries = source.outline.entries
    news = {id: statuses[id] for id, entry in entries.items() if _is_news(entry, statuses.get(id))}
    if source.mark is None:
        return WriteBack(data, [], [], beads.close_commands(source.outline, news))
    edits, marked = source.mark(news)
    covered = set(marked)
    unmarked = [id for id in news if id not in covered and not entries[id].added]
    return WriteBack(_edited(data, source.text, edits), marked, unmarked, [])


def write_schedule(data: bytes, batches: list[list[str]]) -> bytes:
    """A handoff file with these batches as its schedule."""
    source = open_source(data, "handoff", None)
    root = load(source.text, source.outline.notes)
    return _edited(data, source.text, handoff.schedule(source.text, root, batches))


def _is_news(entry: Entry, status: Finish | None) -> bool:
    return status is not None and entry.state != "done" and (entry.state, status) != ("cancelled", "skipped")


def _edited(data: bytes, text: str, edits: list[Edit]) -> bytes:
    parts, done = list[str](), 0
    for start, end, new in sorted(edits):
        parts += (text[done:start], new)
        done = end
    mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
    return mark + "".join([*parts, text[done:]]).encode()
