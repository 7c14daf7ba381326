"""A Markdown file as a tree of headings, checkboxes and table rows, with their labelled fields."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

from markdown_it import MarkdownIt
from markdown_it.common.utils import unescapeAll
from markdown_it.token import Token

from longpole.core import limits
from longpole.core.problems import Problem
from longpole.formats.assembly.outline import APPROVAL, invalid
from longpole.formats.assembly.statuses import SIGN, TITLE_WORD
from longpole.formats.values.yaml_values import front_matter

_NESTING = 64
_LINES = 20 * limits.TASKS
_PARSER = MarkdownIt("commonmark", {"maxNesting": _NESTING}).disable(["reference", "blockquote"])
# The parser sees neither quote marks, whose rule is quadratic, nor tags, which would hide the lines below.
_HIDDEN = re.compile(r"^(?: {0,3}>)++ ?|^[ \t]*+<(?!!--).*", re.M)
# A one-line item cannot change how the lines after it parse, and such items are most of the parser's time.
_LONE_ITEM = re.compile(r"^[-*+] [\w\[*][^>\n]*+(?=\n(?:[-*+] |#+ |\n++\S))", re.M)

_LABELS = {
    "needs": r"depends?[ _-]?(?:on|upon)?|dependenc(?:y|ies)|deps?|blocked[ _-]by|prerequisites?|prereqs?"
    r"|pre-?conditions?|requires|after|(?:前置)?(?:依赖|依賴)(?:于|项|任务|关系)?|前置(?:任务|条件)?",
    "blocks": r"blocks|unblocks",
    "status": r"status|state|状态|狀態",
    "complexity": r"(?:estimated )?complexity(?: score)?|(?:预估|预计)?(?:复杂度|複雜度)",
    "priority": r"priority|优先级|優先級",
    "files": r"files?(?:\(s\))?|file paths?|paths?|location|文件",
    "approval": rf"{APPROVAL}|approval|需要(?:审批|批准)",
    "writes": r"writes",
    "reads": r"reads",
    "uses": r"uses",
    "requires": r"capabilit(?:y|ies)",
    "assignee": r"assignee",
    "kind": r"kind",
    "retries": r"retries",
    "estimate_seconds": r"estimate(?:[ _]seconds)?",
    "retry_delay_seconds": r"retry[ _]delay(?:[ _]seconds)?",
    "lease_seconds": r"lease(?:[ _]seconds)?",
    "timeout_seconds": r"timeout[ _]seconds|task[ _]timeout",
    "allow_failure": r"allow[ _]failure",
    "metadata": r"metadata",
    "group": r"group",
    "milestone": r"milestone",
    "bypass": r"bypass",
    "id": r"(?:task[ _-]?)?id|(?:任务)?编号|任务 ?id",
}
_COLUMNS = _LABELS | {
    "id": rf"{_LABELS['id']}|#|no\.?|序号|ticket|issue|key",
    "title": r"task(?: name)?|name|title|summary|任务(?:名称?)?|名称|标题",
    "description": r"description|(?:任务)?描述",
    "status": rf"{_LABELS['status']}|completed",
}
_LABEL = "|".join(f"(?P<{name}>{words})" for name, words in _LABELS.items())
_COLUMN = re.compile("|".join(f"(?P<{name}>{words})" for name, words in _COLUMNS.items()), re.I)
_COLON = r"[*_]{0,2} ?[:：](?:[*_]{1,2}(?=\s|$)|\*\*)?[ \t]*+"
_LINE_FIELD = re.compile(rf"(?:^(?:[\W_]|\d++[.)])*+|[|·•,;，；][\s*_]{{0,4}}+|\s\*\*)(?:{_LABEL}){_COLON}", re.I)
_OPENS_BOLD = re.compile(r"[\s>+*-]{0,40}\*\*\w[^*]{0,40}(?:[:：]\*\*|\*\*[:：])")
_INLINE_FIELD = re.compile(rf"[(\[（|,;，；][\s*_]{{0,4}}+(?:{_LABEL}){_COLON}", re.I)
_INLINE_VALUE = re.compile(r"(?:[^()\[\]（）|]++|[(\[（][^()\[\]（）]*+[)\]）])*+")
_BULLET = r"[\s>]*+(?:[-*+•]|\d{1,9}[.)])\s++"
_ITEM = re.compile(_BULLET)
_BOX = re.compile(rf"{_BULLET}(?:\*\*)?\[([^\]\w]\ufe0f?|[xX]|)\](?![(\[]\S*[/.#])\s*+")
_HEADING_BOX = re.compile(r"(?:[^\w\\`]{0,4}?|[^`]{0,24}?\d[:.)*]{0,3} )(\[([ xX])\] *+)(?!\()")
_RUNS_ON = re.compile(r"\s*+`?\w[^:：]*+")
_CELL = re.compile(r"(?:\\.|[^|\\])*+\\?")
_RULE = re.compile(r"[\s|:]*+-[\s|:-]*+")
_STORY_HEADING = re.compile(r"^#{1,6}[^\w\n]{1,12}story \d", re.M | re.I)
_BOLD_STORY = re.compile(r"\*\*story \d++\.\d", re.I)
_BOLD_UNIT = re.compile(r"\*\*unit \d", re.I)  # a checkbox that Compound Engineering's plans use as a heading
_TASK_HEADING = re.compile(r"#{2,6} \W{0,4}(?:task|phase|story) \d++(?:\.\d++)*+", re.I)
_NAMES_PHASE = re.compile(r"\W*(?:none|phase|batch|stage|无|阶段)", re.I)

# The name before the colon of a line such as "- **Owner:** Kim".
LABELLED = re.compile(r"[\W_]*+(\w[\w /-]{0,39}?)[*_]{0,2} ?[:：]")
# These look like a plain space, so they must not hide a heading, a checkbox or a label.
_ODD_SPACE = re.compile(r"[\xa0\u2000-\u200a\u202f]|(?<=[\[#])[\u200b\u3000]")
_WRAP_COLUMN = 72
_FENCE = re.compile(r"([ \t>]*+(?:[-*+] ++|\d++[.)] ++)?)(`{3,}+(?=[^`]*+$)|~{3,}+)\s*+(.*)")
_NUMBERED_HEADING = re.compile(r"(#{1,6} [*_]{0,2}(?:task|phase|story) (?:\d{1,9}\.)?)(\d{1,9})\b(?!\.\d)", re.I)
OPENING = re.compile(rf"(?:(?P<sign>{SIGN})|[^\w\[&\\`(]){{0,16}}")
_TRAILING_STATUS = re.compile(
    rf"(?:(?<!\\)[(\[（](?:{SIGN} ?)?{TITLE_WORD}[)\]）]|(?:\s[-–—] |{SIGN} ?)\**{TITLE_WORD}\**)"
    rf"(?: ?{SIGN})?$|{SIGN}$",
    re.I,
)


class _Fence(NamedTuple):
    line: int
    indent: int
    mark: str


class Field(NamedTuple):
    name: str
    value: str
    line: int
    start: int  # of the value, in the file
    inline: bool = False


@dataclass(slots=True, eq=False)
class Block:
    kind: Literal["root", "heading", "box", "row"]
    line: int
    parent: "Block | None"
    depth: int = 0  # a heading's level, or a checkbox's indentation
    text: str = ""
    start: int = 0  # of the text, in the file
    title: str = ""  # the text without its inline fields
    label: str | None = None  # see `label`
    box: tuple[int, int] | None = None
    body: list[int] = field(default_factory=list)
    fields: list[Field] = field(default_factory=list)

    def get(self, name: str) -> Field | None:
        for found in self.fields:
            if found.name == name:
                return found
        return None


@dataclass(frozen=True, slots=True)
class Document:
    text: str
    lines: list[str]
    blocks: list[Block]  # in file order, the root first
    title: Block | None
    code: set[int]
    doubtful: list[int]  # lines that look like tasks, and may be code by mistake

    def of_kind(self, kind: str) -> list[Block]:
        return [block for block in self.blocks if block.kind == kind]

    def holders(self, held: Container[Block]) -> set[Block | None]:
        """The blocks that have one of these somewhere under them."""
        found: set[Block | None] = set()
        for block in reversed(self.blocks):
            if block in held or block in found:
                found.add(block.parent)
        return found


def at(line: int) -> str:
    return f"line {line + 1}"


def names_needs(heading: str) -> bool:
    """Whether a heading is only a label such as "Dependencies"."""
    found = _COLUMN.fullmatch(heading.strip("*:： "))
    return found is not None and found.lastgroup == "needs"


def plain(text: str) -> str:
    """Text with its escapes undone. One that has a code span, where a backslash is literal, is kept."""
    return text if "`" in text.replace("\\`", "") else unescapeAll(text)


def label(block: Block) -> str:
    """A block's title without a status after it, or a sign or emphasis before it. It is asked for often, so kept."""
    if block.label is None:
        title = block.title
        if status := trailing_status(title):
            title = title[: status.start()]
        start = opening.end() if (opening := OPENING.match(title)) else 0
        # Emphasis that closes later in the title goes with its opening.
        for mark in ("**", "~~"):
            if mark in title[:start]:
                title = title[:start] + title[start:].replace(mark, "", 1)
        block.label = title[start:].strip()
    return block.label


