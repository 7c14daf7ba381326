"""`longpole work --worktrees` on real repositories."""

import os
import shutil
import signal

import pytest

from tests.support.harness import eventually
from tests.support.work_rig import PATIENCE, alive, script, sh
from tests.support.work_rig import repo as repo
from tests.support.work_rig import rig as rig

APPEND = 'tell ran; echo "$LONGPOLE_TASK_ID" >> list; echo "added a line"'


def test_four_agents_finish_an_imported_plan_and_the_users_checkout_is_untouched(api, repo):
    first = "".join(f"- [ ] T00{n} [P] Write part {n}\n" for n in range(1, 5))
    text = f"# Tasks: Shop\n\n## Phase 1: Setup\n\n{first}\n## Phase 2: Foundational\n\n- [ ] T005 Join the parts\n"
    api.post("/plans/import", text.encode(), id="p", format="speckit")
    (repo.cwd / "line").write_text("the user's own edit\n")
    before = [repo.git(*args) for args in (["rev-parse", "main"], ["status", "--porcelain", "--branch"], ["diff"])]
    agent = 'tell started; await go; ls > "$OUT/$LONGPOLE_TASK_ID"; touch $LONGPOLE_TASK_ID'
    work = repo.start("-j", "4", "--check", "touch by-check", "--", *sh(agent))
    repo.heard("started", 4)
    repo.signal("go")
    printed = work.end()
    assert repo.files() == ["T001", "T002", "T003", "T004", "T005", "line"]
    assert repo.lines("T001") == ["line"] and repo.lines("T005") == ["T001", "T002", "T003", "T004", "line"]
    assert before == [
        repo.git(*args) for args in (["rev-parse", "main"], ["status", "--porcelain", "--branch"], ["diff"])
    ]
    assert repo.kept() == [] and list(repo.state.rglob("line")) == []
    assert "git merge longpole/p" in printed and "uncommitted changes" in printed


def test_setup_prepares_each_worktree_from_a_subfolder_and_what_it_makes_is_not_committed(api, repo):
    api.plan("A B:A")
    (sub := repo.cwd / "web").mkdir()
    (sub / "agent").write_text("#!/bin/sh\ncp tool $LONGPOLE_TASK_ID\n")
    (sub / "agent").chmod(0o755)
    repo.run("--worktrees", "--setup", "echo ready > tool", "--check", "test -f tool", "--", "./agent", cwd=sub)
    assert repo.files() == ["line", "web/A", "web/B"]


def test_a_setup_that_fails_stops_the_run_and_fails_no_task(api, repo):
    api.plan("A B")
    assert "no network" in repo.run("--worktrees", "--setup", "echo no network; false", "--", "true", expect=1)
    assert api.statuses() == {"A": "ready", "B": "ready"} and repo.kept() == []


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
    assert repo.files() == ["line", "one", "two"]
    assert set(repo.git("log", "--format=%an", "longpole/p").split()) == {"User", "Longpole"}
    assert repo.lines("hooks") == []


def test_any_id_makes_a_branch_and_a_folder_of_its_own(api, repo):
    names = ["a", "A", "..\\x", "-b", "x.lock", "@{u} ~^:?*[", "任务" * 100]
    api.plan([{"id": name} for name in names], id="..计划 1.lock")
    repo.run("--worktrees", "--quick-failures", "0", "--", *sh("touch new; false"), plan="..计划 1.lock", expect=1)
    assert len({branch.casefold() for branch in repo.kept()}) == len(names)
    assert all(repo.files(branch) == ["line", "new"] for branch in repo.kept())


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
    assert repo.files() == ["line"] and repo.git("status", "--porcelain") == ""
    repo.git("switch", "-q", "main")
    work.end()
    assert repo.files() == ["A", "line"]


