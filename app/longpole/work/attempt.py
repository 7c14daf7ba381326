"""An attempt at a task: its folder on this machine, the one record of its state, and how it ended."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from threading import Event
from typing import Any, Literal

import msgspec

from longpole.client import Lease, Stopped
from longpole.client.diffs import storable
from longpole.core import limits
from longpole.core.wording import clip
from longpole.work import old_releases
from longpole.work.git import Git, git_in
from longpole.work.names import Names, readable

Job = dict[str, Any]  # a task as it was dispatched
TASK_FILE, STATE_FILE = "task.json", "attempt.json"
_ERROR_CHARACTERS = 20_000  # git can list files without end
_EARLIER = "Before this attempt: "
_LOCAL = {"checkout", "worktree", "session", "check_error", "finished", "cut_short", "touched"}
_PENDING = {"output", "summary", "follow_ups"}  # for whichever later attempt reports the success
_PENDING_BYTES = 70_000


class State(msgspec.Struct, omit_defaults=True):
    """Kept in the attempt's folder. What other machines need of it goes to the service, as the attempt's evidence."""

    command: str | None = None
    checkout: str | None = None  # the top of the user's
    home: str | None = None  # where the plan's branch is. None in place
    worktree: str | None = None  # while it has unsaved work
    session: tuple[str, str] | None = None  # an agent's name, and the conversation that it can resume

    base: str | None = None  # the commit that the task's work so far is measured against
    work: str | None = None  # a commit on `base` with that work, if there is any
    branch: str | None = None  # holds `work` until it is merged
    aside: str | None = None  # a ref to the commits and stashes that its agent made, and left out of its files
    merge: str | None = None  # the task's commit on the plan's branch
    in_place: dict[str, Any] | None = None  # which files of which checkout it changed

    touched: bool = False  # its agent changed something, beyond what it took over
    finished: bool = False  # its agent was done, and the work has not been reported as a success
    cut_short: bool = False  # its agent had changed files when a limit or a stop ended it
    conflict: bool = False
    unresolved: bool = False  # its agent was given a conflict, and left it
    check: Literal["passed", "flaky", "failed", "put off"] | None = None
    check_error: str | None = None
    changed_tests: list[str] = []  # the work passes only with its own changes to these
    review: bool = False  # it waits for a person to accept the work
    succeeded: bool = False

    output: Any = None
    summary: str | None = None
    follow_ups: list[dict[str, str]] = []

    @classmethod
    def of(cls, view: Mapping[str, Any]) -> "State":
        """From the service's view of an attempt or a task. Empty if `work` did not report it."""
        with suppress(TypeError, KeyError, ValueError):
            return msgspec.convert(view["evidence"]["longpole"], cls)
        return cls()

    def added_tasks(self) -> list[Any]:
        """The follow-ups, as the service takes them."""
        return [
            {
                "title": clip(storable(each["title"]), 200),
                "description": storable(each["description"]),
                "needs_approval": True,
            }
            for each in self.follow_ups
        ]

    def evidence(self) -> dict[str, Any] | None:
        fields = {
            name: value
            for name, value in msgspec.to_builtins(self).items()
            if name not in _LOCAL
            if name not in _PENDING or (self.finished and len(json.dumps(value)) <= _PENDING_BYTES)
        }
        return {"longpole": fields} if fields else None


@dataclass(eq=False, slots=True)
class LocalAttempt:
    """Written by the attempt's thread, and read by the loop, the screen and the heartbeat."""

    job: Job = field(repr=False)
    folder: Path
    state: State = field(default_factory=State)
    lease: Lease | None = None  # only a dispatched attempt has one
    slot: int = 0
    variables: dict[str, str] = field(default_factory=dict)  # that tell its commands of the task
    started: float = field(default_factory=time.monotonic)
    command_started: float | None = None
    step: str = "starting"
    last_line: str = ""
    tokens: int | None = None
    cost: float | None = None
    unmetered: bool = False  # the agent ran to its end and reported no tokens
    remarks: list[str] = field(default_factory=list)  # for the screen
    stopped: Event = field(default_factory=Event)

    def __post_init__(self) -> None:
        if self.lease:
            self.stopped = self.lease.stopped

    @classmethod
    def load(cls, folder: Path) -> "LocalAttempt":
        job, state = (_read(folder / name) for name in (TASK_FILE, STATE_FILE))
        return cls(job, folder, msgspec.convert(old_releases.state(folder, state), State))

    def note(self, **fields: Any) -> None:
        """Change the state, so that it outlasts a crash."""
        self.state = msgspec.structs.replace(self.state, **fields)
        draft = self.folder / f"{STATE_FILE}.new"
        draft.write_text(json.dumps(msgspec.to_builtins(self.state)))
        draft.rename(self.folder / STATE_FILE)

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
    def git(self) -> Git:
        """In the checkout that it ran for."""
        return git_in(Path(self.state.checkout or Path.cwd()))

    @property
    def live_branch(self) -> str | None:
        """Its branch, unless that has been deleted since."""
        with suppress(OSError):  # git is not installed
            return branch if (branch := self.state.branch) and self.git.commit(f"refs/heads/{branch}") else None
        return None

    @property
    def whereabouts(self) -> str:
        """Says where its work is, unless that was merged."""
        branch = f"Its work is on the branch {self.state.branch}." if self.state.branch else ""
        whole = f"Its worktree stays in {self.uncommitted}" if self.uncommitted.exists() else ""
        return f"{branch} {whole}".strip()

    @property
    def why_stopped(self) -> str:
        return self.lease.why_stopped if self.lease else ""

    def proceed(self) -> None:
        if self.stopped.is_set():
            raise Stopped(self.why_stopped)

    def confirm(self) -> None:
        """Raises Stopped unless the service says, now, that the task is still this attempt's to finish."""
        if self.lease:
            self.lease.confirm(evidence=self.state.evidence())
        self.proceed()

    def share_progress(self) -> None:
        """The next heartbeat carries it."""
        if self.lease:
            words = [self.last_line] if self.step == "running" else [self.step, self.last_line]
            self.lease.progress, self.lease.tokens = ": ".join(filter(None, words)), self.tokens


