"""One attempt from start to outcome, in place or in a worktree."""

from pathlib import Path

from longpole.client import Refused, Unreachable
from longpole.console import refusals
from longpole.work.attempt import agent, delivery, handover, in_worktree
from longpole.work.attempt.checks import Subject
from longpole.work.attempt.context import Context
from longpole.work.attempt.delivery import Delivery, Failed
from longpole.work.attempt.state import Attempt, Ended, Stopped
from longpole.work.git.clone import GitError
from longpole.work.options import Halt
from longpole.work.records import Record


def run(context: Context, attempt: Attempt) -> Ended:
    try:
        with context.checks.working(attempt):
            variables = handover.variables(attempt)
            if context.repository:
                return in_worktree.run(context, context.repository, attempt, variables)
            return _in_place(context, Subject(attempt, variables))
    except Failed as failure:
        return Ended(attempt, "failed", str(failure))
    except (Stopped, Unreachable):
        attempt.remarks.insert(0, f"Stopped: {attempt.why_stopped}.")
        return Ended(attempt, "released")
    except (Halt, GitError, Refused, OSError) as error:
        return Ended(attempt, "released", refusals.message(error), halts=True)


def _in_place(context: Context, subject: Subject) -> Ended:
    attempt, checks, checkout = subject.attempt, context.checks, context.checkout
    record, earlier = Record(attempt.folder), next(reversed(context.earlier(attempt.job).values()), None)
    record.update()
    sets_up = delivery.may_put_off(attempt.job)  # such a task may make nothing but folders
    if checkout:
        checkout.require_others_work(attempt.stopped)
    before = checkout.fingerprint(with_folders=sets_up) if checkout else None
    situation = delivery.situation(attempt.job, earlier)
    env, previous = checks.environment(subject), earlier.folder if earlier else None
    report = None
    try:
        report = agent.run(attempt, checks.options, Path.cwd(), env, checks.shell.to_guard, previous, situation)
    finally:
        after = checkout.fingerprint(with_folders=sets_up) if checkout else None
        touched = not checkout or after != before
        delivery.note_cut_short(attempt, report, touched, earlier)
    if report.verdict != "done":
        return agent.ended(attempt, report)
    if not (touched or delivery.was_finished(attempt.job, earlier)):
        if not report.says_succeeded:
            return agent.unchanged(attempt, report)
        attempt.unchanged = True
    elif checkout and before and after:
        delivery.add_evidence(attempt, in_place=checkout.changes(before, after))
    record.update(finished=True)
    Delivery(context, subject).check_in_place()
    record.update(finished=False)  # or a reopened task could succeed on this work again
    if checkout:
        checkout.present.add(attempt.job["id"])
    return Ended(attempt, "succeeded")
