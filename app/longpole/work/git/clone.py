"""The user's clone, and how git is run on it."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from longpole.work.options import Halt

# Nobody is there to answer a hook or to unlock a signing key, and --check is the gate.
_SETTINGS = (
    f"core.hooksPath={os.devnull}", "commit.gpgSign=false", "merge.verifySignatures=false",
    "core.fsmonitor=false", "rerere.enabled=false", "gc.auto=0", "maintenance.auto=false", "core.quotePath=false",
)  # fmt: skip
_IDENTITY = ("user.name=Longpole", "user.email=longpole@localhost")
# These would point git in a worktree back at the user's checkout.
_REDIRECTS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


class GitError(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Git:
    """Git in one folder."""

    cwd: Path
    env: Mapping[str, str]
    settings: tuple[str, ...] = _SETTINGS

    def __call__(self, *args: str, stdin: str = "") -> str:
        argv = ["git", "-C", str(self.cwd), *(word for each in self.settings for word in ("-c", each)), *args]
        # In a session of its own, so that Ctrl-C never leaves half a step.
        done = subprocess.run(argv, env=self.env, input=os.fsencode(stdin), capture_output=True, start_new_session=True)
        if done.returncode:
            raise GitError(f"git {args[0]} failed: {(done.stderr or done.stdout).decode(errors='replace').strip()}")
        return os.fsdecode(done.stdout).removesuffix("\n")

    def maybe(self, *args: str) -> str | None:
        try:
            return self(*args)
        except GitError:
            return None

    def at(self, worktree: Path) -> "Git":
        """If the worktree is damaged, git must not find some repository above it."""
        return replace(self, cwd=worktree, env={**self.env, "GIT_CEILING_DIRECTORIES": str(worktree.parent)})


@dataclass(frozen=True, slots=True)
class Clone:
    git: Git
    common: Path  # the .git that all its worktrees share
    prefix: str  # the subfolder that the user is in

    def lock(self, name: str) -> FileLock:
        """Shared by every thread and process that works on this clone."""
        return FileLock(self.common / f"longpole-{name}.flock")

    def worktrees(self) -> dict[Path, str | None]:
        """Each with the ref that it has checked out."""
        with self.lock("worktrees"):  # git trips over one that is half added
            blocks = self.git("worktree", "list", "--porcelain").strip().split("\n\n")
        entries = ({line.partition(" ")[0]: line.partition(" ")[2] for line in block.split("\n")} for block in blocks)
        return {Path(entry["worktree"]): entry.get("branch") for entry in entries}


def root(folder: Path) -> Path | None:
    """The top of the checkout that holds this folder, if git is installed and knows of one."""
    try:
        return Path(Git(folder, _without_redirects(os.environ))("rev-parse", "--show-toplevel"))
    except (GitError, FileNotFoundError):
        return None


def _without_redirects(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in _REDIRECTS}


def find(folder: Path, env: Mapping[str, str]) -> Clone:
    git = Git(folder, _without_redirects(env))
    try:
        top, common, prefix = git("rev-parse", "--show-toplevel", "--git-common-dir", "--show-prefix").split("\n")
    except (GitError, FileNotFoundError) as error:
        raise Halt(f"--worktrees needs git, and must be run inside a repository ({error}).") from None
    if git.maybe("rev-parse", "--verify", "HEAD") is None:
        raise Halt("This repository has no commit to branch from. Make one: git commit --allow-empty -m Start")
    known = git.maybe("var", "GIT_AUTHOR_IDENT") and git.maybe("var", "GIT_COMMITTER_IDENT")
    return Clone(Git(Path(top), git.env, _SETTINGS if known else _SETTINGS + _IDENTITY), folder / common, prefix)
