"""The folders that hold worktrees: which run has each, and what happens to them when that run dies.

A task's worktree has the same path in every attempt, because agents file their conversations under it.
"""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

import msgspec
from filelock import FileLock

from longpole.work import places
from longpole.work.git import saving
from longpole.work.git.branch import Branch
from longpole.work.git.clone import Clone, GitError
from longpole.work.git.saving import Saved, Start
from longpole.work.records import Record

_RUNS, _WORKTREES, _LINKED = ".runs", ".checkouts", ".worktrees"  # no attempt's folder starts with a dot
_OWNER, _UNSAVED, _SERVING = ".owner", ".unsaved", "serving"
_CUT_SHORT = "An earlier attempt was cut short."


class _Unsaved(msgspec.Struct):
    name: str  # the worktree's
    folder: str  # the attempt's
    start: Start


def _unsaved(holder: Path) -> _Unsaved | None:
    with suppress(FileNotFoundError):
        return msgspec.convert(json.loads((holder / _UNSAVED).read_text()), _Unsaved)
    return None


@dataclass(frozen=True, slots=True)
class Worktree:
    """The place for one. Its parent folder has the name of its run, and a file while it has unsaved work."""

    clone: Clone
    path: Path
    trash: Path

    @property
    def cwd(self) -> Path:
        return self.path / self.clone.prefix

    def begin(self, start: Start, record: Record) -> None:
        draft = self.path.with_name(f"{_UNSAVED}.new")
        draft.write_text(json.dumps(msgspec.to_builtins(_Unsaved(self.path.name, str(record.folder), start))))
        draft.rename(self.path.with_name(_UNSAVED))
        record.update(base=start.base, worktree=str(self.path))

    def save(self) -> Saved:
        """Empty if the agent never began."""
        if not (unsaved := _unsaved(self.path.parent)):
            return Saved()
        record = Record(Path(unsaved.folder))
        record.folder.mkdir(exist_ok=True)
        saved = saving.save(self.clone, self.path, unsaved.start, record)
        record.update(commit=saved.commit, worktree=None)
        self.path.with_name(_UNSAVED).unlink()
        return saved

    def clear(self) -> None:
        assert not self.path.with_name(_UNSAVED).exists()
        _discard(self.path, self.trash)


@dataclass(frozen=True, slots=True)
class Folders:
    """One run's."""

    branch: Branch
    run: Path  # for what lasts as long as the run does
    lock: int  # held on that folder, to show other runs that this one is alive

    @property
    def root(self) -> Path:
        return self.branch.places.folder / _WORKTREES

    @contextmanager
    def worktree(self, task: str | None) -> Iterator[Worktree]:
        """For a task, or for a check of the run's own. Afterwards it is deleted, unless its work is still unsaved."""
        holder = self.root / f"{_clone_name(self.branch.clone)}-{self.branch.places.mark(task or '')[:8]}"
        if holder.exists():
            self.recover()
        with _exclusive(self.branch):
            try:
                holder.mkdir()
            except FileExistsError:  # an attempt that lost its lease is still being stopped
                holder = Path(mkdtemp(prefix=holder.name, dir=self.root))
            (holder / _OWNER).write_text(self.run.name)
        try:
            yield Worktree(self.branch.clone, holder / places.readable(task or "check"), self.run)
        finally:
            if not (holder / _UNSAVED).exists():
                _discard(holder, self.run)

    def serve(self) -> None:
        """Show other commands that this run takes the plan's tasks."""
        (self.run / _SERVING).touch()

    def recover(self) -> None:
        """Save the work in the worktrees of runs that died, and say where it is."""
        branch, clone = self.branch, self.branch.clone
        with _exclusive(branch):
            dead = [run for run in _runs(branch) if not _is_locked(run)]
            alive = {run.name for run in _runs(branch)} - {run.name for run in dead}
            for holder in self.root.glob(f"{_clone_name(clone)}-*"):
                with suppress(FileNotFoundError):  # its run has just deleted it, or died as it was made
                    if (holder / _OWNER).read_text() in alive:
                        continue
                if unsaved := _unsaved(holder):
                    saved = Worktree(clone, holder / unsaved.name, self.run).save()
                    for name in saved.branches:
                        branch.share(name)
                    if lines := [line for line in (saved.whereabouts, *saved.faults, *saved.remarks) if line]:
                        branch.say(" ".join([_CUT_SHORT, *lines]))
                _discard(holder, self.run)
            for run in dead:
                remove(run)
            _recover_linked(branch)


@contextmanager
def of_run(branch: Branch) -> Iterator[Folders]:
    plan_folder = branch.places.folder
    for name in (_RUNS, _WORKTREES):
        (plan_folder / name).mkdir(exist_ok=True)
    with _exclusive(branch):
        run = Path(mkdtemp(prefix=f"{_clone_name(branch.clone)}-", dir=plan_folder / _RUNS))
        lock = os.open(run, os.O_RDONLY)
        fcntl.flock(lock, fcntl.LOCK_EX)
    try:
        folders = Folders(branch, run, lock)
        folders.recover()
        yield folders
        folders.recover()  # for a run whose commands were still being stopped, or that died since
    finally:
        remove(run)
        os.close(lock)


def is_served(plan_folder: Path) -> bool:
    """Whether a run with worktrees is working on the plan, on this machine."""
    return any(_is_locked(file.parent) for file in plan_folder.glob(f"{_RUNS}/*/{_SERVING}"))


def remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # some tools make their folders read-only
        for parent, children, _ in os.walk(folder):
            for child in (Path(parent, name) for name in children):
                with suppress(OSError):
                    if not child.is_symlink():
                        child.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)


def _discard(folder: Path, trash: Path) -> None:
    """Its name is free at once, even if deleting is slow or fails."""
    with suppress(FileNotFoundError):
        remove(folder.rename(trash / os.urandom(8).hex()))


def _clone_name(clone: Clone) -> str:
    return places.digest(str(clone.common))[:6]


def _runs(branch: Branch) -> list[Path]:
    return list(branch.places.folder.glob(f"{_RUNS}/{_clone_name(branch.clone)}-*"))


def _exclusive(branch: Branch) -> FileLock:
    return FileLock(branch.places.folder / ".lock")


def _is_locked(folder: Path) -> bool:
    try:
        lock = os.open(folder, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(lock)
    return False


def _recover_linked(branch: Branch) -> None:
    """Version 0.1 used git's linked worktrees, and a killed run of it leaves some with uncommitted work."""
    if not (runs := branch.places.folder / _LINKED).exists():
        return
    for path in branch.clone.worktrees():
        if path.parent.parent != runs or _is_locked(path.parent):
            continue
        git, name = branch.git.at(path), f"{branch.places.attempt_branches}/{path.name}"
        try:
            if (unsaved := path.with_name(f"{path.name}.unsaved")).exists():
                git("add", "--all")
                if ":000000 160000" in git("diff-index", "--cached", "HEAD"):
                    raise GitError("It holds a nested git repository.")
                work = git.new_commit(git("write-tree"), ["HEAD"], "Save the work of an attempt that was cut short")
                git("update-ref", f"refs/heads/{name}", work)
                unsaved.unlink()
                branch.say(f"{_CUT_SHORT} Its work is on the branch {name}.")
            branch.git("worktree", "remove", "--force", "--force", str(path))
        except GitError as error:
            branch.say(f"{_CUT_SHORT} Its work stays in {path}. {error}")
    for folder in (*runs.iterdir(), runs):
        with suppress(OSError):
            if not _is_locked(folder):
                folder.rmdir()