def trailing_status(title: str) -> re.Match[str] | None:
    return _TRAILING_STATUS.search(title, max(0, len(title) - 40))


def parse(text: str) -> Document:
    if text.count("\n") > _LINES:
        raise Problem("too_large", f"The file has over {_LINES:,} lines. Split it.")
    typed, text = text.split("\n"), _ODD_SPACE.sub(" ", text)
    raw = [*text.removesuffix("\n").split("\n"), ""]
    starts = [0, *accumulate(len(line) + 1 for line in raw)]
    lines = [line.rstrip() for line in raw]
    if front := front_matter(text):
        count = bisect_left(starts, len(text) - len(front[1]))
        lines[:count] = [""] * count
    headings, code, doubtful = _structure(lines)
    for n in code.intersection(range(len(typed))):
        lines[n] = typed[n].rstrip()
    if not _STORY_HEADING.search(text):
        # Older BMAD templates set a story's title in bold.
        headings |= {n: (7, line) for n, line in enumerate(lines) if _BOLD_STORY.match(line) and n not in code}

    blocks = [Block("root", -1, None)]
    sections, boxes = blocks[:], list[Block]()
    columns, last = list[str](), -1
    for n, line in enumerate(lines):
        if n <= last:
            continue
        if heading := headings.get(n):
            level, title = heading
            while sections[-1].depth >= level:
                sections.pop()
            sections.append(_block("heading", n, sections[-1], level, title, starts[n] + line.find(title)))
            blocks.append(sections[-1])
            boxes, columns = [], []
            continue
        indent = len(wide := line.expandtabs(4)) - len(wide.lstrip(" >"))
        box = None if n in code else _BOX.match(line)
        while line and boxes and indent < boxes[-1].depth + 2 and (box or not _continues(boxes[-1], lines, n, code)):
            boxes.pop()
        owner = (boxes or sections)[-1]
        if n in code or "|" not in line:
            columns = []
        if box:
            last = n
            while last + 1 < len(lines) and last + 1 not in code and _is_wrapped(lines[last], lines[last + 1]):
                last += 1
            title = text[starts[n] + box.end() : starts[last] + len(lines[last])]
            boxes.append(_block("box", n, owner, indent, title, starts[n] + box.end()))
            boxes[-1].box = (starts[n] + box.start(1), starts[n] + box.end(1))
            blocks.append(boxes[-1])
        elif columns and not _RULE.fullmatch(line):
            cells = zip(columns, _cells(line), strict=False)
            fields = [Field(name, value, n, starts[n] + start) for name, (value, start) in cells]
            blocks.append(Block("row", n, owner, fields=fields))
        else:
            owner.body.append(n)
            if n in code:
                continue
            if "|" in line and n + 1 < len(lines) and "|" in lines[n + 1] and _RULE.fullmatch(lines[n + 1]):
                columns = _columns(line)
            elif ":" in line or "：" in line:
                owner.fields += _line_fields(lines, n, starts[n])

    tops = [block for block in blocks if block.kind == "heading" and block.depth == 1]
    return Document(text, lines, blocks, tops[0] if tops else None, code, doubtful)


