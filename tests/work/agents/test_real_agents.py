"""The real Claude Code and Codex, on a scripted model. docs/testing.md says how to run these.

They get an empty environment and a fresh HOME, and run only where loopback is the whole network.
"""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.harness import LONGPOLE, environment, eventually, graph
from tests.support.work_rig import rig as rig
from tests.work.agents.model import INPUT_TOKENS, OUTPUT_TOKENS, Call, Model, Refuse, Shell, Write

PROGRAMS = os.environ.get("REAL_AGENTS")
REPLY = INPUT_TOKENS + OUTPUT_TOKENS
CHECK = "for f in *.sh; do sh -n $f || exit 1; done"
OPEN = {"claude": ["--allowedTools", "Bash"], "codex": ["--sandbox", "danger-full-access"]}
pytestmark = [
    pytest.mark.skipif(not PROGRAMS, reason="REAL_AGENTS does not name a folder with `claude` and `codex`"),
    pytest.mark.parametrize("agent", ["claude", "codex"]),
]


@pytest.fixture
def real(rig):
    """Call it with a script. The rig's agents then talk to that model."""
    assert {name for name, stats in psutil.net_if_stats().items() if stats.isup} == {"lo"}, socket.if_nameindex()
    path = os.pathsep.join([PROGRAMS, str(Path(shutil.which("node")).parent), os.defpath])
    kept = ("LONGPOLE_URL", "LONGPOLE_TOKEN", "HOME", "XDG_STATE_HOME")
    rig.env = {name: rig.env[name] for name in kept} | {"PATH": path, "LANG": "C.UTF-8"}
    rig.env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTOUPDATER": "1"}
    (rig.state / ".codex").mkdir(parents=True)
    (rig.cwd / "shared.sh").write_text("echo start\n")
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        rig.git(*command)

    def connect(script, **options):
        model = Model(script, **options)
        rig.env |= {"ANTHROPIC_BASE_URL": model.url, "CLAUDE_CODE_OAUTH_TOKEN": "none"}  # a subscription has resets
        (rig.state / ".codex/config.toml").write_text(
            'model = "scripted"\nmodel_provider = "scripted"\nanalytics.enabled = false\n'
            # The tests' folders are in /tmp, which its sandbox would otherwise let it write.
            "sandbox_workspace_write.exclude_slash_tmp = true\n"
            f'[model_providers.scripted]\nname = "scripted"\nbase_url = "{model.url}/v1"\nstream_max_retries = 0\n'
        )
        return model

    return connect


def follow(seen, *steps):
    return steps[min(len(seen.results), len(steps) - 1)]


def result(seen, **fields):
    return Write(re.search(r"to the file (.+):", seen.prompts[-1])[1], json.dumps(fields))


def done(seen, **fields):
    return result(seen, status="succeeded", **fields)


def run_check(seen):
    return Shell(re.search(r"`(sh \S+check.sh)`", seen.prompts[-1])[1])


