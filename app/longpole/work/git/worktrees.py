"""An attempt's worktree, from its making until its work is safe on a branch."""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from longpole.work.git.clone import Clone, Git, GitError

_RUNS = ".worktrees"  # no attempt's folder starts with a dot


@dataclass(frozen=True, slots=True)
class Worktree:
    clone: Clone
    path: Path  # <plan's folder>/.worktrees/<run>/<attempt's name>

    @property
    def git(self) -> Git:
        return self.clone.git.at(self.path)

    @property
    def branch(self) -> str:
        return f"longpole-attempts/{self.path.parents[2].name}/{self.path.name}"

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.branch}"

    @property
    def unsaved(self) -> Path:
        """Exists while the files may hold work that no commit has. It lists what --setup made."""
        return self.path.with_name(f"{self.path.name}.unsaved")


@contextmanager
def home(plan_folder: Path) -> Iterator[tuple[Path, int]]:
    """A folder for this run's worktrees, and the lock that shows other runs that it is alive."""
    (plan_folder / _RUNS).mkdir(exist_ok=True)
    folder = Path(mkdtemp(dir=plan_folder / _RUNS))
    with _locked(folder) as lock:
        yield folder, lock
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def _locked(folder: Path) -> Iterator[int]:
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield lock
    finally:
        os.close(lock)


def add(tree: Worktree, commit: str) -> None:
    with tree.clone.lock("worktrees"):
        tree.clone.git("worktree", "add", "--no-checkout", "-b", tree.branch, str(tree.path), commit)
    tree.git("reset", "--hard", "--no-recurse-submodules")
    (tree.path / tree.clone.prefix).mkdir(parents=True, exist_ok=True)


def begin(tree: Worktree) -> None:
    """From here on, what changes is the agent's work."""
    made = filter(None, tree.git("ls-files", "--others", "--exclude-standard", "-z").split("\0"))
    draft = tree.unsaved.with_suffix(".draft")
    draft.write_text(json.dumps({name.rstrip("/"): _stamp(tree.path / name) for name in made}))
    draft.rename(tree.unsaved)


def _stamp(file: Path) -> int | None:
    return file.lstat().st_mtime_ns if os.path.lexists(file) else None


def save(tree: Worktree, message: str) -> None:
    """Commit all the work to the attempt's branch, on top of any commits that the agent made, on any branch."""
    git = tree.git
    lock, head, before = git("rev-parse", "--git-path", "index.lock", "HEAD", "HEAD^{tree}").split("\n")
    (tree.path / lock).unlink(missing_ok=True)  # left by a git that was stopped with its agent
    git("add", "--all")
    made = json.loads(tree.unsaved.read_text())
    if untouched := [name for name, stamp in made.items() if _stamp(tree.path / name) == stamp]:
        git("update-index", "--force-remove", "-z", "--stdin", stdin="\0".join(untouched) + "\0")
    changes = git("diff-index", "--cached", head)
    if ":000000 160000" in changes and "\t.gitmodules" not in changes:
        raise GitError("It holds a nested git repository, whose files a commit would leave out.")
    if (files := git("write-tree")) != before:
        head = git("commit-tree", files, "-p", head, stdin=message + "\n")
    git("update-ref", tree.ref, head)
    tree.unsaved.unlink()


def close(tree: Worktree, merged_into: str, message: str) -> str | None:
    """Remove the worktree. If it held work that `merged_into` lacks, says where that is now."""
    git = tree.clone.git
    try:
        if tree.unsaved.exists():
            save(tree, message)
    except GitError as error:
        if tree.path.exists():
            return f"Its work could not be committed, and stays in {tree.path}. {error}"
        tree.unsaved.unlink()
    shutil.rmtree(tree.path, ignore_errors=True)  # slow, so not under the lock
    with tree.clone.lock("worktrees"):
        git.maybe("worktree", "remove", "--force", "--force", str(tree.path))
    if git.maybe("merge-base", "--is-ancestor", tree.ref, merged_into) is not None:
        git.maybe("update-ref", "-d", tree.ref)
    return f"Its work is on the branch {tree.branch}." if git.maybe("rev-parse", "--verify", tree.ref) else None


def recover(clone: Clone, plan_folder: Path, merged_into: str) -> Iterator[str]:
    """Close the worktrees of runs that died, and say where their work is."""
    for path in clone.worktrees():
        if path.parent.parent != plan_folder / _RUNS:
            continue
        with suppress(BlockingIOError, FileNotFoundError), _locked(path.parent):
            if kept := close(Worktree(clone, path), merged_into, "Save the work of an attempt that was cut short"):
                yield f"An earlier attempt was cut short. {kept}"
            with suppress(OSError):
                path.parent.rmdir()
