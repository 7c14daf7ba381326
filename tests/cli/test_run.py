"""`longpole run`, longpole.toml, and what runs in the background."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from longpole import Client
from longpole.cli import background, project
from tests.support.forking import Forked
from tests.support.harness import eventually

PLAN = "- [ ] T1: Dig\n- [ ] T2: Sow\n"
AGENT = ["sh", "-c", 'echo done > "$LONGPOLE_TASK_ID.txt"']


def git(*words):
    return subprocess.run(["git", *words], check=True, capture_output=True, text=True).stdout


@pytest.fixture(autouse=True)
def repository(run, monkeypatch):
    for name in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{name}_NAME", "Test")
        monkeypatch.setenv(f"GIT_{name}_EMAIL", "test@example.com")
    Path("PLAN.md").write_text(PLAN)
    git("add", ".")
    git("commit", "-qm", "Plan")


def longpole(*words):
    with tempfile.TemporaryFile("w+") as printed:
        code = Forked(words, dict(os.environ), printed, printed).wait(120)
        printed.seek(0)
        said = printed.read()
    assert code == 0, said
    return said


def test_one_command_starts_a_service_and_a_detached_run_that_stop_ends(monkeypatch, tmp_path, database):
    monkeypatch.delenv("LONGPOLE_URL")
    monkeypatch.setenv("LONGPOLE_PORT", "0")
    monkeypatch.setenv("LONGPOLE_DATABASE_URL", database)
    slow = ["sh", "-c", f'test "$LONGPOLE_TASK_ID" = T1 || {{ touch {tmp_path}/second; sleep 100; }}; touch T1.txt']
    Path("longpole.toml").write_text(project.text({"agent": slow, "check": "true"}))
    try:
        assert "longpole stop shop" in longpole("run", "--detach")
        eventually((tmp_path / "second").exists, 60)
        assert "already runs" in longpole("run", "shop", "--detach")
        longpole("stop", "shop")
        with Client() as client:
            assert client.plan("shop")["state"] == "active"
        assert [task["status"] for task in json.loads(longpole("tasks", "shop", "--json"))["tasks"]] == [
            "succeeded",
            "ready",
        ]
        Path("PLAN.md").write_text(PLAN + "- [ ] T3: Reap\n")
        longpole("run", "--", *AGENT)
        assert git("ls-tree", "--name-only", "longpole/shop").split() == ["PLAN.md", "T1.txt", "T2.txt", "T3.txt"]
    finally:
        said = longpole("stop", "--all")
    assert "Stopped the service" in said and "Nothing runs" in longpole("stop", "--all")


def test_a_record_that_outlived_its_process_signals_nobody(run):
    with subprocess.Popen(["sleep", "60"]) as other:
        background.background_folder().mkdir(parents=True)
        (background.background_folder() / "service.pid").write_text(f"{other.pid}\n")
        assert "Nothing runs" in run("stop", "--all").out and other.poll() is None
        other.kill()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("chek = 'x'", "Did you mean 'check'"),
        ("jobs = 0", "--jobs"),
        ("jobs = 2.5", "--jobs"),
        ("check = true", "cannot be true"),
        ("agent = 'claude -p'", '["claude", "-p"]'),
        ("check = pytest", "line 1"),
    ],
)
def test_a_mistake_in_the_file_is_named(run, line, words):
    Path("longpole.toml").write_text(line)
    said = run("run", "--", "true", code=1).err
    assert "longpole.toml" in said and words in said


def test_an_option_wins_over_the_file(cli):
    Path("longpole.toml").write_text(f"\ufeffagent = {json.dumps(AGENT)}\ncheck = 'false'\nquick-failures = 0\n")
    longpole("run", "PLAN.md", "--check", "test -f T1.txt", "--id", "garden")
    assert "T2.txt" in git("ls-tree", "--name-only", "longpole/garden")


def test_it_does_not_guess_among_plans_or_start_a_draft(cli, api):
    Path("TODO.md").write_text("- [ ] T1: Copy\n- [ ] T2: Drop\n\nNever run T2 before T1.\n")
    assert "longpole run TODO.md" in cli("run", "--", "true", code=1).err
    assert "longpole freeze shop" in cli("run", "TODO.md", "--", "true", code=1).err
    assert "another plan" in cli("run", "PLAN.md", "--id", "shop", "--", "true", code=1).err
    assert api.get("/plans/shop")["state"] == "draft"


def test_a_first_run_on_a_terminal_proposes_a_file_and_tries_it(cli):
    Path("Makefile").write_text("test:\n\ttest -f PLAN.md\n")
    git("add", ".")
    git("commit", "-qm", "Test")
    ours, theirs = os.openpty()
    words = [sys.executable, "-m", "longpole", "run", "--", *AGENT]
    with subprocess.Popen(words, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        os.write(ours, b"y\nn\n")
        said = b""
        with suppress(OSError):  # how a terminal ends
            while more := os.read(ours, 4096):
                said += more
    os.close(ours)
    assert process.returncode == 0 and b"The check passes" in said and b"side by side?" in said, said
    assert project.settings() == {"agent": AGENT, "check": "make test", "jobs": 4}


@pytest.mark.parametrize(
    ("files", "setup", "check"),
    [
        ({"package.json": '{"scripts": {"test": "jest"}}', "package-lock.json": ""}, "npm ci", "npm test"),
        ({"package.json": '{"scripts": {"test": "echo no test specified"}}'}, None, None),
        ({"pyproject.toml": "", "uv.lock": ""}, "uv sync --frozen", "uv run pytest -q"),
    ],
)
def test_the_setup_and_the_check_are_found(files, setup, check):
    for name, text in files.items():
        Path(name).write_text(text)
    found = project.found(Path.cwd())
    assert (found["setup"], found["check"]) == (setup, check)


def test_the_inbox_names_the_command_once_a_plans_workers_have_gone(cli, api, clock):
    api.plan("A B:A")
    clock.advance(600)
    assert "Nothing waits" in cli("inbox").out  # it has had no worker
    [job] = api.take(lease_seconds=3600)
    clock.advance(600)
    assert "Nothing waits" in cli("inbox").out  # its worker is busy
    api.report(job)
    assert "Nothing waits" in cli("inbox").out  # it has just reported
    api.report(*api.take(), "released")
    assert "Nothing waits" in cli("inbox").out
    clock.advance(200)
    assert "longpole run p" in cli("inbox").out
    api.take()
    assert "Nothing waits" in cli("inbox").out


def test_a_plan_whose_id_starts_with_a_dash_is_run_as_the_inbox_names_it(cli, api):
    api.plan("A", id="-p")
    Path("longpole.toml").write_text(f"agent = {json.dumps(AGENT)}")
    cli("run", "--", "-p")
    assert api.statuses("-p") == {"A": "succeeded"}
