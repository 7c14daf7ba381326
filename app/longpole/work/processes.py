"""Runs one command in a process group of its own, and leaves nothing of it behind."""

import os
import re
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Thread
from typing import IO

import psutil

from longpole.core.wording import duration
from longpole.work import environment, guard
from longpole.work.options import Halt

_TAIL_CHARACTERS = 4_000
_NOT_TEXT = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x00")  # colours, cursor moves and NUL
_LINE_BYTES = 16 << 20  # one event of an agent can hold an image
_BUSY = 0.05  # of a core. The timers of an idle program use less


@dataclass(frozen=True, slots=True)
class Command:
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    stdin: Path
    log: Path
    timeout: float | None
    silence: float | None = None  # seconds without a sign of life after which it is stopped
    stop_signal: int = signal.SIGTERM
    has_daemons: bool = False  # it starts processes outside its group, which must end with it too


@dataclass(frozen=True, slots=True)
class Exit:
    code: int | None  # None if it had to be stopped
    tail: str
    seconds: float
    how: str  # "exited with 3"

    def error(self, what: str) -> str:
        return f"{what} {self.how}.\n{self.tail}".strip()


@contextmanager
def guarding(locks: Sequence[int]) -> Iterator[IO[bytes]]:
    """The guard's input. It shares `locks`, so they outlast the commands of a run that was killed."""
    argv = [sys.executable, "-P", guard.__file__]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, bufsize=0, pass_fds=locks, start_new_session=True) as process:
        assert process.stdin
        yield process.stdin


def plain_text(line: str) -> str:
    """A line as a terminal would leave it, without colours."""
    return _NOT_TEXT.sub("", line).rstrip().rpartition("\r")[2]


def run(
    command: Command,
    to_guard: IO[bytes],
    stopped: Event,
    show: Callable[[str], None],
    read: Callable[[str], str] | None = None,
) -> Exit:
    """`show` gets each line of the log. `read` gets each line of standard output, and returns what to log for it."""
    started, tag = time.monotonic(), os.urandom(8).hex() if command.has_daemons else ""
    try:
        with command.stdin.open("rb") as stdin:
            process = subprocess.Popen(
                command.argv,
                cwd=command.cwd,
                env={**command.env, guard.TAG: tag} if tag else command.env,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE if read else subprocess.STDOUT,
                start_new_session=True,
            )
    except OSError as error:
        raise Halt(f"{command.argv[0]} could not start: {error.strerror}.") from None

    output = _Output(process, command.log, show, read)
    copier = Thread(target=output.copy, daemon=True)
    try:
        to_guard.write(f"+{process.pid} {tag}\n".encode())
        copier.start()
        pulse, how = _Pulse(command, process.pid), ""
        while not how:
            copier.join(0.05)  # its output mostly ends when it does, and this wakes at once
            with suppress(subprocess.TimeoutExpired):
                process.wait(0 if copier.is_alive() else 0.05)
            if (code := process.returncode) is not None:
                how = f"exited with {code}" if code >= 0 else f"was killed by signal {-code}"
            elif stopped.is_set():
                how = "was stopped"
            elif command.timeout and time.monotonic() > started + command.timeout:
                how = f"was stopped at the timeout of {duration(command.timeout)}"
            elif command.silence and pulse.silent(command.silence, output.heard):
                how = f"was stopped after {duration(command.silence)} without a sign of life"
        seconds = time.monotonic() - started
    finally:
        guard.stop({process.pid: tag}, command.stop_signal if process.returncode is None else signal.SIGTERM)
        process.wait()
    to_guard.write(f"-{process.pid} \n".encode())
    copier.join(1)  # a daemon that left the group can hold the pipe open for ever
    return Exit(code, output.tail.strip(), seconds, how)


@dataclass(slots=True)
class _Output:
    """Copies what a process prints to its log, line by line."""

    process: subprocess.Popen[bytes]
    log: Path
    show: Callable[[str], None]
    read: Callable[[str], str] | None
    tail: str = ""
    heard: float = 0  # when it last printed anything

    def copy(self) -> None:
        with self.log.open("ab", buffering=0) as log:
            for pipe, raw in self._lines():
                text = raw.decode(errors="replace")
                if self.read and pipe is self.process.stdout:
                    text = self.read(environment.hide(text))
                if text := environment.hide(text):
                    log.write(text.encode(errors="replace"))
                    for line in map(plain_text, text.removesuffix("\n").split("\n")):
                        self.tail = f"{self.tail}\n{line}"[-_TAIL_CHARACTERS:]
                        self.show(line)

    def _lines(self) -> Iterator[tuple[IO[bytes], bytes]]:
        unfinished = {pipe: bytearray() for pipe in (self.process.stdout, self.process.stderr) if pipe}
        with selectors.PollSelector() as selector:  # it lists standard output first, so errors come last
            for pipe in unfinished:
                selector.register(pipe, selectors.EVENT_READ, pipe)
            while selector.get_map():
                for key, _ in selector.select():
                    pipe, chunk, self.heard = key.data, os.read(key.fd, 1 << 16), time.monotonic()
                    buffer = unfinished[pipe]
                    *ends, rest = chunk.split(b"\n")
                    for end in ends:
                        yield pipe, bytes(buffer) + end + b"\n"
                        buffer.clear()
                    buffer += rest
                    if buffer and (not chunk or len(buffer) > _LINE_BYTES):
                        yield pipe, bytes(buffer)
                        buffer.clear()
                    if not chunk:
                        selector.unregister(pipe)
                        pipe.close()


class _Pulse:
    """A command shows life by printing, computing or changing a file. The last two are looked at only when needed."""

    def __init__(self, command: Command, pid: int) -> None:
        self._cwd, self._pid = command.cwd, pid
        self._alive_at, self._cpu = time.monotonic(), 0.0

    def silent(self, seconds: float, heard: float) -> bool:
        now = time.monotonic()
        if now < max(heard, self._alive_at) + seconds:
            return False
        before, self._cpu = self._cpu, self._cpu_seconds()
        if abs(self._cpu - before) > _BUSY * seconds:
            self._alive_at = now
        else:
            self._alive_at = now - (time.time() - self._last_change())
        return now >= self._alive_at + seconds

    def _cpu_seconds(self) -> float:
        total = 0.0
        with suppress(psutil.Error):
            leader = psutil.Process(self._pid)
            for process in (leader, *leader.children(recursive=True)):
                with suppress(psutil.Error):
                    total += sum(process.cpu_times()[:4])  # its own, and that of its finished children
        return total

    def _last_change(self) -> float:
        latest = 0.0
        for folder, _, files in os.walk(self._cwd):
            for name in (".", *files):
                with suppress(OSError):
                    latest = max(latest, os.lstat(os.path.join(folder, name)).st_ctime)
        return latest
