"""What the Markdown formats share, once each has said which blocks are tasks: reading them, and marking them done."""

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from textwrap import dedent

from longpole.formats.assembly.outline import APPROVAL, NO_GATE, SOUNDS_BINDING, Edit, Entry, Outline, slug
from longpole.formats.assembly.statuses import SIGN, STATUS_BOX, Finish, State, leading_status
from longpole.formats.markdown import fields, prose
from longpole.formats.markdown.blocks import (
    LABELLED,
    OPENING,
    Block,
    Document,
    Field,
    at,
    label,
    names_needs,
    plain,
    trailing_status,
)
from longpole.formats.markdown.references import Index

_DONE_WITH_REMARK = re.compile(
    r"✅ ?(?:[(（]|complete|done|已?完成)|(?<!\\)[(（](?:completed|done|已完成)\W{1,3}\d"
    r"|[-–—] \**(?-i:DONE|COMPLETED?)\** \(",
    re.I,
)
_SET_ASIDE = re.compile(
    r"[(\[,]\s?\**(?:deferred|postponed|descoped|out of scope|post-mvp)\**(?:[)\],:;]| [-–—] | to | until )"
    r"|[(\[](?:future|skipped|cancell?ed)(?:[)\]:]| [-–—] )|[-–—→] \**(?-i:DEFERRED|SKIPPED|CANCELL?ED|OUT OF SCOPE)\b",
    re.I,
)
_NOT_NOW = re.compile(
    r"\W*(?:[\d.]+ )?(?:out.of.scope|non-goals|future|later|deferred|post-mvp|someday)"
    r"(?: work| items| tasks| ideas| enhancements| improvements)?\s*(?:$|[(:/])",
    re.I,
)
_FOR_A_PERSON = re.compile(
    rf"^(?-i:STOP|HALT|MANUAL|HUMAN)\b|[(\[](?:manual|human|by hand)[)\]]|[-–—(\[] ?(?:{APPROVAL})(?:[)\]]|\W*+$)"
    r"|\bwait for (?:the |a )?(?:user|human)(?: to\b|'s| approval| confirmation| sign)",
    re.I,
)
_BARE_GATE = re.compile(rf"^[^\w\n]*+(?:{APPROVAL})[^\w\n:]*+(?:yes|true)?[^\w\n:]*+$", re.I | re.M)
_ORDER_SECTION = re.compile(r"depend|\border\b|sequenc|critical path|\bdag\b|依赖|依賴|顺序", re.I)
_LONE_WORD = re.compile(r"(?!(?i:all|everything|previous|above|tbd)$|[A-Z][a-z]{2})[!-~]+")  # "Redis" is a name
_ONE_FENCE = re.compile(r"(`{3,}+)text\n(.*)\n\1", re.S)
_SURENESS: tuple[State, ...] = ("open", "started", "parked", "cancelled", "done")
_TICKS = ("x", "X", "✓", "✔", "✅")


@dataclass(slots=True, eq=False)
class Item:
    """A task of the file, and every block that stands for it."""

    entry: Entry
    blocks: list[Block]
    kind: str = "task"  # or the word of its heading: phase, batch...
    steps: list[Block] = field(default_factory=list)  # the checkboxes in its text

    def fields(self, name: str) -> list[Field]:
        return [found for block in self.blocks for found in block.fields if found.name == name]

    def value(self, name: str) -> str | None:
        return found[0].value.strip("*_` ") if (found := self.fields(name)) else None


