"""Finds a --check that cannot start, without running it."""

import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from longpole.work.options import Halt

# The first word, if it is plain and the check cannot pass without it. The shell alone can judge the rest.
_PROGRAM = re.compile(r" *(?:(?!PATH=)\w+=[\w./:,-]* +)*([\w./+-]+)(?: (?:&&|>&|[^;|&\n])*)?")


def _program(check: str | None) -> str:
    found = _PROGRAM.fullmatch(check or "")
    return found[1] if found else ""


def require(check: str | None, cwd: Path, env: Mapping[str, str]) -> None:
    """Raises Halt for a name that the shell does not know."""
    if not (program := _program(check)) or "/" in program:
        return
    lookup = ["/bin/sh", "-c", 'command -v -- "$1"', "sh", program]
    if subprocess.run(lookup, cwd=cwd, env=env, capture_output=True).returncode:
        raise Halt(
            f"--check could not start: {program} is not on your PATH. Check its name. "
            f"If a task installs it, write `command {program}` in its place."
        )


def doubts(check: str | None) -> Iterator[str]:
    """A path is only doubted, since a task may create it."""
    if "/" in (program := _program(check)) and not shutil.which(program):
        yield f"--check starts with {program}, which is missing or not executable. Unless a task makes it, stop now."
