"""`work --review`, and the commands accept, log, diff and clean."""

import json

import pytest

from bench.work import overhead
from longpole.work.names import Names, digest
from tests.support.harness import TOKEN, eventually, graph
from tests.support.work_rig import PATIENCE, script, sh

WRITE = sh("tell ran; echo $LONGPOLE_ATTEMPT >> $LONGPOLE_TASK_ID; echo wrote")


def in_review(api, task):
    return eventually(lambda: (view := api.task(task))["review"] and view, PATIENCE)


def test_reviewed_work_holds_no_slot_and_is_merged_by_the_run_without_the_agent(api, repo):
    api.plan(graph("A B", A={"writes": ["docs"]}, B={"writes": ["B"]}))
    work = repo.start("--review", "--check", "test -e line", "--", *WRITE)
    a, b = in_review(api, "A"), in_review(api, "B")
    assert "changed A, outside its `writes`" in a["question"] and "outside" not in b["question"]
    assert repo.files() == ["line"] and "+++ b/A\n@@ -0,0 +1 @@\n+1\n" in repo.longpole("diff", "p", "A")
    assert "will merge it" in repo.longpole("accept", "p", "A", "--attempt", "1")
    api.act("B", "answer", text="Once more")
    eventually(lambda: len(api.task("B")["attempts"]) == 2, PATIENCE)
    in_review(api, "B")
    repo.longpole("accept", "p", "B", "--attempt", "1", expect=1)
    api.act("B", "accept")
    work.end()
    assert repo.git("show", "longpole/p:A") == "1" and repo.git("show", "longpole/p:B") == "1\n2"
    assert sorted(repo.lines("ran")) == ["A", "B", "B"] and api.task("A")["output"] == "wrote" and repo.kept() == []


def test_with_no_run_accept_checks_and_merges_and_what_then_fails_goes_back_to_the_agent(api, repo):
    api.plan("A B")
    args = ("--review", "--no-wait", "--check", "! ls A B")
    repo.run(*args, "--", *WRITE, expect=1)
    assert "is merged into longpole/p" in repo.longpole("accept", "p", "A")
    assert "was not merged" in repo.longpole("accept", "p", "B", expect=1)
    assert repo.files() == ["A", "line"] and api.statuses() == {"A": "succeeded", "B": "ready"}
    assert api.task("A")["output"] == "wrote"
    repo.run(*args, "--", *sh("grep -q 'could not be merged' && mv B C"), expect=1)
    repo.longpole("accept", "p", "B")
    assert repo.files() == ["A", "C", "line"] and api.get("/plans/p")["state"] == "succeeded"


def test_log_and_diff_show_an_attempt_while_it_runs_and_afterwards(api, repo):
    api.plan("A")
    assert "has not run yet" in repo.longpole("log", "p", "A", expect=1)
    agent = r"printf 'first\33]0;title\7\n'; echo new > file; tell started; await go; echo last"
    work = repo.start("--worktrees", "--check", script("echo checked"), "--", *sh(agent))
    repo.heard("started")
    with repo.piped("log", "p", "A", "-f") as log:
        first, live = log.readline(), repo.longpole("diff", "p", "A")
        repo.signal("go")
        rest = log.read()
    work.end()
    assert (
        first.startswith("first") and "\x1b" not in first and rest.startswith("last\n") and rest.endswith("checked\n")
    )
    assert "+new" in live and repo.longpole("diff", "p", "A") == live


def test_diff_leaves_out_other_tasks_work_for_an_attempt_of_version_0_1(api, repo):
    api.plan("A B:A")
    repo.run("--worktrees", "--", *sh("touch $LONGPOLE_TASK_ID; [ $LONGPOLE_TASK_ID = A ]"), expect=1)
    [facts] = repo.state.rglob("B-1-*/attempt.json")
    facts.unlink()  # that version kept none
    assert repo.longpole("diff", "p", "B", "--stat").split()[::3][:2] == ["B", "1"]


def test_clean_removes_what_finished_tasks_left_and_asks_about_unmerged_work(api, repo):
    api.plan("merged skipped failed")
    agent = sh("touch $LONGPOLE_TASK_ID; [ $LONGPOLE_TASK_ID = merged ]")
    repo.run("--worktrees", "--", *agent, expect=1)
    api.act("skipped", "skip")

    def left():
        folders = (file.parent.name for file in repo.state.rglob("task.json"))
        return [sorted(name.rpartition("/")[2].split("-")[0] for name in each) for each in (repo.kept(), folders)]

    printed = repo.longpole("clean")
    assert "longpole-attempts/p/skipped-1" in printed and left() == [["failed", "skipped"]] * 2
    repo.longpole("clean", "p", input="y\n")
    assert left() == [["failed"]] * 2 and repo.files() == ["line", "merged"]
    api.delete("/plans/p")
    repo.longpole("clean", "--yes")
    assert left() == [[], []]


