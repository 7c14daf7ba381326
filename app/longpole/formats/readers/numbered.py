"""The tasks.md of Kiro and of OpenSpec: checkboxes numbered 1, 1.1 and 1.2, whose numbers give the hierarchy.

OpenSpec's parents are headings. Kiro's are checkboxes, and it adds optional tasks, `(P)` and waves.
Superpowers numbers its tasks in headings, as agents sometimes do for the other two.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Literal

from longpole.formats.assembly.outline import Basis, Entry, Outline, slug
from longpole.formats.markdown.blocks import Block, Document, at, label
from longpole.formats.markdown.checklist import Checklist, Item, fill, together
from longpole.formats.markdown.references import Index, numbered

_NUMBER = re.compile(
    r"(?:\\\*\s*+)?(?P<id>\d{1,4}[a-z]?(?:\.\d{1,4}[a-z]?){0,8})(?P<stop>[.):：、]?)[\\*]*+(?:\s++|$|(?=[^\x00-\x7f]))",
)
_OPTIONAL = re.compile(r"\\?\*(?!\*)|[\d.]++\\?\*\s")
_PARALLEL = re.compile(r"^[(\[]P[)\]]\s*+|\s?[(\[]P[)\]]$")
_FINAL = re.compile(r"F\d\. ")  # some planners end with reviews F1, F2... in a section of their own
_KIRO = re.compile(r'_Requirements|"waves"|^# Implementation Plan\s*$|\] ?\\?\* |\d\.? \(P\) ', re.M)
_SUPERPOWERS = re.compile(r"superpowers:[a-z]|^(?:[-*] \[.\] )?\*\*Step 1\b", re.M)
_TEST = re.compile(r"\btest|测试|テスト|\bpruebas?\b", re.I)
_WAVES = re.compile(r'\{\s*+"waves"\s*+:')


def format_of(name: str, document: Document) -> Literal["kiro", "openspec"] | None:
    tool: Literal["kiro", "openspec"] | None = (
        "kiro" if ".kiro/" in name else "openspec" if "openspec/" in name else None
    )
    if tool and _task_headings(document):
        return tool
    boxes = [box for box in document.of_kind("box") if box.parent and box.parent.kind != "box"]
    numbers = [number for box in boxes if not box.get("id") and (number := _number(box))]
    kinds = {found[0] for heading in document.of_kind("heading") if (found := numbered(label(heading)))}
    dotted = any("." in number["id"] for number in numbers)
    # Under a task's heading, "1." and "2." are its steps.
    steps = not dotted and (kinds or any(re.match(r"T-?\d", label(heading)) for heading in document.of_kind("heading")))
    if not numbers or 2 * len(numbers) < len(boxes) or steps or kinds & {"task", "batch", "wave"}:
        return None
    if tool or _KIRO.search(document.text):
        return tool or "kiro"
    if dotted and any(map(_number, document.of_kind("heading"))):
        return "openspec"
    return "kiro" if any(number["stop"] and "." not in number["id"] for number in numbers) else None


def read(outline: Outline, document: Document) -> Checklist:
    if _task_headings(document):
        return read_superpowers(outline, document)
    checklist = Checklist(outline, document, tracks_steps=True)
    parallel = _add_items(checklist)
    checklist.merge_rows()
    waves = _waves(checklist)
    index = fill(checklist, strict=False)
    _put_working_parents_first(checklist)
    families = checklist.families()
    # In Kiro, `_Depends:_` adds to the order. Other dependency fields replace a task's place in it.
    if waves or "_Depends" in document.text:
        for item in checklist.items.values():
            item.entry.stated = item.entry.stated and item.kind != "task" and not waves
    _leave_out_optional(checklist, families)
    ordered = _order_waves(checklist, index, waves, families) if waves else families.keys()
    for parent in ordered:
        outline.sequence(together(families[parent], parallel))
    return checklist


def is_superpowers(document: Document) -> bool:
    return bool(_SUPERPOWERS.search(document.text) and _task_headings(document))


def read_superpowers(outline: Outline, document: Document) -> Checklist:
    """A heading a task, with steps that are ticked as they are done."""
    checklist = Checklist(outline, document, tracks_steps=True)
    headings = _task_headings(document)
    holders = document.holders(headings)
    for block in document.blocks:
        is_phase = block in holders and block is not document.title
        if (block in headings or is_phase) and (found := numbered(title := label(block))):
            kind, id, end = found
            checklist.add_again(block, id, title[end:].lstrip("*:：.–—- ") if block in headings else title, kind)
            if block in headings:
                checklist.aliases.setdefault(id.removeprefix("task-"), id)
        else:
            checklist.pass_over(block)
    checklist.merge_rows()
    fill(checklist, strict=False)
    for family in checklist.families().values():
        outline.sequence([item.entry] for item in family)
    return checklist


def _task_headings(document: Document) -> set[Block]:
    return {block for block in document.of_kind("heading") if (numbered(label(block)) or ("",))[0] == "task"}


def _number(block: Block) -> re.Match[str] | None:
    """A whole number counts only with a stop after it: "3 tests pass" is no task 3."""
    number = _NUMBER.match(label(block))
    return number if number and (number["stop"] or "." in number["id"]) else None


def _add_items(checklist: Checklist) -> set[Item]:
    """Returns those that are marked as parallel."""
    document = checklist.document
    numbers = {block: number for block in document.blocks if (number := _NUMBER.match(label(block)))}
    stems = {number["id"].rpartition(".")[0] for number in numbers.values()}
    numbers = {block: number for block, number in numbers.items() if number["id"] in stems or _number(block)}
    boxes = {block: number["id"] for block, number in numbers.items() if block.kind == "box"}
    box_ids, lists = set(boxes.values()), {block.parent for block in boxes}
    holders = document.holders(set(document.of_kind("box")))
    latest: dict[str, Item] = {}
    parallel = set()
    for block in document.blocks:
        owner, number, title = checklist.owners[block.parent], numbers.get(block), label(block)
        is_group = block.kind == "heading" and block in holders and block is not document.title
        is_listed = block.parent in lists or _FINAL.match(title)
        listed = latest.get(number["id"]) if number and block.kind == "heading" else None
        if number and listed and slug(title[number.end() :]).startswith(slug(listed.entry.title)[:12]):
            checklist.merge(block, listed)  # the file lists its tasks first, and then gives each a section
        elif number and (block.kind == "box" or is_group):
            id, title = number["id"], title[number.end() :].lstrip("-–— ")
            if is_group:
                item = checklist.add_again(block, f"section-{id}" if id in box_ids else id, title, "phase")
            else:
                item = checklist.add_again(block, id, _PARALLEL.sub("", title))
                # Kiro does not always indent 1.1 under 1.
                stem = latest.get(id.rpartition(".")[0])
                if stem and (owner is None or owner.kind != "task") and _phase_of(checklist, stem) is owner:
                    item.entry.parent = stem.entry.id
                latest[id.removesuffix(".0")] = item
                item.entry.optional = bool(_OPTIONAL.match(block.text))
            if _PARALLEL.search(title):
                item.entry.metadata["parallel"] = True
                parallel.add(item)
        elif is_group and (phase := numbered(title)):
            checklist.add_again(block, phase[1], title, "phase")
        elif block.kind == "box" and title and (owner.kind != "task" if owner else is_listed):
            checklist.add_unnamed(block).entry.optional = bool(_OPTIONAL.match(block.text))
        else:
            checklist.pass_over(block)
    return parallel


def _phase_of(checklist: Checklist, item: Item) -> Item | None:
    block = item.blocks[0]
    while block.parent and block.kind == "box":
        block = block.parent
    return checklist.owners[block]


def _put_working_parents_first(checklist: Checklist) -> None:
    """Kiro often describes the work in a parent, and numbers only its tests. As a milestone, it would never be done."""
    for parent, family in checklist.families().items():
        if not parent or parent.kind != "task" or parent.entry.optional or _TEST.search(parent.entry.title):
            continue
        entry, children = parent.entry, [child.entry for child in family]
        follow = children[0].optional or all(_TEST.search(child.title) for child in children)
        if (entry.description and follow) or all(child.optional for child in children) or entry.id in children[0].needs:
            checklist.outline.notes.add("parent_goes_first", entry.id)
            for child in children:
                child.parent, child.group = entry.parent, entry.id
                checklist.outline.link(child, [entry.id])


def _leave_out_optional(checklist: Checklist, families: Mapping[Item | None, Sequence[Item]]) -> None:
    """What follows a parent waits only for its required tasks."""
    for item in reversed(checklist.items.values()):
        entry, children = item.entry, [child.entry for child in families.get(item, ())]
        if children and all(child.optional for child in children):
            entry.optional = True
        elif not entry.finished and any(child.optional or child.required for child in children):
            entry.required = [id for child in children if not child.optional for id in child.required or [child.id]]
        if entry.optional and not entry.finished:
            entry.priority = -1 if entry.priority is None else entry.priority
            checklist.outline.notes.add("optional", entry.id)


def _waves(checklist: Checklist) -> list[list[str]]:
    """The names in each wave of the JSON that Kiro puts at the end of the file."""
    document = checklist.document
    if not (found := _WAVES.search(document.text)):
        return []
    line = document.text.count("\n", 0, found.start())
    with suppress(ValueError, TypeError, LookupError, RecursionError):
        root, end = json.JSONDecoder(parse_float=str).raw_decode(document.text, found.start())
        waves = [[str(name) for name in (wave if isinstance(wave, list) else wave["tasks"])] for wave in root["waves"]]
        checklist.read_lines.update(range(line, document.text.count("\n", 0, end) + 1))
        checklist.outline.notes.add("waves_read", at(line))
        return waves
    checklist.outline.notes.add("prose_unread", at(line), '"waves"')
    return []


def _order_waves(
    checklist: Checklist, index: Index, waves: list[list[str]], families: Mapping[Item | None, Sequence[Item]]
) -> list[Item | None]:
    """Make each wave wait for the one before. Returns the parents that are in a wave whole, and keep their order."""
    outline = checklist.outline
    wave_of: dict[str, int] = {}
    for n, names in enumerate(waves):
        for name in names:
            ids = index.listed(name, "the waves").ids[:1]
            wave_of |= dict.fromkeys(ids, n)
            if not ids:
                outline.notes.add("missing_dependency", "the waves", name)
    split: set[str | None] = set()
    for id, entry in reversed(outline.entries.items()):
        if id in wave_of or id in split:
            split.add(entry.parent)

    def units(parent: Item | None) -> Iterator[Entry]:
        for item in families[parent]:
            yield from units(item) if item.entry.id in split else [item.entry]

    # Waves leave out checkpoints. Each such task goes after the latest wave of the tasks above it,
    # but before its own tests.
    steps: dict[tuple[int, int], list[Entry]] = {}
    first_under = {outline.entries[id].group: wave for id, wave in sorted(wave_of.items(), key=lambda each: -each[1])}
    reached = -1
    for n, entry in enumerate(units(None), 1):
        wave = wave_of.get(entry.id)
        after = min(reached, first_under.get(entry.id, len(waves)) - 1)
        steps.setdefault((after, n) if wave is None else (wave, 0), []).append(entry)
        if wave is not None and not entry.optional:
            reached = max(reached, wave)
    outline.sequence((steps[key] for key in sorted(steps)), Basis.STATED)
    return [parent for parent in families if parent and parent.entry.id not in split]
