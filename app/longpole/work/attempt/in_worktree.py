"""An attempt in a worktree: it goes on from the task's earlier work, and ends on the plan's branch or on its own."""

import posixpath
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from longpole.console.commands import command
from longpole.core.scheduling import paths
from longpole.core.wording import clip, count, listing
from longpole.work import records
from longpole.work.attempt import agent, delivery, preflight
from longpole.work.attempt.agent import Report
from longpole.work.attempt.checks import Subject
from longpole.work.attempt.context import Context, Repository
from longpole.work.attempt.delivery import Delivery, Failed, add_evidence
from longpole.work.attempt.state import Attempt, Ended
from longpole.work.git import history, loose_files, saving, worktrees
from longpole.work.git.branch import Kept
from longpole.work.git.clone import GitError
from longpole.work.git.folders import Worktree
from longpole.work.git.merging import Conflict
from longpole.work.git.saving import Saved
from longpole.work.options import Halt
from longpole.work.records import Record, Settings

_WORDS_FOR_REVIEWER = 2_000
_PLACES_TOLD = 20
_RESOLVE = (
    "It was merged with other tasks' work, and these files conflict. Edit each so that both changes hold, and remove "
    "the conflict markers. You need not run git."
)


def run(context: Context, repository: Repository, attempt: Attempt, variables: Mapping[str, str]) -> Ended:
    options, branch, task = context.service.options, repository.branch, attempt.job["id"]
    cwd = str(branch.clone.top / branch.clone.prefix)
    Record(attempt.folder).update(settings=Settings(cwd, options.check, options.setup, options.timeout, options.remote))
    add_evidence(attempt, home=branch.home)
    attempt.confirm()
    tip = repository.follower.follow(attempt.stopped)
    earlier = context.service.attempts(attempt.stopped, task)[1:] if attempt.job["attempt"] > 1 else []
    with repository.folders.worktree(task) as tree:
        work = Work(context, repository, Subject(attempt, variables, tree), tree, earlier)
        try:
            return work.found_merged(tip) or work.do(tip)
        except Conflict as conflict:
            return work.after_conflict(str(conflict))
        finally:
            attempt.step = "tidying up"
            for name in work.branches:
                branch.share(name)


