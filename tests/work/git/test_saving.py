"""Whatever state an agent leaves git in, its work is merged whole or not at all, and can be found."""

import pytest

from tests.support.harness import graph
from tests.support.work_rig import sh

TWO_SIDES = (
    "g switch -qc other; echo theirs > line; g commit -qam Theirs -m $PWD; "
    "g switch -q -; echo ours > line; g commit -qam Ours -m $PWD"
)


def run_each(api, repo, scripts, *options, expect=1):
    """A task for each script."""
    api.plan([{"id": name, "description": text} for name, text in scripts.items()])
    agent = [*sh('eval "$1"'), "sh", "{description}"]
    return repo.run("--worktrees", "--quick-failures", "0", "--no-wait", *options, "--", *agent, expect=expect)


def error(api, task):
    return api.task(task)["attempts"][-1]["error"]


def subjects(repo, task):
    return repo.git("log", "--format=%s", f"--branches=longpole-attempts/p/{task}-*").split("\n")


def test_a_merge_or_rebase_left_half_done_fails_and_keeps_both_sides(api, repo):
    scripts = {
        "merge": f"{TWO_SIDES}; g merge other; true",
        "rebase": f"{TWO_SIDES}; g rebase other; true",
        "pick": f"{TWO_SIDES}; g cherry-pick other; true",
        "committed": f"{TWO_SIDES}; g merge other; g commit -qam Markers",
    }
    run_each(api, repo, scripts)
    assert set(api.statuses().values()) == {"failed"} and repo.git("show", "longpole/p:line") == "start"
    assert all({"Ours", "Theirs"} <= set(subjects(repo, task)) for task in scripts)
    assert "middle of a rebase" in error(api, "rebase") and "conflicts in line" in error(api, "committed")


def test_commits_on_a_branch_of_the_agents_own_are_merged_or_named(api, repo):
    aside = "touch $LONGPOLE_TASK_ID; g add .; g commit -qm Aside; g switch -q -"
    scripts = {
        "back": f"g switch -qc feature; {aside}",
        "detached": f"g switch -q --detach; {aside}",
        "picked": f"g switch -qc feature; {aside}; touch first; g add .; g commit -qm First; g cherry-pick feature",
        "split": f"g switch -qc feature; {aside}; touch rest",
        "stashed": "touch stashed; g stash -qu; touch rest",
        "mover": "touch bad; g add .; g commit -qm Bad; g branch -f longpole/p; g branch -f main; false",
    }
    main = repo.git("rev-parse", "main")
    run_each(api, repo, scripts)
    assert repo.files() == ["back", "detached", "first", "line", "picked"] and repo.git("rev-parse", "main") == main
    assert {task for task, status in api.statuses().items() if status == "failed"} == {"split", "stashed", "mover"}
    [side] = [branch for branch in repo.kept() if "/split-" in branch and "feature" in branch]
    assert side in error(api, "split") and "split" in repo.files(side)
    assert "stash" in error(api, "stashed") and any("WIP" in subject for subject in subjects(repo, "stashed"))


def test_agents_do_not_share_a_stash(api, repo):
    scripts = {
        "good": "echo good > line; g stash -q; tell one; await two; g stash pop; tell three",
        "bad": "await one; echo bad > line; g stash -q; tell two; await three; false",
    }
    run_each(api, repo, scripts, "-j", "2")
    assert repo.git("show", "longpole/p:line") == "good" and repo.git("stash", "list") == ""


def test_the_check_goes_without_ignored_files_and_the_retry_has_them(api, repo):
    repo.commit({".gitignore": "lib/\nnode_modules/\n"})
    api.plan(graph("A", A={"retries": 1, "retry_delay_seconds": 0}))
    first = "mkdir -p web/lib node_modules; echo true > web/lib/util; touch node_modules/big"
    agent = f"if [ -e web/app.sh ]; then g add -f web/lib; else {first}; echo '. web/lib/util' > web/app.sh; fi"
    repo.run("--worktrees", "--check", "[ ! -e web ] || sh web/app.sh", "--", *sh(agent))
    failed = api.task("A")["attempts"][0]
    assert failed["status"] == "failed" and "without web/lib/util, which git ignores" in failed["error"]
    assert "web/lib/util" in repo.files()
    assert len(list(repo.state.rglob("ignored/web/lib/util"))) == 1 and list(repo.state.rglob("big")) == []


def test_code_in_an_ignored_folder_fails_without_any_check_but_build_output_does_not(api, repo):
    repo.commit({".gitignore": "lib/\ndist/\n.next/\n_version.py\n", "src/cart.ts": "", "forced/lib/old.py": ""})
    repo.commit({"views/.gitignore": "*\n"})
    (repo.cwd / "built/lib").mkdir(parents=True)
    code = {"new": "web/lib/util.sh", "beside": "forced/lib/new.py"}
    output = {"dist": "dist/app.js", "hidden": ".next/app.js", "compiled": "lib/cart.js", "known": "built/lib/app.js"}
    output |= {"data": "data/lib/rows.csv", "named": "src/_version.py", "emptied": "views/a1.php"}
    run_each(
        api,
        repo,
        {task: f"mkdir -p $(dirname {file}); touch {file}; succeed" for task, file in (code | output).items()},
    )
    assert api.statuses() == dict.fromkeys(code, "failed") | dict.fromkeys(output, "succeeded")
    assert all(f"Git ignores {file}" in error(api, task) for task, file in code.items())
    assert len(list(repo.state.rglob("ignored/web/lib/util.sh"))) == 1


