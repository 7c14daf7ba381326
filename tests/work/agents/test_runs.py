"""`longpole work -- claude` and `-- codex`, with stand-ins."""

import json
import shlex
import signal
import sys
from datetime import datetime
from pathlib import Path

import pytest

from tests.support.harness import eventually, graph
from tests.support.work_rig import PATIENCE, alive
from tests.support.work_rig import rig as rig

both = pytest.mark.parametrize("agent", ["claude", "codex"])
SECOND_TRY = {"retries": 1, "retry_delay_seconds": 0}


@pytest.fixture(autouse=True)
def stand_ins(rig):
    for name in ("claude", "codex"):
        start = shlex.join([sys.executable, "-S", str(Path(__file__).with_name("stand_in.py")), name])
        (rig.out / name).write_text(f'#!/bin/sh\nexec {start} "$@"\n')
        (rig.out / name).chmod(0o755)
    rig.env["PATH"] = f"{rig.out}:{rig.env['PATH']}"
    rig.env.pop("CODEX_HOME", None)
    rig.git("init", "-q")
    rig.git("commit", "-q", "--allow-empty", "-m", "Start")


def runs(rig):
    return [json.loads(line) for line in rig.lines("runs")]


def endings(api, task):
    return [attempt["status"] for attempt in api.task(task)["attempts"]]


@both
def test_a_retry_resumes_the_conversation_and_each_token_counts_once(api, rig, agent):
    api.plan(graph("A B:A C:B", B={"title": "work forget"}), defaults=SECOND_TRY, token_budget=8_000)
    check = "[ $LONGPOLE_ATTEMPT != 1 ] || [ ! -e $LONGPOLE_TASK_ID-1 ] || { echo 2 tests failed; false; }"
    printed = rig.run("-j", "2", "--no-wait", "--check", check, "--", agent, expect=1)
    assert api.statuses() == {"A": "succeeded", "B": "succeeded", "C": "ready"}
    a1, a2, b1, *_ = runs(rig)
    assert [run["resumed"] for run in runs(rig)] == [False, "A-1", False, "B-1", False]
    assert all(words in a1["prompt"] for words in ("unattended", check, "plan file", "result.json"))
    assert "2 tests failed" in a2["prompt"] and "could not be resumed" in printed
    assert api.task("A")["output"] == "Last words of A." and "Reading prompt" not in b1["prompt"]
    plan = api.get("/plans/p")
    assert (plan["tokens"], plan["cost"] or 0) == (8_000, 2 if agent == "claude" else 0)
    log = next(rig.state.rglob("A-1-*/log")).read_text()
    assert "pytest -q\n    3 passed\nLast words of A.\n" in log and '"type"' not in log


def test_a_limit_is_a_wait_that_keeps_the_work_and_the_last_error(api, rig):
    api.plan(graph("A B:A C:A", A={"title": "work limit work"}), defaults=SECOND_TRY)
    check = "[ ! -e A-1 ] || [ -e A-3 ] || { echo 2 tests failed; false; }"
    work = rig.start("--worktrees", "--check", check, "--", "claude")
    work.until_it_says("Nothing starts until")
    [reason] = api.get("/plans/p/tasks/A/explain")["reasons"]
    work.end()
    assert reason["code"] == "backing_off" and "hit your limit" in reason["message"]
    limited, again = runs(rig)[1:3]
    assert 3 <= datetime.fromisoformat(reason["until"]).timestamp() - limited["at"] <= again["at"] - limited["at"]
    assert endings(api, "A") == ["failed", "released", "succeeded"]
    assert again["resumed"] == "A-1" and "2 tests failed" in again["prompt"]
    assert rig.git("show", "longpole/p:A-2") == "limit"


def test_nothing_starts_during_a_limit_and_the_run_ends_if_the_plan_does(api, rig):
    api.plan(graph("A B", A={"title": "limit", "priority": 1}))
    work = rig.start("--", "codex")
    work.until_it_says("Nothing starts until")
    api.post("/plans/p/cancel")
    assert "was cancelled" in work.end(1)
    assert [run["task"] for run in runs(rig)] == ["A"]


