"""The files that no commit holds: those that git ignores, empty folders, and changes inside submodules."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from longpole.work.git import GITLINK, Clone, Git

# Folders with one of these names, or with one of these files in them, can be made again and are often huge.
_REBUILDABLE, _REBUILDABLE_SIGNS = {"node_modules", "__pycache__"}, ("CACHEDIR.TAG", "pyvenv.cfg")
_SOURCE = frozenset(
    {
        ".bash", ".c", ".cc", ".cjs", ".cpp", ".cs", ".css", ".dart", ".ex", ".exs", ".go", ".h", ".hpp", ".java",
        ".js", ".jsx", ".kt", ".lua", ".mjs", ".php", ".pl", ".py", ".rb", ".rs", ".scala", ".scss", ".sh", ".sql",
        ".svelte", ".swift", ".ts", ".tsx", ".vue",
    }
)  # fmt: skip
_COMPILED = (".js", ".cjs", ".mjs", ".css", ".d.ts")
# Folders that are ignored on purpose, as are those whose names start with a dot or an underscore.
_OUTPUT = frozenset(
    {
        "bower_components", "build", "builds", "cache", "cmakefiles", "coverage", "deps", "dist", "gen", "generated",
        "htmlcov", "obj", "out", "output", "pods", "report", "scratch", "site", "static", "target", "temp", "tmp",
        "vendor",
    }
)  # fmt: skip


def ignored(git: Git) -> list[str]:
    """A folder that git ignores as a whole, or that can be made again, is one name."""
    # Git lists the inside of a folder that ignores itself, as .pytest_cache and many virtual environments do.
    listed = git.names("ls-files", "--others", "--ignored", "--exclude-standard", "--directory")
    return sorted({rebuildable_above(git.cwd, name) or name.rstrip("/") for name in listed})


def rebuildable_above(top: Path, name: str) -> str | None:
    """The outermost folder around this file that can be made again."""
    return next((str(each) for each in PurePosixPath(name).parents[-2::-1] if _can_be_made_again(top / each)), None)


def files(top: Path, names: Iterable[str]) -> Iterator[str]:
    """Each file and link at or under these names. A folder that can be made again is one name, ending in a slash."""
    for name in names:
        if (path := top / name).is_symlink() or path.is_file():
            yield name
        elif _can_be_made_again(path):
            yield f"{name}/"
        elif path.name != ".git":
            with suppress(OSError):
                yield from files(top, [os.path.normpath(f"{name}/{child}") for child in os.listdir(path)])


def _can_be_made_again(folder: Path) -> bool:
    return folder.name in _REBUILDABLE or any(os.path.exists(folder / sign) for sign in _REBUILDABLE_SIGNS)


def times(top: Path, names: Iterable[str]) -> dict[str, int | None]:
    return {name: (top / name).lstat().st_ctime_ns if os.path.lexists(top / name) else None for name in names}


def copy(source: Path, target: Path) -> None:
    """Replaces nothing, and leaves out what is not a plain file or a link."""
    if (source.is_file() or source.is_symlink()) and not os.path.lexists(target):
        with suppress(FileExistsError, NotADirectoryError):  # a file has the name of one of its folders
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, target, follow_symlinks=False)


def empty_folders(git: Git) -> list[str]:
    """Those that git neither tracks nor ignores. Hidden ones are left out, since tools make them unasked."""
    tops = [name for name in git.names("ls-files", "--others", "--exclude-standard", "--directory") if name[-1] == "/"]
    found = (Path(folder) for top in tops for folder, folders, files in os.walk(git.cwd / top) if not folders + files)
    names = (folder.relative_to(git.cwd) for folder in found)
    return sorted(str(name) for name in names if not any(part.startswith(".") for part in name.parts))


def submodules(git: Git) -> dict[str, str]:
    """The commit of each, by its path."""
    listed = git.names("ls-files", "--stage") if (git.cwd / ".gitmodules").exists() else []
    entries = (entry.partition("\t") for entry in listed if entry.startswith(GITLINK))
    return {path: fields.split()[1] for fields, _, path in entries}


def in_submodule(git: Git, folder: Path) -> list[str]:
    """What a submodule has that its remotes lack: commits, and changed files with their times."""
    if not (folder / ".git").exists():
        return list(files(folder, ["."]))
    module = git.at(folder)
    changed = times(folder, module.names("ls-files", "--modified", "--others", "--exclude-standard"))
    found = [f"{name} {time}" for name, time in changed.items()]
    found += module.names("diff-index", "--cached", "--name-only", "HEAD")
    found += module("rev-list", "--all", "--not", "--remotes").split()
    return found + [each for inner in submodules(module) for each in in_submodule(git, folder / inner)]


def replaced(clone: Clone, added: Iterable[str]) -> list[str]:
    """The ignored files of the user's checkout that merging these new paths would overwrite, as git does unasked."""
    in_the_way = set()
    for path in map(PurePosixPath, added):
        for name in (*reversed(path.parents[:-1]), path):
            if not os.path.lexists(found := clone.top / name):
                break
            if name == path or found.is_symlink() or not found.is_dir():
                in_the_way.add(str(name))
                break
    git = clone.git.using(GIT_LITERAL_PATHSPECS="1")
    return git.names("ls-files", "--others", "--ignored", "--exclude-standard", "--", *in_the_way) if in_the_way else []


