"""Which tasks' work a commit holds. That is known by trailers, which outlast a rebase, and not by hashes."""

import re
import socket
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import Any

from longpole.work.attempt import State
from longpole.work.git import Git, git_in, root
from longpole.work.names import Names

MAY_FAIL = "Longpole-Check: may be put off"
ATTEMPT = re.compile(r"^Longpole-Attempt: (\w+) (\d+) \S+", re.MULTILINE)
REVERTS = re.compile(r"^(?:This reverts commit |Longpole-Reverts: )([0-9a-f]+(?: \d+$)?)", re.MULTILINE)
_READ_AS_OURS = re.compile(r"^(?= *Longpole-|This reverts commit )", re.MULTILINE)


def message(subject: str, body: str | None, *trailers: str) -> str:
    """A task's or an agent's words must not pass for a trailer."""
    text = "\n\n".join(filter(None, [subject, (body or "").strip()]))
    return _READ_AS_OURS.sub("> ", text) + "\n\n" + "\n".join(trailers)


def trailer(mark: str, attempt: int, folder: str = "-") -> str:
    return f"Longpole-Attempt: {mark} {attempt} {folder}"


def revert_trailer(mark: str, attempt: int) -> str:
    return f"Longpole-Reverts: {mark} {attempt}"


def squashed(git: Git, span: str) -> list[tuple[str, str]]:
    """The marks and attempts in messages of `git merge --squash`, which indents the trailers."""
    messages = git("log", "--format=%B", "--basic-regexp", "--grep=^    Longpole-Attempt: ", span, "--")
    return ATTEMPT.findall(messages.replace("\n    ", "\n"))


def address(folder: Path) -> str:
    return f"{socket.gethostname()}:{folder}"


def holds(git: Git, commit: str, in_place: Mapping[str, Any]) -> bool:
    """Whether work that was done in place has since been committed, judged by the files that its evidence names."""
    git, files = git.using(GIT_LITERAL_PATHSPECS="1", GIT_OPTIONAL_LOCKS="0"), in_place["files"]
    span = f"{in_place['after']}..{commit}" if in_place["after"] else commit
    log = git.maybe("log", "-z", "--format=", "--name-only", "--no-renames", "--end-of-options", span, "--", *files)
    rest = set(files) - set((log or "").split("\0"))
    return bool(log) and not (rest and git("status", "--porcelain", "--untracked-files=all", "--", *rest))


@dataclass(frozen=True, slots=True)
class Merge:
    """A commit with a task's trailer."""

    commit: str
    attempt: int
    may_fail: bool  # the check did not have to pass
    revertible: bool  # False if it was squashed with other tasks' work
    reverted: bool


@dataclass(slots=True)
class History:
    """Walks the repository's whole history only once, and after that only what is new."""

    git: Git
    # The first and the latest tip that were read, each with its matching commits as hash and message.
    _read: list[tuple[str, list[list[str]]]] = field(default_factory=list)
    _merges: dict[str, list[Merge]] = field(default_factory=dict)
    _lock: Lock = field(default_factory=Lock)

    def at(self, tip: str) -> dict[str, list[Merge]]:
        """The merges of each task, by its mark. Tasks and merges both come newest first."""
        with self._lock:
            if not self._read or self._read[-1][0] != tip:
                old, known = next((each for each in self._read[::-1] if self.git.contains(tip, each[0])), (None, []))
                search = ("--basic-regexp", "--grep=^Longpole-", "--grep=^This reverts commit ")
                span = f"{old}..{tip}" if old else tip
                found = self.git.names("log", "--topo-order", "--format=%H%n%B", *search, span, "--")
                self._remember(tip, [each.split("\n", 1) for each in found] + known)
            return self._merges

    def extend(self, parent: str, commit: str, message: str) -> None:
        """Take note of a commit that this process has made, which saves reading it."""
        with self._lock:
            if self._read and self._read[-1][0] == parent:
                self._remember(commit, [[commit, message], *self._read[-1][1]])

    def _remember(self, tip: str, messages: list[list[str]]) -> None:
        self._read, self._merges = [*self._read[:1], (tip, messages)], {}
        reverted: set[str] = set()  # hashes, and marks with their attempts
        for commit, text in messages:
            if commit not in reverted:  # a revert that was itself reverted undoes nothing
                reverted.update(REVERTS.findall(text))
            for mark, attempt in (found := ATTEMPT.findall(text)):
                merges, undone = (
                    self._merges.setdefault(mark, []),
                    not reverted.isdisjoint([commit, f"{mark} {attempt}"]),
                )
                if all(each.attempt != int(attempt) for each in merges):  # landing makes copies
                    merges.append(Merge(commit, int(attempt), MAY_FAIL in text, len(found) == 1, undone))


def lacking(
    checkout: Path, plan: Mapping[str, Any], tasks: Iterable[str], view: Callable[[str], Mapping[str, Any]]
) -> dict[str, str]:
    """Those of these succeeded tasks whose code the checkout's HEAD lacks, each with the branch that has it.

    `view` fetches a task from the service. A task that was never merged has no code to lack.
    """
    if not (top := root(checkout)) or not (head := (git := git_in(top)).commit("HEAD")):
        return {}
    names, history = Names.of(plan), History(git)
    here = history.at(head)
    tips = git.refs(f"refs/heads/{names.branch}", f"refs/remotes/*/{names.branch}").values()
    on_branch = history.at(next(iter(tips))) if tips else {}
    commits = {}
    for task in tasks:
        ours, merges = here.get(mark := names.mark(task)), on_branch.get(mark)
        if merges and (not ours or max(each.attempt for each in ours) < merges[0].attempt):
            commits[task] = merges[0].commit
        elif not (ours or merges) and (attempts := view(task)["attempts"]):
            commits[task] = State.of(attempts[-1]).merge or ""
    known = {commit for commit in commits.values() if commit and git.commit(commit)}
    absent = set(commits.values()) - known - {""}
    if known:
        # Newest first: once one merge is found to have been squashed into HEAD, so were all before it.
        for commit in git("rev-list", "--topo-order", "--stdin", stdin="\n".join([*known, f"^{head}", ""])).split():
            if commit in known:
                if git.has_changes_of(head, commit):
                    break
                absent.add(commit)
    return {task: names.branch for task, commit in commits.items() if commit in absent}
