"""The merge queue's rules, on a real repository, with no service and no agent."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from longpole.client import Stopped
from longpole.work import git as gits
from longpole.work.branch import Branch
from longpole.work.git import MergeConflict
from longpole.work.names import Names
from longpole.work.options import Halt
from longpole.work.queue import CheckFailure, MergeQueue, Rejected
from tests.support.harness import eventually


class Line:
    """Each piece of work writes one file. Its first check waits until `go` is set."""

    def __init__(self, folder, pool):
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
        subprocess.run(["git", "init", "-q", "-b", "main"], cwd=folder, env=env, check=True)
        clone = gits.find(folder, env)
        self.git, self.branch = clone.git, Branch(clone, Names("p", ""), None, print)
        self.start = self.git.new_commit(self.git("mktree"), [], "Start")
        self.git("update-ref", self.branch.ref, self.start)
        self.queue, self.pool, self.go, self.checks = MergeQueue(self.branch, waits_for_user=False), pool, Event(), []

    def files(self, commit="longpole/p"):
        return "".join(self.git.names("ls-tree", "--name-only", commit))

    def commit(self, name, text=""):
        blob = self.git("hash-object", "-w", "--stdin", stdin=text)
        return self.git.new_commit(self.git.edited(self.start, {name: f"100644 {blob}"}), [self.start], name)

    def add(self, name, text="", fails=lambda files, alone: False, confirm=lambda base: None, stopped=None, joins=True):
        work, before = self.commit(name, text), len(self.checks)

        def build(base):
            return self.git.new_commit(self.git.applied(base, self.start, work), [base], name)

        def check(base, commit, stopped, turn):
            for alone in (False, True):
                self.checks.append(self.files(commit) + "!" * alone)
                self.go.wait(30)
                if not fails(self.files(commit), alone):
                    return None
                turn()
            return CheckFailure("It fails.")

        merging = self.pool.submit(self.queue.merge, build, check, confirm, stopped or Event())
        eventually(lambda: not joins or len(self.checks) > before)
        return merging


@pytest.fixture
def line(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        yield (made := Line(tmp_path, pool))
        made.go.set()


def test_work_is_checked_once_on_top_of_what_is_ahead_and_the_branch_moves_to_those_very_commits(line):
    merging = [line.add(name) for name in "ABC"]
    assert line.checks == ["A", "AB", "ABC"] and line.files() == ""
    line.go.set()
    assert [each.result() for each in merging] == line.git("rev-list", "--reverse", "longpole/p").split()[1:]
    assert len(line.checks) == 3


def test_two_changes_that_fail_together_never_both_land_and_those_behind_are_checked_again(line):
    a, b, c = (line.add(name, fails=lambda files, _: "AB" in files) for name in "ABC")
    line.go.set()
    assert isinstance(b.exception(), Rejected) and b.exception().base == a.result()
    assert line.files(c.result()) == line.files() == "AC" and line.checks == ["A", "AB", "ABC", "AB!", "AC"]


def test_a_failure_that_does_not_happen_again_alone_does_not_count(line):
    a, b = line.add("A", fails=lambda _, alone: not alone), line.add("B")
    line.go.set()
    assert a.result() and line.files(b.result()) == "AB" and line.checks == ["A", "AB", "A!"]


@pytest.mark.parametrize("ahead_fails", [False, True])
def test_a_conflict_counts_only_with_work_that_is_merged(line, ahead_fails):
    first, second = line.add("A", "one", lambda *_: ahead_fails), line.add("A", "two", joins=False)
    line.go.set()
    errors = [type(each.exception()) for each in (first, second)]
    assert errors == ([Rejected, type(None)] if ahead_fails else [type(None), MergeConflict])
    assert line.git("show", "longpole/p:A") == ("two" if ahead_fails else "one")


@pytest.mark.parametrize("fails_before", [False, True])
def test_if_someone_else_moves_the_branch_the_work_is_judged_on_the_new_tip(line, fails_before):
    a = line.add("A", fails=lambda files, _: fails_before and "X" not in files)
    line.git("update-ref", line.branch.ref, line.commit("X"))
    line.go.set()
    assert line.files(a.result()) == line.files() == line.checks[-1] == "AX"


@pytest.mark.parametrize("how", ["stopped", "not confirmed"])
def test_work_that_lost_its_task_is_not_merged_nor_part_of_what_is(line, how):
    def refuse(base):
        raise Stopped

    a = line.add("A", stopped=(stopped := Event())) if how == "stopped" else line.add("A", confirm=refuse)
    b = line.add("B")
    if how == "stopped":
        stopped.set()
    line.go.set()
    assert isinstance(a.exception(), Stopped) and line.files(b.result()) == line.files() == "B"


def test_the_branch_does_not_move_while_it_is_checked_out(line):
    line.git("switch", "-q", "longpole/p")
    line.go.set()
    assert isinstance(line.add("A").exception(), Halt) and line.files() == ""
