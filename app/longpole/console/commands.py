"""Commands that a person can paste."""

import os
import shlex

from longpole.client import DEFAULT_URL


def command(url: str, *words: str) -> str:
    """`longpole WORDS`, with `--url` if that is needed to reach the same service."""
    elsewhere = ["--url", url] if url != (os.environ.get("LONGPOLE_URL") or DEFAULT_URL).rstrip("/") else []
    at = words.index("--") if "--" in words else len(words)
    return shlex.join(["longpole", *words[:at], *elsewhere, *words[at:]])