@both
def test_a_lost_login_stops_the_run_tells_someone_and_spends_no_try(api, rig, agent):
    api.plan(graph("A B", A={"title": "login", "priority": 1}))
    printed = rig.run("--notify", 'cat >> "$OUT/told"', "--", agent, expect=1)
    said = "Not logged in" if agent == "claude" else "status 401"
    assert said in printed.partition("The run was stopped")[2] and said in rig.lines("told")[0]
    assert (endings(api, "A"), endings(api, "B")) == (["released"], [])


def test_a_question_waits_while_the_rest_goes_on_and_its_answer_reaches_the_same_conversation(api, rig):
    api.plan(graph("A B C", A={"title": "ask work"}, B={"title": "idle work"}))
    work = rig.start("-j", "2", "--notify", 'cat >> "$OUT/told"', "--", "claude")
    work.until_it_says("Waiting for a person")
    assert api.statuses()["C"] == "succeeded" and api.task("A")["question"] == "Which colour?"
    assert "Last words of B." in api.task("B")["question"] and "denied Bash: pytest -q" in api.task("B")["question"]
    eventually(lambda: "Which colour?" in "".join(rig.lines("told")), PATIENCE)
    for task in "AB":
        api.act(task, "answer", text="Use blue.")
    assert "longpole answer p A" in work.end()
    last = {run["task"]: run for run in runs(rig)}
    assert (last["A"]["resumed"], last["B"]["resumed"]) == ("A-1", "B-1")
    assert last["A"]["prompt"].index("You asked: Which colour?") < last["A"]["prompt"].index("answered: Use blue.")
    assert rig.git("show", "longpole/p:A-1") == "ask"


@both
def test_progress_and_tokens_go_with_heartbeats_and_a_stopped_attempt_is_paid_for(api, rig, agent):
    api.plan(graph("A", A={"title": "hang"}))
    work = rig.start("--lease", "3", "--", agent)
    eventually(lambda: (api.task("A")["progress"] or "").endswith(": pytest -q"), PATIENCE)
    eventually(lambda: api.get("/plans/p/explain")["tasks"][0]["tokens"] == 1_000, PATIENCE)
    work.process.send_signal(signal.SIGINT)
    work.end(130)
    plan = api.get("/plans/p")
    assert (plan["tokens"], plan["cost"] or 0) == (1_000, 0.25 if agent == "claude" else 0)


@both
def test_it_succeeds_only_by_saying_so_in_a_finished_turn_and_is_asked_once_more(api, rig, agent):
    api.plan([{"id": does, "title": does} for does in ("shy", "mute", "cut")])
    rig.run("--worktrees", "--no-wait", "--", agent, expect=1)
    assert api.statuses() == {"shy": "succeeded", "mute": "ready", "cut": "ready"}
    assert [run["resumed"] for run in runs(rig)] == [False, "shy-1", False, "mute-1", False, "cut-1"]
    assert api.task("mute")["question"].startswith("Last words of mute.") and not api.task("mute")["review"]
    assert api.task("shy")["attempts"][0]["tokens"] == 4_000 and endings(api, "shy") == ["succeeded"]


def test_what_it_leaves_running_outside_its_group_ends_with_the_attempt(api, rig):
    api.plan(graph("A", A={"title": "daemon"}))
    rig.run("--", "claude")
    assert not any(map(alive, rig.hanging()))


@both
def test_a_fresh_conversation_judges_changed_tests_and_what_it_does_not_accept_waits(api, rig, agent):
    rig.commit({"tests/one": "! ls *-1\n"})
    api.plan([{"id": "wrong", "title": "retest", "priority": 1}, {"id": "right", "title": "retest"}])
    printed = rig.run("--worktrees", "--no-wait", "--check", "sh tests/one", "--", agent, expect=1)
    assert api.statuses() == {"right": "succeeded", "wrong": "ready"} and "right was accepted with changed" in printed
    assert api.task("wrong")["review"] and "It hides a fault." in api.task("wrong")["question"]
    assert not any(run["resumed"] for run in runs(rig)) and api.get("/plans/p")["tokens"] == 6_000
