"""Takes an attempt's finished work through the check, and to the plan's branch."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from threading import Event

from longpole.core.wording import clip, last_line
from longpole.work import history, protection
from longpole.work.attempt import Job, LocalAttempt
from longpole.work.checks import FLAKY, HERE
from longpole.work.context import Context
from longpole.work.git import Change, Git
from longpole.work.options import Halt
from longpole.work.queue import CheckFailure, Rejected
from longpole.work.worktree import Worktree

_PUT_OFF = "The check was put off: it fails now, and a later task must pass it."


class Failed(Exception):
    """The task is to blame. The text becomes the next attempt's last error."""


class ChangedTests(Exception):
    """The work passes only with its own changes to protected files, which the attempt's state lists."""


def subject(job: Job) -> str:
    return clip(job["title"] or job["id"], 200)


def deferral(job: Job) -> bool | str:
    """True if the user lets the check fail after this task. A string is import's guess, and excuses less."""
    mark = job["metadata"].get("defer_check")
    return mark if mark in (True, "if_failing") else False


def landing_onto(job: Job) -> str | None:
    """For the task of `longpole land --fix`: the commit of the user's that it has to merge."""
    onto = job["metadata"].get("land_onto")
    return onto if isinstance(onto, str) and onto.isalnum() else None


def own_changes(git: Git, job: Job, old: str, new: str) -> list[Change]:
    """Without those that came in from the user's branch."""
    if not (onto := landing_onto(job)):
        return git.changes(old, new)
    merged, conflicts = git.merge(old, onto)
    theirs = {each.path: each for each in git.changes(onto, new)}
    own = (theirs.get(each.path) if each.path in conflicts else each for each in git.changes(merged, new))
    return [each for each in own if each]


