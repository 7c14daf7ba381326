"""The fields of scheduling that a task gives in Markdown: its paths, pools, times and the like."""

import json
import re
from collections.abc import Callable, Iterable

from pydantic import TypeAdapter

from longpole.core import limits
from longpole.formats.assembly.outline import Entry, Outline
from longpole.formats.markdown.blocks import Field, at
from longpole.formats.markdown.references import NOTHING
from longpole.schemas.plans import TaskFields

_WORD = re.compile(r"(?:[\w./\\*@~\[\]{}<>$+:-]|[À-ɏ])++", re.A)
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
_SECONDS = re.compile(r"~?(\d{1,9}(?:\.\d+)?) ?(?:(s|m|h)(?:ec(?:ond)?|in(?:ute)?|(?:ou)?r)?s?)?", re.I)
_UNITS = re.compile(r"([a-z][\w.-]*+)(?: ?[=:x×(] ?(\d{1,9})\)?)?")
_TASK_FIELDS = TypeAdapter(TaskFields)


def _names(value: str) -> list[str]:
    names = [name.strip("*`[]{}\"' ") for name in re.split("[,，、]", value)]
    if not all(re.fullmatch(r"[^\s@]\S*(?: \d+)?", name) for name in names):
        raise ValueError("words, and not names")
    return names


def _name(value: str) -> str:
    [name] = _names(value)
    return name


def _pools(value: str) -> dict[str, int]:
    if not all(pools := [_UNITS.fullmatch(name) for name in _names(value)]):
        raise ValueError("not like gpu=2")
    return {pool[1]: int(pool[2] or 1) for pool in pools if pool}


def _seconds(value: str) -> float:
    if not (found := _SECONDS.fullmatch(value)):
        raise ValueError("not like 90 or 15 min")
    return float(found[1]) * {"m": 60, "h": 3600}.get((found[2] or "s").lower(), 1)


_PARSERS: dict[str, Callable[[str], object]] = {
    "uses": _pools,
    "requires": _names,
    "assignee": _name,
    "kind": _name,
    "retries": int,
    "metadata": json.loads,
    **dict.fromkeys(("estimate_seconds", "retry_delay_seconds", "lease_seconds", "timeout_seconds"), _seconds),
    "allow_failure": TypeAdapter(bool).validate_python,
}
NAMES = (*_PARSERS, "files", "writes", "reads")


def fill(outline: Outline, entry: Entry, fields: Iterable[Field]) -> None:
    """A value that the API would refuse stays in the task's text, and gets a note."""
    for found in fields:
        value = found.value.strip("*` ")
        if found.name not in NAMES or NOTHING.match(value):
            continue
        try:
            if found.name in _PARSERS:
                entry.terms |= _TASK_FIELDS.validate_python({found.name: _PARSERS[found.name](value)})
            elif found.name == "reads":
                entry.terms["reads"] = _paths(outline, entry, entry.terms.get("reads") or (), found.value, listed=True)
            else:
                entry.writes = _paths(outline, entry, entry.writes, found.value, listed=True)
        except (ValueError, RecursionError):
            outline.notes.add("field_unread", at(found.line), value)


def infer_writes(outline: Outline, entry: Entry, text: str) -> None:
    """Take the paths that running text names as what the task writes."""
    if (paths := _paths(outline, entry, entry.writes, text, listed=False)) != list(entry.writes):
        entry.writes = paths
        outline.notes.add("paths_inferred", entry.id)


def _paths(outline: Outline, entry: Entry, known: Iterable[str], text: str, *, listed: bool) -> list[str]:
    """The `known` paths and those in the text. Where paths are `listed`, any word that stands alone is one."""
    paths = dict.fromkeys(known)
    text = text.strip("[] ") if listed and text.startswith("[") and text.endswith("]") else text
    alone = {piece.strip("`[]\"' ") for piece in text.partition(" (")[0].split(",")} if listed else set()
    for match in _WORD.finditer(text):
        word, quoted = match[0], text[match.start() - 1 : match.start()] == "`"
        path = re.sub(r":[\d:-]{0,20}$|::.*", "", word[: limits.PATH_BYTES + 1].strip("<>").rstrip(".*"))
        path = path.removeprefix("**").replace("\\", "/")
        if word in alone or _is_path(path, quoted):
            if len(word) > limits.PATH_BYTES or path.count("/") >= limits.PATH_DEPTH or len(paths) == limits.PATHS:
                outline.notes.add("value_ignored", entry.id, path)
            else:
                paths[path or "."] = None
    if listed and not paths:
        raise ValueError("no path")
    return list(paths)


def _is_path(word: str, quoted: bool) -> bool:
    if _URL_OR_CODE.search(word) or _CITED.fullmatch(word):
        return False
    if "/" not in word:
        return bool(_BARE_FILE.fullmatch(word))
    # Without these signs, a slash more often makes a route (/api/users) or a choice (read/write).
    relative = not word.startswith("/")
    return bool(_FILE.search(word)) or (relative and (quoted or word.endswith("/")))