def test_a_night_with_a_conflict_a_failed_check_a_question_and_a_limit_needs_only_the_answer(api, rig, real, agent):
    last = {}

    def script(seen):
        prompt = seen.prompts[-1]
        task = re.search(r"# Your task: (\w+)", prompt)[1]
        last[task] = seen
        first, own = len(seen.prompts) == 1, Write(f"{task}.sh", f"echo {task}\n")
        if task in ("left", "right"):
            text = f"echo {task}\n" if first else "echo left\necho right\n"
            return follow(seen, Shell(f"echo '{text.strip()}' > shared.sh"), done(seen), f"Edited for {task}.")
        if task == "broken":
            return follow(seen, Shell(f"echo '{'if' if first else 'true'}' > broken.sh"), done(seen), "It should work.")
        if task == "asks" and "Use blue" not in prompt:
            return follow(seen, own, result(seen, question="Which colour?"), "I need to know the colour.")
        if task == "asks":
            return follow(seen, Write("colour.sh", "echo blue\n"), done(seen), "It is blue.")
        if task == "limited" and not model.reset:
            return follow(seen, own, Refuse(429, seconds=8))
        if task == "limited":
            return follow(seen, done(seen, output="It was there already."), "Done.")
        return follow(seen, own, run_check(seen), done(seen), f"Made {task}.")

    tasks = "base left:base right:base broken:base asks:base limited:left,right a:broken b:asks c:limited d:a e:b,c"
    api.plan(f"{tasks} end:d,e", defaults={"retries": 1, "retry_delay_seconds": 0})
    with real(script) as model:
        work = rig.start("-j", "4", "--check", CHECK, "--", agent)
        eventually(lambda: "Waiting for a person" in work.printed.read_text() or work.process.poll(), 200)
        assert [item["task"] for item in api.get("/inbox")["items"]] == ["asks"]
        api.act("asks", "answer", text="Use blue.")
        print(work.end())

    plan, views = api.get("/plans/p"), {task: api.task(task) for task in api.statuses()}
    assert plan["counts"]["succeeded"] == 12 and model.refused
    assert plan["tokens"] == model.replies * REPLY and bool(plan["cost"]) == (agent == "claude")
    assert [task for task, view in views.items() if any(a["status"] == "failed" for a in view["attempts"])] == [
        "broken"
    ]
    resumed = {task for task, seen in last.items() if len(seen.prompts) > 1}
    assert resumed >= {"broken", "asks", "limited"} and resumed & {"left", "right"}
    assert views["end"]["output"] == "Made end." and "Made d." in last["end"].prompts[0]
    assert views["limited"]["output"] == "It was there already."  # a resumed agent can write its new result file
    assert "denied" not in work.printed.read_text()
    files = rig.git("ls-tree", "--name-only", "longpole/p").split()
    assert {"asks.sh", "colour.sh", "limited.sh", "end.sh"} <= set(files)
    assert rig.git("show", "longpole/p:shared.sh") == "echo left\necho right"


@pytest.mark.parametrize("as_before", [False, True])
def test_it_may_edit_and_check_and_no_more_and_a_budget_stops_the_next_start(api, rig, real, agent, as_before):
    flags = {"claude": "-p --permission-mode acceptEdits {prompt}", "codex": "exec --sandbox workspace-write {prompt}"}
    outputs = []

    def script(seen):
        outputs[:] = seen.results
        steps = [Write("a.sh", "echo checked\n"), Shell("sh a.sh"), Write(str(rig.out / "outside"), "x")]
        return follow(seen, *steps, done(seen, output={"pr": 12}), "Done.")

    api.plan("A B", token_budget=REPLY)
    with real(script):
        command = [agent, *flags[agent].split()] if as_before else [agent]
        rig.run("--worktrees", "--no-wait", "--check", "sh a.sh", "--", *command, expect=1)
    assert api.statuses() == {"A": "succeeded", "B": "ready"}
    assert (api.task("A")["output"], api.get("/plans/p")["tokens"]) == ({"pr": 12}, 5 * REPLY)
    assert "checked" in outputs[1] and not (rig.out / "outside").exists()


def test_a_stopped_attempt_has_progress_tokens_and_cost_and_leaves_no_process(api, rig, real, agent):
    api.plan("A")
    with real(lambda seen: follow(seen, Write("a.sh", "sleep 613\n"), Shell("sh a.sh"), "Done.")):
        work = rig.start("--lease", "5", "--check", "sh a.sh", "--", agent)
        eventually(lambda: "sh a.sh" in (api.task("A")["progress"] or ""), 60)
        work.process.send_signal(signal.SIGINT)
        work.end(130)
    plan = api.get("/plans/p")
    assert plan["tokens"] >= REPLY and bool(plan["cost"]) == (agent == "claude")
    assert ["sleep", "613"] not in [each.info["cmdline"] for each in psutil.process_iter(["cmdline", "status"])]


