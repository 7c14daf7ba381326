"""spec-kit's tasks.md."""

import re

from longpole.core import limits
from longpole.formats.assembly.outline import Outline, slug
from longpole.formats.markdown.blocks import Block, Document, label
from longpole.formats.markdown.checklist import Checklist, fill, together
from longpole.formats.markdown.fields import infer_writes
from longpole.formats.markdown.references import numbered
from longpole.formats.readers import speckit_stories

_TAGS = r"(?:[\s*`]*+\[(?!T-?\d)[^\[\]]{1,30}\](?!\())*+"
_TASK = re.compile(
    rf"(?P<early>{_TAGS})[\s*`\[]*+(?:(?:sub)?task )?"
    r"(?P<id>T[A-Z]{0,2}-?\d++[a-z]{0,2}\d?(?:\.\d++)*+(?:[-–]T\d++|-[a-z0-9]{1,3}\b)?|TXXX)(?![a-z0-9])"
    rf"[*`\]]*+(?P<colon>\s?[:：.])?(?P<tags>{_TAGS})[\s*:：–—-]*+",
    re.I,
)
_TAG = re.compile(r"\[([^\[\]]+)\]")
_RANGE_ID = re.compile(r"(T(\d{1,9}))[-–]T(\d{1,9})", re.I)


def recognises(document: Document) -> bool:
    """Three-digit ids alone are not enough: a plain Markdown plan may number its tasks that way."""
    titled = any(b.kind == "heading" and b.text.lower().startswith("tasks:") for b in document.blocks)
    found = False
    for block in document.blocks:
        if block.kind == "heading" and (name := numbered(label(block))) and name[0] == "batch" and not titled:
            return False
        if not found and block.kind != "row" and not block.get("id") and (task := _TASK.match(label(block))):
            tags = (task["early"] + task["tags"]).upper()
            padded = sum(map(str.isdecimal, task["id"])) >= 3
            bare_box = block.kind == "box" and not task["colon"]
            found = "[P]" in tags or "[US" in tags or (padded and (titled or bare_box))
    return found


def read(outline: Outline, document: Document) -> Checklist:
    checklist = Checklist(outline, document)
    tasks = _tasks(document)
    holders = document.holders(tasks)
    for block in document.blocks:
        if task := tasks.get(block):
            _add_task(checklist, block, task)
        elif not (block.kind == "heading" and block in holders and _add_phase(checklist, block)):
            checklist.pass_over(block)
    checklist.merge_rows()

    stories = speckit_stories.find(checklist)
    index = fill(checklist, strict=False)
    for item in checklist.items.values():
        if item.kind == "task":
            infer_writes(
                outline, item.entry, f"{item.entry.title} {'' if item.entry.writes else item.entry.description}"
            )
    parallel = {item for item in checklist.items.values() if item.entry.metadata.get("parallel")}
    parallel |= speckit_stories.link(checklist, index, stories)
    for family in checklist.families().values():
        outline.sequence(together(family, parallel))
    return checklist


def _tasks(document: Document) -> dict[Block, re.Match[str]]:
    found = {b: task for b in document.blocks if b.kind != "row" and (task := _TASK.match(label(b)))}
    ids = {task["id"] for task in found.values()}
    # "T001-T005" is a task of its own only if it does not sum up others.
    return {
        block: task
        for block, task in found.items()
        if not ((span := _RANGE_ID.fullmatch(task["id"])) and span[1] in ids)
    }


def _add_task(checklist: Checklist, block: Block, task: re.Match[str]) -> None:
    id = task["id"]
    if (earlier := checklist.items.get(id)) and all(block.kind != other.kind for other in earlier.blocks):
        checklist.merge(block, earlier)
        return
    item = checklist.add_again(block, id, task.string[task.end() :])
    tags = _TAG.findall(task["early"] + task["tags"])
    if any(tag.upper() == "P" for tag in tags) or item.entry.title.upper().endswith("[P]"):
        item.entry.metadata["parallel"] = True
    if labels := [tag for tag in tags if tag.upper() != "P"]:
        item.entry.metadata["labels"] = labels
    if span := _RANGE_ID.fullmatch(id):
        for number in range(int(span[2]), int(span[3]) + 1)[: limits.IDS_SHOWN]:
            checklist.aliases[f"t{number:0{len(span[2])}}"] = item.entry.id


def _add_phase(checklist: Checklist, block: Block) -> bool:
    """Add a heading that holds tasks, if it is a phase. Other headings only divide a phase."""
    title = label(block)
    name = numbered(title)
    if block is checklist.document.title or (not name and (checklist.owners[block.parent] or block.depth < 2)):
        return False
    id = checklist.outline.unused(name[1] if name else slug(title))
    checklist.add(block, id, title, "phase")
    return True
