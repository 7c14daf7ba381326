"""The plan's branch follows the plan, in one clone or in many."""

import re

import pytest

from longpole.work import history
from longpole.work.names import Names
from tests.support.work_rig import sh

TOUCH = sh("touch $LONGPOLE_TASK_ID")


def done(api, task, evidence="by hand"):
    api.act(task, "outcome", status="done_elsewhere", evidence=evidence)


def test_work_that_is_reopened_and_skipped_is_reverted_and_may_be_done_again(api, repo):
    api.plan("A B")
    repo.run("--worktrees", "--", *TOUCH)
    api.act("A", "reopen")
    api.act("A", "skip")
    repo.run("--", *TOUCH)
    assert repo.files() == ["B", "line"]
    api.act("A", "retry")
    repo.run("--", *TOUCH)
    assert repo.files() == ["A", "B", "line"]


def test_a_revert_that_fails_the_check_takes_a_person(api, repo):
    api.plan("A B:A")
    args = ("--worktrees", "--check", "[ ! -e B -o -e A ]", "--", *TOUCH)
    repo.run(*args)
    api.act("A", "reopen")
    api.act("A", "skip")
    revert = next(line for line in repo.run(*args, expect=2).split(" && ") if line.startswith("git revert"))
    assert repo.files() == ["A", "B", "line"]
    repo.git("switch", "-q", "longpole/p")
    repo.git(*revert.split()[1:])
    repo.git("mv", "B", "B-alone")
    repo.git("commit", "-qm", "Stand alone")
    repo.git("switch", "-q", "main")
    repo.run(*args)


@pytest.mark.parametrize("named", ["the attempt's branch", "a branch from it", "a commit on main"])
def test_done_merges_the_commit_or_branch_that_it_names_and_no_other_of_the_users(api, repo, named):
    api.plan("A B:A")
    agent = sh("if [ $LONGPOLE_TASK_ID = A ]; then echo draft > A; false; else cp A B; fi")
    repo.run("--worktrees", "--", *agent, expect=1)
    [kept] = repo.kept()
    repo.commit({"unrelated": ""})
    repo.git(
        "switch", "-q", *{"the attempt's branch": [kept], "a branch from it": ["-c", "fix", kept]}.get(named, ["main"])
    )
    repo.commit({"A": "final"})
    done(api, "A", repo.git("rev-parse", "--short" if "commit" in named else "--abbrev-ref", "HEAD"))
    repo.git("switch", "-q", "--detach", "main")
    repo.run("--", *agent)
    assert repo.git("show", "longpole/p:B") == "final" and repo.files() == ["A", "B", "line"]
    assert repo.subjects() == ["A", "B"] and repo.kept() == []


def test_done_with_other_evidence_moves_no_code_and_says_how_to_name_what_an_attempt_left(api, repo):
    api.plan("A dns")
    repo.run("--worktrees", "--", *sh("[ $LONGPOLE_TASK_ID = dns ] || touch A; false"), expect=1)
    repo.commit({"A": "mine", "unrelated": ""})
    repo.longpole("done", "p", "dns", f"Bought it, unlike {repo.git('rev-parse', 'HEAD')}")
    printed = repo.longpole("done", "p", "A", "by hand")
    assert repo.files() == ["line"] and f"longpole done p A {repo.kept()[0]}" in printed
    repo.longpole("reopen", "p", "A")
    repo.longpole("done", "p", "A", repo.kept()[0])
    assert repo.files() == ["A", "line"]


def test_skip_and_done_move_the_branch_themselves_when_no_run_serves_the_plan(api, repo):
    api.plan("A B")
    repo.run("--worktrees", "--", *sh("touch $LONGPOLE_TASK_ID; [ $LONGPOLE_TASK_ID = A ]"), expect=1)
    api.act("A", "reopen")
    repo.longpole("skip", "p", "A")
    assert repo.files() == ["line"]
    repo.longpole("done", "p", "B", repo.kept()[0])
    assert repo.files() == ["B", "line"]