@pytest.mark.parametrize("verb", ["skip", "reclaim"])
def test_work_that_was_skipped_or_lost_its_lease_is_kept_but_not_merged(api, repo, verb):
    api.plan("A")
    check = script("[ ! -e late ] || { tell checking; await go; }")
    agent = "[ $LONGPOLE_ATTEMPT = 1 ] && touch late"
    work = repo.start("--worktrees", "--check", check, "--", *sh(agent))
    repo.heard("checking")
    api.act("A", verb)
    repo.signal("go")
    work.end(0 if verb == "skip" else 1)
    assert repo.files() == ["line"]
    assert {tuple(repo.files(branch)) for branch in repo.kept()} == {("late", "line")}


def test_after_kill_9_its_commands_stop_and_the_next_run_goes_on_from_their_work(api, repo, clock):
    api.plan("A")
    work = repo.start("--worktrees", "--", *sh("touch half ../stray; hang"))
    pids = repo.hanging()
    work.process.kill()
    eventually(lambda: not any(map(alive, pids)), PATIENCE)
    clock.advance(61)
    printed = repo.run("--worktrees", "--", "touch", "whole")
    assert "cut short. Its work is on the branch longpole-attempts/p/A-1-" in printed
    assert repo.files() == ["half", "line", "whole"] and repo.kept() == []
    assert list(repo.state.rglob("line")) == [] and len(list(repo.state.rglob("beside/stray"))) == 1


def test_a_crash_between_merge_and_report_does_not_apply_the_work_twice(api, repo):
    api.plan("A")
    # The real git, except that `work` dies the moment that the plan's branch has moved.
    crash = f'#!/bin/sh\n{shutil.which("git")} "$@" || exit\ncase "$*" in *"longpole: merge"*) kill -9 $PPID;; esac\n'
    (repo.out / "git").write_text(crash)
    (repo.out / "git").chmod(0o755)
    repo.env["PATH"] = f"{repo.out}:{repo.env['PATH']}"
    repo.run("--worktrees", "--", *sh(APPEND), expect=-9)
    assert "list" in repo.files() and api.statuses() == {"A": "running"}
    api.act("A", "reclaim")
    assert "not applied twice" in repo.run("--worktrees", "--", *sh(APPEND))
    assert repo.git("show", "longpole/p:list") == "A" and repo.lines("ran") == ["A"]
    assert api.task("A")["output"] == "added a line" and repo.kept() == []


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


def test_in_place_is_the_default_only_for_one_job_on_a_plan_with_no_branch(api, repo):
    api.plan("A")
    assert "in place" in repo.run("--", "touch", "{id}")
    api.post("/plans/p/tasks", {"id": "B"})
    assert "Commit it" in repo.run("-j", "2", "--", "touch", "{id}", expect=2)
    repo.commit({"A": ""})
    assert "merging into longpole/p" in repo.run("-j", "2", "--", "touch", "{id}")
    api.post("/plans/p/tasks", {"id": "C"})
    assert "lacks the work of B" in repo.run("--in-place", "--", "touch", "{id}", expect=2)
    assert "merging into longpole/p" in repo.run("--", "touch", "{id}")
    assert repo.files() == ["A", "B", "C", "line"] and repo.git("status", "--porcelain") == ""


@pytest.mark.parametrize("where", ["--worktrees", "--in-place"])
def test_an_attempt_that_changes_nothing_succeeds_only_if_it_says_so(api, repo, where):
    api.plan("silent sure")
    agent = "echo 'Which database?'; [ $LONGPOLE_TASK_ID = silent ] || succeed"
    printed = repo.run(where, "--no-wait", "--", *sh(agent), expect=1)
    assert api.statuses() == {"silent": "ready", "sure": "succeeded"}
    assert "Which database?" in api.task("silent")["question"] and "longpole answer p silent" in printed


