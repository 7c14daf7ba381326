"""Puts a plan's commits on a branch of the user's, in a line and checked. Nothing moves unless all of that works."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Event

from longpole.core.wording import count, last_line, listing
from longpole.work import history
from longpole.work.branch import Branch
from longpole.work.context import Context
from longpole.work.git import FETCH_NOTHING_ELSE, PLAIN_DIFF, Git, GitError, MergeConflict
from longpole.work.names import plan_name, readable
from longpole.work.options import Halt

_TRAILER = re.compile(r"^Longpole-.*\n?", re.MULTILINE)
_AUTHOR = ("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE")
_LINES = ("--unified=0", "--full-index", "--no-renames")


class Blocked(Halt):
    """The plan's work conflicts with the user's, or the two fail the check together. An agent can mend that."""


@dataclass(frozen=True, slots=True)
class Commit:
    """One of the plan's branch."""

    id: str
    parents: list[str]
    author: Mapping[str, str]  # as git's variables
    message: str
    task: str | None  # whose work it is, unless that was reverted
    is_there: bool  # the target has it already, or it is the user's own

    def copy(self, git: Git, tree: str, parent: str) -> str:
        """It keeps the author and the dates, so that landing the same work twice gives the same commits."""
        if self.parents == [parent] and tree == f"{self.id}^{{tree}}":
            return self.id
        return git.using(**self.author).new_commit(tree, [parent], self.message)


