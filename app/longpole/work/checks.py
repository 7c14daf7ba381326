"""Runs --setup and --check, and remembers enough to tell whether a task is to blame for a failure."""

import fcntl
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Lock
from typing import IO

from longpole.client import Stopped
from longpole.core.wording import clip, listing
from longpole.work import attempt as attempts
from longpole.work import environment, loose_files, processes
from longpole.work.agents import handover
from longpole.work.attempt import LocalAttempt, wait_until
from longpole.work.checkout import Checkout
from longpole.work.folders import Folders, try_lock
from longpole.work.git import GitError
from longpole.work.names import Names, digest
from longpole.work.options import Halt, Options
from longpole.work.processes import Command, Exit
from longpole.work.queue import CheckFailure
from longpole.work.redirect import Redirect
from longpole.work.worktree import Worktree

HERE = ""  # stands for a commit: the files in place
FLAKY = "The check is flaky: it failed, and then passed on the same files."
_CANNOT_START = (126, 127)  # as the shell reports it
_OF_ONE_TASK = re.compile(r"LONGPOLE_(TASK|ATTEMPT|PROMPT|RESULT)")
# The check's first word, if it is plain and the check cannot pass without it. The shell alone can judge the rest.
_PROGRAM = re.compile(r" *(?:(?!PATH=)\w+=[\w./:,-]* +)*([\w./+-]+)(?: (?:&&|>&|[^;|&\n])*)?")


@dataclass(slots=True)
class Checks:
    options: Options
    names: Names
    env: Mapping[str, str]
    to_guard: IO[bytes]
    say: Callable[[str], None]
    folders: Folders | None = None  # this and the next are None outside a repository
    redirect: Redirect | None = None
    checkout: Checkout | None = None  # in place, in a repository
    passes: int = 0  # in this run
    _known: dict[str, CheckFailure | None] = field(default_factory=dict)  # this run's results, by commit
    _passing_here: bool = False
    _working: set[LocalAttempt] = field(default_factory=set)
    _own_check: Lock = field(default_factory=Lock)

    @property
    def need_no_task(self) -> bool:
        """Whether there is a check that means something for the branch as a whole."""
        return bool(self.options.check) and not _OF_ONE_TASK.search(self.options.check or "")

    def environment(self, attempt: LocalAttempt, tree: Worktree | None) -> dict[str, str]:
        return {**(self.redirect.environment(tree.path) if self.redirect and tree else self.env), **attempt.variables}

    def set_up(self, attempt: LocalAttempt, tree: Worktree, stopped: Event) -> str | None:
        """Returns the error if --setup fails."""
        if not (script := self.options.setup):
            return None
        done = self._shell(attempt, tree, "setting up", script, stopped)
        return None if done.code == 0 else done.error("--setup")

    def _run(
        self, attempt: LocalAttempt, tree: Worktree | None, commit: str, stop: Event, *, alone: bool
    ) -> CheckFailure | None:
        """A commit gets fresh files in `tree`, so nothing that an agent left beside it can make the check pass."""
        if not (script := self.options.check):
            return None
        attempt.step, attempt.last_line, tree = "waiting to check", "", None if commit == HERE else tree
        if tree:
            try:
                tree.fill(commit)
            except GitError as error:
                return CheckFailure(str(error))
            if self.checkout:
                self.checkout.lend(tree.path)
        folder = self.folders.clone.common if self.folders and not self.checkout else self.names.folder
        with _among_checks(folder, stop, alone=alone):
            if tree and (problem := self.set_up(attempt, tree, stop)):
                return CheckFailure(problem)
            done = self._shell(attempt, tree, "checking", script, stop)
        attempt.step, attempt.last_line = "waiting to merge" if tree else "checked", ""
        if not tree:
            self._passing_here = done.code == 0
        if done.code == 0:
            return None
        name = f"The check `{clip(environment.hide(script), 200)}`"
        return CheckFailure(done.error(name), done.code in _CANNOT_START, self._advice(tree, script))

    def judge(
        self,
        attempt: LocalAttempt,
        tree: Worktree | None,
        commit: str,
        stopped: Event,
        turn: Callable[[], None] = lambda: None,
    ) -> CheckFailure | None:
        """A failure counts once it has happened twice: the second time after `turn`, with no other check running."""
        if not self._run(attempt, tree, commit, stopped, alone=False):
            return None
        turn()
        if not (failure := self._run(attempt, tree, commit, stopped, alone=True)):
            attempt.remarks.append(FLAKY)
        elif commit != HERE:
            self._known[commit] = failure
        return failure

    def judge_once(
        self, attempt: LocalAttempt, tree: Worktree | None, commit: str, stopped: Event
    ) -> CheckFailure | None:
        """For a commit with no new work, whose result may be known."""
        if self.passed(commit):
            return None
        if commit not in self._known:
            self._known[commit] = self.judge(attempt, tree, commit, stopped)
            if not self._known[commit]:
                self.note_pass(commit)
        return self._known[commit]

    def note_pass(self, commit: str) -> None:
        if self.options.check:
            self.passes += 1
            self.forget_start()
            if commit == HERE and self.checkout:
                commit = self.checkout.commit(self.checkout.snapshot())
            self._passed.mkdir(parents=True, exist_ok=True)
            (self._passed / (commit or "here")).touch()

    def passed(self, commit: str) -> bool:
        return self._passing_here if commit == HERE else (self._passed / commit).exists()

    def last_passed(self) -> str | None:
        """The commit on which the check last passed for this plan, on this machine."""
        newest = max(self._passed.glob("*"), key=lambda file: file.stat().st_mtime_ns, default=None)
        return newest.name if newest else None

    def forget_start(self) -> None:
        """In place, what the check said before any work no longer tells who is to blame."""
        self._known[HERE] = None

    def before_work(self, commit: str, stopped: Event) -> CheckFailure | None:
        """How the check fares on the plan's branch as it is, or in place at the start."""
        if not self.need_no_task or self.passed(commit):
            return None
        with self.own(stopped) as (attempt, tree):
            return self.judge_once(attempt, tree, commit, stopped)

    def on_result(self, commit: str, stopped: Event) -> CheckFailure | None:
        """How the check fares on the work of several tasks. If it needs a task, it is given the latest."""
        if self.passed(commit) or not self.options.check:
            return None
        last = None if self.need_no_task else next(attempts.newest_first(self.names), None)
        with self.own(stopped) as (attempt, tree), TemporaryDirectory() as folder:
            if last:
                attempt.variables = handover.variables(last.job, Path(folder), slot=0)
            return self.judge(attempt, tree, commit, stopped)

    @contextmanager
    def own(self, stopped: Event) -> Iterator[tuple[LocalAttempt, Worktree | None]]:
        """For a check that belongs to no attempt. They run one at a time, in slot 0, and log to the plan's folder."""
        variables = {"LONGPOLE_PLAN": self.names.plan, "LONGPOLE_SLOT": "0"}
        attempt = LocalAttempt({}, self.names.folder, variables=variables, stopped=stopped)
        wait_until(lambda: self._own_check.acquire(blocking=False), stopped)
        try:
            with self.folders.worktree(None) if self.folders else nullcontext() as tree:
                yield attempt, tree
        finally:
            self._own_check.release()
        for remark in attempt.remarks:
            self.say(remark)

    @contextmanager
    def working(self, attempt: LocalAttempt) -> Iterator[None]:
        """While this lasts, the attempt may yet mend a check that fails."""
        self._working.add(attempt)
        try:
            yield
        finally:
            self._working.discard(attempt)

    def is_working_on(self, task: str) -> bool:
        return any(attempt.job["id"] == task for attempt in self._working.copy())

    def wait_for_mend(self, attempt: LocalAttempt, passes: int) -> bool:
        """Whether another attempt passes the check, beyond `passes`, before all have ended or are waiting too."""
        attempt.step, attempt.last_line = "waiting for the check to be mended", ""
        self._working.discard(attempt)
        wait_until(lambda: not self._working or self.passes > passes, attempt.stopped)
        if mended := self.passes > passes:
            self._working.add(attempt)
        return mended

    @property
    def _passed(self) -> Path:
        """A folder with a file for each commit that passed this very check."""
        options, prefix = self.options, self.folders.clone.prefix if self.folders else ""
        facts = (self.names.created_at, prefix, options.check or "", options.setup or "", str(options.worktrees))
        return self.names.folder / ".passed" / f"check-{digest(*facts)[:20]}"

    def _shell(self, attempt: LocalAttempt, tree: Worktree | None, step: str, script: str, stopped: Event) -> Exit:
        def show(line: str) -> None:
            attempt.last_line = line.strip() or attempt.last_line

        if stopped.is_set():
            raise Stopped
        with attempt.log.open("ab") as log:
            log.write(os.fsencode(environment.hide(f"--- {step}: {script}\n")))
        attempt.step, attempt.last_line, cwd = step, "", tree.cwd if tree else Path.cwd()
        env = self.environment(attempt, tree) | {"PWD": str(cwd)}
        command = Command(["/bin/sh", "-c", script], cwd, env, Path(os.devnull), attempt.log, self.options.timeout)
        done = processes.run(command, self.to_guard, stopped, show)
        if done.code is None and stopped.is_set():
            raise Stopped
        return done

    def _advice(self, tree: Worktree | None, check: str) -> str:
        if self.options.setup or not (tree and (missing := loose_files.missing_packages(tree.clone, tree.path, check))):
            return ""
        return (
            f"The check runs in a fresh worktree, without your {listing(missing)}. "
            "Install the packages there with --setup CMD, or have them copied by a line in .worktreeinclude."
        )


