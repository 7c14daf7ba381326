"""What the user asked for."""

from dataclasses import dataclass


class Halt(Exception):
    """The run cannot go on, and no task is to blame. The message names the cause and the way out."""


@dataclass(frozen=True, slots=True)
class Options:
    plan: str
    command: tuple[str, ...]
    url: str
    jobs: int
    worktrees: bool
    in_place: bool
    check: str | None
    setup: str | None
    timeout: float | None
    wait: bool
    agent: str | None
    capabilities: tuple[str, ...]
    lease: float
    conflict_retries: int
    quick_failures: int
    quick_seconds: float
    notify: str | None
    silence: float
