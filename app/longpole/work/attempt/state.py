"""An attempt while it runs, and how it ended."""

import time
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from threading import Event
from typing import Any, Literal

Job = dict[str, Any]  # a task as it was dispatched
_TEXT_CHARACTERS = 20_000  # git can list files without end


class Stopped(Exception):
    """The attempt was told to stop."""


@dataclass(eq=False, slots=True)
class Attempt:
    """Written by the attempt's thread, and read by the loop, the screen and the heartbeat."""

    job: Job = field(repr=False)
    folder: Path
    slot: int = 1
    started: float = field(default_factory=time.monotonic)
    command_started: float | None = None
    step: str = "starting"
    last_line: str = ""
    output: Any = None
    tokens: int | None = None
    cost: float | None = None
    evidence: dict[str, Any] = field(default_factory=dict)  # where its work is in git
    unchanged: bool = False  # it changed no file
    remarks: list[str] = field(default_factory=list)  # for the screen
    kept: str | None = None  # a sentence that says where its work is, if that was not merged
    stopped: Event = field(default_factory=Event)
    why_stopped: str = ""
    reported: Event = field(default_factory=Event)
    result: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def log(self) -> Path:
        return self.folder / "log"

    def stop(self, why: str) -> None:
        self.why_stopped = self.why_stopped or why
        self.stopped.set()

    def proceed(self) -> None:
        if self.stopped.is_set():
            raise Stopped


@dataclass(frozen=True, slots=True)
class Ended:
    attempt: Attempt
    status: Literal["succeeded", "failed", "released"]
    error: str | None = None
    question: str | None = None
    review: bool = False  # the question asks a person to accept finished work
    halts: bool = False  # the run cannot go on, for the reason in `error`
    retry_after: float | None = None
    # Set by `agent.ended`:
    quick: bool = False  # the agent failed soon after it started
    symptom: str = ""  # the agent failed, and failures with the same cause have the same symptom
    limited: bool = False  # the agent's provider refuses to serve it for now
    reset: datetime | None = None  # when that limit ends, if the provider said so
    at: float = field(default_factory=time.monotonic)

    def outcome(self) -> dict[str, Any]:
        attempt = self.attempt
        fields = {
            "output": attempt.output if self.status == "succeeded" else None,
            "evidence": attempt.evidence or None,
            "tokens": attempt.tokens,
            "cost": attempt.cost,
            "error": self._last_error(),
            "question": self.question and _sendable(self.question),
            "review": self.review or None,
            "retry_after_seconds": self.retry_after,
        }
        given = {name: value for name, value in fields.items() if value is not None}
        return {"lease": attempt.job["lease"], "status": self.status, **given}

    def _last_error(self) -> str | None:
        # What stopped a run says nothing about the task, and would hide the last error that does.
        if self.halts or not self.error:
            return None
        cause, newline, output = self.error.partition("\n")
        return _sendable(" ".join(filter(None, [cause, self.attempt.kept])) + newline + output)


def _sendable(text: str) -> str:
    return text.encode(errors="replace").decode().replace("\0", "")[:_TEXT_CHARACTERS]