@dataclass(slots=True)
class Work:
    context: Context
    repository: Repository
    subject: Subject
    tree: Worktree
    earlier: list[dict[str, Any]]  # the service's record of the task's other attempts, newest first
    branches: tuple[str, ...] = ()  # those that this attempt made

    @property
    def attempt(self) -> Attempt:
        return self.subject.attempt

    def found_merged(self, tip: str) -> Ended | None:
        """A success if the task's work is on the branch, though the service never heard of it."""
        attempt, branch = self.attempt, self.repository.branch
        if not self.earlier or not (merges := branch.merges(tip, attempt.job["id"])) or (merge := merges[0]).reverted:
            return None
        since = [each for each in self.earlier if each["attempt"] >= merge.attempt]
        if any(each["status"] in ("succeeded", "done_elsewhere") for each in since):
            return None  # it was reported, and then reopened
        attempt.output = self._output_of(merge.attempt)
        add_evidence(attempt, merge=merge.commit)
        branch.drop_merged(attempt.job["id"], tip)
        attempt.remarks.append(
            f"Attempt {merge.attempt} was merged but never reported. Its work stands, and is not applied twice."
        )
        return Ended(attempt, "succeeded")

    def do(self, tip: str) -> Ended:
        attempt, job = self.attempt, self.attempt.job
        kept, setback = self.repository.branch.unmerged(job["id"], tip) if self.earlier else None, ""
        if self.is_accepted(kept):
            try:
                return self.merge_accepted(kept)
            except (Conflict, Failed) as error:
                tip = self.repository.branch.tip(attempt.stopped)
                cause = f"It conflicts in {error}." if isinstance(error, Conflict) else error
                setback = f"Your work was accepted, but could not be merged with what came since. {cause}"
                attempt.remarks.append("The accepted work could no longer be merged, so the agent ran again.")
        if kept and self._cannot_resolve():
            setback = f"Your earlier work conflicted, so start afresh. It is on the branch {kept.branch}."
            kept = None
        record = self._continued(kept)
        report, saved = self._run_agent(tip, kept, record, setback)
        if report.verdict != "done":
            return agent.ended(attempt, report)
        if saved.unresolved:
            add_evidence(attempt, unresolved=True)
            raise Conflict(saved.unresolved)
        if saved.faults:
            raise Failed("\n".join(saved.faults))
        did_work = saved.commit and (saved.touched or delivery.was_finished(job, record))
        if not (did_work or report.says_succeeded):
            return agent.unchanged(
                attempt, replace(report, message="\n\n".join([report.message, *saved.remarks]).strip())
            )
        Record(attempt.folder).update(finished=True, output=attempt.output)
        attempt.unchanged = not saved.commit
        strays = self._outside_writes(tip, saved.commit)
        attempt.remarks += [strays] if strays else []
        if not self.context.service.options.review:
            return self._deliver(saved.commit)
        self._checked(lambda: Delivery(self.context, self.subject).check(saved.commit))
        add_evidence(attempt, review=True, work=saved.commit, output=delivery.portable(attempt.output))
        question = self._review_question(tip, saved.commit, strays, report.message)
        return Ended(attempt, "released", question=question, review=True)

    def merge_accepted(self, kept: Kept | None) -> Ended:
        reviewed = self._reviewed()
        assert reviewed
        self.attempt.output, self.attempt.unchanged = self._output_of(reviewed["attempt"]), not kept
        self.attempt.remarks.append(f"It is the accepted work of attempt {reviewed['attempt']}.")
        return self._deliver(kept.commit if kept else None)

    def after_conflict(self, files: str) -> Ended:
        # Counted from the service's record, so that the bound holds across runs.
        since_last_try = takewhile(lambda each: each["status"] not in ("failed", "succeeded"), self.earlier)
        conflicts = sum("conflict" in history.evidence(each) for each in since_last_try)
        add_evidence(self.attempt, conflict=True, output=None)
        error = f"Merge conflict in {files}: other work reached {self.repository.branch.name} first."
        again = conflicts < self.context.service.options.conflict_retries
        return Ended(self.attempt, "released" if again else "failed", error)

    def _cannot_resolve(self) -> bool:
        """Whether a conflict is next, and the command has left one before. A plain script can only start again."""
        facts = [history.evidence(each) for each in self.earlier]
        return "conflict" in facts[0] and any("unresolved" in each for each in facts)

    def _deliver(self, commit: str | None) -> Ended:
        deliver = Delivery(self.context, self.subject)
        self._checked(lambda: deliver.merge(commit) if commit else deliver.check(None))
        return Ended(self.attempt, "succeeded")

    def _checked(self, step: Callable[[], None]) -> None:
        """Ignored files are the likeliest reason that a check fails here and passed for the agent."""
        try:
            step()
        except Failed as failure:
            if not (files := sorted(loose_files.under((record := Record(self.attempt.folder)).ignored))):
                raise
            raise Failed(
                f"{failure}\n\nThe check ran on the committed files alone, without {listing(files)}, which git "
                f"ignores. If the task needs them, change .gitignore. They are kept in {record.ignored}"
            ) from None

    def _continued(self, kept: Kept | None) -> Record | None:
        """The attempt whose work, ignored files and conversation this one takes over, if it ran on this machine."""
        earlier = self.context.earlier(self.attempt.job)
        if kept:
            return earlier.get(kept.attempt)
        last = next((record for record in reversed(earlier.values()) if record.facts.base), None)
        return last if last and not last.facts.commit else None

    def _reviewed(self) -> dict[str, Any] | None:
        return next((each for each in self.earlier if history.evidence(each).get("review")), None)

    def is_accepted(self, kept: Kept | None) -> bool:
        """Whether a person accepted the very work that the task has now."""
        if delivery.last_note(self.attempt.job) != "accepted" or not (reviewed := self._reviewed()):
            return False
        evidence, branch = history.evidence(reviewed), self.repository.branch
        if not kept and "work" in evidence and evidence["home"] != branch.home:
            raise Halt(f"The accepted work of {self.attempt.job['id']} is on {evidence['home']}. Run the plan there.")
        return kept.attempt == reviewed["attempt"] if kept else "work" not in evidence

    def _output_of(self, number: int) -> Any:
        record = records.of_task(self.context.places, self.attempt.job["id"]).get(number)
        told = next((history.evidence(each).get("output") for each in self.earlier if each["attempt"] == number), None)
        return record.output if record and told is None else told

    def _run_agent(self, tip: str, kept: Kept | None, record: Record | None, setback: str) -> tuple[Report, Saved]:
        attempt, tree, checks, clone = self.attempt, self.tree, self.context.checks, self.tree.clone
        name = f"{self.context.places.attempt_branches}/{attempt.folder.name}"
        plan_files = self.repository.plan_files
        tree.clear()
        git = worktrees.check_out(clone, tree.path, kept.commit if kept else tip, name)
        conflicts = worktrees.catch_up(git, tip, f"Merge {self.repository.branch.name}") if kept else []
        worktrees.furnish(clone, git)
        # Earlier work may be what breaks the setup, and then it is the agent's to mend.
        if (setup_error := checks.set_up(self.subject, tree, attempt.stopped)) and not kept:
            raise Halt(setup_error)
        env = checks.environment(self.subject)
        if checks.options.setup and not setup_error:
            preflight.require(checks.options.check, tree.cwd, env)
        situation = [
            "The work of your earlier attempt is in the files already. Go on from it." if kept else "",
            setback,
            "\n- ".join([_RESOLVE, *conflicts]) if conflicts else "",
            f"Preparing these files failed. {setup_error}" if setup_error else "",
            delivery.situation(attempt.job, record),
            f"The plan's file is {plan_files[0]}. Changes to it are left out." if plan_files else "",
        ]
        ignored, subject = record.ignored if record else None, delivery.subject_line(attempt.job)
        tree.begin(saving.begin(git, name, subject, tip, plan_files, ignored), Record(attempt.folder))
        text, previous = "\n\n".join(part for part in situation if part), record.folder if record else None
        # A task that sets a project up may make nothing but folders, and git keeps no empty one.
        folders = loose_files.empty_folders(git) if delivery.may_put_off(attempt.job) else None
        report = None
        try:
            report = agent.run(attempt, checks.options, tree.cwd, env, checks.shell.to_guard, previous, text)
            if folders is not None:
                with suppress(GitError):  # saving reports a damaged worktree
                    for folder in set(loose_files.empty_folders(git)) - set(folders):
                        (tree.path / folder / ".gitkeep").touch()
        finally:
            attempt.step, attempt.last_line = "saving", ""
            saved = tree.save()
            delivery.note_cut_short(attempt, report, saved.touched, record)
            self.branches = tuple(saved.branches)
            attempt.remarks += saved.remarks
            attempt.kept = saved.whereabouts
            others = [*(each for each in saved.branches if each != name), *Record(attempt.folder).kept_folders]
            add_evidence(attempt, branch=saved.work_branch, also=list(map(str, others))[:_PLACES_TOLD] or None)
        return report, saved

    def _outside_writes(self, tip: str, commit: str | None) -> str:
        if not (commit and (declared := {paths.normalize(path) for path in self.attempt.job["writes"]})):
            return ""
        clone = self.tree.clone
        declared |= {paths.normalize(posixpath.join(clone.prefix, path)) for path in declared}
        strays = [
            name
            for name in clone.git.changed(tip, commit)
            if declared.isdisjoint(path for _, path in paths.locks((), [name]))
        ]
        return f"It changed {listing(strays)}, outside its `writes`." if strays else ""

    def _review_question(self, tip: str, commit: str | None, strays: str, words: str) -> str:
        job, url = self.attempt.job, self.context.service.options.url
        changed = count(len(self.tree.clone.git.changed(tip, commit)) if commit else 0, "file")
        summary = f"It changed {changed}. {strays}".strip()
        look = f"To see it: {command(url, 'diff', job['plan'], job['id'])}"
        return "\n\n".join(filter(None, [summary, clip(words, _WORDS_FOR_REVIEWER), look]))
