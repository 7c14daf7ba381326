"""What `work` needs to know of an agent: how to start it, and what its output means."""

import json
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar, Literal

from longpole.work.attempt.processes import plain_text

_PRINTED_CHARACTERS = 2_000  # a task's inputs share 16 KB


@dataclass(frozen=True, slots=True)
class Access:
    """What an agent may do besides editing its working folder."""

    folder: Path  # one more folder that it may write
    commands: Sequence[str]  # shell commands that it may run


@dataclass(frozen=True, slots=True)
class Refusal:
    """The agent's provider would not serve it. A `limit` passes with time; a `login` needs a person."""

    kind: Literal["limit", "login"]
    reset: datetime | None = None


@dataclass
class Adapter:
    """One run of an agent. Its fields say what is known so far.

    This class serves any command as it is. A subclass knows one agent's flags, and its events, which are JSON lines.
    """

    name: ClassVar[str] = "The command"
    stop_signal: ClassVar[int] = signal.SIGTERM

    env: Mapping[str, str]
    resume: str | None = None  # the conversation to go on with
    printed: str = ""  # the end of its standard output, without the events
    session: str | None = None
    message: str = ""  # its latest message
    step: str = ""
    answered: bool = False  # the model has replied at least once
    tokens: int | None = None  # input and output, without input that was read from the provider's cache
    cost: float | None = None
    denied: list[str] = field(default_factory=list)
    error: str | None = None
    refusal: Refusal | None = None

    def command(self, given: Sequence[str], access: Access | None) -> list[str]:
        """The user's command with the flags that it lacks. With no `access`, the agent may only read."""
        return list(given)

    def take(self, event: dict[str, Any]) -> str | None:
        """Note what an event says. Returns the text for the log, or None if it is not an event of this agent."""
        return None

    def finish(self) -> None:
        """Called once the agent has exited."""

    @property
    def last_words(self) -> str:
        return (self.message or self.printed).strip()

    def read(self, line: str) -> str:
        """Take in a line of standard output. Returns the text for the log."""
        try:
            text = self.take(json.loads(line)) if line.startswith("{") else None
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            text = None  # another version's event must not end the run
        if text is None:
            self.printed = f"{self.printed}\n{plain_text(line)}"[-_PRINTED_CHARACTERS:]
            return line
        return text.strip("\n") and text.strip("\n") + "\n"

    def did(self, step: str) -> str:
        folder = self.env.get("PWD")  # a worktree's path would fill the line
        self.step, self.answered = step.replace(f"{folder}/", "") if folder else step, True
        return f"> {self.step}"

    def said(self, text: str) -> str:
        self.message, self.step, self.answered = text, text, True
        return text


def has_flag(arguments: Sequence[str], *flags: str) -> bool:
    return any(argument.partition("=")[0] in flags for argument in arguments)


def excerpt(output: str, lines: int = 20) -> str:
    """The end of a tool's output, indented for the log."""
    found = output.rstrip()[-4_000:].splitlines()
    return "\n".join(f"    {line}" for line in (["…", *found[-lines:]] if len(found) > lines else found))
