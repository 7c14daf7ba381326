"""What `work` needs to know of an agent: how to start it, and what its output means."""

import json
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar, Literal

from longpole.work.processes import plain_text

_PRINTED_CHARACTERS = 2_000  # a task's inputs share 16 KB


@dataclass(frozen=True, slots=True)
class Access:
    """What an agent may do besides reading."""

    folder: Path  # it may write here
    commands: Sequence[str] = ()  # shell commands that it may run
    edits: bool = True  # it may write its working folder too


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
    variables: ClassVar[Mapping[str, str]] = {}  # added to its environment
    settings: ClassVar[Sequence[str]] = ()  # the files of a project that say what it may do, as globs

    env: Mapping[str, str]
    resume: str | None = None  # the conversation to go on with
    printed: str = ""  # the end of its standard output, without the events
    session: str | None = None
    message: str = ""  # its latest message
    step: str = ""
    answered: bool = False  # the model has replied at least once
    completed: bool = False  # its final event came, and reported no error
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

    def project_folders(self) -> list[Path]:
        """The working folder and those above it up to the repository's top, as they are in the user's checkout."""
        here = Path(self.env.get("PWD", "."))
        if not (worktree := self.env.get("LONGPOLE_WORKTREE")):
            above = [here, *here.parents]
            return above[: next((n for n, each in enumerate(above) if (each / ".git").exists()), 0) + 1]
        inside = here.relative_to(worktree)
        return [Path(self.env["LONGPOLE_CHECKOUT"], each) for each in (inside, *inside.parents)]

    def did(self, step: str) -> str:
        folder = self.env.get("PWD")  # a worktree's path would fill the line
        self.step, self.answered = step.replace(f"{folder}/", "") if folder else step, True
        return f"> {self.step}"

    def said(self, text: str) -> str:
        self.message, self.step, self.answered = text, text, True
        return text


def has_flag(arguments: Sequence[str], *flags: str) -> bool:
    return any(argument.partition("=")[0] in flags for argument in arguments)


def without(arguments: Sequence[str], flags: Sequence[str], with_value: Sequence[str]) -> list[str]:
    """The arguments without these flags. Those that are `with_value` take the next argument along."""
    pairs = zip(["", *arguments], arguments, strict=False)
    return [each for before, each in pairs if before not in with_value and not has_flag([each], *flags, *with_value)]


def read_settings(file: Path, parse: Callable[[str], Any]) -> dict[str, Any]:
    """Empty if the file is missing or broken, which is how the agents take it."""
    with suppress(OSError, ValueError, TypeError):
        return dict(parse(file.read_text(encoding="utf-8-sig")))
    return {}


def excerpt(output: str, lines: int = 20) -> str:
    """The end of a tool's output, indented for the log."""
    found = output.rstrip()[-4_000:].splitlines()
    return "\n".join(f"    {line}" for line in (["…", *found[-lines:]] if len(found) > lines else found))
