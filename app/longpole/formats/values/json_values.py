"""Reading JSON from a plan file, and saying where it is wrong."""

import json
import re
from collections.abc import Mapping
from itertools import accumulate
from typing import Any, Self

from longpole.core import limits
from longpole.core.problems import Problem
from longpole.formats.assembly.outline import invalid
from longpole.schemas import parsing

Path = tuple[str | int, ...]

_STRING = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?')
_UNSTORABLE_NUMBER = re.compile(r"NaN|Infinity|[eE]\+?0*+\d{3}|(?<!\d)\d{200}")
_NOT_BRACKET = re.compile(r"[^\[\]{}]+")
_ESCAPE = re.compile(r"\\(?:ud[89ab]\w\w\\ud[c-f]\w\w|(u0000|ud[89a-f]\w\w)|\\)", re.I)


class Spelled(float):
    """A number that keeps its spelling, because the id 27.10 is not 27.1."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __str__(self) -> str:
        return self.text


_DECODER = json.JSONDecoder(parse_float=Spelled)


def load(text: str, line: int = 1) -> Any:
    """The value of a JSON text that starts on the given line of its file."""
    parsing.check_size(text.encode())
    bare = _STRING.sub("", text)
    if number := _UNSTORABLE_NUMBER.search(bare):
        line += bare.count("\n", 0, number.start())
        raise invalid(f"line {line}", "this number is not finite or is too large. Put it in quotes.")
    depths = accumulate(1 if bracket in "[{" else -1 for bracket in _NOT_BRACKET.sub("", bare))
    if max(depths, default=0) > limits.JSON_DEPTH:
        detail = f"The JSON that starts at line {line} nests over {limits.JSON_DEPTH} deep. Flatten it."
        raise Problem("too_large", detail)
    # Postgres can store neither NUL nor half a surrogate pair, which a tool leaves when it cuts an emoji in two.
    text = _ESCAPE.sub(lambda escape: r"\ufffd" if escape[1] else escape[0], text)
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        where = f"line {line + error.lineno - 1}, column {error.colno}"
        raise invalid(where, f"this is not valid JSON ({error.msg}). Correct it there.") from None


def json_path(path: Path) -> str:
    return "$" + "".join(f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in path)


def as_object(value: object, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise invalid(where, "expected an object. Write it as {...}.")
    return value


def as_list(value: object, where: str) -> list[Any]:
    if value is not None and not isinstance(value, list):
        raise invalid(where, "expected a list. Write it as [...].")
    return value or []


def as_id(value: object, where: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float) or value == "":
        raise invalid(where, "expected an id. Give a string or a number.")
    return str(value)


def as_ids(value: object, where: str) -> list[str]:
    return [as_id(item, f"{where}[{n}]") for n, item in enumerate(as_list(value, where))]


def as_text(value: object) -> str:
    """Text as it is. Models write lists and objects where text belongs, so those are spelled out."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return "\n".join(f"- {item}" for item in value)
    return json.dumps(value, ensure_ascii=False)


def full_text(row: Mapping[str, Any], headings: Mapping[str, str]) -> str:
    """The description, followed by the row's other long fields under their headings."""
    parts = [f"## {heading}\n\n{as_text(row[key])}" for key, heading in headings.items() if row.get(key)]
    return "\n\n".join(filter(None, [as_text(row.get("description")), *parts]))
