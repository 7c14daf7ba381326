"""Riding out a restart of the service."""

from collections.abc import Callable
from dataclasses import dataclass
from threading import Event

from longpole.client.errors import Refused, Unreachable

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0


@dataclass(slots=True)
class Outage:
    """Says once that the service is away and once that it is back, however many threads notice."""

    say: Callable[[str], None] = lambda _: None
    away: bool = False

    def begin(self, error: Exception) -> None:
        if not self.away:
            self.away = True
            self.say(f"The service is not answering. Trying again until it does.\n  {error}")

    def end(self) -> None:
        if self.away:
            self.away = False
            self.say("The service is back.")


def insist(send: Callable[[], bytes], until: Event, outage: Outage, *, repeatable: bool) -> bytes:
    """Call `send` until there is an answer. Raises Unreachable if a try fails once `until` is set.

    A request that is not `repeatable` could take effect twice, so it is tried again only if it was never sent.
    """
    pause = _FIRST_PAUSE
    while True:
        try:
            reply = send()
        except Refused as refusal:
            if refusal.status < 500:
                outage.end()
                raise
            error = Unreachable(str(refusal))
        except Unreachable as unreachable:
            error = unreachable
        else:
            outage.end()
            return reply
        if until.is_set() or (error.sent and not repeatable):
            raise error
        outage.begin(error)
        if until.wait(pause):
            raise error
        pause = min(2 * pause, _LONGEST_PAUSE)
