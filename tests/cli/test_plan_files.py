import json
import os
import subprocess
from pathlib import Path

import pytest
import typer

from longpole.cli import disk, plan_source
from tests.support.harness import LONGPOLE, ids

PLAN = "- [ ] Schema (id: a)\r\n- [ ] Storage (id: b, deps: a)\r\n- [ ] Pages (id: c, deps: b)\r\n"


def task(id, *needs):
    return {"id": id, "title": f"Task {id}", "status": "pending", "dependencies": list(needs)}


def write(name, content):
    Path(name).write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return Path(name)


def test_import_then_sync_is_all_that_it_takes_and_the_repository_gains_no_file(cli, api, monkeypatch):
    Path("docs").mkdir()
    file = write("plan.md", PLAN)
    assert "longpole explain p" in cli("import", "plan.md", "--id", "p").out
    assert api.get("/plans/p")["workspace"] == "shop"
    api.report(*api.take())
    write(file, PLAN + "- [ ] Mails (id: d)\r\n")
    monkeypatch.chdir("docs")
    assert "Marked a" in cli("sync").out
    assert Path("../plan.md").read_bytes().decode() == PLAN.replace("[ ]", "[x]", 1) + "- [ ] Mails (id: d)\r\n"
    assert api.statuses()["d"] == "ready"
    assert "agree" in cli("sync", "../plan.md").out
    assert sorted(os.listdir("..")) == [".git", "docs", "plan.md"]


def test_import_sets_the_retries_and_keeps_the_other_defaults(cli, api):
    cli("import", str(write("plan.md", PLAN)), "--id", "p", "--retries", "2")
    api.report(*api.take(), "failed")
    assert api.statuses()["a"] == "ready"
    api.patch("/plans/p", {"defaults": {"priority": 3}})
    cli("import", "plan.md", "--id", "p", "--update", "--retries", "1")
    cli("import", "plan.md", "--id", "p", "--update", "--retries", "5", "--dry-run")
    cli("import", "plan.md", "--id", "q", "--retries", "99999", code=2)
    cli("sync")
    assert api.get("/plans/p")["defaults"] == {"priority": 3, "retries": 1}


def test_import_names_the_plan_after_the_repository_or_the_file_while_those_are_free(cli):
    write("my plan.md", PLAN)
    assert "shop would be active" in cli("import", "my plan.md", "--dry-run").out
    for folder in "ab":
        Path(folder).mkdir()
    files = ["my plan.md", str(write("a/my plan.md", "- [ ] Dig\n")), str(write("b/my plan.md", "- [ ] Sow\n"))]
    names = [json.loads(cli("import", file, "--json").out)["id"] for file in files]
    assert names[:2] == ["shop", "my-plan"] and len(set(names)) == 3
    write("b/my plan.md", "- [ ] Sow\n- [ ] Reap\n")
    assert f"{names[2]!r} exists. To merge" in cli("import", files[2], code=1).err
    assert json.loads(cli("import", files[2], "--update", "--json").out)["id"] == names[2]
    cli("import", files[2], "--id", "again")


def test_sync_takes_a_plans_id(cli, api):
    cli("import", str(write("plan.md", PLAN)), "--id", "p")
    api.report(*api.take())
    assert "Marked a" in cli("sync", "p").out
    assert "longpole sync FILE --id PLAN" in cli("sync", "q", code=1).err


def test_export_takes_its_format_from_the_suffix_unless_told(cli, api):
    api.plan("A")
    cli("export", "p", "-o", "out.md")
    assert Path("out.md").read_text() == cli("export", "p", "--format", "markdown").out
    cli("export", "p", "-o", "out.md", "--format", "snapshot")
    assert json.loads(Path("out.md").read_text())


def test_write_back_keeps_the_mode_and_the_symlink(cli, api):
    write("real.md", PLAN).chmod(0o640)
    Path("plan.md").symlink_to("real.md")
    cli("import", "plan.md", "--id", "p")
    api.drain()
    cli("sync", "plan.md")
    assert Path("plan.md").is_symlink() and Path("real.md").stat().st_mode & 0o777 == 0o640
    assert "[ ]" not in Path("real.md").read_text()


def test_a_file_that_changed_meanwhile_is_not_overwritten(tmp_path, capsys):
    file = write(tmp_path / "plan.md", "theirs")
    with pytest.raises(typer.Exit):
        disk.replace(file, b"as it was read", b"ours")
    assert "changed meanwhile" in capsys.readouterr().err
    assert file.read_text() == "theirs" and os.listdir(tmp_path) == ["plan.md"]


