"""A plan as a file for another tool, with users' text kept as text in Markdown, DOT and Mermaid."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import msgspec

from longpole.core.model import Status
from longpole.formats.assembly.statuses import SIGN
from longpole.formats.markdown.references import NOTHING, numbered

ExportFormat = Literal["handoff", "schedule", "markdown", "dot", "mermaid"]

# The rest are "pending": in a plan file, "blocked" means that someone parked the task.
_WORDS: dict[Status, str] = {
    "succeeded": "done",
    "skipped": "skipped",
    "running": "in progress",
    "failed": "failed",
}
_COLOURS: dict[Status, str] = {
    "blocked": "#ffffff",
    "ready": "#dbeafe",
    "running": "#fef3c7",
    "succeeded": "#dcfce7",
    "failed": "#fecaca",
    "skipped": "#e5e7eb",
    "stranded": "#fed7aa",
}
_MEDIA_TYPES = {"markdown": "text/markdown", "dot": "text/vnd.graphviz", "mermaid": "text/plain"}
_LABEL_CHARACTERS = 200
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")
_MARKUP = re.compile(r"[\\`*\[\]()|#~$!]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|:(?=//)|(?<=\bwww)\.|(?<=\d)\.(?= |$)")
_HTML = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_ID_MARKUP = re.compile(r"[^\w.-]|^[._-]|[._-]$")
_TITLE_MARKUP = re.compile(rf"{SIGN}|[（）:：–—]|(?<=\s)-")
_NOT_MERMAID = re.compile(r"[^\w ,./-]|_")


@dataclass(frozen=True, slots=True)
class ExportTask:
    id: str
    title: str | None
    description: str | None
    status: Status
    depends_on: list[str]
    complexity: float | None
    group: str | None
    milestone: bool


@dataclass(frozen=True, slots=True)
class ExportPlan:
    id: str
    title: str | None
    description: str | None
    tasks: list[ExportTask]
    batches: list[list[str]]
    summary: Mapping[str, int]


def export(plan: ExportPlan, format: ExportFormat) -> tuple[bytes, str]:
    """The body and its media type."""
    if format in ("handoff", "schedule"):
        value = _handoff(plan) if format == "handoff" else _schedule(plan)
        return msgspec.json.format(msgspec.json.encode(value)) + b"\n", "application/json"
    lines = {"markdown": _markdown, "dot": _dot, "mermaid": _mermaid}[format](plan)
    return "".join(f"{line}\n" for line in lines).encode(), f"{_MEDIA_TYPES[format]}; charset=utf-8"


def _complexity(task: ExportTask) -> float | None:
    return int(task.complexity) if task.complexity and task.complexity % 1 == 0 else task.complexity


def _stranding(plan: ExportPlan) -> set[str]:
    """Skipped tasks that others still wait for. An import would bypass them unless told not to."""
    skipped = {task.id for task in plan.tasks if task.status == "skipped"}
    return {need for task in plan.tasks for need in task.depends_on if need in skipped}


def _handoff(plan: ExportPlan) -> dict[str, object]:
    stranding = _stranding(plan)
    rows = []
    for task in plan.tasks:
        optional = {
            "complexity": _complexity(task),
            "description": task.description or None,
            "group": task.group,
            "milestone": task.milestone or None,
            "status": "skipped" if task.status == "skipped" else None,
            "bypass": False if task.id in stranding else None,
        }
        row = {"id": task.id, "name": task.title or "", "dependencies": task.depends_on}
        rows.append(row | {key: value for key, value in optional.items() if value is not None})
    return {
        "version": "1.0.0",
        "project": plan.title or plan.id,
        "description": plan.description or "",
        "planning": {"status": "complete", "tasks_extracted": rows},
        "scheduling": {"status": "complete", "batches": plan.batches},
        "implementation": {"completed": [task.id for task in plan.tasks if task.status == "succeeded"]},
    }


def _schedule(plan: ExportPlan) -> dict[str, object]:
    rows = {
        task.id: {
            "id": task.id,
            "description": task.title or task.description or "",
            "complexity": _complexity(task),
        }
        for task in plan.tasks
    }
    batches = [{"batch_id": n, "tasks": [rows[id] for id in ids]} for n, ids in enumerate(plan.batches, 1)]
    return {"schedule": batches, "summary": dict(plan.summary)}


def _markdown(plan: ExportPlan) -> Iterator[str]:
    stranding = _stranding(plan)
    ids = {task.id: _markdown_id(task.id) for task in plan.tasks}
    yield f"# {_markdown_title(plan.title or plan.id)}"
    if plan.description:
        yield f"\n{_markdown_block(plan.description)}"
    for task in plan.tasks:
        yield f"\n## {ids[task.id]}: {_markdown_title(task.title or '')}".rstrip()
        yield f"- Status: {_WORDS.get(task.status, 'pending')}"
        yield f"- Depends on: {', '.join(ids[need] for need in task.depends_on) or 'None'}"
        if task.complexity:
            yield f"- Complexity: {_complexity(task)}"
        if task.group:
            yield f"- Group: {_markdown_id(task.group)}"
        if task.milestone:
            yield "- Milestone: yes"
        if task.id in stranding:
            yield "- Bypass: no"
        if task.description:
            yield f"\n{_markdown_block(task.description)}"


def _label(task: ExportTask) -> str:
    return f"{task.id}: {task.title[:_LABEL_CHARACTERS]}" if task.title else task.id


def _dot(plan: ExportPlan) -> Iterator[str]:
    ids = {task.id: _dot_id(task.id) for task in plan.tasks}
    yield f"digraph {_dot_id(plan.id)} {{"
    yield "  rankdir=LR;"
    yield "  node [shape=box, style=filled];"
    for task in plan.tasks:
        form = ", shape=hexagon" if task.milestone else ""
        label = _dot_id(_label(task).replace("&", "&amp;"))  # Graphviz decodes entities in labels
        yield f'  {ids[task.id]} [label={label}, fillcolor="{_COLOURS[task.status]}"{form}];'
    for task in plan.tasks:
        yield from (f"  {ids[need]} -> {ids[task.id]};" for need in task.depends_on)
    yield "}"


def _mermaid(plan: ExportPlan) -> Iterator[str]:
    # Nodes are numbered, since an id such as `end` is a keyword.
    ids = {task.id: f"n{n}" for n, task in enumerate(plan.tasks)}
    yield "flowchart LR"
    for task in plan.tasks:
        label = _mermaid_label(_label(task))
        form = f"{{{{{label}}}}}" if task.milestone else f"[{label}]"
        yield f"  {ids[task.id]}{form}:::{task.status}"
    for task in plan.tasks:
        yield from (f"  {ids[need]} --> {ids[task.id]}" for need in task.depends_on)
    yield from (f"  classDef {status} fill:{colour},color:#111111" for status, colour in _COLOURS.items())


def markdown_text(text: str) -> str:
    """One line of Markdown that shows as this text, also in a heading, a list item or a table cell."""
    return _MARKUP.sub(r"\\\g<0>", _CONTROL.sub(" ", text).strip()).translate(_HTML)


def _markdown_title(text: str) -> str:
    """As `markdown_text`, and no part of it reads back as a status or a field."""
    return _TITLE_MARKUP.sub(_entities, markdown_text(text))


def _markdown_id(id: str) -> str:
    """An id as one word that reads back as itself, not as a list, a phase or "None"."""
    if numbered(id) or NOTHING.match(id):
        return _entity(id[0]) + _ID_MARKUP.sub(_entities, id[1:])
    return _ID_MARKUP.sub(_entities, id)


def _markdown_block(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _dot_id(text: str) -> str:
    return '"' + _CONTROL.sub(" ", text).replace("\\", "\\\\").replace('"', '\\"') + '"'


def _mermaid_label(text: str) -> str:
    escaped = _NOT_MERMAID.sub(lambda match: f"#{ord(match[0])};", _CONTROL.sub(" ", text))
    # Mermaid finds a `direction` statement anywhere in a line, even between quotes.
    return '"' + escaped.replace("direction ", "direction#32;") + '"'


def _entities(match: re.Match[str]) -> str:
    return "".join(map(_entity, match[0]))


def _entity(character: str) -> str:
    # Unicode's noncharacters have no entity.
    code = ord(character)
    return character if 0xFDD0 <= code <= 0xFDEF or code & 0xFFFE == 0xFFFE else f"&#{code};"
