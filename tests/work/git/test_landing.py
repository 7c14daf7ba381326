"""`longpole land`."""

import re
import shlex

import pytest

from tests.support.harness import graph
from tests.support.work_rig import sh

MAKE = sh('echo $LONGPOLE_TASK_ID > $LONGPOLE_TASK_ID; echo "Made $LONGPOLE_TASK_ID."')


def refs(repo):
    return repo.git("for-each-ref")


def test_a_plan_lands_in_parts_on_a_main_that_moved_and_its_file_is_ticked(api, repo):
    repo.commit({"tasks.md": "# Tasks: Shop\n\n## Phase 1: Core\n\n- [ ] T001 One\n- [ ] T002 Two\n"})
    repo.longpole("import", "tasks.md", "--id", "p")
    start, args = (
        repo.git("rev-parse", "HEAD"),
        ("--worktrees", "--no-wait", "--check", 'echo $(ls) >> "$OUT/checked"', "--"),
    )
    work = repo.start(*args, *sh("tell started; await go; [ $LONGPOLE_TASK_ID != T001 ] || touch T001"))
    repo.heard("started")
    repo.commit({"mine": ""})
    repo.signal("go")
    printed = work.end(1)
    assert "main has moved by 1 commit" in printed and "longpole land p" in printed
    (repo.cwd / "line").write_text("not committed")
    assert "Landed 1 commit on main" in repo.longpole("land", "p")
    assert repo.lines("checked")[-1] == "T001 line mine tasks.md" and (repo.cwd / "line").read_text() == "not committed"
    assert "[x] T001 One\n- [ ] T002" in (repo.cwd / "tasks.md").read_text()
    api.act("T002", "answer", text="Go on")
    assert "has not moved" in repo.run(*args, "cp", "mine", "T002")
    repo.git("switch", "-qc", "elsewhere")
    repo.longpole("land", "p")
    assert repo.subjects(f"{start}..main") == ["By hand", "One", "Two"] and "already" in repo.longpole("land", "p")
    assert repo.git("rev-parse", "main") == repo.git("rev-parse", "longpole/p")


@pytest.mark.parametrize("trouble", ["conflict", "check"])
def test_on_a_conflict_or_a_failed_check_nothing_moves_until_the_agent_has_mended_it(api, repo, trouble):
    repo.commit({"tests/one": "true\n"})
    api.plan([*graph("A B:A"), {"id": "later", "needs_approval": True}])
    mend = "grep -q 'work together' && { rm -f bad; printf 'A\\nmine\\n' > line; }"
    agent = f"case $LONGPOLE_TASK_ID in A) echo A > line; touch bad;; B) touch B;; *) {mend};; esac"
    repo.run("--worktrees", "--no-wait", "--check", "sh tests/one", "--", *sh(agent), expect=1)
    repo.commit({"line": "mine\n"} if trouble == "conflict" else {"tests/one": "test ! -e bad\n"})
    main, before = repo.git("rev-parse", "main"), refs(repo)
    printed = repo.longpole("land", "p", expect=1)
    assert trouble in printed and "longpole land p --fix" in printed and refs(repo) == before
    api.act("later", "approve")
    repo.longpole("land", "p", "--fix")
    assert repo.subjects(f"{main}..main") == ["A", "B", "Bring the plan's work together with main"]
    assert (repo.cwd / "line").read_text() == "A\nmine\n" and "<<<" not in repo.git("log", "-p", "main")
    assert repo.git("rev-list", "--merges", "main") == "" and api.statuses()["later"] == "ready"
    repo.run("--check", "sh tests/one", "--", *MAKE)
    assert "Landed 1 commit" in repo.longpole("land", "p")


def test_an_agent_that_leaves_the_conflict_spends_its_tries(api, repo):
    api.plan("A")
    repo.run("--worktrees", "--", *sh("tell ran; [ $LONGPOLE_TASK_ID != A ] || echo A > line"))
    repo.commit({"line": "mine\n"})
    assert "left conflicts in line" in repo.longpole("land", "p", "--fix", expect=1) and len(repo.lines("ran")) == 4


@pytest.mark.parametrize("kind", ["untracked", "ignored"])
def test_nothing_of_the_users_is_overwritten(api, repo, kind):
    api.plan("A")
    repo.run("--worktrees", "--", *MAKE)
    (repo.cwd / "A").write_text("mine")
    (repo.cwd / ".git/info/exclude").write_text("A\n" * (kind == "ignored"))
    before = refs(repo)
    assert "was not moved" in repo.longpole("land", "p", expect=1)
    assert (repo.cwd / "A").read_text() == "mine" and refs(repo) == before


