"""The manual says what the product does."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from longpole.core.explain.reasons import ReasonCode
from longpole.core.problems import Code
from tests.support.harness import LONGPOLE, environment, graph

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text()


def example(api, *args):
    command = [sys.executable, ROOT / "examples" / args[0], *args[1:]]
    done = subprocess.run(command, env=environment(LONGPOLE_URL=api.url), capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_readmes_walk_through_prints_what_it_shows_and_the_worker_finishes_it(api, server):
    [session] = re.findall(r"```console\n(.*?)```", README, re.DOTALL)
    steps = re.findall(r"^\$ (.*\n(?: {4}.*\n)*)((?:(?!\$ ).*\n)*)", session, re.MULTILINE)
    script = "".join(f"{command}echo; echo ---\n" for command, _ in steps)
    script = next(line for line in server.process.stdout if "api()" in line) + script
    shell = {"env": environment(), "capture_output": True, "text": True, "check": True}
    printed = subprocess.run(["bash", "-e"], input=script, **shell).stdout
    assert len(steps) == 5
    for (_, shown), real in zip(steps, printed.split("---\n"), strict=False):
        assert re.fullmatch(re.escape(shown.strip()).replace("…", ".*"), real.strip()), real
    assert re.findall(r"^(\w):", example(api, "worker.py", "upload"), re.MULTILINE) == ["B", "C", "D"]


def test_the_readmes_import_work_and_sync_run_with_a_stand_in_agent(api, tmp_path):
    tools, repository = tmp_path / "bin", tmp_path / "shop"
    tools.mkdir()
    scripts = {
        "longpole": f'exec {" ".join(LONGPOLE)} "$@"',
        "claude": """echo done > "task-$LONGPOLE_TASK_ID"; echo '{"status": "succeeded"}' > "$LONGPOLE_RESULT_FILE"
            echo '{"type": "result", "is_error": false}'""",
        "pytest": "",
    }
    for name, script in scripts.items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    (file := repository / ".taskmaster/tasks/tasks.json").parent.mkdir(parents=True)
    file.write_text('{"tasks": [{"id": 1, "title": "Basket", "status": "pending"}]}')
    [commands] = re.findall(r"```sh\n(longpole import.*?)```", README, re.DOTALL)
    setup = "git init -q; git add .; git -c user.name=test -c user.email=test@example.com commit -qm start"
    env = environment(LONGPOLE_URL=api.url, XDG_STATE_HOME=str(tmp_path / "state"), HOME=str(tmp_path))
    env["PATH"] = f"{tools}:{env['PATH']}"
    script = f"{setup}\n{commands}cat task-1"
    done = subprocess.run(["sh", "-ec", script], cwd=repository, env=env, capture_output=True, text=True, timeout=90)
    assert (done.returncode, done.stdout[-5:]) == (0, "done\n"), done.stderr
    assert '"status": "done"' in file.read_text()


@pytest.mark.parametrize("failing", ["", "pip", "ruff", "mypy", "lint-imports", "pytest"])
def test_ci_runs_what_the_readmes_test_command_runs_and_fails_with_any_check(tmp_path, failing):
    """Each tool is a stand-in that notes its call. Nothing else is on the PATH, so nothing gets installed."""
    shutil.copytree(ROOT / ".ci", tmp_path / ".ci")
    (tools := tmp_path / ".venv/bin").mkdir(parents=True)
    (tools / "dirname").symlink_to(shutil.which("dirname"))
    for name in ("python3", "pip", "playwright", "ruff", "mypy", "lint-imports", "pytest"):
        (tools / name).write_text(f'#!/bin/sh\necho {name} "$@"\nexit {int(name == failing)}\n')
        (tools / name).chmod(0o755)

    def run(*args):
        options = {"cwd": tmp_path, "env": {"PATH": str(tools)}, "stdout": subprocess.PIPE, "text": True}
        return subprocess.run([shutil.which("bash"), *args], **options)

    [command] = re.findall(r"^python3 .*pytest.*$", README, re.MULTILINE)
    ci = run(".ci/run")
    assert ci.returncode == bool(failing)
    assert failing or ci.stdout.endswith(run("-c", command).stdout)


def test_the_worker_reports_to_a_plan_of_any_shape_and_the_orchestrator_finishes_its_own(api):
    api.plan(graph("A B:A C:A D:B,C"))
    assert example(api, "worker.py", "p").endswith("Every task is done.\n")
    printed = example(api, "orchestrator.py")
    assert "backend takes schema" in printed
    assert [(plan["state"], plan["tokens"]) for plan in api.get("/plans")["plans"]] == [
        ("succeeded", 0),
        ("succeeded", 6800),
    ]


def test_every_reason_and_error_code_is_documented():
    page = (ROOT / "docs/api.md").read_text()
    assert [code for code in (*get_args(Code), *get_args(ReasonCode)) if f"`{code}`" not in page] == []


def test_every_link_between_pages_leads_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], anchor