def test_sync_never_merges_into_a_later_plan_with_the_same_id(cli, api):
    cli("import", str(write("plan.md", PLAN)), "--id", "p")
    cli("delete", "p", "--yes")
    api.plan("X")
    assert "--id" in cli("sync", "plan.md", code=1).err
    assert "another plan" in cli("sync", "plan.md", "--id", "p", code=1).err
    assert api.statuses() == {"X": "ready"}


def test_sync_stops_at_a_file_that_now_holds_other_work(cli, api):
    cli("import", str(write("plan.md", PLAN)), "--id", "p")
    write("plan.md", "- [ ] Write the blog (id: a)\n")
    assert "--force" in cli("sync", code=1).err
    assert api.task("a")["title"] == "Schema"
    cli("sync", "--force")
    assert api.task("a")["title"] == "Write the blog"


def test_sync_asks_which_plan_when_a_file_was_imported_twice(cli):
    for name in "pq":
        cli("import", str(write("plan.md", PLAN)), "--id", name)
    assert "p and q" in cli("sync", code=1).err
    assert ids(each["plan"] for each in json.loads(cli("sync", "--id", "q", "--json").out)["synced"]) == ["q"]


def test_each_tag_of_a_file_syncs_with_its_own_plan(cli, api):
    cli("import", str(write("tasks.json", {"one": {"tasks": [task(1)]}})), "--id", "p")
    file = write("tasks.json", {"one": {"tasks": [task(1)]}, "two": {"tasks": [task(1)]}})
    cli("import", "tasks.json", "--id", "q", "--tag", "two")
    api.drain("q")
    cli("sync")
    assert [tag["tasks"][0]["status"] for tag in json.loads(file.read_text()).values()] == ["pending", "done"]


def test_a_skip_is_written_back_only_where_no_work_waits_behind_it(cli, api):
    file = write("tasks.json", {"tasks": [task(1), task(2, 1), task(3, 2), task(4)]})
    cli("import", "tasks.json", "--id", "p")
    for name in "124":
        cli("skip", "p", name)
    for _ in range(2):
        assert "1 and 2" in cli("sync").out
    assert [row["status"] for row in json.loads(file.read_text())["tasks"]] == [*["pending"] * 3, "cancelled"]
    assert api.statuses()["3"] == "stranded"


def test_cancelling_a_plan_leaves_its_unfinished_tasks_open_in_the_file(cli, api):
    file = write("tasks.json", {"tasks": [task(1), task(2, 1)]})
    cli("import", "tasks.json", "--id", "p")
    api.report(*api.take())
    cli("cancel", "p")
    for _ in range(2):
        cli("sync")
    assert [row["status"] for row in json.loads(file.read_text())["tasks"]] == ["done", "pending"]


def test_a_mark_that_sync_wrote_does_not_undo_a_reopening(cli, api):
    cli("import", str(write("plan.md", PLAN)), "--id", "p")
    api.report(*api.take())
    cli("sync")
    cli("reopen", "p", "a")
    cli("sync")
    assert api.statuses()["a"] == "ready"


def test_beads_gets_commands_and_keeps_its_file(cli, api):
    text = '{"id": "x-1", "title": "One", "status": "open"}\n'
    cli("import", str(file := write("issues.jsonl", text)), "--id", "p")
    api.drain()
    assert "  bd close x-1\n" in cli("sync").out
    assert file.read_text() == text


def test_a_snapshot_moves_a_plan_with_its_workspace(cli, api):
    api.plan("A B:A", workspace="elsewhere")
    cli("export", "p", "-o", "p.json")
    assert json.loads(cli("import", "p.json", "--id", "q", "--json").out)["workspace"] == "elsewhere"
    assert '"A" -> "B"' in cli("export", "q", "--format", "dot").out
    assert "snapshot" in cli("batches", "p.json", code=1).err


def test_batches_of_a_file_need_no_service_and_can_be_written_back(run):
    file = write("handoff.json", {"planning": {"tasks_extracted": [task("A"), task("B", "A"), task("C", "A")]}})
    assert "critical path has 2" in run("batches", "handoff.json").out
    assert "B, C" in run("batches", "handoff.json", "--write").out
    assert json.loads(file.read_text())["scheduling"] == {"status": "complete", "batches": [["A"], ["B", "C"]]}
    assert "handoff" in run("batches", str(write("plan.md", PLAN)), "--write", code=1).err
    assert "a -> " in run("batches", str(write("plan.md", PLAN.replace("id: a", "id: a, deps: c"))), code=1).err
    assert "No such file" in run("batches", "missing.md", code=1).err


