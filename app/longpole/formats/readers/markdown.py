"""task_plan.md: tasks as headings, checkboxes or table rows, perhaps in phases or batches."""

import re

from longpole.formats.assembly.outline import Outline
from longpole.formats.markdown import fields
from longpole.formats.markdown.blocks import Block, Document, label, plain
from longpole.formats.markdown.checklist import Checklist, Item, fill
from longpole.formats.markdown.references import numbered

_TOGETHER = ("batch", "wave")
_AFTER_ID = r"[*`\]]{0,3}(?:\s?[:：]|[.)]?\s|$)[\s*:：–—-]*+"
_SERIAL_ID = re.compile(
    rf"[`\[]?((?:T|(?-i:[A-Z]{{1,8}}-)|task[-_])\d++(?:\.\d++)*+[a-z]?|\d++(?:\.\d++)++){_AFTER_ID}", re.I
)
_CODE_ID = re.compile(r"[`\[]?([A-Za-z]{1,4}\d++(?:[.-]\d++)*+)[*`\]]{0,3}\s?[:：][\s*]*+")
_ANY_ID = re.compile(r"`?([^\s:：`*]++)[*`]{0,3}(?:[:：]|(?<=\d\.)\s)[\s*]*+")
_LINK = re.compile(r"^\[([^\]]+)\]\([^)]*\)$")
_RUNS_ON = re.compile(r" [a-z]")
_CRITERIA = re.compile(
    r"\W*(?:[\d.]+ )?(?:phase [\d.]+ )?"
    r"(?:(?:acceptance|success|completion|exit) criteria|success\W*$|definition of done|验收标准)",
    re.I,
)
_READ_COLUMNS = ("id", "ticket", "title", "needs", "blocks", "status", "complexity", "priority", "approval")
_TASK_NUMBER = re.compile(r"t(?:ask)?[ _-]?\d", re.I)


def read(outline: Outline, document: Document) -> Checklist:
    checklist = Checklist(outline, document)
    # Cursor's older plans describe the work in numbered steps, and then list it under this heading.
    todos = [block for block in document.of_kind("heading")[-1:] if (block.depth, block.text) == (3, "To-dos")]
    if todos and todos[0].parent and numbered(label(todos[0].parent)) and not document.text.startswith("<!--"):
        todos = []  # it may as well belong to that phase
    criteria = _criteria(document)
    named = {} if todos else _named(document, criteria)
    has_sections = bool(todos) or any(block.kind != "box" for block in named)
    lists = {*todos, *(block.parent for block in named if block.kind == "box")}
    boxes = {box for box in document.of_kind("box") if box.title} - criteria
    filled = document.holders({*named, *boxes})

    for block in document.blocks:
        owner = checklist.owners[block.parent]
        if block in named:
            _add_named(checklist, block, *named[block], filled)
        elif block in boxes and (
            # Under a task's heading, checkboxes are its steps.
            (owner.kind != "task" or owner.blocks[0].kind == "box")
            if owner
            else (not has_sections or block.parent in lists)
        ):
            checklist.add_unnamed(block)
        else:
            checklist.pass_over(block)

    fill(checklist, strict=True)
    for parent, family in checklist.families().items():
        _order(outline, parent, family)
    return checklist


def _criteria(document: Document) -> set[Block]:
    """Headings such as "Success criteria", and all that is under them, apart from what is plainly a task."""
    found: set[Block] = set()
    for block in document.blocks:
        opens = block.kind == "heading" and block is not document.title and _CRITERIA.match(block.title)
        if (opens or block.parent in found) and not (_has_fields(block) or _TASK_NUMBER.match(label(block))):
            found.add(block)
    return found


def _named(document: Document, criteria: set[Block]) -> dict[Block, tuple[str, str, str]]:
    named = {block: found for block in document.blocks if block not in criteria and (found := _name(document, block))}
    if not named and not document.of_kind("box"):
        named = {row: found for row in document.of_kind("row") if (found := _row_name(row, "ticket"))}
    headings = {id for block, (id, _, _) in named.items() if block.kind == "heading"}
    parents = {box.parent for box in document.of_kind("box")}
    for block, (id, title, kind) in list(named.items()):
        # Beside phases, a bare list of milestones only sums them up.
        if block.kind == "box" and kind == "milestone" and headings and id not in headings and block not in parents:
            del named[block]
        # The row "2" or "Task 2" of an overview is the heading "Task 2".
        if block.kind == "row" and (heading := f"task-{id.lower().removeprefix('task ')}") in headings:
            named[block] = (heading, title, kind)
    # A heading with fields but no id is a task only among its like: "Overview" lists dependencies too.
    nameless = [block for block, (id, _, _) in named.items() if not id and block.kind == "heading"]
    if len(nameless) < 2 or any(id and block.kind != "box" for block, (id, _, _) in named.items()):
        for block in nameless:
            if not (block.get("needs") and block.get("complexity")):
                del named[block]
    # Beside "api: Routes" and its fields, a bare "docs: Manual" is a task too, but "Note: ..." is not.
    tasks = {block: id for block, (id, _, kind) in named.items() if block.kind == "heading" and id and kind == "task"}
    slugged = {block.parent for block, id in tasks.items() if not id[-1].isdecimal()}
    # "A: Schema" is a task where other tasks stand, or would. Anywhere else it is more likely an option or an answer.
    lettered = {block.parent for block in tasks} or {document.blocks[0], document.title, *named}
    for block in document.of_kind("heading"):
        match = _ANY_ID.match(text := label(block))
        if (
            match
            and match[1].isascii()
            and block not in named
            and block not in criteria
            and not _is_title(document, block)
        ):
            is_letter = len(match[1]) == 1 and match[1].isalpha() and (block.parent in lettered or not headings)
            if is_letter or (block.parent in slugged and (len(match[1]) == 1 or match[1].islower())):
                named[block] = (plain(match[1]), text[match.end() :], "task")
    return named


