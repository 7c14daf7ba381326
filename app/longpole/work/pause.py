"""Waits out a usage limit, a rate limit or an overload of the agent's provider.

Nothing starts until the reset. Then one trial attempt does, and the rest follow once the model has answered it.
"""

import time
from dataclasses import dataclass, replace

from longpole.work.attempt.state import Attempt, Ended

_FIRST_SECONDS, _LONGEST_SECONDS = 15, 900  # the back-off, for a limit that names no reset
_FURTHEST_SECONDS = 31 * 86_400  # a reset beyond this was misread


@dataclass(slots=True)
class Pause:
    until: float | None = None  # by the wall clock, which goes on while a laptop sleeps. None if there is no limit
    _back_off: float = _FIRST_SECONDS
    _trial: Attempt | None = None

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

    def started(self, attempt: Attempt) -> None:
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
