"""spec-kit's tasks.md."""

import re

from longpole.core import limits
from longpole.formats.assembly.outline import Entry, Outline
from longpole.formats.markdown.blocks import Block, Document
from longpole.formats.markdown.checklist import Checklist, Item, fill, label, slug
from longpole.formats.markdown.references import numbered, story

_TAGS = r"(?:[\s*`]*+\[(?!T-?\d)[^\[\]]{1,30}\](?!\())*+"
_TASK = re.compile(
    rf"(?P<early>{_TAGS})[\s*`\[]*+(?:(?:sub)?task )?"
    r"(?P<id>T[A-Z]{0,2}-?\d++[a-z]{0,2}\d?(?:\.\d++)*+(?:[-–]T\d++|-[a-z0-9]{1,3}\b)?|TXXX)(?![a-z0-9])"
    rf"[*`\]]*+(?P<colon>\s?[:：.])?(?P<tags>{_TAGS})[\s*:：–—-]*+",
    re.I,
)
_TAG = re.compile(r"\[([^\[\]]+)\]")
_RANGE_ID = re.compile(r"(T(\d{1,9}))[-–]T(\d{1,9})", re.I)
_WORD = re.compile(r"[\w./\\*@~\[\]{}<>$+:-]++", re.A)
_URL_OR_CODE = re.compile(r"://|^@|^\.{3}|^\W*$|^\d[\d./-]*$")
_FILE = re.compile(r"[\w\]}>*]\.[A-Za-z]\w{0,9}$|(?:^|/)(?:\.[a-z][\w.-]+|Dockerfile|Makefile)$")
_BARE_FILE = re.compile(
    r"[\w.-]+\.(?:py|[cm]?[jt]sx?|json|ya?ml|toml|md|txt|go|rs|rb|java|kts?|swift|cs|csproj|sln|c|h|cpp|php|sh"
    r"|sql|html|s?css|vue|svelte|dart|xml|ini|cfg|lock|mod|gradle|tf|proto|prisma)"
    r"|\.(?:env[\w.]*|\w+ignore|\w+rc|editorconfig)|Dockerfile|Makefile"
)
# Tasks cite the feature's design documents and name frameworks, but write neither.
_CITED = re.compile(
    r"(?:spec|plan|research|data-model|quickstart|tasks)\.md|(?:node|next|nuxt|vue|react|express|three|chart|d3)\.js",
    re.I,
)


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
    holders: set[Block | None] = set()
    for block in reversed(document.blocks):
        if block in tasks or block in holders:
            holders.add(block.parent)

    together: set[Item] = set()
    for block in document.blocks:
        given = block.get("id") if block.kind == "row" else None
        if task := tasks.get(block):
            item = _add_task(checklist, block, task)
            if item and item.entry.metadata.get("parallel"):
                together.add(item)
        elif given and (listed := checklist.items.get(given.value.strip("*` "))):
            checklist.merge(block, listed)
        elif not (block.kind == "heading" and block in holders and _add_phase(checklist, block)):
            checklist.pass_over(block)

    fill(checklist, strict=False)
    for item in checklist.items.values():
        if item.kind == "task":
            _fill_writes(outline, item)
    for family in checklist.families().values():
        steps: list[list[Entry]] = []
        for before, item in zip([None, *family], family, strict=False):
            if before in together and item in together and before.blocks[0].parent is item.blocks[0].parent:
                steps[-1].append(item.entry)
            else:
                steps.append([item.entry])
        outline.sequence(steps)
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


def _add_task(checklist: Checklist, block: Block, task: re.Match[str]) -> Item | None:
    id = task["id"]
    if earlier := checklist.items.get(id):
        if all(block.kind != other.kind for other in earlier.blocks):
            checklist.merge(block, earlier)
            return None
        id = checklist.outline.unused(id)
        checklist.outline.notes.add("id_repeated", id)
    item = checklist.add(block, id, task.string[task.end() :])
    tags = _TAG.findall(task["early"] + task["tags"])
    if any(tag.upper() == "P" for tag in tags) or item.entry.title.upper().endswith("[P]"):
        item.entry.metadata["parallel"] = True
    if labels := [tag for tag in tags if tag.upper() != "P"]:
        item.entry.metadata["labels"] = labels
    if span := _RANGE_ID.fullmatch(id):
        for number in range(int(span[2]), int(span[3]) + 1)[: limits.IDS_SHOWN]:
            checklist.aliases[f"t{number:0{len(span[2])}}"] = id
    return item


def _add_phase(checklist: Checklist, block: Block) -> bool:
    """Add a heading that holds tasks, if it is a phase. Other headings only divide a phase."""
    title = label(block)
    name = numbered(title)
    if block is checklist.document.title or (not name and (checklist.owners[block.parent] or block.depth < 2)):
        return False
    id = checklist.outline.unused(name[1] if name else slug(title))
    checklist.add(block, id, title, "phase")
    if alias := story(title):
        checklist.aliases.setdefault(alias, id)
    return True


def _fill_writes(outline: Outline, item: Item) -> None:
    entry = item.entry
    listed = " ".join(found.value for found in item.fields("files"))
    text = f"{entry.title} {listed or entry.description}"
    paths: dict[str, None] = {}
    for match in _WORD.finditer(text):
        word = match[0]
        if "/" not in word and "." not in word and "\\" not in word and "file" not in word:
            continue
        path = re.sub(r":[\d:-]{0,20}$|::.*", "", word[: limits.PATH_BYTES + 1].strip("<>").rstrip(".*"))
        path = path.removeprefix("**").replace("\\", "/")
        quoted = text[match.start() - 1 : match.start()] == "`"
        if _is_path(path, quoted):
            if len(word) > limits.PATH_BYTES or path.count("/") >= limits.PATH_DEPTH or len(paths) == limits.PATHS:
                outline.notes.add("value_ignored", entry.id, path)
            else:
                paths[path] = None
    if paths:
        entry.writes = list(paths)
        outline.notes.add("paths_inferred", entry.id)


def _is_path(word: str, quoted: bool) -> bool:
    if _URL_OR_CODE.search(word) or _CITED.fullmatch(word):
        return False
    if "/" not in word:
        return bool(_BARE_FILE.fullmatch(word))
    # Without these signs, a slash more often makes a route (/api/users) or a choice (read/write).
    relative = not word.startswith("/")
    return bool(_FILE.search(word)) or (relative and (quoted or word.endswith("/")))
