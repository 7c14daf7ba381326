"""The merge queue. Each candidate is checked on top of those ahead of it, so checks run side by side.

The branch only ever moves, by compare-and-swap, to the very commit that was checked. If a candidate leaves the queue
without being merged, or another run moves the branch, the candidates built on it start again.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Condition, Event

from longpole.client import Stopped
from longpole.work.attempt import wait_until
from longpole.work.branch import Branch
from longpole.work.git import MergeConflict
from longpole.work.options import Halt

_POLL_SECONDS = 0.2


@dataclass(frozen=True, slots=True)
class CheckFailure:
    error: str
    cannot_start: bool = False
    advice: str = ""  # if the worktree lacks packages that the checkout has
    changed_tests: tuple[str, ...] = ()  # the check has passed only with the work's own changes to these


# Takes a base, the commit on it, a stop, and a call that waits until that base is the branch's tip.
Check = Callable[[str, str, Event, Callable[[], None]], CheckFailure | None]


class Rejected(Exception):
    """The check failed twice on the work merged with `base`, the second time alone."""

    def __init__(self, failure: CheckFailure, base: str) -> None:
        super().__init__(failure.error)
        self.failure, self.base = failure, base


class _Outdated(Event):
    """Set when a candidate's base will never be the branch's tip. It also reads as set once `stopped` is."""

    def __init__(self, stopped: Event) -> None:
        super().__init__()
        self._stopped = stopped

    def is_set(self) -> bool:
        return super().is_set() or self._stopped.is_set()


@dataclass(eq=False, slots=True)
class _Candidate:
    base: str
    commit: str
    outdated: Event
    merged: bool = False


@dataclass(slots=True)
class MergeQueue:
    branch: Branch
    waits_for_user: bool  # while they have the branch checked out
    _candidates: list[_Candidate] = field(default_factory=list)
    _changed: Condition = field(default_factory=Condition)

    def merge(self, build: Callable[[str], str], check: Check, confirm: Callable[[str], None], stopped: Event) -> str:
        """Returns the commit that the branch was moved to. Raises MergeConflict, Rejected or Stopped.

        `build` makes the commit from a base. `confirm` is called with that base last of all, and may raise.
        """
        while not stopped.is_set():
            candidate = self._join(build, stopped)
            try:
                self._try(candidate, check, confirm, stopped)
            except Stopped:
                if stopped.is_set() or not candidate.outdated.is_set():
                    raise
            finally:
                self._leave(candidate)
            if candidate.merged:
                return candidate.commit
        raise Stopped

    def _try(self, candidate: _Candidate, check: Check, confirm: Callable[[str], None], stopped: Event) -> None:
        def turn() -> None:
            self._wait(lambda: self._candidates[:1] == [candidate], candidate.outdated)

        failure = check(candidate.base, candidate.commit, candidate.outdated, turn)
        turn()
        if not failure:
            self._wait_for_user(stopped)
            confirm(candidate.base)
            candidate.merged = self.branch.move(candidate.base, candidate.commit, stopped)
        elif self.branch.tip(stopped) == candidate.base:
            raise Rejected(failure, candidate.base)

    def _join(self, build: Callable[[str], str], stopped: Event) -> _Candidate:
        with self._changed:
            while True:
                tip, ahead = self.branch.tip(stopped), self._candidates
                if ahead and tip not in (ahead[0].base, ahead[0].commit):
                    self._outdate(0)
                base = ahead[-1].commit if ahead else tip
                try:
                    ahead.append(candidate := _Candidate(base, build(base), _Outdated(stopped)))
                except MergeConflict:
                    build(tip)  # raises if the conflict is with merged work, and not with work that may yet fail
                else:
                    return candidate
                last = ahead[-1]
                self._wait(lambda: last not in self._candidates, stopped)  # noqa: B023 - called at once

    def _leave(self, candidate: _Candidate) -> None:
        with self._changed:
            if candidate in self._candidates:
                if candidate.merged:
                    self._candidates.remove(candidate)
                    self._changed.notify_all()
                else:
                    self._outdate(self._candidates.index(candidate))

    def _outdate(self, first: int) -> None:
        for candidate in self._candidates[first:]:
            candidate.outdated.set()
        del self._candidates[first:]
        self._changed.notify_all()

    def _wait(self, done: Callable[[], bool], stopped: Event) -> None:
        with self._changed:
            while not (stopped.is_set() or done()):
                self._changed.wait(_POLL_SECONDS)
        if stopped.is_set():
            raise Stopped

    def _wait_for_user(self, stopped: Event) -> None:
        if not self.branch.remote and (in_use := self.branch.in_use()):
            if not self.waits_for_user:
                raise Halt(in_use)
            self.branch.say(f"Waiting to merge: {in_use}")
            wait_until(lambda: not self.branch.in_use(), stopped, pause=0.5)
