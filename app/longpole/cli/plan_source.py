"""A plan as it lies on disk: a file with those that its tool keeps beside it, or a folder of tasks."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from longpole.cli import disk
from longpole.core.problems import Problem
from longpole.core.wording import printable
from longpole.formats import reading

# Where, from the plan file's folder, its tool keeps files that belong to it.
_BESIDE = {
    "tasks.json": ("../reports/task-complexity-report*.json", "../scripts/task-complexity-report*.json"),
    "epic*.md": (
        "sprint-status.yaml",
        "sprint-artifacts/sprint-status.yaml",
        "../implementation-artifacts/sprint-status.yaml",
    ),
}
_BACKLOG_CONFIGS = ("../config.yml", "../config.yaml", "../../backlog.config.yml")
_FOUND_NAMES = re.compile(
    r"(?:^|/)(?:tasks\.json|todo\.md|roadmap\.md|plan\.ya?ml|prd\.json|epics\.md|triadev-handoff\.json"
    r"|(?:[^/]*[._-])?(?:plan|tasks)\.md|[^/]*\.plan\.(?:ya?ml|json)|plans/[^/]*\.md"
    r"|(?:jira|linear|backlog|tasks)[^/]*\.csv|\.beads/issues\.jsonl|\.?backlog/tasks|\.claude/tasks/[^/]*)$",
    re.I,
)
_NOT_SEARCHED = {".git", "node_modules", "site-packages", "vendor", "archive", "templates", "__pycache__", "worktrees"}
_LOCK_WAIT_SECONDS, _LOCK_STALE_SECONDS = 3, 10  # as in Task Master
_EXPORT_SECONDS = 60  # an export itself touches the database


@dataclass(frozen=True, slots=True)
class PlanSource:
    path: Path
    name: str  # what the service is told
    paths: dict[str, Path]  # by the name that each file is sent under
    contents: dict[str, bytes]

    def body(self, changed: Mapping[str, bytes] | None = None) -> bytes:
        with disk.about(self.path):
            return reading.pack({**self.contents, **(changed or {})})

    def hints(self) -> dict[str, Any]:
        """What the reader needs to know beside the content."""
        return {"name": self.name, "user": None if self.path.suffix == ".md" else _beads_user(self.path.parent)}

    def write(self, changed: Mapping[str, bytes], *, locked: bool) -> None:
        for name, new in changed.items():
            with disk.about(self.paths[name]), _task_master_lock(self.paths[name]) if locked else nullcontext():
                disk.replace(self.paths[name], self.contents[name], new)

    def is_stale_export(self) -> bool:
        """Whether this is a Beads export that is older than the Dolt database beside it."""
        if self.path.suffix != ".jsonl" or not self.path.is_file():
            return False
        stored = (file for name in ("dolt", "embeddeddolt") for file in self.path.parent.glob(f"{name}/**/noms/*"))
        with suppress(FileNotFoundError):  # the database replaces its files as it works
            return any(file.stat().st_mtime > self.path.stat().st_mtime + _EXPORT_SECONDS for file in stored)
        return True


def read(path: Path, root: Path | None) -> PlanSource:
    """`root` is the repository that holds it. Raises OSError or a Problem."""
    path = next((path / name for name in ("tasks.md", "tasks") if (path / name).exists()), path)
    if path.is_dir():
        # Backlog.md moves finished tasks to `completed`.
        folders = [path, path.parent / "completed"] if path.name == "tasks" else [path]
        found = sorted((file for folder in folders for file in folder.glob("*")), key=_by_number)
        found = [file for file in found if file.suffix in (".md", ".json") and file.is_file()]
        if not found:
            raise Problem("invalid_file", "This folder holds no Markdown or JSON files. Name a plan file.")
    else:
        patterns = (pattern for name, patterns in _BESIDE.items() if path.match(name) for pattern in patterns)
        found = [path, *(file for pattern in patterns for file in sorted(path.parent.glob(pattern)))]

    if found[0].suffix == ".md" and (folder := path if path.is_dir() else path.parent).name == "tasks":
        found += [file for name in _BACKLOG_CONFIGS if (file := folder / name).is_file()][:1]

    def named(file: Path) -> str:
        name = os.path.relpath(file.parent.resolve() / file.name, root or path.parent.resolve())
        return name.encode(errors="replace").decode() if path.is_file() or path.is_dir() else ""  # a pipe has none

    paths = {named(file): file for file in found}
    name = named(found[0] if len(found) == 1 else path)
    return PlanSource(path, name, paths, {name: disk.contents(file) for name, file in paths.items()})


def find(root: Path) -> Iterator[Path]:
    """The files and folders that have a name which some planning tool gives its plans."""
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(set(folders) - _NOT_SEARCHED)
        for name in sorted(names) + folders:
            if _FOUND_NAMES.search((path := Path(folder, name)).as_posix()):
                yield path


def _beads_user(folder: Path) -> str | None:
    """The name under which `bd` would claim an issue here."""
    from longpole.work.git import GitError, git_in

    name = os.environ.get("BEADS_ACTOR") or os.environ.get("BD_ACTOR")
    with suppress(GitError, OSError):
        name = name or git_in(folder)("config", "user.name")
    return printable(name or os.environ.get("USER", ""))[:200] or None


def _by_number(file: Path) -> list[str | int]:
    return [int(part) if n % 2 else part for n, part in enumerate(re.split("([0-9]+)", file.name))]


@contextmanager
def _task_master_lock(file: Path) -> Iterator[None]:
    """Task Master locks with a file in some commands and a folder in others. Both kinds respect a folder."""
    lock, deadline = file.with_name(f"{file.name}.lock"), time.monotonic() + _LOCK_WAIT_SECONDS
    while True:
        with suppress(FileExistsError):
            lock.mkdir()
            break
        with suppress(FileNotFoundError):
            if time.time() - lock.stat().st_mtime > _LOCK_STALE_SECONDS:
                (lock.rmdir if lock.is_dir() else lock.unlink)()
        if time.monotonic() > deadline:
            raise Problem("wrong_state", f"Task Master holds {lock.name}, so nothing was written. Try again shortly.")
        time.sleep(0.05)
    try:
        yield
    finally:
        with suppress(FileNotFoundError):
            lock.rmdir()
