"""Long polls and event streams. Neither holds a database connection while it waits.

Dispatches that ask the same plan, or the same workspace, wait as one group. A change wakes only the first,
so that one new task does not cost a transaction for every waiter. That one wakes others if it finds work,
or if another agent might get a different answer.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from longpole.core.problems import Problem
from longpole.core.scheduling import rules
from longpole.schemas.work import Dispatched
from longpole.service.runtime.metrics import WAITING
from longpole.service.runtime.notifications import Change

Scope = tuple[str | None, str | None]  # plan, workspace


class Poll(NamedTuple):
    reply: Dispatched
    personal: bool = False  # another agent might have got another answer
    more: bool = False  # work may be left
    final: bool = False  # no wait would bring work


@dataclass(eq=False, slots=True)
class _Waiter:
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    leads: bool = False  # it polls for the whole group, and must wake the others if they may get work

    def wake(self, *, leads: bool) -> None:
        self.leads |= leads
        self.woken.set()


@dataclass(slots=True)
class _Group:
    waiters: dict[_Waiter, None] = field(default_factory=dict)
    shared: bool = False  # its work waits for something that other plans hold
    idle: Dispatched | None = None  # an answer that holds for anyone, until the next change
    changes: int = 0

    def wake(self, count: int = 1) -> None:
        for waiter in islice(self.waiters, count):
            waiter.wake(leads=True)


class LongPolls:
    def __init__(self) -> None:
        self.closing = False
        self._groups: dict[Scope, _Group] = {}
        self._watchers: dict[str, set[asyncio.Event]] = {}
        self._shared_changes = 0

    def hear(self, change: Change) -> None:
        self._shared_changes += change.shared
        for (plan_id, _), group in self._groups.items():
            concerned = change.unknown or (plan_id in change.plans if plan_id else bool(change.plans))
            work = change.plans.get(plan_id, False) if plan_id else any(change.plans.values())
            if concerned or (change.shared and group.shared):
                group.idle, group.changes = None, group.changes + 1
                if work or change.unknown or (change.shared and group.shared):
                    group.wake()
        for plan_id in self._watchers if change.unknown else change.plans:
            for event in self._watchers.get(plan_id, ()):
                event.set()

    async def look_again(self) -> None:
        """Wake every group now and then, since a notification from another replica can be lost."""
        while True:
            # A place is kept only for a plan that goes on asking, so those that wait for a shared thing look sooner.
            most = 5 if any(group.shared for group in self._groups.values()) else math.inf
            await asyncio.sleep(min(max(2, (len(self._groups) + len(self._watchers)) / 10), most))
            self.hear(Change(unknown=True))

    def close(self) -> None:
        self.closing = True
        self.hear(Change(unknown=True))
        for group in self._groups.values():
            group.wake(len(group.waiters))

    @contextmanager
    def watch(self, plan_id: str) -> Iterator[asyncio.Event]:
        """An event that is set whenever the plan may have new events."""
        event = asyncio.Event()
        watchers = self._watchers.setdefault(plan_id, set())
        watchers.add(event)
        try:
            yield event
        finally:
            watchers.remove(event)
            if not watchers:
                del self._watchers[plan_id]

    async def wait(
        self, scope: Scope, seconds: float, poll: Callable[[], Awaitable[Poll]], gone: asyncio.Future[None]
    ) -> Dispatched:
        """Poll until there is work, the plan has finished, the time is up or the client has gone."""
        group, waiter = self._groups.setdefault(scope, _Group()), _Waiter()
        group.waiters[waiter] = None
        expired = False

        def expire() -> None:
            nonlocal expired
            expired = True
            waiter.woken.set()

        timer = asyncio.get_running_loop().call_later(seconds, expire)
        gone.add_done_callback(lambda _: waiter.woken.set())
        to_wake, polled = 1, False
        try:
            while True:
                waiter.woken.clear()
                leads, waiter.leads = waiter.leads, False
                changes, shared_changes = group.changes, self._shared_changes
                try:
                    reply, personal, more, final = await poll()
                except Problem as problem:
                    if problem.status != 503 or not polled or expired or self.closing or gone.done():
                        raise
                    await waiter.woken.wait()  # the database is away, but the caller asked to wait: try again later
                    continue
                polled = True
                idle = reply.get("idle")
                if idle is None or final:
                    to_wake = 2 * (more or final)  # each wakes two more, so a crowd is served in few steps
                    return reply
                if idle["reason_counts"].keys() & rules.SHARED:
                    group.shared = True
                    if shared_changes != self._shared_changes:
                        waiter.wake(leads=leads)
                if not personal and changes == group.changes:
                    group.idle = reply
                if personal and leads:
                    for other in group.waiters.keys() - {waiter}:
                        other.wake(leads=False)
                if not (expired or self.closing):
                    with WAITING.track_inprogress():
                        await waiter.woken.wait()
                    if not (gone.done() or self.closing or (expired and group.idle)):
                        continue
                to_wake = 0
                return group.idle or reply
        finally:
            timer.cancel()
            del group.waiters[waiter]
            group.wake(max(to_wake, waiter.leads))
            if not group.waiters:
                del self._groups[scope]
