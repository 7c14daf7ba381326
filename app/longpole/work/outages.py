"""Notices that the agent cannot work at all, so that the tasks are not blamed for it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from longpole.core.wording import last_line, listing
from longpole.work.attempt import Ended, LocalAttempt

_FIRST_SECONDS, _LONGEST_SECONDS = 15, 900  # the back-off, for a limit that names no reset
_FURTHEST_SECONDS = 31 * 86_400  # a reset beyond this was misread
_ASIDE_SECONDS = 60


@dataclass(slots=True)
class Pause:
    """Waits out a limit or an outage that the agent's provider has named.

    Nothing starts until the reset. Then one trial attempt does, and the rest follow once the model has answered it.
    """

    until: float | None = None  # by the wall clock, which goes on while a laptop sleeps. None if there is no limit
    _back_off: float = _FIRST_SECONDS
    _trial: LocalAttempt | None = None

    @property
    def seconds_left(self) -> float:
        return max((self.until or 0) - time.time(), 0)

    def allowed(self, slots: int) -> int:
        """How many attempts may start now, in so many free slots."""
        if self._trial and self._trial.tokens:
            self._lift()
        if self.until is None:
            return slots
        return 0 if self.seconds_left or self._trial else min(slots, 1)

    def started(self, attempt: LocalAttempt) -> None:
        if self.until is not None:
            self._trial = attempt

    def ended(self, ended: Ended) -> Ended:
        """An attempt that met a limit gets its time to wait, so that explain says until when."""
        if ended.attempt is self._trial and ended.status == "succeeded":
            self._lift()
        elif ended.attempt is self._trial or ended.limited:
            self._trial = None
        if not ended.limited:
            return ended
        now = time.time()
        if ended.reset and now < ended.reset.timestamp() < now + _FURTHEST_SECONDS:
            self.until = max(self.until or 0, ended.reset.timestamp())
        elif not self.seconds_left:  # attempts that ran side by side met the same limit
            self.until, self._back_off = now + self._back_off, min(2 * self._back_off, _LONGEST_SECONDS)
        return replace(ended, retry_after=self.seconds_left)

    def _lift(self) -> None:
        self.until, self._back_off, self._trial = None, _FIRST_SECONDS, None


@dataclass(slots=True)
class Streak:
    """Tells a task that fails from a command that would fail on any task.

    A failure of the agent is suspect if it came quickly, or if the one before it had the same symptom. It is then held
    back, with its lease, until the next attempts show which of the two it was.
    """

    limit: int  # 0 never stops the run
    held: list[Ended] = field(default_factory=list)
    verdict: str | None = None  # why the run must stop
    _quick: list[str] = field(default_factory=list)  # different tasks that failed quickly in a row
    _alike: list[Ended] = field(default_factory=list)  # failures in a row with one symptom
    _set_aside: set[str] = field(default_factory=set)

    def add(self, ended: Ended) -> list[Ended]:
        """Returns what can be reported now."""
        if not self.limit or (ended.status == "released" and not ended.question):
            return [ended]
        if self.verdict:
            return [replace(ended, status="released") if ended.quick or self._repeats(ended) else ended]
        if not (ended.quick or ended.symptom):  # the agent can work
            self._alike = []
            return [*self._blame_tasks(), ended]
        task = ended.attempt.job["id"]
        self._alike = [*self._alike, ended] if self._repeats(ended) else [ended]
        first_quick = ended.quick and task not in self._quick and task not in self._set_aside
        if first_quick:
            self._quick.append(task)
        if not (first_quick or len(self._alike) > 1):
            return [ended] if ended.quick else [*self._blame_tasks(), ended]
        self.held.append(ended)
        if len(self._quick) >= self.limit:
            self._stop(f"{listing(self._quick)} failed quickly, one after another", ended)
        elif len(self._alike) >= self.limit:
            tasks = list(dict.fromkeys(each.attempt.job["id"] for each in self._alike))
            self._stop(
                f"The agent failed in the same way {len(self._alike)} times in a row, on {listing(tasks)}", ended
            )
        return self.give_back() if self.verdict else []

    def settle(self, running: Sequence[LocalAttempt], quick_seconds: float, *, crowded: bool) -> list[Ended]:
        """The held failures, once no running attempt can still join them.

        `crowded` says that other tasks wait for a slot, pool or path, which the held ones may have.
        """
        repeated, long_ago = len(self._alike) > 1, time.monotonic() - quick_seconds
        if any(repeated or each.command_started is None or each.command_started > long_ago for each in running):
            return []
        if crowded:
            self._set_aside.update(self._quick)
            took = time.monotonic() - min(ended.attempt.started for ended in self.held)
            return self.give_back(2 + min(self.limit * took, _ASIDE_SECONDS))  # so that the others are tried first
        # With nothing else to try, as on a chain, only another run of the same task can tell.
        return self.give_back() if repeated else self._blame_tasks()

    def give_back(self, retry_after: float | None = None) -> list[Ended]:
        held, self.held = self.held, []
        return [replace(ended, status="released", retry_after=retry_after) for ended in held]

    def _blame_tasks(self) -> list[Ended]:
        held, self.held, self._quick = self.held, [], []
        return held

    def _repeats(self, ended: Ended) -> bool:
        return bool(ended.symptom and self._alike and self._alike[-1].symptom == ended.symptom)

    def _stop(self, what: str, last: Ended) -> None:
        self.verdict = (
            f"{what}, as with a rate limit or a lapsed login. No more tries were spent.\n"
            f"The last one: {last_line(last.error or '')}\n"
            "Fix the cause and run this again. If the tasks themselves are at fault, add --quick-failures 0."
        )