def test_work_is_kept_over_a_question_in_the_same_folder(api, repo):
    api.plan("A")
    repo.commit({".gitignore": "notes\n"})
    ask = """touch half notes; echo '{"question": "Red?"}' > "$LONGPOLE_RESULT_FILE\""""
    agent = f'tell folders "$PWD"; if [ -e half -a -e notes ]; then touch whole; else {ask}; fi'
    work = repo.start("--worktrees", "--", *sh(agent))
    work.until_it_says("Red?")
    api.act("A", "answer", text="Blue")
    work.end()
    assert repo.files() == [".gitignore", "half", "line", "whole"] and len(set(repo.lines("folders"))) == 1


def test_an_empty_git_folder_above_is_no_repository(api, rig):
    api.plan("A B")
    (rig.cwd.parent / ".git").mkdir()
    assert "in place" in rig.run("-j", "2", "--", "true")


def test_a_branch_named_longpole_gets_a_clear_message(api, repo):
    api.plan("A")
    repo.git("branch", "longpole")
    assert "git branch -m longpole my-longpole" in repo.run("--worktrees", "--", "true", expect=2)


def test_where_case_is_ignored_a_plan_does_not_take_the_branch_of_one_that_reads_alike(api, repo):
    api.plan("A")
    repo.git("branch", "longpole/P")
    repo.git("config", "core.ignoreCase", "true")
    assert "mixed up with longpole/P" in repo.run("--worktrees", "--", "true", expect=2)


@pytest.mark.parametrize("where", ["--worktrees", "--in-place"])
def test_an_agent_that_was_cut_short_after_its_last_edit_need_change_nothing_more(api, repo, where):
    api.plan("A")
    work = repo.start(where, "--", *sh("touch whole; hang"))
    repo.hanging()
    work.process.terminate()
    work.end(130)
    repo.run(where, "--no-wait", "--", "true")
    assert api.statuses() == {"A": "succeeded"}


def test_git_gc_between_tasks_in_place_stops_nothing_and_the_users_index_stays(api, repo):
    api.plan([{"id": "A"}, {"id": "B", "needs_approval": True}])
    (repo.cwd / "mine").write_text("untracked")
    os.utime(repo.cwd / "mine", (0, 0))  # git reads a file again if it is as new as the index
    work = repo.start("--", "touch", "{id}")
    work.until_it_says("Waiting for a person")
    repo.git("gc", "-q", "--prune=now")
    api.act("B", "approve")
    work.end()
    assert repo.git("status", "--porcelain").split() == ["??", "A", "??", "B", "??", "mine"]


def test_git_gc_in_the_checkout_takes_nothing_that_a_run_needs(api, repo):
    api.plan("A")
    collect = 'git -C "$LONGPOLE_CHECKOUT" gc -q --prune=now'
    check = f"[ $LONGPOLE_SLOT = 0 ] || {{ {collect}; git status; }}"
    repo.run("--worktrees", "--setup", "echo made > made", "--check", check, "--", *sh(f"{collect}; touch A"))
    assert repo.files() == ["A", "line"] and repo.git("for-each-ref", "refs/longpole") == ""


def test_a_hang_up_ends_the_run_with_a_notice(api, repo):
    api.plan("A")
    work = repo.start("--worktrees", "--notify", 'cat >> "$OUT/told"', "--", *sh("hang"))
    repo.hanging()
    work.process.send_signal(signal.SIGHUP)
    work.end(130)
    assert repo.lines("told")[0] == "The run of plan p was stopped by SIGHUP."


def test_a_trivial_task_takes_few_git_processes(api, repo):
    (repo.out / "git").write_text(f'#!/bin/sh\necho >> "$OUT/calls"; exec {shutil.which("git")} "$@"\n')
    (repo.out / "git").chmod(0o755)
    repo.env["PATH"] = f"{repo.out}:{repo.env['PATH']}"
    api.plan("A B:A C:B")
    repo.run("--worktrees", "--check", "true", "--", *sh('tell at $(wc -l < "$OUT/calls"); touch $LONGPOLE_TASK_ID'))
    _, second, third = map(int, repo.lines("at"))
    assert third - second <= 27
