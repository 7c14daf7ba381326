"""An attempt's work is the files that it left in its worktree, less the files that it was given.

That work becomes one commit on the attempt's branch. The agent's own commits and stashes are kept, and never merged.
"""

import json
import re
import shutil
from contextlib import suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

import msgspec

from longpole.core.wording import listing
from longpole.work import loose_files, old_releases, worktree
from longpole.work.attempt import LocalAttempt
from longpole.work.git import FETCH_NOTHING_ELSE, Change, Git, GitError, find
from longpole.work.names import PLAN_BRANCHES, Names
from longpole.work.worktree import Worktree

_UNSAVED = ".unsaved"
_MARKER = "^(<{7}|>{7}) "


class Given(msgspec.Struct):
    """A worktree as its agent found it. It is stored beside the worktree, so that another run can save the work."""

    name: str  # the worktree's
    folder: str  # the attempt's
    subject: str
    base: str  # the tip of the plan's branch
    start: str  # the base with the task's earlier work
    commit: str  # and with what --setup and .worktreeinclude added
    conflicts: list[str]
    left_out: list[str]  # the plan's own files
    ignored: dict[str, int | None] = {}  # each file's time
    submodules: dict[str, list[str]] = {}

    def had(self, top: Path, name: str) -> bool:
        """Whether this was there already as an ignored file, and has not been written since."""
        if any(f"{each}/" in self.ignored for each in (PurePosixPath(name), *PurePosixPath(name).parents)):
            return True
        return name in self.ignored and loose_files.times(top, [name]) == {name: self.ignored[name]}


def unsaved(holder: Path) -> Given | None:
    with suppress(FileNotFoundError):
        stored = json.loads((holder / _UNSAVED).read_text())
        return msgspec.convert(old_releases.given(stored, holder / stored["name"]), Given)
    return None


def begin(tree: Worktree, attempt: LocalAttempt, given: Given, *, prepared: bool) -> None:
    """From here on, what changes is the agent's work. `prepared` says that the files may differ from `given.start`."""
    git, reader = tree.clone.git, tree.reader
    if prepared:
        files, nested = worktree.snapshot(reader)
        given.commit = tree.hold(git.new_commit(files, [given.start], "The files as the agent was given them"))
        given.ignored = loose_files.times(tree.path, loose_files.files(tree.path, loose_files.ignored(reader)))
        given.ignored |= loose_files.times(tree.path, (f"{name}/" for name in nested))
    given.submodules = {
        path: loose_files.in_submodule(git, tree.path / path) for path in loose_files.submodules(reader)
    }
    draft = tree.path.with_name(f"{_UNSAVED}.new")
    draft.write_text(json.dumps(msgspec.to_builtins(given)))
    draft.rename(tree.path.with_name(_UNSAVED))
    attempt.note(base=given.base, worktree=str(tree.path))


def save(tree: Worktree, attempt: LocalAttempt, given: Given, names: Names) -> list[str]:
    """Returns why the work cannot be merged, each with the way out. Afterwards the worktree may be deleted."""
    faults: list[str] = []
    try:
        beyond_git = _commit(tree, attempt, given, names, faults)
    except (GitError, OSError) as error:
        beyond_git = [f"The work could not be committed. {error}"]
    if beyond_git and tree.path.exists():
        shutil.move(tree.path, attempt.uncommitted)
    for stray in (each for each in tree.path.parent.glob("[!.]*") if each != tree.path):
        attempt.beside.mkdir(exist_ok=True)
        shutil.move(stray, attempt.beside)
        attempt.remarks.append(f"It made {stray.name} beside its worktree. That is not merged. See {attempt.beside}")
    attempt.note(worktree=None)
    tree.path.with_name(_UNSAVED).unlink()
    return faults + beyond_git


