"""Takes all that an agent made out of its worktree, whatever state it left git in.

Its work becomes one commit on the attempt's branch. Other commits and stashes get branches beside that one. Ignored
files go to the attempt's folder, and so does the whole worktree if it holds what no commit can.
"""

import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from longpole.core.wording import listing
from longpole.work.git import ignored, loose_files, side_commits, worktrees
from longpole.work.git.clone import Clone, Git, GitError
from longpole.work.records import Record

_UNDER_WAY = {
    "rebase-merge": "rebase", "rebase-apply": "rebase", "CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick or revert", "BISECT_LOG": "bisect",
}  # fmt: skip


class Start(msgspec.Struct, frozen=True):
    """A worktree as the agent found it."""

    branch: str
    subject: str
    base: str  # the tip of the plan's branch
    head: str  # the base, or earlier work on the task
    refs: list[str]  # the objects that refs pointed at
    prepared: dict[str, int | None]  # the times of the files that --setup made or changed
    inherited: dict[str, int | None]  # and of those that earlier attempts did
    conflicts: list[str]
    submodules: dict[str, list[str]]
    plan_files: list[str]


@dataclass(slots=True)
class Saved:
    commit: str | None = None  # None if the files are still those of the base
    touched: bool = False  # this attempt did something, beyond what it inherited
    faults: list[str] = field(default_factory=list)  # why the work cannot be merged, each with the way out
    unresolved: list[str] = field(default_factory=list)  # the conflicts that it was given, and left
    remarks: list[str] = field(default_factory=list)
    branches: list[str] = field(default_factory=list)  # all that were made
    work_branch: str | None = None  # the one of them that a retry goes on from
    whole: Path | None = None  # where the worktree was moved to

    @property
    def whereabouts(self) -> str | None:
        branch = self.work_branch and f"Its work is on the branch {self.work_branch}."
        whole = f"Its worktree stays in {self.whole}" if self.whole else None
        return " ".join(filter(None, [branch, whole])) or None


def begin(git: Git, branch: str, subject: str, base: str, plan_files: list[str], earlier: Path | None) -> Start:
    """From here on, what changes is the agent's work. `earlier` has the ignored files of an earlier attempt."""
    head, conflicts = git("rev-parse", "HEAD"), worktrees.unmerged(git)
    made = {*git.names("ls-files", "--modified", "--others", "--exclude-standard"), *loose_files.untracked(git)}
    prepared = loose_files.times(git.cwd, made - {*conflicts})
    restored = {name: earlier / name for name in loose_files.under(earlier)} if earlier else {}
    for name, file in restored.items():
        worktrees.copy_file(file, git.cwd / name)
    inherited = loose_files.times(git.cwd, [*conflicts, *restored, *(git.changed(base, head) if head != base else ())])
    refs = sorted(set(git.refs(*worktrees.REFS).values()))
    modules = {path: loose_files.in_submodule(git, path) for path in worktrees.submodules(git)}
    return Start(branch, subject, base, head, refs, prepared, inherited, conflicts, modules, plan_files)


def save(clone: Clone, path: Path, start: Start, record: Record) -> Saved:
    """If this returns, the worktree at `path` may be deleted."""
    git, saved = clone.git.at(path).using(GIT_LITERAL_PATHSPECS="1"), Saved()
    try:
        beyond_git = _commit(clone, git, start, saved)
        if not beyond_git:
            _keep_ignored(clone, git, start, record, saved)
    except (GitError, OSError) as error:
        beyond_git = [f"The work could not be committed. {error}"]
    if beyond_git and path.exists():
        shutil.move(path, record.uncommitted)
        saved.whole = record.uncommitted
    for stray in (each for each in path.parent.glob("[!.]*") if each != path):
        record.beside.mkdir(exist_ok=True)
        shutil.move(stray, record.beside)
        saved.remarks.append(f"It made {stray.name} beside its worktree. That is not merged, and is in {record.beside}")
    saved.faults += beyond_git
    return saved


