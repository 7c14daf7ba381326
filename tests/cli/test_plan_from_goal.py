"""`longpole plan` and `longpole skill`."""

import json
import sys
from pathlib import Path

import pytest

from longpole.formats.reading import read

# Gives its next answer at each call, and keeps the prompts.
AGENT = """
import json, pathlib, sys
log = pathlib.Path("../prompts.json")
prompts = [*json.loads(log.read_text()), sys.stdin.read()] if log.exists() else [sys.stdin.read()]
log.write_text(json.dumps(prompts))
print(sys.argv[min(len(prompts), len(sys.argv) - 1)])
"""


def answer(**changes):
    usual = {"title": "Part", "description": "Do: it.\nWell.", "acceptance": ["It works"], "complexity": 3}
    tasks = [
        usual | {"id": id, "writes": [f"{id}.py"], "depends_on": needs}
        for id, needs in (("a", []), ("b", ["a"]), ("c", ["a"]))
    ]
    tasks[0] |= changes
    return f"Here it is:\n```json\n{json.dumps({'title': 'Uploads', 'tasks': tasks})}\n```\nEnjoy {{it}}."


def plan(cli, *answers, code=0):
    return cli("plan", "Add uploads", "--", sys.executable, "-c", AGENT, *answers, code=code)


def prompts():
    return json.loads(Path("../prompts.json").read_text())


def test_a_goal_becomes_a_file_and_a_draft_that_follows_its_edits(cli, api):
    said = plan(cli, answer()).out
    assert "up to 2 can run at once" in said and "longpole freeze add-uploads" in said
    view, task = api.get("/plans/add-uploads"), api.task("a", "add-uploads")
    assert (view["state"], view["workspace"], view["defaults"]) == ("draft", "shop", {"retries": 2})
    assert (task["writes"], task["complexity"]) == (["a.py"], 3) and "criteria:\n- It works" in task["description"]
    file = Path("add-uploads.plan.yaml")
    file.write_text(file.read_text().replace("complexity: 3", "complexity: 5", 1))
    cli("sync")
    assert api.task("a", "add-uploads")["complexity"] == 5
    assert "exists" in plan(cli, answer(), code=1).err and len(prompts()) == 1


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        (answer(depends_on=["b"]), "a -> b"),
        (answer(depends_on=["z"]), "no task has the id 'z'"),
        (answer(acceptance=[]), "tasks[0].acceptance"),
        (answer(writes=["/etc"]), "from the top of the repository"),
        (answer().replace("3,", "3", 1), "not valid JSON"),
    ],
    ids=["cycle", "unknown id", "no criteria", "outside", "broken"],
)
def test_an_error_is_handed_back_for_another_try(cli, wrong, words):
    plan(cli, wrong, answer())
    assert words in prompts()[1].partition("was refused")[2] and wrong in prompts()[1]


def test_nothing_is_kept_if_the_agent_never_gives_a_plan(cli, api):
    assert "no valid plan" in plan(cli, "I cannot.", code=1).err
    assert (len(prompts()), api.get("/plans")["total"], list(Path().glob("*.yaml"))) == (3, 0, [])


def test_the_skill_is_installed_for_both_agents_and_an_edited_copy_is_kept(run, monkeypatch):
    monkeypatch.delenv("CLAUDE_CONFIG_DIR", raising=False)
    run("skill", "install")
    claude, codex = (Path.home() / folder / "skills/longpole/SKILL.md" for folder in (".claude", ".agents"))
    assert claude.read_text() == codex.read_text() == run("skill", "show").out
    assert len(read(claude.read_text().split("```")[1].removeprefix("yaml").encode()).tasks) == 2
    codex.write_text("Mine")
    assert "--force" in run("skill", "install", code=1).err and codex.read_text() == "Mine"
    run("skill", "install", "--project")
    assert Path(".claude/skills/longpole/SKILL.md").exists()


def test_the_agent_hears_of_all_its_wrong_fields_at_once(cli):
    plan(cli, answer(acceptance=[], complexity=11), answer())
    assert "tasks[0].acceptance" in prompts()[1] and "tasks[0].complexity" in prompts()[1]
