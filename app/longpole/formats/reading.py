"""A plan file's bytes in, a plan and notes out: finds the file's format, and calls its reader.

Several files come as the JSON object `{"files": {name: text}}`.
"""

import io
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from longpole.core import limits
from longpole.core.problems import Problem
from longpole.formats.assembly.outline import Basis, Marker, Outline, invalid, shown
from longpole.formats.assembly.tasks import assemble, fitted
from longpole.formats.markdown import blocks
from longpole.formats.markdown.checklist import Checklist, mark
from longpole.formats.readers import (
    beads,
    bmad,
    handoff,
    markdown,
    native,
    numbered,
    record_formats,
    speckit,
    spreadsheet,
    taskmaster,
)
from longpole.formats.values import json_values, yaml_values
from longpole.schemas import snapshot
from longpole.schemas.file_formats import FORMATS, Format
from longpole.schemas.imports import Note
from longpole.schemas.plans import TaskIn

BOM = "\ufeff"
_SEVERAL = re.compile(rf'{BOM}?\s*+\{{\s*+"files"\s*+:\s*+\{{')
_MARKDOWN: dict[Format, Callable[[Outline, blocks.Document], Checklist]] = {
    "markdown": markdown.read,
    "speckit": speckit.read,
    "kiro": numbered.read,
    "openspec": numbered.read,
    "superpowers": numbered.read_superpowers,
    "bmad": bmad.read,
}
_MARKDOWN_SUFFIXES = (".md", ".markdown", ".mdx", ".mdc")
_YAML_SUFFIXES = (".yaml", ".yml")
_CSV_SUFFIXES = (".csv", ".tsv")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_JSON = re.compile(r'\s*+(?:\{(?![{%])|\[\s*+(?:[{\["]|\]\s*+$))')
_JSON_LINES = re.compile(r"\s*+\{[^\n]*\}[ \t]*+\n\s*+[{<]")
# Read as Markdown, the comments and checklists of these would become tasks.
_FOREIGN = {
    "a GSD plan, with its tasks in XML tags": r'(?m)^<tasks>\s*+<task[ >]|^<task type="',
    "XML or HTML": r"(?i)\A\s*+<(?:\?xml|!doctype|html)",
    "a script": r"\A#!/",
    "TOML or INI": r"\A(?:[ \t]*+(?:#.*+)?\n)*+(?:\[\[?[\w.-]++\]\]?\s*+(?:#.*+\s*+)*+)?[\w-]++ = ",
}
_CONFLICT = re.compile(r"^<{7} .*+\n(?=(?:(?!<{7} ).*+\n)*?>{7} )", re.M)
_NAMED_STORY = re.compile(r"^#++[^\w\n]++story\b", re.M | re.I)
_NO_TASKS: dict[Format, str] = {
    "markdown": "Write them as '## T1: Title' or '- [ ] Title', outside code fences. A JSON plan must start with '{'.",
    "speckit": "Write them as '- [ ] T001 Title', outside code fences.",
    "beads": "Give one issue a line, as `bd export` does.",
}


@dataclass(frozen=True, slots=True)
class Hints:
    """What the caller says about a file. `usual_*` are what the plan's last import found."""

    format: Format | None = None
    name: str = ""
    tag: str | None = None
    user: str | None = None  # the importer's name in Beads
    usual_format: str | None = None
    usual_tag: str | None = None


@dataclass(frozen=True, slots=True)
class Source:
    format: Format
    files: dict[str, str]  # as they came, by name
    outline: Outline
    markers: dict[str, Marker]  # for each file that can record progress


@dataclass(frozen=True, slots=True)
class Reading:
    format: Format
    title: str | None
    description: str | None
    tasks: list[TaskIn]
    notes: list[Note]
    tag: str | None  # of a Task Master file
    settings: dict[str, Any]  # the plan's other fields, which only Longpole's own format has
    implied: dict[str, list[str]]  # by task, the prerequisites that only the order of the file gives
    doubts: list[str]  # the sentences that seem to contradict that order, which a person must look at


def read(data: bytes, format: Format | None = None, *, only: str | None = None, **hints: Any) -> Reading:
    """`hints` are the fields of `Hints`. A cycle of open tasks is left in.

    Raises a Problem, `invalid_file` or `too_large`, and nothing else.
    """
    source = open_source(data, Hints(format, **hints))
    outline = source.outline
    tasks = assemble(outline, only)
    title, description = fitted(outline, "line 1", "line 1", outline.title or "", outline.description or "")
    notes = outline.notes.listed()
    implied = {
        id: found
        for id, entry in outline.entries.items()
        if (found := [need for need, basis in entry.needs.items() if basis is Basis.POSITION])
    }
    doubts = outline.notes.quotes("order_contradicted")
    return Reading(
        source.format, title or None, description or None, tasks, notes, outline.tag, outline.settings, implied, doubts
    )


