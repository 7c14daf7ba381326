"""Holds a finished plan to the promise of `longpole work`. It reads only git and the API."""

import subprocess
import tempfile
from collections import Counter
from hashlib import sha1

CHECK = """
for f in needs/*; do [ ! -e "$f" -o -e "lib/${f#*/}" ] || exit 1; done
! ls broken/* && ! cat list fight-* | grep '^<<<<'
""".strip()


def git(folder, *args):
    return subprocess.check_output(["git", *args], cwd=folder, text=True)


def check(api, truth, clones, made):
    """The broken promises. `truth` has the plan's branch, and `made` is the text of each file that an agent made."""
    tasks = {name: api.task(name) for name in api.statuses()}
    return [*_on_the_branch(truth, tasks), *_checked(truth), *_findable(clones, made)]


def _on_the_branch(truth, tasks):
    files = git(truth, "ls-tree", "-r", "--name-only", "longpole/p").split()
    merges = Counter(git(truth, "log", "--format=%s", "longpole/p").split("\n"))
    for name, task in tasks.items():
        succeeded, present = task["status"] == "succeeded", f"parts/{name}" in files
        if succeeded != present:
            yield "missing" if succeeded else "unwanted", name
        elif succeeded and not set(task["depends_on"]) <= set(git(truth, "show", f"longpole/p:parts/{name}").split()):
            yield "ran without its prerequisites", name
        if merges[name] > 1:
            yield "merged twice", name


def _checked(truth):
    for commit in git(truth, "rev-list", "--first-parent", "longpole/p").split():
        with tempfile.TemporaryDirectory() as folder:
            script = f'git -C "$0" archive {commit} | tar x && {{ {CHECK}; }}'
            if subprocess.run(["sh", "-c", script, truth], cwd=folder, capture_output=True).returncode:
                yield "fails the check", commit


def _findable(clones, made):
    reachable = {
        line.split()[0] for clone in clones for line in git(clone, "rev-list", "--all", "--objects").splitlines()
    }
    for text in made:
        if sha1(f"blob {len(text)}\0{text}".encode()).hexdigest() not in reachable:
            yield "lost", text
