"""What the user asked for."""

import re
import shlex
from dataclasses import dataclass

_UNEXPANDED = re.compile(r"""'[^']*'|"[^"$`]*"|\\.""")
_SHELL_SYNTAX = re.compile(r"[$`|&;<>()\n]|^\s*\w+=|(^|\s)~")


class Halt(Exception):
    """The run cannot go on, and no task is to blame. The message names the cause and the way out."""


@dataclass(frozen=True, slots=True)
class Options:
    plan: str
    url: str
    agent: tuple[str, ...] = ()  # this and the next two are commands
    reviewer: tuple[str, ...] = ()
    strong: tuple[str, ...] = ()
    strong_from: float | None = None
    jobs: int = 1
    worktrees: bool = False
    in_place: bool = False
    check: str | None = None
    setup: str | None = None
    protect: tuple[str, ...] = ()  # if empty, the usual layouts
    no_protect: bool = False
    remote: str | None = None
    review: bool = False
    upload: bool = True
    assume_merged: bool = False
    timeout: float | None = None
    wait: bool = True
    agent_name: str | None = None
    capabilities: tuple[str, ...] = ()
    lease: float = 60
    conflict_retries: int = 5
    quick_failures: int = 3
    quick_seconds: float = 15
    notify: str | None = None
    silence: float = 1800


def words(command: str | None) -> tuple[str, ...]:
    """The arguments of a command that was given as one string. One that needs a shell gets one."""
    if _SHELL_SYNTAX.search(_UNEXPANDED.sub("x", command or "")):
        return ("/bin/sh", "-c", command or "")
    try:
        return tuple(shlex.split(command or ""))
    except ValueError as error:
        raise Halt(f"The command {command} cannot be read: {error}.") from None
