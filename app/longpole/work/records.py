"""What this machine remembers of each attempt: a folder with its log, and a small file about its work."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from longpole.work import places
from longpole.work.git import clone
from longpole.work.places import Places

_TASK, _FACTS = "task.json", "attempt.json"


class Settings(msgspec.Struct, frozen=True):
    """What it takes to check and merge work as its run would have."""

    cwd: str
    check: str | None
    setup: str | None
    timeout: float | None
    remote: str | None


class Facts(msgspec.Struct):
    settings: Settings | None = None  # None in place
    base: str | None = None  # the commit of the plan's branch that it started from
    commit: str | None = None  # its work
    worktree: str | None = None  # while the agent runs
    finished: bool = False  # the agent said that it was done, and all its work was committed
    cut_short: bool = False  # its agent had changed files when a limit or a stop ended it
    put_off: bool = False  # it succeeded though the check failed
    output: Any = None
    check_error: str | None = None  # one that the service was not told of


@dataclass(frozen=True, slots=True)
class Record:
    folder: Path

    @property
    def log(self) -> Path:
        return self.folder / "log"

    @property
    def ignored(self) -> Path:
        """The files that the agent made and git ignores."""
        return self.folder / "ignored"

    @property
    def uncommitted(self) -> Path:
        """The whole worktree, if it held work that no commit can."""
        return self.folder / "worktree"

    @property
    def beside(self) -> Path:
        """What the agent made in the folder above its worktree."""
        return self.folder / "beside"

    @property
    def kept_folders(self) -> list[Path]:
        """Those that hold work which git does not."""
        return [folder for folder in (self.ignored, self.uncommitted, self.beside) if folder.exists()]

    @property
    def job(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            return dict(json.loads((self.folder / _TASK).read_bytes()))
        return {}

    @property
    def facts(self) -> Facts:
        with suppress(OSError, ValueError):
            return msgspec.convert(json.loads((self.folder / _FACTS).read_bytes()), Facts)
        return Facts()

    @property
    def output(self) -> Any:
        with suppress(OSError, ValueError):
            return json.loads((self.folder / "merged.json").read_bytes()).get("output")  # as version 0.1 kept it
        return self.facts.output

    @property
    def branch(self) -> str | None:
        """Where its work is, unless that has been merged or deleted."""
        name, settings = f"{places.ATTEMPT_BRANCHES}/{self.folder.parent.name}/{self.folder.name}", self.facts.settings
        git = clone.git_in(Path(settings.cwd) if settings else Path.cwd())
        with suppress(FileNotFoundError):  # git is not installed
            return name if git.commit(f"refs/heads/{name}") else None
        return None

    def update(self, **fields: Any) -> None:
        draft = self.folder / f"{_FACTS}.new"
        draft.write_text(json.dumps(msgspec.to_builtins(self.facts) | msgspec.to_builtins(fields)))
        draft.rename(self.folder / _FACTS)


def of_task(plan: Mapping[str, Any] | Places, task: str) -> dict[int, Record]:
    """By attempt number, oldest first. `plan` may be the service's view of it."""
    where = plan if isinstance(plan, Places) else Places.of(plan)
    found = {}
    for folder in sorted(where.folder.glob(f"{places.readable(task)}-*")):
        if number := where.attempt_of(folder.name, task) or _unmarked(where, Record(folder), task):
            found[number] = Record(folder)
    return dict(sorted(found.items()))


def _unmarked(where: Places, record: Record, task: str) -> int | None:
    """Version 0.1 gave folders a random ending and no facts. Only their age ties them to a plan."""
    if (record.folder / _FACTS).exists() or (job := record.job).get("id") != task:
        return None
    since = datetime.fromisoformat(where.created_at).timestamp()
    return job["attempt"] if (record.folder / _TASK).stat().st_mtime >= since else None


def under(plan_folder: Path) -> Iterator[Record]:
    return (Record(folder) for folder in sorted(plan_folder.glob("[!.]*")) if folder.is_dir())


def newest_first(where: Places) -> Iterator[Record]:
    """The plan's attempts on this machine, by when each was last at work."""
    files = sorted(where.folder.glob(f"*/{_FACTS}"), key=lambda file: -file.stat().st_mtime_ns)
    found = (Record(file.parent) for file in files)
    return (record for record in found if where.attempt_of(record.folder.name, record.job.get("id", "")))
