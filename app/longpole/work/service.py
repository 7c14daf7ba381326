"""The run's calls to the service, with its plan and agent filled in.

Each is tried again until it is answered, and raises Unreachable once its `until` is set.
"""

import socket
from collections.abc import Callable
from threading import Event
from typing import Any

from longpole.client import Client, path
from longpole.work.options import Options


class Service:
    def __init__(self, client: Client, options: Options, say: Callable[[str], None]) -> None:
        self.options, self.say = options, say
        one_try = Event()
        one_try.set()
        self.client = client.patient(one_try, say)  # `client.patient(until)` tells the user of an outage
        agent = options.agent_name or f"work@{socket.gethostname()}"
        self._asker: dict[str, Any] = {"agent": agent, "capabilities": options.capabilities or None}

    @property
    def request(self) -> dict[str, Any]:
        """The fields of every dispatch."""
        options = self.options
        return {"plan": options.plan, "slots": options.jobs, "lease_seconds": options.lease, **self._asker}

    def plan(self, until: Event) -> Any:
        return self._get(until)

    def task(self, until: Event, task: str) -> Any:
        return self._get(until, "tasks", task)

    def tasks(self, until: Event, **filters: Any) -> list[Any]:
        pages = self.client.patient(until).pages(path("plans", self.options.plan, "tasks"), **filters)
        return [task for page in pages for task in page["tasks"]]

    def attempts(self, until: Event, task: str) -> list[dict[str, Any]]:
        """Newest first."""
        return sorted(self.task(until, task)["attempts"], key=lambda attempt: -attempt["attempt"])

    def events(self, until: Event, after: int) -> Any:
        """One page."""
        return self._get(until, "events", after=after)

    def explain(self, until: Event, **params: Any) -> Any:
        return self._get(until, "explain", **self._asker | params)

    def _get(self, until: Event, *parts: str, **params: Any) -> Any:
        return self.client.patient(until).call("GET", path("plans", self.options.plan, *parts), **params)
