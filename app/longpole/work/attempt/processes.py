"""Runs one command in a process group of its own, and leaves nothing of it behind."""

import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Thread
from typing import IO

from longpole.work.attempt import environment, guard
from longpole.work.options import Halt

_TAIL_CHARACTERS = 4_000
_NOT_TEXT = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x00")  # colours, cursor moves and NUL
_LINE_BYTES = 1 << 20


@dataclass(frozen=True, slots=True)
class Command:
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    stdin: Path
    log: Path
    timeout: float | None


@dataclass(frozen=True, slots=True)
class Exit:
    code: int | None  # None if it had to be stopped
    tail: str
    seconds: float


@contextmanager
def guarding(locks: Sequence[int]) -> Iterator[IO[bytes]]:
    """The guard's input. It shares `locks`, so they outlast the commands of a run that was killed."""
    argv = [sys.executable, "-P", guard.__file__]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, bufsize=0, pass_fds=locks, start_new_session=True) as process:
        assert process.stdin
        yield process.stdin


def run(command: Command, to_guard: IO[bytes], stopped: Event, show: Callable[[str], None]) -> Exit:
    """`show` gets each line that it prints."""
    started, tail = time.monotonic(), ""
    try:
        with command.stdin.open("rb") as stdin:
            process = subprocess.Popen(
                command.argv,
                cwd=command.cwd,
                env=command.env,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
    except OSError as error:
        raise Halt(f"{command.argv[0]} could not start: {error.strerror}.") from None

    def copy(output: IO[bytes]) -> None:
        nonlocal tail
        with output, command.log.open("ab", buffering=0) as log:
            while raw := output.readline(_LINE_BYTES):
                line = environment.hide(raw.decode(errors="replace"))
                log.write(line.encode())
                shown = _NOT_TEXT.sub("", line).rstrip().rpartition("\r")[2]
                tail = f"{tail}\n{shown}"[-_TAIL_CHARACTERS:]
                show(shown)

    copier = Thread(target=copy, args=[process.stdout], daemon=True)
    try:
        to_guard.write(b"+%d\n" % process.pid)
        copier.start()
        deadline = started + (command.timeout or float("inf"))
        while process.returncode is None and not stopped.is_set() and time.monotonic() < deadline:
            copier.join(0.05)  # its output mostly ends when it does, and this wakes at once
            with suppress(subprocess.TimeoutExpired):
                process.wait(0 if copier.is_alive() else 0.05)
        code, seconds = process.returncode, time.monotonic() - started
    finally:
        guard.stop([process.pid])
        process.wait()
    to_guard.write(b"-%d\n" % process.pid)
    copier.join(1)  # a daemon that left the group can hold the pipe open for ever
    return Exit(code, tail.strip(), seconds)
