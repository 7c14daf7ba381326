"""The files in a worktree that no commit holds, and whether they have been written since some moment."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from longpole.work.git import worktrees
from longpole.work.git.clone import Git

# Folders with one of these names, or with one of these files in them, can be made again and are often huge.
_REBUILDABLE, _REBUILDABLE_SIGNS = {"node_modules", "__pycache__"}, {"CACHEDIR.TAG", "pyvenv.cfg"}


def untracked(git: Git) -> list[str]:
    """Ignored or not, here and in submodules, but for those that can be made again."""
    tracked = set(git.names("ls-files"))
    for path in worktrees.submodules(git) if (git.cwd / ".gitmodules").exists() else ():
        if (git.cwd / path / ".git").exists():
            tracked |= {f"{path}/{name}" for name in git.at(git.cwd / path).names("ls-files", "--recurse-submodules")}
    return [name for name in under(git.cwd) if name not in tracked]


def empty_folders(git: Git) -> list[str]:
    """Those that git neither tracks nor ignores. Hidden ones are left out, since tools make them unasked."""
    tops = [name for name in git.names("ls-files", "--others", "--exclude-standard", "--directory") if name[-1] == "/"]
    found = (Path(folder) for top in tops for folder, folders, files in os.walk(git.cwd / top) if not folders + files)
    names = (folder.relative_to(git.cwd) for folder in found)
    return sorted(str(name) for name in names if not any(part.startswith(".") for part in name.parts))


def under(top: Path, prefix: str = "") -> Iterator[str]:
    """Every file and link, but for those that can be made again."""
    try:
        entries = list(os.scandir(top))
    except OSError:
        return
    if prefix and any(entry.name in _REBUILDABLE_SIGNS for entry in entries):
        return
    for entry in entries:
        if entry.name == ".git" or entry.name in _REBUILDABLE:
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from under(Path(entry.path), f"{prefix}{entry.name}/")
        elif entry.is_file() or entry.is_symlink():
            yield prefix + entry.name


def times(top: Path, names: Iterable[str]) -> dict[str, int | None]:
    return {name: (top / name).lstat().st_ctime_ns if os.path.lexists(top / name) else None for name in names}


def differing(top: Path, before: dict[str, int | None]) -> set[str]:
    return {name for name, time in times(top, before).items() if time != before[name]}


def in_submodule(git: Git, path: str) -> list[str]:
    """What a submodule has that its remotes lack: commits, and changed files with their times."""
    folder = git.cwd / path
    if not (folder / ".git").exists():
        return list(under(folder))
    module = git.at(folder)
    files = times(folder, module.names("ls-files", "--modified", "--others", "--exclude-standard"))
    found = [f"{name} {time}" for name, time in files.items()]
    found += module.names("diff-index", "--cached", "--name-only", "HEAD")
    found += module("rev-list", "--all", "--not", "--remotes").split()
    return found + [each for inner in worktrees.submodules(module) for each in in_submodule(module, inner)]
