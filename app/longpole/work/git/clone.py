"""The user's clone, and how git is run on it."""

import os
import re
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from longpole.work.options import Halt

# Nobody is there to answer a hook or to unlock a signing key, and --check is the gate.
_SETTINGS = (
    f"core.hooksPath={os.devnull}", "commit.gpgSign=false", "merge.verifySignatures=false", "log.showSignature=false",
    "core.fsmonitor=false", "rerere.enabled=false", "gc.auto=0", "maintenance.auto=false", "core.quotePath=false",
    "submodule.recurse=false", "color.ui=false",
)  # fmt: skip
_DURABLE = "core.fsync=committed,reference"  # a merge must not be lost in a power cut that its report survives
_IDENTITY = ("user.name=Longpole", "user.email=longpole@localhost")
# These would point git in a worktree back at the user's checkout.
_REDIRECTS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_OLDEST = (2, 38)  # the first that merges without a checkout
NETWORK_SECONDS = 600


class GitError(Exception):
    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


@dataclass(frozen=True, slots=True)
class Git:
    """Git in one folder."""

    cwd: Path
    env: Mapping[str, str]
    settings: tuple[str, ...] = _SETTINGS

    def __call__(self, *args: str, stdin: str = "", timeout: float | None = None) -> str:
        argv = ["git", "-C", str(self.cwd), *(word for each in self.settings for word in ("-c", each)), *args]
        try:
            # In a session of its own, so that Ctrl-C never leaves half a step and no password is asked for.
            done = subprocess.run(
                argv,
                env=self.env,
                input=os.fsencode(stdin),
                capture_output=True,
                start_new_session=True,
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            raise GitError(f"git {args[0]} did not end in {timeout} s.") from None
        output = os.fsdecode(done.stdout).removesuffix("\n")
        if done.returncode:
            said = (done.stderr or done.stdout).decode(errors="replace").strip()
            raise GitError(f"git {args[0]} failed: {said}", output)
        return output

    def maybe(self, *args: str, stdin: str = "", timeout: float | None = None) -> str | None:
        try:
            return self(*args, stdin=stdin, timeout=timeout)
        except GitError:
            return None

    def names(self, command: str, *args: str) -> list[str]:
        """The paths that a command lists."""
        return [name for name in self(command, "-z", *args).split("\0") if name]

    def changed(self, old: str, new: str) -> list[str]:
        return self.names("diff-tree", "-r", "--name-only", "--ignore-submodules=none", old, new)

    def commit(self, name: str) -> str | None:
        return self.maybe("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")

    def contains(self, tip: str, commit: str) -> bool:
        return tip == commit or self.maybe("merge-base", "--is-ancestor", commit, tip) is not None

    def refs(self, *patterns: str) -> dict[str, str]:
        """Each ref's object, by the ref's full name."""
        lines = self("for-each-ref", "--format=%(refname) %(objectname)", *patterns).split("\n")
        return dict(line.split(" ") for line in lines if line)

    def new_commit(self, tree: str, parents: Iterable[str], message: str) -> str:
        return self("commit-tree", tree, *(word for each in parents for word in ("-p", each)), stdin=message + "\n")

    def using(self, *settings: str, **variables: str) -> "Git":
        return replace(self, settings=self.settings + settings, env={**self.env, **variables})

    def at(self, worktree: Path) -> "Git":
        """If the worktree is damaged, git must not find some repository above it."""
        settings = tuple(each for each in self.settings if each != _DURABLE)
        return Git(worktree, {**self.env, "GIT_CEILING_DIRECTORIES": str(worktree.parent)}, settings)


@dataclass(frozen=True, slots=True)
class Clone:
    git: Git  # at the top of the user's checkout
    common: Path  # its .git
    prefix: str  # the subfolder that the user is in

    @property
    def top(self) -> Path:
        return self.git.cwd

    def lock(self, name: str) -> FileLock:
        """Shared by every thread and process that works on this clone."""
        return FileLock(self.common / f"longpole-{name}.flock")

    def worktrees(self) -> dict[Path, str | None]:
        """The clone's checkouts, each with the ref that it has checked out."""
        blocks = self.git("worktree", "list", "--porcelain", "-z").rstrip("\0").split("\0\0")
        entries = ({line.partition(" ")[0]: line.partition(" ")[2] for line in block.split("\0")} for block in blocks)
        return {Path(entry["worktree"]): entry.get("branch") for entry in entries}


def git_in(folder: Path, env: Mapping[str, str] = os.environ) -> Git:
    return Git(folder, {name: value for name, value in env.items() if name not in _REDIRECTS})


def root(folder: Path) -> Path | None:
    """The top of the checkout that holds this folder, if git is installed and knows of one."""
    try:
        return Path(git_in(folder)("rev-parse", "--show-toplevel"))
    except (GitError, FileNotFoundError):
        return None


def find(folder: Path, env: Mapping[str, str] = os.environ) -> Clone:
    git = git_in(folder, env)
    try:
        top, common, prefix = git("rev-parse", "--show-toplevel", "--git-common-dir", "--show-prefix").split("\n")
    except (GitError, FileNotFoundError) as error:
        raise Halt(f"This needs git, and must be run inside a repository ({error}).") from None
    if tuple(map(int, re.findall(r"\d+", version := git("version"))[:2])) < _OLDEST:
        raise Halt(f"Worktrees need git {_OLDEST[0]}.{_OLDEST[1]} or later, and this is {version}.")
    if git.commit("HEAD") is None:
        raise Halt("This repository has no commit to branch from. Make one: git commit --allow-empty -m Start")
    known = git.maybe("var", "GIT_AUTHOR_IDENT") and git.maybe("var", "GIT_COMMITTER_IDENT")
    git = replace(git, cwd=Path(top)).using(_DURABLE, *(() if known else _IDENTITY))
    return Clone(git, (folder / common).resolve(), prefix)