def require_program(check: str | None, cwd: Path, env: Mapping[str, str]) -> str | None:
    """Raises Halt if the check starts with an unknown name. A task may create a path, so that only gets a warning."""
    if not (found := _PROGRAM.fullmatch(check or "")):
        return None
    if "/" in (program := found[1]):
        doubt = f"--check starts with {program}, which is missing or not executable. Unless a task makes it, stop now."
        return None if shutil.which(cwd / program) else doubt
    lookup = ["/bin/sh", "-c", 'command -v -- "$1"', "sh", program]
    if subprocess.run(lookup, cwd=cwd, env=env, capture_output=True).returncode:
        raise Halt(
            f"--check could not start: {program} is not on your PATH. Check its name. "
            f"If a task installs it, write `command {program}` instead."
        )
    return None


@contextmanager
def _among_checks(folder: Path, stopped: Event, *, alone: bool) -> Iterator[None]:
    """Counts as a running check for all runs that share `folder`. With `alone`, it is the only one."""
    with (folder / "longpole-checks.flock").open("a") as running:
        # This lock is held while waiting, or a stream of new checks would keep one that must run alone out for ever.
        with (folder / "longpole-last-check").open("a") as starting:
            wait_until(lambda: try_lock(starting, fcntl.LOCK_EX), stopped)
            wait_until(lambda: try_lock(running, fcntl.LOCK_EX if alone else fcntl.LOCK_SH), stopped)
        yield
