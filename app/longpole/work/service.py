"""The run's calls to the service. They outlast a restart of it."""

import json
import socket
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from threading import Event
from typing import Any

from longpole.cli.client import Client, Refused, Unreachable, path
from longpole.work.options import Options

# A long poll wakes for work, but not for a pause or for a failure elsewhere, and it cannot be called off.
POLL_SECONDS = 2
_ANSWER_SECONDS = 15


@dataclass(slots=True)
class Service:
    client: Client
    options: Options
    say: Callable[[str], None]
    away: bool = False

    @property
    def agent(self) -> str:
        return self.options.agent or f"work@{socket.gethostname()}"

    def once(self, method: str, *parts: str, timeout: float = _ANSWER_SECONDS, **request: Any) -> Any:
        try:
            return json.loads(self.client.send(method, path(*parts), timeout=timeout, **request))
        except Refused as refusal:
            if refusal.status >= 500:
                raise Unreachable(str(refusal)) from None
            raise

    def insist(self, until: Event, method: str, *parts: str, **request: Any) -> Any:
        """Try until there is an answer. Raises Unreachable once `until` is set."""
        pause = 0.1
        while True:
            try:
                reply = self.once(method, *parts, **request)
            except Unreachable as error:
                if not self.away:
                    self.away = True
                    self.say(f"The service is not answering. Trying again until it does.\n  {error}")
                if until.wait(pause):
                    raise
                pause = min(2 * pause, 2)
            else:
                if self.away:
                    self.away = False
                    self.say("The service is back.")
                return reply

    def dispatch(self, until: Event, limit: int, outcomes: Sequence[dict[str, Any]] = (), wait: float = 0) -> Any:
        """Every try has the same key, so a reply that is lost loses no task."""
        options = self.options
        body = {
            "plan": options.plan,
            "agent": self.agent,
            "capabilities": options.capabilities or None,
            "limit": limit,
            "outcomes": outcomes,
            "wait_seconds": wait,
            "lease_seconds": options.lease,
        }
        return self.insist(until, "POST", "dispatch", json=body, headers={"Idempotency-Key": uuid.uuid4().hex})

    def attempts(self, until: Event, task: str) -> list[dict[str, Any]]:
        """Newest first."""
        found = self.insist(until, "GET", "plans", self.options.plan, "tasks", task)["attempts"]
        return sorted(found, key=lambda attempt: -attempt["attempt"])

    def explain(self, until: Event, **params: Any) -> Any:
        asker = {"agent": self.agent, "capabilities": self.options.capabilities or None}
        return self.insist(until, "GET", "plans", self.options.plan, "explain", params=asker | params)
