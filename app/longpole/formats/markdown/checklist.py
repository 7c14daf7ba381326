"""What the two Markdown formats share, once each has said which blocks are tasks."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from textwrap import dedent

from longpole.core.problems import suggestion
from longpole.formats.assembly.outline import Basis, Edit, Entry, Outline, invalid, shown
from longpole.formats.assembly.statuses import SIGN, TITLE_WORD, Finish, State, leading_status
from longpole.formats.markdown import prose
from longpole.formats.markdown.blocks import Block, Document, Field, at, names_needs, plain
from longpole.formats.markdown.references import Index

_TRAILING_STATUS = re.compile(
    rf"(?:(?<!\\)[(\[（](?:{SIGN} ?)?{TITLE_WORD}[)\]）]|(?:\s[-–—] |{SIGN} ?)\**{TITLE_WORD}\**)"
    rf"(?: ?{SIGN})?$|{SIGN}$",
    re.I,
)
_OPENING = re.compile(rf"(?:\[(?P<box>[ xX])\]|(?P<sign>{SIGN})|[^\w\[&\\`(]){{0,16}}")
_DONE_WITH_REMARK = re.compile(
    r"✅ ?(?:[(（]|complete|done|已?完成)|(?<!\\)[(（](?:completed|done|已完成)\W{1,3}\d", re.I
)
_ORDER_SECTION = re.compile(r"depend|\border\b|sequenc|critical path|\bdag\b|依赖|依賴|顺序", re.I)
_ONE_FENCE = re.compile(r"(`{3,}+)text\n(.*)\n\1", re.S)
_SURENESS: tuple[State, ...] = ("open", "started", "parked", "cancelled", "done")
_TICKS = ("x", "X", "✓", "✔", "✅")


@dataclass(slots=True, eq=False)
class Item:
    """A task of the file, and every block that stands for it."""

    entry: Entry
    blocks: list[Block]
    kind: str = "task"  # or the word of its heading: phase, batch...
    vague: bool = False  # some of its dependencies could not be read

    def fields(self, name: str) -> list[Field]:
        return [found for block in self.blocks for found in block.fields if found.name == name]

    def value(self, name: str) -> str | None:
        for block in self.blocks:
            if found := block.get(name):
                return found.value.strip("*_` ")
        return None


@dataclass(slots=True)
class Checklist:
    outline: Outline
    document: Document
    items: dict[str, Item] = field(default_factory=dict)
    owners: dict[Block | None, Item | None] = field(default_factory=lambda: {None: None})
    aliases: dict[str, str] = field(default_factory=dict)
    read_lines: set[int] = field(default_factory=set)  # they are fields, so not prose

    def add(self, block: Block, id: str, title: str, kind: str = "task") -> Item:
        parent = self.owners[block.parent]
        entry = Entry(id, at(block.line), plain(title), parent=parent.entry.id if parent else None)
        item = self.items[id] = self.owners[block] = Item(self.outline.add(entry), [block], kind)
        return item

    def merge(self, block: Block, item: Item) -> None:
        """Take a block as another view of a task, such as its row in an overview."""
        item.blocks.append(block)
        self.owners[block] = item

    def pass_over(self, block: Block) -> None:
        """Take a block as text of whatever holds it."""
        self.owners[block] = self.owners[block.parent]
        if block.kind == "box":
            self.outline.notes.add("not_tasks", at(block.line))

    def families(self) -> dict[Item | None, list[Item]]:
        families: dict[Item | None, list[Item]] = {}
        for item in self.items.values():
            families.setdefault(self.items.get(item.entry.parent or ""), []).append(item)
        return families


def label(block: Block) -> str:
    """A block's title without the marks around it."""
    title = block.title
    if status := _trailing_status(title):
        title = title[: status.start()]
    opening = _OPENING.match(title)
    start = opening.end() if opening else 0
    # Emphasis that closes later in the title goes with its opening.
    for mark in ("**", "~~"):
        if mark in title[:start]:
            title = title[:start] + title[start:].replace(mark, "", 1)
    return title[start:].strip()


def _trailing_status(title: str) -> re.Match[str] | None:
    return _TRAILING_STATUS.search(title, max(0, len(title) - 40))


def slug(title: str) -> str:
    return "-".join(re.findall(r"[^\W_]+", title[:200].lower()))[:48].rstrip("-") or "task"


def fill(checklist: Checklist, *, strict: bool) -> None:
    """Give each task its text, status and edges. With `strict`, an unknown id is refused."""
    outline, document = checklist.outline, checklist.document
    for line in document.doubtful:
        outline.notes.add("not_tasks", at(line))
    _fill_text(checklist)
    for parent in checklist.families():
        if parent and parent.kind != "task" and parent.blocks[0].kind == "heading":
            parent.entry.added = True
    index = Index(outline, checklist.aliases)
    for item in checklist.items.values():
        _fill_fields(checklist, item)
        _fill_edges(checklist, index, item, strict)
    _hold_ticked_off(checklist)
    _read_sections(checklist, index)
    _read_prose(checklist, index, strict)


