"""Takes an attempt's finished work through the check, and then to the plan's branch or to a reviewer."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Event
from typing import Any

from longpole.core.wording import clip, last_line
from longpole.work.attempt.agent import Report
from longpole.work.attempt.checks import Subject
from longpole.work.attempt.context import Context
from longpole.work.attempt.state import Attempt, Job
from longpole.work.git import history, merging
from longpole.work.git.queue import Failure, Rejected
from longpole.work.options import Halt
from longpole.work.records import Facts, Record

_PUT_OFF = "The check was put off: it fails now, and a later task must pass it."
_EVIDENCE_OUTPUT_BYTES = 100_000


class Failed(Exception):
    """The task is to blame. The text becomes the next attempt's last error."""


def subject_line(job: Job) -> str:
    return clip(": ".join(filter(None, [job["id"], job["title"]])), 200)


def may_put_off(job: Job) -> bool:
    return job["metadata"].get("defer_check") in (True, "if_failing")


def last_note(job: Job) -> str | None:
    return job["notes"][-1]["kind"] if job["notes"] else None


def was_finished(job: Job, earlier: Record | None) -> bool:
    """Whether the earlier work may stand as it is.

    It may if this attempt only continues an agent that was cut short, or if that agent called it done and nobody has
    asked for more.
    """
    facts = earlier.facts if earlier else Facts()
    return facts.cut_short or (facts.finished and last_note(job) not in ("answer", "retry", "reopen"))


def note_cut_short(attempt: Attempt, report: Report | None, touched: bool, earlier: Record | None) -> None:
    """`report` is None if the agent was stopped."""
    if report is None or report.verdict in ("limit", "login"):
        Record(attempt.folder).update(cut_short=touched or bool(earlier and earlier.facts.cut_short))


def situation(job: Job, earlier: Record | None) -> str:
    """What the prompt has to add about the check."""
    parts = []
    if may_put_off(job):
        parts.append("The check may still fail after this task, since a later one must pass it. Do only this task.")
    if earlier and (error := earlier.facts.check_error):
        parts.append(f"The check failed on your work, and before it too. {error}")
    return "\n\n".join(parts)


def add_evidence(attempt: Attempt, **facts: Any) -> None:
    """Add to what the service is told about the attempt's work. Runs in other clones go by it."""
    known = attempt.evidence.get("longpole", {}) | facts
    attempt.evidence = {"longpole": {name: value for name, value in known.items() if value is not None}}


def portable(output: Any) -> Any:
    """The output, if it is small enough to wait in the evidence for whichever run reports the success."""
    return output if len(json.dumps(output)) <= _EVIDENCE_OUTPUT_BYTES else None


