"""`longpole.Worker`: a function, run on each task of a plan."""

import asyncio
import inspect
import logging
import signal
import socket
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Literal

from longpole.client.calls import Client
from longpole.client.connection import Unreachable
from longpole.client.lease import Lease, Stopped
from longpole.client.loop import LAST_REPORT_SECONDS, Answer, Idle, Loop, Outcome, later, spawn
from longpole.client.task import Task, outcome_of_error, outcome_of_value
from longpole.core import limits

Handler = Callable[[Task], object]
Ending = Literal["succeeded", "cancelled", "stuck", "stopped"]

_CLEAN_UP_SECONDS = 3  # for a handler that was told to stop, before its task is given back without it
_WAKE_SECONDS = 0.5  # a signal that the system gives to another thread does not wake the main one
_DEFAULT_HANDLERS: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}

log = logging.getLogger("longpole.worker")
_runs: set["_Run"] = set()  # of every worker, since SIGTERM is meant for the whole process


class Worker:
    def __init__(
        self,
        plan: str | None = None,
        *,
        concurrency: int = 1,
        agent: str | None = None,
        capabilities: Sequence[str] = (),
        workspace: str | None = None,
        lease_seconds: float = 60,
        grace_seconds: float = 20,
        keep: bool = False,
        url: str | None = None,
        token: str | None = None,
    ) -> None:
        """With no `plan`, it serves every plan, or those of `workspace`, until it is stopped.

        `lease_seconds` is how long its tasks stay taken if it dies. `grace_seconds` is how long handlers get to finish
        after SIGTERM or `drain`. With `keep`, it waits while the plan is stuck.
        """
        if concurrency < 1:
            raise ValueError("`concurrency` is at least 1.")
        self.client = Client(url, token)
        self.plan, self.concurrency, self.grace_seconds, self.keep = plan, concurrency, grace_seconds, keep
        self._request = {
            "plan": plan,
            "workspace": workspace,
            "agent": agent or f"worker@{socket.gethostname()}",
            "capabilities": [capabilities] if isinstance(capabilities, str) else list(capabilities) or None,
            "lease_seconds": lease_seconds,
            "slots": min(concurrency, limits.TASKS),
        }
        self._closed = False

    def run(self, handler: Handler) -> Ending:
        """Call `handler`, a plain or an async function, on each task. Returns how the plan ended, or "stopped".

        What it returns is the task's output, and an exception is a failure. SIGTERM drains the worker and then raises
        SystemExit. Ctrl-C stops it and then raises KeyboardInterrupt.
        """
        signals = _Signals()
        with signals.deferred(signal.SIGINT, signal.SIGTERM), _event_loop() as loop:
            run = self._start(handler, loop, signals.interrupted)
            try:
                if not signals.wait(run.ending, 1) and signals.heard[0] == signal.SIGTERM:
                    for ending in _drain_all():
                        signals.wait(ending, 2)
            finally:  # a signal handler of the program's own may raise
                for hasten in (run.interrupt, run.abandon):  # each further signal ends one wait
                    if not run.ending.done():
                        count = len(signals.heard) + 1
                        hasten()
                        signals.wait(run.ending, count)
            return "stopped" if signals.heard else run.ending.result()

    async def run_async(self, handler: Handler) -> Ending:
        """`run` for a program that has an event loop, on which async handlers then run. Cancelling it stops it."""
        loop, draining = asyncio.get_running_loop(), list[Future[Ending]]()
        signals = _Signals(lambda: loop.call_soon_threadsafe(lambda: draining.extend(_drain_all())))
        with signals.deferred(signal.SIGTERM):
            run = self._start(handler, loop, lambda: False)
            ending = asyncio.wrap_future(run.ending)
            try:
                await asyncio.wait([ending])
                if draining:
                    await asyncio.wait(map(asyncio.wrap_future, draining))
            except asyncio.CancelledError:
                run.interrupt()
                await asyncio.wait([ending])
                raise
            return ending.result()

    def drain(self) -> None:
        """Take no more tasks, and give those in hand `grace_seconds` to finish. It returns at once, in any thread."""
        self._close(_Run.drain)

    def stop(self) -> None:
        """Take no more tasks, and give back those in hand. It returns at once, in any thread."""
        self._close(_Run.interrupt)

    def _close(self, how: Callable[["_Run"], None]) -> None:
        self._closed = True
        for run in tuple(_runs):
            if run.worker is self:
                how(run)

    def _start(self, handler: Handler, loop: asyncio.AbstractEventLoop, interrupted: Callable[[], bool]) -> "_Run":
        if not callable(handler):  # or every task of the plan would fail
            raise TypeError("The handler is a function that takes a task.")
        run = _Run(self, self._request, handler, loop, interrupted)
        _runs.add(run)
        run.ending.add_done_callback(lambda _: _runs.discard(run))
        if self._closed:
            run.close()
        spawn(run.run_to_ending)
        return run


