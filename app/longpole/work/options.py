"""What the user asked for."""

from dataclasses import dataclass


class Halt(Exception):
    """The run cannot go on, and no task is to blame. The message names the cause and the way out."""


@dataclass(frozen=True, slots=True)
class Options:
    plan: str
    url: str
    command: tuple[str, ...] = ()
    jobs: int = 1
    worktrees: bool = False
    in_place: bool = False
    check: str | None = None
    setup: str | None = None
    remote: str | None = None
    review: bool = False
    assume_merged: bool = False
    timeout: float | None = None
    wait: bool = True
    agent: str | None = None
    capabilities: tuple[str, ...] = ()
    lease: float = 60
    conflict_retries: int = 5
    quick_failures: int = 3
    quick_seconds: float = 15
    notify: str | None = None
    silence: float = 1800
