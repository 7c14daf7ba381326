"""Users' Markdown as a tree for the page to build, so that no text ever becomes markup.

People approve what they read here, and an agent then reads the source. So nothing of the source may be hidden.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from longpole.schemas.dashboard import Element

Content = list[Element | str]

# Escapes and entities stay as typed, since backslashes and ampersands are mostly parts of paths and commands.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["image", "reference", "escape", "entity"])
_WEB_ADDRESS = re.compile(r"https?://", re.IGNORECASE)
_WORD = re.compile(r"[^\W_]+")


def tree(text: str) -> Content:
    """Plain text where Markdown would drop a word, as it does a link's title or a table's extra cell."""
    content = _all(SyntaxTreeNode(_PARSER.parse(text)).children)
    dropped = Counter(_WORD.findall(text)) - Counter(_WORD.findall(" ".join(_shown(content))))
    return [text] if dropped else content


def _shown(content: Content) -> Iterator[str]:
    for each in content:
        if isinstance(each, str):
            yield each
        else:
            yield from (each.get("value", ""), *_shown(each["children"]))


def _all(nodes: Iterable[SyntaxTreeNode]) -> Content:
    return [each for node in nodes for each in _content(node)]


def _content(node: SyntaxTreeNode) -> Content:
    children = _all(node.children)
    match node.type:
        case "text":
            return [node.content]
        case "softbreak" | "hardbreak":
            return ["\n"]
        case "inline":
            return children
        case "code_inline":
            return [Element(tag="code", children=[node.content])]
        case "fence" | "code_block":
            label = [Element(tag="small", children=[node.info])] if node.info else []
            return [Element(tag="pre", children=[*label, node.content])]
        case "heading":
            return [Element(tag="h4", children=children)]
        case "list_item" if node.info:
            return [Element(tag="li", children=children, value=node.info)]
        case "link":
            return _link(str(node.attrs["href"]), children)
        case "em" | "strong" if not _is_emphasis(node):
            return [node.markup, *children, node.markup]
    return [Element(tag=node.tag, children=children)]


def _is_emphasis(node: SyntaxTreeNode) -> bool:
    """Not the marks in `__init__.py`, `src/*.py and lib/*.py` or `2*3*4`."""
    before = node.previous_sibling
    starts_word = not (before and before.type == "text" and before.content[-1:].strip(" ("))
    return starts_word and node.markup != "__"


def _link(address: str, label: Content) -> Content:
    """Its address is always shown, and only one on the web can be followed."""
    target: Element | str = (
        Element(tag="a", children=[address], href=address) if _WEB_ADDRESS.match(address) else address
    )
    return [target] if label == [address] else [*label, " (", target, ")"]
