"""`longpole work --worktrees` on real repositories."""

import shutil

import pytest

from tests.support.harness import eventually
from tests.support.work_rig import PATIENCE, alive, script, sh
from tests.support.work_rig import rig as rig

APPEND = 'tell ran; echo "$LONGPOLE_TASK_ID" >> list; echo "added a line"'


@pytest.fixture
def repo(rig):
    rig.git("init", "-q", "-b", "main")
    (rig.cwd / "line").write_text("start\n")
    rig.git("add", ".")
    rig.git("commit", "-qm", "Start")
    return rig


def files(repo, branch="longpole/p"):
    return repo.git("ls-tree", "-r", "--name-only", branch).split("\n")


def kept(repo):
    return repo.git("for-each-ref", "--format=%(refname:short)", "refs/heads/longpole-attempts").split()


def test_four_agents_finish_an_imported_plan_and_the_users_checkout_is_untouched(api, repo):
    first = "".join(f"- [ ] T00{n} [P] Write part {n}\n" for n in range(1, 5))
    text = f"# Tasks: Shop\n\n## Phase 1: Setup\n\n{first}\n## Phase 2: Foundational\n\n- [ ] T005 Join the parts\n"
    api.post("/plans/import", text.encode(), id="p", format="speckit")
    (repo.cwd / "line").write_text("the user's own edit\n")
    before = [repo.git(*args) for args in (["rev-parse", "main"], ["status", "--porcelain", "--branch"], ["diff"])]
    agent = 'tell started; await go; ls > "$OUT/$LONGPOLE_TASK_ID"; touch $LONGPOLE_TASK_ID'
    work = repo.start("-j", "4", "--worktrees", "--check", "touch by-check", "--", *sh(agent))
    repo.heard("started", 4)
    repo.signal("go")
    printed = work.end()
    assert files(repo) == ["T001", "T002", "T003", "T004", "T005", "line"]
    assert repo.lines("T001") == ["line"] and repo.lines("T005") == ["T001", "T002", "T003", "T004", "line"]
    assert before == [
        repo.git(*args) for args in (["rev-parse", "main"], ["status", "--porcelain", "--branch"], ["diff"])
    ]
    assert kept(repo) == [] and len(repo.git("worktree", "list").splitlines()) == 1
    assert "git merge longpole/p" in printed and "uncommitted changes" in printed


@pytest.mark.parametrize("retries", ["0", "1"])
def test_of_two_that_edit_one_line_one_runs_again_from_the_new_tip_within_the_bound(api, repo, retries):
    api.plan("A B")
    agent = 'tell started; await go; echo "$(cat line) $LONGPOLE_TASK_ID" > line'
    work = repo.start("-j", "2", "--worktrees", "--conflict-retries", retries, "--", *sh(agent))
    repo.heard("started", 2)
    repo.signal("go")
    assert "Merge conflict in line" in work.end(1 if retries == "0" else 0)
    assert len(repo.git("show", "longpole/p:line").split()) == 2 + int(retries)
    [branch] = kept(repo)
    assert repo.git("show", f"{branch}:line") in ("start A", "start B")


def test_a_task_that_conflicts_every_time_fails_in_the_end(api, repo):
    api.plan("A")
    rival = "echo rival$LONGPOLE_ATTEMPT > line; git -c user.name=R -c user.email=r@example.com commit -qam Rival"
    agent = f"{rival}; git update-ref refs/heads/longpole/p HEAD; git reset -q --hard HEAD^; echo mine > line"
    repo.run("--worktrees", "--conflict-retries", "2", "--", *sh(agent), expect=1)
    assert [each["status"] for each in api.task("A")["attempts"]] == ["released", "released", "failed"]


def test_a_check_that_fails_after_the_merge_leaves_the_branch_as_it_was(api, repo):
    api.plan("A B")
    agent = "tell started; await go; touch $LONGPOLE_TASK_ID"
    work = repo.start("-j", "2", "--worktrees", "--check", "! ls A B", "--", *sh(agent))
    repo.heard("started", 2)
    repo.signal("go")
    printed = work.end(1)
    by_status = {status: task for task, status in api.statuses().items()}
    assert files(repo) == [by_status["succeeded"], "line"]
    [branch] = kept(repo)
    assert files(repo, branch) == [by_status["failed"], "line"] and branch in printed
    assert branch in api.task(by_status["failed"])["attempts"][0]["error"]


