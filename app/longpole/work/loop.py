"""The run: which tasks to take, when to hold a failure back, and when it is over."""

import time
from functools import partial
from typing import Any

from longpole.client import Lease
from longpole.client.loop import POLL_SECONDS, Answer, Idle, Loop, Outcome, spawn
from longpole.console.commands import on
from longpole.core.wording import listing
from longpole.work import ending, folders, steps
from longpole.work.attempt import Ended, LocalAttempt
from longpole.work.context import Context
from longpole.work.display import Screen
from longpole.work.outages import Pause, Streak


class Run(Loop):
    def __init__(self, context: Context, screen: Screen, last_task: str | None = None) -> None:
        """With `last_task`, it takes no more tasks once that one has succeeded, failed or asked."""
        super().__init__(context.service.client, context.service.request)
        self.context, self.screen, self._last_task = context, screen, last_task
        self.halted: str | None = None  # why no more tasks are taken
        self.unmetered = False  # halted because a budget cannot be kept
        self.unchanged: list[str] = []  # tasks that succeeded without changing a file
        self._pause, self._streak = Pause(), Streak(context.options.quick_failures)
        self._working: list[LocalAttempt] = []
        self._ended: dict[Lease, Ended] = {}
        self._awaited: tuple[str, float] = ("", 0)  # what the run last said that it waits for, and when
        self._last_plan: tuple[Any, float] = (None, 0)
        # In place, work that waits for review is in the files. Nothing starts meanwhile, since it would build on that.
        self._in_review: list[str] = []
        if checkout := context.checks.checkout:
            ready = context.service.tasks(self.given_up, status="ready", page_size=1000)
            self._in_review = checkout.in_review((each["id"] for each in ready if each["stage"]), self.given_up)

    def free(self) -> int:
        return 0 if self._in_review else self._pause.allowed(self.context.options.jobs - len(self._working))

    def start(self, lease: Lease) -> None:
        job = dict(lease.job)
        attempt = LocalAttempt(
            job, self.context.names.attempt_folder(lease.job["id"], lease.job["attempt"]), lease=lease
        )
        if self._pause.seconds_left or self._in_review:  # a call that was under way brought it
            lease.stop("the run takes no more tasks for now")
            self._report([Ended(attempt, "released")])
            return
        self._working.append(attempt)
        self._awaited = ("", 0)
        self._pause.started(attempt)
        self.screen.started(attempt)
        spawn(partial(self._attempt, attempt))

    def _attempt(self, attempt: LocalAttempt) -> None:
        try:
            with folders.slot() as attempt.slot:
                ended = steps.run(self.context, attempt)
        except Exception as error:
            ended = Ended(attempt, "released", repr(error), halts=True)
        self.soon(partial(self._take_in, ended))

    def _take_in(self, ended: Ended) -> None:
        attempt, options = ended.attempt, self.context.options
        self._working.remove(attempt)
        attempt.step = "held back" if ended.status == "failed" else "reporting"
        attempt.share_progress()
        if attempt.state.review and attempt.state.in_place:
            self._in_review.append(attempt.job["id"])
        self._report(self._streak.add(self._pause.ended(ended)))
        if ended.halts or self._streak.verdict:
            self._halt(ended.error if ended.halts else self._streak.verdict)
        elif attempt.job["id"] == self._last_task and (ended.status == "succeeded" or ended.question):
            self.close()
        elif attempt.unmetered and not self.closing and self._plan()["token_budget"] is not None:
            self.unmetered = True
            self._halt(
                f"The plan has a token budget, but the agent reported no tokens for {attempt.job['id']}, so the budget "
                'cannot be kept. Have it write {"tokens": N} to $LONGPOLE_RESULT_FILE, or remove the budget:\n'
                f"  {on(options.url, 'edit', [options.plan], ['--clear', 'token-budget'])}"
            )

    def _report(self, endings: list[Ended]) -> None:
        for ended in endings:
            assert ended.attempt.lease
            self._ended[ended.attempt.lease] = ended
            self.report(ended.attempt.lease, ended.outcome())

    def reported(self, lease: Lease, outcome: Outcome, answer: Answer) -> None:
        if not (ended := self._ended.pop(lease, None)):
            return
        state, task = ended.attempt.state, lease.job["id"]
        if outcome["status"] != ended.status:  # the service refused the outcome
            ended = Ended(ended.attempt, outcome["status"], outcome["error"])
        self.screen.ended(ended, answer, self.context.options.url)
        if answer["accepted"] and ended.status == "succeeded" and not (state.merge or state.in_place or state.touched):
            self.unchanged.append(task)
        if self._pause.until and ended.limited:
            self.screen.paused(self._pause.until)
        if task == self._last_task and answer.get("status") == "failed":
            self.close()

    def tend(self, idle: Idle | None) -> None:
        for attempt in self._working:
            attempt.share_progress()
        if self.closing:
            self._report(self._streak.give_back())
        elif self._streak.held and (idle or not self.free()):  # the slot that a held failure freed has been offered
            crowded, seconds = bool(idle and idle.get("crowded")), self.context.options.quick_seconds
            self._report(self._streak.settle(self._working, seconds, crowded=crowded))

    def over(self, idle: Idle | None) -> bool:
        if self._pause.seconds_left:
            return self._plan()["state"] in ("succeeded", "cancelled", "stuck")
        if self._in_review:
            return not self._wait_for_review()
        return idle is not None and (idle["state"] == "finished" or not self._wait(idle))

    def _halt(self, why: str | None) -> None:
        if self.halted is None:
            self.halted = why
            self.close()
            if self._working:
                self.screen.say("Taking no more tasks. Those that are running may finish; Ctrl-C stops them.")

    def _plan(self) -> Any:
        """The plan's view, at most a few seconds old."""
        if time.monotonic() > self._last_plan[1] + POLL_SECONDS or self._last_plan[0] is None:
            self._last_plan = self.context.service.plan(self.given_up), time.monotonic()
        return self._last_plan[0]

    def _wait_for_review(self) -> bool:
        """False if the run should end instead."""
        assert self.context.checks.checkout
        self._in_review = self.context.checks.checkout.in_review(self._in_review, self.given_up)
        if not self._in_review:
            self.soon(lambda: None)  # asks for tasks again
            return True
        message = f"The work of {listing(self._in_review)} is in your files, so nothing starts until it is reviewed."
        if message != self._awaited[0]:
            self._awaited = (message, 0)
            self.screen.say(message, "yellow", "waiting")
            self.screen.causes(ending.causes(self.context.service, self.given_up) if self.context.options.wait else [])
        return self.context.options.wait and self._plan()["state"] != "cancelled"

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
