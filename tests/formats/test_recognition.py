"""A file is read as what it is, or refused by name. Longpole's own format is here, since it borders on the others."""

import pytest

from longpole.core.problems import Problem
from longpole.formats.reading import read
from tests.formats.results import Result, encoded, refusal, task, write_back

OWN = """\
# Step 1: a comment
title: Garden
defaults: {retries: 1}
tasks:
  - id: 1.10
    title: 2026-01-01
    needs_approval: yes
    writes: &beds [beds/]
  - {id: b, depends_on: [1.10], writes: *beds}
  - id: c
    status:
"""


def test_longpoles_fields_may_be_written_in_yaml():
    result = Result(OWN)
    assert (result.reading.format, result.reading.settings) == ("longpole", {"defaults": {"retries": 1}})
    assert result.reading.tasks[:2] == [
        {"id": "1.10", "title": "2026-01-01", "needs_approval": True, "writes": ["beds/"]},
        {"id": "b", "depends_on": ["1.10"], "writes": ["beds/"]},
    ]
    written = write_back(OWN, {"1.10": "succeeded", "b": "succeeded", "c": "skipped"}).data.decode()
    expected = OWN.replace("status:", "status: skipped").replace("{id: b", "{status: succeeded, id: b")
    assert written == expected.replace("id: 1.10", "id: 1.10\n    status: succeeded")
    assert list(Result(OWN, only="b").tasks) == ["1.10", "b"]


@pytest.mark.parametrize(
    ("root", "format"),
    [
        ({"tasks": [{"id": "A", "title": "Drop it", "needs_approval": True}]}, "longpole"),
        ({"tasks": [{"id": 1, "title": "Plain"}]}, "longpole"),
        ({"tasks": [{"id": 1, "status": "pending"}]}, "taskmaster"),
        ({"tasks": [task(1, assignee="kim", metadata={})]}, "taskmaster"),
    ],
)
def test_json_is_task_masters_only_if_it_has_a_field_of_theirs(root, format):
    assert Result(root).reading.format == format


@pytest.mark.parametrize(
    "root",
    [
        {"tasks": [task(1, needs_approval=True)]},
        {"tasks": [{"id": 1, "status": "pending", "writes": ["a"]}]},
        {"state": "draft", "tasks": [task(1)]},
        {"shop": {"tasks": [task(1, subtasks=[task(1, uses={"db": 1})])]}},
    ],
)
def test_json_with_the_fields_of_both_is_refused_until_its_format_is_named(root):
    assert "either reading would lose one" in refusal(root)
    assert Result(root, "taskmaster").tasks


def test_a_file_that_was_imported_as_task_masters_stays_so_while_it_is_ambiguous():
    assert Result({"tasks": [{"id": 1}]}, usual_tag="master").reading.format == "taskmaster"


@pytest.mark.parametrize(
    ("text", "name", "words"),
    [
        ('{"tasks": [{"id": "A", "need_approval": true}]}', "", "Did you mean 'needs_approval'"),
        ("tasks:\n  - id: a\n    depends_on: [z]\n", "", "$.tasks[0].depends_on"),
        ("tasks:\n  - id: a\n    needs_approval: true\n    needs_approval: false\n", "", "line 4"),
        ("tasks:\n  - id: a\n    title: a: b\n", "", "line 3"),
        ("name: x\nstages:\n  # Stage 1: Dig\n  - name: y\n    body: |\n      - [ ] Box\n", "", "YAML of another"),
        ("# Phase 1: Dig\nname: x\n", "plan.yml", "YAML of another"),
        ('<tasks>\n<task type="auto">\n</task>\n</tasks>\n- [ ] Verify\n', "PLAN.md", "GSD"),
        ("# Step 1: Dig\n[garden]\nbeds = 2\n", "", "TOML"),
        ("#!/bin/sh\n# Step 1: Dig\n", "", "a script"),
        ("# Step 1: Dig\n", "garden.py", "a .py file"),
        ("PK", "tasks.xlsx", "Save it as CSV"),
        ("// Tasks\n- [ ] Dig\n", "tasks.json", "not valid JSON"),
    ],
)
def test_a_file_of_another_kind_is_refused_as_that(text, name, words):
    assert words in refusal(text, name=name)


@pytest.mark.parametrize(
    "text",
    [
        "## T1: A\n- status: done\n- files:\n  - a: b\n",
        "Title: A\n\n- [ ] Dig\n  note:\n    a: b\n",
        "---\nid: p\ntitle: A\n---\n- [ ] Dig\n",
    ],
)
def test_markdown_that_is_also_valid_yaml_stays_markdown(text):
    assert Result(text).reading.format == "markdown"


@pytest.mark.parametrize(
    "text",
    [
        "tasks: " + "[" * 100 + "]" * 100,
        "tasks: &a [*a]",
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30)),
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(2000)),
    ],
    ids=["deep", "endless", "multiplied", "deep by aliases"],
)
def test_yaml_that_would_exhaust_the_service_is_too_large(text):
    with pytest.raises(Problem) as caught:
        read(encoded(text), "longpole")
    assert caught.value.code == "too_large"
