"""Paths as locks.

A task locks each of its paths, and marks every folder above it as entered. Two tasks then collide
only where they lock the same name in modes that clash, so no lookup ever needs a prefix search.
"""

import posixpath
import re
import unicodedata
from collections.abc import Iterable
from hashlib import blake2b
from typing import Literal

Mode = Literal["write", "read", "write-below", "read-below"]

CLASHES: dict[Mode, tuple[Mode, ...]] = {
    "write": ("write", "read", "write-below", "read-below"),
    "read": ("write", "write-below"),
    "write-below": ("write", "read"),
    "read-below": ("write",),
}
ROOT = "."
_LONGEST_NAME = 120
_PLAIN = re.compile(r"\w[\w.-]*(?:/\w[\w.-]*)*", re.ASCII)  # only its letter case can need changing


def normalize(path: str) -> str:
    """The one spelling of a path. A glob becomes the folder before its first wildcard."""
    if _PLAIN.fullmatch(path):
        return path.lower()
    text = unicodedata.normalize("NFC", unicodedata.normalize("NFD", path.strip()).casefold())
    text = posixpath.normpath(text.replace("\\", "/").lstrip("/"))
    if wildcard := re.search(r"[*?]", text):
        return posixpath.dirname(text[: wildcard.start()]) or ROOT
    return text


def locks(reads: Iterable[str], writes: Iterable[str]) -> list[tuple[Mode, str]]:
    """Every lock that these paths need, without repeats."""
    found: dict[tuple[Mode, str], None] = {}
    kinds: tuple[tuple[Iterable[str], Mode, Mode], ...] = (
        (writes, "write", "write-below"),
        (reads, "read", "read-below"),
    )
    for paths, mode, below in kinds:
        for path in map(normalize, paths):
            found[mode, _short(path)] = None
            while path != ROOT:
                path = path.rpartition("/")[0] or ROOT
                if (lock := (below, _short(path))) in found:  # and so is every folder above it
                    break
                found[lock] = None
    return list(found)


def _short(path: str) -> str:
    """A long path is named by a digest and its end. Or its folders together would take the square of its length."""
    if len(path) <= _LONGEST_NAME:
        return path
    return f"{blake2b(path.encode(), digest_size=8).hexdigest()}...{path[-16:]}"
