"""Checks and conflicts in whole runs, and who is to blame for a failed check."""

import pytest

from tests.support.harness import graph
from tests.support.work_rig import script, sh

TOGETHER = "tell started; await go; "
TOUCH = "touch $LONGPOLE_TASK_ID"
RETRY = {"retries": 2, "retry_delay_seconds": 0}


def side_by_side(repo, jobs, *args):
    work = repo.start("-j", str(jobs), *args)
    repo.heard("started", jobs)
    repo.signal("go")
    return work


def endings(api):
    return sorted(attempt["status"] for task in api.statuses() for attempt in api.task(task)["attempts"])


def test_checks_run_side_by_side_each_on_top_of_those_ahead(api, repo):
    api.plan("A B C")
    check = script('[ $LONGPOLE_SLOT = 0 ] || { tell checked "$(git rev-parse HEAD)"; await pass; }')
    work = side_by_side(repo, 3, "--check", check, "--", *sh(TOGETHER + TOUCH))
    checked = repo.heard("checked", 3)
    assert repo.files() == ["line"]
    repo.signal("pass")
    work.end()
    assert set(repo.git("rev-list", "--first-parent", "main..longpole/p").split()) == set(checked)
    assert len(repo.lines("checked")) == 3


def test_checks_that_collide_fail_no_task_even_across_runs(api, repo):
    api.plan("A B C D")
    check = 'mkdir "$OUT/port" && { trap \'rmdir "$OUT/port"; exit 1\' TERM; sleep 0.2; rmdir "$OUT/port"; }'
    runs = [repo.start("-j", "2", "--check", check, "--", *sh(TOGETHER + TOUCH)) for _ in range(2)]
    repo.heard("started", 4)
    repo.signal("go")
    for work in runs:
        work.end()
    assert repo.files() == ["A", "B", "C", "D", "line"] and endings(api) == ["succeeded"] * 4


def test_a_retry_goes_on_from_the_last_work_with_the_checks_output(api, repo):
    api.plan("A", defaults=RETRY)
    agent = "if [ -e draft ]; then grep -q 'final is missing' && touch final; else touch draft; fi"
    repo.run("--worktrees", "--check", "[ ! -e draft -o -e final ] || ! echo final' is missing'", "--", *sh(agent))
    assert repo.files() == ["draft", "final", "line"] and repo.kept() == [] and endings(api) == ["failed", "succeeded"]


def test_a_conflict_is_handed_to_the_agent_with_the_rest_of_its_work(api, repo):
    api.plan("A B")
    resolve = "grep -q -- '- line' && grep '^[AB]$' line | sort > new && mv new line"
    agent = f"if [ $LONGPOLE_ATTEMPT = 1 ]; then echo $LONGPOLE_TASK_ID > line; {TOUCH}; else {resolve}; fi"
    assert "Merge conflict in line" in side_by_side(repo, 2, "--", *sh(TOGETHER + agent)).end()
    assert repo.git("show", "longpole/p:line") == "A\nB" and repo.files() == ["A", "B", "line"]
    assert endings(api) == ["released", "succeeded", "succeeded"] and repo.kept() == []


@pytest.mark.parametrize(
    ("content", "later"),
    [("", "echo more >> line"), (r"\0", "touch other"), ("", "true")],
    ids=["text", "binary", "idle"],
)
def test_a_conflict_that_the_agent_leaves_is_never_merged(api, repo, content, later):
    api.plan("A B")
    agent = f'if [ $LONGPOLE_ATTEMPT = 1 ]; then printf "$LONGPOLE_TASK_ID{content}" > line; else {later}; fi'
    side_by_side(repo, 2, "--conflict-retries", "1", "--", *sh(TOGETHER + agent)).end(1)
    assert endings(api) == ["failed", "released", "succeeded"]
    assert any("unfinished" in branch for branch in repo.kept()) == ("other" in later)
    assert api.statuses()[repo.git("show", "longpole/p:line").strip("\0")] == "succeeded"


def test_a_script_that_cannot_resolve_a_conflict_does_its_work_again(api, repo):
    api.plan("A B")
    side_by_side(repo, 2, "--", *sh(TOGETHER + "echo $LONGPOLE_TASK_ID >> added")).end()
    assert sorted(repo.git("show", "longpole/p:added").split()) == ["A", "B"]
    assert endings(api) == ["released", "released", "succeeded", "succeeded"]


@pytest.mark.parametrize("where", [["-j", "2"], ["--in-place"]])
def test_a_check_that_fails_before_any_work_spends_no_try(api, repo, where):
    api.plan("A B C D", defaults=RETRY)
    printed = repo.run(*where, "--check", "echo no database; false", "--", *sh(f"tell ran; {TOUCH}"), expect=1)
    assert "already fails" in printed.partition("The run was stopped")[2] and "no database" in printed
    assert set(endings(api)) == {"released"} and len(repo.lines("ran")) <= 2


def test_a_fix_for_the_check_that_is_committed_on_the_users_branch_is_taken_up(api, repo):
    api.plan("A B")
    args = ("-j", "2", "--check", "test -e fix", "--", *sh(TOUCH))
    repo.run(*args, expect=1)
    repo.commit({"fix": ""})
    repo.run(*args)
    assert repo.files() == ["A", "B", "fix", "line"]
    repo.commit({"later": ""})
    assert "git switch longpole/p && git merge main" in repo.run(*args) and "later" not in repo.files()