def _name(document: Document, block: Block) -> tuple[str, str, str] | None:
    """The id, title and kind of a block that is a task or a phase by its own words. The id may be empty."""
    if block.kind == "row":
        return _row_name(block, "id")
    if block.kind == "root" or _is_title(document, block):
        return None
    text = label(block)
    if (given := block.get("id")) and (id := plain(given.value.strip("*` "))):
        return id, text, "task"
    found = numbered(text)
    # "Phase 1: Storage" is a phase, but the checkbox "Phase 1 tests pass" is not.
    if found and (block.kind == "heading" or not _RUNS_ON.match(text, found[2])):
        kind, id, end = found
        if kind in ("task", "step"):
            # Steps are numbered afresh in each task or phase, so as checkboxes they name nothing.
            is_named = kind == "task" or block.kind == "heading"
            return (id, text[end:].lstrip("*:：.–—- "), kind) if is_named else None
        return id, text, kind
    has_fields = _has_fields(block)
    match = _SERIAL_ID.match(text) or _CODE_ID.match(text) or (_ANY_ID.match(text) if has_fields else None)
    if match and (block.kind == "box" or has_fields or not match[1][0].isdecimal()):
        return plain(match[1].removesuffix(".")), text[match.end() :], "task"
    return ("", text, "task") if has_fields and (block.kind == "box" or block.depth > 1) else None


def _has_fields(block: Block) -> bool:
    return any(map(block.get, ("needs", "complexity", "id")))


def _row_name(row: Block, column: str) -> tuple[str, str, str] | None:
    given, title = row.get(column), row.get("title") or (row.get("description") if column == "ticket" else None)
    id = plain(_LINK.sub(r"\1", given.value.strip("*` "))) if given else ""
    return (id, title.value if title else "", "task") if id.strip("-—. ") else None


def _is_title(document: Document, block: Block) -> bool:
    if block is not document.title:
        return False
    levels = [block.depth for block in document.blocks if block.kind == "heading"]
    return levels.count(1) == 1 and len(levels) > 1


def _add_named(checklist: Checklist, block: Block, id: str, title: str, kind: str, filled: set[Block | None]) -> None:
    """`filled` are the blocks that hold tasks."""
    outline = checklist.outline
    earlier = checklist.items.get(id)
    owner = checklist.owners[block.parent]
    is_beside = earlier is not None and checklist.owners[earlier.blocks[0].parent] is owner
    is_repeat = kind != "task" and block.kind == "heading" and (is_beside or not owner or kind != "step")
    if not id:
        checklist.add_unnamed(block)
    elif kind == "step" and owner and owner.kind == "task":
        checklist.pass_over(block)
    elif earlier and all(block.kind != other.kind for other in earlier.blocks):
        checklist.merge(block, earlier)
    elif earlier and is_repeat and block not in filled:
        # A second "Phase 1" with no tasks is a summary or a log of the first. Steps start afresh in each phase.
        checklist.pass_over(block)
    elif earlier and is_repeat and is_beside and filled.isdisjoint(earlier.blocks):
        checklist.merge(block, earlier)  # the first describes the phase, and this one lists its tasks
    else:
        restarts = (
            earlier and (kind != "task" or id.startswith("task-")) and earlier.blocks[0].parent is not block.parent
        )
        item = (checklist.add_again if restarts or id[0].isdecimal() else checklist.add)(block, id, title, kind)
        if id.startswith("task-"):
            for alias in (id[5:], f"t{id[5:]}"):
                checklist.aliases.setdefault(alias, id)
        if block.kind == "row":
            cells = {cell.name: cell.value for cell in block.fields if cell.value}
            outline.keep(item.entry, cells, _READ_COLUMNS + fields.NAMES)
            item.entry.description = item.entry.metadata.pop("description", "")


def _order(outline: Outline, parent: Item | None, family: list[Item]) -> None:
    if parent and parent.kind in _TOGETHER:
        for item in family:
            # A batch only summarises dependencies, so those that a task states take its place.
            item.entry.inherits = parent.entry.stated or not item.entry.stated
        return
    for item in family:
        # An author who writes `(id: ...)` does so to state dependencies, so a task with none has none.
        if item.blocks[0].kind != "row" and item.blocks[0].get("id") and not (item.entry.stated or item.entry.vague):
            item.entry.stated = True
            if item is not family[0] and not item.entry.finished:
                outline.notes.add("no_prerequisites", item.entry.id)
    outline.sequence([item.entry] for item in family)
