"""`longpole.Worker`: a function, run on each task of a plan."""

import asyncio
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from longpole.client.calls import Client
from longpole.client.run import Ending, Handler, Options, Run
from longpole.client.signals import Signals
from longpole.core import limits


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
        grace_seconds: float = 3,
        keep: bool = False,
        url: str | None = None,
        token: str | None = None,
    ) -> None:
        """With no `plan`, it serves every plan, or those of `workspace`, until it is stopped.

        `lease_seconds` is how long its tasks stay taken if it dies. `grace_seconds` is how long handlers get to end
        once it is stopped. With `keep`, it waits while the plan is stuck.
        """
        if concurrency < 1:
            raise ValueError("`concurrency` is at least 1.")
        self.client = Client(url, token)
        request = {
            "plan": plan,
            "workspace": workspace,
            "agent": agent or f"worker@{socket.gethostname()}",
            "capabilities": [capabilities] if isinstance(capabilities, str) else list(capabilities) or None,
            "lease_seconds": lease_seconds,
            "slots": min(concurrency, limits.TASKS),
        }
        self._options = Options(request, concurrency, grace_seconds, keep)
        self._stopped = False
        self._runs: set[Run] = set()

    def run(self, handler: Handler) -> Ending:
        """Call `handler`, a plain or an async function, on each task. Returns how the plan ended, or "stopped".

        What it returns is the task's output, and an exception is a failure. On Ctrl-C or SIGTERM the tasks in hand
        are given back, and then KeyboardInterrupt or SystemExit is raised.
        """
        signals = Signals()
        with signals.deferred(), _event_loop() as loop, self._running(handler, loop, signals.any_so_far) as run:
            try:
                signals.wait(run.ending, 1)
            finally:  # a signal handler of the program's own may raise
                if not run.ending.done():
                    run.stop()
                if not signals.wait(run.ending, 2):  # a second signal ends the grace period, and a third all waiting
                    run.abandon()
                    signals.wait(run.ending, 3)
            return "stopped" if signals.heard else run.ending.result()

    async def run_async(self, handler: Handler) -> Ending:
        """`run` for a program that has an event loop, on which async handlers then run. Cancelling it stops it."""
        with self._running(handler, asyncio.get_running_loop(), lambda: False) as run:
            ending = asyncio.wrap_future(run.ending)
            try:
                return await asyncio.shield(ending)
            except asyncio.CancelledError:
                run.stop()
                await asyncio.wait([ending])
                raise

    def stop(self) -> None:
        """Make `run` give back its tasks and return, now and from now on. Any thread or handler may call this."""
        self._stopped = True
        for run in tuple(self._runs):
            run.stop()

    @contextmanager
    def _running(
        self, handler: Handler, loop: asyncio.AbstractEventLoop, signalled: Callable[[], bool]
    ) -> Iterator[Run]:
        if not callable(handler):  # or every task of the plan would fail
            raise TypeError("The handler is a function that takes a task.")
        run = Run(self.client, self._options, handler, loop, signalled)
        self._runs.add(run)
        try:
            if self._stopped:
                run.stop()
            run.start()
            yield run
        finally:
            self._runs.discard(run)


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
