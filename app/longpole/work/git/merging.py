"""Merges and reverts, made without a checkout. No branch moves."""

from longpole.work.git.clone import Git, GitError

_FILES_NAMED = 20


class Conflict(Exception):
    """Its text names the files."""

    def __init__(self, files: list[str]) -> None:
        super().__init__(", ".join(files[:_FILES_NAMED]) or "the names of files")


def merged_tree(git: Git, base: str, work: str) -> str:
    try:
        return git.names("merge-tree", "--write-tree", base, work)[0]
    except GitError as error:
        if not error.output:
            raise
        raise Conflict(list(dict.fromkeys(_paths(error.output)))) from None


def _paths(output: str) -> list[str]:
    """After the tree come the conflicted index entries, then an empty field, then messages."""
    return [entry.partition("\t")[2] for entry in output.partition("\0\0")[0].split("\0")[1:] if entry]


def merge(git: Git, base: str, work: str, message: str) -> str:
    """Returns `base` if it has the work already."""
    if git.contains(base, work):
        return base
    return git.new_commit(merged_tree(git, base, work), [base, work], message)


def adds_nothing(git: Git, base: str, work: str) -> bool:
    """Whether `base` has the changes of `work`, though perhaps squashed or rebased."""
    try:
        return merged_tree(git, base, work) == git("rev-parse", f"{base}^{{tree}}")
    except (Conflict, GitError):
        return False


def revert(git: Git, base: str, commit: str, subject: str) -> str:
    """A commit on `base` that undoes the merge `commit`, with the message that `git revert` would give."""
    inverse = git.new_commit(f"{commit}^1^{{tree}}", [commit], subject)
    return git.new_commit(merged_tree(git, base, inverse), [base], f"{subject}\n\nThis reverts commit {commit}.")