@dataclass(slots=True)
class Delivery:
    context: Context
    subject: Subject
    _excused: bool = field(init=False)  # the work is accepted even if the check fails
    _put_off: bool = False  # and it did fail

    def __post_init__(self) -> None:
        job, blame_is_known = self.subject.attempt.job, self.context.repository and self.context.checks.need_no_task
        self._excused = may_put_off(job) and not (job["metadata"]["defer_check"] == "if_failing" and blame_is_known)

    def check_in_place(self) -> None:
        def check() -> None:
            if failure := self._judge(""):
                raise Rejected(failure, "")

        self._until_passed(check)
        self._note_put_off()

    def check(self, work: str | None) -> None:
        """Check the work on the branch's tip, and move nothing."""
        repository, stopped = self.context.repository, self.subject.attempt.stopped
        assert repository

        def check() -> None:
            tip = repository.branch.tip(stopped)
            if failure := self._judge(self._merged(tip, work) if work else tip):
                raise Rejected(failure, tip)

        self._until_passed(check)
        self._note_put_off()

    def merge(self, work: str) -> None:
        """Raises Conflict, Failed, Halt or Stopped if the branch was not moved."""
        repository, attempt = self.context.repository, self.subject.attempt
        assert repository
        branch, task = repository.branch, attempt.job["id"]
        known = branch.merges(repository.follower.follow(attempt.stopped), task)
        Record(attempt.folder).update(output=attempt.output)
        add_evidence(attempt, output=portable(attempt.output))

        def confirm(base: str) -> None:
            if branch.merges(base, task) != known:  # by a run that was frozen past its lease
                attempt.stop("an earlier attempt was merged meanwhile")
            attempt.step = "merging"
            attempt.confirm()

        def merge() -> None:
            commit = repository.queue.merge(lambda base: self._merged(base, work), self._run, confirm, attempt.stopped)
            add_evidence(attempt, merge=commit, branch=None, output=None)
            attempt.kept = None
            branch.drop_merged(task, commit)

        self._until_passed(merge)
        self._note_put_off()

    def _merged(self, base: str, work: str) -> str:
        assert self.context.repository
        attempt, job = self.subject.attempt, self.subject.attempt.job
        trailers = [history.trailer(self.context.places.mark(job["id"]), job["attempt"], attempt.folder.name)]
        trailers += [history.MAY_FAIL] if self._excused else []
        message = "\n".join([f"Merge {subject_line(job)}", "", *trailers])
        return merging.merge(self.context.repository.branch.git, base, work, message)

    def _run(self, commit: str, stopped: Event, *, alone: bool) -> Failure | None:
        failure = self.context.checks.run(self.subject, commit, stopped, alone=alone)
        self._put_off = bool(failure) and self._excused
        return None if self._put_off else failure

    def _judge(self, commit: str) -> Failure | None:
        attempt = self.subject.attempt
        if self._excused:
            return self._run(commit, attempt.stopped, alone=False)
        return self.context.checks.judge(self.subject, commit, attempt.stopped)

    def _note_put_off(self) -> None:
        attempt = self.subject.attempt
        if self._put_off:
            self.context.checks.forget_start()
            add_evidence(attempt, check="put off")
            Record(attempt.folder).update(put_off=True)
            attempt.remarks.append(_PUT_OFF)
            output = "" if attempt.output is None else portable(attempt.output)
            if isinstance(output, str) and _PUT_OFF not in output:
                attempt.output = f"{output}\n\n{_PUT_OFF}".strip()

    def _until_passed(self, step: Callable[[], None]) -> None:
        """If the check fails without this work too, the task is not to blame: wait for another task to mend it."""
        checks, attempt = self.context.checks, self.subject.attempt
        while True:
            passes = checks.passes
            try:
                return step()
            except Rejected as rejection:
                if may_put_off(attempt.job) and checks.before_work(rejection.base, attempt.stopped):
                    self._excused = True
                    continue
                failure = rejection.failure
                unknowable = failure.cannot_start and not checks.need_no_task
                if not (before := failure if unknowable else self._failure_before(rejection.base)):
                    raise Failed(failure.error) from None
                if not checks.wait_for_mend(attempt, passes):
                    raise self._unmended(failure, before) from None

    def _failure_before(self, base: str) -> Failure | None:
        if repository := self.context.repository:
            latest = next(iter(repository.branch.history.at(base).values()), [])
            if latest and latest[0].may_fail:  # the plan expects it to fail, and this task to mend it
                return None
        return self.context.checks.before_work(base, self.subject.attempt.stopped)

    def _unmended(self, failure: Failure, before: Failure) -> Exception:
        attempt = self.subject.attempt
        if failure.cannot_start:
            return Halt(f"--check could not start.\n{last_line(failure.error)}\n{failure.advice}".strip())
        counts = self.context.service.plan(attempt.stopped)["counts"]
        cause, _, output = failure.error.partition("\n")
        # If all else waits for this task, it is the one to mend the check. But no task can mend missing packages.
        if counts["ready"] + counts["running"] <= 1 and not failure.advice:
            return Failed(f"{cause} It already failed before this task's work.\n{output}".strip())
        Record(attempt.folder).update(check_error=failure.error)
        advice = failure.advice or (
            "Mend it or change --check, and run this again. If a task is to mend it, make the others wait for that one."
        )
        return Halt(
            "The check already fails before any work, and no task has mended it. No try was spent.\n"
            f"{before.error}\n{advice}"
        )