def _commit(clone: Clone, git: Git, start: Start, saved: Saved) -> list[str]:
    """Returns the faults that concern what a commit leaves out."""
    (git.cwd / ".git/index.lock").unlink(missing_ok=True)  # left by a git that was stopped with its agent
    head, unmerged = git("rev-parse", "--verify", "HEAD"), worktrees.unmerged(git)
    rewritten = loose_files.differing(git.cwd, start.inherited)
    tips, beyond_git = side_commits.tips(git), _stage(git, start)
    merging = git.cwd / ".git/MERGE_HEAD"
    work = _commit_index(git, [head, *(merging.read_text().split() if merging.exists() else ())], start.subject)
    if _only_switched_away(git, start, work):
        work, rewritten = git.commit(f"refs/heads/{start.branch}") or start.head, set()

    marked = _with_markers(git, start.base, work)
    untouched = [name for name in unmerged if name in start.conflicts and name not in rewritten]
    if under_way := next((what for name, what in _UNDER_WAY.items() if (git.cwd / ".git" / name).exists()), None):
        saved.faults.append(f"The agent stopped in the middle of a {under_way}. Finish or abort it before you end.")
        tips["before"] = git.commit("ORIG_HEAD") or head
    if left := sorted({*marked, *untouched, *(name for name in unmerged if name not in start.conflicts)}):
        saved.faults.append(f"The agent left conflicts in {listing(left)}. Resolve them, and remove their markers.")
    saved.unresolved = [name for name in left if name in start.conflicts]
    if untouched:  # a conflict without markers would look resolved in a commit, so the next attempt must meet it again
        if rewritten or not start.inherited.keys() >= {*git.changed(start.base, work)}:
            tips["unfinished"] = work
        work = head

    tips = {name: commit for name, commit in tips.items() if side_commits.is_new(git, commit, [work, *start.refs])}
    idle = not (rewritten or start.conflicts or saved.faults or git.changed(start.head, work))
    if idle and len(tips) == 1 and not (name := next(iter(tips))).startswith(side_commits.STASH):
        work = tips.pop(name)  # it worked on a branch of its own, and switched back
    work = _without_plan_files(git, start, work, saved)
    saved.touched = bool(rewritten or git.changed(start.head, work))
    saved.commit = work if git.changed(start.base, work) and not git.contains(start.base, work) else None
    _keep_branches(clone, git, start, work, tips, saved)
    return beyond_git


def _only_switched_away(git: Git, start: Start, work: str) -> bool:
    """Whether the agent ended on a commit that it did not make, such as the user's branch, and left it as it was."""
    if git.contains(work, start.head) or git.maybe("symbolic-ref", "HEAD") == f"refs/heads/{start.branch}":
        return False
    return not side_commits.is_new(git, work, start.refs)


def _without_plan_files(git: Git, start: Start, work: str, saved: Saved) -> str:
    if not (start.plan_files and git("diff-tree", "-r", start.base, work, "--", *start.plan_files)):
        return work
    git("read-tree", work)
    _reset(git, start.base, start.plan_files)
    saved.remarks.append("Its changes to the plan's own file are left out. `longpole sync` writes that file.")
    return _commit_index(git, [work], "Leave the plan's file to `longpole sync`")


def _keep_branches(clone: Clone, git: Git, start: Start, work: str, tips: dict[str, str], saved: Saved) -> None:
    branches = {start.branch: work} if saved.commit or side_commits.is_new(git, work, start.refs) else {}
    for name, commit in tips.items():
        branches[branch := f"{start.branch}.{name}"] = commit
        missed = [] if saved.faults else side_commits.missed(git, start.base, work, name, commit)
        if missed:
            saved.faults.append(
                f"The agent left changes to {listing(missed)} on a branch or stash of its own, and not in its files. "
                f"They are on the branch {branch}. Merge that if the task needs them."
            )
        else:
            saved.remarks.append(f"Other commits that it made are on the branch {branch}.")
    if branches:
        specs = [f"+{commit}:refs/heads/{branch}" for branch, commit in branches.items()]
        options = ("--no-tags", "--no-prune", "--no-write-fetch-head", "--no-recurse-submodules")
        clone.git.using("protocol.version=2", "protocol.file.allow=always")("fetch", *options, str(git.cwd), *specs)
    saved.branches, saved.work_branch = list(branches), start.branch if start.branch in branches else None