def ignored_source(clone: Clone, git: Git, names: Iterable[str]) -> list[str]:
    """Those of a worktree's files that look handwritten, in a folder that a rule such as `lib/` ignores by accident.

    Build output must not fail an attempt, so a folder is passed over on any sign that it holds some.
    """
    files = [file for file in map(PurePosixPath, names) if file.suffix in _SOURCE and not _is_named_as_output(file)]
    if not (parents := {f"{parent}/" for file in files for parent in file.parents[:-1]}):
        return []
    ask = git.using(GIT_LITERAL_PATHSPECS="0")  # check-ignore refuses it
    ignored = set(
        (ask.maybe("check-ignore", "--no-index", "-z", "--stdin", stdin="\0".join(parents)) or "").split("\0")
    )
    by_folder: dict[PurePosixPath, list[PurePosixPath]] = {}
    for file in files:
        if folder := next((parent for parent in reversed(file.parents) if f"{parent}/" in ignored), None):
            by_folder.setdefault(folder, []).append(file)
    tracked = [PurePosixPath(name) for name in git.names("ls-files")] if by_folder else []
    stems = set(map(_stem, tracked))

    def holds_output(folder: PurePosixPath) -> bool:
        if any(file.suffix in _SOURCE and file.is_relative_to(folder) for file in tracked):
            return False
        compiled = any(file.name.endswith(_COMPILED) and _stem(file) in stems for file in by_folder[folder])
        return compiled or (clone.top / folder).exists()  # the user's own build made it too

    return sorted(str(file) for folder, inside in by_folder.items() if not holds_output(folder) for file in inside)


def _is_named_as_output(file: PurePosixPath) -> bool:
    return any(name[0] in "._" or not _OUTPUT.isdisjoint(name.lower().split("-")) for name in file.parent.parts)


def _stem(file: PurePosixPath) -> str:
    return file.name.partition(".")[0]


def missing_packages(clone: Clone, worktree: Path, check: str) -> list[str]:
    """The folders of packages that only the checkout has. A virtual environment counts if `check` names it."""
    folders = (clone.top / name for name in clone.git.names("ls-files", "--others", "--directory"))
    return [
        str(name)
        for folder in folders
        if folder.name == "node_modules" or (f"{folder.name}/" in check and (folder / "pyvenv.cfg").exists())
        if not (worktree / (name := folder.relative_to(clone.top))).exists()
    ]