@dataclass(slots=True)
class Checklist:
    outline: Outline
    document: Document
    items: dict[str, Item] = field(default_factory=dict)
    owners: dict[Block | None, Item | None] = field(default_factory=lambda: {None: None})
    aliases: dict[str, str] = field(default_factory=dict)
    read_lines: set[int] = field(default_factory=set)  # they are fields, so not prose
    order_lines: list[int] = field(default_factory=list)  # those of sections on dependencies or order
    tracks_steps: bool = False  # the format records a task's progress by ticking its steps

    def add(self, block: Block, id: str, title: str, kind: str = "task") -> Item:
        parent = self.owners[block.parent]
        entry = Entry(id, at(block.line), plain(title), parent=parent.entry.id if parent else None)
        if block.parent and block.parent.kind == "heading" and block.parent is not self.document.title:
            entry.section = "" if parent and block.parent in parent.blocks else block.parent.title
        item = self.items[id] = self.owners[block] = Item(self.outline.add(entry), [block], kind)
        return item

    def add_again(self, block: Block, id: str, title: str, kind: str = "task") -> Item:
        """As `add`, but an id that is taken gets a suffix."""
        return self.add(block, self.outline.distinct(id), title, kind)

    def add_unnamed(self, block: Block) -> Item:
        """Name a task after its parent and its title, which stay as they are when tasks around it move."""
        owner, title = self.owners[block.parent], label(block)
        id = self.outline.made_id(f"{owner.entry.id[:140]}.{slug(title)}" if owner else slug(title))
        return self.add(block, id, title)

    def merge(self, block: Block, item: Item) -> None:
        """Take a block as another view of a task, such as its row in an overview."""
        item.blocks.append(block)
        self.owners[block] = item

    def pass_over(self, block: Block) -> None:
        """Take a block as text of whatever holds it."""
        owner = self.owners[block] = self.owners[block.parent]
        if block.kind == "box" and owner:
            owner.steps.append(block)
        if block.kind == "box" and not (owner and owner.kind == "task" and self.tracks_steps):
            self.outline.notes.add("not_tasks", at(block.line))

    def merge_rows(self) -> None:
        """Take the rows of an overview table as views of the tasks that they name."""
        for row in self.document.of_kind("row"):
            id = given.value.strip("*` ").lower().removeprefix("task ") if (given := row.get("id")) else ""
            item = next(filter(None, map(self.items.get, (id, id.upper(), f"task-{id}"))), None)
            # Many tables number their rows, so a bare number names a task only beside its dependencies.
            if item and (row.get("needs") or not id[0].isdecimal()):
                self.merge(row, item)

    def is_ticked(self, block: Block) -> bool:
        return bool(block.box) and self.document.text[slice(*block.box or ())].strip(" \ufe0f") in _TICKS

    def families(self) -> dict[Item | None, list[Item]]:
        families: dict[Item | None, list[Item]] = {}
        for item in self.items.values():
            families.setdefault(self.items.get(item.entry.parent or ""), []).append(item)
        return families


def together(family: Sequence[Item], parallel: Container[Item]) -> list[list[Entry]]:
    """The steps of a list of tasks, in which parallel neighbours under one heading share a step."""
    steps: list[list[Entry]] = []
    for before, item in zip([None, *family], family, strict=False):
        if before and before in parallel and item in parallel and before.entry.section == item.entry.section:
            steps[-1].append(item.entry)
        else:
            steps.append([item.entry])
    return steps


def fill(checklist: Checklist, *, strict: bool) -> Index:
    """Give each task its text, status and edges. With `strict`, an unknown id is refused."""
    outline, document = checklist.outline, checklist.document
    for line in document.doubtful:
        outline.notes.add("not_tasks", at(line))
    _fill_text(checklist)
    for parent in checklist.families():
        if parent and parent.kind != "task" and parent.blocks[0].kind == "heading":
            parent.entry.added = True
    _fill_gates(checklist)
    index = Index(outline, checklist.aliases)
    for item in checklist.items.values():
        _fill_fields(checklist, item)
        _fill_edges(checklist, index, item, strict)
    _read_sections(checklist, index)
    _read_prose(checklist, index, strict)
    return index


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
    understood = document.code | {block.line for block in document.blocks}
    for block in document.blocks:
        is_own = (owner := checklist.owners[block]) is not None and block in owner.blocks
        understood.update(f.line for f in block.fields if is_own or f.name in ("needs", "approval"))
    for owner, numbers in texts.items():
        # These become fields of the task. A status would also change its text at every sync.
        taken = ("status", "complexity", "needs", "group", "milestone", "bypass")
        given = [f for block in owner.blocks for f in block.fields] if owner else []
        for n in numbers if owner else ():
            if n not in understood and (name := LABELLED.match(document.lines[n])) and SOUNDS_BINDING.search(name[1]):
                outline.notes.add("field_unread", at(n), document.lines[n].strip())
        alone = {f.line for f in given if f.name in taken and _is_all_of(document.lines[f.line], f)}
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
        yield "done" if checklist.is_ticked(block) else "started" if tick else "open"
    if status := block.get("status"):
        yield checklist.outline.state(item.entry, status.value)
    for text in _title_marks(block):
        # On an unticked checkbox, "(done)" may as well describe the goal.
        state = leading_status(text)[0] or "open"
        yield "parked" if block.kind == "box" and state == "done" else state


def _title_marks(block: Block) -> Iterator[str]:
    if status := trailing_status(block.title):
        yield status[0]
    elif block.kind == "heading" and _DONE_WITH_REMARK.search(block.title):
        yield "done"
    if opening := OPENING.match(block.title):
        if opening["sign"]:
            yield opening["sign"]
        if "~~" in opening[0]:
            yield "deferred"