@pytest.mark.parametrize("meaning", ["lost by mistake", "right as it is"])
def test_work_that_is_gone_from_the_branch_stops_the_run_until_a_person_says_what_is_meant(api, repo, meaning):
    api.plan("A B")
    repo.run("--worktrees", "--", *TOUCH)
    repo.git("merge", "-q", "--squash", "longpole/p")
    repo.git("commit", "-q", "--no-edit")
    repo.git("rm", "-q", "B")
    repo.git("commit", "-qm", "Not B")
    repo.git("branch", "-qD", "longpole/p")
    api.post("/plans/p/tasks", {"id": "C"})
    printed = repo.run("--worktrees", "--", *TOUCH, expect=2)
    assert "--assume-merged" in printed and repo.files() == ["A", "line"]
    if meaning == "lost by mistake":
        for step in re.search("git switch.*", printed.partition(meaning)[2])[0].split(" && "):
            repo.git(*step.split()[1:])
    else:
        repo.run("--assume-merged", "--", *TOUCH)
    repo.run("--", *TOUCH)
    assert repo.files() == ["A", *["B"] * (meaning == "lost by mistake"), "C", "line"]


def test_after_a_rebase_of_the_plans_branch_the_run_goes_on_and_a_skip_still_reverts(api, repo):
    api.plan("A B C:A")
    agent = sh("echo $LONGPOLE_TASK_ID >> $LONGPOLE_TASK_ID; [ $LONGPOLE_TASK_ID$LONGPOLE_ATTEMPT != C1 ]")
    repo.run("--worktrees", "--", *agent, expect=1)
    api.act("B", "reopen")
    repo.longpole("skip", "p", "B")
    repo.commit({"later": ""})
    repo.git("rebase", "-q", "main", "longpole/p")
    repo.git("switch", "-q", "main")
    api.act("C", "retry")
    repo.run("--", *agent)
    assert sorted(repo.subjects()) == ["A", "B", "C", "Revert B, which was skipped"]
    api.act("C", "reopen")
    repo.longpole("skip", "p", "C")
    assert repo.files() == ["A", "later", "line"]


def test_a_branch_of_merge_commits_as_0_2_made_them_goes_on(api, repo):
    api.plan("A B C")
    repo.git("switch", "-qc", "longpole/p")
    for job in sorted(api.take(limit=2), key=lambda job: job["id"]):
        repo.git("switch", "-q", "--detach", "main")
        repo.commit({job["id"]: ""})
        work, mark = repo.git("rev-parse", "HEAD"), Names.of(api.get("/plans/p")).mark(job["id"])
        repo.git("switch", "-q", "longpole/p")
        repo.git("merge", "-q", "--no-ff", "-m", f"Merge it\n\nLongpole-Attempt: {mark} 1 folder", work)
        api.report(job, evidence={"longpole": {"home": "here", "merge": repo.git("rev-parse", "HEAD"), "also": []}})
    repo.git("switch", "-q", "main")
    api.act("B", "reopen")
    api.act("B", "skip")
    repo.run("--", *TOUCH)
    repo.longpole("land", "p")  # though nothing says where the branch began, as with 0.1.0
    assert repo.files("main") == ["A", "C", "line"]


def test_a_checkout_lacks_a_tasks_code_until_it_is_merged_or_squashed(api, repo):
    api.plan("A B:A")
    repo.run("--worktrees", "--", *sh("echo $LONGPOLE_TASK_ID > line"))
    repo.git("clone", "-q", "--no-local", "--single-branch", ".", str(repo.out / "other"))

    def lacking(checkout=repo.cwd):
        return list(history.lacking(checkout, api.get("/plans/p"), "AB", api.task))

    assert lacking() == lacking(repo.out / "other") == ["A", "B"]
    repo.git("merge", "-q", "longpole/p^")
    assert lacking() == ["B"]
    repo.git("reset", "-q", "--hard", "ORIG_HEAD")
    repo.git("merge", "-q", "--squash", "longpole/p")
    repo.git("commit", "-qm", "All of it")
    assert lacking() == []