def open_source(data: bytes, hints: Hints) -> Source:
    if hints.format is not None and hints.format not in FORMATS:
        raise Problem("invalid_file", f"There is no format {shown(hints.format)}. Use one of {', '.join(FORMATS)}.")
    if re.search(r"\.(?:xls[xm]?|ods|numbers)$", hints.name, re.I):
        raise Problem("invalid_file", "This is a spreadsheet's own file. Save it as CSV, in UTF-8.")
    outline = Outline()
    sent = _unpack(data, hints.name)
    texts = {name: normalised(text) for name, text in sent.items()}
    for name, text in texts.items():
        # In a code fence, the markers are only an example.
        if (conflict := _CONFLICT.search(text)) and not text.count("```", 0, conflict.start()) % 2:
            line = text.count("\n", 0, conflict.start()) + 1
            where = f"{name}, " * (len(texts) > 1) + f"line {line}"
            raise invalid(where, "the file has git's conflict markers. Resolve the conflict first.")
    format, markers = _read_files(outline, texts, hints)
    if hints.tag is not None and format != "taskmaster":
        raise Problem("invalid_file", f"Only Task Master files have tags, and this is {format}. Leave the tag out.")
    if not outline.entries:
        where = "$" if _JSON.match(text := next(iter(texts.values()))) else "line 1"
        if _NAMED_STORY.search(text):
            raise invalid(where, "the stories need numbers. Write them as '### Story 1.1: Title'.")
        raise invalid(where, f"there are no tasks from here on. {_NO_TASKS.get(format, 'Add some.')}")
    return Source(format, sent, outline, markers)


def _read_files(outline: Outline, texts: Mapping[str, str], hints: Hints) -> tuple[Format, dict[str, Marker]]:
    """Several files are a folder of tasks, or else a plan followed by the files that its tool keeps beside it."""
    (name, text), *others = texts.items()
    known = (taskmaster.REPORT, bmad.STATUSES, record_formats.BACKLOG_CONFIG)
    beside = {name: text for name, text in others if any(pattern.search(name) for pattern in known)}
    if len(beside) < len(others):
        return _read_folder(outline, texts, hints.format)
    format = hints.format or _recognise(name, text)
    if format in ("backlog", "claude"):
        return _read_folder(outline, texts, format)
    format, marker = _read_file(outline, name, text, format, hints)
    markers = {name: marker} if marker else {}
    if format == "taskmaster":
        taskmaster.read_reports(outline, beside)
    elif format == "bmad":
        markers = bmad.read_statuses(outline, beside) | markers
    return format, markers


def _read_folder(outline: Outline, texts: Mapping[str, str], format: Format | None) -> tuple[Format, dict[str, Marker]]:
    if format == "backlog" or (format is None and any(map(record_formats.has_backlog_task, texts.values()))):
        return "backlog", record_formats.read_backlog(outline, texts)
    if format == "claude" or (format is None and any(map(record_formats.is_claude, texts.values()))):
        return "claude", record_formats.read_claude(outline, texts)
    raise Problem("invalid_file", "These files are not Backlog.md or Claude Code tasks. Name one plan file.")


def _recognise(name: str, text: str) -> Format | None:
    """The format, or None for JSON and Markdown, whose formats show only once they are parsed."""
    suffix = PurePosixPath(name).suffix.lower()
    if _JSON.match(text) or suffix in _JSON_SUFFIXES:
        return "beads" if _JSON_LINES.match(text) else "claude" if record_formats.is_claude(text) else None
    is_stories = name.endswith("stories.yaml") or (suffix not in _MARKDOWN_SUFFIXES and " spec_checkpoint:" in text)
    if is_stories and not re.search("^tasks:", text, re.M):
        raise Problem("invalid_file", "This is BMAD's stories.yaml, which Longpole does not read. Import its epics.md.")
    if suffix in _YAML_SUFFIXES:
        return "longpole"
    if suffix in _CSV_SUFFIXES:
        return "csv"
    foreign = next((what for what, signs in _FOREIGN.items() if re.search(signs, text)), None)
    if foreign or suffix not in (*_MARKDOWN_SUFFIXES, ".txt", ""):
        what = foreign or f"a {suffix[:20]} file"
        raise Problem("invalid_file", f"This is {what}, which Longpole does not read. If it is not, name its format.")
    if yaml_values.front_matter(text):
        return "cursor" if record_formats.is_cursor(text) else "backlog" if record_formats.is_backlog(text) else None
    if suffix in _MARKDOWN_SUFFIXES:
        return None
    return "longpole" if yaml_values.looks_like_yaml(text) else "csv" if spreadsheet.recognises(text) else None


