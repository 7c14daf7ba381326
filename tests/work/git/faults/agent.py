"""An agent that misbehaves in a seeded way: `python agent.py SEED JOURNAL`.

Its task is to write parts/TASK, which lists the parts that it saw. Each attempt also makes a file of its own, and
notes that in the journal once the file exists.
"""

import os
import subprocess
import sys
from pathlib import Path
from random import Random

seed, journal = sys.argv[1:]
task, attempt = os.environ["LONGPOLE_TASK_ID"], int(os.environ["LONGPOLE_ATTEMPT"])


def git(*args):
    subprocess.run(["git", "-c", "user.name=Agent", "-c", "user.email=agent@example.com", *args], capture_output=True)


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(f"{journal}.{task}.{attempt}").write_text(text)
    os.replace(f"{journal}.{task}.{attempt}", name)  # whole, whenever it is killed


def commit():
    git("add", "-A")
    git("commit", "-m", f"{task} {attempt}")


def make(kind):
    write(f"made/{task}-{attempt}-{kind}", text := f"{task} {attempt} {kind}\n")
    with open(journal, "a") as file:
        file.write(text)


def part(kind="file"):
    """Mends what earlier attempts left, and does the task."""
    Path(f"broken/{task}").unlink(missing_ok=True)
    lines = {line for line in Path("list").read_text().split("\n") if line.isalnum()}
    write("list", "".join(f"{line}\n" for line in sorted(lines)))
    Path(f"fight-{task}").unlink(missing_ok=True)
    if Path(f"needs/{task}").exists():
        write(f"lib/{task}", "needed\n")
        git("add", "-f", f"lib/{task}")
    write(f"parts/{task}", " ".join(path.name for path in Path("parts").glob("*")))
    make(kind)


def behaves():
    part()


def crashes():
    part()
    write(f"broken/{task}", "half done")
    sys.exit(1)


def breaks_the_check():
    part()
    write(f"broken/{task}", "")


def does_nothing():
    pass


def edits_the_shared_file():
    part()
    write("list", f"{Path('list').read_text()}{task}\n")


def relies_on_an_ignored_file():
    part()
    write(f"needs/{task}", "")
    write(f"lib/{task}", "needed\n")


def works_on_a_branch():
    git("switch", "-c", "mine")
    part()
    commit()
    git("switch", "-")


def starts_again():
    works_on_a_branch()
    part("rest")


def stashes():
    part()
    git("stash", "-u")
    git("stash", "pop")


def stops_in_a_rebase():
    part()
    commit()
    for kind in ("theirs", "ours"):
        git("switch", *(("-c", "theirs") if kind == "theirs" else ("-",)))
        make(kind)
        write(f"fight-{task}", kind)
        commit()
    git("rebase", "theirs")


def moves_the_plans_branch():
    breaks_the_check()
    commit()
    git("branch", "-f", "longpole/p")


WAYS = [
    behaves, crashes, breaks_the_check, does_nothing, edits_the_shared_file, edits_the_shared_file,
    relies_on_an_ignored_file, works_on_a_branch, starts_again, stashes, stops_in_a_rebase, moves_the_plans_branch,
]  # fmt: skip
Random(seed).shuffle(WAYS)
# First attempts go through the ways in order, so that a short run meets them all.
(
    WAYS[int(task[1:]) % len(WAYS)]
    if attempt == 1
    else Random(f"{seed} {task} {attempt}").choice([*WAYS, *[behaves] * 30])
)()
