"""Superpowers' plans: a heading a task, with the files that it touches and steps that are ticked as they are done."""

import re

from longpole.formats.assembly.outline import Outline
from longpole.formats.markdown.blocks import Block, Document
from longpole.formats.markdown.checklist import Checklist, fill
from longpole.formats.markdown.paths import fill_writes
from longpole.formats.markdown.references import numbered
from longpole.formats.markdown.titles import label

_SIGNS = re.compile(r"superpowers:[a-z]|^(?:[-*] \[.\] )?\*\*Step 1\b", re.M)


def recognises(document: Document) -> bool:
    return bool(_SIGNS.search(document.text) and tasks(document))


def read(outline: Outline, document: Document) -> Checklist:
    checklist = Checklist(outline, document, tracks_steps=True)
    headings = tasks(document)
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
    for item in checklist.items.values():
        fill_writes(outline, item.entry, " ".join(found.value for found in item.fields("files")))
    for family in checklist.families().values():
        outline.sequence([item.entry] for item in family)
    return checklist


def tasks(document: Document) -> set[Block]:
    return {block for block in document.of_kind("heading") if (numbered(label(block)) or ("",))[0] == "task"}
