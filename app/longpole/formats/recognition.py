"""Opening a plan file: its text, its format, and the reader that understands it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal, get_args

from longpole.core import limits
from longpole.core.problems import Problem
from longpole.formats.assembly.outline import Edit, Outline, invalid, shown
from longpole.formats.assembly.statuses import Finish
from longpole.formats.markdown import blocks, checklist
from longpole.formats.readers import beads, handoff, markdown, speckit, taskmaster
from longpole.formats.readers.json_values import as_object, load
from longpole.schemas import snapshot

Format = Literal["markdown", "handoff", "taskmaster", "beads", "speckit"]
FORMATS: tuple[Format, ...] = get_args(Format)
# Gives the edits that record some statuses in the text, and the ids that those cover.
Marker = Callable[[Mapping[str, Finish]], tuple[list[Edit], list[str]]]

_JSON = re.compile(r'\s*+(?:\{(?![{%])|\[\s*+(?:[{\["]|\]\s*+$))')
_JSON_LINES = re.compile(r"\s*+\{[^\n]*\}[ \t\r]*+\n\s*+[{<]")
_EXPECTED: dict[Format, str] = {
    "markdown": "Write them as '## T1: Title' or '- [ ] Title', outside code fences. A JSON plan must start with '{'.",
    "speckit": "Write them as '- [ ] T001 Title', outside code fences.",
    "taskmaster": "Add some, or choose another tag with tag=.",
    "beads": "Give one issue a line, as `bd export` does.",
}


@dataclass(frozen=True, slots=True)
class Source:
    format: Format
    text: str
    outline: Outline
    mark: Marker | None  # Beads' file is only an export of its database


def open_source(data: bytes, format: Format | None, tag: str | None, usual_tag: str | None = None) -> Source:
    """`usual_tag` stands in for `tag` if this proves to be a Task Master file."""
    if format is not None and format not in FORMATS:
        raise Problem("invalid_file", f"There is no format {shown(format)}. Use one of {', '.join(FORMATS)}.")
    text = _decode(data)
    outline = Outline()
    mark: Marker | None = None
    if format in ("markdown", "speckit") or (format is None and not _JSON.match(text)):
        document = blocks.parse(text)
        format = format or ("speckit" if speckit.recognises(document) else "markdown")
        reader = speckit.read if format == "speckit" else markdown.read
        mark = partial(checklist.mark, reader(outline, document))
    elif format == "beads" or (format is None and _JSON_LINES.match(text)):
        format = "beads"
        beads.read(outline, text)
    else:
        root = as_object(load(text, outline.notes), "$")
        if format is None:
            _refuse_our_own(root)
        if format == "handoff" or (format is None and handoff.recognises(root)):
            format, mark = "handoff", partial(handoff.mark, text, root)
            handoff.read(outline, root)
        elif format == "taskmaster" or taskmaster.recognises(root):
            format, mark = (
                "taskmaster",
                partial(taskmaster.mark, text, taskmaster.read(outline, root, tag or usual_tag)),
            )
        elif "id" in root and "title" in root and "\n" not in text.strip():
            format = "beads"
            beads.read(outline, text)
        else:
            raise invalid(
                "$",
                "there are no tasks. Expected `tasks` (Task Master), `planning.tasks_extracted` "
                "or `extracted_tasks` (handoff), or one issue a line (Beads).",
            )
    if tag is not None and format != "taskmaster":
        raise Problem("invalid_file", f"Only Task Master files have tags, and this is {format}. Leave tag= out.")
    if not outline.entries:
        place = "$" if format == "taskmaster" else "line 1"
        raise invalid(place, f"there are no tasks from here on. {_EXPECTED[format]}")
    return Source(format, text, outline, mark)


def _refuse_our_own(root: Mapping[str, object]) -> None:
    """These have `tasks` too, and read as Task Master's they would lose every edge."""
    if root.get("format") == snapshot.FORMAT:
        raise invalid("$", "this is a snapshot, not a plan file. Import it as a new plan.")
    rows = root.get("tasks")
    keys = {key for row in rows if isinstance(row, dict) for key in row} if isinstance(rows, list) else set()
    if "depends_on" in keys and "dependencies" not in keys:
        raise invalid("$.tasks", "this is a plan in Longpole's own form, with `depends_on`. Send it to POST /plans.")


def _decode(data: bytes) -> str:
    if len(data) > limits.BODY_BYTES:
        raise Problem("too_large", "The file is over 64 MiB. Split it.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start)
        raise invalid(blocks.at(line), "this is not UTF-8. Save the file as UTF-8.") from None
    if (nul := text.find("\0")) >= 0:
        line = text.count("\n", 0, nul)
        raise invalid(blocks.at(line), "there is a NUL character. Remove it, and save the file as UTF-8.")
    return text
