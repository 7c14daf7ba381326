"""One attempt from start to outcome, in place or in a worktree."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import IO, Any, Literal

from longpole.cli.client import Refused, Unreachable
from longpole.core.wording import clip
from longpole.work import leases, places
from longpole.work.attempt import handover
from longpole.work.attempt.steps import Failed, Steps
from longpole.work.git import merging, worktrees
from longpole.work.git.clone import GitError
from longpole.work.git.merging import Branch, Conflict
from longpole.work.git.worktrees import Worktree
from longpole.work.leases import Attempt, Stopped
from longpole.work.options import Halt
from longpole.work.service import Service

NO_CHANGE = "It changed nothing."
_CONFLICT = "Merge conflict"
_ERROR_CHARACTERS = 20_000  # git can list files without end
_MERGED = "merged.json"  # the result, for the run that has to report it after a crash


@dataclass(frozen=True, slots=True)
class Site:
    """What the attempts of a run share. `branch` is None in place."""

    service: Service
    env: Mapping[str, str]
    to_guard: IO[bytes]
    folder: Path
    cwd: Path  # with worktrees, the folder that holds them
    branch: Branch | None

    def attempt_folder(self, job: handover.Job) -> Path:
        return places.attempt_folder(self.folder, job["id"], job["attempt"])


Context = Site


@dataclass(frozen=True, slots=True)
class Ended:
    attempt: Attempt
    status: Literal["succeeded", "failed", "released"]
    error: str | None = None
    quick: bool = False
    halts: bool = False
    retry_after: float | None = None
    at: float = field(default_factory=time.monotonic)

    def outcome(self) -> dict[str, Any]:
        attempt = self.attempt
        fields = {
            "output": attempt.result.get("output") if self.status == "succeeded" else None,
            "tokens": attempt.result.get("tokens"),
            "error": self._last_error(),
            "retry_after_seconds": self.retry_after,
        }
        given = {name: value for name, value in fields.items() if value is not None}
        return {"lease": attempt.job["lease"], "status": self.status, **given}

    def _last_error(self) -> str | None:
        # What stopped a run says nothing about the task, and would hide the last error that does.
        if self.halts or not self.error:
            return None
        cause, newline, output = self.error.partition("\n")
        kept = f" {self.attempt.kept} The next attempt starts without it." if self.attempt.kept else ""
        return (cause + kept + newline + output).encode(errors="replace").decode()[:_ERROR_CHARACTERS]


def run(site: Site, attempt: Attempt) -> Ended:
    try:
        env = {**site.env, **handover.write(attempt.job, attempt.folder)}
        if site.branch:
            return _in_worktree(site, site.branch, attempt, env)
        steps = Steps(site.service.options, attempt, site.cwd, env, site.to_guard)
        steps.agent()
        steps.check()
    except Failed as failure:
        return Ended(attempt, "failed", str(failure), quick=failure.quick)
    except (Stopped, Unreachable):
        attempt.notes.insert(0, f"Stopped: {attempt.why_stopped}.")
        return Ended(attempt, "released")
    except (Halt, GitError, Refused, OSError) as error:
        return Ended(attempt, "released", str(error), halts=True)
    return Ended(attempt, "succeeded")


def _in_worktree(site: Site, branch: Branch, attempt: Attempt, env: Mapping[str, str]) -> Ended:
    if _merged_before(site, branch, attempt):
        return Ended(attempt, "succeeded")
    job, tree, base = attempt.job, Worktree(branch.clone, site.cwd / attempt.folder.name), branch.tip()
    steps = Steps(site.service.options, attempt, tree.path / branch.clone.prefix, env, site.to_guard)
    subject = clip(": ".join(filter(None, [job["id"], job["title"]])), 200)
    try:
        worktrees.add(tree, base)
        steps.setup()
        worktrees.begin(tree)
        steps.agent()
        try:
            worktrees.save(tree, subject)
        except GitError as error:
            raise Failed(f"The work could not be committed. {error}") from None
        if tree.git("diff-tree", "--name-only", base, tree.ref):
            _land(site, branch, tree, steps, subject)
        else:
            attempt.notes.append(NO_CHANGE)
            steps.check()
    except Conflict as conflict:
        return _after_conflict(site, branch, attempt, str(conflict))
    finally:
        attempt.step = "tidying up"
        attempt.kept = worktrees.close(tree, branch.ref, subject)
    return Ended(attempt, "succeeded")


def _land(site: Site, branch: Branch, tree: Worktree, steps: Steps, subject: str) -> None:
    attempt = steps.attempt
    attempt.step, attempt.last_line = "waiting to merge", ""
    with merging.turn(branch, attempt):
        if _merged_before(site, branch, attempt):  # by a run that was frozen past its lease
            return
        tip = branch.tip()
        try:
            merged = merging.merge(branch, tree, tip, attempt, subject)
        except GitError as error:
            raise Failed(f"The work could not be merged. {error}") from None
        steps.cwd.mkdir(parents=True, exist_ok=True)
        steps.check()
        attempt.step = "merging"
        if in_use := branch.in_use():
            site.service.say(f"Waiting to merge: {in_use}")
            while not attempt.stopped.wait(0.5) and branch.in_use():
                pass
        attempt.proceed()
        (attempt.folder / _MERGED).write_text(json.dumps(attempt.result))
        leases.confirm(site.service, attempt)
        try:
            branch.clone.git("update-ref", "-m", f"longpole: merge {attempt.folder.name}", branch.ref, merged, tip)
        except GitError:
            if branch.tip() == tip:
                raise
            raise Conflict("a branch that someone moved during the check") from None


def _merged_before(site: Site, branch: Branch, attempt: Attempt) -> bool:
    """Whether the task's work is on the branch though the service never heard of it."""
    task = attempt.job["id"]
    if attempt.job["attempt"] == 1 or not (merge := merging.last_merge(branch, task)):
        return False
    number, folder = merge
    history = site.service.attempts(attempt.stopped, task)
    if any(each["attempt"] >= number and each["status"] in ("succeeded", "done_elsewhere") for each in history):
        return False  # it was accepted, and then reopened
    with suppress(FileNotFoundError):
        attempt.result = json.loads((site.folder / folder.name / _MERGED).read_text())
    attempt.notes.append(f"Attempt {number} was merged but never reported. Its work stands, and is not applied twice.")
    return True


def _after_conflict(site: Site, branch: Branch, attempt: Attempt, where: str) -> Ended:
    # Counted from the service's record, so the bound holds across runs.
    earlier = site.service.attempts(attempt.stopped, attempt.job["id"])[1:]
    since_last_try = takewhile(lambda each: each["status"] not in ("failed", "succeeded"), earlier)
    conflicts = sum((each["error"] or "").startswith(_CONFLICT) for each in since_last_try)
    again = conflicts < site.service.options.conflict_retries
    error = f"{_CONFLICT} in {where}: other work reached {branch.name} first."
    return Ended(attempt, "released" if again else "failed", error)
