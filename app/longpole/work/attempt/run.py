"""One attempt from start to outcome, in place or in a worktree."""

from pathlib import Path

from longpole.client import Refused, Unreachable
from longpole.console import refusals
from longpole.work.attempt import agent, delivery, handover, in_worktree
from longpole.work.attempt.checks import Subject
from longpole.work.attempt.context import Context as Context
from longpole.work.attempt.delivery import Delivery, Failed
from longpole.work.attempt.state import Attempt, Ended, Job, Stopped
from longpole.work.git import clone, loose_files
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
    attempt, checks = subject.attempt, context.checks
    record, earlier = Record(attempt.folder), next(reversed(context.earlier(attempt.job).values()), None)
    record.update()
    before = _fingerprint(context.checkout, attempt.job)
    situation = delivery.situation(attempt.job, earlier)
    env, previous = checks.environment(subject), earlier.folder if earlier else None
    report = None
    try:
        report = agent.run(attempt, checks.options, Path.cwd(), env, checks.shell.to_guard, previous, situation)
    finally:
        touched = not context.checkout or _fingerprint(context.checkout, attempt.job) != before
        delivery.note_cut_short(attempt, report, touched, earlier)
    if report.verdict != "done":
        return agent.ended(attempt, report)
    if not touched:
        if not (report.says_succeeded or delivery.was_finished(attempt.job, earlier)):
            return agent.unchanged(attempt, report)
        attempt.unchanged = report.says_succeeded
    record.update(finished=True)
    Delivery(context, subject).check_in_place()
    record.update(finished=False)  # or a reopened task could succeed on this work again
    return Ended(attempt, "succeeded")


def _fingerprint(checkout: Path | None, job: Job) -> object:
    """It differs once a file that git does not ignore has been written, or a commit made."""
    if not checkout:
        return None
    git = clone.git_in(checkout).using(GIT_OPTIONAL_LOCKS="0")
    entries = git.names("status", "--porcelain", "--untracked-files=all", "--no-renames")
    folders = loose_files.empty_folders(git) if delivery.may_put_off(job) else []  # it may set a project up
    return git.commit("HEAD"), entries, loose_files.times(checkout, (entry[3:] for entry in entries)), folders
