"""The body of an import: one file, or several as the JSON object `{"files": {name: text}}`."""

import json
import re
from collections.abc import Mapping

from longpole.core import limits
from longpole.core.problems import Problem
from longpole.formats.assembly.notes import Notes
from longpole.formats.assembly.outline import invalid
from longpole.formats.readers.json_values import load

BOM = "\ufeff"
_SEVERAL = re.compile(rf'{BOM}?\s*+\{{\s*+"files"\s*+:\s*+\{{')


def pack(files: Mapping[str, bytes]) -> bytes:
    if len(files) == 1:
        return next(iter(files.values()))
    texts = {name: _decode(data, f"{name}, ") for name, data in files.items()}
    return json.dumps({"files": texts}, ensure_ascii=False).encode()


def unpack(data: bytes, name: str, notes: Notes) -> dict[str, str]:
    """The text of each file, with its byte-order mark if it has one. A lone file gets `name`."""
    if len(data) > limits.BODY_BYTES:
        raise Problem("too_large", "The file is over 64 MiB. Split it.")
    text = _decode(data)
    if _SEVERAL.match(text):
        root = load(text.removeprefix(BOM), notes)
        if len(root) == 1 and root["files"] and all(isinstance(each, str) for each in root["files"].values()):
            return dict(root["files"])
    return {name: text}


def _decode(data: bytes, file: str = "") -> str:
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise invalid(f"{file}line {line}", "this is not UTF-8. Save the file as UTF-8.") from None
    if (nul := text.find("\0")) >= 0:
        line = text.count("\n", 0, nul) + 1
        raise invalid(f"{file}line {line}", "there is a NUL character. Remove it, and save the file as UTF-8.")
    return text
