"""Ignored files that matter: source code that a merge would leave out, and packages that a worktree lacks."""

from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from longpole.work.git.clone import Clone, Git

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


def source(clone: Clone, git: Git, names: Iterable[str]) -> list[str]:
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
