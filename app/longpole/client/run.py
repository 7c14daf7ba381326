"""One run of a Worker. A thread asks for tasks, and each task has a thread that handles and reports it."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from threading import Condition, Event, Thread, Timer
from typing import Any, Literal

from longpole.client import outcomes
from longpole.client.calls import Client
from longpole.client.errors import Refused, Stopped, Unreachable
from longpole.client.lease import Lease
from longpole.client.outcomes import Outcome
from longpole.client.task import Task
from longpole.core import limits

Handler = Callable[[Task], object]
Ending = Literal["succeeded", "cancelled", "stuck", "stopped"]

# A long poll wakes for work, but not for a pause or for a failure elsewhere, and it cannot be called off.
POLL_SECONDS = 2
LAST_REPORT_SECONDS = 5  # how long a stopped run waits for a service that is away

log = logging.getLogger("longpole.worker")


@dataclass(frozen=True, slots=True)
class Options:
    request: dict[str, Any]  # the fields of every dispatch
    concurrency: int
    grace_seconds: float
    keep: bool


class Run:
    def __init__(
        self,
        client: Client,
        options: Options,
        handler: Handler,
        loop: asyncio.AbstractEventLoop,
        signalled: Callable[[], bool],
    ) -> None:
        """Async handlers run on `loop`. `signalled` says whether a signal has come, which will stop the run."""
        self.ending: Future[Ending] = Future()
        self._options, self._handler, self._loop, self._signalled = options, handler, loop, signalled
        self._stopped = Event()
        self._given_up = Event()  # no more waiting for the service
        self._client = client.patient(self._given_up, log.warning)
        self._changed = Condition()
        # Each task in hand, with its outcome: the handler's, or a release if the handler outlasts the grace period.
        self._held: dict[Lease, Future[Outcome]] = {}
        self._reports = 0
        self._awaited = ""

    def start(self) -> None:
        _spawn(self._work)

    def stop(self) -> None:
        """Take no more tasks, and give back those in hand. This does not wait."""
        with self._changed:
            if self._stopped.is_set():
                return
            for lease in self._held:
                lease.stop("the worker was stopped")
            self._stopped.set()
            self._changed.notify_all()
            held = len(self._held)
        _later(self._options.grace_seconds, self.abandon)
        _later(self._options.grace_seconds + LAST_REPORT_SECONDS, self._given_up.set)
        if held:
            log.warning("Stopping. The tasks in hand go back within %g s.", self._options.grace_seconds)

    def abandon(self) -> None:
        """Give back the tasks of handlers that have not stopped. A thread cannot be killed, so they run on."""
        with self._changed:
            for lease, outcome in self._held.items():
                self._settle(outcome, _stopped(lease))

    def _work(self) -> None:
        ending: Ending | BaseException
        try:
            ending = self._ask_until_over()
        except BaseException as error:
            ending = "stopped" if self._stopped.is_set() and isinstance(error, Unreachable) else error
            self.stop()
        with self._changed:
            self._changed.wait_for(lambda: not self._held)
        if isinstance(ending, BaseException):
            self.ending.set_exception(ending)
        else:
            self.ending.set_result(ending)

    def _ask_until_over(self) -> Ending:
        request, concurrency = self._options.request, self._options.concurrency
        idle_since = -1  # the count of reports when the last empty dispatch was sent
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._stopped.is_set() or len(self._held) < concurrency)
                free, reports = concurrency - len(self._held), self._reports
            if self._stopped.is_set():
                return "stopped"
            wait = POLL_SECONDS if idle_since == reports else 0
            reply = self._client.dispatch(limit=min(free, limits.DISPATCH), wait_seconds=wait, **request)
            for job in reply["tasks"]:
                self._start(Lease(self._client, job))
            if idle := reply.get("idle"):
                idle_since = reports
                if idle["state"] != "waiting" and (ending := self._ending(idle["message"])):
                    return ending

    def _ending(self, message: str) -> Ending | None:
        """None if the plan may still go on."""
        plan = self._options.request["plan"]
        if plan is None:
            return None
        state = self._client.plan(plan)["state"]
        if state in ("succeeded", "cancelled"):
            return state
        if state == "stuck" and not self._options.keep:
            log.warning("%s is stuck. `longpole inbox` shows why.", plan)
            return state
        if message != self._awaited:
            self._awaited = message
            log.warning("%s: %s The worker waits; `longpole inbox` shows what for.", plan, message)
        return None

    def _start(self, lease: Lease) -> None:
        task, outcome = Task(self._client, lease), Future[Outcome]()
        with self._changed:
            self._held[lease], self._awaited = outcome, ""
            if self._stopped.is_set():  # a long poll brought it
                lease.stop("the worker was stopped")
                outcome.set_result(_stopped(lease))
            else:
                _spawn(lambda: self._settle(outcome, self._handle(task, lease)))
        _spawn(lambda: self._report(task, lease, outcome.result()))

    def _settle(self, outcome: Future[Outcome], value: Outcome) -> None:
        with self._changed:
            if not outcome.done():
                outcome.set_result(value)

    def _handle(self, task: Task, lease: Lease) -> Outcome:
        try:
            value = self._handler(task)
            if inspect.isawaitable(value):
                outcome = asyncio.run_coroutine_threadsafe(self._await(value, task, lease), self._loop).result()
            else:
                outcome = outcomes.of_value(value)
        except BaseException as error:
            outcome = outcomes.of_error(error)
            task.saw_stop |= isinstance(error, Stopped)
        # Ctrl-C also reaches a handler's subprocesses, so even one that never looked may have been cut short.
        if not self._stopped.is_set() and self._signalled():
            self.stop()
        return _stopped(lease) if self._stopped.is_set() or (task.saw_stop and lease.stopped.is_set()) else outcome

    async def _await(self, value: Awaitable[object], task: Task, lease: Lease) -> Outcome:
        this = asyncio.current_task()
        assert this

        def cancel() -> None:
            task.saw_stop |= this.cancel()

        def cancel_soon() -> None:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(cancel)

        lease.on_stop(cancel_soon)
        try:
            return outcomes.of_value(await value)
        except BaseException as error:  # a SystemExit would end the loop, with every other handler on it
            return outcomes.of_error(error)

    def _report(self, task: Task, lease: Lease, outcome: Outcome) -> None:
        try:
            try:
                self._client.report(task.job, tokens=task.tokens, cost=task.cost, **outcome)
            except (Refused, TypeError, ValueError) as error:
                if isinstance(error, Refused) and error.code in ("stale_lease", "outcome_conflict"):
                    raise
                # The attempt is still open, and would otherwise hold its task until the lease ran out.
                outcome = outcomes.failed(f"The handler's outcome was refused: {error}")
                self._client.report(task.job, tokens=task.tokens, cost=task.cost, **outcome)
            if outcome["status"] == "failed":
                log.warning("%s of %s failed: %s", task.id, task.plan, outcome["error"])
            else:
                log.info("%s of %s: %s", task.id, task.plan, outcome["status"])
        except (Refused, Unreachable) as error:
            log.warning("%s of %s could not be reported: %s", task.id, task.plan, error)
        finally:
            lease.close()
            with self._changed:
                del self._held[lease]
                self._reports += 1
                self._changed.notify_all()


def _stopped(lease: Lease) -> Outcome:
    return outcomes.released(f"Stopped: {lease.why_stopped}.")


def _spawn(target: Callable[[], None]) -> None:
    """A daemon, so that a handler that ignores a stop does not keep the process alive."""
    Thread(target=copy_context().run, args=[target], name="longpole-worker", daemon=True).start()


def _later(seconds: float, callback: Callable[[], None]) -> None:
    timer = Timer(seconds, callback)
    timer.daemon = True
    timer.start()