def _structure(lines: list[str]) -> tuple[dict[int, tuple[int, str]], set[int], list[int]]:
    """The headings, the lines of code and the doubtful ones among those. Comments are blanked."""
    tokens: list[Token] = []
    code = {n for fence in _nested_fences(lines) for n in fence}
    source = "\n".join("" if n in code else line for n, line in enumerate(lines))
    source = _LONE_ITEM.sub("", _HIDDEN.sub("", source))
    _PARSER.block.parse(source + "\n", _PARSER, {}, tokens)
    headings, doubtful = {}, list[int]()
    for n, token in enumerate(tokens):
        if not token.map:
            continue
        first, end = token.map
        if token.level >= _NESTING - 2:
            raise invalid(at(first), "lists nest too deeply here. Flatten them.")
        if token.type in ("fence", "code_block"):
            code.update(range(first, end))
            # A fence that is never closed is more likely a slip than an example.
            unclosed = end >= len(lines) - 1 and token.content.count("\n") == end - first - 1
            if token.type == "code_block" or unclosed:
                doubtful += (line for line in range(first, end) if _BOX.match(lines[line]))
        elif token.type == "html_block" and token.content.lstrip().startswith("<!--"):
            lines[first:end] = [""] * len(lines[first:end])
        elif token.type == "heading_open" and not token.level:
            title = tokens[n + 1].content
            # A rule typed right under a paragraph or a field is not meant as an underline.
            if end == first + 1 or (end == first + 2 and not _LINE_FIELD.match(title) and "|" not in title):
                headings[first] = (int(token.tag[1]), title)
                lines[first + 1 : end] = [""] * (end - first - 1)
        elif token.type == "heading_open" and lines[first].lstrip().startswith("#"):
            headings[first] = (int(token.tag[1]), tokens[n + 1].content)
    named = {n: task[0].lower() for n, line in enumerate(lines) if (task := _TASK_HEADING.match(line))}
    taken = {name for n, name in named.items() if n not in code}
    return headings, code, doubtful + [n for n, name in named.items() if taken and name not in taken]


