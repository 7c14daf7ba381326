"""Splits a patch of git's into the files that the service stores."""

from __future__ import annotations

import codecs
import re
from typing import TYPE_CHECKING, Literal

from longpole.core import limits

if TYPE_CHECKING:
    from longpole.schemas.uploads import ChangedFile

_TEST = re.compile(
    r"(^|/)(tests?|__tests__|testdata|e2e|spec)/"  # by its folder
    r"|(^|[/._-])(tests?|conftest)[._-][^/]*$|[._-]spec\.\w+$|[a-z](Tests?|Spec)\.\w+$"  # by its name
)
_CHANGES: dict[str, Literal["added", "deleted", "renamed"]] = {
    "\nnew file mode": "added",
    "\ndeleted file mode": "deleted",
    "\nrename to": "renamed",
}


def storable(text: str) -> str:
    """Text of the same length, without what Postgres cannot hold."""
    return text.encode(errors="replace").decode().replace("\0", "\ufffd")


def files(patch: str) -> list[ChangedFile]:
    """Every file of `git diff`, with its full counts. If their text is over the limit, the longest are cut."""
    found = [_file(part) for part in re.split(r"(?m)^(?=diff --git )", storable(patch))[1:]]
    room = limits.DIFF_CHARACTERS
    for done, file in enumerate(sorted(found, key=lambda file: len(file["text"]))):
        text, share = file["text"], room // (len(found) - done)
        if len(text) > share:
            file["text"], file["cut"] = text[: text.rfind("\n", 0, share) + 1], True
        room -= len(file["text"])
    return found


def _file(text: str) -> ChangedFile:
    head, _, hunks = text.partition("\n@@")
    path = _path(head)
    return {
        "path": path,
        "change": next((change for mark, change in _CHANGES.items() if mark in head), "changed"),
        "added": hunks.count("\n+"),
        "removed": hunks.count("\n-"),
        "test": bool(_TEST.search(path)),
        "text": text if text.endswith("\n") else f"{text}\n",
        "cut": False,
    }


def _path(head: str) -> str:
    if moved := re.search(r"\n(?:rename|copy) to (.*)", head):
        return _unquoted(moved[1])
    # The first line names the file twice, and a name may hold spaces.
    both = head.partition("\n")[0].removeprefix("diff --git ")
    return _unquoted(both[len(both) // 2 + 1 :]).removeprefix("b/")


def _unquoted(name: str) -> str:
    """Git writes an unusual name as a C string, with its bytes in octal."""
    if not name.startswith('"'):
        return name
    return codecs.decode(name[1:-1].encode(), "unicode_escape").encode("latin-1").decode(errors="replace")
