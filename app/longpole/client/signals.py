"""Ctrl-C and SIGTERM while a Worker runs."""

import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any

_DEFAULTS: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
_WAKE_SECONDS = 0.5  # a signal that the system gives to another thread does not wake the main one


class Signals:
    def __init__(self) -> None:
        self.heard: list[int] = []
        self._wakes: SimpleQueue[threading.Event | None] = SimpleQueue()  # safe to use in a signal handler

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Collect signals, and act on the first afterwards. A program's own handlers are left alone.

        By default SIGTERM would end the process with its tasks in hand, and Ctrl-C could strike while a lock is held.
        """
        main = threading.current_thread() is threading.main_thread()
        taken = [number for number, default in _DEFAULTS.items() if main and signal.getsignal(number) == default]
        for number in taken:
            signal.signal(number, self._hear)
        try:
            yield
        finally:
            for number in taken:
                signal.signal(number, _DEFAULTS[number])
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

    def any_so_far(self) -> bool:
        """For other threads. Python handles a signal only once the main thread runs, so this lets it run first."""
        if not self.heard:
            self._wakes.put(awake := threading.Event())
            awake.wait(2 * _WAKE_SECONDS)
        return bool(self.heard)

    def _hear(self, number: int, _: object) -> None:
        self.heard.append(number)
        self._wakes.put(None)
