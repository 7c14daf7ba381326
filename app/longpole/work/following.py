"""Keeps the plan's branch true to the plan: it has the work of every task that succeeded, and of none that was skipped.

What can be put right is, through the merge queue and its check. For the rest, the run stops and names the way out.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from threading import Event, Lock
from typing import Any

from longpole.console.commands import command
from longpole.core.wording import listing
from longpole.work import places, records
from longpole.work.attempt.checks import Checks
from longpole.work.attempt.state import Stopped
from longpole.work.git import history, merging
from longpole.work.git.branch import Branch
from longpole.work.git.clone import GitError
from longpole.work.git.history import Merge
from longpole.work.git.merging import Conflict
from longpole.work.git.queue import Queue, Rejected
from longpole.work.options import Halt
from longpole.work.service import Service

_NEW_STATUS = {
    f"task.{name}" for name in ("ready", "blocked", "dispatched", "succeeded", "failed", "skipped", "stranded")
}
_HASH = re.compile(r"\b[0-9a-f]{7,64}\b")
_HASHES_TRIED = 10
_ASSUME = "If the branch needs nothing more for this, run `longpole work` with --assume-merged."


@dataclass(frozen=True, slots=True)
class _Gap:
    """A task that succeeded, and whose work the branch lacks."""

    task: str
    attempt: int
    commit: str | None  # the work, if this clone has it and it is meant to be merged
    why: str = ""  # otherwise the cause and the way out


@dataclass(slots=True)
class Follower:
    service: Service
    queue: Queue
    checks: Checks
    _cursor: int | None = None  # the last event read
    _skipped: set[str] = field(default_factory=set)
    _running: set[str] = field(default_factory=set)
    _succeeded: dict[str, int | None] = field(default_factory=dict)  # with the number of its attempts, if known
    _found: set[str] = field(default_factory=set)  # succeeded, and known to be at `_tip`
    _tip: str = ""
    _lock: Lock = field(default_factory=Lock)

    @property
    def branch(self) -> Branch:
        return self.queue.branch

    def follow(self, stopped: Event) -> str:
        """Returns the branch's tip, which agrees with the plan. Raises Halt if that takes a person."""
        while not self._lock.acquire(timeout=0.1):
            if stopped.is_set():
                raise Stopped
        try:
            self._read_plan(stopped)  # before the tip: a merge always comes before its report
            tip = self.branch.tip(stopped)
            if self._tip and not self.branch.git.contains(tip, self._tip):
                self._found.clear()
            self._tip, merges = tip, self.branch.history.at(tip)
            gaps = [gap for task in self._succeeded if task not in self._found and (gap := self._gap(task, stopped))]
            if not gaps:
                self._require_one_home(merges, stopped)
            skipped = {self.branch.places.mark(task): task for task in self._skipped}
            unwanted = [
                (skipped[mark], merge)
                for mark in merges
                if mark in skipped
                for merge in merges[mark]
                if merge.revertible and not merge.reverted
            ]
            if gaps or unwanted:
                self._tip = self._mend(gaps, unwanted, stopped)
            return self._tip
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
                    self._note(
                        event["task"], event["type"].removeprefix("task.").replace("dispatched", "running"), None
                    )
                self._cursor = event["seq"]
            if not page["next_cursor"]:
                return

    def _note(self, task: str, status: str, attempts: int | None) -> None:
        for known in (self._skipped, self._running, self._found):
            known.discard(task)
        self._succeeded.pop(task, None)
        if status == "succeeded" and attempts != 0:
            self._succeeded[task] = attempts
        elif status in ("skipped", "running"):
            (self._skipped if status == "skipped" else self._running).add(task)

    def _require_one_home(self, merges: Mapping[str, list[Merge]], stopped: Event) -> None:
        """Until a first task is merged, the plan belongs to the clone whose running attempt began first."""
        branch = self.branch
        if any(branch.places.mark(task) in merges for task in self._succeeded):
            return
        theirs = [task for task in self._running if not self.checks.is_working_on(task)]
        attempts = [self.service.attempts(stopped, task)[0] for task in self._running] if theirs else []
        claims = [(each["started_at"], str(at)) for each in attempts if (at := history.evidence(each).get("home"))]
        if claims and (home := min(claims)[1]) != branch.home:
            raise Halt(f"This plan is being merged into {branch.name} on {home}. {self._one_clone(home)}")

    def _one_clone(self, home: str) -> str:
        if home == history.ON_REMOTE:
            return "Give every run the same --remote."
        return "Run it in that clone, or give every run `--remote origin`, the one in that clone first."

    def _gap(self, task: str, stopped: Event) -> _Gap | None:
        merges = self.branch.merges(self._tip, task)
        latest = next((merge.attempt for merge in merges if not merge.reverted), 0)
        gap = None
        if latest != self._succeeded[task] and (view := self.service.task(stopped, task))["attempts"]:
            attempt = view["attempts"][-1]
            if view["status"] == "succeeded" and latest < attempt["attempt"]:
                by_hand = attempt["status"] == "done_elsewhere" and not history.evidence(attempt)
                gap = (self._done_by_hand if by_hand else self._done_by_run)(task, attempt, merges)
        if not gap:
            self._found.add(task)
        return gap

    def _done_by_run(self, task: str, attempt: Mapping[str, Any], merges: list[Merge]) -> _Gap | None:
        evidence, git, gap = history.evidence(attempt), self.branch.git, partial(_Gap, task, attempt["attempt"])
        if (work := evidence.get("in_place")) and not history.holds(git, self._tip, work):
            if history.holds(git, "HEAD", work):
                return gap(git.commit("HEAD"))
            return gap(None, f"It ran without a worktree in {work['checkout']}. Commit it, or go on there --in-place.")
        if not (commit := evidence.get("merge")):
            return None
        if any(merge.commit == commit and merge.reverted for merge in merges):
            return gap(None, self._reverted(task))
        if not git.commit(commit):
            return gap(None, f"It was merged on {evidence.get('home')}. {self._one_clone(evidence.get('home', ''))}")
        return None if git.contains(self._tip, commit) else gap(commit)

    def _done_by_hand(self, task: str, attempt: Mapping[str, Any], merges: list[Merge]) -> _Gap | None:
        """Looks for the person's commit: the one that they named, or else one that continues the task's attempt."""
        branch, git, tip, gap = self.branch, self.branch.git, self._tip, partial(_Gap, task, attempt["attempt"])
        if named := self._named_commit(attempt):
            return None if git.contains(tip, named) else gap(named)
        if not (kept := branch.unmerged(task, tip)):
            # Nothing shows which files it needed, so take all that their own branch had by then.
            if (ref := branch.started_from()) and (own := self._as_of(ref, attempt)) and not git.contains(tip, own):
                return gap(own)
            return gap(None, self._reverted(task)) if merges and merges[0].reverted else None
        record = records.of_task(branch.places, task).get(kept.attempt)
        if record and record.facts.commit not in (None, kept.commit):  # they committed on the attempt's branch
            return gap(kept.commit)
        heirs = git.refs("--contains", kept.commit, "refs/heads")
        if theirs := {commit for ref, commit in heirs.items() if places.ATTEMPT_BRANCHES not in ref.split("/")}:
            return gap(head if (head := git.commit("HEAD")) in theirs else min(theirs))
        files = git.changed(git("merge-base", tip, kept.commit), kept.commit)

        def touched_by_hand(*revisions: str) -> bool:
            began = git("log", "-1", "--format=%ct", kept.commit)
            search = ("--first-parent", f"--max-age={began}", "--invert-grep", f"--grep={history.TRAILERS}", "--stdin")
            lines = "\n".join([*revisions, f"^{kept.commit}", "--", *files, ""])
            return bool(git.using(GIT_LITERAL_PATHSPECS="1")("rev-list", "-1", *search, stdin=lines))

        if touched_by_hand(tip):
            return None
        if touched_by_hand("HEAD", f"^{tip}"):
            return gap(git.commit("HEAD"))
        way_out = f"Merge that: git switch {branch.name}; git merge {kept.branch}; git switch -"
        return gap(None, f"It was marked as done, and its work is on {kept.branch}. {way_out}")

    def _named_commit(self, attempt: Mapping[str, Any]) -> str | None:
        git, text = self.branch.git, str(attempt["evidence"])
        if re.fullmatch(r"[\w./-]+", text) and git.commit(ref := f"refs/heads/{text}"):
            return self._as_of(ref, attempt)
        return next(filter(None, map(git.commit, _HASH.findall(text)[:_HASHES_TRIED])), None)

    def _as_of(self, ref: str, attempt: Mapping[str, Any]) -> str | None:
        """The commit that a branch was at when the attempt ended."""
        ended = int(datetime.fromisoformat(attempt["ended_at"]).timestamp())
        return self.branch.git("rev-list", "-1", "--first-parent", f"--min-age={ended}", ref, "--") or None

    def _mend(self, gaps: list[_Gap], unwanted: list[tuple[str, Merge]], stopped: Event) -> str:
        """One candidate holds all the changes, since the check need not pass between them."""
        branch, git, assume = self.branch, self.branch.git, self.service.options.assume_merged
        if not assume and (stuck := [gap for gap in gaps if not gap.commit]):
            lacks = f"{listing([gap.task for gap in stuck])} succeeded, but {branch.name} here lacks the work."
            raise Halt(f"{lacks}\n{stuck[0].task}: {stuck[0].why}\n{_ASSUME}")
        added, removed = [gap.task for gap in gaps], list(dict.fromkeys(task for task, _ in unwanted))
        aims = [f"{'note' if assume else 'merge'} the work of {listing(added)}"] if added else []
        aim = " and ".join([*aims, *([f"revert the skipped {listing(removed)}"] if removed else [])])

        def build(base: str) -> str:
            commit = base
            for task, merge in unwanted:
                if not any(each.reverted and each.commit == merge.commit for each in branch.merges(base, task)):
                    commit = merging.revert(git, commit, merge.commit, f"Revert {task}, which was skipped")
            for gap in gaps:
                trailer = history.trailer(branch.places.mark(gap.task), gap.attempt)
                if assume:
                    commit = git.new_commit(f"{commit}^{{tree}}", [commit], f"Take {gap.task} as merged\n\n{trailer}")
                elif gap.commit:
                    commit = merging.merge(git, commit, gap.commit, f"Merge {gap.task}\n\n{trailer}")
            return commit

        branch.say(f"Making {branch.name} follow the plan: about to {aim}.")
        try:
            with self.checks.own(stopped) as subject:
                checked = self.checks.need_no_task and (unwanted or not assume)
                check = partial(self.checks.run, subject) if checked else lambda *_, **__: None
                tip = self.queue.merge(build, check, lambda _: None, stopped)
        except (Conflict, Rejected, GitError) as error:
            cause = f"There is a conflict in {error}." if isinstance(error, Conflict) else str(error)
            steps = [f"git revert -m 1 {merge.commit[:12]}" for _, merge in unwanted]
            steps += [f"git merge {gap.commit[:12]}" for gap in gaps if gap.commit]
            way_out = f"Do it by hand: git switch {branch.name}; {'; '.join(steps)}; git switch -"
            other_way = f"Or keep the work: {self._command('retry', removed[0])}" if removed else _ASSUME
            raise Halt(f"{branch.name} has to {aim}, and that failed. {cause}\n{way_out}\n{other_way}") from None
        for task in added:
            branch.drop_merged(task, tip)
        return tip

    def _reverted(self, task: str) -> str:
        return f"Its merge was reverted. To have it done again: {self._command('reopen', task)}"

    def _command(self, verb: str, task: str) -> str:
        return command(self.service.options.url, verb, self.branch.places.plan, task)
