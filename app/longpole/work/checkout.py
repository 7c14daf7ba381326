"""The checkout that a run works in when it has no worktrees: what attempts change there, and what it lacks."""

from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from threading import Event
from typing import Any

from longpole.core.wording import listing
from longpole.work.git import clone, history, loose_files
from longpole.work.git.clone import Git
from longpole.work.options import Halt
from longpole.work.places import Places
from longpole.work.service import Service

_FILES_TOLD = 20
_ASSUME = "If the work is here after all, add --assume-merged."


@dataclass(frozen=True, slots=True)
class Fingerprint:
    """It differs once a file that git does not ignore has been written, or a commit made."""

    head: str | None
    uncommitted: dict[str, int | None]  # each file's time
    empty_folders: list[str]


@dataclass(frozen=True, slots=True)
class Checkout:
    top: Path
    service: Service
    present: set[str] = field(default_factory=set)  # tasks whose work is known to be here

    @property
    def git(self) -> Git:
        return clone.git_in(self.top).using(GIT_OPTIONAL_LOCKS="0")

    def fingerprint(self, *, with_folders: bool) -> Fingerprint:
        git = self.git
        entries = git.names("status", "--porcelain", "--untracked-files=all", "--no-renames")
        times = loose_files.times(self.top, (entry[3:] for entry in entries))
        return Fingerprint(git.commit("HEAD"), times, loose_files.empty_folders(git) if with_folders else [])

    def changes(self, before: Fingerprint, after: Fingerprint) -> dict[str, Any] | None:
        """Evidence by which another run can tell whether a commit has an attempt's work."""
        files = {name for name, _ in after.uncommitted.items() - before.uncommitted.items()}
        if before.head and after.head:
            files.update(self.git.changed(before.head, after.head))
        if after == before:  # it let an earlier attempt's work stand
            files = set(after.uncommitted)
        told = sorted(name for name in files if "__pycache__/" not in name)[:_FILES_TOLD]
        return {"checkout": history.address(self.top), "after": before.head, "files": told} if told else None

    def require_others_work(self, stopped: Event) -> None:
        """Raises Halt if a task succeeded in another run, and its code is not here."""
        service = self.service
        if service.options.assume_merged or (plan := service.plan(stopped))["counts"]["succeeded"] <= len(self.present):
            return
        succeeded = service.tasks(stopped, status="succeeded", page_size=1000)
        new = [task["id"] for task in succeeded if task["attempts_total"] and task["id"] not in self.present]
        view = cache(partial(service.task, stopped))
        if merged := history.lacking(self.top, plan, new, view):
            raise Halt(
                f"This checkout lacks the work of {listing(list(merged))}, which is on {Places.of(plan).branch}. "
                f"Merge that branch, or go on with it by --worktrees. {_ASSUME}"
            )
        for task in new:
            work = history.evidence(attempts[-1]).get("in_place") if (attempts := view(task)["attempts"]) else None
            if work and work["checkout"] != history.address(self.top) and not history.holds(self.git, "HEAD", work):
                raise Halt(
                    f"This checkout lacks the work of {task}, which was done in {work['checkout']}. Commit it there "
                    f"and pull it. To share a plan between clones, give every run `--remote origin`. {_ASSUME}"
                )
        self.present.update(task["id"] for task in succeeded)
