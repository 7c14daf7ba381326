"""Which tasks' work a commit holds, read from the trailers of the merges behind it."""

import re
import socket
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import Any

from longpole.work.git import clone, merging
from longpole.work.git.clone import Clone, Git
from longpole.work.places import Places

TRAILERS = "^Longpole-"  # in every commit that `work` puts on the plan's branch itself
MAY_FAIL = "Longpole-Check: may be put off"
ON_REMOTE = "the remote"
_ATTEMPT = re.compile(r"^Longpole-Attempt: (\w+) (\d+) (\S+)", re.MULTILINE)
_REVERT = re.compile(r"^This reverts commit ([0-9a-f]{40,64})", re.MULTILINE)


def trailer(mark: str, attempt: int, folder: str = "-") -> str:
    return f"Longpole-Attempt: {mark} {attempt} {folder}"


def home(repository: Clone, remote: str | None) -> str:
    """Where a run merges. All runs of a plan must agree on it."""
    return ON_REMOTE if remote else address(repository.common)


def address(folder: Path) -> str:
    return f"{socket.gethostname()}:{folder}"


def evidence(attempt: Mapping[str, Any]) -> dict[str, Any]:
    """What `work` told the service about an attempt, from the service's view of that attempt."""
    given = attempt["evidence"]
    ours = given.get("longpole") if isinstance(given, dict) else None
    return ours if isinstance(ours, dict) else {}


def holds(git: Git, commit: str, in_place: Mapping[str, Any]) -> bool:
    """Whether work that was done in place has since been committed, judged by the files that its evidence names."""
    git, files = git.using(GIT_LITERAL_PATHSPECS="1", GIT_OPTIONAL_LOCKS="0"), in_place["files"]
    span = f"{in_place['after']}..{commit}" if in_place["after"] else commit
    log = git.maybe("log", "-z", "--format=", "--name-only", "--no-renames", "--end-of-options", span, "--", *files)
    rest = set(files) - set((log or "").split("\0"))
    return bool(log) and not (rest and git("status", "--porcelain", "--untracked-files=all", "--", *rest))


@dataclass(frozen=True, slots=True)
class Merge:
    commit: str
    attempt: int
    folder: str  # the name of the attempt's
    may_fail: bool  # the check did not have to pass
    revertible: bool  # False for a squashed merge, or a note that the branch has the work from elsewhere
    reverted: bool


@dataclass(slots=True)
class History:
    """Walks the repository's whole history only once, and after that only what is new."""

    git: Git
    # The first and the latest tip that were read, each with its matching commits: hash, parents and message.
    _read: list[tuple[str, list[list[str]]]] = field(default_factory=list)
    _merges: dict[str, list[Merge]] = field(default_factory=dict)
    _lock: Lock = field(default_factory=Lock)

    def at(self, tip: str) -> dict[str, list[Merge]]:
        """The merges of each task, by its mark. Tasks and merges both come newest first."""
        with self._lock:
            if not self._read or self._read[-1][0] != tip:
                old, known = next((each for each in self._read[::-1] if self.git.contains(tip, each[0])), (None, []))
                search = ("--basic-regexp", "--grep=^Longpole-Attempt: ", "--grep=^This reverts commit ")
                span = f"{old}..{tip}" if old else tip
                found = self.git.names("log", "--topo-order", "--format=%H%n%P%n%B", *search, span, "--")
                messages = [each.split("\n", 2) for each in found] + known
                self._read, self._merges = [*self._read[:1], (tip, messages)], _merges(messages)
            return self._merges


def _merges(messages: list[list[str]]) -> dict[str, list[Merge]]:
    merges: dict[str, list[Merge]] = {}
    reverted: set[str] = set()
    for commit, parents, message in messages:
        if commit not in reverted:  # a revert that was itself reverted undoes nothing
            reverted.update(_REVERT.findall(message))
        for mark, attempt, folder in _ATTEMPT.findall(message):
            merge = Merge(commit, int(attempt), folder, MAY_FAIL in message, " " in parents, commit in reverted)
            merges.setdefault(mark, []).append(merge)
    return merges


def lacking(
    checkout: Path, plan: Mapping[str, Any], tasks: Iterable[str], view: Callable[[str], Mapping[str, Any]]
) -> dict[str, str]:
    """Those of these succeeded tasks whose code the checkout's HEAD lacks, each with the branch that has it.

    `view` fetches a task from the service. A task that was never merged has no code to lack.
    """
    if not (top := clone.root(checkout)) or not (head := (git := clone.git_in(top)).commit("HEAD")):
        return {}
    where, history = Places.of(plan), History(git)
    here = history.at(head)
    tips = git.refs(f"refs/heads/{where.branch}", f"refs/remotes/*/{where.branch}").values()
    on_branch = history.at(next(iter(tips))) if tips else {}
    commits = {}
    for task in tasks:
        ours, merges = here.get(mark := where.mark(task)), on_branch.get(mark)
        if merges and (not ours or ours[0].attempt < merges[0].attempt):
            commits[task] = merges[0].commit
        elif not (ours or merges) and (attempts := view(task)["attempts"]):
            commits[task] = evidence(attempts[-1]).get("merge", "")
    known = {commit for commit in commits.values() if commit and git.commit(commit)}
    absent = set(commits.values()) - known - {""}
    if known:
        # Newest first: once one merge is found to have been squashed into HEAD, so were all before it.
        for commit in git("rev-list", "--topo-order", "--stdin", stdin="\n".join([*known, f"^{head}", ""])).split():
            if commit in known:
                if merging.adds_nothing(git, head, commit):
                    break
                absent.add(commit)
    return {task: where.branch for task, commit in commits.items() if commit in absent}
