"""Numbers, times and lists of ids as people read them."""

import re
import shlex
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from longpole.core import limits

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LIST_CHARACTERS = 1_000  # ids can be 200 characters long, and replies must stay small
_GIST, _LONGEST_GIST = 120, 500  # characters


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.3g} s"
    if seconds < 600 and round(seconds) % 60:
        return "{} min {:02}".format(*divmod(round(seconds), 60))
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes:02}" if hours else f"{minutes} min"


def moment(at: datetime | str) -> str:
    """`at` may still be the text that a JSON reply had."""
    at = datetime.fromisoformat(at) if isinstance(at, str) else at
    return at.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def clip(text: str, length: int = 120) -> str:
    """One short line."""
    line = " ".join(text[: 4 * length].split())
    return line if len(line) <= length else line[: length - 1] + "…"


def last_line(error: str) -> str:
    """The gist of an error: tools and tracebacks say it at the end.

    A long line is cut between words, since a word may be a branch or a path that someone has to type.
    """
    line = clip(error.rstrip().rpartition("\n")[2], _LONGEST_GIST).rstrip(".")
    if (space := line.find(" ", _GIST)) >= 0:
        return f"{line[:space]} …"
    return line


def printable(text: str) -> str:
    """Text that cannot steer a terminal: control and direction characters are spelled out."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def shown(ids: Sequence[str], most: int = limits.IDS_SHOWN, characters: int = _LIST_CHARACTERS) -> list[str]:
    """As many of the ids as fit in a reply."""
    kept: list[str] = []
    for name in ids[:most]:
        characters -= len(name)
        if characters < 0 and kept:
            break
        kept.append(name)
    return kept


def listing(ids: Sequence[str], total: int = 0) -> str:
    """`A`, `A and B`, `A, B, C and 4 more`."""
    words = [clip(name, 60) for name in ids[:3]]
    if rest := max(total, len(ids)) - len(words):
        words.append(f"{rest:,} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def shortened(ids: Sequence[str], characters: int = _LIST_CHARACTERS) -> list[str]:
    """A long chain as its start, an ellipsis and its end."""
    if len(shown(ids, characters=characters)) == len(ids):
        return list(ids)
    start = shown(ids[:-1], limits.IDS_SHOWN - 2, characters - len(ids[-1]))
    return [*start, "…", ids[-1]] if len(start) + 1 < len(ids) else list(ids)


def path(ids: Sequence[str]) -> str:
    return " -> ".join(shortened(ids))


def command(verb: str, names: Sequence[str], options: Sequence[str] = ()) -> str:
    """A command to paste. An id that starts with a dash must not be read as an option."""
    dashed = any(name.startswith("-") for name in names)
    return shlex.join(["longpole", *verb.split(), *([*options, "--", *names] if dashed else [*names, *options])])


def status(of: Mapping[str, Any]) -> str:
    """What people call the status of a task or an attempt. Its `stage` says more than "ready" or "released"."""
    return str(of.get("stage") or of["status"]).replace("_", " ")
