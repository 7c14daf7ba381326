"""Takes all that an agent made out of its worktree, whatever state it left git in.

Its work becomes one commit on the attempt's branch. Other commits and stashes get branches beside that one. Ignored
files go to the attempt's folder, and so does the whole worktree if it holds what no commit can.
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from longpole.core.wording import listing
from longpole.work import places
from longpole.work.git import worktrees
from longpole.work.git.clone import Clone, Git, GitError
from longpole.work.records import Record

_UNDER_WAY = {
    "rebase-merge": "rebase", "rebase-apply": "rebase", "CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick or revert", "BISECT_LOG": "bisect",
}  # fmt: skip
_LEFT_DETACHED = re.compile(r"^checkout: moving from ([0-9a-f]{40,64}) ", re.MULTILINE)
# Folders with one of these names, or with one of these files in them, can be made again and are often huge.
_REBUILDABLE, _REBUILDABLE_SIGNS = {"node_modules", "__pycache__"}, {"CACHEDIR.TAG", "pyvenv.cfg"}
_STASH = "stash"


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
    conflicts: list[str] = field(default_factory=list)  # those it was given, and did not resolve
    faults: list[str] = field(default_factory=list)  # why the work cannot be merged, each with the way out
    remarks: list[str] = field(default_factory=list)
    branches: list[str] = field(default_factory=list)  # all that were made
    work_branch: str | None = None  # the one of them that a retry goes on from
    whole: Path | None = None  # where the worktree was moved to

    @property
    def whereabouts(self) -> str | None:
        branch = self.work_branch and f"Its work is on the branch {self.work_branch}."
        whole = f"Its worktree stays in {self.whole}" if self.whole else None
        return " ".join(filter(None, [branch, whole])) or None


def begin(git: Git, branch: str, subject: str, base: str, plan_files: list[str], ignored: Path | None) -> Start:
    """From here on, what changes is the agent's work. `ignored` has the ignored files of an earlier attempt."""
    head, conflicts = git("rev-parse", "HEAD"), worktrees.unmerged(git)
    made = {*git.names("ls-files", "--modified", "--others", "--exclude-standard"), *_untracked(git)} - {*conflicts}
    prepared = _times(git.cwd, made)
    restored = list(_files(ignored)) if ignored else []
    for name in restored:
        worktrees.copy_file((ignored or Path()) / name, git.cwd / name)
    inherited = _times(git.cwd, [*conflicts, *restored, *(git.changed(base, head) if head != base else ())])
    refs = sorted(set(git.refs(*worktrees.REFS).values()))
    modules = {path: _local_work(git, path) for path in worktrees.submodules(git)}
    return Start(branch, subject, base, head, refs, prepared, inherited, conflicts, modules, plan_files)


def save(clone: Clone, path: Path, start: Start, record: Record) -> Saved:
    """If this returns, the worktree at `path` may be deleted."""
    git, saved = clone.git.at(path).using(GIT_LITERAL_PATHSPECS="1"), Saved()
    try:
        beyond_git = _commit(clone, git, start, saved)
        if not beyond_git:
            _keep_ignored(git, start, record, saved)
    except (GitError, OSError) as error:
        beyond_git = [f"The work could not be committed. {error}"]
    if beyond_git and path.exists():
        shutil.move(path, record.uncommitted)
        saved.whole = record.uncommitted
    saved.faults += beyond_git
    return saved


