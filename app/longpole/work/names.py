"""Names for a plan's folders and branches, from ids that may hold almost anything."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import platformdirs
from platformdirs.unix import Unix

from longpole.work.options import Halt

PLAN_BRANCHES, ATTEMPT_BRANCHES = "longpole", "longpole-attempts"
HIDDEN_REFS = "refs/longpole"  # these keep commits from `git gc`, and are not listed as branches
_NAME_BYTES = 100


def digest(*parts: str) -> str:
    return sha256("\n".join(parts).encode(errors="surrogateescape")).hexdigest()


def readable(name: str) -> str:
    plain = re.sub(r"\W+", "-", name).strip("-")
    return plain.encode()[:_NAME_BYTES].decode(errors="ignore") or "id"


def plan_name(plan: str) -> str:
    """The id itself wherever git and the file system allow it."""
    allowed = re.fullmatch(r"\w[\w-]*(\.[\w-]+)*", plan) and not plan.endswith(".lock")
    return plan if allowed and len(plan.encode()) <= _NAME_BYTES else f"{readable(plan)}-{digest(plan)[:8]}"


def require_no_twin(name: str, taken: Collection[str]) -> None:
    """For a file system that ignores case, where the plans `Shop` and `shop` would share a folder and a branch."""
    if name not in taken and (twin := next((each for each in taken if each.casefold() == name.casefold()), None)):
        raise Halt(
            f"This file system ignores case, so {name} would be mixed up with {twin}, which is another plan's. "
            "Import this plan again with another --id."
        )


def state() -> Path:
    """The folder that has a folder for each plan."""
    return (platformdirs.user_state_path("longpole") / "work").resolve()


def plan_folder(plan: str) -> Path:
    return state() / plan_name(plan)


@dataclass(frozen=True, slots=True)
class Names:
    """The folders and branches of one plan."""

    plan: str
    created_at: str  # tells the plan from an earlier one with its id

    @classmethod
    def of(cls, plan: Mapping[str, Any]) -> "Names":
        """From the service's view of a plan, as JSON or as the typed client gives it."""
        at = plan["created_at"]
        return cls(plan["id"], at.isoformat().replace("+00:00", "Z") if isinstance(at, datetime) else at)

    @property
    def folder(self) -> Path:
        return plan_folder(self.plan)

    @property
    def worktrees(self) -> Path:
        """The state folder of macOS has a space in its path, which breaks Makefiles, so this is the one of Linux."""
        return (Unix("longpole").user_state_path / "work" / plan_name(self.plan) / ".checkouts").resolve()

    @property
    def branch(self) -> str:
        return f"{PLAN_BRANCHES}/{plan_name(self.plan)}"

    @property
    def attempt_branches(self) -> str:
        """An attempt's branch is this, a slash, and the name of its folder."""
        return f"{ATTEMPT_BRANCHES}/{plan_name(self.plan)}"

    @property
    def attempt_refs(self) -> str:
        """For work that later work has replaced, and for agents' own commits. They last until `longpole clean`."""
        return f"{HIDDEN_REFS}/attempts/{plan_name(self.plan)}"

    def mark(self, task: str) -> str:
        """Stands for the task in commit messages and names. Ids that read alike get different marks."""
        return digest(self.plan, self.created_at, task)[:20]

    def require_own_folder(self) -> None:
        if self.folder.exists():
            require_no_twin(self.folder.name, os.listdir(state()))

    def create(self) -> None:
        self.require_own_folder()
        for folder in (state(), self.folder, self.worktrees):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def attempt_folder(self, task: str, attempt: int) -> Path:
        folder = self.folder / f"{readable(task)}-{attempt}-{self.mark(task)[:8]}"
        try:
            folder.mkdir(mode=0o700)
        except FileExistsError:  # the service was restored from a backup, and gives a number again
            return Path(mkdtemp(prefix=folder.name, dir=self.folder))
        return folder

    def attempt_of(self, name: str, task: str) -> int | None:
        """The attempt's number, if a folder or branch with this last name is the task's."""
        found = re.fullmatch(rf"{re.escape(readable(task))}-(\d+)-{self.mark(task)[:8]}\w*", name)
        return int(found[1]) if found else None