def test_two_runs_on_one_clone_merge_one_at_a_time(api, repo):
    api.plan("A B C D")
    check = 'mkdir "$OUT/merging" && sleep 0.1 && rmdir "$OUT/merging"'
    args = ("-j", "2", "--worktrees", "--check", check, "--", *sh("tell started; await go; touch $LONGPOLE_TASK_ID"))
    runs = [repo.start(*args), repo.start(*args)]
    repo.heard("started", 4)
    repo.signal("go")
    for work in runs:
        work.end()
    assert files(repo) == ["A", "B", "C", "D", "line"]


def test_an_attempt_that_changed_nothing_is_pointed_out(api, repo):
    api.plan("A")
    printed = repo.run("--worktrees", "--", "true")
    assert "It changed nothing." in printed and "1 task succeeded without changing a file: A" in printed
    assert repo.git("rev-parse", "longpole/p") == repo.git("rev-parse", "main")


def test_setup_prepares_each_worktree_from_a_subfolder_and_what_it_makes_is_not_committed(api, repo):
    api.plan("A B:A")
    (sub := repo.cwd / "web").mkdir()
    (sub / "agent").write_text("#!/bin/sh\ncp tool $LONGPOLE_TASK_ID\n")
    (sub / "agent").chmod(0o755)
    repo.run("--worktrees", "--setup", "echo ready > tool", "--check", "test -f tool", "--", "./agent", cwd=sub)
    assert files(repo) == ["line", "web/A", "web/B"]


def test_a_setup_that_fails_stops_the_run_and_fails_no_task(api, repo):
    api.plan("A B")
    assert "no network" in repo.run("--worktrees", "--setup", "echo no network; false", "--", "true", expect=1)
    assert api.statuses() == {"A": "ready", "B": "ready"} and kept(repo) == []


def test_no_identity_hook_signing_key_or_self_committing_agent_gets_in_the_way(api, repo):
    api.plan("A")
    for hook in ("pre-commit", "post-checkout", "pre-merge-commit", "commit-msg", "reference-transaction"):
        (repo.cwd / ".git/hooks" / hook).write_text('#!/bin/sh\necho ran >> "$OUT/hooks"; exit 1\n')
        (repo.cwd / ".git/hooks" / hook).chmod(0o755)
    for setting in ("user.useConfigOnly=true", "commit.gpgSign=true", "gpg.program=false", "merge.ff=only"):
        repo.git("config", *setting.split("="))
    git = "git -c core.hooksPath=/dev/null -c user.name=Agent -c user.email=agent@example.com"
    agent = f"touch one; {git} add one; {git} commit -qm Mine --no-gpg-sign; {git} switch -qc side; touch two"
    repo.run("--worktrees", "--", *sh(agent + '; touch "$(git rev-parse --git-path index.lock)"'))
    assert files(repo) == ["line", "one", "two"] and files(repo, "side") == ["line", "one"]
    assert set(repo.git("log", "--format=%an", "longpole/p").split()) == {"User", "Agent", "Longpole"}
    assert repo.lines("hooks") == []


def test_any_id_makes_a_branch_and_a_folder_of_its_own(api, repo):
    names = ["a", "A", "..\\x", "-b", "x.lock", "@{u} ~^:?*[", "任务" * 100]
    api.plan([{"id": name} for name in names], id="..计划 1.lock")
    repo.run("--worktrees", "--quick-failures", "0", "--", *sh("touch new; false"), plan="..计划 1.lock", expect=1)
    assert len({branch.casefold() for branch in kept(repo)}) == len(names)
    assert all(files(repo, branch) == ["line", "new"] for branch in kept(repo))


def test_a_nested_repository_is_not_lost(api, repo):
    api.plan("A")
    agent = "git init -q lib; cd lib; touch f; git add f; git -c user.name=A -c user.email=a@example.com commit -qm F"
    assert "stays in" in repo.run("--worktrees", "--", *sh(agent), expect=1)
    assert len(list(repo.state.rglob("lib/f"))) == 1 and files(repo) == ["line"]


def test_several_jobs_in_a_repository_ask_where_to_work(api, repo):
    api.plan("A B")
    refusal = repo.run("-j", "2", "--", "true", expect=2)
    assert all(words in refusal for words in ("--worktrees", "--in-place", "overwrite each other"))
    repo.run("-j", "2", "--in-place", "--", "touch", "{id}")
    assert repo.git("status", "--porcelain").split() == ["??", "A", "??", "B"]