def test_a_switch_to_the_users_branch_is_no_work_and_hides_none(api, repo):
    commit = "touch $LONGPOLE_TASK_ID; g add .; g commit -qm Work"
    scripts = {
        "first": "touch first",  # now the plan's branch is ahead of the user's
        "looked": "g switch -q main",
        "reset": "g reset -q --hard main",
        "aside": f"g switch -qc feature; {commit}; g switch -q main",
        "committed": f"{commit}; g switch -q main",
    }
    run_each(api, repo, scripts)
    assert repo.files() == ["aside", "committed", "first", "line"]
    assert api.task("looked")["question"] and api.task("reset")["question"]


@pytest.fixture
def upstream(repo):
    """The origin of the submodule `sub`."""
    (folder := repo.out / "upstream").mkdir()
    repo.git("init", "-q", "-b", "main", cwd=folder)
    repo.commit({"code": "one\n"}, cwd=folder)
    repo.git("submodule", "add", "-q", str(folder), "sub")
    repo.git("commit", "-qm", "Add a submodule")
    return folder


def test_submodules_are_filled_and_work_in_another_repository_is_neither_merged_nor_lost(api, repo, upstream):
    repo.commit({"code": "two\n"}, cwd=upstream)
    scripts = {
        "reads": "cp sub/code copy",
        "edits": "echo edited > sub/code; touch edits",
        "commits": "cd sub; echo committed > code; g commit -qam Inside; cd ..; g commit -qam Outside",
        "nests": "g init -q inner; echo nested > inner/code",
        "upgrades": "cd sub; g fetch -q origin; g checkout -q origin/main",
    }
    run_each(api, repo, scripts, "--check", "test -s sub/code")
    assert {task for task, status in api.statuses().items() if status == "succeeded"} == {"reads", "upgrades"}
    assert repo.files() == [".gitmodules", "copy", "line", "sub"] and repo.git("show", "longpole/p:copy") == "one"
    assert repo.git("rev-parse", "longpole/p:sub") == repo.git("rev-parse", "main", cwd=upstream)
    assert {"edited\n", "committed\n", "nested\n"} <= {file.read_text() for file in repo.state.rglob("code")}
    assert all("stays in" in error(api, task) for task in ("edits", "commits", "nests"))
    assert (repo.cwd / "sub/code").read_text() == "one\n" and repo.git("status", "--porcelain") == ""


def test_a_checkout_that_is_itself_a_submodule_is_left_alone(api, repo, upstream):
    api.plan("A")
    repo.run("--worktrees", "--", *sh("echo new > code; g commit -qam New"), cwd=repo.cwd / "sub")
    assert repo.git("show", "longpole/p:code", cwd=repo.cwd / "sub") == "new"
    assert repo.git("status", "--porcelain") == ""


def test_a_sparse_shallow_clone_with_included_files(api, repo):
    repo.commit({"in/a": "", "out/b": "", ".gitignore": ".env\n", ".worktreeinclude": ".env\nlocal.ini\n"})
    clone = repo.out / "clone"
    repo.git("clone", "-q", "--depth=1", repo.cwd.as_uri(), str(clone))
    repo.git("sparse-checkout", "set", "in", cwd=clone)
    for name in (".env", "local.ini"):
        (clone / name).write_text("SECRET=1\n")
    api.plan("A B:A")
    agent = "test ! -e out/b -a -e .env && mkdir -p new && touch in/$LONGPOLE_TASK_ID new/$LONGPOLE_TASK_ID"
    repo.run("--worktrees", "--check", "test -e .env -a -e local.ini", "--", *sh(agent), cwd=clone)
    assert set(repo.files(cwd=clone)) - set(repo.files("main")) == {"in/A", "in/B", "new/A", "new/B"}
    assert "out/b" in repo.files(cwd=clone)


def test_what_setup_changes_is_not_the_agents_work(api, repo):
    run_each(api, repo, {"idle": "true", "busy": "touch busy; g add -A"}, "--setup", "echo more >> line; touch made")
    assert api.statuses() == {"idle": "ready", "busy": "succeeded"}
    assert repo.files() == ["busy", "line"] and repo.git("show", "longpole/p:line") == "start"


def test_agents_that_tick_the_plans_file_cause_no_conflict(api, repo):
    text = "# Tasks: Shop\n\n## Phase 1: Core\n\n- [ ] T001 [P] One\n- [ ] T002 [P] Two\n"
    repo.commit({"tasks.md": text})
    repo.longpole("import", "tasks.md", "--id", "p")
    tick = 'sed "s/ ] $LONGPOLE_TASK_ID/x] $LONGPOLE_TASK_ID/" tasks.md > new; mv new tasks.md'
    work = repo.start("-j", "2", "--", *sh(f"tell started; await go; {tick}; touch $LONGPOLE_TASK_ID"))
    repo.heard("started", 2)
    repo.signal("go")
    assert "conflict" not in work.end()
    assert (
        repo.files() == ["T001", "T002", "line", "tasks.md"]
        and repo.git("diff", "main", "longpole/p", "tasks.md") == ""
    )