def test_a_file_and_its_plan_have_the_same_batches(cli):
    cli("import", str(write("plan.md", PLAN + "- [x] Old (id: d)\n- [ ] Mails (id: e, deps: d)\n")), "--id", "p")
    of_file, of_plan = (json.loads(cli("batches", source, "--json").out) for source in ("plan.md", "p"))
    assert of_file["batches"] == of_plan["batches"] == [["a", "e"], ["b"], ["c"]]


def test_a_failed_task_gets_another_try_without_being_asked_and_the_import_ends_with_its_measure(cli, api):
    said = cli("import", str(write("plan.md", PLAN)), "--id", "p").out
    assert said.splitlines()[-1] == "3 tasks to do, and up to 1 can run at once. The critical path has 3 tasks."
    api.report(*api.take(), "failed")
    assert api.statuses()["a"] == "ready"


def test_with_no_file_import_lists_the_plans_of_the_repository(run):
    assert "No plan was found" in run("import").out
    for folder in (".kiro/specs/login", ".taskmaster/tasks", "node_modules/x"):
        Path(folder).mkdir(parents=True)
    write(".kiro/specs/login/tasks.md", "- [x] 1. Dig\n- [ ] 2. Sow\n")
    write("node_modules/x/tasks.md", PLAN)
    write("plan.md", "Only words.")
    write(".taskmaster/tasks/tasks.json", {"a": {"tasks": [task(1)]}, "b": {"tasks": [task(1)]}})
    assert [" ".join(line.split()) for line in run("import").out.splitlines()[1:5]] == [
        "kiro 1 of 2 .kiro/specs/login/tasks.md",
        "taskmaster 1 of 1 .taskmaster/tasks/tasks.json --tag a",
        "taskmaster 1 of 1 .taskmaster/tasks/tasks.json --tag b",
        "",
    ]


def test_a_folder_of_tasks_is_imported_with_its_completed_ones_and_synced(cli, api):
    Path("backlog/tasks").mkdir(parents=True)
    Path("backlog/completed").mkdir()
    text = "---\nid: task-{0}\ntitle: Part {0}\nstatus: {1}\ndependencies: [{2}]\n---\n"
    write("backlog/completed/task-1.md", text.format(1, "Done", ""))
    second = write("backlog/tasks/task-2.md", text.format(2, "To Do", "task-1"))
    third = write("backlog/tasks/task-10.md", text.format(10, "To Do", "task-2"))
    cli("import", "backlog", "--id", "p")
    assert list(api.statuses().items()) == [("task-1", "succeeded"), ("task-2", "ready"), ("task-10", "blocked")]
    api.report(*api.take())
    assert "Marked task-2" in cli("sync", "backlog").out
    assert "status: Done" in second.read_text() and "status: To Do" in third.read_text()
    assert "agree" in cli("sync").out


def test_task_masters_report_is_read_and_its_lock_respected(cli, api, monkeypatch):
    monkeypatch.setattr(plan_source, "_LOCK_WAIT_SECONDS", 0.1)
    for folder in ("tasks", "reports"):
        Path(".taskmaster", folder).mkdir(parents=True)
    file = write(".taskmaster/tasks/tasks.json", {"tasks": [task(1)]})
    write(
        ".taskmaster/reports/task-complexity-report.json", {"complexityAnalysis": [{"taskId": 1, "complexityScore": 7}]}
    )
    cli("import", str(file), "--id", "p")
    assert api.task("1")["complexity"] == 7
    api.drain()
    lock = write(f"{file}.lock", "{}")
    assert "Task Master holds" in cli("sync", code=1).err and "pending" in file.read_text()
    os.utime(lock, (0, 0))
    cli("sync")
    assert "done" in file.read_text() and not lock.exists()


def test_a_beads_export_that_is_older_than_its_database_is_refused(cli):
    Path(".beads/embeddeddolt/shop/.dolt/noms").mkdir(parents=True)
    write(".beads/embeddeddolt/shop/.dolt/noms/manifest", "")
    file = write(".beads/issues.jsonl", {"id": "s-1", "title": "Dig", "status": "open"})
    assert "export_age" in cli("import", str(file), "--id", "p").out
    os.utime(file, (0, 0))
    assert "bd export -o .beads/issues.jsonl" in cli("import", str(file), "--id", "q", code=1).err
    assert "database is newer" in cli("sync").out


