"""One attempt from start to outcome: the agent, the check, any review, and the merge."""

import os
import posixpath
import re
import shlex
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

import msgspec

from longpole.client import Refused, Stopped, Unreachable
from longpole.console.commands import for_error
from longpole.core.state import paths
from longpole.core.wording import clip, listing
from longpole.work import agents, checks, delivery, environment, loose_files, protection, review, saving, uploads
from longpole.work import attempt as attempts
from longpole.work.agents import handover, prompt
from longpole.work.agents.adapter import Access
from longpole.work.agents.conversation import Conversation
from longpole.work.attempt import Ended, LocalAttempt, State
from longpole.work.branch import Branch, SavedWork
from longpole.work.context import Context
from longpole.work.delivery import ChangedTests, Delivery, Failed
from longpole.work.git import GitError, MergeConflict
from longpole.work.options import Halt
from longpole.work.saving import Given
from longpole.work.worktree import Worktree

_SUCCESS = ("succeeded", "done_elsewhere")
_PLAIN_WORDS = re.compile(r"[\w ./:=@+-]+")
_SECRET_VALUE = re.compile(r"(?i)((?:key|token|secret|password)\w*[= ]+)\S+")
_RESOLVE = (
    "It was merged with other work, and these files conflict. Edit each so that both changes hold, and remove the "
    "conflict markers. You need not run git."
)


def run(context: Context, attempt: LocalAttempt) -> Ended:
    job, service, folders = attempt.job, context.service, context.checks.folders
    try:
        with context.checks.working(attempt), ExitStack() as stack:
            attempt.variables = handover.variables(job, attempt.folder, attempt.slot)
            attempt.note(checkout=folders and str(folders.clone.top), home=context.branch and context.branch.home)
            if context.branch:
                attempt.confirm()  # tells runs in other clones where the plan is being merged
            earlier = service.attempts(attempt.stopped, job["id"])[1:] if job["attempt"] > 1 else []
            if earlier:
                context.recover()
            if context.options.upload:
                stack.enter_context(uploads.sending_log(service.client, attempt))
            steps = Steps(
                context, attempt, stack.enter_context(folders.worktree(job["id"])) if folders else None, earlier
            )
            stack.callback(steps.share)
            return steps.run()
    except Failed as failure:
        return Ended(attempt, "failed", str(failure))
    except (Stopped, Unreachable):
        attempt.remarks.insert(0, f"Stopped: {attempt.why_stopped}.")
        return Ended(attempt, "released")
    except (Halt, GitError, Refused, OSError) as error:
        return Ended(attempt, "released", for_error(error), halts=True)


