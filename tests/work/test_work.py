"""`longpole work` in place: how a task reaches its command, what counts as done, and how a run ends."""

import json
import os
import pty
import stat

import pytest

from tests.support.harness import Api, Server, eventually, graph
from tests.support.work_rig import python, sh
from tests.support.work_rig import rig as rig

RECORD = python("""
    seen = {"argv": sys.argv[1:], "stdin": sys.stdin.read(), "env": dict(os.environ)}
    seen["task"] = json.load(open(os.environ["LONGPOLE_TASK_FILE"]))
    print(json.dumps(seen), file=open(os.environ["OUT"] + "/seen", "a"))
    print("made", task)
""")


def seen(rig):
    return {each["task"]["id"]: each for each in map(json.loads, rig.lines("seen"))}


def test_a_task_arrives_in_variables_a_file_placeholders_and_standard_input(api, rig):
    tasks = graph("A B:A", B={"title": "Build it", "description": "With care.", "requires": ["gpu", "rust"]})
    api.plan(tasks, description="A small shop.")
    done = rig.run(
        "--agent", "ada", "--capabilities", "gpu,rust", "--", *RECORD, "{id}", "--title={title}", "$HOME {x}"
    )
    b = seen(rig)["B"]
    assert b["argv"] == ["B", "--title=Build it", "$HOME {x}"]
    assert all(text in b["stdin"] for text in ("A small shop.", "Build it", "With care.", "made A"))
    assert (b["env"]["LONGPOLE_PLAN"], b["env"]["LONGPOLE_TASK_TITLE"]) == ("p", "Build it")
    assert (b["task"]["inputs"], b["task"]["agent"]) == ({"A": "made A"}, "ada")
    assert "lease" not in b["task"]
    assert len(rig.lines("seen")) == 2
    assert f"The result is in {rig.cwd}" in done
    assert sorted(log.read_text() for log in rig.state.rglob("log")) == ["made A\n", "made B\n"]
    assert {stat.S_IMODE(log.parent.stat().st_mode) for log in rig.state.rglob("log")} == {0o700}
    assert list(rig.cwd.iterdir()) == []


def test_task_text_is_never_a_further_argument_an_option_or_markup(api, rig):
    title = "--force {id} [bold]x[/bold] \x1b[2J $(touch gone); 'a b'"
    api.plan([{"id": "in"}, {"id": "-rf", "title": title, "description": "@args", "depends_on": ["in"]}])
    api.report(api.take()[0], output="a\0b")
    printed = rig.run("--", *RECORD, "{id}", "{title}", "{description}", "{prompt}")
    got = seen(rig)["-rf"]
    assert got["argv"][:3] == [" -rf", f" {title}", " @args"]
    assert got["argv"][3].startswith("# Your task") and "ab" in got["argv"][3] and len(got["argv"]) == 4
    assert got["stdin"] == ""
    assert "\x1b" not in printed and "[bold]x[/bold] \\x1b[2J" in printed


def test_the_prompt_tells_of_a_prerequisite_that_was_allowed_to_fail(api, rig):
    api.plan(graph("A B:A", A={"allow_failure": True}))
    api.report(api.take()[0], "failed", error="No such table.")
    rig.run("--", *RECORD)
    assert "## A came before, and failed" in (prompt := seen(rig)["B"]["stdin"]) and "No such table." in prompt


def test_a_prompt_too_long_for_an_argument_still_gets_through(api, rig):
    api.plan(graph("A", A={"description": "长" * 80_000}))
    rig.run("--", *RECORD, "{prompt}")
    got = seen(rig)["A"]
    assert "长" * 80_000 in got["stdin"]
    assert got["env"]["LONGPOLE_PROMPT_FILE"] in got["argv"][0]


def test_success_needs_the_check_and_its_failure_is_the_next_attempts_last_error(api, rig):
    api.plan(graph("A", A={"retries": 2, "retry_delay_seconds": 0}))
    agent = 'cat > prompt-$LONGPOLE_ATTEMPT; [ $LONGPOLE_ATTEMPT != 1 ] || { seq 9000; echo "no key" >&2; exit 3; }'
    rig.run("--check", 'echo "2 tests failed"; test -f prompt-3', "--", *sh(agent))
    first, second, third = api.task("A")["attempts"]
    assert [each["status"] for each in (first, second, third)] == ["failed", "failed", "succeeded"]
    assert first["error"].startswith("The command exited with 3.") and len(first["error"]) < 5_000
    assert (rig.cwd / "prompt-2").read_text().endswith("9000\nno key\n")
    assert "2 tests failed" in (rig.cwd / "prompt-3").read_text()


