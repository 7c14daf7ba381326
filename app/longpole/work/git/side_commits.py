"""The commits that an agent made beside the one that it has checked out."""

import re

from longpole.work import places
from longpole.work.git.clone import Git

STASH = "stash"
_LEFT_DETACHED = re.compile(r"^checkout: moving from ([0-9a-f]{40,64}) ", re.MULTILINE)


def tips(git: Git) -> dict[str, str]:
    """The commits that branches, tags and stashes end in, and those that a detached HEAD was left at."""
    names = {}
    for ref, commit in git.refs("refs/heads", "refs/tags").items():
        name = ref.split("/", 2)[2]
        names[commit] = "earlier" if name.startswith(places.ATTEMPT_BRANCHES) else f"branch-{places.readable(name)}"
    for commit in _LEFT_DETACHED.findall(git.maybe("log", "--walk-reflogs", "--format=%gs", "HEAD", "--") or ""):
        names.setdefault(commit, "detached")
    if (git.cwd / ".git/logs/refs/stash").exists():
        names |= dict.fromkeys((git.maybe("rev-list", "--walk-reflogs", "refs/stash", "--") or "").split(), STASH)
    return {f"{name}-{commit[:7]}": commit for commit, name in names.items()}


def is_new(git: Git, commit: str, known: list[str]) -> bool:
    if commit in known:
        return False
    return bool(git("rev-list", "-1", "--stdin", "--not", "--remotes", stdin="\n^".join([commit, *known]) + "\n"))


def missed(git: Git, base: str, work: str, name: str, commit: str) -> list[str]:
    """The files that a side commit changed and the work lacks. A stash that was applied and edited is not missed."""
    if not name.startswith(STASH):
        theirs = git.changed(git.maybe("merge-base", work, commit) or base, commit)
        return sorted({*theirs} & {*git.changed(commit, work)})
    untracked = git.names("ls-tree", "-r", "--name-only", f"{commit}^3") if git.commit(f"{commit}^3") else []
    return sorted({*git.changed(f"{commit}^1", commit), *untracked} - {*git.changed(base, work)})
