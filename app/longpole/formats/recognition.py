"""Which format a file is in, and the call of its reader."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from longpole.core.problems import Problem
from longpole.formats import files
from longpole.formats.assembly.outline import Marker, Outline, invalid, shown
from longpole.formats.markdown import blocks, marks
from longpole.formats.markdown.checklist import Checklist
from longpole.formats.readers import (
    backlog,
    beads,
    bmad,
    claude,
    cursor,
    handoff,
    json_values,
    markdown,
    native,
    numbered,
    ralph,
    speckit,
    spreadsheet,
    superpowers,
    taskmaster,
    yaml_values,
)
from longpole.schemas import snapshot
from longpole.schemas.file_formats import FORMATS, Format

_MARKDOWN: dict[Format, Callable[[Outline, blocks.Document], Checklist]] = {
    "markdown": markdown.read,
    "speckit": speckit.read,
    "kiro": numbered.read,
    "openspec": numbered.read,
    "superpowers": superpowers.read,
    "bmad": bmad.read,
}
_MARKDOWN_SUFFIXES = (".md", ".markdown", ".mdx", ".mdc")
_YAML_SUFFIXES = (".yaml", ".yml")
_CSV_SUFFIXES = (".csv", ".tsv")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_JSON = re.compile(r'\s*+(?:\{(?![{%])|\[\s*+(?:[{\["]|\]\s*+$))')
_JSON_LINES = re.compile(r"\s*+\{[^\n]*\}[ \t\r]*+\n\s*+[{<]")
# Read as Markdown, the comments and checklists of these would become tasks.
_FOREIGN = {
    "a GSD plan, with its tasks in XML tags": r'(?m)^<tasks>\s*+<task[ >]|^<task type="',
    "XML or HTML": r"(?i)\A\s*+<(?:\?xml|!doctype|html)",
    "a script": r"\A#!/",
    "TOML or INI": r"\A(?:[ \t\r]*+(?:#.*+)?\n)*+(?:\[\[?[\w.-]++\]\]?\s*+(?:#.*+\s*+)*+)?[\w-]++ = ",
}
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


def open_source(data: bytes, hints: Hints) -> Source:
    if hints.format is not None and hints.format not in FORMATS:
        raise Problem("invalid_file", f"There is no format {shown(hints.format)}. Use one of {', '.join(FORMATS)}.")
    if re.search(r"\.(?:xls[xm]?|ods|numbers)$", hints.name, re.I):
        raise Problem("invalid_file", "This is a spreadsheet's own file. Save it as CSV, in UTF-8.")
    outline = Outline()
    sent = files.unpack(data, hints.name, outline.notes)
    texts = {name: text.removeprefix(files.BOM) for name, text in sent.items()}
    format, markers = _read_files(outline, texts, hints)
    if hints.tag is not None and format != "taskmaster":
        raise Problem("invalid_file", f"Only Task Master files have tags, and this is {format}. Leave the tag out.")
    if not outline.entries:
        place = "$" if _JSON.match(next(iter(texts.values()))) else "line 1"
        raise invalid(place, f"there are no tasks from here on. {_NO_TASKS.get(format, 'Add some.')}")
    return Source(format, sent, outline, markers)


def _read_files(outline: Outline, texts: Mapping[str, str], hints: Hints) -> tuple[Format, dict[str, Marker]]:
    """Several files are a folder of tasks, or else a plan followed by the files that its tool keeps beside it."""
    (name, text), *others = texts.items()
    beside = {name: text for name, text in others if taskmaster.REPORT.search(name) or bmad.STATUSES.search(name)}
    if len(beside) < len(others):
        return _read_folder(outline, texts, hints.format)
    format = hints.format or _recognise(name, text)
    if format in ("backlog", "claude"):
        return _read_folder(outline, {name: text}, format)
    format, marker = _read_file(outline, name, text, format, hints)
    markers = {name: marker} if marker else {}
    if format == "taskmaster":
        taskmaster.read_reports(outline, beside)
    elif format == "bmad":
        markers = bmad.read_statuses(outline, beside) | markers
    return format, markers


def _read_folder(outline: Outline, texts: Mapping[str, str], format: Format | None) -> tuple[Format, dict[str, Marker]]:
    if format == "backlog" or (format is None and any(map(backlog.has_task, texts.values()))):
        return "backlog", backlog.read(outline, texts)
    if format == "claude" or (format is None and any(map(claude.recognises, texts.values()))):
        return "claude", claude.read(outline, texts)
    raise Problem("invalid_file", "These files are not Backlog.md or Claude Code tasks. Name one plan file.")


def _recognise(name: str, text: str) -> Format | None:
    """The format, or None for JSON and Markdown, whose formats show only once they are parsed."""
    suffix = PurePosixPath(name).suffix.lower()
    if _JSON.match(text) or suffix in _JSON_SUFFIXES:
        return "beads" if _JSON_LINES.match(text) else "claude" if claude.recognises(text) else None
    if suffix in _YAML_SUFFIXES:
        return "longpole"
    if suffix in _CSV_SUFFIXES:
        return "csv"
    foreign = next((what for what, signs in _FOREIGN.items() if re.search(signs, text)), None)
    if foreign or suffix not in (*_MARKDOWN_SUFFIXES, ".txt", ""):
        what = foreign or f"a {suffix[:20]} file"
        raise Problem("invalid_file", f"This is {what}, which Longpole does not read. If it is not, name its format.")
    if yaml_values.front_matter(text):
        return "cursor" if cursor.recognises(text) else "backlog" if backlog.recognises(text) else None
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
        return format, partial(marks.mark, _MARKDOWN[format](outline, document))
    if format == "csv":
        return format, spreadsheet.read(outline, text)
    if format == "cursor":
        return format, cursor.read(outline, text)
    if format == "longpole" and not is_json:
        return format, native.read_yaml(outline, text)
    if format != "beads":
        root = json_values.load(text, outline.notes)
        format = format or _json_format(root, hints)
        if format == "ralph":
            return format, ralph.read(outline, text, root)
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
    if superpowers.recognises(document):
        return "superpowers"
    return "bmad" if bmad.recognises(document) else numbered.format_of(name, document) or "markdown"


def _json_format(root: Any, hints: Hints) -> Format:
    if ralph.recognises(root):
        return "ralph"
    if isinstance(root, dict):
        if root.get("format") == snapshot.FORMAT:
            raise invalid("$", "this is a snapshot, not a plan file. Import it as a new plan.")
        if handoff.recognises(root):
            return "handoff"
        if taskmaster.recognises(root):
            theirs, ours = taskmaster.telling_field(root), native.telling_field(root)
            if theirs and ours:
                raise invalid(
                    "$",
                    f"`{theirs}` is a field of Task Master's and `{ours}` one of Longpole's, so either reading would "
                    f"lose one. Keep to one tool's fields, or give the format `taskmaster` to ignore `{ours}`.",
                )
            return "taskmaster" if theirs or (not ours and (hints.tag or hints.usual_tag)) else "longpole"
    if beads.recognises(root):
        return "beads"
    raise invalid(
        "$",
        "there are no tasks. Expected `tasks` (Longpole, Task Master), `userStories` (Ralph), "
        "`planning.tasks_extracted` or `extracted_tasks` (handoff), or issues (Beads).",
    )
