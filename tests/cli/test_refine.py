import json
import sys
from pathlib import Path

import pytest

from tests.cli.test_plan_from_goal import AGENT, prompts

PLAN = "".join(f"- [ ] T{n}: Part {n}\n" for n in range(1, 5))


def answer(**needs):
    return json.dumps({"tasks": [{"id": id, "depends_on": on, "writes": [f"{id}.py"]} for id, on in needs.items()]})


def refine(cli, *answers, options=("--yes",), code=0):
    return cli("refine", "shop", *options, "--", sys.executable, "-c", AGENT, *answers, code=code)


def needs(api):
    return {task["id"]: set(task["depends_on"]) for task in api.pages("/plans/shop/tasks", "tasks")}


@pytest.fixture
def file(cli):
    (file := Path("plan.md")).write_text(PLAN)
    assert "longpole refine shop -- claude" in cli("import", "plan.md").out
    return file


def test_a_refinement_is_shown_applied_kept_by_sync_and_undone(cli, api, file):
    chain, fork = needs(api), answer(T2=["T1"], T3=["T1"])
    shown = refine(cli, fork, options=(), code=1)
    assert "no longer waits for T2" in shown.out and "4 tasks  3 tasks" in shown.out and needs(api) == chain
    refine(cli, fork)
    assert needs(api) == {"T1": set(), "T2": {"T1"}, "T3": {"T1"}, "T4": {"T2", "T3"}}
    file.write_text(PLAN.replace("Part 2", "Part 2\n  More text.") + "- [ ] T5: Ship\n")
    cli("sync")
    assert (needs(api)["T3"], needs(api)["T5"], api.task("T3", "shop")["writes"]) == ({"T1"}, {"T4"}, ["T3.py"])
    api.post("/plans/import", api.get("/plans/shop/export"), id="copy")
    assert api.post("/plans/copy/refine", {"tasks": []})["changed"]
    cli("refine", "shop", "--undo")
    assert (needs(api), api.task("T3", "shop")["writes"]) == (chain | {"T5": {"T4"}}, [])


def test_an_unknown_id_and_a_cycle_go_back_to_the_agent(cli, api, file):
    refine(cli, answer(T2=["T9"]), answer(T2=["T4"]), answer(T2=[]))
    assert "'T9'" in prompts()[1] and "T2 -> T3" in prompts()[2]
    assert needs(api)["T3"] == {"T1", "T2"}
