import json
import shlex
import subprocess
import sys
from importlib.metadata import version

from tests.support.harness import LONGPOLE, Api, Server, environment, graph


def test_advice_names_commands_and_not_http_calls(cli, api):
    cli("pool", "opus", "2")
    api.plan(graph("A B", A={"uses": {"opus": 2}}))
    cli("pool", "opus", "1")
    assert "  longpole pool opus 2\n" in cli("explain", "p").out
    assert cli("tasks", "q", code=1).err == "longpole: There is no plan 'q'. `longpole plans` lists them.\n"
    for words in (["retry", "p", "X"], ["explain", "p", "X"], ["edge", "revoke", "p", "A", "B"]):
        said = cli(*words, code=1).err
        assert "longpole tasks" in said and "GET" not in said


def test_every_command_that_explain_offers_can_be_pasted_and_moves_the_plan_on(cli, api):
    cli("pool", "-", "2")
    cli("agent", "ann", "--max-running", "3", "--capability", "go")
    tasks = [
        {"id": "-it's $(odd)", "needs_approval": True},
        {"id": "B", "uses": {"-": 2}},
        {"id": "C", "assignee": "ann", "requires": ["c sharp"]},
    ]
    api.plan(tasks, state="draft", max_running=0, token_budget=0)
    cli("pool", "-", "1")
    offered = [shlex.split(line) for line in cli("explain", "p").out.partition("To move on:\n")[2].splitlines()]
    assert sorted(words[1] for words in offered) == ["agent", "approve", "edit", "edit", "freeze", "pool"]
    for words in offered:
        cli(*words[1:])
    assert len(api.drain(agent="ann")) == 3
    assert [api.get("/agents/ann")[name] for name in ("max_running", "capabilities")] == [3, ["c sharp", "go"]]


def test_a_long_list_of_tasks_has_one_heading_and_every_row(cli, api):
    api.plan([{"id": f"T{number}"} for number in range(1_002)])
    assert [line.split()[0] for line in cli("tasks", "p").out.splitlines()] == ["TASK", *api.statuses()]


def test_a_missing_token_is_asked_for_by_its_variable(run, api):
    said = run("plans", "--url", api.url, code=1).err
    assert "Set LONGPOLE_TOKEN" in said and "Bearer" not in said


def test_with_no_service_the_message_says_how_to_start_one(run):
    assert "longpole serve" in run("plans", code=3).err


def test_the_everyday_actions_do_what_they_say(cli, api):
    api.plan("A B:A")
    cli("add", "p", "Review", "--id", "R", "--depends-on", "A", "--needs-approval")
    assert cli("edge", "add", "p", "B", "R").out == "B now waits for R.\n"
    assert "B -> R" in cli("edge", "add", "p", "R", "B", code=1).err
    api.report(*api.take(), "failed")
    assert cli("retry", "p").out == "Retried A.\n"
    assert "Now ready: R" in cli("done", "p", "A", "commit 1f2e").out
    assert "  longpole approve p R\n" in cli("explain", "p").out
    assert "awaiting_approval" in cli("explain", "p", "B").out
    cli("approve", "p", "R")
    assert "Now ready: B" in cli("edge", "revoke", "p", "B", "R").out
    assert "p is paused" in cli("pause", "p").out and not api.take()
    cli("resume", "p")
    assert sorted(api.drain()) == ["B", "R"]
    cli("pool", "opus", "2")
    assert cli("pools").out.splitlines()[1].split() == ["opus", "0", "2"]


def test_a_forecast_prints_its_summary_and_curve(cli, api):
    api.plan("A B C:A", defaults={"estimate_seconds": 600})
    found = json.loads(cli("forecast", "p", "--slots", "2", "--json").out)
    text = cli("forecast", "p", "--slots", "2").out
    assert found["slots"] == 2 and found["basis"] in text and "SLOTS" in text


def test_users_text_stays_text(cli, api):
    title = "[red]x[/red]\x1b]0;y\x07\nz"
    api.plan(graph("A", A={"title": title}), title=title)
    for words in (["plans"], ["tasks", "p"], ["explain", "p"], ["explain", "p", "A"]):
        assert r"[red]x[/red]\x1b]0;y\x07 z" in cli(*words).out
    assert json.loads(cli("explain", "p", "A", "--json").out)["id"] == "A"


def test_watch_replays_a_stuck_plan_and_exits_with_4(cli, api):
    api.plan("A")
    api.report(*api.take(), "failed")
    assert "task.failed" in cli("watch", "p", "--after", "0", code=4).out


def test_watch_misses_no_event_across_a_restart_and_ends_with_the_plan(database):
    with Server(database) as server, Api(server.url) as api:
        api.plan("A B:A")
        command = [*LONGPOLE, "watch", "p", "--json", "--after", "0", "--url", server.url]
        watcher = subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE, text=True)
        lines = [watcher.stdout.readline()]
    with watcher:
        try:
            with Server(database, port=server.port) as server, Api(server.url) as api:
                api.drain()
                assert watcher.wait(30) == 0
                assert [json.loads(line) for line in [*lines, *watcher.stdout]] == api.events()
        finally:
            watcher.kill()


def test_help_loads_none_of_the_heavy_libraries():
    command = [sys.executable, "-X", "importtime", *LONGPOLE[1:], "--help"]
    ran = subprocess.run(command, env=environment(), capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "sync" in ran.stdout and not loaded & {"fastapi", "httpx2", "mcp", "psycopg", "rich", "longpole.formats"}


def test_a_pool_keeps_its_rate_until_that_is_removed_and_its_pause_can_be_ended(cli, api):
    cli("pool", "calls", "60", "--per-seconds", "60")
    assert "0 of 90 per 60 s" in cli("pool", "calls", "90").out
    api.plan(graph("A", A={"uses": {"calls": 1}}))
    api.report(*api.take(), "released", retry_after_seconds=600, pause_pools=True)
    cli(*shlex.split(cli("pools").out.partition("To end that: ")[2])[1:])
    assert "paused" not in cli("pools").out
    assert "0 of 90 in use" in cli("pool", "calls", "90", "--per-seconds", "0").out


def test_the_command_that_show_offers_approves_only_what_it_showed(cli, api):
    def offered():
        return shlex.split(cli("show", "p", "A").out.splitlines()[-1])[1:]

    api.plan(graph("A", A={"needs_approval": True}))
    earlier = offered()
    api.patch("/plans/p/tasks/A", {"description": "Something else"})
    assert "has been edited" in cli(*earlier, code=1).err
    cli(*offered())
    assert api.task("A")["approved"]


def test_the_version_is_that_of_the_package(cli):
    assert cli("--version").out == f"longpole {version('longpole')}\n"
