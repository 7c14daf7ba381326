"""A folder with the files of one commit, as the user's checkout would have them.

A worktree here is a repository of its own that borrows the clone's objects and settings. Git's linked worktrees share
one stash and one set of branches, through which agents would get each other's work or move the plan's branch.
"""

import json
import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from longpole.work import loose_files
from longpole.work.git import NETWORK_SECONDS, Clone, Git, GitError

INDEX = ".index"
_INCLUDES = ".worktreeinclude"


@dataclass(slots=True)
class Worktree:
    """Its parent folder is its own too, for files that must not be part of the work."""

    clone: Clone
    path: Path
    template: Path  # for its .git
    trash: Path
    ref: str  # keeps the commit that it is using from `git gc`
    holds: bool = False

    @property
    def cwd(self) -> Path:
        return self.path / self.clone.prefix

    @property
    def index(self) -> Path:
        return self.path.with_name(INDEX)

    @property
    def reader(self) -> Git:
        """Sees the files, and nothing that an agent did with git. The objects that it makes go to the clone."""
        return self.clone.reading(self.path, self.index)

    def hold(self, commit: str) -> str:
        self.clone.git("update-ref", self.ref, commit)
        self.holds = True
        return commit

    def fill(self, commit: str, branch: str | None = None) -> bool:
        """Replace the files with the commit's. Returns whether any others were added, from .worktreeinclude."""
        clone = self.clone
        discard(self.path, self.trash)
        shutil.copytree(self.template, self.path / ".git")
        git = _with_refs(clone.git, self.path)
        git("checkout", "--quiet", "--force", *(("-B", branch) if branch else ("--detach",)), commit)
        shutil.copy2(self.path / ".git/index", self.index)
        _fill_submodules(clone.git, git)
        self.cwd.mkdir(parents=True, exist_ok=True)
        if not (clone.top / _INCLUDES).is_file():
            return False
        for name in clone.git.names("ls-files", "--others", "--ignored", f"--exclude-from={_INCLUDES}"):
            loose_files.copy(clone.top / name, self.path / name)
        return True

    def copy_from_checkout(self, globs: Sequence[str]) -> bool:
        """Take the user's own version of these files, in the working folder and above. False if they have none."""
        top, here = self.clone.top, Path(self.clone.prefix)
        found = [file for folder in (here, *here.parents) for each in globs for file in (top / folder).glob(each)]
        for file in filter(Path.is_file, found):
            target = self.path / file.relative_to(top)
            same = target.is_file() and target.read_bytes() == file.read_bytes()
            if not same and target.parent.resolve().is_relative_to(self.path):  # a link must not lead it elsewhere
                target.unlink(missing_ok=True)
                loose_files.copy(file.resolve(), target)
        return bool(found)


def snapshot(reader: Git, leave_out: Callable[[str], bool] = lambda _: False) -> tuple[str, list[str]]:
    """A tree of the files that git does not ignore, and the nested repositories that it therefore lacks.

    `leave_out` is asked about each file that the index does not have yet.
    """
    reader("add", "--update", "--sparse")
    # A new project has no .gitignore yet, and bytecode from two agents' test runs would conflict.
    others = reader.names("ls-files", "--others", "--exclude-standard", "--exclude=__pycache__/")
    new = [name for name in others if not leave_out(name)]
    add(reader, [name for name in new if not name.endswith("/")])
    return reader("write-tree"), [name.rstrip("/") for name in new if name.endswith("/")]


def add(reader: Git, names: list[str]) -> None:
    if names:
        reader("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin="\0".join(names) + "\0")


def discard(folder: Path, trash: Path) -> None:
    """Its name is free at once, even if deleting is slow or fails."""
    with suppress(FileNotFoundError):
        remove(Path(shutil.move(folder, trash / os.urandom(8).hex())))


def remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # some tools make their folders read-only
        for parent, children, _ in os.walk(folder):
            for child in (Path(parent, name) for name in children):
                with suppress(OSError):
                    if not child.is_symlink():
                        child.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)


def borrow(source: Git, folder: Path) -> Path:
    """Make a .git in `folder` that sees the objects and settings of `source`, and has a copy of its hooks."""
    asked = ("--path-format=absolute", "--git-common-dir", "--git-dir", "--show-object-format")
    *folders, hashes = source("rev-parse", *asked).split("\n")
    (common, own), new = map(Path, folders), folder / ".git"
    folder.mkdir(parents=True, exist_ok=True)
    init = ("init", "--quiet", "--template=", f"--object-format={hashes}")
    source.at(folder).using(GIT_DEFAULT_REF_FORMAT="files")(*init)
    (new / "objects/info/alternates").write_bytes(bytes(common / "objects") + b"\n")
    (new / "info").mkdir()
    for name in ("shallow", "info/attributes"):
        loose_files.copy((common / name).resolve(), new / name)
    loose_files.copy((own / "info/sparse-checkout").resolve(), new / "info/sparse-checkout")
    excluded = (common / "info/exclude").read_bytes() if (common / "info/exclude").is_file() else b""
    (new / "info/exclude").write_bytes(excluded + b"\n__pycache__/\n")
    settings = [("lfs", "storage", str(common / "lfs")), ("include", "path", str(common / "config"))]
    settings.append(("include", "path", str(own / "config.worktree")))

    # Tools such as pre-commit write to the hooks folder, which therefore must not be the user's.
    hooks = Path(Git(source.cwd, source.env, ()).maybe("config", "--path", "core.hooksPath") or common / "hooks")
    if hooks.is_absolute() and hooks.is_dir():
        with suppress(shutil.Error):  # for a link that leads nowhere, after the rest is copied
            shutil.copytree(hooks, new / "hooks", ignore=shutil.ignore_patterns("*.sample"))
        settings += [("core", "hooksPath", ".git/hooks")] if hooks != common / "hooks" else []
    # An identity may be set only for repositories in some folder, and this one is elsewhere.
    for entry in (source.maybe("config", "-z", "--get-regexp", r"^user\.\w+$") or "").split("\0"):
        name, _, value = entry.removeprefix("user.").partition("\n")
        settings += [("user", name, value)] if value else []
    lines = (f"[{section}]\n{name} = {json.dumps(value, ensure_ascii=False)}\n" for section, name, value in settings)
    (new / "config").write_bytes(os.fsencode("".join(lines) + (new / "config").read_text()))
    return new


def _with_refs(source: Git, folder: Path) -> Git:
    refs = source("for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags", "refs/remotes")
    (folder / ".git/packed-refs").write_bytes(os.fsencode(refs and refs + "\n"))
    return source.at(folder)


def _fill_submodules(source: Git, git: Git) -> None:
    for path, commit in loose_files.submodules(git).items():
        if not (git.cwd / path).is_dir():  # outside a sparse checkout
            continue
        if not (source.cwd / path / ".git").exists():
            # The user has not fetched it, perhaps because they cannot. Then it stays empty, as theirs is.
            update = ("submodule", "update", "--init", "--recursive", "--", path)
            git.using(GIT_LITERAL_PATHSPECS="1").maybe(*update, timeout=NETWORK_SECONDS)
            continue
        theirs = source.at(source.cwd / path)
        ours = _with_refs(theirs, borrow(theirs, git.cwd / path).parent)
        for wanted in ((), (commit,)):
            if not ours.commit(commit):
                ours.maybe("fetch", "origin", *wanted, timeout=NETWORK_SECONDS)
        if ours.maybe("checkout", "--quiet", "--force", "--detach", commit) is None:
            raise GitError(f"The submodule {path} needs the commit {commit}, which neither it nor its origin has.")
        _fill_submodules(theirs, ours)
