"""The checkout that a run works in when it has no worktrees: what attempts change there, and what it lacks."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from threading import Event, Lock
from typing import Any

from longpole.core.wording import listing
from longpole.work import history, loose_files, worktree
from longpole.work.attempt import State
from longpole.work.git import Clone, Git, GitError
from longpole.work.names import Names
from longpole.work.options import Halt
from longpole.work.service import Service

_FILES_TOLD = 20
_LARGEST_BYTES = 10_000_000  # an untracked file beyond this is data, and too slow to read for every task
_ASSUME = "If the work is here after all, add --assume-merged."


@dataclass(frozen=True, slots=True)
class CheckoutState:
    """It differs once a file that git does not ignore has changed, or a commit has been made."""

    head: str | None
    tree: str
    left_out: dict[str, int | None]  # large files, installed packages and nested repositories, each with its time
    empty_folders: list[str]


@dataclass(frozen=True, slots=True)
class Checkout:
    clone: Clone
    service: Service
    index: Path
    unsettled: Path  # holds a commit of the files as they were before any work that has not succeeded
    present: set[str] = field(default_factory=set)  # tasks whose work is known to be here
    _lock: Lock = field(default_factory=Lock)

    @property
    def git(self) -> Git:
        return self.clone.git

    def snapshot(self, *, with_folders: bool = False) -> CheckoutState:
        """This writes objects to the repository, and changes no file, branch or index of the user's."""
        top, reader, left_out = self.clone.top, self.clone.reading(self.clone.top, self.index), set()

        def leave_out(name: str) -> bool:
            if folder := loose_files.rebuildable_above(top, name):
                left_out.add(folder)
            elif not os.access(top / name, os.R_OK) or os.lstat(top / name).st_size > _LARGEST_BYTES:
                left_out.add(name)
            return bool(folder) or name in left_out

        def take() -> tuple[str, list[str]]:
            loose_files.copy(self.clone.own / "index", self.index)
            return worktree.snapshot(reader, leave_out)

        with self._lock:
            try:
                tree, nested = take()
            except GitError:  # `git gc` may have taken objects that only our index knew
                self.index.unlink(missing_ok=True)
                tree, nested = take()
            folders = loose_files.empty_folders(reader) if with_folders else []
        return CheckoutState(self.git.commit("HEAD"), tree, loose_files.times(top, [*left_out, *nested]), folders)

    def commit(self, snapshot: CheckoutState, parent: str | None = None) -> str:
        return self.git.new_commit(snapshot.tree, filter(None, [parent or snapshot.head]), "The files in place")

    def begin(self, snapshot: CheckoutState, earlier: str | None) -> tuple[str, str]:
        """The commit that an attempt's work is measured against, and one of the files that it is given.

        What attempts that did not succeed have changed is still here, and nobody has accepted it. So this attempt
        answers for that too. `earlier` is what the task's last attempt was measured against.
        """
        with self._lock:
            since = self.unsettled.read_text() if self.unsettled.exists() else None
            base = next(filter(self.git.commit, filter(None, [earlier, since])), None)
            start = self.commit(snapshot, base)
            self.unsettled.write_text(base or start)
        return base or start, start

    def settle(self, task: str) -> None:
        """The task has succeeded, on the files as they are."""
        with self._lock:
            self.present.add(task)
            self.unsettled.unlink(missing_ok=True)

    def in_review(self, tasks: Iterable[str], stopped: Event) -> list[str]:
        """Those of these tasks whose work is in these files, and waits for review."""
        views = (self.service.task(stopped, task) for task in tasks)
        work = {view["id"]: State.of(view["attempts"][-1]).in_place for view in views if view["review"]}
        return [task for task, each in work.items() if each and each["checkout"] == history.address(self.clone.top)]

    def lend(self, folder: Path) -> None:
        """Link a worktree to what no snapshot has, such as node_modules, so that the check runs there as here."""
        for name in (*loose_files.ignored(self.git), *self.snapshot().left_out):
            if not os.path.lexists(link := folder / name) and link.parent.is_dir() and link.name != "__pycache__":
                link.symlink_to(self.clone.top / name)

    def evidence(self, head: str | None, state: State) -> dict[str, Any] | None:
        """By this, another run can tell whether a commit after `head` has the attempt's work."""
        files = self.git.changed(state.base, state.work)[:_FILES_TOLD] if state.base and state.work else []
        return {"checkout": history.address(self.clone.top), "after": head, "files": files} if files else None

    def require_others_work(self, stopped: Event) -> None:
        """Raises Halt if a task succeeded in another run, and its code is not here."""
        service, top = self.service, self.clone.top
        if service.options.assume_merged or (plan := service.plan(stopped))["counts"]["succeeded"] <= len(self.present):
            return
        succeeded = service.tasks(stopped, status="succeeded", page_size=1000)
        new = [task["id"] for task in succeeded if task["attempts_total"] and task["id"] not in self.present]
        view = cache(partial(service.task, stopped))
        if merged := history.lacking(top, plan, new, view):
            raise Halt(
                f"This checkout lacks the work of {listing(list(merged))}, which is on {Names.of(plan).branch}. "
                f"Merge that branch, or go on with it by --worktrees. {_ASSUME}"
            )
        for task in new:
            work = State.of(attempts[-1]).in_place if (attempts := view(task)["attempts"]) else None
            if work and work["checkout"] != history.address(top) and not history.holds(self.git, "HEAD", work):
                raise Halt(
                    f"This checkout lacks the work of {task}, which was done in {work['checkout']}. Commit it there "
                    f"and pull it. To share a plan between clones, give every run `--remote origin`. {_ASSUME}"
                )
        self.present.update(task["id"] for task in succeeded)
