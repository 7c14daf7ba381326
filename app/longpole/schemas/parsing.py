"""Bytes to a validated request, or to a refusal that names the field and the way out."""

from collections.abc import Iterable
from functools import cache
from itertools import accumulate
from typing import Any, TypeVar

import pydantic_core
from pydantic import TypeAdapter, ValidationError

from longpole.core import limits
from longpole.core.problems import Problem, suggestion

T = TypeVar("T")
# Names from other tools that no spelling check would find.
_USUAL = {
    "dependencies": "depends_on", "deps": "depends_on", "after": "depends_on", "blocked_by": "depends_on",
    "name": "title", "parent": "group", "result": "output", "plan_id": "plan", "worker": "agent",
    "max_concurrency": "max_running", "limit": "page_size", "estimate": "estimate_seconds",
}  # fmt: skip
_NOT_SYNTAX = bytes(set(range(256)) - set(b'[]{},"'))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_PIECE_BYTES = 1_000_000
# Parsed, a value takes up to 100 bytes and an object or list three times that, however short its text.
_VALUES = 6_000_000


def check_size(data: bytes) -> None:
    """Refuse JSON that would take more than about 600 MB once parsed. Call it before any parser."""
    _check_values(_syntax(data))


def _check_values(syntax: bytes) -> None:
    if syntax.count(b",") + 2 * (syntax.count(b"[") + syntax.count(b"{")) > _VALUES:
        detail = f"JSON holds at most {_VALUES:,} values, where an object or list counts as 3. Send it in parts."
        raise Problem("too_large", detail)


def load(data: bytes, depth: int = limits.JSON_DEPTH) -> Any:
    """JSON with no NaN and no lone surrogate. An empty body is an empty object."""
    data = data.removeprefix(b"\xef\xbb\xbf")
    simple = len(data) < _PIECE_BYTES and data.count(b"[") + data.count(b"{") <= depth
    syntax = b"" if simple else _syntax(data)
    _check_values(syntax)
    try:
        # Only keys are cached. A cached value would outlive its plan, and pin the block of memory that it lies in.
        value = pydantic_core.from_json(data, allow_inf_nan=False, cache_strings="keys") if data.strip() else {}
    except ValueError as error:
        if "recursion" not in str(error):
            raise Problem("invalid", f"The body is not valid JSON: {error}.") from None
        raise _too_deep() from None
    if syntax and max(accumulate(memoryview(syntax.translate(_STEPS, b",")).cast("b")), default=0) > depth:
        raise _too_deep()
    return value


def _syntax(data: bytes) -> bytes:
    """The brackets and commas that lie outside strings. It works in pieces, so other threads run in between."""
    found, escape, in_string = bytearray(), b"", 0
    for at in range(0, len(data), _PIECE_BYTES):
        piece = (escape + data[at : at + _PIECE_BYTES]).replace(b"\\\\", b"")
        escape = b"\\" if piece.endswith(b"\\") else b""
        # With escaped quotes gone, every second part between quotes lies outside strings.
        parts = piece.replace(b'\\"', b"").translate(None, _NOT_SYNTAX).replace(b'""', b"").split(b'"')
        found += b"".join(parts[in_string::2])
        in_string = (in_string + len(parts) - 1) % 2
    return bytes(found)


def _too_deep() -> Problem:
    return Problem("invalid", f"JSON may be nested at most {limits.JSON_DEPTH} deep. Flatten it.")


@cache
def _adapter(body_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(body_type)


def validate(body_type: type[T], value: Any, name: str = "The body", prefix: str = "") -> T:
    """`name` is what a refusal calls the value as a whole, and `prefix` goes before the path of a part of it."""
    try:
        result: T = _adapter(body_type).validate_python(value)  # type: ignore[arg-type]
    except ValidationError as error:
        raise refusal(error.errors(include_url=False, include_input=False), body_type, name, prefix) from None
    return result


def parse(body_type: type[T], data: bytes) -> T:
    return validate(body_type, load(data))


def unknown_name(name: str, known: Iterable[str], where: str) -> Problem:
    names = list(known)
    hint = f" Did you mean {_USUAL[name]!r}?" if _USUAL.get(name) in names else suggestion(name, names)
    listed = f" The known ones are: {', '.join(names)}." if names else " There are none."
    return Problem("unknown_field", f"{name[:200]!r} is not a known {where}.{hint or listed}")


def refusal(errors: Iterable[Any], body_type: Any = None, name: str = "The body", prefix: str = "") -> Problem:
    # An unknown field is often the cause of a missing one.
    error = min(errors, key=lambda each: each["type"] != "extra_forbidden")
    path = error["loc"]
    if error["type"] == "extra_forbidden":
        where = f"field of {_dotted(path[:-1])}" if path[:-1] else "field"
        return unknown_name(str(path[-1]), _fields_at(body_type, path[:-1]), where)
    too_many = error["type"] == "too_long" and error["ctx"]["max_length"] >= limits.TASKS
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "string_pattern_mismatch":
        message = "It holds a NUL or another control character that cannot go here. Remove it"
    elif error["type"] in ("model_type", "dict_type"):
        message = "It should be a JSON object"
    detail = f"{prefix + _dotted(path) if path else name}: {message}."
    return Problem("too_large" if too_many or error["type"] == "too_large" else "invalid", detail)


def _dotted(path: Iterable[str | int]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step[:200]}" for step in path).lstrip(".")


def _fields_at(body_type: Any, path: Iterable[str | int]) -> list[str]:
    root = _adapter(body_type).json_schema()

    def choices(schema: dict[str, Any]) -> list[dict[str, Any]]:
        options = schema.get("anyOf", [schema])
        return [root["$defs"][each["$ref"].rpartition("/")[2]] if "$ref" in each else each for each in options]

    here = choices(root)
    for step in path:
        inner = [each.get("items") if isinstance(step, int) else each.get("properties", {}).get(step) for each in here]
        here = [choice for each in inner if each for choice in choices(each)] or here
    return [name for each in here for name in each.get("properties", ())]
