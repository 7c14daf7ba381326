"""A task in hand, and the heartbeats that keep it."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Event, Lock, Thread
from typing import TYPE_CHECKING, Any, Self

from longpole.client.calls import Client
from longpole.client.connection import Refused, Unreachable
from longpole.core import limits

if TYPE_CHECKING:
    from longpole.schemas.work import Job

_BEAT_SECONDS = 5  # the longest that a stop request goes unnoticed


class Stopped(Exception):
    """The attempt was told to stop."""


class Lease:
    """Heartbeats in a thread of its own from now until `close`, also after a stop. Any thread may use it."""

    def __init__(self, client: Client, job: "Job") -> None:
        self.job = job
        self.progress: str | None = None  # this and `tokens` go with every heartbeat
        self.tokens: int | None = None
        self.stopped = Event()
        self.why_stopped = ""
        self.lost_at = math.inf  # when the service said that the lease is over, by `time.monotonic`
        self._client = client
        self._closed = Event()
        self._lock = Lock()
        self._callbacks: list[Callable[[], object]] = []
        Thread(target=self._keep, name=f"longpole-lease-{job['id']}", daemon=True).start()

    def close(self) -> None:
        """Call this once the outcome is reported."""
        self._closed.set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def stop(self, why: str) -> None:
        """Ask the work to stop. The first reason stands."""
        with self._lock:
            self.why_stopped = self.why_stopped or why
            self.stopped.set()
            callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            callback()

    def on_stop(self, callback: Callable[[], object]) -> None:
        """Call it once, in the thread that stops the lease, or now if that has happened."""
        with self._lock:
            if not self.stopped.is_set():
                self._callbacks.append(callback)
                return
        callback()

    def proceed(self) -> None:
        """Raises Stopped if the work should stop."""
        if self.stopped.is_set():
            raise Stopped(self.why_stopped)

    def confirm(self, **fields: Any) -> None:
        """Raises Stopped unless the service says, now, that the task is still this attempt's to finish.

        `fields` go with this one heartbeat.
        """
        with suppress(Unreachable):  # raised only once the lease is stopped
            self._beat(self._client.patient(until=self.stopped), **fields)
        self.proceed()

    def _keep(self) -> None:
        seconds, renewed = self.job["lease_seconds"], time.monotonic()
        one_try = Event()
        one_try.set()
        client = self._client.patient(until=one_try)
        timeout_at = renewed + self.job.get("timeout_seconds", math.inf)  # a heartbeat then learns of it at once
        while not self._closed.wait(min(seconds / 5, _BEAT_SECONDS, timeout_at - time.monotonic())):
            if (sent := time.monotonic()) >= timeout_at:
                timeout_at = math.inf
            try:
                self._beat(client, timeout=min(max(1, seconds / 5), 3 * _BEAT_SECONDS))
                renewed = sent
            except Unreachable:
                if time.monotonic() > renewed + seconds:  # the task may be someone else's by now
                    self.stop("its lease ran out while the service was away")

    def _beat(self, client: Client, **fields: Any) -> None:
        # A heartbeat that was refused for its progress would look like a lost lease.
        progress = (self.progress or "")[: limits.PROGRESS_CHARACTERS]
        line = "".join(each if each.isprintable() else " " for each in progress)
        try:
            reply = client.heartbeat(self.job, progress=line.strip() or None, tokens=self.tokens, **fields)
        except Refused:
            self.lost_at = min(self.lost_at, time.monotonic())
            self.stop("its lease was lost")
        else:
            if reply["stop"]:
                self.stop(reply.get("why", "the service asked for that"))