@pytest.mark.parametrize("status", [401, 400])
def test_a_lost_login_or_a_spend_cap_stops_the_run_and_spends_no_try(api, rig, real, agent, status):
    api.plan("A B")
    cap = {"claude": "You have reached your specified API usage limits.", "codex": "You hit your spend cap."}
    with real(lambda seen: Refuse(status, message=cap[agent] if status == 400 else "Not now.")):
        assert "cannot use its account" in rig.run("--", agent, expect=1)
    assert [each["status"] for each in api.task("A")["attempts"]] == ["released"]


def test_it_is_reminded_once_to_say_how_it_went_and_what_it_starts_with_nohup_ends(api, rig, real, agent):
    def script(seen):
        if len(seen.prompts) == 1:
            return follow(seen, Write("a.sh", "nohup sleep 617 > /dev/null 2>&1 &\n"), Shell("sh a.sh"), "May I go on?")
        return follow(seen, done(seen), "Said.") if "task: shy" in seen.prompts[0] else "May I?"

    api.plan([{"id": "mute"}, {"id": "shy"}])
    with real(script, marker="result.json"):
        rig.run("--worktrees", "--no-wait", "--check", "true", "--", agent, *OPEN[agent], expect=1)
    assert api.statuses() == {"mute": "ready", "shy": "succeeded"} and api.task("shy")["output"] == "May I go on?"
    assert api.task("mute")["question"].startswith("May I go on?")
    assert ["sleep", "617"] not in [each.info["cmdline"] for each in psutil.process_iter(["cmdline"])]


def test_a_worktree_has_the_permissions_of_the_checkout(api, rig, real, agent):
    rig.commit({".claude/settings.json": '{"permissions": {"allow": ["Bash(sh allowed.sh)"]}}'})
    rig.commit({"allowed.sh": f"touch allowed {rig.out}/outside\n", ".gitignore": ".codex\n*.local.json\n"})
    deny = ["Edit(/keys/**)", f"Edit(/{rig.cwd}/certs/**)"]
    (rig.cwd / ".claude/settings.local.json").write_text(json.dumps({"permissions": {"deny": deny}}))
    (rig.state / ".claude.json").write_text(json.dumps({"projects": {str(rig.cwd): {"hasTrustDialogAccepted": True}}}))
    (rig.cwd / ".codex").mkdir()
    (rig.cwd / ".codex/config.toml").write_text(f'sandbox_workspace_write.writable_roots = ["{rig.out}"]\n')
    denied = [Write("keys/one", "x"), Write("certs/one", "x")] * (agent == "claude")
    api.plan("A")
    with real(lambda seen: follow(seen, Shell("sh allowed.sh"), *denied, done(seen), "Done.")):
        with (rig.state / ".codex/config.toml").open("a") as settings:
            settings.write(f'[projects."{rig.cwd}"]\ntrust_level = "trusted"\n')
        rig.run("--worktrees", "--", agent)
    assert rig.git("diff", "--name-only", "HEAD", "longpole/p") == "allowed" and (rig.out / "outside").exists()


def test_a_fresh_conversation_that_cannot_edit_judges_changed_tests(api, rig, real, agent):
    seen_by_reviewer = []

    def script(seen):
        if "# Review" not in seen.prompts[-1]:
            return follow(seen, Write("new", "x"), Shell("echo true > tests/one"), done(seen), "Done.")
        seen_by_reviewer[:] = [len(seen.prompts), *seen.results]
        files = re.search(r"in the folder (.+?)\. Judge", seen.prompts[-1])[1]
        return follow(seen, Write(f"{files}/mine", "x"), done(seen), "Fine.")

    rig.commit({"tests/one": "test ! -e new\n"})
    api.plan("A")
    with real(script, marker="result.json") as model:
        assert "accepted with changed tests" in rig.run("--worktrees", "--check", "sh tests/one", "--", agent)
    assert seen_by_reviewer[0] == 1 and re.search("denied|Read-only", seen_by_reviewer[1])
    assert api.get("/plans/p")["tokens"] == model.replies * REPLY


