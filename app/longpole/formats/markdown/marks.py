"""Recording progress in Markdown, in the style that the file already has."""

import re
from collections.abc import Iterator, Mapping

from longpole.formats.assembly.outline import Edit
from longpole.formats.assembly.statuses import SIGN, STATUS_BOX, Finish, leading_status
from longpole.formats.markdown.blocks import Block, trailing_status
from longpole.formats.markdown.checklist import Checklist, Item


def mark(checklist: Checklist, statuses: Mapping[str, Finish]) -> tuple[list[Edit], list[str]]:
    """The edits that record these statuses, and the ids that they cover."""
    edits, marked = [], []
    for id, status in statuses.items():
        if not (item := checklist.items.get(id)):
            continue
        steps = item.steps if checklist.tracks_steps and status == "succeeded" and not item.entry.added else []
        found = [edit for block in item.blocks for edit in _marks(item, block, status, bool(steps))]
        if found := found + [(*step.box, "x") for step in steps if step.box and not checklist.is_ticked(step)]:
            edits += found
            marked.append(id)
    return edits, marked


def _marks(item: Item, block: Block, status: Finish, has_steps: bool) -> Iterator[Edit]:
    done = status == "succeeded"
    if block.box and done:
        yield *block.box, "x"
    if found := block.get("status"):
        word = "completed" if block.kind == "row" else "done" if item.kind == "task" else "complete"
        yield _reworded(found.value, found.start, word if done else "skipped")
    if block.kind != "heading" or not _takes_suffix(block):
        return
    word = "done" if done else "skipped"
    end = block.start + len(block.text)
    if trailing := trailing_status(block.text):
        if not (found and found.start >= block.start + trailing.start() and found.inline):
            yield _reworded(trailing[0], block.start + trailing.start(), word)
    # With no status of its own, a phase is done when its tasks are, and a task when its steps are ticked.
    elif not found and not (done and (item.entry.added or has_steps or block.box)):
        yield end, end, f" ({word})"


def _takes_suffix(heading: Block) -> bool:
    """Whether a word after the heading would be read as a status, and not as a title or a field's value."""
    return bool(heading.text) and not any(f.inline and heading.text.endswith(f.value) for f in heading.fields)


def _reworded(old: str, start: int, word: str) -> Edit:
    """Replace a status in the style that it has, and keep any remark after it."""
    if box := STATUS_BOX.match(old):
        _, _, end = leading_status(old[box.end() :])
        return start + box.start(1), start + box.end() + end, f"x] {word.capitalize()}"
    _, first, end = leading_status(old)
    sign = "⏭" if word == "skipped" else "✅"
    if re.fullmatch(SIGN, old):
        return start, start + len(old), sign
    was = old[first:end]
    word = word.upper() if was.isupper() else word.capitalize() if was[:1].isupper() else word
    lead = re.sub("[\u2300-\u2bff\U0001f300-\U0001faff]\ufe0f?", sign, old[:first])
    return start, start + end, lead + word
