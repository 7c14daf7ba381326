"""The file in which a command may say how it ended, and leave its output, tokens and cost."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from longpole.core import limits
from longpole.work.attempt import environment

_DEPTH = limits.JSON_DEPTH - 4  # an output travels inside a dispatch
_VERDICT = re.compile(rb"\b(status|question)\b")


class Result(msgspec.Struct):
    status: Literal["succeeded", "failed", "blocked"] | None = None
    question: str | None = None
    error: str | None = None
    output: Any = msgspec.UNSET
    tokens: Annotated[int, msgspec.Meta(ge=0, le=limits.EXACT)] | None = None
    cost: Annotated[float, msgspec.Meta(ge=0, le=1e9)] | None = None


def load(file: Path) -> tuple[Result, str | None]:
    """The result, and a remark if some of the file was ignored.

    A file that cannot be read counts as a failure if it may hold a status or a question.
    """
    raw = b""
    try:
        if file.is_file():
            with file.open("rb") as opened:
                raw = opened.read(limits.TEXT_BYTES + 1)
        return _parse(raw) if raw.strip() else (Result(), None)
    except (ValueError, OSError, RecursionError) as error:
        if _VERDICT.search(raw):
            return Result("failed", error=f"Its result file could not be read: {error}."), None
        return Result(), f'Its result file was ignored: {error}. Write {{"output": ..., "tokens": 123}}.'


def _parse(raw: bytes) -> tuple[Result, str | None]:
    """Raises ValueError for anything that the service would refuse."""
    if len(raw) > limits.TEXT_BYTES:
        raise ValueError("it is over 256 KiB")
    fields = msgspec.json.decode(environment.hide(raw.decode("utf-8-sig")), type=dict[str, Any])
    result = msgspec.convert(fields, Result)
    if _too_deep(result.output):
        raise ValueError(f"it is nested over {_DEPTH} deep")
    unknown = ", ".join(name for name in fields if name not in Result.__struct_fields__)
    return result, f"Unknown fields of its result file were ignored: {unknown[:200]}." if unknown else None


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(_DEPTH + 1):
        nested = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [item for items in nested for item in items]
    return bool(level)
