"""The plan's branch, and the branches that keep attempts' work. With a remote, its copy is the true one."""

import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from threading import Event

from longpole.client import Stopped
from longpole.work import attempt as attempts
from longpole.work import history
from longpole.work.git import NETWORK_SECONDS, Clone, Git, GitError
from longpole.work.history import History, Merge
from longpole.work.names import ATTEMPT_BRANCHES, PLAN_BRANCHES, Names, readable, require_no_twin
from longpole.work.options import Halt

ON_REMOTE = "the remote"
_REFUSED_PUSHES = 3


@dataclass(frozen=True, slots=True)
class SavedWork:
    """An attempt's work that is on a branch of its own."""

    attempt: int
    branch: str
    commit: str
    base: str | None  # known if the attempt ran on this machine


@dataclass(slots=True)
class Branch:
    clone: Clone
    names: Names
    remote: str | None
    say: Callable[[str], None]
    history: History = field(init=False)

    def __post_init__(self) -> None:
        self.history = History(self.git)

    @property
    def git(self) -> Git:
        return self.clone.git

    @property
    def name(self) -> str:
        return self.names.branch

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.name}"

    @property
    def home(self) -> str:
        """Where a run merges. All runs of a plan must agree on it."""
        return ON_REMOTE if self.remote else history.address(self.clone.common)

    @property
    def _origin_key(self) -> str:
        return f"branch.{self.name}.longpoleFrom"

    def started_from(self) -> str | None:
        """The ref of the user's branch at the time, into which the result is presumably to be merged."""
        ref = self.git.maybe("config", self._origin_key)
        return ref if ref and self.git.commit(ref) else None

    def merges(self, tip: str, task: str) -> list[Merge]:
        """Newest first."""
        return self.history.at(tip).get(self.names.mark(task), [])

    def in_use(self) -> str | None:
        """Moving a branch that is checked out would change that checkout."""
        for path, ref in self.clone.worktrees().items():
            if ref == self.ref:
                return f"{self.name} is checked out in {path}. Switch away from it: git switch --detach"
        return None

    def prepare(self) -> Iterator[str]:
        """Start the branch at HEAD, unless it has work that HEAD lacks. Yields what the user may not expect."""
        git = self.git
        self.clone.require_merging()
        if in_use := self.in_use():
            raise Halt(in_use)
        self._require_free_names()
        with self.clone.lock("refs"):
            tip, users = git.commit(self.ref), git.maybe("symbolic-ref", "HEAD")
            if users and not (tip and self.started_from()):
                git("config", self._origin_key, users)
            if self.remote:
                self._join_remote(self.remote)
            elif not tip:
                git("update-ref", self.ref, "HEAD", "")
            elif users and users == self.started_from() and git.contains("HEAD", tip):
                self._update(tip, "HEAD")  # refused only if another run has just merged
        if git("rev-list", "-1", f"{self.ref}..HEAD"):
            theirs = shlex.quote(users.removeprefix("refs/heads/")) if users else git("rev-parse", "--short", "HEAD")
            yield (
                f"HEAD has commits that {self.name} lacks, so agents and the check will not see them. "
                f"To add them: {self.by_hand(f'git merge {theirs}')}"
            )
        # longpole.toml is read from the checkout, and a first run has only just written it.
        if git.using(GIT_OPTIONAL_LOCKS="0")("status", "--porcelain", "--", ":/", ":(top,exclude)longpole.toml"):
            yield "Your checkout has uncommitted changes. Agents will not see them."

    def by_hand(self, *commands: str) -> str:
        """A line with which a person runs these git commands on the plan's branch."""
        push = [f"git push {self.remote} {self.name}"] if self.remote else []
        return " && ".join([f"git switch {self.name}", *commands, *push, "git switch -"])

    def _require_free_names(self) -> None:
        folders = (PLAN_BRANCHES, ATTEMPT_BRANCHES, self.names.attempt_branches)
        taken = [ref.removeprefix("refs/heads/") for ref in self.git.refs(*(f"refs/heads/{n}" for n in folders[:2]))]
        if self.git.maybe("config", "--bool", "core.ignoreCase") == "true":
            require_no_twin(self.name, taken)
        for name in taken:
            if name in folders or name.startswith(f"{self.name}/"):
                raise Halt(
                    f"Your branch {name} is in the way: git cannot have it beside {self.name} and the branches under "
                    f"{self.names.attempt_branches}/. Rename it: git branch -m {name} my-{name.replace('/', '-')}"
                )

    def _join_remote(self, remote: str) -> None:
        git = self.git
        if remote not in git("remote").split():
            raise Halt(f"This clone has no remote named {remote}. Add it: git remote add {remote} URL")
        ours = git.commit(self.ref)
        try:
            theirs = self.fetch()
            if not theirs or (ours and ours != theirs and git.contains(ours, theirs)):
                refusal = self._push(theirs or "", ours or git("rev-parse", "HEAD"))
                theirs = self.fetch()  # another clone may have come first
                if not theirs:
                    raise GitError(refusal)
        except GitError as error:
            raise Halt(f"{self.name} could not be set up on {remote}. {error}") from None
        if ours and not git.contains(theirs, ours):
            raise Halt(
                f"{self.name} here and on {remote} each have commits that the other lacks. Join them, then run this "
                f"again: git switch {self.name} && git merge {remote}/{self.name} && git switch -"
            )
        git("update-ref", self.ref, theirs, ours or "")

    def tip(self, stopped: Event) -> str:
        """With a remote, this waits for it to answer, and brings the local branch up to date."""
        if not self.remote:
            return self.git("rev-parse", "--verify", self.ref)
        pause = 1
        while True:
            try:
                with self.clone.lock("refs"):
                    if not (tip := self.fetch()):
                        raise Halt(f"{self.name} was deleted on {self.remote}. Run this again to push it back.")
                    self._mirror(tip)
                    return tip
            except GitError as error:
                if pause == 1:
                    self.say(f"{self.remote} is not answering. Trying again until it does.\n  {error}")
                if stopped.wait(pause):
                    raise Stopped from None
                pause = min(2 * pause, 30)

    def move(self, old: str, new: str, stopped: Event) -> bool:
        """Compare and swap. False if someone else moved the branch first."""
        for _ in range(_REFUSED_PUSHES):
            refusal = self._push(old, new) if self.remote else self._update(old, new)
            if not refusal:
                if self.remote:
                    with self.clone.lock("refs"):
                        self._mirror(new)
                return True
            if (tip := self.tip(stopped)) != old:
                return self.git.contains(tip, new)  # a push can succeed and still lose its answer
            stopped.wait(0.3)
        raise Halt(f"{self.name} could not be moved. {refusal}")

    def _update(self, old: str, new: str) -> str:
        try:
            self.git("update-ref", "-m", "longpole: merge", self.ref, new, old)
        except GitError as error:
            return str(error)
        return ""

    def _push(self, old: str, new: str, ref: str | None = None) -> str:
        """Returns why it was refused, or nothing."""
        ref, remote = ref or self.ref, self.remote or ""
        options = (f"--force-with-lease={ref}:{old}", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
        try:
            if new and (self.clone.common / "lfs").exists():  # its hook would do this, and hooks are off
                self.git("lfs", "push", remote, new, timeout=NETWORK_SECONDS)
            self.git("push", *options, "--", remote, f"{new}:{ref}", timeout=NETWORK_SECONDS)
        except GitError as error:
            return str(error)
        return ""

    def fetch(self) -> str | None:
        """The plan's branch and its attempts' from the remote. Returns the former's tip."""
        # Patterns, unlike plain names, are no error when they match nothing.
        names = (f"{self.name}*", f"{self.names.attempt_branches}/*")
        specs = (f"+refs/heads/{name}:refs/remotes/{self.remote}/{name}" for name in names)
        options = ("--prune", "--no-prune-tags", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
        self.git("fetch", *options, "--", self.remote or "", *specs, timeout=NETWORK_SECONDS)
        return self.git.commit(f"refs/remotes/{self.remote}/{self.name}")

    def _mirror(self, tip: str) -> None:
        ours = self.git.commit(self.ref)
        if ours != tip and (not ours or self.git.contains(tip, ours)) and not self.in_use():
            self._update(ours or "", tip)

    def kept(self, task: str) -> list[SavedWork]:
        """Newest first."""
        local = {each.folder.name: (number, each) for number, each in attempts.of_task(self.names, task).items()}
        found = []
        for branch, commit in self.attempt_branches(f"{readable(task)}-*").items():
            number, attempt = local.get(name := branch.rpartition("/")[2], (self.names.attempt_of(name, task), None))
            if number:
                found.append(SavedWork(number, branch, commit, attempt.state.base if attempt else None))
        return sorted(found, key=lambda kept: -kept.attempt)

    def attempt_branches(self, pattern: str = "*") -> dict[str, str]:
        """The commit of each. Where one is both here and on the remote, ours counts."""
        return {
            ref.removeprefix(refs): commit
            for refs in filter(None, [self.remote and f"refs/remotes/{self.remote}/", "refs/heads/"])
            for ref, commit in self.git.refs(f"{refs}{self.names.attempt_branches}/{pattern}").items()
        }

    def unmerged(self, task: str, tip: str) -> SavedWork | None:
        """The task's latest work, if none was merged since."""
        merged = max((merge.attempt for merge in self.merges(tip, task)), default=0)
        latest = next(iter(self.kept(task)), None)
        return latest if latest and latest.attempt > merged and not self.git.contains(tip, latest.commit) else None

    def fork(self, kept: SavedWork, tip: str, base: str | None = None) -> str:
        """The commit that this work builds on. After a rebase of the plan's branch, only its `base` can tell."""
        known = [each for each in (kept.base, base) if each and self.git.commit(each)]
        return self.git("merge-base", kept.commit, tip, *known)

    def share(self, branch: str) -> None:
        """Put an attempt's branch on the remote, so that another machine can go on from it."""
        ref = f"refs/heads/{branch}"
        if self.remote and (commit := self.git.commit(ref)) and (refusal := self._push("", commit, ref)):
            self.say(f"{branch} is only in this clone. {refusal}")

    def retire(self, task: str, merged: str | None = None) -> None:
        """Delete the task's branches. Their commits, but for the one that was `merged`, stay under hidden refs."""
        for kept in self.kept(task):
            if kept.commit != merged:
                self.git("update-ref", f"{self.names.attempt_refs}/{kept.branch.rpartition('/')[2]}", kept.commit)
            self.delete(kept.branch)

    def delete(self, branch: str) -> bool:
        """Git leaves it if it is checked out."""
        deleted = self.git.maybe("branch", "--delete", "--force", branch) is not None
        if self.remote and (theirs := self.git.commit(f"refs/remotes/{self.remote}/{branch}")):
            deleted |= not self._push(theirs, "", f"refs/heads/{branch}")
        return deleted