def wait_until(done: Callable[[], object], stopped: Event, pause: float = 0.05) -> None:
    """Raises Stopped if that comes first."""
    while not done():
        if stopped.wait(pause) or stopped.is_set():  # the merge queue's events can read as set without waking anyone
            raise Stopped


def _read(file: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(json.loads(file.read_bytes()))
    return {}


def of_task(names: Names, task: str) -> dict[int, LocalAttempt]:
    """Those that ran on this machine, by number, oldest first."""
    found = {}
    for attempt in map(LocalAttempt.load, sorted(names.folder.glob(f"{readable(task)}-*"))):
        folder = attempt.folder
        if number := names.attempt_of(folder.name, task) or old_releases.number(names, folder, attempt.job, task):
            found[number] = attempt
    return dict(sorted(found.items()))


def newest_first(names: Names) -> Iterator[LocalAttempt]:
    """The plan's attempts on this machine, by when each was last at work."""
    files = sorted(names.folder.glob(f"*/{STATE_FILE}"), key=lambda file: -file.stat().st_mtime_ns)
    found = (LocalAttempt.load(file.parent) for file in files)
    return (attempt for attempt in found if names.attempt_of(attempt.folder.name, attempt.job.get("id", "")))


@dataclass(frozen=True, slots=True)
class Ended:
    attempt: LocalAttempt
    status: Literal["succeeded", "failed", "released"]
    error: str | None = None
    question: str | None = None
    halts: bool = False  # the run cannot go on, for the reason in `error`
    retry_after: float | None = None
    quick: bool = False  # the agent failed soon after it started
    symptom: str = ""  # the agent failed, and failures with the same cause have the same symptom
    limited: bool = False  # the agent's provider refuses to serve it for now
    reset: datetime | None = None  # when that limit ends, if the provider said so
    at: float = field(default_factory=time.monotonic)

    def outcome(self) -> dict[str, Any]:
        attempt, state, succeeded = self.attempt, self.attempt.state, self.status == "succeeded"
        fields = {
            "output": state.output if succeeded else None,
            "add_tasks": (state.added_tasks() or None) if succeeded else None,
            "evidence": state.evidence(),
            "tokens": attempt.tokens,
            "cost": attempt.cost,
            "error": self._error(),
            "question": self.question and storable(self.question)[: limits.NOTE_CHARACTERS],
            "review": state.review or None,
            "retry_after_seconds": self.retry_after or (0 if self.status == "released" else None),  # never backs off
        }
        return {"status": self.status} | {name: value for name, value in fields.items() if value is not None}

    def _error(self) -> str | None:
        """The service gives this to the next attempt, and shows its last line as why the attempt ended."""
        attempt = self.attempt
        cause, newline, output = (self.error or "").partition("\n")
        if self.error and not (self.halts or self.limited):
            return storable(f"{cause} {attempt.whereabouts}".rstrip() + newline + output)[:_ERROR_CHARACTERS]
        if self.status != "released" or self.question or not (cause or attempt.why_stopped):
            return None
        # This says nothing about the task, and must not hide the last error that does.
        why = storable(clip(cause or f"Stopped: {attempt.why_stopped}.", 500))
        earlier = (attempt.job["last_error"] or "").removeprefix(_EARLIER).removesuffix(why).rstrip()
        return f"{_EARLIER}{earlier[:_ERROR_CHARACTERS]}\n{why}" if earlier else why