@dataclass(slots=True)
class Delivery:
    context: Context
    attempt: LocalAttempt
    tree: Worktree | None  # None outside a repository
    tests_accepted: bool = False  # a person or a reviewer has agreed to the work's changes to tests
    _built: dict[str, str] = field(default_factory=dict)  # the task's commit on each base
    _passed: set[str] = field(default_factory=set)

    def check(self) -> None:
        """Check the work in place, or on the branch's tip, and move nothing. Raises as `finish` does."""
        branch, stopped = self.context.branch, self.attempt.stopped

        def check() -> None:
            base = branch.tip(stopped) if branch else HERE
            commit = self._build(base) if branch and self.attempt.state.work else base
            if failure := self._check(base, commit, stopped, lambda: None):
                raise Rejected(failure, base)

        self._until_passed(check)

    def finish(self) -> None:
        """Raises MergeConflict, Failed, ChangedTests, Halt or Stopped unless the task may be reported as a success."""
        attempt, follower = self.attempt, self.context.follower
        if follower and attempt.state.work:
            branch, task = follower.branch, attempt.job["id"]
            known = branch.merges(follower.follow(attempt.stopped), task)

            def confirm(base: str) -> None:
                if branch.merges(base, task) != known and attempt.lease:  # by a run that was frozen past its lease
                    attempt.lease.stop("an earlier attempt was merged meanwhile")
                attempt.step = "merging"
                attempt.confirm()

            def merge() -> None:
                commit = follower.queue.merge(self._build, self._check, confirm, attempt.stopped)
                if not landing_onto(attempt.job):
                    base = next(base for base, built in self._built.items() if built == commit)
                    branch.history.extend(base, commit, self._message())
                attempt.note(merge=commit, branch=None)
                branch.retire(task, attempt.state.work)

            self._until_passed(merge)
        else:
            self.check()
            if checkout := self.context.checks.checkout:
                checkout.settle(attempt.job["id"])
        output = attempt.state.output
        if attempt.state.check == "put off":
            self.context.checks.forget_start()
            attempt.remarks.append(_PUT_OFF)
            if isinstance(output, str | None) and _PUT_OFF not in (output or ""):
                output = f"{output or ''}\n\n{_PUT_OFF}".strip()
        attempt.note(output=output, succeeded=True, finished=False, review=False)

    def _message(self) -> str:
        attempt, job = self.attempt, self.attempt.job
        trailers = [history.trailer(self.context.names.mark(job["id"]), job["attempt"], attempt.folder.name)]
        trailers += [history.MAY_FAIL] if deferral(job) else []
        return history.message(subject(job), attempt.state.summary, *trailers)

    def _build(self, base: str) -> str:
        """The task's one commit: its work on top of `base`."""
        tree, state = self.tree, self.attempt.state
        assert tree and state.base and state.work
        git = tree.clone.git
        if base not in self._built or not git.commit(self._built[base]):
            parents = filter(None, [base, landing_onto(self.attempt.job)])
            self._built[base] = git.new_commit(git.applied(base, state.base, state.work), parents, self._message())
        return tree.hold(self._built[base])

    def _check(self, base: str, commit: str, stopped: Event, turn: Callable[[], None]) -> CheckFailure | None:
        attempt, checks, deferred = self.attempt, self.context.checks, deferral(self.attempt.job)
        if not checks.options.check:
            return None
        failure = None
        if commit not in self._passed:
            if failure := checks.judge(attempt, self.tree, commit, stopped, turn):
                excused = deferred is True or (deferred and self._fails_only_new_tests(base, commit, stopped))
                attempt.note(check="put off" if excused else "failed", check_error=failure.error)
                if not excused:
                    return failure
            else:
                self._passed.add(commit)
                attempt.note(check="flaky" if FLAKY in attempt.remarks else "passed", check_error=None)
        old, new = base or attempt.state.base, commit or attempt.state.work
        if self.tree and old and new and not (self.tests_accepted or checks.options.no_protect or deferred is True):
            changes = own_changes(git := self.tree.clone.git, attempt.job, old, new)
            inside = [] if checks.options.protect else protection.with_changed_tests_inside(git, changes)
            edits, files = self._as_they_were(old, changes)
            if inside:
                return CheckFailure("", changed_tests=(*inside, *files))
            if files and not failure and (again := self._judge_edited(new, edits, stopped, turn)):
                return replace(again, changed_tests=tuple(files))
        if not failure:
            checks.note_pass(commit)
        return None

    def _as_they_were(self, old: str, changes: list[Change]) -> tuple[dict[str, str], list[str]]:
        assert self.tree
        options, clone = self.context.options, self.tree.clone
        scripts = protection.named_by(options.check or "", clone.prefix, clone.git, old)
        return protection.as_they_were(clone.git, old, changes, options.protect, scripts)

    def _judge_edited(
        self, commit: str, edits: dict[str, str], stopped: Event, turn: Callable[[], None] = lambda: None
    ) -> CheckFailure | None:
        assert self.tree
        git = self.tree.clone.git
        edited = git.new_commit(git.edited(f"{commit}^{{tree}}", edits), [commit], "With the tests as they were")
        return self.context.checks.judge(self.attempt, self.tree, self.tree.hold(edited), stopped, turn)

    def _fails_only_new_tests(self, base: str, commit: str, stopped: Event) -> bool:
        """Whether the check has never passed, or still passes with the tests as they were when it last did."""
        attempt, checks, new = self.attempt, self.context.checks, commit or self.attempt.state.work
        for old in self._since_last_sure(base):
            if not checks.judge_once(attempt, self.tree, old, stopped):
                assert self.tree and new
                edits, _ = self._as_they_were(old, own_changes(self.tree.clone.git, attempt.job, old, new))
                return bool(edits and not self._judge_edited(new, edits, stopped))
        return not checks.last_passed()

    def _since_last_sure(self, base: str) -> Iterator[str]:
        """The commits on which the check may last have passed, newest first: back to one that had to pass it."""
        checks = self.context.checks
        if branch := self.context.branch:
            marked = {each.commit for merges in branch.history.at(base).values() for each in merges if each.may_fail}
            for commit in branch.git("rev-list", "--first-parent", f"-{len(marked) + 1}", base).split():
                yield commit
                if commit not in marked:
                    return
        elif checks.checkout and (start := self.attempt.state.base):
            yield checks.checkout.git.commit(checks.last_passed() or "") or start

    def _until_passed(self, step: Callable[[], None]) -> None:
        """If the check fails without this work too, the task is not to blame: wait for another task to mend it."""
        checks, attempt = self.context.checks, self.attempt
        while True:
            passes = checks.passes
            try:
                return step()
            except Rejected as rejection:
                failure = rejection.failure
                if failure.changed_tests:
                    attempt.note(changed_tests=list(failure.changed_tests)[:100], check_error=failure.error)
                    raise ChangedTests from None
                unknowable = failure.cannot_start and not checks.need_no_task
                if not (before := failure if unknowable else self._failure_before(rejection.base)):
                    raise Failed(failure.error) from None
                if not checks.wait_for_mend(attempt, passes):
                    raise self._unmended(failure, before) from None

    def _failure_before(self, base: str) -> CheckFailure | None:
        if branch := self.context.branch:
            latest = next(iter(branch.history.at(base).values()), [])
            if latest and latest[0].may_fail:  # the plan expects it to fail, and this task to mend it
                return None
        return self.context.checks.before_work(base, self.attempt.stopped)

    def _unmended(self, failure: CheckFailure, before: CheckFailure) -> Exception:
        if failure.cannot_start:
            return Halt(f"--check could not start.\n{last_line(failure.error)}\n{failure.advice}".strip())
        counts = self.context.service.plan(self.attempt.stopped)["counts"]
        cause, _, output = failure.error.partition("\n")
        # If all else waits for this task, it is the one to mend the check. But no task can mend missing packages.
        if counts["ready"] + counts["running"] <= 1 and not failure.advice:
            return Failed(f"{cause} It already failed before this task's work.\n{output}".strip())
        advice = failure.advice or (
            "Mend it or change --check, and run this again. If a task is to mend it, make the others wait for that one."
        )
        return Halt(
            "The check already fails before any work, and no task has mended it. No try was spent.\n"
            f"{before.error}\n{advice}"
        )
