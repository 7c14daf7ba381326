"""How git is run, and what it can do with commits and no checkout: compare, merge and edit them."""

import os
import re
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from filelock import FileLock

from longpole.work.options import Halt

# Nobody is there to answer a hook or to unlock a signing key, and --check is the gate.
_SETTINGS = (
    f"core.hooksPath={os.devnull}", "commit.gpgSign=false", "merge.verifySignatures=false", "log.showSignature=false",
    "core.fsmonitor=false", "rerere.enabled=false", "gc.auto=0", "maintenance.auto=false", "core.quotePath=false",
    "submodule.recurse=false", "color.ui=false", "core.splitIndex=false", "core.untrackedCache=false",
    "core.ignoreStat=false", "index.sparse=false", "core.fsyncMethod=batch", "diff.relative=false",
)  # fmt: skip
_DURABLE = "core.fsync=committed,reference"  # a merge must not be lost in a power cut that its report survives
_IDENTITY = ("user.name=Longpole", "user.email=longpole@localhost")
# These would point git in a worktree back at the user's checkout.
_REDIRECTS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_OLDEST = (2, 38)  # the first that merges without a checkout
NETWORK_SECONDS = 600
GITLINK = "160000"  # the mode of a submodule
FETCH_NOTHING_ELSE = ("--no-tags", "--no-prune", "--no-write-fetch-head", "--no-recurse-submodules")
PLAIN_DIFF = ("--no-ext-diff", "--no-textconv", "--no-color", "--src-prefix=a/", "--dst-prefix=b/")
_FILES_NAMED = 20


class GitError(Exception):
    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


class MergeConflict(Exception):
    """Its text names the files."""

    def __init__(self, files: list[str]) -> None:
        super().__init__(", ".join(files[:_FILES_NAMED]) or "the names of files")


class Change(NamedTuple):
    """A file that differs between two trees. `old` and `new` are its mode and object, as in `100644 e69de29...`."""

    path: str
    status: str  # A if it was added, D if it was deleted
    old: str
    new: str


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

    def changes(self, old: str, new: str) -> list[Change]:
        fields = self.names("diff-tree", "-r", "--no-renames", "--ignore-submodules=none", old, new)
        entries = zip((each[1:].split() for each in fields[::2]), fields[1::2], strict=True)
        return [Change(path, status, f"{m} {a}", f"{n} {b}") for (m, n, a, b, status), path in entries]

    def changed(self, old: str, new: str) -> list[str]:
        return [change.path for change in self.changes(old, new)]

    def patch(self, old: str, new: str, *options: str) -> str:
        return self("diff", *PLAIN_DIFF, *options, old, new, "--")

    def edited(self, tree: str, entries: Mapping[str, str]) -> str:
        """The tree with these paths set to these modes and objects. The mode 000000 deletes a path."""
        if not entries:
            return tree
        with TemporaryDirectory() as folder:
            git = self.using("core.sparseCheckout=false", GIT_INDEX_FILE=f"{folder}/index")
            git("read-tree", tree)
            git("update-index", "-z", "--index-info", stdin="".join(f"{e}\t{path}\0" for path, e in entries.items()))
            return git("write-tree")

    def merge(self, ours: str, theirs: str) -> tuple[str, list[str]]:
        """The merged tree, and the files that conflict. Text files have markers there."""
        try:
            return self.names("merge-tree", "--write-tree", "--allow-unrelated-histories", ours, theirs)[0], []
        except GitError as error:
            if not error.output:
                raise
            tree, *entries = error.output.partition("\0\0")[0].split("\0")  # messages follow the empty field
            return tree, list(dict.fromkeys(each.partition("\t")[2] for each in entries if each)) or ["."]

    def apply(self, onto: str, old: str, new: str) -> tuple[str, list[str]]:
        """As `merge`, for the change from the commit `old` to `new`. How the three are related does not matter."""
        if onto == old:
            return f"{new}^{{tree}}", []
        ours, theirs = (self.new_commit(f"{each}^{{tree}}", [old], each) for each in (onto, new))
        return self.merge(ours, theirs)

    def applied(self, onto: str, old: str, new: str) -> str:
        """The tree that `apply` gives. Raises MergeConflict."""
        tree, conflicts = self.apply(onto, old, new)
        if conflicts:
            raise MergeConflict(conflicts)
        return tree

    def has_changes_of(self, tip: str, commit: str) -> bool:
        """Whether merging the commit would add nothing, as after a merge, a squash or a rebase."""
        return self.contains(tip, commit) or self.merge(tip, commit) == (self("rev-parse", f"{tip}^{{tree}}"), [])

    def commit(self, name: str) -> str | None:
        return self.maybe("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")

    def contains(self, tip: str, commit: str) -> bool:
        return tip == commit or self.maybe("merge-base", "--is-ancestor", commit, tip) is not None

    def refs(self, *patterns: str) -> dict[str, str]:
        """Each ref's object, by the ref's full name."""
        lines = self("for-each-ref", "--format=%(refname) %(objectname)", *patterns).split("\n")
        return dict(line.split(" ") for line in lines if line)

    def new_commit(self, tree: str, parents: Iterable[str], message: str) -> str:
        options = (word for each in parents for word in ("-p", each))
        return self("commit-tree", tree, *options, stdin=message.replace("\0", "") + "\n")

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
    own: Path  # the same, unless the checkout is a linked worktree
    prefix: str  # the subfolder that the user is in

    @property
    def top(self) -> Path:
        return self.git.cwd

    def lock(self, name: str) -> FileLock:
        """Shared by every thread and process that works on this clone."""
        return FileLock(self.common / f"longpole-{name}.flock")

    def reading(self, folder: Path, index: Path) -> Git:
        """Git on the files of any folder, with the clone's settings and an index of the caller's."""
        variables = {"GIT_DIR": str(self.own), "GIT_WORK_TREE": str(folder), "GIT_INDEX_FILE": str(index)}
        return replace(self.git, cwd=folder).using(GIT_LITERAL_PATHSPECS="1", **variables)

    def require_merging(self) -> None:
        if tuple(map(int, re.findall(r"\d+", version := self.git("version"))[:2])) < _OLDEST:
            raise Halt(f"Worktrees need git {_OLDEST[0]}.{_OLDEST[1]} or later, and this is {version}.")
        if self.git.commit("HEAD") is None:
            raise Halt("This repository has no commit to branch from. Make one: git commit --allow-empty -m Start")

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
    except (GitError, OSError):
        return None


def find(folder: Path, env: Mapping[str, str] = os.environ) -> Clone:
    git = git_in(folder, env)
    try:
        asked = ("--show-toplevel", "--git-common-dir", "--absolute-git-dir", "--show-prefix")
        top, common, own, prefix = git("rev-parse", *asked).split("\n")
    except (GitError, OSError) as error:
        raise Halt(f"This needs git, and must be run inside a repository ({error}).") from None
    known = git.maybe("var", "GIT_AUTHOR_IDENT") and git.maybe("var", "GIT_COMMITTER_IDENT")
    git = replace(git, cwd=Path(top)).using(_DURABLE, *(() if known else _IDENTITY))
    return Clone(git, (folder / common).resolve(), Path(own), prefix)
