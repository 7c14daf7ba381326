"""The plan's branch, which holds all work accepted so far and only ever moves to a checked commit."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import Timeout

from longpole.work import places
from longpole.work.git.clone import Clone, GitError
from longpole.work.git.worktrees import Worktree
from longpole.work.leases import Attempt
from longpole.work.options import Halt

_TRAILER = "Longpole-Attempt"


class Conflict(Exception):
    """Its text names the files."""


@dataclass(frozen=True, slots=True)
class Branch:
    clone: Clone
    plan: str
    created_at: str  # tells the plan from an earlier one with its id

    @property
    def name(self) -> str:
        return f"longpole/{places.plan_name(self.plan)}"

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.name}"

    def tip(self) -> str:
        return self.clone.git("rev-parse", "--verify", self.ref)

    def in_use(self) -> str | None:
        """Moving a branch that is checked out would change that checkout."""
        for path, ref in self.clone.worktrees().items():
            if ref == self.ref:
                return f"{self.name} is checked out in {path}. Switch away from it: git switch --detach"
        return None

    def mark(self, task: str) -> str:
        return f"{_TRAILER}: {places.digest(self.plan, self.created_at, task)[:20]}"


def prepare(branch: Branch) -> Iterator[str]:
    """Start the branch at HEAD if it is new. Yields what the user may not expect."""
    git = branch.clone.git
    if in_use := branch.in_use():
        raise Halt(in_use)
    with branch.clone.lock("worktrees"):
        if git.maybe("rev-parse", "--verify", branch.ref) is None:
            git("update-ref", branch.ref, "HEAD", "")
    if git("rev-list", "-1", f"{branch.ref}..HEAD"):
        yield f"HEAD has commits that {branch.name} lacks. Agents start from {branch.name} and will not see them."
    if git("--no-optional-locks", "status", "--porcelain"):
        yield "Your checkout has uncommitted changes. Agents will not see them."


@contextmanager
def turn(branch: Branch, attempt: Attempt) -> Iterator[None]:
    lock = branch.clone.lock(f"merge-{places.digest(branch.name)[:12]}")
    while not lock.is_locked:
        attempt.proceed()
        with suppress(Timeout):
            lock.acquire(timeout=0.2)
    try:
        yield
    finally:
        lock.release()


def merge(branch: Branch, tree: Worktree, tip: str, attempt: Attempt, subject: str) -> str:
    """Merge in the attempt's own worktree, which --setup has prepared. No branch moves."""
    git, job = tree.git, attempt.job
    git("checkout", "--force", "--detach", "--no-recurse-submodules", tip)
    message = f"Merge {subject}\n\n{branch.mark(job['id'])} {job['attempt']} {attempt.folder.name}"
    try:
        git("merge", "--no-ff", "--no-edit", "--no-log", "--cleanup=whitespace", "-m", message, tree.ref)
    except GitError:
        if files := git("diff", "--name-only", "--diff-filter=U"):
            raise Conflict(", ".join(files.split("\n")[:20])) from None
        raise
    return git("rev-parse", "HEAD")


def last_merge(branch: Branch, task: str) -> tuple[int, Path] | None:
    """The number and folder name of the task's last attempt that was merged."""
    search = ("--first-parent", "--merges", "--basic-regexp", f"--grep=^{branch.mark(task)} ")
    if not (message := branch.clone.git("log", "-1", "--no-show-signature", "--format=%B", *search, branch.ref, "--")):
        return None
    number, folder = message.rpartition(branch.mark(task))[2].split()[:2]
    return int(number), Path(folder)
