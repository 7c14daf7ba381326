"""Runs --setup and --check, and knows whether a check had the machine to itself."""

import fcntl
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import IO

from longpole.work.attempt import environment, processes
from longpole.work.attempt.processes import Command, Exit
from longpole.work.attempt.state import Attempt, Stopped

_POLL_SECONDS = 0.05


@dataclass(frozen=True, slots=True)
class Shell:
    timeout: float | None
    to_guard: IO[bytes]

    def run(self, attempt: Attempt, step: str, script: str, cwd: Path, env: Mapping[str, str], stopped: Event) -> Exit:
        def show(line: str) -> None:
            attempt.last_line = line.strip() or attempt.last_line

        if stopped.is_set():
            raise Stopped
        with attempt.log.open("ab") as log:
            log.write(os.fsencode(environment.hide(f"--- {step}: {script}\n")))
        attempt.step, attempt.last_line = step, ""
        argv, place = ["/bin/sh", "-c", script], {**env, "PWD": str(cwd)}
        command = Command(argv, cwd, place, Path(os.devnull), attempt.log, self.timeout)
        done = processes.run(command, self.to_guard, stopped, show)
        if done.code is None and stopped.is_set():
            raise Stopped
        return done


@contextmanager
def among_checks(folder: Path, stopped: Event, *, alone: bool) -> Iterator[Callable[[], bool]]:
    """Counts as a running check for all runs that share `folder`. Gives a test of whether no other has overlapped it.

    With `alone`, it waits for the others to end and keeps new ones from starting.
    """
    name, entry = os.urandom(8).hex(), folder / "longpole-last-check"
    with (folder / "longpole-checks.flock").open("a") as running:
        # This lock is held while waiting, or a stream of new checks would keep one that must run alone out for ever.
        with entry.open("a") as starting:
            _lock(starting, fcntl.LOCK_EX, stopped)
            first = _try_lock(running, fcntl.LOCK_EX)
            _lock(running, fcntl.LOCK_EX if alone else fcntl.LOCK_SH, stopped)
            entry.write_text(name)
        yield lambda: alone or (first and entry.read_text() == name)


def _try_lock(file: IO[str], kind: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(file, kind | fcntl.LOCK_NB)
        return True
    return False


def _lock(file: IO[str], kind: int, stopped: Event) -> None:
    while not _try_lock(file, kind):
        if stopped.wait(_POLL_SECONDS) or stopped.is_set():
            raise Stopped