def _commit(tree: Worktree, attempt: LocalAttempt, given: Given, names: Names, faults: list[str]) -> list[str]:
    """Adds to `faults`. Returns the faults that concern files which a commit cannot hold."""
    git, reader, agents = tree.clone.git, tree.reader, tree.clone.git.at(tree.path)
    if not tree.index.exists():
        reader("read-tree", given.commit)
    loose = loose_files.files(tree.path, loose_files.ignored(reader))
    made = sorted({name for name in loose if name[-1] != "/" and not given.had(tree.path, name)})
    forced = set(made) & set((agents.maybe("ls-files", "-z") or "").split("\0")) if made else set()  # `git add -f`
    worktree.add(reader, sorted(forced))
    left, nested = worktree.snapshot(reader, lambda name: given.had(tree.path, name))
    left, nested = _with_new_submodules(tree, left, nested)
    edited = [
        path
        for path in loose_files.submodules(reader)
        if set(loose_files.in_submodule(git, tree.path / path)) - set(given.submodules.get(path, ()))
    ]

    own = git.changes(given.commit, left)
    dropped = {each.path: each.old for each in own if _is_under(each.path, given.left_out + edited)}
    if dropped.keys() - edited:
        attempt.remarks.append("Its changes to the plan's own file are left out. `longpole sync` writes that file.")
    own = [each for each in own if each.path not in dropped]
    files = _on_start(git, given, git.edited(left, dropped), own)
    changes = own if given.commit == given.base else git.changes(given.base, files)

    marked = _with_markers(reader, given.base, files) if changes else []
    untouched = [name for name in given.conflicts if name != "." and name not in {each.path for each in own}]
    if left_open := sorted({*marked, *untouched}):
        faults.append(f"The agent left conflicts in {listing(left_open)}. Resolve them, and remove their markers.")
    if in_the_way := loose_files.replaced(tree.clone, (each.path for each in changes if each.status == "A")):
        faults.append(
            f"Merging this work would replace {listing(in_the_way)}, which the user's checkout has and git ignores. "
            "Remove the file or link that you made at that path."
        )
    if undone := _keep_own_commits(tree, attempt, given, names, files):
        faults.append(f"The agent left the files of an older commit, which would undo other work on {listing(undone)}.")
    work = git.new_commit(files, [given.base], given.subject) if changes and (own or not untouched) else None
    # In a commit, a binary conflict looks resolved and undone work looks meant. So no retry goes on from those.
    branch = f"{names.attempt_branches}/{attempt.folder.name}{'.unfinished' if untouched or undone else ''}"
    if work:
        git("update-ref", f"refs/heads/{branch}", work)
    unresolved = not set(left_open).isdisjoint(given.conflicts)
    attempt.note(work=work, branch=work and branch, touched=bool(own), unresolved=unresolved)

    beyond_git = []
    if nested:
        beyond_git.append(
            f"{listing(nested)} is a nested git repository, whose files a commit would leave out. "
            "Remove its .git, or add it as a submodule."
        )
    if edited:
        beyond_git.append(
            f"The agent made changes inside the submodule {listing(edited)}, which a merge here cannot carry. "
            "Make them in the submodule's own repository and push them; a task may then point at that commit."
        )
    if not beyond_git:
        faults += _keep_ignored(tree, attempt, given, [name for name in made if name not in forced])
    return beyond_git


def _is_under(path: str, names: list[str]) -> bool:
    return any(f"{path}/".startswith(f"{name}/") for name in names)


def _with_new_submodules(tree: Worktree, left: str, nested: list[str]) -> tuple[str, list[str]]:
    """Adds the nested repositories that .gitmodules declares, and returns the others."""
    if not nested:
        return left, []
    listed = tree.reader.maybe("config", "-z", "--file", ".gitmodules", "--get-regexp", r"\.path$") or ""
    declared = {entry.partition("\n")[2] for entry in listed.split("\0")}
    worktree.add(tree.reader, [path for path in nested if path in declared])
    return tree.reader("write-tree"), [path for path in nested if path not in declared]


def _on_start(git: Git, given: Given, left: str, own: list[Change]) -> str:
    """The tree `left` without what --setup did. Where the agent changed those very lines, its whole file stands."""
    if given.commit == given.start:
        return left
    files, conflicts = git.apply(given.start, given.commit, git.new_commit(left, [given.commit], "Left"))
    return git.edited(files, {each.path: each.new for each in own if each.path in conflicts})