def mark(checklist: Checklist, statuses: Mapping[str, Finish]) -> tuple[list[Edit], list[str]]:
    """The edits that record these statuses, and the ids that they cover."""
    edits, marked = [], []
    for id, status in statuses.items():
        item = checklist.items.get(id)
        if item and (found := [edit for block in item.blocks for edit in _marks(item, block, status)]):
            edits += found
            marked.append(id)
    return edits, marked


def _fill_text(checklist: Checklist) -> None:
    outline, document = checklist.outline, checklist.document
    first = min((item.blocks[0].line for item in checklist.items.values()), default=0)
    texts: dict[Item | None, list[int]] = {}
    for block in document.blocks:
        owner = checklist.owners[block]
        if not owner and block.line > first:
            if block.kind == "heading" and any(document.lines[n] for n in block.body):
                outline.notes.add("text_left_out", at(block.line))
            continue
        is_own = block.kind == "root" or block is document.title or (owner and block in owner.blocks)
        texts.setdefault(owner, []).extend(block.body if is_own else [block.line, *block.body])
    for owner, numbers in texts.items():
        # These become fields of the task. A status would also change its text at every sync.
        taken = ("status", "complexity", "needs", "group", "milestone", "bypass")
        fields = [f for block in owner.blocks for f in block.fields if f.name in taken] if owner else []
        alone = {f.line for f in fields if _is_all_of(document.lines[f.line], f)}
        text = "\n".join(document.lines[n] for n in sorted(numbers) if n not in alone)
        text = dedent(text).strip().removesuffix("---").rstrip()
        if fence := _ONE_FENCE.fullmatch(text):
            text = fence[2]
        if owner:
            owner.entry.description = text or owner.entry.description
        else:
            outline.description = text
    if document.title:
        outline.title = plain(document.title.text)


def _is_all_of(line: str, found: Field) -> bool:
    """Whether a line says nothing but this field's bare value."""
    words = found.value.replace(", ", ",").split()
    return line.endswith(found.value) and len(line) - len(found.value) < 32 and len(words) <= 2


def _states(checklist: Checklist, item: Item, block: Block) -> Iterator[State]:
    if block.box:
        tick = checklist.document.text[slice(*block.box)].strip(" \ufe0f")
        # Tools disagree on what `[-]` and `[~]` mean, so a person decides.
        yield "done" if tick in _TICKS else "started" if tick else "open"
    if status := block.get("status"):
        yield checklist.outline.state(item.entry, status.value)
    for text in _title_marks(block):
        # On an unticked checkbox, "(done)" may as well describe the goal.
        state = leading_status(text)[0] or "open"
        yield "parked" if block.box and state == "done" else state


def _title_marks(block: Block) -> Iterator[str]:
    if status := _trailing_status(block.title):
        yield status[0]
    elif block.kind == "heading" and _DONE_WITH_REMARK.search(block.title):
        yield "done"
    if opening := _OPENING.match(block.title):
        if opening["sign"]:
            yield opening["sign"]
        if opening["box"] in _TICKS:
            yield "done"
        if "~~" in opening[0]:
            yield "deferred"


def _fill_fields(checklist: Checklist, item: Item) -> None:
    entry = item.entry
    states = [state for block in item.blocks for state in _states(checklist, item, block)]
    entry.state = max(states, key=_SURENESS.index, default="open")
    rated = {name: re.split(r"[\s/(（*]", item.value(name) or "-")[0] for name in ("priority", "complexity")}
    checklist.outline.rate(entry, {name: value for name, value in rated.items() if value != "-"})
    entry.group = plain(item.value("group") or "")
    entry.milestone = item.value("milestone") == "yes"
    entry.bypass = item.value("bypass") != "no"


def _hold_ticked_off(checklist: Checklist) -> None:
    """A task whose every step is ticked is probably done, but only a person can say."""
    ticked: dict[Item, bool] = {}
    for block in checklist.document.blocks:
        if block.box and (owner := checklist.owners[block]) and not any(own.box for own in owner.blocks):
            ticked[owner] = ticked.get(owner, True) and checklist.document.text[slice(*block.box)] in _TICKS
    for item, all_ticked in ticked.items():
        if all_ticked and item.entry.state == "open" and not item.fields("status"):
            item.entry.state = "started"


def _fill_edges(checklist: Checklist, index: Index, item: Item, strict: bool) -> None:
    outline, entry = checklist.outline, item.entry
    needs = item.fields("needs")
    for found in needs + item.fields("blocks"):
        place = at(found.line)
        named = index.listed(found.value, place)
        # A lone word is a mistyped id, except on a phase, which often lists tools or people.
        if strict and item.kind == "task" and found.name == "needs":
            named.unknown += (word for word in named.unread if " " not in word and word.isascii())
        _refuse_or_note(checklist, entry, named.unknown, place, strict)
        if named.unread:
            outline.notes.add("prose_unread", place, found.value)
        if found.name == "blocks":
            for id in named.ids:
                outline.link(outline.entries[id], [entry.id])
        else:
            outline.link(entry, named.ids)
            item.vague = item.vague or bool(named.unread or named.unknown)
    entry.stated = bool(needs) and not item.vague


