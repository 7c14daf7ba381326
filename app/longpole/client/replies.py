"""Replies as `longpole.schemas` types them: JSON, with its times made datetimes."""

import json
from datetime import datetime
from typing import Any

# Their keys are the user's, so nothing inside them is a time of ours.
FREE_FORM = frozenset({"output", "evidence", "metadata", "inputs", "uses", "defaults", "data", "request", "fields"})


def is_time(field: str) -> bool:
    return field in ("at", "until") or field.endswith("_at")


def parse(reply: bytes | str) -> Any:
    value = json.loads(reply or "null")
    _convert_times(value)
    return value


def _convert_times(value: Any) -> None:
    if isinstance(value, list):
        for item in value:
            _convert_times(item)
    elif isinstance(value, dict):
        for field, item in value.items():
            if isinstance(item, str):
                if is_time(field):
                    value[field] = datetime.fromisoformat(item)
            elif item and field not in FREE_FORM:
                _convert_times(item)
