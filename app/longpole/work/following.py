"""Keeps the plan's branch true to the plan: it has the work of every task that succeeded, and of none that was skipped.

Code moves only for a skip, and for a commit or branch that a person names. If work is missing, only a person can know
whether that is meant, so the run stops.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from threading import Event, Lock
from typing import Any

from longpole.console.commands import command, on
from longpole.core.wording import clip, listing
from longpole.work import history
from longpole.work.attempt import State, wait_until
from longpole.work.branch import ON_REMOTE, Branch
from longpole.work.checks import Checks
from longpole.work.git import GitError, MergeConflict
from longpole.work.history import Merge
from longpole.work.options import Halt
from longpole.work.queue import CheckFailure, MergeQueue, Rejected
from longpole.work.service import Service

_NEW_STATUS = {
    f"task.{name}" for name in ("ready", "blocked", "dispatched", "succeeded", "failed", "skipped", "stranded")
}
_ASSUME = "If the branch is right as it is, as after a squash, run the same command once with --assume-merged."


@dataclass(frozen=True, slots=True)
class _Gap:
    """A task that succeeded, and whose work the branch lacks. One of the last three says what can be done."""

    task: str
    title: str
    attempt: int
    ended_at: str
    named: tuple[str, str] | None = None  # the change that a person named, from one commit to another
    lost: str | None = None  # the task's commit, which is no longer on the branch
    advice: str = ""


@dataclass(slots=True)
class Follower:
    service: Service
    queue: MergeQueue
    checks: Checks
    _cursor: int | None = None  # the last event read
    _skipped: set[str] = field(default_factory=set)
    _running: set[str] = field(default_factory=set)
    _succeeded: dict[str, int | None] = field(default_factory=dict)  # with the number of its attempts, if known
    _found: dict[str, int] = field(default_factory=dict)  # succeeded and no gap, with its latest merge's attempt
    _lock: Lock = field(default_factory=Lock)

    @property
    def branch(self) -> Branch:
        return self.queue.branch

    def follow(self, stopped: Event) -> str:
        """Returns the branch's tip, which agrees with the plan. Raises Halt if that takes a person."""
        wait_until(lambda: self._lock.acquire(timeout=0.1), stopped, pause=0)
        try:
            self._read_plan(stopped)  # before the tip: a merge always comes before its report
            tip = self.branch.tip(stopped)
            merges = self.branch.history.at(tip)
            gaps = [gap for task in self._succeeded if (gap := self._gap(task, tip, stopped))]
            if not gaps:
                self._require_one_home(merges, stopped)
            skipped = {self.branch.names.mark(task): task for task in self._skipped}
            unwanted = [
                (skipped[mark], merge)
                for mark in merges
                if mark in skipped
                for merge in merges[mark]
                if merge.revertible and not merge.reverted
            ]
            return self._mend(gaps, unwanted, stopped) if gaps or unwanted else tip
        finally:
            self._lock.release()

    def _read_plan(self, stopped: Event) -> None:
        service = self.service
        if self._cursor is None:
            cursor = service.plan(stopped)["last_seq"]
            for task in service.tasks(stopped, page_size=1000):
                self._note(task["id"], task["status"], task["attempts_total"])
            self._cursor = cursor
            return
        while True:
            page = service.events(stopped, self._cursor)
            for event in page["events"]:
                if event["type"] in _NEW_STATUS:
                    status = event["type"].removeprefix("task.").replace("dispatched", "running")
                    self._note(event["task"], status, None)
                self._cursor = event["seq"]
            if not page["next_cursor"]:
                return

    def _note(self, task: str, status: str, attempts: int | None) -> None:
        self._skipped.discard(task)
        self._running.discard(task)
        self._found.pop(task, None)
        self._succeeded.pop(task, None)
        if status == "succeeded" and attempts != 0:
            self._succeeded[task] = attempts
        elif status in ("skipped", "running"):
            (self._skipped if status == "skipped" else self._running).add(task)

    def _require_one_home(self, merges: Mapping[str, list[Merge]], stopped: Event) -> None:
        """Until a first task is merged, the plan belongs to the clone whose running attempt began first."""
        branch = self.branch
        if any(branch.names.mark(task) in merges for task in self._succeeded):
            return
        theirs = [task for task in self._running if not self.checks.is_working_on(task)]
        attempts = [self.service.attempts(stopped, task)[0] for task in self._running] if theirs else []
        claims = [(each["started_at"], home) for each in attempts if (home := State.of(each).home)]
        if claims and (first := min(claims)[1]) != branch.home:
            raise Halt(f"This plan is being merged into {branch.name} on {first}. {_one_clone(first)}")

    def _gap(self, task: str, tip: str, stopped: Event) -> _Gap | None:
        merges = self.branch.merges(tip, task)
        latest = max((merge.attempt for merge in merges if not merge.reverted), default=0)
        if latest in (self._found.get(task), self._succeeded[task]):
            return None
        view = self.service.task(stopped, task)
        done = [each for each in view["attempts"] if each["status"] in ("succeeded", "done_elsewhere")]
        # Work may be reported by a later attempt than the one that merged it, but not after another success.
        if view["status"] == "succeeded" and done and latest <= (done[-2]["attempt"] if done[1:] else 0):
            last = done[-1]
            remedy = self._for_run(task, state, tip) if (state := State.of(last)) != State() else None
            if last["status"] == "done_elsewhere" and state == State():
                remedy = self._for_person(task, last, tip)
            if remedy:
                return _Gap(task, clip(view["title"] or task, 200), last["attempt"], last["ended_at"], **remedy)
        self._found[task] = latest
        return None

    def _for_run(self, task: str, state: State, tip: str) -> dict[str, Any] | None:
        """What can be done about the missing work of a task that a run finished. None if it made none."""
        branch, git = self.branch, self.branch.git
        if (work := state.in_place) and not history.holds(git, tip, work):
            if history.holds(git, "HEAD", work):
                return {"advice": f"It is on your HEAD: {branch.by_hand('git merge ' + git('rev-parse', 'HEAD')[:12])}"}
            return {"advice": f"It ran without a worktree in {work['checkout']}. Commit it, or go on there --in-place."}
        if not state.merge:
            return None
        again = f"To have it done again: {self._command('reopen', task)}"
        if any(merge.reverted for merge in branch.merges(tip, task)[:1]):
            return {"advice": f"Its commit was reverted. {again}"}
        if git.commit(state.merge):
            return None if git.contains(tip, state.merge) else {"lost": state.merge}
        if state.home == branch.home:
            return {"advice": f"Its commit is gone. {again}"}
        return {"advice": f"It was merged on {state.home}. {_one_clone(state.home or '')}"}

    def _for_person(self, task: str, attempt: Mapping[str, Any], tip: str) -> dict[str, Any] | None:
        """The change that the evidence of `longpole done` names, if the branch lacks it."""
        branch, git, evidence = self.branch, self.branch.git, str(attempt["evidence"]).strip()
        refs = (f"refs/{kind}/{evidence}" for kind in ("heads", "remotes") if re.fullmatch(r"[\w./+-]+", evidence))
        if ref := next(filter(git.commit, refs), None):
            ended = int(datetime.fromisoformat(attempt["ended_at"]).timestamp())
            commit = git.commit(git("rev-list", "-1", "--first-parent", f"--min-age={ended}", ref, "--"))
        else:
            commit = git.commit(evidence) if re.fullmatch(r"[0-9a-f]{7,64}", evidence) else None
        if not commit:
            if kept := branch.unmerged(task, tip):
                name_it = f"{self._command('reopen', task)} && {self._command('done', task, kept.branch)}"
                branch.say(
                    f"{task} is done, and no code was merged for it, since its evidence is no commit or branch. "
                    f"Attempt {kept.attempt} left work on {kept.branch}. To merge that: {name_it}"
                )
            return None
        if git.contains(tip, commit):
            return None
        # The user's other commits were not named. A commit among them stands for itself, and a branch for its own.
        users = [each for each in [branch.started_from()] if each and each != ref]
        if users and git.contains(users[0], commit) and git.commit(f"{commit}^"):
            return {"named": (git("rev-parse", f"{commit}^"), commit)}
        bases = [kept.base for kept in branch.kept(task) if kept.base and git.commit(kept.base)]
        return {"named": (git("merge-base", commit, tip, *users, *bases), commit)}

    def _mend(self, gaps: list[_Gap], unwanted: list[tuple[str, Merge]], stopped: Event) -> str:
        """One candidate holds all the changes, since the check need not pass between them."""
        branch, git, assume = self.branch, self.branch.git, self.service.options.assume_merged
        gaps.sort(key=lambda gap: datetime.fromisoformat(gap.ended_at))
        if not assume and (stuck := [gap for gap in gaps if not gap.named]):
            raise Halt(self._missing(stuck))
        added, removed = [gap.task for gap in gaps], list(dict.fromkeys(task for task, _ in unwanted))
        aims = [f"{'note' if assume else 'merge'} the work of {listing(added)}"] if added else []
        aim = " and ".join([*aims, *([f"revert the skipped {listing(removed)}"] if removed else [])])

        def build(commit: str) -> str:
            base = commit
            for task, merge in unwanted:
                if not any(each.reverted and each.attempt == merge.attempt for each in branch.merges(base, task)):
                    trailer = history.revert_trailer(branch.names.mark(task), merge.attempt)
                    files = git.applied(commit, merge.commit, f"{merge.commit}^")
                    text = history.message(f"Revert {task}, which was skipped", None, trailer)
                    commit = git.new_commit(files, [commit], text)
            for gap in gaps:
                trailer = history.trailer(branch.names.mark(gap.task), gap.attempt)
                if gap.named and not assume:
                    files, subject = git.applied(commit, *gap.named), gap.title
                else:
                    files, subject = f"{commit}^{{tree}}", f"Take {gap.task} as merged"
                commit = git.new_commit(files, [commit], history.message(subject, None, trailer))
            return tree.hold(commit) if tree else commit

        def check(base: str, commit: str, stopped: Event, turn: Callable[[], None]) -> CheckFailure | None:
            needed = self.checks.need_no_task and (unwanted or not assume)
            return self.checks.judge(attempt, tree, commit, stopped, turn) if needed else None

        branch.say(f"Making {branch.name} follow the plan: about to {aim}.")
        try:
            with self.checks.own(stopped) as (attempt, tree):
                tip = self.queue.merge(build, check, lambda _: None, stopped)
        except (MergeConflict, Rejected, GitError) as error:
            cause = f"There is a conflict in {error}." if isinstance(error, MergeConflict) else str(error)
            steps = [f"git revert -m 1 {merge.commit[:12]}" for _, merge in unwanted]
            steps += [f"git merge {gap.named[1][:12]}" for gap in gaps if gap.named]
            other_way = f"Or keep the work: {self._command('retry', removed[0])}" if removed else _ASSUME
            way_out = f"Do it by hand: {branch.by_hand(*steps)}\n{other_way}"
            raise Halt(f"{branch.name} has to {aim}, and that failed. {cause}\n{way_out}") from None
        for gap in (gap for gap in gaps if gap.named and not assume):
            branch.retire(gap.task)
        return tip

    def _missing(self, gaps: list[_Gap]) -> str:
        lines = [f"{listing([gap.task for gap in gaps])} succeeded, but {self.branch.name} here lacks the work."]
        lines += [f"{gap.task}: {gap.advice}" for gap in gaps if gap.advice][:1]
        if lost := [gap.lost[:12] for gap in gaps if gap.lost]:
            pick = f"git cherry-pick --keep-redundant-commits -m 1 {' '.join(lost)}"
            lines.append(f"If it was lost by mistake, bring it back: {self.branch.by_hand(pick)}")
        assume = command(self.service.options.url, "work", self.branch.names.plan, "--assume-merged")
        return "\n".join([*lines, f"If the branch is right as it is, as after a squash, say so once: {assume} -- ..."])

    def _command(self, verb: str, task: str, *words: str) -> str:
        return on(self.service.options.url, verb, [self.branch.names.plan, task, *words])


def _one_clone(home: str) -> str:
    if home == ON_REMOTE:
        return "Give every run the same --remote."
    return "Run it in that clone, or give every run `--remote origin`, the one in that clone first."