def _refuse_or_note(checklist: Checklist, entry: Entry, unknown: list[str], place: str, strict: bool) -> None:
    if unknown and strict:
        near = suggestion(unknown[0], list(checklist.items)[:1000])
        raise invalid(place, f"no task has the id {shown(unknown[0])}. Correct or remove it.{near}")
    if unknown:
        checklist.outline.notes.add("missing_dependency", entry.id, ", ".join(unknown))


def _read_sections(checklist: Checklist, index: Index) -> None:
    """Dependencies under a heading that is no task are those of its tasks, or of the task that holds it."""
    outline, document = checklist.outline, checklist.document
    under: dict[Block | None, list[Entry]] = {}
    for item in checklist.items.values():
        under.setdefault(item.blocks[0].parent, []).append(item.entry)
    for block in document.blocks:
        owner = checklist.owners[block]
        if block.kind != "heading" or block is document.title or (owner and block in owner.blocks):
            continue
        values = {found.line: found.value for found in block.fields if found.name == "needs"}
        if owner and not owner.entry.added and names_needs(block.text):
            values = {n: document.lines[n].lstrip("-*+ ") for n in block.body} | values
        waiters = under.get(block) or ([owner.entry] if owner else [])
        for n, value in values.items() if waiters else ():
            named = index.listed(value, at(n))
            if named.ids:
                outline.link_all(waiters, named.ids, Basis.PROSE)
                outline.notes.add("prose_read", at(n))
            if named.unread or named.unknown:
                outline.notes.add("prose_unread", at(n), value)
        checklist.read_lines.update(values if waiters else ())


def _read_prose(checklist: Checklist, index: Index, strict: bool) -> None:
    outline, document = checklist.outline, checklist.document
    about_order: set[Block | None] = set()
    for block in document.blocks:
        owner = checklist.owners[block]
        is_own = owner is not None and block in owner.blocks
        named_so = block.kind == "heading" and block is not document.title and _ORDER_SECTION.search(block.text)
        if not is_own and (named_so or block.parent in about_order):
            about_order.add(block)
        expected = block in about_order
        read = checklist.read_lines
        if is_own:
            read.update(f.line for f in block.fields if f.name in ("needs", "blocks", "group"))
        lines = [
            (n, document.lines[n])
            for n in block.body
            if document.lines[n] and n not in read and (expected or n not in document.code)
        ]
        if is_own and block.kind != "row":
            lines.insert(0, (block.line, block.title))
        elif not is_own and block.kind in ("box", "row"):
            lines.insert(0, (block.line, document.lines[block.line]))
        for n, text in lines:
            if owner and not expected and (not owner.entry.added or (is_own and n == block.line)):
                # Beside a dependency field, a title such as "Clean up after T2" is only a title.
                if not (owner.entry.stated and is_own and n == block.line):
                    unknown = prose.read_task_text(outline, index, owner.entry, text, at(n))
                    _refuse_or_note(checklist, owner.entry, unknown, at(n), strict)
            else:
                prose.read_line(outline, index, text, at(n), expected=expected, phase=owner.entry if owner else None)


def _marks(item: Item, block: Block, status: Finish) -> Iterator[Edit]:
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
    opening = _OPENING.match(block.text)
    if trailing := _trailing_status(block.text):
        if not (found and found.start >= block.start + trailing.start() and found.inline):
            yield _reworded(trailing[0], block.start + trailing.start(), word)
    elif opening and opening["box"] and done:
        yield block.start + opening.start("box"), block.start + opening.end("box"), "x"
    # A phase with no status of its own finishes when its tasks have.
    elif not found and not (item.entry.added and done):
        yield end, end, f" ({word})"


def _takes_suffix(heading: Block) -> bool:
    """Whether a word after the heading would be read as a status, and not as a title or a field's value."""
    return bool(heading.text) and not any(f.inline and heading.text.endswith(f.value) for f in heading.fields)


def _reworded(old: str, start: int, word: str) -> Edit:
    """Replace a status in the style that it has, and keep any remark after it."""
    _, first, end = leading_status(old)
    sign = "⏭" if word == "skipped" else "✅"
    if re.fullmatch(SIGN, old):
        return start, start + len(old), sign
    was = old[first:end]
    word = word.upper() if was.isupper() else word.capitalize() if was[:1].isupper() else word
    lead = re.sub("[\u2300-\u2bff\U0001f300-\U0001faff]\ufe0f?", sign, old[:first])
    return start, start + end, lead + word
