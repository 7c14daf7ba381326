"""What a handler returned or raised, as the fields of an outcome."""

import json
import traceback
from typing import Any

from pydantic_core import to_jsonable_python

from longpole.client.task import Failure, Question, Release
from longpole.core import limits

Outcome = dict[str, Any]
_ERROR_CHARACTERS = limits.TEXT_BYTES // 4  # a character has at most 4 bytes


def of_value(value: Any) -> Outcome:
    """An output that cannot be stored fails the task, since its dependents would go without it."""
    try:
        text = json.dumps(value, default=to_jsonable_python, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        size = len(text.encode())
    except Exception as error:  # it may come from the value's own code
        return failed(f"The handler's output is not JSON: {error}")
    if size > limits.TEXT_BYTES:
        limit = f"the limit of {limits.TEXT_BYTES:,}"
        return failed(f"The handler's output has {size:,} bytes, over {limit}. Store it elsewhere and return a link.")
    return {"status": "succeeded", "output": json.loads(text)}


def of_error(error: BaseException) -> Outcome:
    if isinstance(error, Question):
        question = _storable(str(error), limits.NOTE_CHARACTERS)
        return {"status": "released", "question": question, "review": error.review}
    if isinstance(error, Release):
        when = {"retry_after_seconds": error.retry_after_seconds, "wait_for": error.wait_for or None}
        return released(str(error)) | when
    if isinstance(error, Failure):
        return failed(str(error)) | {"retryable": error.retryable, "retry_after_seconds": error.retry_after_seconds}
    # The first frame is the worker's own.
    frames = error.__traceback__ and error.__traceback__.tb_next
    return failed("".join(traceback.format_exception(type(error), error, frames)).rstrip())


def failed(error: str) -> Outcome:
    return {"status": "failed", "error": _storable(error)}


def released(why: str) -> Outcome:
    return {"status": "released", "error": _storable(why) or None}


def _storable(text: str, most: int = _ERROR_CHARACTERS) -> str:
    """Its start and its end, with no NUL and no lone surrogate."""
    text = text.replace("\x00", "\\0").encode(errors="backslashreplace").decode()
    half = (most - 1) // 2
    return text if len(text) <= most else f"{text[:half]}…{text[-half:]}"
