"""The marks around a task's title: a status after it, and a sign or emphasis before it."""

import re

from longpole.formats.assembly.statuses import SIGN, TITLE_WORD
from longpole.formats.markdown.blocks import Block

OPENING = re.compile(rf"(?:(?P<sign>{SIGN})|[^\w\[&\\`(]){{0,16}}")
_TRAILING_STATUS = re.compile(
    rf"(?:(?<!\\)[(\[（](?:{SIGN} ?)?{TITLE_WORD}[)\]）]|(?:\s[-–—] |{SIGN} ?)\**{TITLE_WORD}\**)"
    rf"(?: ?{SIGN})?$|{SIGN}$",
    re.I,
)


def label(block: Block) -> str:
    """A block's title without those marks. Each format's recognition asks for it, so it is kept."""
    if block.label is None:
        block.label = _label(block)
    return block.label


def _label(block: Block) -> str:
    title = block.title.replace("\xa0", " ")
    if status := trailing_status(title):
        title = title[: status.start()]
    opening = OPENING.match(title)
    start = opening.end() if opening else 0
    # Emphasis that closes later in the title goes with its opening.
    for mark in ("**", "~~"):
        if mark in title[:start]:
            title = title[:start] + title[start:].replace(mark, "", 1)
    return title[start:].strip()


def trailing_status(title: str) -> re.Match[str] | None:
    return _TRAILING_STATUS.search(title, max(0, len(title) - 40))