@pytest.mark.parametrize(("file", "check"), [("web/node_modules/dep", "test -e"), (".venv/pyvenv.cfg", "cat")])
def test_a_check_that_needs_the_checkouts_packages_asks_for_setup_and_spends_no_try(api, repo, file, check):
    api.plan("A B:A", defaults=RETRY)
    repo.commit({".gitignore": "node_modules\n.venv\n", "web/app": ""})
    (repo.cwd / file).parent.mkdir()
    (repo.cwd / file).touch()
    args = ("-j", "2", "--check", f"{check} {file}", "--", *sh(TOUCH))
    assert "--setup" in repo.run(*args, expect=1).partition("The run was stopped")[2] and endings(api) == ["released"]
    (repo.cwd / ".worktreeinclude").write_text("node_modules\n.venv\n")
    repo.run(*args)


def test_tasks_wait_for_the_one_that_mends_the_check(api, repo):
    api.plan("mend A")
    agent = "[ $LONGPOLE_TASK_ID = A ] || await failed; " + TOUCH
    repo.run("-j", "2", "--check", 'test -e mend || { [ ! -e A ] || touch "$OUT/failed"; false; }', "--", *sh(agent))
    assert repo.files() == ["A", "line", "mend"] and endings(api) == ["succeeded"] * 2


def test_a_first_task_that_mends_the_check_has_its_retries(api, repo):
    api.plan("A B:A", defaults=RETRY)
    repo.run("--worktrees", "--check", "test -e A2", "--", *sh(TOUCH + "$LONGPOLE_ATTEMPT"))
    assert endings(api) == ["failed", "succeeded", "succeeded"]


@pytest.mark.parametrize("where", ["--worktrees", "--in-place"])
def test_a_check_may_be_put_off_but_the_run_never_ends_as_done_on_it(api, repo, where):
    api.plan(graph("test", test={"metadata": {"defer_check": True}}))
    args = (where, "--check", "[ ! -e test -o -e code ]", "--", *sh(TOUCH))
    assert "the plan is not done" in repo.run(*args, expect=1)
    assert api.statuses() == {"test": "succeeded"} and "check was put off" in api.task("test")["output"]
    api.post("/plans/p/tasks", {"id": "other"})
    repo.run(*args, expect=1)
    assert api.statuses()["other"] == "failed"
    api.act("other", "skip")
    api.post("/plans/p/tasks", {"id": "code"})
    repo.run(*args)


@pytest.mark.parametrize("where", ["--worktrees", "--in-place"])
def test_a_task_that_sets_a_project_up_may_make_only_folders(api, repo, where):
    api.plan(graph("A B:A", A={"metadata": {"defer_check": True}}))
    agent = "if [ $LONGPOLE_TASK_ID = A ]; then mkdir -p src/shop; else touch src/shop/code; fi"
    repo.run(where, "--no-wait", "--check", "test -e src/shop/code", "--", *sh(agent))
    assert endings(api) == ["succeeded"] * 2


@pytest.mark.parametrize("where", ["--worktrees", "--in-place"])
def test_a_mark_of_imports_excuses_only_new_tests_and_a_check_that_has_never_passed(api, repo, where):
    marked = {"metadata": {"defer_check": "if_failing"}}
    tasks = graph("init first:init red:first more:red breaks:more", init=marked, red=marked, more=marked, breaks=marked)
    api.plan(tasks)
    agent = """touch $LONGPOLE_TASK_ID; case $LONGPOLE_TASK_ID in
        first) mkdir tests; echo 'test ! -e breaks' > tests/old;;
        red) echo 'test -e code' > tests/new;;
    esac"""
    repo.run(where, "--check", "ls tests/* && cat tests/* | sh -e", "--", *sh(agent), expect=1)
    checks = {task: api.task(task)["attempts"][-1]["evidence"]["longpole"]["check"] for task in api.statuses()}
    assert checks == {"init": "put off", "first": "passed", "red": "put off", "more": "put off", "breaks": "failed"}


def test_a_machine_that_never_saw_the_check_pass_does_not_take_it_as_never_passed(api, repo):
    marked = {"metadata": {"defer_check": "if_failing"}}
    api.plan(graph("first", first=marked))
    args = ("--worktrees", "--check", "test -e first -a ! -e breaks", "--", *sh(TOUCH))
    repo.run(*args)
    repo.env["XDG_STATE_HOME"] = str(repo.out / "elsewhere")
    api.post("/plans/p/tasks", {"id": "breaks", **marked})
    repo.run(*args, expect=1)
    assert api.statuses()["breaks"] == "failed" and repo.files() == ["first", "line"]


@pytest.mark.parametrize("where", ["--worktrees", "--in-place"])
def test_a_failure_counts_only_the_second_time_so_a_flake_at_the_start_excuses_no_bug(api, repo, where):
    api.plan("flakes bug:flakes other:flakes")
    flake = 'name=$(ls flakes other | tail -1); [ -e "$OUT/once$name" ] || { touch "$OUT/once$name"; exit 1; }'
    agent = sh(f"await once; rm -f bug; {TOUCH}")
    printed = repo.run(where, "--check", f"{flake}; test ! -e bug", "--", *agent, expect=1)
    assert api.statuses() == {"flakes": "succeeded", "bug": "failed", "other": "succeeded"}
    assert "is flaky" in printed and "already fail" not in printed


def test_a_check_of_one_task_that_was_put_off_is_no_success_either(api, repo):
    api.plan(graph("A", A={"metadata": {"defer_check": True}}))
    check = "test -e $LONGPOLE_TASK_ID.done"
    assert "the plan is not done" in repo.run("--worktrees", "--check", check, "--", *sh(TOUCH), expect=1)