def _drain_all() -> list[Future[Ending]]:
    runs = tuple(_runs)
    for run in runs:
        run.drain()
    return [run.ending for run in runs]


class _Run(Loop):
    """One call of `Worker.run`. Each task has a thread, in which its handler is called."""

    def __init__(
        self,
        worker: Worker,
        request: dict[str, Any],
        handler: Handler,
        loop: asyncio.AbstractEventLoop,
        ctrl_c: Callable[[], bool],
    ) -> None:
        """Async handlers run on `loop`. `ctrl_c` says whether that has been pressed."""
        super().__init__(worker.client.patient(say=log.warning), request)
        self.worker, self._handler, self._loop, self._ctrl_c = worker, handler, loop, ctrl_c
        self.ending: Future[Ending] = Future()
        self._ending: Ending = "stopped"
        self._tasks: dict[Lease, Task] = {}  # those whose handlers run
        self._interrupted = False
        self._seen: Idle | None = None
        self._awaited = ""

    def run_to_ending(self) -> None:
        try:
            self.run()
        except BaseException as error:
            if not (isinstance(error, Unreachable) and self.closing):
                self.ending.set_exception(error)
                return
        self.ending.set_result(self._ending)

    # Stopping, in three steps

    def drain(self) -> None:
        if self.closing:
            return
        self.close()
        if self._tasks:
            log.warning("Stopping. The tasks in hand have %g s to finish.", self.worker.grace_seconds)
            later(self.worker.grace_seconds, partial(self.stop, "the worker was stopped"))
        else:
            self.stop("the worker was stopped")

    def stop(self, why: str, patience: float = LAST_REPORT_SECONDS) -> None:
        seconds = min(self.worker.grace_seconds, _CLEAN_UP_SECONDS)
        super().stop(why, seconds + patience)
        later(seconds, self.abandon)

    def abandon(self) -> None:
        """Give back the tasks of handlers that have not stopped. A thread cannot be killed, so they run on."""
        for lease in tuple(self._tasks):
            self._end(lease, _stopped(lease))

    def interrupt(self) -> None:
        """Stop now, and trust no result: Ctrl-C also reaches a handler's subprocesses, unknown to the handler."""
        if not self._interrupted:
            self.close()  # first, or the call that gives back a task could take it again
            self._interrupted = True
            if self._tasks:
                log.warning("Stopping. The tasks in hand go back.")
            self.stop("the worker was stopped")

    # What the loop asks

    def free(self) -> int:
        return self.worker.concurrency - self.running

    def start(self, lease: Lease) -> None:
        task = self._tasks[lease] = Task(self.client, lease)
        self._awaited = ""
        spawn(lambda: self._end(lease, self._handle(task, lease)))

    def reported(self, lease: Lease, outcome: Outcome, answer: Answer) -> None:
        task, plan = lease.job["id"], lease.job["plan"]
        if not answer["accepted"]:
            log.warning("%s of %s could not be reported: %s", task, plan, answer["detail"])
        elif outcome["status"] == "failed":
            log.warning("%s of %s failed: %s", task, plan, outcome["error"])
        else:
            log.info("%s of %s: %s", task, plan, outcome["status"])

    def tend(self, idle: Idle | None) -> None:
        """A handler that hangs after its task has gone to another attempt would keep its slot for ever."""
        for lease in tuple(self._tasks):
            if time.monotonic() > lease.lost_at + self.worker.grace_seconds:
                self._end(lease, _stopped(lease))

    def over(self, idle: Idle | None) -> bool:
        plan = self.worker.plan
        if plan is None or idle is None or idle is self._seen or idle["state"] == "waiting":
            return False
        self._seen, state = idle, self.client.plan(plan)["state"]
        if state == "succeeded" or state == "cancelled" or (state == "stuck" and not self.worker.keep):
            if state == "stuck":
                log.warning("%s is stuck. `longpole inbox` shows why.", plan)
            self._ending = state
            self.close()  # which waits for a long poll: the process goes on, and that could still take a task
        elif idle["message"] != self._awaited:
            self._awaited = idle["message"]
            log.warning("%s: %s The worker waits; `longpole inbox` shows what for.", plan, self._awaited)
        return False

    # A task's own thread

    def _end(self, lease: Lease, outcome: Outcome) -> None:
        if task := self._tasks.pop(lease, None):
            fields = outcome | {"tokens": task.tokens, "cost": task.cost}
            if outcome["status"] == "succeeded" and task.added:
                fields["add_tasks"] = task.added
            self.report(lease, {name: value for name, value in fields.items() if value is not None})

    def _handle(self, task: Task, lease: Lease) -> Outcome:
        value = None
        try:
            value = self._handler(task)
            if inspect.isawaitable(value):
                task.fetch_inputs()  # here, or the handler would block the event loop when it reads them
                outcome = asyncio.run_coroutine_threadsafe(self._await(value, task, lease), self._loop).result()
            else:
                outcome = outcome_of_value(value)
        except BaseException as error:
            outcome = outcome_of_error(error)
            task.saw_stop |= isinstance(error, Stopped)
            if inspect.iscoroutine(value) and inspect.getcoroutinestate(value) == inspect.CORO_CREATED:
                value.close()
        if not self._interrupted and self._ctrl_c():
            self.interrupt()
        return _stopped(lease) if self._interrupted or (task.saw_stop and lease.stopped.is_set()) else outcome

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
            return outcome_of_value(await value)
        except BaseException as error:  # a SystemExit would end the loop, with every other handler on it
            return outcome_of_error(error)


