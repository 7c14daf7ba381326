"""Finds the attempt branches and folders that finished tasks have left."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from longpole.client import Client, Refused, path
from longpole.work import places, records
from longpole.work.git import folders, merging
from longpole.work.git.branch import Branch
from longpole.work.git.clone import Clone
from longpole.work.places import Places
from longpole.work.records import Record


@dataclass(frozen=True, slots=True)
class Leftover:
    """An attempt's folder and branches."""

    folder: Path | None
    branches: list[str]
    unmerged: list[str]  # the branches and folders whose content is nowhere else
    branch: Branch | None  # the plan's

    def remove(self) -> int:
        """Returns how many branches were deleted. One that is checked out stays."""
        deleted = sum(map(self.branch.delete, self.branches)) if self.branch else 0
        if self.folder:
            folders.remove(self.folder)
        return deleted


def plans_here(clone: Clone | None) -> list[str]:
    """Those that have attempt folders on this machine, or attempt branches in this clone."""
    jobs = (next(filter(None, (each.job for each in records.under(folder))), {}) for folder in places.state().glob("*"))
    named = {job["plan"] for job in jobs if job}
    refs = clone.git.refs(f"refs/heads/{places.ATTEMPT_BRANCHES}") if clone else {}
    return sorted(named | ({ref.split("/")[3] for ref in refs} - set(map(places.plan_name, named))))


def leftovers(client: Client, clone: Clone | None, plan: str, remote: str | None) -> Iterator[Leftover]:
    """What belongs to a task that may still run is left out, and so is what belongs to another clone."""
    where, open_tasks, known = _standing(client, plan)
    branch = Branch(clone, where, remote, print) if clone else None
    if branch and remote:
        branch.fetch()
    by_attempt: dict[str, dict[str, str]] = {}
    for name, commit in (branch.attempt_branches() if branch else {}).items():
        by_attempt.setdefault(name.rpartition("/")[2].partition(".")[0], {})[name] = commit
    local = {record.folder.name: record for record in records.under(where.folder)}
    for name in sorted({*local, *by_attempt}):
        record, branches = local.get(name), by_attempt.get(name, {})
        if _is_open(name, record, open_tasks) or (record and _is_elsewhere(record, clone)):
            continue
        unmerged = [each for each, commit in branches.items() if branch and not _is_merged(branch, commit)]
        if record:
            # The service may be another than the one that ran the plan, so its not knowing the plan proves little.
            unmerged += map(str, record.kept_folders if known else [record.folder])
        yield Leftover(record.folder if record else None, list(branches), unmerged, branch)


def _standing(client: Client, plan: str) -> tuple[Places, set[str], bool]:
    """The plan's places, its unfinished tasks, and whether the service knows it."""
    try:
        where = Places.of(client.call("GET", path("plans", plan)))
    except Refused as refusal:
        if refusal.code != "plan_not_found":
            raise
        return Places(plan, ""), set(), False
    return where, {task["id"] for task in client.tasks(plan) if task["status"] not in ("succeeded", "skipped")}, True


def _is_open(name: str, record: Record | None, open_tasks: set[str]) -> bool:
    if record and (job := record.job):
        return job["id"] in open_tasks or bool(record.facts.worktree)  # a killed run's, which the next run saves
    return any(name.startswith(f"{places.readable(task)}-") for task in open_tasks)


def _is_elsewhere(record: Record, clone: Clone | None) -> bool:
    """Its folder names the branch for `show` and `diff`, so it stays while another clone has that branch."""
    settings = record.facts.settings
    ours = not settings or (clone and Path(settings.cwd).is_relative_to(clone.top))
    return not ours and record.branch is not None


def _is_merged(branch: Branch, commit: str) -> bool:
    git = branch.git
    tips = filter(None, map(git.commit, (branch.ref, "HEAD")))
    return any(git.contains(tip, commit) or merging.adds_nothing(git, tip, commit) for tip in tips)