def _nested_fences(lines: Sequence[str]) -> list[range]:
    """The lines of each code fence that holds fences of its own length, as when a task creates a Markdown file.

    CommonMark would end it with the first inner one, after which examples become tasks, and tasks become code.
    """
    found, balanced = _pair_fences(lines, ())
    if balanced:
        return found
    # Some fence is never closed. The heading of the next task shows where it must have ended.
    headings = {
        n: (task[1].lower(), int(task[2])) for n, line in enumerate(lines) if (task := _NUMBERED_HEADING.match(line))
    }
    counts = Counter(headings.values())
    return _pair_fences(
        lines, {n for n, (kind, at) in headings.items() if counts[kind, at] == 1 and counts[kind, at - 1]}
    )[0]


def _pair_fences(lines: Sequence[str], stops: Collection[int]) -> tuple[list[range], bool]:
    """Pairs fences like brackets: only an opening one names a language. Also says whether all were paired."""
    found, opened, holds = [], list[_Fence](), False
    for n, line in enumerate(lines):
        if opened and n in stops:
            found.append(range(opened[0].line, n))
            opened, holds = [], False
        elif ("```" in line or "~~~" in line) and (match := _FENCE.match(line)):
            fence = _Fence(n, len(match[1].expandtabs(4)), match[2])
            if not opened:
                opened.append(fence)
            elif not fence.mark.startswith(opened[-1].mark) or fence.indent >= opened[-1].indent + 4:
                continue
            elif match[3]:
                opened.append(fence)
                holds = True
            elif (first := opened.pop()) and not opened and holds:
                found.append(range(first.line, n + 1))
                holds = False
    return found, not opened


def _is_wrapped(line: str, following: str) -> bool:
    """Whether a checkbox's title goes on in the next line. A new sentence, list or label there is its text."""
    rest = following.lstrip()
    if line[-1] in ".!?:。" or not re.match(r"[\w`(\"']", rest) or _ITEM.match(rest) or LABELLED.match(rest):
        return False
    return len(line) >= _WRAP_COLUMN or not re.match(r"[A-Z][a-z ]|[^\x00-\x7f]|_", rest)


def _continues(box: Block, lines: list[str], n: int, code: set[int]) -> bool:
    """Whether a line that is not indented still belongs to the checkbox above it."""
    line = lines[n]
    if _BOLD_UNIT.match(box.text):
        return True
    if n in code or not lines[n - 1] or _ITEM.match(line) or line.lstrip()[:1] in "|-<":
        return False
    if found := _LINE_FIELD.match(line):
        return found.lastgroup in ("needs", "files", "writes", "approval") and not _NAMES_PHASE.match(line, found.end())
    return not _OPENS_BOLD.match(line)


