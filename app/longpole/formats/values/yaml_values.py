"""Reading YAML, also as front matter, into the values that JSON has."""

import re
from typing import Any

import yaml

from longpole.core import limits
from longpole.core.problems import Problem
from longpole.formats.assembly.outline import invalid, shown
from longpole.formats.values.json_values import Spelled

_FRONT_MATTER = re.compile(r"(\s*+---[ \t]*+\n\s*+(?:#.*+\s*+)*+[\w-]++:.*+\n(?:.*+\n)*?)---[ \t]*+(?:\n|$)")
_NOT_YAML = re.compile(r"^(?![\w-]++:|[\s#]|- (?!\[.?\])|---|$)", re.M)
_NESTED = re.compile(r"^[ \t]*+(?:- )?[\w-]++:[ \t]*+\n(?:[ \t]*+(?:#.*+)?\n)*+(?:[ \t]*+- \{?| ++)[\w-]++:", re.M)
_OWN = re.compile(r"^tasks:\s*+(?:#.*+\s*+)*+[-\[]\s*+\{?\w++:", re.M)
_VALUES = 1_000_000  # each takes about 500 bytes while it is read
_REPEATED_CHARACTERS = 4_000_000
_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]{1,18})?")


def front_matter(text: str) -> tuple[str, str] | None:
    """The YAML that opens a Markdown file, from the file's first character on, and the Markdown after it."""
    return (found[1], text[found.end() :]) if (found := _FRONT_MATTER.match(text)) else None


def looks_like_yaml(text: str) -> bool:
    """For a file with no name. Much Markdown is valid YAML too, so parsing would not tell."""
    if _NOT_YAML.search(text):
        return False
    return bool(_OWN.search(text) or (_NESTED.search(text) and not re.search(r"^##+ ", text, re.M)))


def load(text: str, file: str = "", *, unique: bool = False) -> Any:
    """`file` goes before an error's line. A repeated key is an error with `unique`, and else its last value counts."""
    try:
        _check_size(text)
        return _value(root, unique) if (root := yaml.compose(text, yaml.CSafeLoader)) else None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise invalid(f"{file}line {line}", f"this is not valid YAML ({error.problem}). Correct it there.") from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise invalid(f"{file}line {line}", "YAML allows no control characters. Remove this one.") from None


def members(node: yaml.MappingNode, unique: bool = False) -> dict[str, Any]:
    """A mapping's nodes by key, with those that it merges in through `<<`."""
    own, merged = dict[str, Any](), dict[str, Any]()
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode) or "\0" in key.value:
            raise _error(key, "a key must be text")
        if unique and key.value in own:
            raise _error(key, f"{shown(key.value)} is given twice")
        if key.tag.endswith(":merge"):
            for other in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                merged = members(other) | merged if isinstance(other, yaml.MappingNode) else merged
        else:
            own[key.value] = value
    return merged | own


def _check_size(text: str) -> None:
    """The composer recurses, and aliases multiply, so both are measured first. An anchor counts as its value does."""
    anchors: dict[str | None, tuple[int, int]] = {}  # size and depth
    opened: list[list[Any]] = []  # anchor, size before it, deepest level within it
    size = repeated = 0
    for count, event in enumerate(yaml.parse(text, yaml.CSafeLoader)):
        depth = len(opened)
        if isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = (len(event.value) + 1, 0)
            size += len(event.value) + 1
        elif isinstance(event, yaml.CollectionStartEvent):
            anchors[event.anchor] = (0, limits.JSON_DEPTH + 1)  # until it ends, an alias of it would be endless
            opened.append([event.anchor, size, depth := depth + 1])
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, depth = opened.pop()
            anchors[anchor] = (size - before, depth - len(opened))
        elif isinstance(event, yaml.AliasEvent):
            more, below = anchors.get(event.anchor, (0, 0))
            size, repeated, depth = size + more, repeated + more, depth + below
        if opened:
            opened[-1][2] = max(opened[-1][2], depth)
        if depth > limits.JSON_DEPTH or repeated > _REPEATED_CHARACTERS:
            detail = f"The YAML nests over {limits.JSON_DEPTH} deep, or its aliases repeat too much. Flatten it."
            raise Problem("too_large", detail)
        if count > _VALUES:
            raise Problem("too_large", f"YAML holds at most {_VALUES:,} keys and values. Write a larger plan as JSON.")


def _value(node: yaml.Node, unique: bool) -> Any:
    if isinstance(node, yaml.MappingNode):
        return {key: _value(value, unique) for key, value in members(node, unique).items()}
    if isinstance(node, yaml.SequenceNode):
        return [_value(item, unique) for item in node.value]
    kind, text = node.tag.rpartition(":")[2], node.value
    if "\0" in text:
        raise _error(node, "there is a NUL character")
    # Dates, `007` and `1:30` stay as they are spelled, since they are more often ids and titles than numbers.
    if kind in ("int", "float") and (number := _DECIMAL.fullmatch(text)):
        return Spelled(text) if number[1] else int(text)
    return None if kind == "null" else text.lower() in ("true", "yes", "on") if kind == "bool" else text


def _error(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
