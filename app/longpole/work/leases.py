"""A task in hand, and the heartbeats that keep it."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event, Thread
from typing import Any

from longpole.cli.client import Refused, Unreachable
from longpole.work.attempt.handover import Job
from longpole.work.service import Service

_BEAT_SECONDS = 5  # the longest that a stop request goes unnoticed


class Stopped(Exception):
    """The attempt was told to stop."""


@dataclass(eq=False, slots=True)
class Attempt:
    job: Job = field(repr=False)
    folder: Path
    started: float = field(default_factory=time.monotonic)
    command_started: float | None = None
    step: str = "starting"
    last_line: str = ""
    result: dict[str, Any] = field(default_factory=dict)  # output and tokens
    notes: list[str] = field(default_factory=list)
    kept: str | None = None  # where its work is, if that was not merged
    stopped: Event = field(default_factory=Event)
    why_stopped: str = ""
    reported: Event = field(default_factory=Event)

    @property
    def log(self) -> Path:
        return self.folder / "log"

    def stop(self, why: str) -> None:
        self.why_stopped = self.why_stopped or why
        self.stopped.set()

    def proceed(self) -> None:
        if self.stopped.is_set():
            raise Stopped


def keep(service: Service, attempt: Attempt) -> None:
    """Heartbeat in the background until the attempt has been reported."""
    lease = service.options.lease

    def beat() -> None:
        renewed = attempt.started
        while not attempt.reported.wait(min(lease / 5, _BEAT_SECONDS)):
            try:
                _heartbeat(service, attempt, patient=False)
                renewed = time.monotonic()
            except Unreachable:
                if time.monotonic() > renewed + lease:  # it may be someone else's by now
                    attempt.stop("its lease ran out while the service was away")

    Thread(target=beat, daemon=True).start()


def confirm(service: Service, attempt: Attempt) -> None:
    """Raises Stopped unless the service says, now, that the task is still this attempt's to finish."""
    _heartbeat(service, attempt, patient=True)
    attempt.proceed()


def _heartbeat(service: Service, attempt: Attempt, *, patient: bool) -> None:
    job = attempt.job
    call, body = ("POST", "plans", job["plan"], "tasks", job["id"], "heartbeat"), {"lease": job["lease"]}
    try:
        if patient:
            reply = service.insist(attempt.stopped, *call, json=body)
        else:
            reply = service.once(*call, json=body, timeout=max(1, service.options.lease / 5))
    except Refused:
        attempt.stop("its lease was lost")
    else:
        if reply["stop"]:
            attempt.stop("the task was skipped")