def _stage(git: Git, start: Start) -> list[str]:
    """Put the agent's changes in the index. Returns faults for those that belong to another repository."""
    prepared = start.prepared.keys() - loose_files.differing(git.cwd, start.prepared)
    new = [name for name in git.names("ls-files", "--others", "--exclude-standard") if name not in prepared]
    nested = [name.rstrip("/") for name in new if name.endswith("/")]
    git("add", "--update", "--sparse")
    if files := [name for name in new if not name.endswith("/")]:
        git("update-index", "--add", "--replace", "-z", "--stdin", stdin="\0".join(files) + "\0")

    modules = worktrees.submodules(git)
    listed = git.maybe("config", "-z", "--file", ".gitmodules", "--get-regexp", r"\.path$") if modules else None
    declared = {entry.partition("\n")[2] for entry in (listed or "").split("\0")}
    nested += [path for path in modules if path not in declared and path not in start.submodules]
    edited = [
        path for path in modules if set(loose_files.in_submodule(git, path)) - set(start.submodules.get(path, ()))
    ]
    if prepared or nested or edited:
        staged = git.names("diff-index", "--cached", "--name-only", "--ignore-submodules=none", start.base)
        undone = [name for name in staged if name in prepared and name not in start.inherited]
        _reset(git, start.base, [*undone, *nested, *edited])
        _reset(git, start.head, [name for name in staged if name in prepared and name in start.inherited])
    faults = []
    if nested:
        faults.append(
            f"{listing(nested)} is a nested git repository, whose files a commit would leave out. "
            "Remove its .git, or add it as a submodule."
        )
    if edited := [path for path in edited if path not in nested]:
        faults.append(
            f"The agent made changes inside the submodule {listing(edited)}, which a merge here cannot carry. "
            "Make them in the submodule's own repository and push them; a task may then point at that commit."
        )
    return faults


def _reset(git: Git, commit: str, names: list[str]) -> None:
    if names:
        git("reset", "--quiet", commit, "--pathspec-from-file=-", "--pathspec-file-nul", stdin="\0".join(names))


def _commit_index(git: Git, parents: list[str], message: str) -> str:
    tree = git("write-tree")
    unchanged = len(parents) == 1 and tree == git("rev-parse", f"{parents[0]}^{{tree}}")
    return parents[0] if unchanged else git.new_commit(tree, parents, message)


def _with_markers(git: Git, base: str, work: str) -> list[str]:
    """Files that gained conflict markers. One that needs such lines can set the attribute conflict-marker-size."""
    added = git.names("diff-tree", "-r", "--name-only", "--diff-filter=AM", "-G^(<{7}|>{7}) ", base, work)
    return [
        name
        for name in added
        if re.search(r"^(<{7}|>{7}) ", git("cat-file", "blob", f"{work}:{name}"), re.MULTILINE)
        and git.names("check-attr", "conflict-marker-size", "--", name)[-1] == "unspecified"
    ]


def _keep_ignored(clone: Clone, git: Git, start: Start, record: Record, saved: Saved) -> None:
    left_out = set(git.names("ls-files", "--others", "--exclude-standard"))  # the plan's files; a commit has them
    made = [
        name
        for name, time in loose_files.times(git.cwd, loose_files.untracked(git)).items()
        if time != start.prepared.get(name) and name not in left_out
    ]
    if source := ignored.source(clone, git, (name for name in made if name not in start.prepared)):
        saved.faults.append(
            f"Git ignores {listing(source)}, so a merge would leave that code out. "
            "If the task needs it, change .gitignore. If it is generated or scratch, delete it."
        )
    for name in made:
        (record.ignored / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(git.cwd / name, record.ignored / name)
    if made:
        saved.remarks.append(
            f"Git ignores {listing(sorted(made))}, so the merge and the check go without. "
            f"The ignored files are kept in {record.ignored}"
        )
