"""The run: fill the free slots, report what ended, and decide when it is over.

One thread decides. Attempts, the long poll and signals reach it through a queue.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from queue import Empty, SimpleQueue
from threading import Event, Thread, Timer
from typing import Any

from longpole.core.wording import listing
from longpole.work import ending, leases, places
from longpole.work.attempt import run
from longpole.work.attempt.run import Ended, Site
from longpole.work.display import Screen
from longpole.work.leases import Attempt
from longpole.work.service import POLL_SECONDS
from longpole.work.streak import Streak

_CROWDED = {"plan_at_capacity", "pool_full", "path_conflict", "agent_busy"}
_LAST_REPORT_SECONDS = 5


@dataclass(slots=True)
class Run:
    site: Site
    screen: Screen
    streak: Streak
    halted: str | None = None  # why no more tasks are taken
    interrupted: bool = False
    unchanged: list[str] = field(default_factory=list)
    given_up: Event = field(default_factory=Event)  # no more waiting for the service
    _running: list[Attempt] = field(default_factory=list)
    _unreported: list[Ended] = field(default_factory=list)
    _polling: bool = False
    _awaited: str = ""
    _news: SimpleQueue[Ended | dict[str, Any] | Exception | None] = field(default_factory=SimpleQueue)

    def interrupt(self) -> None:
        self.interrupted = True
        self._stop_all("the run was interrupted")
        timer = Timer(_LAST_REPORT_SECONDS, self.given_up.set)
        timer.daemon = True
        timer.start()
        self._news.put(None)

    def work(self) -> None:
        """Returns when the plan can go no further, or the run was halted or interrupted."""
        try:
            idle = self._exchange()
            while not self._over(idle):
                more_to_come = idle and idle["state"] != "finished" and not self._closing
                if more_to_come and self._free() and not (self._polling or self._unreported):
                    self._polling = True
                    self._spawn(partial(self.site.service.dispatch, self.given_up, 1, wait=POLL_SECONDS))
                polled = None if self._unreported else self._listen()
                # A slot that a quick failure left must be filled now, whatever the long poll is doing.
                asks = self._free() and not (polled or self._closing) and (self.streak.held or not self._polling)
                idle = self._exchange() if self._unreported or asks else polled or idle
        except BaseException:
            self._stop_all("the run ended")
            self.given_up.set()
            self._unreported.clear()
            while self._running:  # so that their work reaches its branches
                with suppress(Exception):
                    self._listen()
            raise

    @property
    def _closing(self) -> bool:
        return self.interrupted or self.halted is not None

    def _free(self) -> int:
        return self.site.service.options.jobs - len(self._running) - self._polling

    def _stop_all(self, why: str) -> None:
        for attempt in tuple(self._running):
            attempt.stop(why)

    def _spawn(self, job: Callable[[], Ended | dict[str, Any]], attempt: Attempt | None = None) -> None:
        def target() -> None:
            try:
                self._news.put(job())
            except Exception as error:
                self._news.put(Ended(attempt, "released", repr(error), halts=True) if attempt else error)

        Thread(target=target, daemon=True).start()

    def _listen(self) -> dict[str, Any] | None:
        """Take in the next piece of news. Returns the reason if it is a long poll that found nothing."""
        try:
            news = self._news.get(timeout=0.5 if self.streak.held else None)
        except Empty:
            return None
        if isinstance(news, Ended):
            self._take_in(news)
        elif news is not None:
            self._polling = False
            if isinstance(news, Exception):
                raise news
            return self._start(news)
        return None

    def _take_in(self, ended: Ended) -> None:
        self._running.remove(ended.attempt)
        ended.attempt.step = "failed quickly"
        self._unreported += self.streak.add(ended)
        if self.halted is None and (ended.halts or self.streak.tripped):
            self.halted = ended.error if ended.halts else ending.quick_failures(listing(self.streak.tasks), ended)
            if self._running:
                self.screen.say("Taking no more tasks. Those that are running may finish; Ctrl-C stops them.")

    def _exchange(self) -> dict[str, Any] | None:
        """Report and ask in one call. Returns the reason if no task was given."""
        while self._closing and self._polling:  # or it would take the very tasks that are given back
            self._listen()
        reported, self._unreported = self._unreported, []
        limit = 0 if self._closing else self._free()
        reply = self.site.service.dispatch(self.given_up, limit, [ended.outcome() for ended in reported])
        for ended, answer in zip(reported, reply["outcomes"], strict=True):
            ended.attempt.reported.set()
            self.screen.ended(ended, answer)
            if answer["accepted"] and ended.status == "succeeded" and run.NO_CHANGE in ended.attempt.notes:
                self.unchanged.append(ended.attempt.job["id"])
        return self._start(reply)

    def _start(self, reply: dict[str, Any]) -> dict[str, Any] | None:
        for job in reply["tasks"]:
            attempt = Attempt(job, places.attempt_folder(self.site.folder, job["id"], job["attempt"]))
            self._running.append(attempt)
            self._awaited = ""
            if self._closing:
                attempt.stop("the run is ending")
            self.screen.started(attempt)
            self._spawn(partial(run.run, self.site, attempt), attempt)
            leases.keep(self.site.service, attempt)
        if reply["tasks"] and self._free() and not self._closing:
            self._news.put(None)  # ask again, to learn why the other slots got nothing
        idle: dict[str, Any] | None = reply.get("idle")
        return idle

    def _over(self, idle: dict[str, Any] | None) -> bool:
        if self._closing:
            self._unreported += self.streak.give_back()
            return not (self._running or self._unreported or self._polling)
        if self.streak.held:
            self._judge(idle)
        if self._running or self._unreported or self.streak.held or idle is None:
            return False
        if idle["state"] == "finished":
            return True
        if idle["state"] == "waiting":
            self.screen.waiting(idle["message"], again=self._awaited == "work")
            self._awaited = "work"
        elif idle["message"] != self._awaited:
            service = self.site.service
            if not service.options.wait or service.explain(self.given_up, page_size=1)["state"] == "stuck":
                return True
            self._awaited = idle["message"]
            self.screen.waiting(idle["message"], again=True)
            self.screen.say("Waiting for a person. The run goes on by itself afterwards; Ctrl-C ends it.")
            self.screen.causes(ending.causes(service, self.given_up))
        return False

    def _judge(self, idle: dict[str, Any] | None) -> None:
        """Settle the held failures once no running attempt can still join them."""
        long_ago = time.monotonic() - self.site.service.options.quick_seconds
        if any(each.command_started is None or each.command_started > long_ago for each in self._running):
            return
        crowded = idle and idle["reason_counts"].keys() & _CROWDED
        self._unreported += self.streak.step_aside() if crowded else self.streak.acquit()
