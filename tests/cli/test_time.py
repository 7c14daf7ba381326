import json
import shlex

import pytest

from tests.support.harness import graph


def test_a_report_opens_with_one_sentence_and_fits_a_screen(cli, api, clock):
    tasks = [{"id": n, "depends_on": [n - 1] * bool(n), "kind": "code", "complexity": n + 1} for n in range(9)]
    api.plan(tasks, defaults={"estimate_seconds": 300, "needs_approval": True, "retries": 1})
    for n in range(9):
        clock.advance(1200)
        api.act(n, "approve")
        for status in ("failed", "succeeded"):
            clock.advance(20)
            [job] = api.take(agent="ann")
            clock.advance(600)
            api.report(job, status, tokens=500, cost=0.5)
    lines = cli("report", "p").out.splitlines()
    assert lines[0].startswith("6 h 06: 1 h 30 running, 3 h 00 waiting for approval of 0, 1, 2 and 6 more")
    assert lines[1:3] == [
        "18 attempts: 3 h 00 of work, 9,000 tokens, $9.00; 1.0 at once, at most 1.",
        "9 failed: 50% of the work, 50% of the tokens, 50% of the cost.",
    ]
    assert len(lines) <= 24 and lines[-1].endswith("5 min (took 2.0x)")
    assert json.loads(cli("report", "p", "--json").out) == api.get("/plans/p/report")


def test_a_revocation_by_hand_names_what_else_it_frees(cli, api):
    api.plan("backup signoff:backup lint:signoff drop:lint")
    assert "drop no longer waits for lint, nor for backup and signoff" in cli("edge", "revoke", "p", "drop", "lint").out


def test_the_commands_of_the_advice_work(cli, api):
    api.plan("a b:a c:b d:c", max_running=4, defaults={"estimate_seconds": 600})
    lines = [line.strip() for line in cli("advise", "p").out.splitlines()]
    first = next(n for n, line in enumerate(lines) if "Let c stop waiting for b" in line)
    for line in lines[first + 1 : first + 4]:
        cli(*shlex.split(line)[1:])
    assert [sorted(api.task(name)["depends_on"]) for name in "bcd"] == [["a"], ["a"], ["b", "c"]]
    cli(*shlex.split(next(line for line in lines if line.startswith("longpole add")))[1:])
    assert [api.task(name)["estimate_seconds"] for name in api.statuses()] == [600] * 4 + [300]


@pytest.mark.parametrize(
    "tasks", [[{"id": "a", "estimate_seconds": 6000}], [{"id": name, "writes": ["src"]} for name in "abc"]]
)
def test_the_commands_of_a_step_do_all_that_its_changes_would(cli, api, tasks):
    api.plan(tasks, defaults={"estimate_seconds": 600})
    supposed = api.post("/plans/p/forecast", api.get("/plans/p/advice")["advice"][0]["changes"])
    for line in cli("advise", "p").out.partition("\n2. ")[0].splitlines():
        if line.startswith("     longpole"):
            cli(*shlex.split(line)[1:])
    assert api.get("/plans/p/forecast")["p50_seconds"] == supposed["p50_seconds"]


def test_both_halves_of_a_gated_task_need_approval(cli, api):
    api.plan([{"id": "a", "estimate_seconds": 600, "needs_approval": True}])
    [add] = [line for line in cli("advise", "p").out.splitlines() if "longpole add" in line]
    cli(*shlex.split(add)[1:])
    assert [api.task(name)["needs_approval"] for name in api.statuses()] == [True, True]


def test_a_forecast_takes_changes_and_pool_sizes_and_marks_the_workers(cli, api, clock, tmp_path):
    api.put("/pools/gpu", {"capacity": 1})
    api.plan(graph("a b:a c:b"), defaults={"estimate_seconds": 600, "uses": {"gpu": 1}})
    api.take(slots=2)
    assert "(now)" in cli("forecast", "p").out
    changes = {"revoke_edges": [{"task": "c", "depends_on": "b"}]}
    (file := tmp_path / "changes.json").write_text(json.dumps(changes), "utf-8-sig")
    printed = cli("forecast", "p", "--changes", str(file), "--pool", "gpu=2", "--json").out
    assert json.loads(printed) == api.post("/plans/p/forecast", changes | {"pools": {"gpu": 2}})
    assert "gpu=2" in cli("forecast", "p", "--pool", "gpu", code=2).err
    file.write_text("{")
    assert "is not JSON" in cli("forecast", "p", "--changes", str(file), code=1).err
