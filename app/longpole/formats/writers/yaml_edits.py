"""Changing values in a valid YAML text, and no other character."""

import re
from collections.abc import Mapping

from yaml import MappingNode, Node, ScalarNode

from longpole.formats.assembly.outline import Edit
from longpole.formats.readers.json_values import Path
from longpole.formats.readers.yaml_values import compose, members

_ALIAS = re.compile(r"\s*:\s*(\*[\w-]+)")
_REST_OF_LINE = re.compile(r"[^\r\n]*")


class YamlEditor:
    """Collects edits. Values are plain words, which need no quotes."""

    def __init__(self, text: str) -> None:
        self.edits: list[Edit] = []
        self._text, self._root = text, compose(text)
        self._newline = "\r\n" if "\r\n" in text else "\n"

    def put(self, path: Path, values: Mapping[str, object]) -> None:
        """Set members of the mapping at the path."""
        node = self._root
        for step in path:
            node = node.value[step] if isinstance(step, int) else members(node)[step]
        own = {key.value: (key, value) for key, value in node.value}
        for name, word in values.items():
            self.edits.append(self._replace(*own[name], word) if name in own else self._add(node, f"{name}: {word}"))

    def _replace(self, key: ScalarNode, old: Node, word: object) -> Edit:
        if alias := _ALIAS.match(self._text, key.end_mark.index):
            return *alias.span(1), str(word)
        start = key.end_mark.index
        end = start + len(self._text[start : old.end_mark.index].rstrip())
        quote = old.style if isinstance(old, ScalarNode) and old.style in ("'", '"') else ""
        return start, end, f": {quote}{word}{quote}"

    def _add(self, node: MappingNode, pair: str) -> Edit:
        """The pair goes on the line after the first one, which is usually the id, or else before it."""
        key, value = node.value[0]
        gap = ", " if node.flow_style else self._newline + " " * key.start_mark.column
        rest = _REST_OF_LINE.match(self._text, key.end_mark.index)
        if rest and not node.flow_style and value.end_mark.line == key.start_mark.line:
            return rest.end(), rest.end(), gap + pair
        return key.start_mark.index, key.start_mark.index, pair + gap
