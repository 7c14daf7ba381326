"""An attempt's changes, as a patch."""

from pathlib import Path
from tempfile import TemporaryDirectory

from longpole.work.git import clone, worktrees
from longpole.work.options import Halt
from longpole.work.places import PLAN_BRANCHES
from longpole.work.records import Record


def of(record: Record, *, stat: bool) -> str:
    """All that the task would add to the plan's branch, so the work that it took over from earlier attempts too."""
    facts = record.facts
    options = ("--no-ext-diff", "--no-color", "--src-prefix=a/", "--dst-prefix=b/", "--stat" if stat else "--binary")
    if facts.worktree and facts.base and (index := Path(facts.worktree, ".git/index")).exists():
        with TemporaryDirectory() as folder:  # the agent's own index must stay as it is
            worktrees.copy_file(index, Path(folder, "index"))
            git = clone.git_in(Path(facts.worktree)).using(GIT_INDEX_FILE=f"{folder}/index")
            git.maybe("add", "--intent-to-add", "--ignore-errors", ".")
            return git("diff", *options, facts.base, "--")
    git = clone.git_in(Path(facts.settings.cwd) if facts.settings else Path.cwd()).using("diff.relative=false")
    work = f"refs/heads/{branch}" if (branch := record.branch) else facts.commit  # a person may have added to it
    if not (facts.settings or work):
        raise Halt("This attempt had no worktree of its own. `git diff` shows the changes in the checkout.")
    base = facts.base or git.commit(f"refs/heads/{PLAN_BRANCHES}/{record.folder.parent.name}") or "HEAD"
    return git("diff", *options, f"{base}...{work}", "--") if work else ""
