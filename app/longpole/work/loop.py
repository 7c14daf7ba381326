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

from longpole.client import Lease
from longpole.client.loop import LAST_REPORT_SECONDS, POLL_SECONDS
from longpole.console import refusals
from longpole.console.commands import command
from longpole.console.notifier import Notifier
from longpole.work import ending, places, slots
from longpole.work.attempt import run
from longpole.work.attempt.context import Context
from longpole.work.attempt.state import Attempt, Ended
from longpole.work.display import Screen
from longpole.work.pause import Pause
from longpole.work.streak import Streak

Idle = dict[str, Any]  # why a dispatch gave no task
_TICK_SECONDS = 0.5  # how often progress is passed on, and held failures and a pause are looked at


@dataclass(slots=True)
class Run:
    context: Context
    screen: Screen
    streak: Streak
    halted: str | None = None  # why no more tasks are taken
    interrupted: bool = False
    unchanged: list[str] = field(default_factory=list)  # tasks that succeeded without changing a file
    given_up: Event = field(default_factory=Event)  # no more waiting for the service
    _pause: Pause = field(default_factory=Pause)
    _running: list[Attempt] = field(default_factory=list)
    _unreported: list[Ended] = field(default_factory=list)
    _polling: bool = False
    _slot_freed: bool = False  # since the last dispatch
    _unmetered: bool = False  # halted because a budget cannot be kept
    _awaited: tuple[str, float] = ("", 0)  # what the run last said that it waits for, and when
    _last_plan: tuple[Any, float] = (None, 0)
    _news: SimpleQueue[Ended | dict[str, Any] | Exception | None] = field(default_factory=SimpleQueue)

    def interrupt(self) -> None:
        self.interrupted = True
        self._stop_all("the run was interrupted")
        timer = Timer(LAST_REPORT_SECONDS, self.given_up.set)
        timer.daemon = True
        timer.start()
        self._news.put(None)

    def work(self) -> None:
        """Returns when the plan can go no further, or the run was halted or interrupted."""
        service = self.context.service
        plan = service.options.plan
        with Notifier(service.client, plan, service.options.notify, self.screen.say) as notifier:
            try:
                self._repeat()
            except Exception as error:
                self._abandon()
                notifier.send(f"The run of plan {plan} was stopped. {refusals.message(error)}")
                raise
            if self._unmetered and not self.interrupted and service.plan(self.given_up)["state"] == "succeeded":
                self.halted = None
            if self.halted is not None:
                notifier.send(f"The run of plan {plan} was stopped. {self.halted}")

    def _repeat(self) -> None:
        idle = self._exchange()
        while not self._over(idle):
            if idle and idle["state"] != "finished" and self._free() and not (self._polling or self._unreported):
                self._polling = True
                self._spawn(partial(self.context.service.dispatch, self.given_up, 1, wait=POLL_SECONDS))
            polled = None if self._unreported else self._listen()
            # The slot of a held failure must be filled now, whatever the long poll is doing.
            asks = self._free() and not polled and (self._slot_freed or not self._polling)
            idle = self._exchange() if self._unreported or asks else polled or idle

    def _abandon(self) -> None:
        """Stop the attempts, and wait until their work is saved. Their leases are left to expire."""
        self._stop_all("the run ended")
        self.given_up.set()
        self.halted = self.halted or "It met an error."
        while self._running:
            with suppress(Exception):
                self._listen()

    @property
    def _closing(self) -> bool:
        return self.interrupted or self.halted is not None

    def _free(self) -> int:
        """How many tasks to ask for now."""
        if self._closing:
            return 0
        return max(self._pause.allowed(self.context.service.options.jobs - len(self._running)) - self._polling, 0)

    def _stop_all(self, why: str) -> None:
        for attempt in tuple(self._running):
            attempt.stop(why)

    def _halt(self, why: str | None) -> None:
        if self.halted is None:
            self.halted = why
            if self._running:
                self.screen.say("Taking no more tasks. Those that are running may finish; Ctrl-C stops them.")

    def _spawn(self, job: Callable[[], Ended | dict[str, Any]], attempt: Attempt | None = None) -> None:
        def target() -> None:
            try:
                self._news.put(job())
            except Exception as error:
                self._news.put(Ended(attempt, "released", repr(error), halts=True) if attempt else error)

        Thread(target=target, daemon=True).start()

    def _listen(self) -> Idle | None:
        """Take in the next piece of news. Returns the reason if it is a long poll that found nothing."""
        for attempt in self._running:
            attempt.share_progress()
        try:
            news = self._news.get(timeout=_TICK_SECONDS)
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
        attempt = ended.attempt
        self._running.remove(attempt)
        self._slot_freed = True
        attempt.step = "held back" if ended.status == "failed" else "reporting"
        attempt.share_progress()
        self._unreported += self.streak.add(self._pause.ended(ended))
        if ended.halts or self.streak.verdict:
            self._halt(ended.error if ended.halts else self.streak.verdict)
        elif attempt.unmetered and not self._closing and self._plan()["token_budget"] is not None:
            self._unmetered, options = True, self.context.service.options
            self._halt(
                f"The plan has a token budget, but the agent reported no tokens for {attempt.job['id']}, so the budget "
                'cannot be kept. Have it write {"tokens": N} to $LONGPOLE_RESULT_FILE, or remove the budget:\n'
                f"  {command(options.url, 'edit', options.plan, '--clear', 'token-budget')}"
            )

    def _plan(self) -> Any:
        """The plan's view, at most a few seconds old."""
        if time.monotonic() > self._last_plan[1] + POLL_SECONDS or self._last_plan[0] is None:
            self._last_plan = self.context.service.plan(self.given_up), time.monotonic()
        return self._last_plan[0]

    def _exchange(self) -> Idle | None:
        """Report and ask in one call. Returns the reason if no task was given."""
        while self._closing and self._polling:  # or it would take the very tasks that are given back
            self._listen()
        reported, self._unreported, self._slot_freed = self._unreported, [], False
        reply = self.context.service.dispatch(self.given_up, self._free(), [ended.outcome() for ended in reported])
        for ended, answer in zip(reported, reply["outcomes"], strict=True):
            ended.attempt.close()
            self.screen.ended(ended, answer, self.context.service.options.url)
            if answer["accepted"] and ended.status == "succeeded" and ended.attempt.unchanged:
                self.unchanged.append(ended.attempt.job["id"])
        if self._pause.until and any(ended.limited for ended in reported):
            self.screen.paused(self._pause.until)
        return self._start(reply)

    def _start(self, reply: dict[str, Any]) -> Idle | None:
        for job in reply["tasks"]:
            attempt = Attempt(job, self.context.attempt_folder(job))
            attempt.hold(Lease(self.context.service.client, job))
            if self._closing or self._pause.seconds_left:  # a call that was under way brought it
                attempt.stop("the run takes no more tasks for now")
                self._unreported.append(Ended(attempt, "released"))
                continue
            self._running.append(attempt)
            self._awaited = ("", 0)
            self._pause.started(attempt)
            self.screen.started(attempt)
            self._spawn(partial(self._attempt, attempt), attempt)
        if reply["tasks"] and self._free():
            self._news.put(None)  # ask again, to learn why the other slots got nothing
        idle: Idle | None = reply.get("idle")
        return idle

    def _attempt(self, attempt: Attempt) -> Ended:
        with slots.take(places.state() / ".slots") as attempt.slot:
            return run.run(self.context, attempt)

    def _over(self, idle: Idle | None) -> bool:
        if self._closing:
            self._unreported += self.streak.give_back()
            return not (self._running or self._unreported or self._polling)
        if self.streak.held and not self._slot_freed:
            crowded = bool(idle and idle.get("crowded"))
            seconds = self.context.service.options.quick_seconds
            self._unreported += self.streak.settle(self._running, seconds, crowded=crowded)
        if self._running or self._unreported or self.streak.held:
            return False
        if self._pause.seconds_left:
            return self._plan()["state"] in ("succeeded", "cancelled", "stuck")
        return idle is not None and (idle["state"] == "finished" or not self._wait(idle))

    def _wait(self, idle: Idle) -> bool:
        """With nothing running here, say what the run waits for. False if it should end instead."""
        service, (awaited, since) = self.context.service, self._awaited
        if idle["state"] == "waiting":
            self.screen.waiting(idle["message"], again=awaited == "work")
            self._awaited = ("work", 0)
            return True
        if idle["message"] == awaited:
            # Even with --no-wait, another runner gets the time of one poll to take a task that only it can.
            return service.options.wait or time.monotonic() < since + POLL_SECONDS
        explained = service.explain(self.given_up, status="ready")
        if explained["state"] == "stuck":
            return False
        verbs = {each["action"]["verb"] for task in explained["tasks"] for each in task["reasons"] if "action" in each}
        if not verbs and explained["state"] not in ("draft", "paused"):  # the plan has moved on since
            return True
        self._awaited = (idle["message"], time.monotonic())
        if verbs == {"set_agent"}:
            self.screen.waiting(f"Another runner has to go on. {idle['message']}", again=False)
            return True
        if service.options.wait:
            self.screen.waiting(idle["message"], again=True)
            self.screen.say("Waiting for a person. The run goes on by itself afterwards; Ctrl-C ends it.")
            self.screen.causes(ending.causes(service, self.given_up))
        return service.options.wait
