"""The file in which a command may leave its output and token count."""

from pathlib import Path
from typing import Annotated, Any

import msgspec

from longpole.core import limits
from longpole.work.attempt import environment

_DEPTH = limits.JSON_DEPTH - 4  # an output travels inside a dispatch


class _Result(msgspec.Struct, forbid_unknown_fields=True):
    output: Any = msgspec.UNSET
    tokens: Annotated[int, msgspec.Meta(ge=0, le=limits.EXACT)] | None = None


def read(file: Path) -> dict[str, Any]:
    """Fields for the outcome. Raises ValueError for any that the service would refuse."""
    try:
        with file.open("rb") as opened:
            raw = opened.read(limits.TEXT_BYTES + 1)
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise ValueError(error.strerror) from None
    if len(raw) > limits.TEXT_BYTES:
        raise ValueError("it is over 256 KiB")
    try:
        result = msgspec.json.decode(environment.hide(raw.decode()), type=_Result)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    if _too_deep(result.output):
        raise ValueError(f"it is nested over {_DEPTH} deep")
    return {name: value for name, value in msgspec.structs.asdict(result).items() if value is not msgspec.UNSET}


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(_DEPTH + 1):
        nested = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [item for items in nested for item in items]
    return bool(level)