@pytest.fixture
def other(repo):
    """A second clone. Both have a bare repository as their origin."""
    repo.git("clone", "-q", "--bare", ".", str(repo.out / "origin"))
    repo.git("remote", "add", "origin", str(repo.out / "origin"))
    repo.git("clone", "-q", str(repo.out / "origin"), str(repo.out / "other"))
    return repo.out / "other"


def test_a_second_clone_is_refused_until_both_use_a_remote(api, repo, other):
    api.plan("A B")
    first = repo.start("--worktrees", "--", *sh("tell started; await go; touch $LONGPOLE_TASK_ID"))
    repo.heard("started")
    assert "--remote origin" in repo.run("--worktrees", "--", *TOUCH, cwd=other, expect=2)
    repo.signal("go")
    first.end()
    api.post("/plans/p/tasks", {"id": "C", "depends_on": ["A"]})
    assert "lacks the work" in repo.run("--worktrees", "--", *TOUCH, cwd=other, expect=2)
    assert api.task("C")["attempts"] == []
    repo.run("--remote", "origin", "--no-wait", "--capabilities", "none", "--", "cp", "A", "C")
    repo.run("--remote", "origin", "--", *TOUCH, cwd=other)
    assert repo.files(cwd=other) == ["A", "B", "C", "line"]


@pytest.mark.parametrize("tasks", ["A B", "A B C:A,B"])
def test_two_clones_in_place_neither_end_as_done_nor_go_on_with_half_the_work(api, repo, other, tasks):
    api.plan(tasks)
    agent = sh("tell started; await go; touch $LONGPOLE_TASK_ID")
    runs = [repo.start("--", *agent, cwd=clone) for clone in (repo.cwd, other)]
    repo.heard("started", 2)
    repo.signal("go")
    assert all("lacks the work" in work.end(1) for work in runs) and len(repo.lines("started")) == 2
    repo.git("add", ".", cwd=other)
    repo.git("commit", "-qm", "Half", cwd=other)
    repo.git("pull", "-q", str(other), "main")
    repo.run("--", *TOUCH)


def test_two_clones_merge_on_a_remote_and_go_on_from_each_others_work(api, repo, other):
    api.plan([{"id": "A"}, {"id": "B"}, {"id": "C", "depends_on": ["A", "B"], "requires": ["here"]}])
    agent = sh("tell started; await go; touch $LONGPOLE_TASK_ID; [ $LONGPOLE_TASK_ID != C ]")
    args = ("--remote", "origin", "--check", "test -e line")
    runs = [repo.start(*args, "--capabilities", "here", "--", *agent), repo.start(*args, "--", *agent, cwd=other)]
    repo.heard("started", 2)
    repo.signal("go")
    for work in runs:
        work.end(1)
    api.act("C", "retry")
    repo.run(*args, "--capabilities", "here", "--", *sh("cat A B C > D"), cwd=other)
    assert repo.files(cwd=repo.out / "origin") == ["A", "B", "C", "D", "line"]
    assert repo.kept(cwd=repo.out / "origin") == []


def test_a_remote_that_refuses_the_push_stops_the_run_and_keeps_the_work(api, repo, other):
    api.plan("A")
    repo.git("push", "-q", "origin", "main:longpole/p")
    (hook := repo.out / "origin/hooks/pre-receive").write_text("#!/bin/sh\necho protected; exit 1\n")
    hook.chmod(0o755)
    assert "protected" in repo.run("--remote", "origin", "--", *TOUCH, expect=1)
    assert api.statuses() == {"A": "ready"} and repo.files() == ["line"] and "A" in repo.files(repo.kept()[0])