def _read_file(
    outline: Outline, name: str, text: str, format: Format | None, hints: Hints
) -> tuple[Format, Marker | None]:
    is_json = bool(_JSON.match(text)) or name.lower().endswith(_JSON_SUFFIXES)
    if format in _MARKDOWN or (format is None and not is_json):
        document = blocks.parse(text)
        # An edit must not change which reader a plan's file gets, since readers make ids differently.
        format = format or next((each for each in _MARKDOWN if each == hints.usual_format), None)
        format = format or _markdown_format(name, document)
        return format, partial(mark, _MARKDOWN[format](outline, document))
    if format == "csv":
        return format, spreadsheet.read(outline, text)
    if format == "cursor":
        return format, record_formats.read_cursor(outline, text)
    if format == "longpole" and not is_json:
        return format, native.read_yaml(outline, text)
    if format != "beads":
        root = json_values.load(text)
        format = format or _json_format(root, hints)
        if format == "ralph":
            return format, record_formats.read_ralph(outline, text, root)
    if format == "beads":
        beads.read(outline, text, hints.user)
        return format, None  # the file is only an export of Beads' database
    root = json_values.as_object(root, "$")
    if format == "longpole":
        return format, native.read_json(outline, text, root)
    if format == "handoff":
        return format, handoff.read(outline, text, root)
    return format, taskmaster.read(outline, text, root, hints.tag or hints.usual_tag)


def _markdown_format(name: str, document: blocks.Document) -> Format:
    if speckit.recognises(document):
        return "speckit"
    if numbered.is_superpowers(document):
        return "superpowers"
    return "bmad" if bmad.recognises(document) else numbered.format_of(name, document) or "markdown"


def _json_format(root: Any, hints: Hints) -> Format:
    if record_formats.ralph_stories(root):
        return "ralph"
    if isinstance(root, dict):
        if root.get("format") == snapshot.FORMAT:
            raise invalid("$", "this is a snapshot, not a plan file. Import it as a new plan.")
        if handoff.task_lists(root):
            return "handoff"
        if taskmaster.recognises(root):
            theirs, ours = taskmaster.telling_field(root), native.telling_field(root)
            if theirs and ours:
                raise invalid(
                    "$",
                    f"`{theirs}` is a field of Task Master's and `{ours}` one of Longpole's, so either reading would "
                    f"lose one. Keep to one tool's fields, or give the format `taskmaster`.",
                )
            return "taskmaster" if theirs or (not ours and (hints.tag or hints.usual_tag)) else "longpole"
    if beads.recognises(root):
        return "beads"
    raise invalid(
        "$",
        "there are no tasks. Expected `tasks` (Longpole, Task Master), `userStories` (Ralph), "
        "`planning.tasks_extracted` or `extracted_tasks` (handoff), or issues (Beads).",
    )


def pack(files: Mapping[str, bytes]) -> bytes:
    if len(files) == 1:
        return next(iter(files.values()))
    texts = {name: _decode(data, f"{name}, ") for name, data in files.items()}
    return json.dumps({"files": texts}, ensure_ascii=False).encode()


def _unpack(data: bytes, name: str) -> dict[str, str]:
    """The text of each file, with its byte-order mark if it has one. A lone file gets `name`."""
    if len(data) > limits.BODY_BYTES:
        raise Problem("too_large", "The file is over 64 MiB. Split it.")
    text = _decode(data)
    if _SEVERAL.match(text):
        root = json_values.load(text.removeprefix(BOM))
        if len(root) == 1 and root["files"] and all(isinstance(each, str) for each in root["files"].values()):
            return dict(root["files"])
    return {name: text}


def normalised(text: str) -> str:
    """What readers see: no byte-order mark, and "\\n" at the end of each line."""
    return io.StringIO(text.removeprefix(BOM), newline=None).getvalue()


def _decode(data: bytes, file: str = "") -> str:
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        line = len(data[: error.start + 1].splitlines())
        raise invalid(f"{file}line {line}", "this is not UTF-8. Save the file as UTF-8.") from None
    if (nul := text.find("\0")) >= 0:
        line = normalised(text[:nul]).count("\n") + 1
        raise invalid(f"{file}line {line}", "there is a NUL character. Remove it, and save the file as UTF-8.")
    return text