def _with_markers(reader: Git, base: str, files: str) -> list[str]:
    """Files that gained conflict markers. One that needs such lines can set the attribute conflict-marker-size."""
    added = reader.names("diff-tree", "-r", "--name-only", "--diff-filter=AM", f"-G{_MARKER}", base, files)
    return [
        name
        for name in added
        if re.search(_MARKER, reader("cat-file", "blob", f"{files}:{name}"), re.MULTILINE)
        and reader.names("check-attr", "conflict-marker-size", "--", name)[-1] == "unspecified"
    ]


def _keep_own_commits(tree: Worktree, attempt: LocalAttempt, given: Given, names: Names, files: str) -> list[str]:
    """Returns the files that are back as they were in an older commit to which the agent switched."""
    git, agents, folder = tree.clone.git, tree.clone.git.at(tree.path), tree.path / ".git"
    moves = (folder / "logs/HEAD").read_bytes().count(b"\n") if (folder / "logs/HEAD").exists() else 0
    if moves <= 1 and not any(folder.glob("objects/??")):  # it did nothing with git
        return []
    if not (head := agents.commit("HEAD")):
        return []
    known = ("--not", "--alternate-refs", "--remotes", given.start)
    new = [line.split() for line in agents("rev-list", "--parents", "--all", "--reflog", *known).splitlines()]
    if tips := sorted({each[0] for each in new} - {parent for each in new for parent in each[1:]}):
        ref = f"{names.attempt_refs}/{attempt.folder.name}.{'commits' if tips == [head] else 'aside'}"
        keeper = agents.new_commit(f"{head}^{{tree}}", tips, "The agent's own commits and stashes")
        fetching = git.using("protocol.version=2", "protocol.file.allow=always")
        fetching("fetch", *FETCH_NOTHING_ELSE, str(tree.path), f"+{keeper}:{ref}")
        if tips != [head]:
            attempt.note(aside=ref)
            attempt.remarks.append(f"Only the files that it left count. For its other commits: git log --graph {ref}")
    fork = agents.maybe("merge-base", head, given.base) or given.base
    return sorted({*git.changed(fork, given.base)} - {*git.changed(fork, files)}) if fork != given.base else []


def _keep_ignored(tree: Worktree, attempt: LocalAttempt, given: Given, made: list[str]) -> list[str]:
    source = loose_files.ignored_source(tree.clone, tree.reader, (name for name in made if name not in given.ignored))
    for name in made:
        (attempt.ignored / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(tree.path / name, attempt.ignored / name)
    if made:
        attempt.remarks.append(
            f"Git ignores {listing(made)}, so the merge and the check go without. They are kept in {attempt.ignored}"
        )
    advice = "If the task needs it, change .gitignore. If it is generated or scratch, delete it."
    return [f"Git ignores {listing(source)}, so a merge would leave that code out. {advice}"] if source else []


def patch(attempt: LocalAttempt, *options: str) -> str | None:
    """All that the task would add to the plan's branch as of this attempt. None if this machine no longer has that."""
    git, state = attempt.git, attempt.state
    if state.worktree and (given := unsaved((path := Path(state.worktree)).parent)):
        with TemporaryDirectory() as folder:  # its agent is still running
            loose_files.copy(path.with_name(worktree.INDEX), index := Path(folder, "index"))
            left, _ = worktree.snapshot(find(git.cwd).reading(path, index), lambda name: given.had(path, name))
        return git.patch(given.base, _on_start(git, given, left, git.changes(given.commit, left)), *options)
    with suppress(GitError, OSError):
        if branch := attempt.live_branch:  # a person may have added to it
            fork = git("merge-base", branch, state.base or f"{PLAN_BRANCHES}/{attempt.folder.parent.name}")
            return git.patch(fork, branch, *options)
        if state.merge and git.commit(state.merge):
            return git.patch(f"{state.merge}^", state.merge, *options)
        if state.base:
            return git.patch(state.base, state.work or state.base, *options)
    return None
