"""Opens the attempt folders and unsaved worktrees that 0.1.0 and 0.2.0 left."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from longpole.work import names as naming
from longpole.work.git import GITLINK, Clone, GitError
from longpole.work.names import Names


def state(folder: Path, stored: dict[str, Any]) -> dict[str, Any]:
    """The stored state of an attempt, under today's names."""
    branch = f"{naming.ATTEMPT_BRANCHES}/{folder.parent.name}/{folder.name}"
    if not stored:  # 0.1.0 kept only the output of merged work
        with suppress(OSError, ValueError):
            return {"output": json.loads((folder / "merged.json").read_bytes()).get("output")}
        return {"branch": branch}
    if settings := stored.get("settings"):
        return stored | {"checkout": settings["cwd"], "work": stored.get("commit"), "branch": branch}
    return stored


def number(names: Names, folder: Path, job: Mapping[str, Any], task: str) -> int | None:
    """0.1.0 gave an attempt's folder a random ending. Only its age ties it to a plan."""
    if (folder / "attempt.json").exists() or job.get("id") != task:
        return None
    since = datetime.fromisoformat(names.created_at).timestamp()
    return job["attempt"] if (folder / "task.json").stat().st_mtime >= since else None


def last_run(names: Names) -> dict[str, Any] | None:
    """0.2.0 kept a run's folder and options with each attempt."""
    for file in sorted(names.folder.glob("*/attempt.json"), key=lambda file: -file.stat().st_mtime_ns):
        if settings := json.loads(file.read_bytes()).get("settings"):
            return dict(settings)
    return None


def given(stored: dict[str, Any], worktree: Path) -> dict[str, Any]:
    """What a killed run noted about a worktree, under today's names."""
    if not isinstance(old := stored["start"], dict):
        return stored
    prepared = [
        name
        for name, time in old["prepared"].items()
        if (worktree / name).exists() and (worktree / name).lstat().st_ctime_ns == time
    ]
    return stored | {
        **{name: old[name] for name in ("subject", "base", "submodules")},
        **dict.fromkeys(("start", "commit"), old["base"]),
        "conflicts": [],
        "left_out": old["plan_files"] + prepared,
        "ignored": old["prepared"],
    }


def save_linked_worktrees(clone: Clone, names: Names) -> Iterator[str]:
    """0.1.0 used git's linked worktrees, and a killed run left some with uncommitted work. Yields where that is."""
    if not (runs := names.folder / ".worktrees").exists():
        return
    for path in (path for path in clone.worktrees() if path.parent.parent == runs):
        git, name = clone.git.at(path), f"{names.attempt_branches}/{path.name}"
        try:
            if (unsaved := path.with_name(f"{path.name}.unsaved")).exists():
                git("add", "--all")
                if f":000000 {GITLINK}" in git("diff-index", "--cached", "HEAD"):
                    raise GitError("It holds a nested git repository.")
                work = git.new_commit(git("write-tree"), ["HEAD"], "Save the work of an attempt that was cut short")
                git("update-ref", f"refs/heads/{name}", work)
                unsaved.unlink()
                yield f"Its work is on the branch {name}."
            clone.git("worktree", "remove", "--force", "--force", str(path))
        except GitError as error:
            yield f"Its work stays in {path}. {error}"
    for folder in (*runs.iterdir(), runs):
        with suppress(OSError):
            folder.rmdir()
