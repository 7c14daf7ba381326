"""Finds the attempt branches and folders that finished tasks have left."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from longpole.client import Client, Refused, path
from longpole.work import names as naming
from longpole.work import worktree
from longpole.work.attempt import LocalAttempt
from longpole.work.branch import Branch
from longpole.work.git import Clone
from longpole.work.names import Names


@dataclass(frozen=True, slots=True)
class Leftover:
    """An attempt's folder, branches and hidden refs."""

    folder: Path | None
    branches: list[str]
    refs: list[str]
    unmerged: list[str]  # those whose content may be nowhere else
    branch: Branch | None  # the plan's

    def remove(self) -> int:
        """Returns how many branches were deleted. One that is checked out stays."""
        if self.folder:
            worktree.remove(self.folder)
        if not self.branch:
            return 0
        for ref in self.refs:
            self.branch.git("update-ref", "-d", ref)
        return sum(map(self.branch.delete, self.branches))


def plans_here(clone: Clone | None) -> list[str]:
    """Those that have attempt folders on this machine, or attempt branches in this clone."""
    jobs = (next(filter(None, (each.job for each in _under(folder))), {}) for folder in naming.state().glob("*"))
    named = {job["plan"] for job in jobs if job}
    refs = clone.git.refs(f"refs/heads/{naming.ATTEMPT_BRANCHES}", f"{naming.HIDDEN_REFS}/attempts") if clone else {}
    return sorted(named | ({ref.split("/")[3] for ref in refs} - set(map(naming.plan_name, named))))


def leftovers(client: Client, clone: Clone | None, plan: str, remote: str | None) -> Iterator[Leftover]:
    """What belongs to a task that may still run is left out, and so is what belongs to another clone."""
    names, open_tasks, known = _standing(client, plan)
    names.require_own_folder()
    branch = Branch(clone, names, remote, print) if clone else None
    if branch and remote:
        branch.fetch()
    branches, hidden = (branch.attempt_branches(), branch.git.refs(names.attempt_refs)) if branch else ({}, {})
    by_attempt: dict[str, list[str]] = {}
    for name in (*branches, *hidden):
        by_attempt.setdefault(name.rpartition("/")[2].partition(".")[0], []).append(name)
    local = {attempt.folder.name: attempt for attempt in _under(names.folder)}
    for name in sorted({*local, *by_attempt}):
        attempt, found = local.get(name), by_attempt.get(name, [])
        if _is_open(name, attempt, open_tasks) or (attempt and _is_elsewhere(attempt, clone)):
            continue
        own, refs = [each for each in found if each in branches], [each for each in found if each in hidden]
        unmerged = [each for each in own if branch and not _is_merged(branch, branches[each])]
        unmerged += (ref for ref in refs if ref.endswith(".aside"))
        if attempt:
            # The service may be another than the one that ran the plan, so its not knowing the plan proves little.
            folders = (attempt.ignored, attempt.uncommitted, attempt.beside) if known else [attempt.folder]
            unmerged += (str(folder) for folder in folders if folder.exists())
        yield Leftover(attempt.folder if attempt else None, own, refs, unmerged, branch)


def _under(plan_folder: Path) -> Iterator[LocalAttempt]:
    return (LocalAttempt.load(folder) for folder in sorted(plan_folder.glob("[!.]*")) if folder.is_dir())


def _standing(client: Client, plan: str) -> tuple[Names, set[str], bool]:
    """The plan's names, its unfinished tasks, and whether the service knows it."""
    try:
        names = Names.of(client.call("GET", path("plans", plan)))
    except Refused as refusal:
        if refusal.code != "plan_not_found":
            raise
        return Names(plan, ""), set(), False
    return names, {task["id"] for task in client.tasks(plan) if task["status"] not in ("succeeded", "skipped")}, True


def _is_open(name: str, attempt: LocalAttempt | None, open_tasks: set[str]) -> bool:
    if attempt and attempt.job:
        return attempt.job["id"] in open_tasks or bool(attempt.state.worktree)  # a killed run's, for the next to save
    return any(name.startswith(f"{naming.readable(task)}-") for task in open_tasks)


def _is_elsewhere(attempt: LocalAttempt, clone: Clone | None) -> bool:
    """Its folder names the branch for `show` and `diff`, so it stays while another clone has that branch."""
    checkout = attempt.state.checkout
    ours = not checkout or (clone and Path(checkout).is_relative_to(clone.top))
    return not ours and attempt.live_branch is not None


def _is_merged(branch: Branch, commit: str) -> bool:
    git = branch.git
    return any(git.has_changes_of(tip, commit) for tip in filter(None, map(git.commit, (branch.ref, "HEAD"))))