@dataclass(slots=True)
class Landing:
    context: Context
    branch: Branch
    target: str  # as the user would write it
    onto: str
    tip: str
    line: list[Commit] = field(default_factory=list)  # the commits to land, oldest first
    landed: list[Commit] = field(default_factory=list)  # those of them that change something

    @classmethod
    def of(cls, context: Context, onto: str | None) -> "Landing":
        assert context.follower
        branch = context.follower.branch
        if not (branch.remote or branch.git.commit(branch.ref)):
            raise Halt(f"This clone has no branch {branch.name}, so there is nothing to land.")
        if not (target := onto or (branch.started_from() or "").removeprefix("refs/heads/")):
            raise Halt(f"The branch that {branch.name} started from is not known here. Name one with --onto.")
        if not (commit := branch.git.commit(f"refs/heads/{target}") or branch.git.commit(target)):
            raise Halt(f"{target} is no branch or commit of this clone.")
        landing = cls(context, branch, target, commit, context.follower.follow(Event()))
        landing.line = landing._read_line()
        landing._require_nothing_comes_back()
        return landing

    @property
    def git(self) -> Git:
        return self.branch.git

    def _read_line(self) -> list[Commit]:
        """The branch's commits, but for the first ones if those are landed already or are the user's own."""
        git, branch = self.git, self.branch
        tasks = {branch.names.mark(each["id"]): each["id"] for each in self.context.service.tasks(Event())}
        here, there = branch.history.at(self.tip), history.History(git).at(self.onto)
        reverted = {(mark, str(each.attempt)) for mark in here for each in here[mark] if each.reverted}
        present = {(mark, str(each.attempt)) for mark in there for each in there[mark]}
        present.update(history.squashed(git, f"{self.tip}..{self.onto}"))
        undone = {f"{mark} {each.attempt}" for mark in there for each in there[mark] if each.reverted}
        users = [ref for ref in [branch.started_from()] if ref]
        if users and (start := git.maybe("merge-base", "--fork-point", users[0], self.tip)):
            users.append(start)  # the user may have rewritten their branch since
        span = ("--first-parent", "--reverse", f"{self.onto}..{self.tip}")
        not_users = set(git("rev-list", *span, "--not", *users, "--").split())
        line: list[Commit] = []
        for entry in git.names("log", "--date=raw", "--format=%H%n%P%n%an%n%ae%n%ad%n%cd%n%B", *span, "--"):
            commit, parents, *author, message = entry.split("\n", 6)
            work = {each for each in history.ATTEMPT.findall(message) if each[0] in tasks}
            reverts = set(history.REVERTS.findall(message))
            task = next((tasks[mark] for mark, _ in work - reverted), None)
            is_there = work <= present if work else commit not in not_users or bool(reverts and reverts <= undone)
            if line or not is_there:
                variables = dict(zip(_AUTHOR, author, strict=True))
                line.append(Commit(commit, parents.split(), variables, message.strip(), task, is_there))
        return line

    def _require_nothing_comes_back(self) -> None:
        """A squash may drop the trailers. Landing those tasks again is harmless until the user changes their work."""
        git, new = self.git, [each for each in self.line if each.task and not each.is_there]
        if not new or git.contains(self.tip, self.onto) or not (fork := git.maybe("merge-base", self.onto, self.tip)):
            return
        ours, theirs = _edits(git.patch(fork, self.tip, *_LINES)), _edits(git.patch(fork, self.onto, *_LINES))
        paths = "\n".join(["--", *git.changed(fork, self.tip), ""])
        log = ("log", "--stdin", "--format=%x00", "--full-history", *PLAIN_DIFF, *_LINES, f"{self.tip}..{self.onto}")
        commits = list(map(_edits, git.using(GIT_LITERAL_PATHSPECS="1")(*log, stdin=paths).split("\0")))
        work = [(each, ours & _edits(git.patch(each.parents[0], each.id, *_LINES))) for each in new]
        had = [(each, edits) for each, edits in work if any(edits <= commit for commit in commits)]
        while had and not had[-1][1]:  # a task with no edit left counts only if a later one was squashed
            had.pop()
        if undone := [each.task or "" for each, edits in had if not edits <= theirs]:
            trailers = (found[0] for each, _ in had for found in history.ATTEMPT.finditer(each.message))
            file = self.context.names.folder / "squashed.txt"
            file.write_text(history.message("Note the tasks that were squashed", None, *trailers) + "\n")
            raise Halt(
                f"{self.target} seems to have had the work of {listing(undone)} from a squash, and has changed or "
                f"removed it since. Landing could bring it back, so nothing was moved.\n"
                f"To keep {self.target} as it is, note there that it had {listing([e.task or '' for e, _ in had])}, "
                f"and land again: git commit --allow-empty --only -F {shlex.quote(str(file))}\n"
                f"To take all of the plan's work, unchecked: git merge {self.branch.name}"
            )

    def replay(self) -> str:
        """The last of the new commits. Raises Blocked.

        Each holds the plan's work up to that task, merged with the target. So a later commit can resolve a conflict:
        until then, the file stays as it was.
        """
        git, result, given = self.git, self.onto, dict[str, str]()
        for commit in self.line:
            fork = git.maybe("merge-base", commit.id, self.onto, *self.line[0].parents[:1])
            if not fork:
                raise Halt(f"{self.target} and {self.branch.name} have no commit in common.")
            base = given.get(fork, fork)
            if commit.is_there and not git.contains(fork, commit.id):
                # It was landed out of turn. What the user has made of it since must stand, even if they removed it.
                with suppress(MergeConflict):
                    base = given[fork] = git.new_commit(
                        git.applied(base, commit.parents[0], commit.id), [base], "Landed"
                    )
            tree, conflicts = git.apply(self.onto, base, commit.id)
            if conflicts and commit.id == self.tip:
                raise Blocked(f"{self.branch.name} conflicts with {self.target} in {MergeConflict(conflicts)}.")
            changes = git.changes(result, tree)
            if changes or conflicts:
                as_before = {each.path: each.old for each in changes if each.path in conflicts}
                result = commit.copy(git, git.edited(tree, as_before), result)
                self.landed.append(commit)
        return result

    def check(self, commit: str) -> None:
        """Raises Blocked."""
        if failure := self.context.checks.on_result(commit, Event()):
            raise Blocked(
                f"The check fails on the plan's work with {self.target}.\n{failure.error}\n{failure.advice}".strip()
            )

    def require_movable(self) -> None:
        if not self.git.commit(f"refs/heads/{self.target}"):
            raise Halt(f"{self.target} is no local branch, so it cannot be moved. Add --branch NAME.")

    def move_target(self, result: str) -> None:
        """Then the plan's branch goes on from the result, so that later tasks see the user's commits."""
        git, ref = self.git, f"refs/heads/{self.target}"
        if git.commit(ref) != self.onto:
            raise Halt(f"{self.target} moved during the check. Run this again.")
        checkouts = [path for path, checked_out in self.branch.clone.worktrees().items() if checked_out == ref]
        try:
            if checkouts:
                careful = ("--ff-only", "--no-overwrite-ignore", "--no-autostash", "--no-squash", "--quiet")
                Git(checkouts[0], git.env, git.settings)("merge", *careful, result)
            else:  # unlike update-ref, this refuses a branch that is being rebased
                git.using("protocol.version=2")("fetch", *FETCH_NOTHING_ELSE, ".", f"{result}:{ref}")
        except GitError as error:
            raise Halt(f"{self.target} was not moved, and your files are as they were. {error}") from None
        if self.branch.in_use() or self.target != (self.branch.started_from() or ref).removeprefix("refs/heads/"):
            return
        ours, theirs = self.branch.history.at(self.tip), history.History(git).at(result)
        if self.branch.remote or any(len(theirs.get(mark, ())) < len(merges) for mark, merges in ours.items()):
            # Other clones build on the branch, or it has trailers that the result lacks. So it is not rewritten.
            result = git.new_commit(f"{result}^{{tree}}", [self.tip, result], f"Go on from {self.target}")
        self.branch.move(self.tip, result, Event())  # if a run has merged more meanwhile, the branch stays

    def leave_on(self, name: str, commit: str) -> None:
        """Raises Halt if that would take commits from a branch, unless they are only what was last left there."""
        git, key = self.git, f"branch.{name}.longpoleTip"
        old = git.commit(f"refs/heads/{name}")
        if name in (self.target, self.branch.name):
            raise Halt(f"--branch needs another name than {name}.")
        if old and not git.contains(commit, old) and old != git.maybe("config", key):
            raise Halt(f"The branch {name} has other commits. Choose another name, or delete it.")
        if old != commit:
            git("branch", "--force", "--no-track", "--", name, commit)
            git("config", key, commit)

    def pull_request(self, name: str, title: str, commits: Sequence[Commit]) -> list[str]:
        """Write a description. Returns the commands that push the branch and open the request."""
        parts = (_TRAILER.sub("", each.message).strip() for each in commits if each.task)
        file = self.context.names.folder / f"pull-request-{readable(name)}.md"
        file.write_text("\n\n".join(f"## {part}" for part in parts) + "\n", errors="replace")
        remotes = self.git("remote").split()
        remote = self.branch.remote or ("origin" if "origin" in remotes or not remotes else remotes[0])
        request = ["--base", self.target.removeprefix(f"{remote}/"), "--head", name, "--title", title]
        commands = ["git", "push", "-u", remote, name], ["gh", "pr", "create", *request, "--body-file", str(file)]
        return [shlex.join(each) for each in commands]

    def split(self, prefix: str | None, needs: Mapping[str, Sequence[str]]) -> Iterator[str]:
        """Make a branch for each task with all that it `needs`, directly or not. Yields what to tell the user."""
        git, folder = self.git, prefix or f"longpole-split/{plan_name(self.branch.names.plan)}"
        line = [each for each in self.line if each.task and not each.is_there and git.changed(each.parents[0], each.id)]
        line = [each for each in line if len(each.parents) == 1 or not git.contains(self.onto, each.parents[1])]
        tasks = list(dict.fromkeys(each.task or "" for each in line))
        for task in tasks:
            wanted = [task]
            for each in wanted:
                wanted += (need for need in needs.get(each, ()) if need not in wanted)
            commits, result = [each for each in line if each.task in wanted], self.onto
            name = f"{folder}/{plan_name(task)}"
            try:
                for commit in commits:
                    result = commit.copy(git, git.applied(result, commit.parents[0], commit.id), result)
            except MergeConflict as conflict:
                yield f"{task}: no branch. Without other tasks' work, it conflicts with {self.target} in {conflict}."
                continue
            self.leave_on(name, result)
            others = [each for each in tasks if each in wanted[1:]]
            failure = self.context.checks.on_result(result, Event())
            verdict = f"fails the check alone: {last_line(failure.error)}" if failure else "passes the check alone"
            about = f"{task}, with {listing(others)}" if others else task
            yield f"{about}: {name} {verdict if self.context.options.check else 'is not checked'}."
            title = next(each.message for each in commits if each.task == task).partition("\n")[0]
            yield from (f"  {each}" for each in self.pull_request(name, title, commits))
        yield f"{count(len(tasks), 'task')} to land on {self.target}."


def _edits(patch: str) -> set[tuple[str, str]]:
    """Each line with words in it that is added or removed, with its file. A file with no lines has its new hash."""
    edits = set()
    for part in f"\n{patch}".split("\ndiff --git ")[1:]:
        header, _, hunks = part.partition("\n@@")
        lines = re.findall(r"\n([+-].*?\w.*)", hunks) if hunks else re.findall(r"\nindex \w+\.\.(\w+)", header)
        edits |= {(header.partition("\n")[0], line) for line in lines}
    return edits