def _commit(clone: Clone, git: Git, start: Start, saved: Saved) -> list[str]:
    """Returns the faults that concern what a commit leaves out."""
    inside = git.cwd / ".git"
    (inside / "index.lock").unlink(missing_ok=True)  # left by a git that was stopped with its agent
    head, unmerged = git("rev-parse", "--verify", "HEAD"), worktrees.unmerged(git)
    touched = _differing(git.cwd, start.inherited)
    tips, beyond_git = _other_tips(git), _stage(git, start)
    parents = [head, *((inside / "MERGE_HEAD").read_text().split() if (inside / "MERGE_HEAD").exists() else ())]
    work = _commit_index(git, parents, start.subject)

    marked = _with_markers(git, start.base, work)
    ignored = [name for name in unmerged if name in start.conflicts and name not in touched]
    saved.conflicts = sorted({*ignored, *(name for name in marked if name in start.conflicts)})
    if under_way := next((what for name, what in _UNDER_WAY.items() if (inside / name).exists()), None):
        saved.faults.append(f"The agent stopped in the middle of a {under_way}. Finish or abort it before you end.")
        tips["before-" + under_way.split()[0]] = git.commit("ORIG_HEAD") or head
    if own := sorted({*marked, *unmerged} - {*start.conflicts}):
        saved.faults.append(f"The agent left conflicts in {listing(own)}. Resolve them, and remove their markers.")
    if ignored:
        # A conflict without markers would look resolved in a commit. The next attempt must meet it again.
        tips, work = tips | ({"unfinished": work} if touched else {}), head

    tips = {name: commit for name, commit in tips.items() if _is_new(git, commit, [work, *start.refs])}
    moved = not start.conflicts and bool(git.changed(start.head, work))
    if not (moved or touched or saved.faults) and len(tips) == 1 and not (name := next(iter(tips))).startswith(_STASH):
        work, moved = tips.pop(name), True  # it worked on a branch of its own, and switched back
        git("read-tree", work)
    if start.plan_files and not ignored:
        git("reset", "--quiet", start.base, "--", *start.plan_files)
        if (restored := _commit_index(git, [work], "Leave the plan's file to `longpole sync`")) != work:
            work, moved = restored, not start.conflicts and bool(git.changed(start.head, restored))
            saved.remarks.append("Its changes to the plan's own file are left out. `longpole sync` writes that file.")

    saved.touched = moved or bool(touched) or (bool(start.conflicts) and not unmerged)
    saved.commit = work if git.changed(start.base, work) else None
    branches = {start.branch: work} if saved.commit or _is_new(git, work, start.refs) else {}
    for name, commit in tips.items():
        branches[branch := f"{start.branch}.{name}"] = commit
        if not (saved.faults or saved.conflicts) and (missed := _missed(git, start.base, work, name, commit)):
            saved.faults.append(
                f"The agent left changes to {listing(missed)} on a branch or stash of its own, and not in its files. "
                f"They are on the branch {branch}. Merge that if the task needs them."
            )
        else:
            saved.remarks.append(f"Other commits that it made are on the branch {branch}.")
    _export(clone, git, branches)
    saved.branches, saved.work_branch = list(branches), start.branch if start.branch in branches else None
    return beyond_git


def _stage(git: Git, start: Start) -> list[str]:
    """Put the agent's changes in the index. Returns faults for those that belong to another repository."""
    prepared = start.prepared.keys() - _differing(git.cwd, start.prepared)
    new = [name for name in git.names("ls-files", "--others", "--exclude-standard") if name not in prepared]
    nested = [name.rstrip("/") for name in new if name.endswith("/")]
    git("add", "--update", "--sparse")
    if files := [name for name in new if not name.endswith("/")]:
        git("update-index", "--add", "--replace", "-z", "--stdin", stdin="\0".join(files) + "\0")

    modules = worktrees.submodules(git)
    listed = git.maybe("config", "-z", "--file", ".gitmodules", "--get-regexp", r"\.path$") if modules else None
    declared = {entry.partition("\n")[2] for entry in (listed or "").split("\0")}
    nested += [path for path in modules if path not in declared and path not in start.submodules]
    edited = [path for path in modules if set(_local_work(git, path)) - set(start.submodules.get(path, ()))]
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


def _local_work(git: Git, path: str) -> list[str]:
    """What a submodule has that its remotes lack: commits, and changed files with their times."""
    folder = git.cwd / path
    if not (folder / ".git").exists():
        return list(_files(folder))
    module = git.at(folder)
    files = _times(folder, module.names("ls-files", "--modified", "--others", "--exclude-standard"))
    found = [f"{name} {time}" for name, time in files.items()]
    found += module.names("diff-index", "--cached", "--name-only", "HEAD")
    found += module("rev-list", "--all", "--not", "--remotes").split()
    return found + [each for inner in worktrees.submodules(module) for each in _local_work(module, inner)]


