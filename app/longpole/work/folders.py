"""The folders that a run holds: which run has each, and what happens to them when that run dies.

A task's worktree has the same path in every attempt, because agents file their conversations under it.
"""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import mkdtemp
from typing import IO

from filelock import FileLock, Timeout

from longpole.work import names as naming
from longpole.work import old_releases, saving, worktree
from longpole.work.attempt import LocalAttempt
from longpole.work.git import Clone
from longpole.work.names import Names
from longpole.work.worktree import Worktree

_RUNS = ".runs"  # no attempt's folder starts with a dot
_OWNER, _SERVING = ".owner", "serving"
_CUT_SHORT = "An earlier attempt was cut short."


@dataclass(frozen=True, slots=True)
class Folders:
    """One run's."""

    clone: Clone
    names: Names
    run: Path  # for what lasts as long as the run does
    lock: int  # held on that folder, to show other runs that this one is alive
    template: Path

    @contextmanager
    def worktree(self, task: str | None) -> Iterator[Worktree]:
        """For a task, or for a check of the run's own. Afterwards it is deleted, unless its work is still unsaved."""
        holder = self.names.worktrees / f"{_name(self.clone)}-{self.names.mark(task or '')[:8]}"
        with _exclusive(self.names):
            try:
                holder.mkdir()
            except FileExistsError:  # an attempt that lost its lease is still being stopped
                holder = Path(mkdtemp(prefix=holder.name, dir=holder.parent))
            (holder / _OWNER).write_text(self.run.name)
        tree = self._worktree(holder / naming.readable(task or "check"))
        try:
            yield tree
        finally:
            if not saving.unsaved(holder):
                self._discard(tree)

    def serve(self) -> None:
        """Show other commands that this run takes the plan's tasks."""
        (self.run / _SERVING).touch()

    def recover(self, say: Callable[[str], None], share: Callable[[str], None]) -> None:
        """Save the work in the worktrees of runs that died. `share` is called with each branch that this makes."""
        names, ours = self.names, f"{_name(self.clone)}-*"
        with _exclusive(names):
            runs = {run: _is_locked(run) for run in (names.folder / _RUNS).glob(ours)}
            alive = {run.name for run, locked in runs.items() if locked}
            for holder in {*names.worktrees.glob(ours), *(names.folder / names.worktrees.name).glob(ours)}:
                with suppress(FileNotFoundError):  # its run has just deleted it, or died as it was made
                    if (holder / _OWNER).read_text() in alive:
                        continue
                given = saving.unsaved(holder)
                tree = self._worktree(holder / (given.name if given else "check"), holds=True)
                if given:
                    Path(given.folder).mkdir(exist_ok=True)
                    attempt = LocalAttempt.load(Path(given.folder))
                    faults = saving.save(tree, attempt, given, names)
                    if attempt.state.branch:
                        share(attempt.state.branch)
                    if lines := [line for line in (attempt.whereabouts, *faults, *attempt.remarks) if line]:
                        say(" ".join([_CUT_SHORT, *lines]))
                self._discard(tree)
            for run in (run for run, locked in runs.items() if not locked):
                worktree.remove(run)
            for line in old_releases.save_linked_worktrees(self.clone, names):
                say(f"{_CUT_SHORT} {line}")

    def _worktree(self, path: Path, *, holds: bool = False) -> Worktree:
        ref = f"{naming.HIDDEN_REFS}/in-use/{path.parent.name}"
        return Worktree(self.clone, path, self.template, self.run, ref, holds)

    def _discard(self, tree: Worktree) -> None:
        if tree.holds:
            self.clone.git.maybe("update-ref", "-d", tree.ref)
        worktree.discard(tree.path.parent, self.run)


@contextmanager
def of_run(clone: Clone, names: Names) -> Iterator[Folders]:
    (names.folder / _RUNS).mkdir(exist_ok=True)
    with _exclusive(names):
        run = Path(mkdtemp(prefix=f"{_name(clone)}-", dir=names.folder / _RUNS))
        lock = os.open(run, os.O_RDONLY)
        fcntl.flock(lock, fcntl.LOCK_EX)
    try:
        yield Folders(clone, names, run, lock, worktree.borrow(clone.git, run / "template"))
    finally:
        worktree.remove(run)
        os.close(lock)


def is_served(names: Names) -> bool:
    """Whether a run in a repository is working on the plan, on this machine."""
    return any(_is_locked(file.parent) for file in names.folder.glob(f"{_RUNS}/*/{_SERVING}"))


@contextmanager
def slot() -> Iterator[int]:
    """LONGPOLE_SLOT: the lowest number from 1 that no other running attempt of this user has, in any run."""
    for number in count(1):
        try:
            held = FileLock(naming.state() / ".slots" / str(number), blocking=False).acquire()
        except Timeout:
            continue
        with held:
            yield number
        return


def _name(clone: Clone) -> str:
    return naming.digest(str(clone.common))[:6]


def _exclusive(names: Names) -> FileLock:
    return FileLock(names.folder / ".lock")


def try_lock(file: int | IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _is_locked(folder: Path) -> bool:
    try:
        lock = os.open(folder, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        return not try_lock(lock, fcntl.LOCK_SH)
    finally:
        os.close(lock)