def test_an_empty_git_folder_makes_no_repository(cli, api):
    Path("inner/.git").mkdir(parents=True)
    cli("import", str(write("inner/plan.md", PLAN)), "--id", "p")
    assert api.get("/plans/p")["workspace"] == "shop"


TEST_FIRST = """\
# Tasks: Adder
## Phase 1: Setup
- [ ] T001 Create the project structure
## Phase 2: User Story 1 - Add
**Status:** pending
### Tests for User Story 1
- [ ] T002 Check the sum
### Implementation
- [ ] T003 Write the adder
"""
AGENT = """case $LONGPOLE_TASK_ID in
T001) echo Adder > README;; T002) echo 'test -e adder' > check.sh;; T003) echo + > adder;; esac"""


def test_a_test_first_plan_runs_to_its_end_and_is_ticked_only_where_its_code_is(cli, api):
    def git(*words):
        subprocess.run(["git", "-c", "user.name=Kim", "-c", "user.email=kim@example.com", *words], check=True)

    file = write("tasks.md", TEST_FIRST)
    git("add", ".")
    git("commit", "-qm", "Plan")
    cli("import", "tasks.md", "--id", "p")
    work = [*LONGPOLE, "work", "p", "--worktrees", "--check", "sh check.sh", "--", "sh", "-c", AGENT]
    subprocess.run(work, check=True, stdin=subprocess.DEVNULL, timeout=60)
    assert "lacks their code: T001, T002 and T003" in (said := cli("sync").out) and "`longpole land p`" in said
    assert file.read_text() == TEST_FIRST
    git("merge", "-q", "longpole/p")
    cli("sync")
    assert file.read_text() == TEST_FIRST.replace("[ ]", "[x]").replace("pending", "complete")


def test_plans_with_free_names_are_listed(run):
    write("IMPLEMENTATION_PLAN.md", PLAN)
    write("airplan.md", PLAN)
    write("jira_export.csv", "Summary,Status\nDig,To Do\n")
    assert [line.split()[-1] for line in run("import").out.splitlines()[1:3]] == [
        "IMPLEMENTATION_PLAN.md",
        "jira_export.csv",
    ]


def test_import_and_sync_leave_the_users_own_beads_issues_ready(cli, api, monkeypatch):
    monkeypatch.setenv("BEADS_ACTOR", "ada")
    rows = (json.dumps({"id": name, "title": name, "status": "open", "assignee": name}) for name in ("ada", "kim"))
    write("issues.jsonl", "\n".join(rows))
    cli("import", "issues.jsonl", "--id", "beads")
    cli("sync")
    assert [api.task(id, "beads")["needs_approval"] for id in ("ada", "kim")] == [False, True]


@pytest.mark.parametrize("columns", ['["To Do", "Done", "Live: v2", "Cancelled"]', '\n- To Do\n- Done\n- "Live: v2"'])
def test_backlogs_finished_status_is_the_last_of_its_board(cli, api, columns):
    Path("backlog/tasks").mkdir(parents=True)
    write("backlog/config.yml", f"project_name: Shop\nstatuses: {columns}\nlabels: []\n")
    for n, status in enumerate(['"Live: v2"', "Done", "To Do"], 1):
        file = write(f"backlog/tasks/task-{n}.md", f"---\nid: task-{n}\ntitle: Part {n}\nstatus: {status}\n---\n")
    cli("import", "backlog", "--id", "p")
    assert (api.statuses()["task-1"], api.task("task-2")["awaiting_approval"]) == ("succeeded", True)
    api.report(*api.take())
    cli("sync")
    assert 'status: "Live: v2"' in file.read_text()


def test_a_sentence_against_the_files_order_makes_the_plan_a_draft(cli, api):
    said = cli("import", str(write("plan.md", "- [ ] T1: Copy\n- [ ] T2: Drop\n\nNever run T2 before T1.\n"))).out
    assert api.get("/plans/shop")["state"] == "draft" and "Never run T2" in said and "longpole freeze shop" in said


def test_a_new_sentence_against_the_order_pauses_the_plan_once(cli, api):
    file = Path("PLAN.md")
    file.write_text(plan := "## T1: Drop\n## T2: Copy\n")
    cli("import", "PLAN.md", "--id", "p")
    file.write_text(plan := plan + "## Order\nT2 must come before T1.\n")
    assert "T2 must come before T1" in cli("sync").out
    assert api.get("/plans/p")["state"] == "paused" and not api.take()
    cli("resume", "p")
    file.write_text("## T0: Look\n" + plan)
    cli("sync")
    assert api.get("/plans/p")["state"] == "active"