def test_the_benchmark_runs_its_plan_and_cleans_up(api):
    assert min(overhead(api.url, TOKEN, tasks=5)) > 0
    assert api.get("/plans")["total"] == 0


def test_a_worktree_of_a_killed_run_of_version_0_1_is_saved(api, repo):
    api.plan("A")
    left = repo.state / "longpole/work/p/.worktrees/run/A-1-abc"
    repo.git("worktree", "add", "-q", "--detach", str(left))
    (left / "half").touch()
    left.with_name("A-1-abc.unsaved").touch()
    repo.run("--worktrees", "--", *WRITE)
    assert repo.files("longpole-attempts/p/A-1-abc") == ["half", "line"] and not left.parent.parent.exists()


def test_accept_merges_what_was_accepted_in_the_page_while_no_run_was_going(api, repo):
    api.plan("A")
    repo.run("--review", "--no-wait", "--", *WRITE, expect=1)
    api.act("A", "accept")
    assert "is merged into longpole/p" in repo.longpole("accept", "p", "A") and repo.files() == ["A", "line"]
    assert "+1" in repo.longpole("diff", "p", "A") and repo.longpole("log", "p", "A") == "wrote\n"


@pytest.mark.parametrize("upload", ["--upload", "--no-upload"])
def test_another_machine_reads_the_diff_and_the_log_with_no_token_in_them(api, repo, upload):
    api.plan("A")
    work = repo.start("--worktrees", upload, "--", *sh('echo "$LONGPOLE_TOKEN" | tee file; await go; echo last'))
    if upload == "--upload":
        eventually(lambda: api.get("/plans/p/tasks/A/log")["text"] == "[token]\n", PATIENCE)
    repo.signal("go")
    work.end()
    repo.env["XDG_STATE_HOME"] = str(repo.out / "elsewhere")
    log, diff = (repo.longpole(verb, "p", "A", cwd=repo.out, expect=upload != "--upload") for verb in ("log", "diff"))
    if upload == "--upload":
        assert log == "[token]\nlast\n" and diff.endswith("+++ b/file\n@@ -0,0 +1 @@\n+[token]\n")
    else:
        assert "--no-upload" in log and "--no-upload" in diff


def test_a_worktree_of_a_killed_run_of_version_0_2_is_saved_without_what_setup_made(api, repo):
    api.plan("A")
    api.report(api.take()[0], "released")
    mark, head = Names.of(api.get("/plans/p")).mark("A")[:8], repo.git("rev-parse", "HEAD")
    plan = repo.state / "longpole/work/p"
    left = plan / f".checkouts/{digest(str(repo.cwd / '.git'))[:6]}-{mark}/A"
    repo.git("clone", "-q", ".", str(left))
    for name in ("half", "made"):
        (left / name).touch()
    start = {"subject": "A", "base": head, "submodules": {}, "plan_files": []}
    start["prepared"] = {"made": (left / "made").lstat().st_ctime_ns}
    left.with_name(".unsaved").write_text(json.dumps({"name": "A", "folder": f"{plan}/A-1-{mark}", "start": start}))
    repo.run("--worktrees", "--", *WRITE)
    assert repo.files() == ["A", "half", "line"]


@pytest.mark.parametrize("merged_by", ["the attempt", "a later run", "accept"])
def test_follow_ups_join_the_plan_once_with_the_success_and_need_approval(api, repo, merged_by):
    api.plan("A", defaults={"retries": 1, "retry_delay_seconds": 0})
    result = json.dumps({"follow_ups": [{"title": "Drop the index", "description": "It is unused."}]})
    agent = [
        *sh('touch A$LONGPOLE_ATTEMPT; echo "$1" > "$0/result.json"; [ $LONGPOLE_ATTEMPT != 1 ]'),
        "{result_dir}",
        result,
    ]
    repo.run("--worktrees" if merged_by == "the attempt" else "--review", "--no-wait", "--", *agent, expect=1)
    if merged_by != "the attempt":
        assert list(api.statuses()) == ["A"]
    if merged_by == "accept":
        repo.longpole("accept", "p", "A")
    elif merged_by == "a later run":
        api.act("A", "accept")
        assert "proposes, for approval: Drop the index" in repo.run("--no-wait", "--", "false", expect=1)
    done, added = map(api.task, api.statuses())
    assert done["status"] == "succeeded" and added["awaiting_approval"]
    assert (added["title"], added["description"]) == ("Drop the index", "It is unused.")
