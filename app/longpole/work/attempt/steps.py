"""The commands of one attempt: --setup, the agent and --check."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from longpole.core.wording import clip, duration
from longpole.work.attempt import environment, handover, preflight, processes, results
from longpole.work.attempt.processes import Command, Exit
from longpole.work.leases import Attempt, Stopped
from longpole.work.options import Halt, Options

_OUTPUT_CHARACTERS = 2_000  # a task's inputs share 16 KB
_CANNOT_START = (126, 127)  # as the shell reports it


class Failed(Exception):
    """Its text becomes the next attempt's last error."""

    def __init__(self, error: str, *, quick: bool = False) -> None:
        super().__init__(error)
        self.quick = quick


@dataclass(frozen=True, slots=True)
class Steps:
    options: Options
    attempt: Attempt
    cwd: Path
    env: Mapping[str, str]
    to_guard: IO[bytes]

    def setup(self) -> None:
        if not self.options.setup:
            return
        if (done := self._shell("setting up", self.options.setup)).code != 0:
            raise Halt(self._error("--setup", done))
        preflight.require(self.options.check, self.cwd, self.env)

    def agent(self) -> None:
        attempt = self.attempt
        attempt.command_started = time.monotonic()
        try:
            done = self._run("running", *handover.fill(self.options.command, attempt.job, attempt.folder))
        finally:  # tokens were spent however it ended
            try:
                attempt.result = results.read(attempt.folder / handover.RESULT)
            except ValueError as error:
                attempt.notes.append(f'Its result file was ignored: {error}. Write {{"output": ..., "tokens": 123}}.')
        if done.code != 0:
            quick = done.code is not None and done.seconds < self.options.quick_seconds
            raise Failed(self._error("The command", done), quick=quick)
        attempt.result.setdefault("output", done.tail[-_OUTPUT_CHARACTERS:] or None)

    def check(self) -> None:
        if not self.options.check or (done := self._shell("checking", self.options.check)).code == 0:
            return
        if done.code in _CANNOT_START:
            raise Halt(f"--check could not start.\n{done.tail}")
        raise Failed(self._error(f"The check `{clip(environment.hide(self.options.check), 200)}`", done))

    def _shell(self, step: str, script: str) -> Exit:
        with self.attempt.log.open("ab") as log:
            log.write(os.fsencode(environment.hide(f"--- {step}: {script}\n")))
        return self._run(step, ["/bin/sh", "-c", script], Path(os.devnull))

    def _run(self, step: str, argv: Sequence[str], stdin: Path) -> Exit:
        attempt = self.attempt

        def show(line: str) -> None:
            attempt.last_line = line.strip() or attempt.last_line

        attempt.proceed()
        attempt.step, attempt.last_line = step, ""
        command = Command(argv, self.cwd, {**self.env, "PWD": str(self.cwd)}, stdin, attempt.log, self.options.timeout)
        done = processes.run(command, self.to_guard, attempt.stopped, show)
        if done.code is None and attempt.stopped.is_set():
            raise Stopped
        return done

    def _error(self, what: str, done: Exit) -> str:
        if done.code is None:
            how = f"was stopped at the timeout of {duration(self.options.timeout or 0)}"
        else:
            how = f"exited with {done.code}" if done.code > 0 else f"was killed by signal {-done.code}"
        return f"{what} {how}.\n{done.tail}".strip()