def _stopped(lease: Lease) -> Outcome:
    error = f"Stopped: {lease.why_stopped or 'the worker was stopped'}."
    return {"status": "released", "error": error, "retry_after_seconds": 0}


class _Signals:
    """Ctrl-C and SIGTERM while a worker runs."""

    def __init__(self, on_signal: Callable[[], object] = lambda: None) -> None:
        self.heard: list[int] = []
        self._on_signal = on_signal
        self._wakes: SimpleQueue[threading.Event | None] = SimpleQueue()  # safe to use in a signal handler
        self._listening = False

    @contextmanager
    def deferred(self, *numbers: int) -> Iterator[None]:
        """Collect these signals, and act on the first afterwards. A program's own handlers are left alone.

        By default SIGTERM would end the process with its tasks in hand, and Ctrl-C could strike while a lock is held.
        """
        main = threading.current_thread() is threading.main_thread()
        taken = [number for number in numbers if main and signal.getsignal(number) == _DEFAULT_HANDLERS[number]]
        self._listening = main
        for number in taken:
            signal.signal(number, self._hear)
        try:
            yield
        finally:
            self._listening = False
            for number in taken:
                if signal.getsignal(number) == self._hear:
                    signal.signal(number, _DEFAULT_HANDLERS[number])
        if self.heard:
            raise KeyboardInterrupt if self.heard[0] == signal.SIGINT else SystemExit(128 + self.heard[0])

    def wait(self, future: Future[Any], count: int) -> bool:
        """Wait for the future, or for `count` signals in all. Returns whether the future is done."""
        future.add_done_callback(lambda _: self._wakes.put(None))
        while not (future.done() or len(self.heard) >= count):
            with suppress(Empty):
                if asker := self._wakes.get(timeout=_WAKE_SECONDS):
                    asker.set()
        return future.done()

    def interrupted(self) -> bool:
        """For other threads. Python handles a signal only once the main thread runs, so this lets it run first."""
        if self._listening and signal.SIGINT not in self.heard:
            self._wakes.put(awake := threading.Event())
            awake.wait(2 * _WAKE_SECONDS)
        return signal.SIGINT in self.heard

    def _hear(self, number: int, _: object) -> None:
        self.heard.append(number)
        self._wakes.put(None)
        self._on_signal()


@contextmanager
def _event_loop() -> Iterator[asyncio.AbstractEventLoop]:
    """One loop for all async handlers, so that they can share sessions. Its own thread leaves the caller's free."""
    loop = asyncio.new_event_loop()

    def spin() -> None:
        with asyncio.Runner(loop_factory=lambda: loop):
            loop.run_forever()

    thread = threading.Thread(target=spin, name="longpole-loop", daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join(1)  # a handler may be blocking it