def test_the_result_file_gives_output_and_tokens_and_a_bad_one_is_pointed_out(api, rig):
    files = {
        "good": '{"output": {"pr": 12}, "tokens": 70}',
        "tokens": '{"tokens": 5}',
        "nan": '{"output": NaN}',
        "negative": '{"tokens": -1}',
        "deep": '{"output": ' + "[" * 63 + "]" * 63 + "}",
        "surrogate": '{"output": "\\ud800"}',
    }
    api.plan([{"id": name, "title": text} for name, text in files.items()])
    printed = rig.run(
        "--", *sh(r'printf %s "$LONGPOLE_TASK_TITLE" > "$LONGPOLE_RESULT_FILE"; printf "\33[1mtail\0\377"')
    )
    assert {name: api.task(name)["output"] for name in files} == dict.fromkeys(files, "tail\ufffd") | {
        "good": {"pr": 12}
    }
    assert api.get("/plans/p")["tokens"] == 75
    assert printed.count("result file was ignored") == 4


def test_the_result_files_status_and_question_outrank_the_exit_code(api, rig):
    files = {
        "failed": '{"status": "failed", "error": "No such table.", "why": 1}',
        "garbled": '{"status": "failed", ',
        "asks": '\ufeff{"question": "Which one?", "cost": 0.5}',
        "blocked": '{"status": "blocked"}',
    }
    api.plan([{"id": name, "description": text} for name, text in files.items()])
    write = 'printf %s "$1" > "$LONGPOLE_RESULT_FILE"; echo I need the key.; echo noise >&2'
    rig.run("--no-wait", "--", *sh(write), "sh", "{description}", expect=1)
    assert api.statuses() == {"failed": "failed", "garbled": "failed", "asks": "ready", "blocked": "ready"}
    assert "No such table." in api.task("failed")["attempts"][0]["error"]
    assert [api.task(name)["question"] for name in ("asks", "blocked")] == ["Which one?", "I need the key."]
    assert api.get("/plans/p")["cost"] == 0.5


def test_a_budget_that_cannot_be_measured_stops_the_run_unless_the_plan_is_done(api, rig):
    api.plan("A B:A", token_budget=100)
    assert "longpole edit p --clear token-budget" in rig.run("--", "true", expect=1)
    assert api.statuses() == {"A": "succeeded", "B": "ready"}
    assert "is done" in rig.run("--", "true")


def test_running_attempts_have_different_small_slots_across_runs(api, rig):
    api.plan("A B C:A,B")
    api.plan("A", id="other")
    agent = sh('tell slots "$LONGPOLE_SLOT"; await go')
    works = [rig.start("-j", "2", "--", *agent), rig.start("--", *agent, plan="other")]
    assert sorted(rig.heard("slots", 3)) == ["1", "2", "3"]
    rig.signal("go")
    assert all("is done" in work.end() for work in works) and rig.lines("slots")[3] in "12"


def test_a_runner_that_waits_for_another_does_not_ask_for_a_person(api, rig):
    api.plan(graph("A B:A C:B", B={"requires": ["gpu"]}))
    work = rig.start("--", "true")
    work.until_it_says("Another runner")
    api.report(api.take(capabilities=["gpu"])[0])
    assert "person" not in work.end()


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["--", "no-such-agent"], "not a program"),
        (["--", "{title}"], "must not choose what runs"),
        (["--", "true", "--{title}"], "would be an option"),
        (["--check", "CI=1 no-such-checker -q 2>&1 && true", "--", "true"], "no-such-checker is not on your PATH"),
        (["--setup", "true", "--", "true"], "needs --worktrees"),
        (["--worktrees", "--", "true"], "inside a repository"),
    ],
)
def test_a_request_that_cannot_work_takes_no_task(api, rig, args, said):
    api.plan("A")
    assert said in rig.run(*args, expect=2)
    assert api.task("A")["attempts"] == []