def test_a_branch_for_a_pull_request_has_only_the_plans_commits_and_a_squashed_part_is_not_landed_again(api, repo):
    repo.git("branch", "release")
    repo.commit({"unreleased": ""})
    api.plan("A", title="The shop")
    append = sh('echo $LONGPOLE_TASK_ID >> line; echo "Made $LONGPOLE_TASK_ID."')
    repo.run("--worktrees", "--", *append)
    printed = repo.longpole("land", "p", "--onto", "release", "--branch", "shop")
    assert (
        repo.subjects("release..shop") == ["A"]
        and repo.files("shop") == ["line"]
        and "git push -u origin shop" in printed
    )
    assert "--base release --head shop --title 'The shop'" in printed
    assert next(repo.state.rglob("pull-request-*")).read_text() == "## A\n\nMade A.\n"
    repo.git("merge", "-q", "--squash", "shop")
    repo.git("commit", "-qm", f"The shop\n\n{repo.git('log', '-1', '--format=%B', 'shop')}")
    api.post("/plans/p/tasks", {"id": "B"})
    repo.run("--", *append)
    repo.longpole("land", "p", "--branch", "shop")
    assert repo.subjects("main..shop") == ["B"]
    assert "other commits" in repo.longpole("land", "p", "--onto", "release", "--branch", "main", expect=1)


def test_work_that_the_user_squashed_and_then_removed_does_not_come_back(api, repo):
    api.plan("A B")
    repo.run("--worktrees", "--", *MAKE)
    repo.git("merge", "-q", "--squash", "longpole/p")
    repo.git("commit", "-q", "--no-edit")
    repo.git("rm", "-q", "B")
    repo.git("commit", "-qm", "Not B")
    api.post("/plans/p/tasks", {"id": "C"})
    repo.run("--", *MAKE)
    assert "Landed 1 commit" in repo.longpole("land", "p") and repo.files("main") == ["A", "C", "line"]
    repo.run("--", *MAKE)
    assert repo.files() == ["A", "C", "line"]


def test_after_a_squash_that_dropped_the_trailers_land_stops_only_if_work_would_come_back(api, repo):
    api.plan("A B:A")
    agent = sh("echo $LONGPOLE_TASK_ID > $LONGPOLE_TASK_ID; [ $LONGPOLE_TASK_ID = C ] || cp $LONGPOLE_TASK_ID line")
    repo.run("--worktrees", "--", *agent)
    repo.git("merge", "-q", "--squash", "longpole/p")
    repo.git("commit", "-qm", "The shop")
    api.post("/plans/p/tasks", {"id": "C"})
    repo.run("--", *agent)
    repo.longpole("land", "p", "--branch", "harmless")
    repo.git("rm", "-q", "A")
    repo.git("commit", "-qm", "Not A")
    before, printed = refs(repo), repo.longpole("land", "p", expect=1)
    assert "the work of A from a squash" in printed and refs(repo) == before
    repo.git(*shlex.split(re.search("git (commit .*)", printed)[1]))
    assert "Landed 1 commit" in repo.longpole("land", "p") and repo.files("main") == ["B", "C", "line"]


def test_split_makes_a_branch_for_each_task_with_its_prerequisites_and_says_which_pass_alone(api, repo):
    api.plan(graph("A join:A B:join C", join={"milestone": True}, C={"priority": -1}))
    repo.run("--worktrees", "--check", "[ ! -e C -o -e A ]", "--", *MAKE)
    printed = repo.longpole("land", "p", "--split")
    files = {task: "".join(repo.files(f"longpole-split/p/{task}")) for task in "ABC"}
    assert files == {"A": "Aline", "B": "ABline", "C": "Cline"} and repo.files("main") == ["line"]
    assert "B, with A: longpole-split/p/B passes" in printed and "longpole-split/p/C fails" in printed
    repo.git("merge", "-q", "longpole-split/p/C")
    repo.git("revert", "--no-edit", "HEAD")
    assert "Landed 2 commits" in repo.longpole("land", "p") and repo.files("main") == ["A", "B", "line"]


def test_with_a_remote_the_plans_branch_is_not_rewritten(api, repo):
    repo.git("clone", "-q", "--bare", ".", str(repo.out / "origin"))
    repo.git("remote", "add", "origin", str(repo.out / "origin"))
    api.plan("A")
    for task in "AB":
        repo.run("--remote", "origin", "--", *MAKE)
        tip = repo.git("rev-parse", "longpole/p")
        repo.commit({f"after-{task}": ""})
        assert "Landed 1 commit" in repo.longpole("land", "p")
        repo.git("merge-base", "--is-ancestor", tip, "longpole/p", cwd=repo.out / "origin")
        api.post("/plans/p/tasks", {"id": chr(ord(task) + 1)})
    assert repo.subjects("main") == ["By hand", "By hand", "A", "By hand", "B"]