@dataclass(slots=True)
class Steps:
    context: Context
    attempt: LocalAttempt
    tree: Worktree | None  # in place, it is only for a second check or a review. None outside a repository
    earlier: list[dict[str, Any]]  # the service's view of the task's other attempts, newest first
    _agent: Sequence[str] = ()
    _previous: LocalAttempt | None = None  # whose ignored files and conversation this one takes over
    _situation: list[str] = field(default_factory=list)  # what the prompt says of the files
    _since: tuple[int, str] | None = None  # the attempt that this one goes on from, and a commit with its work

    def run(self) -> Ended:
        attempt, follower = self.attempt, self.context.follower
        tip, kept = "", None
        if follower:
            tip = follower.follow(attempt.stopped)
            if self._was_merged(follower.branch, tip):
                return Ended(attempt, "succeeded")
            kept = follower.branch.unmerged(attempt.job["id"], tip) if self.earlier else None
        elif checkout := self.context.checks.checkout:
            checkout.require_others_work(attempt.stopped)
        try:
            if self.merge_accepted(kept, tip):
                return Ended(attempt, "succeeded")
        except (MergeConflict, Failed) as error:
            tip = follower.branch.tip(attempt.stopped) if follower else ""
            cause = f"It conflicts in {error}." if isinstance(error, MergeConflict) else error
            self._situation.append(f"Your work was accepted, but could not be merged with what came since. {cause}")
            attempt.remarks.append("The accepted work could no longer be merged, so the agent ran again.")
            attempt.note(work=None, check=None, check_error=None, changed_tests=[], finished=False)
        try:
            return self._work(kept, tip) or self._deliver()
        except MergeConflict as conflict:
            return self._after_conflict(conflict)

    def share(self) -> None:
        """Let other machines see the attempt's work."""
        context, attempt = self.context, self.attempt
        attempt.step = "tidying up"
        if context.branch and attempt.state.branch:
            context.branch.share(attempt.state.branch)
        if self.tree and attempt.state.command and context.options.upload:
            uploads.send_diff(context.service.client, self.tree.clone.git, attempt, context.options.check, self._since)

    # Work that earlier attempts finished

    def _was_merged(self, branch: Branch, tip: str) -> bool:
        """Whether the task's work is on the branch, though the service never heard of it."""
        attempt = self.attempt
        if not self.earlier or not (merges := branch.merges(tip, attempt.job["id"])) or (merge := merges[0]).reverted:
            return False
        if self._succeeded_since(merge.attempt):
            return False
        self._take_over(merge.attempt)
        attempt.note(merge=merge.commit, succeeded=True)
        branch.retire(attempt.job["id"])
        attempt.remarks.append(
            f"Attempt {merge.attempt} was merged but never reported. Its work stands, and is not applied twice."
        )
        return True

    def merge_accepted(self, kept: SavedWork | None, tip: str) -> bool:
        """False unless a person accepted the very work that the task has now. Raises as `Delivery.finish` does."""
        attempt, branch = self.attempt, self.context.branch
        last = next((each for each in self.earlier if State.of(each).review or State.of(each).command), None)
        if not (last and self._last_note() == "accepted" and (reviewed := State.of(last)).review):
            return False
        if not kept and reviewed.work and reviewed.home != attempt.state.home:
            where = (
                f"is on {reviewed.home}. Run the plan there" if reviewed.home else "was done in place. Go on --in-place"
            )
            raise Halt(f"The accepted work of {attempt.job['id']} {where}.")
        if branch and (kept.attempt != last["attempt"] if kept else reviewed.work):
            return False
        self._take_over(last["attempt"])
        if branch and kept:
            attempt.note(base=branch.fork(kept, tip, reviewed.base), work=kept.commit)
        attempt.note(in_place=reviewed.in_place, finished=True)
        Delivery(self.context, attempt, self.tree, tests_accepted=True).finish()
        attempt.remarks.append(f"It is the accepted work of attempt {last['attempt']}.")
        return True

    def _take_over(self, number: int) -> None:
        """Report what that attempt would have reported."""
        local = attempts.of_task(self.context.names, self.attempt.job["id"]).get(number)
        state = local.state if local else self._told(number)
        self.attempt.note(
            **{name: getattr(state, name) for name in ("output", "summary", "follow_ups", "changed_tests")}
        )

    def _told(self, number: int) -> State:
        return next((State.of(each) for each in self.earlier if each["attempt"] == number), State())

    def _succeeded_since(self, number: int) -> bool:
        """Whether that attempt or a later one was reported as a success, so that the task has been reopened."""
        return any(each["status"] in _SUCCESS for each in self.earlier if each["attempt"] >= number)

    def _last_note(self) -> str | None:
        return notes[-1]["kind"] if (notes := self.attempt.job["notes"]) else None

    # The agent

    def _work(self, kept: SavedWork | None, tip: str) -> Ended | None:
        """Run the agent. None if its work is ready for the check."""
        attempt, branch = self.attempt, self.context.branch
        told = [State.of(each) for each in self.earlier]
        if kept and told[0].conflict and any(each.unresolved for each in told):  # as a plain script leaves one
            self._situation.append(f"Your earlier work conflicted, so start afresh. It is on the branch {kept.branch}.")
            kept = None
        previous = self._previous = self._continued(kept)
        before = previous.state if previous and not self._succeeded_since(previous.job.get("attempt", 0)) else State()
        if delivery.deferral(attempt.job):
            self._situation.append("New tests may still fail after this task: a later one must pass them.")
        if before.check == "failed" and self.earlier[0]["status"] != "failed":  # otherwise it is the last error
            self._situation.append(f"The check failed on your work. {before.check_error}")

        self._agent = self._choose_agent()
        attempt.note(command=clip(_SECRET_VALUE.sub(r"\1…", environment.hide(shlex.join(self._agent))), 200))
        stopped = True
        try:
            if branch and self.tree:
                talk, ended, faults = self._in_worktree(self.tree, self._prepare(branch, self.tree, tip, kept))
            else:
                (talk, ended), faults = self._in_place(before), []
            stopped = bool(ended and (ended.limited or ended.halts))
        finally:
            attempt.note(cut_short=stopped and (attempt.state.touched or before.cut_short))
        if ended:
            return ended
        if faults:
            raise Failed("\n".join(faults))
        # Earlier work stands if this agent only had to finish it, or if it was done and nobody has asked for more.
        stands = before.cut_short or (before.finished and self._last_note() not in ("answer", "retry", "reopen"))
        has_work = (attempt.state.touched or stands) and (attempt.state.work or not branch)
        if not has_work and (attempt.state.aside or talk.result.status != "succeeded"):
            why = "It changed no file." if attempt.state.aside else "It changed no file, and did not report a success."
            return talk.unanswered(" ".join([why, *(each for each in attempt.remarks if "was denied" not in each)]))
        output = (talk.words or None) if talk.result.output is msgspec.UNSET else talk.result.output
        follow_ups = msgspec.to_builtins(talk.result.follow_ups or before.follow_ups)
        attempt.note(finished=True, output=output, summary=talk.words or None, follow_ups=follow_ups)
        return None

    def _choose_agent(self) -> Sequence[str]:
        context, options, job = self.context, self.context.options, self.attempt.job
        if not options.strong:
            return options.agent
        since_success = takewhile(lambda each: each["status"] not in _SUCCESS, self.earlier)
        if any(each["status"] == "failed" for each in since_success):
            return options.strong
        if options.strong_from is None:
            return options.agent
        complexity = context.service.task(self.attempt.stopped, job["id"])["complexity"]
        return options.strong if complexity is not None and complexity >= options.strong_from else options.agent

    def _continued(self, kept: SavedWork | None) -> LocalAttempt | None:
        """The attempt whose work, ignored files and conversation this one takes over, if it ran on this machine."""
        job = self.attempt.job
        found = attempts.of_task(self.context.names, job["id"]) if self.earlier else {}
        if kept:
            return found.get(kept.attempt)
        ran = (each for number, each in reversed(found.items()) if number < job["attempt"] and each.state.command)
        last = next(ran, None)
        return None if last and self.context.branch and last.state.work else last

    def _converse(self, tree: Worktree | None) -> tuple[Conversation, Ended | None]:
        attempt, agent, options, shell = self.attempt, self._agent, self.context.options, self.context.checks
        result_file, check, script = attempt.folder / handover.RESULT, environment.hide(options.check or ""), None
        if check and agents.find(agent) and not _PLAIN_WORDS.fullmatch(check):
            # Claude Code allows a command by its words, and never one with a loop or a subshell.
            (attempt.folder / "check.sh").write_bytes(os.fsencode(check + "\n"))
            script = shlex.join(["sh", str(attempt.folder / "check.sh")])
        how = prompt.instructions(result_file, check, script, protected=bool(self.tree) and not options.no_protect)
        access = Access(result_file.parent, [each for each in (check, script) if each])
        cwd, env = tree.cwd if tree else Path.cwd(), shell.environment(attempt, tree)
        talk = Conversation(attempt, agent, options, cwd, env, shell.to_guard, attempt.folder, access)
        session = self._previous.state.session if self._previous else None
        return talk, talk.hold(prompt.text(attempt.job, how, "\n\n".join(self._situation)), session)

    def _in_place(self, before: State) -> tuple[Conversation, Ended | None]:
        attempt, checkout = self.attempt, self.context.checks.checkout
        if not (checkout and self.tree):
            attempt.note(touched=True)  # with no git, nothing can tell
            return self._converse(None)
        sets_up = bool(delivery.deferral(attempt.job))  # such a task may make nothing but folders
        given = checkout.snapshot(with_folders=sets_up)
        base, start = checkout.begin(given, None if before.home else before.base)
        self.tree.hold(start)
        attempt.note(base=base)
        try:
            return self._converse(None)
        finally:
            left = checkout.snapshot(with_folders=sets_up)
            attempt.note(touched=left != given, work=self.tree.hold(checkout.commit(left, start)))
            attempt.note(in_place=checkout.evidence(given.head, attempt.state))

    def _in_worktree(self, tree: Worktree, given: Given) -> tuple[Conversation, Ended | None, list[str]]:
        attempt = self.attempt
        # A task that sets a project up may make nothing but folders, and git keeps no empty one.
        folders = loose_files.empty_folders(tree.reader) if delivery.deferral(attempt.job) else None
        try:
            talk, ended = self._converse(tree)
            with suppress(GitError):  # saving reports a damaged worktree
                for folder in set(loose_files.empty_folders(tree.reader)) - set(folders) if folders is not None else ():
                    (tree.path / folder / ".gitkeep").touch()
        finally:
            attempt.step, attempt.last_line = "saving", ""
            faults = saving.save(tree, attempt, given, self.context.names)
        # A task whose job is to resolve a conflict has simply failed if it leaves one.
        if attempt.state.unresolved and not (ended or delivery.landing_onto(attempt.job)):
            raise MergeConflict(given.conflicts)
        return talk, ended, faults

    def _prepare(self, branch: Branch, tree: Worktree, tip: str, kept: SavedWork | None) -> Given:
        """Fill the worktree with the tip and the task's earlier work, and set it up."""
        attempt, shell, git, plan_files = self.attempt, self.context.checks, branch.git, self.context.plan_files
        start, conflicts, subject = tip, list[str](), delivery.subject(attempt.job)
        if kept:
            files, conflicts = git.apply(tip, branch.fork(kept, tip, self._told(kept.attempt).base), kept.commit)
            start = tree.hold(git.new_commit(files, [tip], subject))
            self._since = kept.attempt, start
            self._situation.insert(0, "The work of your earlier attempt is in the files already. Go on from it.")
        elif onto := delivery.landing_onto(attempt.job):
            files, conflicts = git.merge(tip, onto)
            start = tree.hold(git.new_commit(files, [tip], subject))
        added = tree.fill(start, f"{self.context.names.attempt_branches}/{attempt.folder.name}")
        added |= tree.copy_from_checkout(agents.settings(self._agent))
        # Earlier work may be what breaks the setup, and then it is the agent's to mend.
        if (setup_error := shell.set_up(attempt, tree, attempt.stopped)) and start == tip:
            raise Halt(setup_error)
        if shell.options.setup and not setup_error:
            checks.require_program(shell.options.check, tree.cwd, shell.environment(attempt, tree))
        self._situation += ["\n- ".join([_RESOLVE, *conflicts])] if conflicts else []
        self._situation += [f"Preparing these files failed. {setup_error}"] if setup_error else []
        self._situation += [f"The plan's file is {plan_files[0]}. Changes to it are left out."] if plan_files else []

        given = Given(tree.path.name, str(attempt.folder), subject, tip, start, start, conflicts, list(plan_files))
        saving.begin(tree, attempt, given, prepared=added or bool(shell.options.setup))
        if previous := self._previous:
            for name in loose_files.files(previous.ignored, ["."]):
                loose_files.copy(previous.ignored / name, tree.path / name)
        return given

    def _after_conflict(self, conflict: MergeConflict) -> Ended:
        # Counted from the service's record, so that the bound holds across runs.
        since_last_try = takewhile(lambda each: each["status"] not in ("failed", "succeeded"), self.earlier)
        again = sum(State.of(each).conflict for each in since_last_try) < self.context.options.conflict_retries
        self.attempt.note(conflict=True)
        error = f"Merge conflict in {conflict}: other work reached {self.context.names.branch} first."
        return Ended(self.attempt, "released" if again else "failed", error)

    # The check, the review and the merge

    def _deliver(self) -> Ended:
        attempt, options, state = self.attempt, self.context.options, self.attempt.state
        changed = []
        if self.tree and state.base and state.work:
            changed = [
                each.path for each in delivery.own_changes(self.tree.clone.git, attempt.job, state.base, state.work)
            ]
        outside = self._outside_writes(changed)
        attempt.remarks += (strays := [f"It changed {listing(outside)}, outside its `writes`."] if outside else [])
        guarded = [name for name in changed if protection.matches(name, protection.GUARDED)]
        held = [f"It changed {listing(guarded)}, which says what agents may do."] if guarded else []
        deliver = Delivery(self.context, attempt, self.tree)
        try:
            with suppress(ChangedTests):
                if not (options.review or options.reviewer or guarded):
                    deliver.finish()
                    return Ended(attempt, "succeeded")
                deliver.check()
            verdict = review.second_opinion(self.context, attempt, self.tree, needed=not (options.review or guarded))
            if isinstance(verdict, Ended):
                return verdict
            held += [verdict] if verdict else []
            if not (held or options.review):
                deliver.tests_accepted = bool(attempt.state.changed_tests)
                with suppress(ChangedTests):  # on a newer tip, which the reviewer did not see
                    deliver.finish()
                    return Ended(attempt, "succeeded")
        except Failed as failure:
            raise Failed(f"{failure}{self._about_ignored()}") from None
        return review.for_a_person(options, attempt, len(changed), held + strays)

    def _about_ignored(self) -> str:
        """Ignored files are the likeliest reason that a check fails here and passed for the agent."""
        if not (files := sorted(loose_files.files(self.attempt.ignored, ["."]))):
            return ""
        return (
            f"\n\nThe check ran on the committed files alone, without {listing(files)}, which git ignores. "
            f"If the task needs them, change .gitignore. They are kept in {self.attempt.ignored}"
        )

    def _outside_writes(self, changed: list[str]) -> list[str]:
        if not (self.context.branch and (declared := {paths.normalize(path) for path in self.attempt.job["writes"]})):
            return []
        declared |= {paths.normalize(posixpath.join(self.context.branch.clone.prefix, path)) for path in declared}
        return [name for name in changed if declared.isdisjoint(path for _, path in paths.locks((), [name]))]
