"""The loop of every worker: take tasks for the free slots, keep their leases, and report what ended.

One thread decides. Other threads, and signal handlers, reach it through a queue. Outcomes go with the next request
for tasks, so a busy worker makes at most one call a task.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from threading import Event, Thread, Timer
from typing import Any

from longpole.client.calls import Client
from longpole.client.connection import Refused, Unreachable
from longpole.client.lease import Lease
from longpole.core import limits

Outcome = dict[str, Any]  # the fields of an outcome, without its lease
Answer = dict[str, Any]  # has `accepted`, and `code` and `detail` if that is false
Idle = dict[str, Any]  # why a dispatch gave no task

# A long poll wakes for work, but not for a pause or for a failure elsewhere, and it cannot be called off.
POLL_SECONDS = 2
LAST_REPORT_SECONDS = 5  # how long a stopped worker waits for a service that is away
_TICK_SECONDS = 0.5
_LEASE_IS_OVER = ("stale_lease", "outcome_conflict", "unreachable")


class Loop(ABC):
    """A subclass says how tasks are run. Its methods are called only in the thread of `run`."""

    def __init__(self, client: Client, request: dict[str, Any]) -> None:
        """`request` has the fields of every dispatch, such as `plan` and `agent`."""
        self.given_up = Event()  # once it is set, no call waits for a service that is away
        self.client = client.patient(self.given_up)
        self.closing = False
        self.held: set[Lease] = set()
        self._request = request
        self._news: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._outcomes: dict[Lease, Outcome] = {}  # not yet sent
        self._idle: Idle | None = None  # None if a dispatch might give a task now
        self._poll: Future[Any] | None = None
        self._why_stopped = ""

    @property
    def running(self) -> int:
        """How many tasks are held and have no outcome yet."""
        return len(self.held) - len(self._outcomes)

    # What a subclass decides

    @abstractmethod
    def free(self) -> int:
        """How many more tasks may start now."""

    @abstractmethod
    def start(self, lease: Lease) -> None:
        """Begin the task, and do not wait for it. It is held until `report` is called."""

    @abstractmethod
    def reported(self, lease: Lease, outcome: Outcome, answer: Answer) -> None:
        """The task is no longer held. If the service refused an outcome, `outcome` is the failure sent in its place."""

    @abstractmethod
    def tend(self, idle: Idle | None) -> None:
        """Called after every dispatch and twice a second, also while closing."""

    @abstractmethod
    def over(self, idle: Idle | None) -> bool:
        """Whether `run` should return now, even with a long poll under way. Asked after `tend`, if no task is held."""

    # What any thread may call

    def soon(self, callback: Callable[[], object]) -> None:
        """Have the loop's thread call it, and then ask for tasks if a slot is free."""
        self._news.put(partial(self._changed, callback))

    def report(self, lease: Lease, outcome: Outcome) -> None:
        """A task's first outcome stands, and later ones are ignored."""
        self.soon(partial(self._settle, lease, outcome))

    def close(self) -> None:
        """Take no more tasks. `run` returns once those in hand are reported."""
        self.closing = True
        self._news.put(lambda: None)

    def stop(self, why: str, patience: float = LAST_REPORT_SECONDS) -> None:
        """Close, and tell the tasks in hand to stop. After `patience` seconds, a service that is away is given up."""
        self._why_stopped = self._why_stopped or why
        self.close()
        for lease in tuple(self.held):
            lease.stop(why)
        later(patience, self.given_up.set)

    # The loop

    def run(self) -> None:
        """After an error, it stops the tasks in hand and waits for their outcomes before it raises."""
        try:
            while not self._turn():
                pass
        except BaseException:
            self.stop("the run ended", patience=0)
            while self.held:
                with suppress(Exception):
                    self._turn()
            raise
        finally:
            if self._poll:
                self._poll.add_done_callback(
                    lambda poll: self._give_back([] if poll.exception() else poll.result()["tasks"])
                )

    def _turn(self) -> bool:
        """Returns whether the run is over."""
        if self._idle and self._wanted() and not self._poll and self._news.empty():
            self._start_poll(self._idle)
        with suppress(Empty):
            self._news.get(block=not self._call_is_due(), timeout=_TICK_SECONDS)()
            while True:
                self._news.get_nowait()()
        if self._call_is_due():
            self._exchange()
        self.tend(self._idle)
        if self.held:
            return False
        return not self._poll if self.closing else self.over(self._idle)

    def _wanted(self) -> int:
        return 0 if self.closing else min(max(self.free() - bool(self._poll), 0), limits.DISPATCH)

    def _call_is_due(self) -> bool:
        if self.closing and self._poll:  # it would take the very tasks that are given back
            return False
        return bool(self._outcomes or (self._idle is None and self._wanted()))

    def _changed(self, callback: Callable[[], object]) -> None:
        self._idle = None
        callback()

    def _settle(self, lease: Lease, outcome: Outcome) -> None:
        if lease in self.held:
            self._outcomes.setdefault(lease, outcome)

    def _start_poll(self, idle: Idle) -> None:
        """Wait for one task in another thread, so that outcomes need not wait."""
        poll = self._poll = Future()

        def wait() -> None:
            if idle["state"] == "finished" and self._request.get("plan"):  # the service would answer at once
                time.sleep(_TICK_SECONDS)
            try:
                poll.set_result(self.client.dispatch(wait_seconds=POLL_SECONDS, **self._request))
            except Exception as error:
                poll.set_exception(error)
            self._news.put(take)

        def take() -> None:
            self._poll = None
            self._take(poll.result())

        spawn(wait)

    def _exchange(self) -> None:
        """Report and ask in one call."""
        limit, outcomes, self._outcomes = self._wanted(), self._outcomes, {}
        fields = [{"lease": lease.job["lease"], **outcome} for lease, outcome in outcomes.items()]
        try:
            reply: Any = self.client.dispatch(limit=limit, outcomes=fields or None, **self._request)
        except (Refused, TypeError, ValueError):
            if not outcomes:
                raise
            # One bad outcome spoils the whole request. If the request itself is at fault, the next one will raise.
            reply = {"tasks": [], "outcomes": [self._send(lease.job, outcome) for lease, outcome in outcomes.items()]}
        except BaseException as error:
            self._answered(outcomes, [_refusal(error)] * len(outcomes))
            raise
        try:
            self._answered(outcomes, reply["outcomes"])
        finally:
            self._take(reply)

    def _send(self, job: Any, outcome: Outcome) -> Answer:
        try:
            return dict(self.client.report(job, **outcome))
        except (Refused, Unreachable, TypeError, ValueError) as error:
            return _refusal(error)

    def _answered(self, outcomes: dict[Lease, Outcome], answers: list[Answer]) -> None:
        ended = []
        for (lease, outcome), answer in zip(outcomes.items(), answers, strict=True):
            if not answer["accepted"] and answer["code"] not in _LEASE_IS_OVER:
                # The attempt is still open, and would otherwise hold its task until the lease ran out.
                spent: Outcome = {name: outcome[name] for name in ("tokens", "cost") if name in outcome}
                outcome = {"status": "failed", "error": f"Its outcome was refused: {answer['detail']}", **spent}
                answer = self._send(lease.job, outcome)
            if answer.get("timed_out"):
                outcome = {"status": "failed", "error": "It ran past its `timeout_seconds`."}
            lease.close()
            self.held.remove(lease)
            ended.append((lease, outcome, answer))
        for each in ended:  # apart, so that an error here leaves no lease held
            self.reported(*each)

    def _take(self, reply: Any) -> None:
        self._idle, jobs = reply.get("idle"), iter(reply["tasks"])
        try:
            while not self.closing and (job := next(jobs, None)):
                self._start(Lease(self.client, job))
        finally:
            self._give_back(list(jobs))

    def _start(self, lease: Lease) -> None:
        self.held.add(lease)
        if self._why_stopped:  # `stop` ran in another thread, just too early to see this lease
            lease.stop(self._why_stopped)
        try:
            self.start(lease)
        except BaseException:
            self.report(lease, {"status": "released", "retry_after_seconds": 0})
            raise

    def _give_back(self, jobs: list[Any]) -> None:
        """For tasks that a call under way brought after the loop had stopped taking any."""
        for job in jobs:
            with suppress(RuntimeError):  # the client was closed
                self._send(job, {"status": "released", "retry_after_seconds": 0})


def _refusal(error: BaseException) -> Answer:
    if isinstance(error, Refused):
        return {"accepted": False, "code": error.code, "detail": str(error)}
    code = "invalid" if isinstance(error, TypeError | ValueError) else "unreachable"
    return {"accepted": False, "code": code, "detail": str(error)}


def spawn(target: Callable[[], object]) -> None:
    """In a daemon thread, so that work that ignores a stop does not keep the process alive."""
    Thread(target=copy_context().run, args=[target], name="longpole-worker", daemon=True).start()


def later(seconds: float, callback: Callable[[], object]) -> None:
    timer = Timer(seconds, callback)
    timer.daemon = True
    timer.start()