def _other_tips(git: Git) -> dict[str, str]:
    """The commits that branches, tags and stashes end in, and those that a detached HEAD was left at."""
    tips = {}
    for ref, commit in git.refs("refs/heads", "refs/tags").items():
        name = ref.split("/", 2)[2]
        tips[commit] = "earlier" if name.startswith(places.ATTEMPT_BRANCHES) else f"branch-{places.readable(name)}"
    for commit in _LEFT_DETACHED.findall(git.maybe("log", "--walk-reflogs", "--format=%gs", "HEAD", "--") or ""):
        tips.setdefault(commit, "detached")
    if (git.cwd / ".git/logs/refs/stash").exists():
        tips |= dict.fromkeys((git.maybe("rev-list", "--walk-reflogs", "refs/stash", "--") or "").split(), _STASH)
    return {f"{name}-{commit[:7]}": commit for commit, name in tips.items()}


def _is_new(git: Git, commit: str, known: list[str]) -> bool:
    if commit in known:
        return False
    return bool(git("rev-list", "-1", "--stdin", "--not", "--remotes", stdin="\n^".join([commit, *known]) + "\n"))


def _missed(git: Git, base: str, work: str, name: str, commit: str) -> list[str]:
    """The files that a side commit changed and the work lacks. A stash that was applied and edited is not missed."""
    if not name.startswith(_STASH):
        theirs = git.changed(git.maybe("merge-base", work, commit) or base, commit)
        return sorted({*theirs} & {*git.changed(commit, work)})
    untracked = git.names("ls-tree", "-r", "--name-only", f"{commit}^3") if git.commit(f"{commit}^3") else []
    return sorted({*git.changed(f"{commit}^1", commit), *untracked} - {*git.changed(base, work)})


def _with_markers(git: Git, base: str, work: str) -> list[str]:
    """Files that gained conflict markers. One that needs such lines can set the attribute conflict-marker-size."""
    added = git.names("diff-tree", "-r", "--name-only", "--diff-filter=AM", "-G^(<{7}|>{7}) ", base, work)
    return [
        name
        for name in added
        if re.search(r"^(<{7}|>{7}) ", git("cat-file", "blob", f"{work}:{name}"), re.MULTILINE)
        and git.names("check-attr", "conflict-marker-size", "--", name)[-1] == "unspecified"
    ]


def _export(clone: Clone, git: Git, branches: dict[str, str]) -> None:
    if branches:
        specs = [f"+{commit}:refs/heads/{branch}" for branch, commit in branches.items()]
        options = ("--no-tags", "--no-prune", "--no-write-fetch-head", "--no-recurse-submodules")
        clone.git.using("protocol.version=2", "protocol.file.allow=always")("fetch", *options, str(git.cwd), *specs)


def _keep_ignored(git: Git, start: Start, record: Record, saved: Saved) -> None:
    made = [name for name, time in _times(git.cwd, _untracked(git)).items() if time != start.prepared.get(name)]
    for name in made:
        (record.ignored / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(git.cwd / name, record.ignored / name)
    if made:
        saved.remarks.append(
            f"Git ignores {listing(sorted(made))}, so the merge and the check go without. "
            f"The ignored files are kept in {record.ignored}"
        )


def kept_ignored(record: Record) -> list[str]:
    return sorted(_files(record.ignored))


def _untracked(git: Git) -> list[str]:
    """Ignored or not, here and in submodules, but for those that can be made again."""
    tracked = set(git.names("ls-files"))
    for path in worktrees.submodules(git) if (git.cwd / ".gitmodules").exists() else ():
        if (git.cwd / path / ".git").exists():
            tracked |= {f"{path}/{name}" for name in git.at(git.cwd / path).names("ls-files", "--recurse-submodules")}
    return [name for name in _files(git.cwd) if name not in tracked]


def _files(top: Path, prefix: str = "") -> Iterator[str]:
    try:
        entries = list(os.scandir(top))
    except OSError:
        return
    if prefix and any(entry.name in _REBUILDABLE_SIGNS for entry in entries):
        return
    for entry in entries:
        if entry.name == ".git" or entry.name in _REBUILDABLE:
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from _files(Path(entry.path), f"{prefix}{entry.name}/")
        elif entry.is_file() or entry.is_symlink():
            yield prefix + entry.name


def _times(top: Path, names: Iterable[str]) -> dict[str, int | None]:
    return {name: (top / name).lstat().st_ctime_ns if os.path.lexists(top / name) else None for name in names}


def _differing(top: Path, times: dict[str, int | None]) -> set[str]:
    return {name for name, time in _times(top, times).items() if time != times[name]}
