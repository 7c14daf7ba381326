"""Fills a folder with the files of one commit, as the user's checkout would have them.

A worktree here is a repository of its own that borrows the clone's objects and settings. Git's linked worktrees share
one stash and one set of branches, through which agents would get each other's work or move the plan's branch.
"""

import json
import shutil
from contextlib import suppress
from pathlib import Path

from longpole.work.git.clone import NETWORK_SECONDS, Clone, Git, GitError

REFS = ("refs/heads", "refs/tags", "refs/remotes")
_INCLUDES = ".worktreeinclude"
_GITLINK = "160000"


def check_out(clone: Clone, path: Path, commit: str, branch: str | None = None) -> Git:
    git = _borrow(clone.git, path)
    git("checkout", "--quiet", "--force", *(("-B", branch) if branch else ("--detach",)), commit)
    return git


def catch_up(git: Git, tip: str, message: str) -> list[str]:
    """Merge `tip`. On a conflict the merge stays under way, and this returns the files."""
    try:
        git("merge", "--ff", "--no-edit", "--no-log", "--no-autostash", "--no-stat", "-m", message, tip)
    except GitError:
        if not (files := unmerged(git)):
            raise
        return files
    return []


def unmerged(git: Git) -> list[str]:
    return sorted({entry.partition("\t")[2] for entry in git.names("ls-files", "--unmerged")})


def furnish(clone: Clone, git: Git) -> None:
    """Add what a checkout alone leaves out: submodules, and the files that .worktreeinclude lists."""
    _fill_submodules(clone.git, git)
    if (clone.top / _INCLUDES).is_file():
        for name in clone.git.names("ls-files", "--others", "--ignored", f"--exclude-from={_INCLUDES}"):
            copy_file(clone.top / name, git.cwd / name)
    (git.cwd / clone.prefix).mkdir(parents=True, exist_ok=True)


def copy_file(source: Path, target: Path) -> None:
    """Replaces nothing, and leaves out what is not a plain file or a link."""
    if (source.is_file() or source.is_symlink()) and not (target.exists() or target.is_symlink()):
        with suppress(FileExistsError, NotADirectoryError):  # a file has the name of one of its folders
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, target, follow_symlinks=False)


def submodules(git: Git) -> dict[str, str]:
    """The commit of each gitlink in the index, by its path."""
    entries = (entry.partition("\t") for entry in git.names("ls-files", "--stage") if entry.startswith(_GITLINK))
    return {path: fields.split()[1] for fields, _, path in entries}


def _borrow(source: Git, path: Path) -> Git:
    """A new repository at `path` that sees the objects, refs, settings and hooks of `source`."""
    asked = ("--path-format=absolute", "--git-common-dir", "--git-dir", "--show-object-format")
    *folders, hashes = source("rev-parse", *asked).split("\n")
    (common, own), new = map(Path, folders), path / ".git"
    path.mkdir(parents=True, exist_ok=True)
    git = source.at(path)
    git.using(GIT_DEFAULT_REF_FORMAT="files")("init", "--quiet", "--template=", f"--object-format={hashes}")
    (new / "objects/info/alternates").write_bytes(bytes(common / "objects") + b"\n")
    refs = source("for-each-ref", "--format=%(objectname) %(refname)", *REFS)
    _write(new / "packed-refs", refs and refs + "\n")
    (new / "hooks").symlink_to(common / "hooks")
    (new / "info").mkdir()
    for name in ("shallow", "info/attributes"):
        copy_file((common / name).resolve(), new / name)
    copy_file((own / "info/sparse-checkout").resolve(), new / "info/sparse-checkout")
    excluded = (common / "info/exclude").read_bytes() if (common / "info/exclude").is_file() else b""
    # A new project has no .gitignore yet, and bytecode from two agents' test runs would conflict.
    (new / "info/exclude").write_bytes(excluded + b"\n__pycache__/\n")
    settings = [("lfs", "storage", common / "lfs"), ("include", "path", common / "config")]
    settings.append(("include", "path", own / "config.worktree"))
    lines = [f"[{section}]\n{name} = {_quoted(str(value))}\n" for section, name, value in settings]
    # An identity may be set only for repositories in some folder, and this one is elsewhere.
    for entry in (source.maybe("config", "-z", "--get-regexp", r"^user\.\w+$") or "").split("\0"):
        name, _, value = entry.removeprefix("user.").partition("\n")
        lines += [f"[user]\n{name} = {_quoted(value)}\n"] if value else []
    _write(new / "config", "".join(lines) + (new / "config").read_text())
    return git


def _quoted(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)


def _write(file: Path, text: str) -> None:
    file.write_bytes(text.encode(errors="surrogateescape"))


def _fill_submodules(source: Git, git: Git) -> None:
    if not (git.cwd / ".gitmodules").exists():
        return
    for path, commit in submodules(git).items():
        if not (git.cwd / path).is_dir():  # outside a sparse checkout
            continue
        if not (source.cwd / path / ".git").exists():
            # The user has not fetched it, perhaps because they cannot. Then it stays empty, as theirs is.
            update = ("submodule", "update", "--init", "--recursive", "--", path)
            git.using(GIT_LITERAL_PATHSPECS="1").maybe(*update, timeout=NETWORK_SECONDS)
            continue
        theirs = source.at(source.cwd / path)
        ours = _borrow(theirs, git.cwd / path)
        for wanted in ((), (commit,)):
            if not ours.commit(commit):
                ours.maybe("fetch", "origin", *wanted, timeout=NETWORK_SECONDS)
        if ours.maybe("checkout", "--quiet", "--force", "--detach", commit) is None:
            raise GitError(f"The submodule {path} needs the commit {commit}, which neither it nor its origin has.")
        _fill_submodules(theirs, ours)
