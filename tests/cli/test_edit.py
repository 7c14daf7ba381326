import json
import re
import shlex
import sys
import tempfile
from pathlib import Path

import pytest

from longpole.cli.commands import edit
from tests.support.harness import LONGPOLE, graph


@pytest.fixture
def editor(tmp_path, monkeypatch):
    """Sets $EDITOR to one that replaces text in the file, after running a command."""
    monkeypatch.delenv("VISUAL", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def editor(*pairs, first="true"):
        script = f"""
import pathlib, sys
file = pathlib.Path(sys.argv[1])
for old, new in {pairs!r}:
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))
"""
        monkeypatch.setenv("EDITOR", f"{first} && {shlex.join([sys.executable, '-c', script])}")

    return editor


def test_options_change_only_their_fields(cli, api):
    api.plan(graph("A B", B={"title": "Old", "priority": 2, "assignee": "ann"}))
    said = cli("edit", "p", "B", "--depends-on", "A", "--retries", "2", "--clear", "assignee", "--metadata", '{"a":1}')
    assert "B is blocked" in said.out
    task = api.task("B")
    assert [task[name] for name in ("title", "priority", "assignee", "retries")] == ["Old", 2, None, 2]
    assert task["metadata"] == {"a": 1}
    assert "Name a TASK" in cli("edit", "p", "--retries", "1", code=2).err
    assert "Leave TASK out" in cli("edit", "p", "B", "--max-running", "1", code=2).err


@pytest.mark.parametrize("command", ["add", "edit"])
@pytest.mark.parametrize("seconds", ["nan", "inf"])
def test_an_estimate_is_a_finite_number(run, command, seconds):
    assert "--estimate-seconds" in run(command, "p", "A", f"--estimate-seconds={seconds}", code=2).err


def test_with_no_terminal_no_editor_is_guessed(run, monkeypatch):
    for name in ("VISUAL", "EDITOR"):
        monkeypatch.delenv(name, raising=False)
    assert "as options" in run("edit", "p", "A", code=2).err


def test_the_editor_changes_what_was_edited_and_keeps_every_prerequisite(cli, api, editor, tmp_path):
    many = [f"T{number}" for number in range(25)]
    fields = {"description": "Do it.\n+++\n", "priority": 2}
    api.plan(graph(f"{' '.join(many)} new last:{','.join(many)}", last=fields), defaults={"retries": 1})
    editor(("Do it.", "Do it well."), ('["T0",', '["new",'), ("priority = 2\n", ""), ('# kind = ""', 'kind = "1.10"'))
    cli("edit", "p", "last")
    api.patch("/plans/p", {"defaults": {"retries": 3}})
    task = api.task("last")
    assert [task[name] for name in ("description", "priority", "kind", "retries")] == [
        "Do it well.\n+++\n", 0, "1.10", 3,
    ]  # fmt: skip
    waits_for = {edge["depends_on"] for edge in api.get("/plans/p/edges", task="last")["edges"]}
    assert waits_for == {"new", *many[1:]}
    editor()
    assert cli("edit", "p", "last").out == "Nothing was changed.\n"
    assert not list(tmp_path.glob("longpole-*"))


@pytest.mark.parametrize(
    ("edit", "first", "said"),
    [
        (("priority = 0", "priority = high"), "true", "line 11"),
        (("priority", "urgency"), "true", "'urgency' is not a field"),
        (("depends_on = []", 'depends_on = ["Z"]'), "true", "'Z'"),
        (("Old", "New"), shlex.join([*LONGPOLE, "edit", "p", "A", "--title", "Theirs"]), "Someone else changed title"),
    ],
    ids=["syntax", "field", "refused", "clash"],
)
def test_an_edit_that_cannot_be_applied_is_kept(cli, api, editor, edit, first, said):
    api.plan(graph("A", A={"title": "Old", "description": "Short"}))
    editor(edit, ("Short", "An hour of writing"), first=first)
    error = cli("edit", "p", "A", code=1).err
    assert said in error and api.task("A")["description"] == "Short"
    assert "An hour of writing" in Path(re.search(r"Your text is in (.*)", error)[1]).read_text()


@pytest.mark.parametrize("text", ["", "\n", "+++", 'a "b" \\ # c\x7f\x1b\n+++\n😀\u2028', "one\r\ntwo"])
def test_any_text_comes_back_from_the_file_as_it_was(cli, api, text):
    cli("pool", "a.b", "1")
    api.plan(graph("A", A={"title": text, "description": text, "uses": {"a.b": 1}, "estimate_seconds": 1e-7}))
    task = api.task("A")
    fields = edit.from_text(edit.as_text(task))
    assert json.dumps(fields) == json.dumps({name: task[name] for name in fields})