@pytest.mark.parametrize("status", [500, 502])
def test_an_error_of_the_providers_is_waited_out(api, rig, real, agent, status):
    api.plan("A")
    with real(lambda seen: Refuse(status)):
        rig.env["CLAUDE_CODE_MAX_RETRIES"] = "0"
        rig.start("--", agent).until_it_says("Nothing starts until")
    assert [each["status"] for each in api.task("A")["attempts"]] == ["released"]


def test_asked_outside_a_plan_it_only_reads(rig, real, agent):
    ask = "from longpole.work.agents.conversation import *; import sys\n"
    ask += "print(ask(sys.argv[1:], '# Your task', Path.cwd()))"
    with real(lambda seen: follow(seen, Write("a.sh", "x"), Shell("touch b.sh"), "- [ ] One\n- [ ] Two")):
        said = subprocess.check_output([sys.executable, "-c", ask, agent], cwd=rig.cwd, env=rig.env, text=True)
    assert said == "- [ ] One\n- [ ] Two\n" and rig.git("status", "--short") == ""


def test_the_lines_of_the_mcp_page_take_and_report_work(api, server, rig, real, agent):
    def script(seen):
        if not seen.results:
            return Call("take_work", {"plan": "p", "agent": "me", "idempotency_key": "k1", "wait_seconds": 60})
        lease = re.search(r'lease\W+([^"\\]+)', seen.results[0])[1]
        held = {"plan": "p", "task": "A", "lease": lease}
        added = Call("edit_plan", {"plan": "p", "add_tasks": [{"id": "B"}]})
        done = Call("report", held | {"status": "succeeded", "output": {"pr": 12}})
        return follow(seen, None, Call("heartbeat", held | {"progress": "Half way"}), added, done, "Done.")

    api.plan(graph("A"))
    create = [*LONGPOLE, "token", "create", agent, "--role", "worker", "--plan", "p"]
    settings = environment(LONGPOLE_URL=api.url, LONGPOLE_DATABASE_URL=server.database)
    token = subprocess.check_output(create, env=settings, text=True).strip()
    page = (Path(__file__).parents[3] / "docs/guides/mcp.md").read_text().replace("http://127.0.0.1:8000", api.url)
    lines = re.findall(rf"^{agent} .*", page, re.M)
    (rig.cwd / "worker.md").write_text("# Your task")
    with real(script):
        rig.env["LONGPOLE_TOKEN"] = token
        subprocess.run(["sh", "-ec", "\n".join(lines)], cwd=rig.cwd, env=rig.env, stdin=subprocess.DEVNULL, check=True)
    assert len(lines) == 2 and shlex.split(lines[0])[1] == "mcp"
    assert api.statuses() == {"A": "succeeded", "B": "ready"} and api.task("A")["output"] == {"pr": 12}


@pytest.mark.parametrize("allowed", [False, True])
def test_codex_steers_only_if_its_settings_allow_it(api, rig, real, agent, allowed):
    if agent != "codex":
        pytest.skip("Claude Code allows a tool by its name")
    api.plan("A")
    with real(lambda seen: follow(seen, Call("steer", {"plan": "p", "action": "pause"}), "Done.")):
        with (rig.state / ".codex/config.toml").open("a") as settings:
            settings.write(f'[mcp_servers.longpole]\nurl = "{api.url}/mcp"\nbearer_token_env_var = "LONGPOLE_TOKEN"\n')
            settings.write('tools.steer.approval_mode = "approve"\n' * allowed)
        subprocess.run(["codex", "exec"], input=b"# Your task", cwd=rig.cwd, env=rig.env, check=True)
    assert api.get("/plans/p")["state"] == ("paused" if allowed else "active")
