"""An attempt while it runs, and how it ended."""

import time
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from threading import Event
from typing import Any, Literal

from longpole.client import Lease
from longpole.client import Stopped as Stopped
from longpole.core import limits
from longpole.core.wording import clip

Job = dict[str, Any]  # a task as it was dispatched
_ERROR_CHARACTERS = 20_000  # git can list files without end
_EARLIER = "Before this attempt: "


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
    unmetered: bool = False  # the agent ran to its end and reported no tokens
    unchanged: bool = False  # it changed no file
    remarks: list[str] = field(default_factory=list)  # for the screen
    kept: str | None = None  # a sentence that says where its work is, if that was not merged
    stopped: Event = field(default_factory=Event)
    why_stopped: str = ""
    _lease: Lease | None = None  # a check that belongs to no dispatch has none

    @property
    def log(self) -> Path:
        return self.folder / "log"

    def hold(self, lease: Lease) -> None:
        """From now on, stopping either stops both."""
        self._lease = lease
        lease.on_stop(lambda: self.stop(lease.why_stopped))

    def stop(self, why: str) -> None:
        if not self.stopped.is_set():
            self.why_stopped = why
            self.stopped.set()
            if self._lease:
                self._lease.stop(why)

    def proceed(self) -> None:
        if self.stopped.is_set():
            raise Stopped(self.why_stopped)

    def confirm(self) -> None:
        """Raises Stopped unless the service says, now, that the task is still this attempt's to finish."""
        if self._lease:
            self._lease.confirm(evidence=self.evidence or None)
        self.proceed()

    def share_progress(self) -> None:
        """The next heartbeat carries it."""
        if self._lease:
            words = [self.last_line] if self.step == "running" else [self.step, self.last_line]
            self._lease.progress, self._lease.tokens = ": ".join(filter(None, words)), self.tokens

    def close(self) -> None:
        """Call this once the outcome is reported."""
        if self._lease:
            self._lease.close()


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
            "error": self._error(),
            "question": self.question and _sendable(self.question)[: limits.NOTE_CHARACTERS],
            "review": self.review or None,
            "retry_after_seconds": self.retry_after,
        }
        given = {name: value for name, value in fields.items() if value is not None}
        return {"lease": attempt.job["lease"], "status": self.status, **given}

    def _error(self) -> str | None:
        """The service gives this to the next attempt, and shows its last line as why the attempt ended."""
        attempt = self.attempt
        cause, newline, output = (self.error or "").partition("\n")
        if self.error and not (self.halts or self.limited):
            return _sendable(" ".join(filter(None, [cause, attempt.kept])) + newline + output)[:_ERROR_CHARACTERS]
        if self.status != "released" or self.question or not (cause or attempt.why_stopped):
            return None
        # This says nothing about the task, and must not hide the last error that does.
        why = _sendable(clip(cause or f"Stopped: {attempt.why_stopped}.", 500))
        earlier = (attempt.job["last_error"] or "").removeprefix(_EARLIER).removesuffix(why).rstrip()
        return f"{_EARLIER}{earlier[:_ERROR_CHARACTERS]}\n{why}" if earlier else why


def _sendable(text: str) -> str:
    return text.encode(errors="replace").decode().replace("\0", "\ufffd")
