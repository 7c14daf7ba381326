"""Checks a commit, or the files in place, and remembers enough to tell whether a task is to blame for a failure."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Lock

from longpole.core.wording import clip, listing
from longpole.work import places, records
from longpole.work.attempt import environment, handover, steps
from longpole.work.attempt.redirect import Redirect
from longpole.work.attempt.state import Attempt, Stopped
from longpole.work.attempt.steps import Shell
from longpole.work.git import ignored, worktrees
from longpole.work.git.clone import GitError
from longpole.work.git.folders import Folders, Worktree
from longpole.work.git.queue import Failure
from longpole.work.options import Options
from longpole.work.places import Places

_CANNOT_START = (126, 127)  # as the shell reports it
_OF_ONE_TASK = re.compile(r"LONGPOLE_(TASK|ATTEMPT|PROMPT|RESULT)")
_IN_PLACE = ""  # stands for a commit
_POLL_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class Subject:
    """Who a check is for: its log, its variables, and the worktree to use unless the run is in place."""

    attempt: Attempt
    variables: Mapping[str, str]
    worktree: Worktree | None = None


@dataclass(slots=True)
class Checks:
    options: Options
    places: Places
    env: Mapping[str, str]
    shell: Shell
    folders: Folders | None = None
    redirect: Redirect | None = None
    passes: int = 0  # in this run
    _before: dict[str, Failure | None] = field(default_factory=dict)  # results on commits with no new work
    _passing_in_place: bool = False
    _working: set[Attempt] = field(default_factory=set)
    _own_check: Lock = field(default_factory=Lock)

    @property
    def need_no_task(self) -> bool:
        """Whether there is a check that means something for the branch as a whole."""
        return bool(self.options.check) and not _OF_ONE_TASK.search(self.options.check or "")

    def environment(self, subject: Subject) -> dict[str, str]:
        tree = subject.worktree
        return {**(self.redirect.environment(tree.path) if self.redirect and tree else self.env), **subject.variables}

    def set_up(self, subject: Subject, tree: Worktree, stopped: Event) -> str | None:
        """Returns the error if --setup fails."""
        if not (script := self.options.setup):
            return None
        done = self.shell.run(subject.attempt, "setting up", script, tree.cwd, self.environment(subject), stopped)
        return None if done.code == 0 else done.error("--setup")

    def run(self, subject: Subject, commit: str, stopped: Event, *, alone: bool) -> Failure | None:
        """A commit gets a fresh worktree, so nothing that an agent left outside it can make the check pass."""
        attempt, tree, script = subject.attempt, subject.worktree, self.options.check
        if not script:
            return None
        attempt.step, attempt.last_line = "waiting to check", ""
        if tree:
            tree.clear()
            git = worktrees.check_out(tree.clone, tree.path, commit)
            try:
                worktrees.furnish(tree.clone, git)
            except GitError as error:
                return Failure(str(error), alone=True)
        with steps.among_checks(tree.clone.common if tree else self.places.folder, stopped, alone=alone) as was_alone:
            if tree and (problem := self.set_up(subject, tree, stopped)):
                return Failure(problem, was_alone())
            cwd = tree.cwd if tree else Path.cwd()
            done = self.shell.run(attempt, "checking", script, cwd, self.environment(subject), stopped)
            attempt.step, attempt.last_line = "waiting to merge" if tree else "checked", ""
            self._passing_in_place = done.code == 0
            if done.code != 0:
                name = f"The check `{clip(environment.hide(script), 200)}`"
                return Failure(done.error(name), was_alone(), done.code in _CANNOT_START, self._advice(tree, script))
        self.passes += 1
        self.forget_start()
        if tree:
            self._pass_file(commit).touch()
        return None

    def judge(self, subject: Subject, commit: str, stopped: Event) -> Failure | None:
        """A failure beside other checks may be a collision, so it counts only once it has happened alone."""
        failure = self.run(subject, commit, stopped, alone=False)
        return self.run(subject, commit, stopped, alone=True) if failure and not failure.alone else failure

    def forget_start(self) -> None:
        """In place, what the check said before any work no longer tells who is to blame."""
        self._before[_IN_PLACE] = None

    def before_work(self, commit: str, stopped: Event) -> Failure | None:
        """How the check fares on the plan's branch as it is, or in place at the start. It runs once for each."""
        if not self.need_no_task or (commit and self._pass_file(commit).exists()):
            return None
        with self.own(stopped) as subject:
            if commit not in self._before:
                self._before[commit] = self.judge(subject, commit, stopped)
            return self._before[commit]

    def at_end(self, commit: str, stopped: Event) -> Failure | None:
        """How the check fares on the result. One that needs a task is run only if the last task put it off."""
        if self._pass_file(commit).exists() if commit else self._passing_in_place:
            return None
        last = None if self.need_no_task else next(records.newest_first(self.places), None)
        if not (self.need_no_task or (last and last.facts.put_off)):
            return None
        with self.own(stopped) as subject, TemporaryDirectory() as folder:
            if last:
                subject = replace(subject, variables=handover.variables(Attempt(last.job, Path(folder), slot=0)))
            return self.judge(subject, commit, stopped)

    @contextmanager
    def own(self, stopped: Event) -> Iterator[Subject]:
        """For a check that belongs to no attempt. They run one at a time, in slot 0, and log to the plan's folder."""
        attempt = Attempt({"plan": self.places.plan}, self.places.folder, slot=0, stopped=stopped)
        variables = {"LONGPOLE_PLAN": self.places.plan, "LONGPOLE_SLOT": "0"}
        while not self._own_check.acquire(timeout=_POLL_SECONDS):
            attempt.proceed()
        try:
            if self.folders:
                with self.folders.worktree(None) as tree:
                    yield Subject(attempt, variables, tree)
            else:
                yield Subject(attempt, variables)
        finally:
            self._own_check.release()

    @contextmanager
    def working(self, attempt: Attempt) -> Iterator[None]:
        """While this lasts, the attempt may yet mend a check that fails."""
        self._working.add(attempt)
        try:
            yield
        finally:
            self._working.discard(attempt)

    def is_working_on(self, task: str) -> bool:
        return any(attempt.job["id"] == task for attempt in self._working.copy())

    def wait_for_mend(self, attempt: Attempt, passes: int) -> bool:
        """Whether another attempt passes the check, beyond `passes`, before all have ended or are waiting too."""
        attempt.step, attempt.last_line = "waiting for the check to be mended", ""
        self._working.discard(attempt)
        while self._working and self.passes == passes:
            if attempt.stopped.wait(_POLL_SECONDS):
                raise Stopped
        if mended := self.passes > passes:
            self._working.add(attempt)
        return mended

    def _advice(self, tree: Worktree | None, check: str) -> str:
        if self.options.setup or not (tree and (missing := ignored.missing_packages(tree.clone, tree.path, check))):
            return ""
        return (
            f"The check runs in a fresh worktree, without your {listing(missing)}. "
            "Install the packages there with --setup CMD, or have them copied by a line in .worktreeinclude."
        )

    def _pass_file(self, commit: str) -> Path:
        assert self.folders
        clone, options = self.folders.branch.clone, self.options
        tree = clone.git("rev-parse", f"{commit}^{{tree}}")
        (folder := self.places.folder / ".passed").mkdir(exist_ok=True)
        facts = (self.places.created_at, tree, clone.prefix, options.check or "", options.setup or "")
        return folder / places.digest(*facts)[:20]
