"""The manual says what the product does."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from docs import tables
from longpole import Client
from longpole.core.explain.reasons import ReasonCode
from longpole.core.problems import Code
from tests.support.harness import LONGPOLE, TOKEN, environment, graph

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text()
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
STAND_INS = {
    "longpole": f'exec {shlex.join(LONGPOLE)} "$@"',
    "python": f'exec {shlex.quote(sys.executable)} "$@"',
    "pytest": "",
    "claude": """echo 'import unittest\nclass Test(unittest.TestCase):\n  def test(self): pass' \\
        > "test_$LONGPOLE_TASK_ID.py"
        echo '{"status": "succeeded"}' > "$LONGPOLE_RESULT_FILE"
        echo '{"type": "result", "is_error": false}'""",
}
THE_NIGHT = "for _ in $(seq 60); do longpole inbox | grep -q readme && break; sleep 0.5; done"
CLEAN_UP = "longpole stop --all; kill $(jobs -p)"


def example(api, *args):
    command = [sys.executable, ROOT / "examples" / args[0], *args[1:]]
    done = subprocess.run(command, env=environment(LONGPOLE_URL=api.url), capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def follow(api, tmp_path):
    """Runs a page's `sh` and `console` blocks in one shell, and compares what is printed with what the page shows."""
    (tools := tmp_path / "bin").mkdir()
    for name, script in STAND_INS.items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    (tmp_path / ".gitconfig").write_text("[user]\nname = test\nemail = test@example.com\n")
    env = environment(LONGPOLE_URL=api.url, XDG_STATE_HOME=str(tmp_path / "state"), HOME=str(tmp_path))
    env["PATH"] = f"{tools}:{env['PATH']}"

    def run(page, before=""):
        steps = []
        for language, block in BLOCK.findall(page):
            if language == "sh":
                steps.append((block, "…"))
            elif language == "console":
                steps += re.findall(r"^\$ (.*\n(?:(?<=,\n) .*\n)*)((?:(?!\$ ).*\n)*)", block, re.MULTILINE)
        script = "".join(f"{command}printf '\\0'\n" for command, _ in steps)
        script = script.replace("longpole inbox", f"{THE_NIGHT}; longpole inbox")
        options = {"cwd": tmp_path, "env": env, "capture_output": True, "text": True, "timeout": 120}
        done = subprocess.run(["bash", "-ec", f"trap '{CLEAN_UP}' ERR\n{before}\n{script}wait"], **options)
        assert done.returncode == 0, done.stdout + done.stderr
        for (command, shown), printed in zip(steps, done.stdout.split("\0")[:-1], strict=True):
            pattern = re.escape(shown.strip()).replace("…", ".*")
            assert re.fullmatch(pattern, printed.strip() + "\n" * shown.strip().endswith("\n…"), re.DOTALL), command

    return run


def test_the_readmes_plan_is_run_and_landed(follow, tmp_path):
    [plan] = (block for language, block in BLOCK.findall(README) if language == "markdown")
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/PLAN.md").write_text(plan)
    commands = README[README.index("in your own repository") : README.index("![")]
    follow(commands, "cd shop; git init -q; git add .; git commit -qm start")
    assert (tmp_path / "shop/PLAN.md").read_text() == plan.replace("[ ]", "[x]")
    assert len(list(tmp_path.glob("shop/test_*.py"))) == 3


def test_the_readmes_calls_print_what_it_shows_and_its_worker_does_the_rest(follow, api, server):
    [worker] = (block for language, block in BLOCK.findall(README) if language == "python")
    calls = README[README.index("## Over HTTP") :] + f"```sh\npython -c {shlex.quote(worker)}\n```\n"
    follow(calls, next(line for line in server.process.stdout if "api()" in line))
    assert api.get("/plans/upload/result")["outputs"] == {"C": "Did C", "D": "Did D"}


def test_the_example_of_markdown_is_read_as_it_looks(api):
    [(_, text)] = BLOCK.findall((ROOT / "docs/reference/formats.md").read_text())
    Client(api.url, TOKEN).import_plan(text, id="p")
    edges = {edge["task"]: edge["depends_on"] for edge in api.get("/plans/p/edges")["edges"]}
    assert edges == {"checkout": "T1", "mail": "checkout"}
    assert api.task("checkout")["needs_approval"] and api.task("T1")["writes"] == ["db/"]


def test_the_tutorial_on_coding_agents_lands_every_task(follow, tmp_path):
    follow((ROOT / "docs/tutorials/coding-agents.md").read_text())
    assert (tmp_path / "shop/PLAN.md").read_text().count("[x]") == len(list(tmp_path.glob("shop/test_*.py"))) == 4


def test_the_tutorial_on_pipelines_gets_its_result_and_leaves_other_plans_alone(follow, api):
    api.plan("A")
    follow((ROOT / "docs/tutorials/pipeline.md").read_text())
    assert api.get("/plans/tides")["state"] == "succeeded"
    assert api.statuses() == {"A": "ready"}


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


def test_the_tables_are_current_and_have_every_code():
    pages = [page.read_text() for page in PAGES]
    assert [tables.current(page) for page in pages] == pages, "Run python docs/tables.py"
    assert [name for name in tables.TABLES if f"<!-- {name} -->" not in "".join(pages)] == []
    page = (ROOT / "docs/reference/api.md").read_text()
    assert [code for code in (*get_args(Code), *get_args(ReasonCode)) if f"`{code}`" not in page] == []


def test_every_command_and_option_that_a_guide_names_exists():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*/*.md")]:
        for line in re.findall(r"(?:^|[`(]|\$ )longpole ([a-z][^`'#\n]*)", page.read_text(), re.MULTILINE):
            words = line.split(" -- ")[0].split()
            command = tables.COMMANDS.get(words[0]) or tables.COMMANDS[" ".join(words[:2])]
            known = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
            assert {word for word in words if word.startswith("-")} <= known, (page.name, line)


def test_every_link_leads_to_a_file_and_a_heading():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", BLOCK.sub("", path.read_text()), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
                assert anchor in anchors, (page.name, target, anchor)