def _is_set_aside(item: Item) -> bool:
    """Whether its title is struck out, or it or its section is said to be for later."""
    entry, block = item.entry, item.blocks[0]
    heading = block.title if block.kind == "heading" else ""
    said = any(_SET_ASIDE.search(text) for text in (block.title, entry.section))
    return said or entry.title.startswith("~~") or any(map(_NOT_NOW.match, (heading, entry.section)))


def _fill_gates(checklist: Checklist) -> None:
    """A gate holds the task in whose text it stands, and every task below it."""
    gated: set[Block | None] = set()
    for block in checklist.document.blocks:
        owner = checklist.owners[block]
        gates = [f for f in block.fields if f.name == "approval" and (f.value or block.kind != "row")]
        if block.parent in gated or any(not NO_GATE.fullmatch(gate.value) for gate in gates):
            gated.add(block)
            if owner:
                owner.entry.needs_approval = True
    for item in checklist.items.values():
        entry = item.entry
        if _FOR_A_PERSON.search(entry.title) or _BARE_GATE.search(entry.description):
            entry.needs_approval = True
            checklist.outline.notes.add("for_a_person", entry.id)
        # Kiro's 1.1 belongs to 1 even where it is not indented below it.
        entry.needs_approval |= bool(entry.parent and checklist.items[entry.parent].entry.needs_approval)


def _fill_fields(checklist: Checklist, item: Item) -> None:
    entry = item.entry
    states = [state for block in item.blocks for state in _states(checklist, item, block)]
    states += ["parked"] if _is_set_aside(item) else []
    entry.state = max(states, key=_SURENESS.index, default="open")
    if item.steps and all(map(checklist.is_ticked, item.steps)) and all(block.kind != "box" for block in item.blocks):
        if checklist.tracks_steps and not entry.added and entry.state != "cancelled":
            entry.state = "done"
        elif entry.state == "open" and not item.fields("status"):
            entry.state = "started"  # probably done, but the boxes may be criteria, so a person decides
    rated = {name: re.split(r"[\s/(（*]", item.value(name) or "-")[0] for name in ("priority", "complexity")}
    checklist.outline.rate(entry, {name: value for name, value in rated.items() if value != "-"})
    fields.fill(checklist.outline, entry, (found for block in item.blocks for found in block.fields))
    entry.group = plain(item.value("group") or "")
    entry.milestone = item.value("milestone") == "yes"
    entry.bypass = item.value("bypass") != "no"


def _fill_edges(checklist: Checklist, index: Index, item: Item, strict: bool) -> None:
    outline, entry = checklist.outline, item.entry
    needs = item.fields("needs")
    for found in needs + item.fields("blocks"):
        where = at(found.line)
        named = index.listed(found.value, where)
        # A lone word is a mistyped id, except on a phase or as a precondition, which often list tools or people.
        lists_ids = found.name == "needs" and "condition" not in checklist.document.lines[found.line].lower()
        if strict and item.kind == "task" and lists_ids:
            named.unknown += (word for word in named.unread if _LONE_WORD.fullmatch(word))
        _refuse_or_note(checklist, entry, named.unknown, where, strict)
        if named.unread:
            outline.notes.add("prose_unread", where, found.value)
        if found.name == "blocks":
            for id in named.ids:
                outline.link(outline.entries[id], [entry.id])
        else:
            outline.link(entry, named.ids)
            entry.vague = entry.vague or bool(named.unread or named.unknown)
    entry.stated = bool(needs) and not entry.vague


def _refuse_or_note(checklist: Checklist, entry: Entry, unknown: list[str], where: str, strict: bool) -> None:
    if strict:
        checklist.outline.require(unknown, where)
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
                outline.link_all(waiters, named.ids)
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
        if expected := block in about_order:
            checklist.order_lines += block.body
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
            is_title = is_own and n == block.line
            if owner and not expected and (is_title or not owner.entry.added):
                # Beside a dependency field, a title such as "Clean up after T2" is only a title.
                if is_title and owner.entry.stated:
                    continue
                text, unknown = prose.take_statements(outline, index, owner.entry, text, at(n))
                _refuse_or_note(checklist, owner.entry, unknown, at(n), strict)
            prose.read(outline, index, text, at(n), expected=expected, owner=owner.entry if owner else None)


def mark(checklist: Checklist, statuses: Mapping[str, Finish]) -> tuple[list[Edit], list[str]]:
    """The edits that record these statuses in the file's own style, and the ids that they cover."""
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