def test_a_stuck_plan_ends_with_its_root_causes_and_their_remedies(api, rig):
    api.plan("A B:A C:B D")
    printed = rig.run("--", *sh('[ $LONGPOLE_TASK_ID != A ] || { echo "no such table"; exit 1; }'), expect=1)
    assert api.statuses() == {"A": "failed", "B": "stranded", "C": "stranded", "D": "succeeded"}
    ending = printed.partition("Plan p is stuck")[2]
    assert "no such table" in ending and ending.count("longpole retry") == 1 and "retry p A --attempt 1\n" in ending
    assert "A had only one try" in ending and "longpole edit p A --retries 2" in ending and "curl" not in ending


def test_a_task_that_used_up_its_retries_is_not_said_to_have_had_one_try(api, rig):
    api.plan("A", defaults={"retries": 1, "retry_delay_seconds": 0})
    assert "--retries" not in rig.run("--", "false", expect=1)


@pytest.mark.parametrize("check", ["./made", "cd . && ./made", "no-such-checker || ./made", "PATH=. made"])
def test_a_task_may_create_the_check(api, rig, check):
    api.plan("A")
    printed = rig.run("--check", check, "--", *sh("echo true > made; chmod +x made"))
    assert ("missing or not executable" in printed) == (check == "./made")


@pytest.mark.parametrize(
    ("fields", "said", "release"),
    [
        ({"defaults": {"needs_approval": True}}, "longpole approve p A", lambda api: api.act("A", "approve")),
        ({}, "longpole resume p", lambda api: api.post("/plans/p/resume")),
        ({"token_budget": 0}, "--token-budget", lambda api: api.patch("/plans/p", {"token_budget": 9})),
    ],
)
def test_it_says_so_and_waits_for_a_person_unless_told_not_to(api, rig, fields, said, release):
    api.plan("A", **fields)
    if not fields:
        api.post("/plans/p/pause")
    work = rig.start("--", "true")
    assert said in rig.run("--no-wait", "--", "true", expect=1)
    work.until_it_says(said)
    release(api)
    assert "is done" in work.end()


def test_a_rejected_task_is_named_as_the_cause(api, rig):
    api.plan("A", defaults={"needs_approval": True})
    api.act("A", "reject")
    assert "longpole approve p A" in rig.run("--", "true", expect=1)


def test_a_cancelled_plan_is_no_success(api, rig):
    api.plan("A")
    api.post("/plans/p/cancel")
    assert "was cancelled" in rig.run("--", "true", expect=1)


def test_commands_never_get_an_admin_token_and_no_token_is_logged(database, rig):
    admin = "admin-token-0123456789"
    with Server(database, LONGPOLE_TOKEN=admin) as server, Api(server.url, admin) as api:
        rig.env["LONGPOLE_DATABASE_URL"] = database
        with rig.piped("token", "create", "agents", "--role", "worker") as printed:
            worker = printed.read().strip()
        api.plan("A")
        rig.env |= {"LONGPOLE_URL": server.url, "LONGPOLE_TOKEN": admin}
        rig.env |= {"COPY": f"Bearer {admin}", "LONGPOLE_AGENT_TOKEN": admin}
        assert "admin's rights" in rig.run("--", "true", expect=2)
        rig.env["LONGPOLE_AGENT_TOKEN"] = worker
        printed = rig.run("--check", "env > check", "--", *sh('env > agent; echo "$LONGPOLE_TOKEN"'))
        assert api.task("A")["output"] == "[token]"
    for inherited in ((rig.cwd / name).read_text() for name in ("agent", "check")):
        assert f"LONGPOLE_TOKEN={worker}" in inherited and admin not in inherited and database not in inherited
    kept = printed + "".join(file.read_text() for file in rig.state.rglob("*") if file.is_file())
    assert admin not in kept and worker not in kept


def test_a_terminal_shows_what_each_command_is_printing(api, rig):
    api.plan(graph("A B", A={"title": "[red]Plain[/red]"}))
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    rig.env |= {"TERM": "xterm", "COLUMNS": "100"}
    shown = bytearray()
    with open(ours, "rb", buffering=0) as terminal, open(theirs, "wb") as screen:
        work = rig.start("--", *sh('echo "reading files"; await go'), output=screen)

        def shows(*texts):
            shown.extend(terminal.read(65536) or b"")
            return all(text in shown for text in texts)

        eventually(lambda: shows(b"reading files", b"0 of 2 done", b"[red]Plain[/red]"), 30)
        rig.signal("go")
        eventually(lambda: shows(b"is done"), 30)
        assert work.process.wait(30) == 0
