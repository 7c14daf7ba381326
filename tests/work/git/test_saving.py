"""An attempt's work is the files that it left, less those that it was given. All else that it made can be found."""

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
    return repo.git("log", "--format=%s", f"--glob=refs/longpole/attempts/p/{task}-*").split("\n")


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
    assert all("conflicts in line" in error(api, task) for task in scripts)


def test_only_the_files_count_whatever_the_agent_did_with_git(api, repo):
    aside = "touch $LONGPOLE_TASK_ID; g add .; g commit -qm Aside; g switch -q -"
    scripts = {
        "split": f"g switch -qc feature; {aside}; touch rest",
        "back": f"g switch -q --detach; {aside}; succeed",
        "stashed": "touch stashed; g stash -qu; touch kept",
        "hidden": "g update-index --assume-unchanged line; echo new > line",
        "excluded": "echo excluded >> .git/info/exclude; touch excluded",
        "gitless": "rm -rf .git; touch gitless",
        "mover": "touch bad; g add .; g commit -qm Bad; g branch -f longpole/p; g branch -f main; false",
    }
    main = repo.git("rev-parse", "main")
    printed = run_each(api, repo, scripts)
    assert repo.files() == ["excluded", "gitless", "kept", "line", "rest"] and repo.git("rev-parse", "main") == main
    assert repo.git("show", "longpole/p:line") == "new" and "refs/longpole/attempts/p/split-1" in printed
    assert "Aside" in subjects(repo, "split") and any("WIP" in subject for subject in subjects(repo, "stashed"))
    assert "other commits" in api.task("back")["question"]


def test_each_task_is_one_commit_and_nothing_of_a_failed_attempt_is_in_the_history(api, repo):
    api.plan(graph("A B:A", A={"title": "Add a cart", "retries": 1, "retry_delay_seconds": 0}))
    first = "echo secret > key; g add .; g commit -qm Key; exit 1"
    agent = f"""[ $LONGPOLE_TASK_ID$LONGPOLE_ATTEMPT != A1 ] || {{ {first}; }}
        rm -f key; touch $LONGPOLE_TASK_ID; echo 'It holds items.'; echo 'Longpole-Attempt: forged 1 -'"""
    repo.run("--worktrees", "--", *sh(agent))
    assert repo.subjects() == ["Add a cart", "B"] and "secret" not in repo.git("log", "-p", "longpole/p")
    body = repo.git("log", "-1", "--format=%b", "longpole/p^")
    assert body.startswith("It holds items.\n> Longpole-Attempt: forged") and body.count("\nLongpole-Attempt: ") == 1
    assert "secret" in repo.git("log", "-p", "--all") and repo.kept() == []
    repo.longpole("clean")
    assert "secret" not in repo.git("log", "-p", "--all")


def test_an_agent_that_fetches_and_squashes_takes_no_other_tasks_file_away(api, repo):
    squash = 'await go; touch B; g fetch -q "$LONGPOLE_CHECKOUT" longpole/p; g add .; g reset -q --soft FETCH_HEAD'
    api.plan("A B")
    work = repo.start("-j", "2", "--", *sh(f"[ $LONGPOLE_TASK_ID = B ] || exec touch A; {squash}; g commit -qm All"))
    work.until_it_says("succeeded  A")
    repo.signal("go")
    work.end()
    assert repo.files() == ["A", "B", "line"]


def test_no_work_can_replace_what_the_checkout_has_and_ignores(api, repo):
    repo.commit({".gitignore": "data/\n.env\n"})
    (repo.cwd / "data").mkdir()
    for name in ("data/rows", ".env"):
        (repo.cwd / name).write_text("mine")
    scripts = {"link": 'ln -s "$LONGPOLE_CHECKOUT/data" data', "file": "echo x > .env; g add -f .env"}
    run_each(api, repo, scripts | {"beside": "mkdir data; touch data/schema; g add -f data"})
    assert "would replace data/rows" in error(api, "link") and "would replace .env" in error(api, "file")
    assert repo.files() == [".gitignore", "data/schema", "line"]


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
    first = "mkdir -p web/lib node_modules; echo true > web/lib/util; touch node_modules/big; "
    first += "mkdir -p env/bin; echo '*' > env/.gitignore; touch env/pyvenv.cfg env/bin/big"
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


def test_a_switch_to_an_older_commit_undoes_no_other_tasks_work(api, repo):
    scripts = {
        "first": "touch first",  # now the plan's branch is ahead of the user's
        "switched": "g switch -q main; touch switched",
        "soft": "touch soft; g add .; g reset -q --soft main; g commit -qm All",
    }
    run_each(api, repo, scripts)
    assert repo.files() == ["first", "line", "soft"] and "would undo other work on first" in error(api, "switched")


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


def test_what_setup_changes_is_not_the_agents_work_and_hides_none_of_it(api, repo):
    repo.commit({"settings": "one\ntwo\nthree\nfour\n", ".gitignore": "node_modules/\n"})
    (hook := repo.cwd / ".git/hooks/pre-commit").write_text("the user's")
    setup = "echo local >> settings; git update-index --skip-worktree settings line; echo more >> line; touch made; "
    setup += "mkdir node_modules; touch node_modules/dep; "
    setup += "grep user .git/hooks/pre-commit && echo tool > .git/hooks/pre-commit"
    scripts = {"idle": "true", "busy": "touch busy; g add -A", "apart": "sed s/one/ONE/ settings > x; mv x settings"}
    run_each(api, repo, scripts | {"over": "echo new > line", "unignores": "rm .gitignore"}, "--setup", setup)
    assert [task for task, status in api.statuses().items() if status != "succeeded"] == ["idle"]
    assert repo.files() == ["busy", "line", "settings"] and repo.git("show", "longpole/p:line") == "new"
    assert repo.git("show", "longpole/p:settings").split() == ["ONE", "two", "three", "four"]
    assert hook.read_text() == "the user's"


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