def _block(kind: Literal["heading", "box"], n: int, parent: Block, depth: int, text: str, start: int) -> Block:
    block = Block(kind, n, parent, depth, text, start, text)
    labels = list(_INLINE_FIELD.finditer(text)) if ":" in text or "：" in text else []
    kept, done = [], 0
    for found, following in pairwise([*labels, None]):
        assert found and found.lastgroup
        before = text[done : found.start()]
        # Brackets open a run of fields. In code or after a backslash, they are only text.
        opens = found[0][0] in "([（|" or (done and not before)
        if before.count("`") % 2 or before.endswith("\\") or not (opens or found.lastgroup in ("needs", "approval")):
            kept.append(before)
            done = found.start()
            continue
        value = _INLINE_VALUE.match(text, found.end(), following.start() if following else len(text))
        assert value
        block.fields.append(Field(found.lastgroup, _unwrapped(value[0]), n, start + found.end(), inline=True))
        kept.append(before.rstrip())
        done = value.end() + (text[value.end() : value.end() + 1] in (")", "]", "）"))
    block.title = _unwrapped("".join([*kept, text[done:]]))
    if kind == "heading" and (box := _HEADING_BOX.match(text)):
        block.box, block.title = (start + box.start(2), start + box.end(2)), block.title.replace(box[1], "", 1)
    return block


def _unwrapped(text: str) -> str:
    return " ".join(part.strip() for part in text.split("\n"))


def _line_fields(lines: list[str], n: int, start: int) -> Iterator[Field]:
    line = lines[n]
    if not (_LINE_FIELD.match(line) or _OPENS_BOLD.match(line)):
        return
    for found, following in pairwise([*_LINE_FIELD.finditer(line), None]):
        assert found and found.lastgroup
        value = line[found.end() : following.start() if following else None].partition(" | ")[0].rstrip()
        if found[0].lstrip(" \t-*+").startswith("_"):
            value = value.removesuffix("_")  # the end of the emphasis that the label opens
        # In a task's text, `id:` is far more often a column of some model than the task's own id.
        if found.lastgroup == "id":
            continue
        if not value and not following and found.lastgroup in ("needs", "blocks", "files", "writes", "reads"):
            items = list(_items_under(lines, n))
            yield from (Field(found.lastgroup, item, row, start) for row, item in items)
            if items:
                continue
        yield Field(found.lastgroup, value, n, start + found.end())
        if found.lastgroup == "needs" and not following and value[-1:] in ",，、":
            yield from (Field("needs", lines[row].strip(), row, start) for row in _wrapped(lines, n))


def _wrapped(lines: list[str], n: int) -> Iterator[int]:
    """The lines over which a list of ids runs on."""
    for row in range(n + 1, len(lines)):
        if not _RUNS_ON.fullmatch(lines[row]):
            return
        yield row
        if lines[row][-1] not in ",，、":
            return


def _items_under(lines: list[str], n: int) -> Iterator[tuple[int, str]]:
    """The list that gives the value of a label that stands alone on its line."""
    own = _ITEM.match(lines[n])
    for row in range(n + 1, len(lines)):
        if row == n + 1 and not lines[row]:
            continue
        item = _ITEM.match(lines[row])
        if not item or (own and item.end() <= own.end()) or _BOX.match(lines[row]):
            return
        if _LINE_FIELD.search(lines[row]):
            return
        yield row, lines[row][item.end() :]


def _cells(line: str) -> Iterator[tuple[str, int]]:
    start = line.index("|") + 1 if line.lstrip(" \t>").startswith("|") else 0
    while start < len(line) and (cell := _CELL.match(line, start)):
        value = cell[0].strip()
        yield value, start + (cell[0].find(value) if value else len(cell[0]) // 2)
        start = cell.end() + 1


def _columns(header: str) -> list[str]:
    """The field that each column holds, or nothing if the table does not list tasks."""
    labels = [value.strip("*_`:： ") for value, _ in _cells(header)]
    names = [(known.lastgroup or "") if (known := _COLUMN.fullmatch(head)) else head for head in labels]
    for stand_in, missing in (("title", "id"), ("description", "title")):
        if missing not in names and stand_in in names and "needs" in names:
            names[names.index(stand_in)] = missing
    is_tasks = "needs" in names or ("title" in names and ("status" in names or "complexity" in names))
    # These tables hold tasks only if the file has no others.
    if {"ticket", "issue"} & set(map(str.lower, labels)) and not is_tasks and {"title", "description"} & set(names):
        return ["ticket" if name == "id" else name for name in names]
    if "id" not in names and labels[:1] == ["Task"] and {"description", "status"} <= set(names):
        return ["ticket", *names[1:]]
    return names if "id" in names and is_tasks else []