def test_a_repository_with_no_commit_is_refused(api, rig):
    api.plan("A")
    rig.git("init", "-q", "-b", "main")
    assert "no commit" in rig.run("--worktrees", "--", "true", expect=2)


def test_the_plans_branch_never_moves_under_the_user(api, repo):
    api.plan("A")
    work = repo.start("--worktrees", "--", *sh("tell started; await go; touch A"))
    repo.heard("started")
    repo.git("switch", "-q", "longpole/p")
    repo.signal("go")
    assert "is checked out" in repo.run("--worktrees", "--", "true", expect=2)
    work.until_it_says("Waiting to merge")
    assert files(repo) == ["line"] and repo.git("status", "--porcelain") == ""
    repo.git("switch", "-q", "main")
    work.end()
    assert files(repo) == ["A", "line"]


@pytest.mark.parametrize("verb", ["skip", "reclaim"])
def test_work_that_was_skipped_or_lost_its_lease_is_kept_but_not_merged(api, repo, verb):
    api.plan("A")
    agent = "[ $LONGPOLE_ATTEMPT = 2 ] || touch late"
    work = repo.start("--worktrees", "--check", script("tell checking; await go"), "--", *sh(agent))
    repo.heard("checking")
    api.act("A", verb)
    repo.signal("go")
    work.end()
    assert files(repo) == ["line"]
    assert [files(repo, branch) for branch in kept(repo)] == [["late", "line"]]


def test_after_kill_9_its_commands_stop_and_the_next_run_saves_their_work(api, repo, clock):
    api.plan("A")
    work = repo.start("--worktrees", "--", *sh("touch half; hang"))
    pids = repo.hanging()
    work.process.kill()
    eventually(lambda: not any(map(alive, pids)), PATIENCE)
    clock.advance(61)
    printed = repo.run("--worktrees", "--", "touch", "whole")
    [branch] = kept(repo)
    assert files(repo, branch) == ["half", "line"] and branch in printed
    assert files(repo) == ["line", "whole"] and len(repo.git("worktree", "list").splitlines()) == 1


def test_a_crash_between_merge_and_report_does_not_apply_the_work_twice(api, repo):
    api.plan("A")
    # The real git, except that `work` dies the moment that the plan's branch has moved.
    crash = f'#!/bin/sh\n{shutil.which("git")} "$@" || exit\ncase "$*" in *"longpole: merge"*) kill -9 $PPID;; esac\n'
    (repo.out / "git").write_text(crash)
    (repo.out / "git").chmod(0o755)
    repo.env["PATH"] = f"{repo.out}:{repo.env['PATH']}"
    repo.run("--worktrees", "--", *sh(APPEND), expect=-9)
    assert "list" in files(repo) and api.statuses() == {"A": "running"}
    api.act("A", "reclaim")
    assert "not applied twice" in repo.run("--worktrees", "--", *sh(APPEND))
    assert repo.git("show", "longpole/p:list") == "A" and repo.lines("ran") == ["A"]
    assert api.task("A")["output"] == "added a line" and kept(repo) == []


def test_a_reopened_task_and_a_new_plan_under_the_same_id_do_run_again(api, repo):
    api.plan("A")
    repo.run("--worktrees", "--", *sh(APPEND))
    api.act("A", "reopen")
    repo.run("--worktrees", "--", *sh(APPEND))
    api.delete("/plans/p")
    api.plan("A")
    api.report(api.take()[0], "released")
    repo.run("--worktrees", "--", *sh(APPEND))
    assert repo.git("show", "longpole/p:list").split() == ["A", "A", "A"]


def test_setup_may_install_the_check_and_no_agent_runs_if_it_does_not(api, repo):
    api.plan("A")
    repo.env["PATH"] += f":{repo.out}"
    args = ("--worktrees", "--check", "checker", "--", *sh(APPEND))
    assert "checker is not on your PATH" in repo.run("--setup", "true", *args, expect=1)
    assert repo.lines("ran") == [] and api.statuses() == {"A": "ready"}
    repo.run("--setup", 'echo true > "$OUT/checker"; chmod +x "$OUT/checker"', *args)


def test_the_ending_points_to_the_branch_only_if_it_holds_accepted_work(api, repo):
    api.plan("A B:A")
    assert "accepted so far" not in repo.run("--worktrees", "--", "false", expect=1)
    api.act("A", "retry")
    assert "accepted so far" in repo.run("--worktrees", "--", *sh("touch new; [ $LONGPOLE_TASK_ID = A ]"), expect=1)
