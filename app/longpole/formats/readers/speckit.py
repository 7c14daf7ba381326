"""spec-kit's tasks.md, and which of its user stories may run side by side.

A story waits for those before it unless a line of the section on dependencies frees it. Whatever else such a line
names is waited for, so "builds on US1 but is independently testable" keeps the order.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from longpole.core import limits
from longpole.formats.assembly.outline import Basis, Entry, Outline, slug
from longpole.formats.markdown.blocks import Block, Document, at, label
from longpole.formats.markdown.checklist import Checklist, Item, fill, together
from longpole.formats.markdown.fields import infer_writes
from longpole.formats.markdown.references import Index, numbered, story

_TAGS = r"(?:[\s*`]*+\[(?!T-?\d)[^\[\]]{1,30}\](?!\())*+"
_TASK = re.compile(
    rf"(?P<early>{_TAGS})[\s*`\[]*+(?:(?:sub)?task )?"
    r"(?P<id>T[A-Z]{0,2}-?\d++[a-z]{0,2}\d?(?:\.\d++)*+(?:[-–]T\d++|-[a-z0-9]{1,3}\b)?|TXXX)(?![a-z0-9])"
    rf"[*`\]]*+(?P<colon>\s?[:：.])?(?P<tags>{_TAGS})[\s*:：–—-]*+",
    re.I,
)
_TAG = re.compile(r"\[([^\[\]]+)\]")
_RANGE_ID = re.compile(r"(T(\d{1,9}))[-–]T(\d{1,9})", re.I)
_MOST_STORIES = 200  # each is compared with each
_SHARED_PHASE = re.compile(r"set ?up|foundation|polish|cross.cutting", re.I)
_SUBJECT = re.compile(r"(.{0,160}?)(?:[:：]|(?=\b(?:can|are|is|depends?|requires?|needs?|starts?|after)\b))(.*)", re.I)
_FREE_OF = re.compile(
    r"(?:(?<!not )\bindependent(?:ly)? (?:of|from)|\bno\b(?! (?:\w+ )?changes)"
    r"|(?:\bnot|n't) (?:depend|need|requir|block)"
    r"|\bparallel (?:with|to)|\balongside|\bmay (?:\w+ )?(?:integrate|reuse|share)|不依赖|无依赖)"
    r"(?:(?! - | but |[, ] ?(?:depends|requires|after|needs) )[^;.—，])*+",
    re.I,
)
_OF_ALL = re.compile(
    r"\bno (?:[\w-]+ ){0,3}(?:dependenc|stor)|\bother (?:user )?stor|^\W*(?:independent(?! of| from)|none)\b|无依赖",
    re.I,
)
_AFTER_ALL = re.compile(
    r"\b(?:all|other|previous|prior|earlier|preceding|both|every)\b.{0,20}\b(?:stor|phase)|\ball (?:previous|prior)",
    re.I,
)
_PARALLEL = re.compile(r"parallel|concurrent|\bindependent\b|并行", re.I)
_NEGATED = re.compile(r"\b(?:not|cannot|never)\b|n't", re.I)
_IN_GENERAL = re.compile(r"\bstories\b[^.:;]{0,40}\b(?:can|may|are)\b[^.:;]{0,40}\b(?:parallel|independent\b)", re.I)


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

    stories = _stories(checklist)
    index = fill(checklist, strict=False)
    for item in checklist.items.values():
        if item.kind == "task":
            infer_writes(
                outline, item.entry, f"{item.entry.title} {'' if item.entry.writes else item.entry.description}"
            )
    parallel = {item for item in checklist.items.values() if item.entry.metadata.get("parallel")}
    parallel |= _link_stories(checklist, index, stories)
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


def _stories(checklist: Checklist) -> dict[Item, str]:
    """The phases that are stories, with the name that sentences use for each, such as `us1`."""
    found = {}
    for phase, tasks in checklist.families().items():
        if phase and phase.kind == "phase":
            name = story(phase.entry.title)
            if not name and not _SHARED_PHASE.search(phase.entry.title):
                name = story(" ".join(tasks[0].entry.metadata.get("labels", ())))
            if name:
                found[phase] = name
                checklist.aliases.setdefault(name, phase.entry.id)
    return found


def _link_stories(checklist: Checklist, index: Index, stories: Mapping[Item, str]) -> set[Item]:
    """Give neighbouring stories their edges among each other. Returns the stories that need no other order."""
    if len(stories) > _MOST_STORIES:
        return set()
    outline, families = checklist.outline, checklist.families()
    names = {item.entry.id: name for item, name in stories.items()}
    free: dict[str, set[str]] = {}
    named: dict[str, set[str]] = {}
    for subjects, text, where in _statements(checklist, index, names):
        rest = _FREE_OF.sub(" ", text)
        needs = index.mentioned(rest, where).ids
        starts = _SHARED_PHASE.search(rest) or _OF_ALL.search(text) or any(outline.entries[id].added for id in needs)
        freed = set(names if starts else index.mentioned(text, where).ids)
        freed.update(subjects if _PARALLEL.search(text) and not _NEGATED.search(text) else ())
        for id in subjects:
            free.setdefault(id, set()).update(freed)
            named.setdefault(id, set()).update(names if _AFTER_ALL.search(rest) else needs)
        if starts:
            outline.notes.withdraw("prose_unread", where)
    lines = (checklist.document.lines[n] for n in checklist.order_lines)
    if any(_IN_GENERAL.search(line) and not _NEGATED.search(line) and not story(line) for line in lines):
        free = {id: set(names) for id in names} | free

    linked: set[Item] = set()
    for is_story, group in groupby(families.get(None, ()), stories.__contains__):
        run = list(group) if is_story else []
        waits = {}
        for n, item in enumerate(run):
            id = item.entry.id
            # A story may be spread over several phases. They keep their order, and to wait for one is to wait for all.
            needed = {names.get(need) for need in named.get(id, ())} | {names[id]}
            earlier = (other.entry.id for other in run[:n])
            waits[item] = [other for other in earlier if other not in free.get(id, ()) or names[other] in needed]
        if any(len(waits[item]) < n for n, item in enumerate(run)):
            linked.update(run)
            for n, item in enumerate(run):
                before = {other.entry.id for other in run[:n]}
                tasks = [id for id in sorted(named.get(item.entry.id, ())) if outline.entries[id].parent in before]
                outline.link(item.entry, [] if item.entry.stated else waits[item] + tasks, Basis.POSITION)
                if len(waits[item]) < n:
                    outline.notes.add("stories_side_by_side", item.entry.id)
            _link_shared_work(outline, index, [[task.entry for task in families[item]] for item in run])
    return linked


def _statements(checklist: Checklist, index: Index, stories: Mapping[str, str]) -> Iterator[tuple[list[str], str, str]]:
    """The lines that are about stories, and those indented under them: which stories, what is said, and where."""
    subjects, depth = list[str](), 0
    for n in checklist.order_lines:
        line = checklist.document.lines[n]
        indent = len(line) - len(line.lstrip())
        parts = _SUBJECT.match(line.lstrip())
        head = (
            parts[1]
            if parts and n not in checklist.document.code and not re.search(r"→|->|stories(?! \d)", parts[1], re.I)
            else ""
        )
        ids = index.mentioned(head, at(n)).ids
        if parts and ids and all(id in stories for id in ids):
            subjects, depth = ids, indent
            yield subjects, parts[2], at(n)
        elif subjects and line and indent > depth:
            yield subjects, line, at(n)
        else:
            subjects = []


def _link_shared_work(outline: Outline, index: Index, stories: Sequence[Sequence[Entry]]) -> None:
    """A task waits for an earlier story that its title names, and for that story's task that creates its file."""
    creators: dict[str, str] = {}
    earlier: set[str | None] = set()
    for tasks in stories:
        for task in tasks:
            needs = [id for id in index.mentioned(task.title, task.where).ids if id in earlier]
            needs += [creators[path] for path in task.writes if path in creators and not path.endswith("/")]
            outline.link(task, needs, Basis.POSITION)
        creators = {path: task.id for task in reversed(tasks) for path in task.writes} | creators
        earlier.update(name for task in tasks for name in (task.id, task.parent))
