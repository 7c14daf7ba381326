"""The paths that a task's text names, taken as what it writes."""

import re

from longpole.core import limits
from longpole.formats.assembly.outline import Entry, Outline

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


def fill_writes(outline: Outline, entry: Entry, text: str) -> None:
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
