"""Keeping users' text as text in Markdown, DOT and Mermaid."""

import re

from longpole.formats.assembly.statuses import SIGN
from longpole.formats.markdown.references import NOTHING, numbered

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")
_MARKUP = re.compile(r"[\\`*\[\]()|#~$!]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|:(?=//)|(?<=\bwww)\.|(?<=\d)\.(?= |$)")
_HTML = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_ID_MARKUP = re.compile(r"[^\w.-]|^[._-]|[._-]$")
_TITLE_MARKUP = re.compile(rf"{SIGN}|[（）:：–—]|(?<=\s)-")
_NOT_MERMAID = re.compile(r"[^\w ,./-]|_")


def markdown_text(text: str) -> str:
    """One line of Markdown that shows as this text, also in a heading, a list item or a table cell."""
    return _MARKUP.sub(r"\\\g<0>", _CONTROL.sub(" ", text).strip()).translate(_HTML)


def markdown_title(text: str) -> str:
    """As `markdown_text`, and no part of it reads back as a status or a field."""
    return _TITLE_MARKUP.sub(_entities, markdown_text(text))


def markdown_id(id: str) -> str:
    """An id as one word that reads back as itself, not as a list, a phase or "None"."""
    if numbered(id) or NOTHING.match(id):
        return _entity(id[0]) + _ID_MARKUP.sub(_entities, id[1:])
    return _ID_MARKUP.sub(_entities, id)


def markdown_block(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def dot_id(text: str) -> str:
    return '"' + _CONTROL.sub(" ", text).replace("\\", "\\\\").replace('"', '\\"') + '"'


def dot_label(text: str) -> str:
    # Graphviz decodes entities in labels.
    return dot_id(text.replace("&", "&amp;"))


def mermaid_label(text: str) -> str:
    escaped = _NOT_MERMAID.sub(lambda match: f"#{ord(match[0])};", _CONTROL.sub(" ", text))
    # Mermaid finds a `direction` statement anywhere in a line, even between quotes.
    return '"' + escaped.replace("direction ", "direction#32;") + '"'


def _entities(match: re.Match[str]) -> str:
    return "".join(map(_entity, match[0]))


def _entity(character: str) -> str:
    # Unicode's noncharacters have no entity.
    code = ord(character)
    return character if 0xFDD0 <= code <= 0xFDEF or code & 0xFFFE == 0xFFFE else f"&#{code};"
