"""Ralph, Cursor, Backlog.md, Claude Code and CSV."""

import json

import pytest

from longpole.formats import write_back as writer
from tests.formats.results import Result, encoded, refusal, write_back


def story(id, priority, passes=False, **fields):
    return {"id": id, "title": id, "priority": priority, "passes": passes, **fields}


def test_ralph_goes_by_priority_unless_most_stories_state_dependencies():
    prd = {"userStories": [story("c", 3), story("a", 1, True), story("b", 2, acceptanceCriteria=["Ten rows"])]}
    result = Result(prd)
    assert (result.reading.format, result.ready, result.needs["c"]) == ("ralph", {"b"}, {"b"})
    assert result.tasks["b"]["description"] == "## Acceptance criteria\n\n- Ten rows"
    assert json.loads(write_back(prd, {"b": "succeeded"}).data)["userStories"][2]["passes"] is True
    assert Result(
        {"tasks": [story("a", 1, True), story("b", 2, dependsOn=["a"]), story("c", 3, dependsOn=["a"])]}
    ).ready == {"b", "c"}


def test_ralph_may_be_a_bare_list_without_ids():
    rows = [{"description": "Dig", "steps": ["Look"], "passes": False}, {"description": "Sow", "passes": False}]
    assert Result(json.dumps(rows)).needs == {"dig": set(), "sow": {"dig"}}


CURSOR = """\
---
name: Garden
todos:
  - id: dig
    content: "Dig: é😀"
    status: completed
  - id: sow  # soon
    content: Sow
  - id: water
    content: Water
    status: 'pending'
---
## Step 1: Dig
"""


@pytest.mark.parametrize("text", [CURSOR, "\ufeff" + CURSOR.replace("\n", "\r\n")])
def test_cursor_todos_are_the_tasks_and_take_the_progress(text):
    result = Result(text.encode())
    assert (result.reading.format, result.ready, result.reading.description) == ("cursor", {"sow"}, "## Step 1: Dig")
    newline = "\r\n" if "\r" in text else "\n"
    expected = text.replace("pending", "cancelled").replace("soon", f"soon{newline}    status: completed")
    assert write_back(text.encode(), {"sow": "succeeded", "water": "skipped"}).data.decode() == expected


def backlog(id, status="To Do", more=""):
    return f"---\nid: {id}\ntitle: Task {id}\nstatus: {status}\n{more}---\n\n## Description\nDo.\n- [ ] #1 It works\n"


def test_a_backlog_folder_is_one_plan_whatever_its_prefix_was():
    files = {
        "1.md": backlog("BACK-001", more="assignee: @kim\n"),
        "1.1.md": backlog("BACK-001.01", more="parent_task_id: task-1\n"),
        "2.md": backlog("BACK-002", "In Progress", "dependencies:\n  - task-1\n  - task-9\n"),
        "readme.md": "# Tasks\n- [ ] Example\n",
    }
    result = Result({"files": files})
    assert result.needs == {"BACK-001": {"BACK-001.01"}, "BACK-001.01": set(), "BACK-002": {"BACK-001"}}
    assert (result.noted("missing_dependency"), result.noted("not_task_file")) == (["BACK-002"], ["readme.md"])
    assert result.tasks["BACK-001"]["metadata"] == {"assignee": "@kim"}
    written = writer.write_back(encoded({"files": files}), {"BACK-001": "succeeded", "BACK-002": "skipped"})
    assert (written.files, written.unmarked) == (
        {"1.md": files["1.md"].replace("To Do", "Done").encode()},
        ["BACK-002"],
    )
    assert list(Result(backlog("task-7")).tasks) == ["task-7"]
    assert "2.md, line 5" in refusal({"files": files | {"2.md": backlog("task-2", more="a: b: c\n")}})


def test_claude_code_tasks_are_linked_from_both_ends():
    rows = [{"blocks": ["2"]}, {}, {"blockedBy": ["2"]}]
    files = {
        f"{n}.json": json.dumps({"id": str(n), "subject": "Go", "status": "pending"} | row)
        for n, row in enumerate(rows, 1)
    }
    assert Result({"files": files}).needs == {"1": set(), "2": {"1"}, "3": {"2"}}
    assert Result(files["3.json"]).reading.format == "claude"
    assert b'"completed"' in writer.write_back(encoded({"files": files}), {"1": "succeeded"}).files["1.json"]


JIRA = """\
Summary,Issue key,Issue id,Issue Type,Status,Resolution,Parent,Labels,Labels,Inward issue link (Blocks),Inward issue link (Blocks),Description
Beds,G-1,101,Epic,To Do,,,,,,,
"Dig, deep",G-2,102,Story,To Do,,101,a,b,,,"Steps:
- [ ] One"
Feed,G-3,103,Story,Done,Won't Do,101,,,,,
Sow,G-4,104,Story,To Do,,,,,G-2,G-5,
Water,G-5,105,Story,To Do
"""  # noqa: E501


@pytest.mark.parametrize(
    "text",
    [
        JIRA,
        JIRA.replace(",", ";").replace("Dig;", "Dig,"),
        JIRA.replace(",", "\t").replace("Dig\t", "Dig,"),
        "\ufeffGarden tasks,,\r\n\r\n" + JIRA.replace("\n", "\r\n") + ",,,\r\nExported on Monday\r\n",
    ],
)
def test_a_jira_export_reads_the_same_however_it_was_saved(text):
    result = Result(text.encode())
    assert (result.reading.format, result.ready, result.needs["G-4"]) == ("csv", {"G-2", "G-5"}, {"G-2", "G-5"})
    assert (result.having("status"), result.having("group")) == ({"G-3": "skipped"}, {"G-2": "G-1", "G-3": "G-1"})
    assert (result.tasks["G-2"]["title"], result.tasks["G-2"]["metadata"]["Labels"]) == ("Dig, deep", ["a", "b"])
    written = write_back(text.encode(), {"G-2": "succeeded"}).data.decode()
    assert written == "Done".join(text.replace("To Do", "\0", 1).split("To Do", 1)).replace("\0", "To Do")


def test_a_linear_export_and_a_hand_made_sheet_need_no_mapping():
    linear = 'ID,Title,Status,Priority,Completed,Blocked by\nE-1,A,Todo,Urgent,,\nE-2,B,Duplicate,No priority,,\nE-3,C,Backlog,,,"E-1, E-2"\n'  # noqa: E501
    assert (Result(linear).ready, Result(linear).having("status")) == ({"E-1"}, {"E-2": "skipped"})
    sheet = "Task;Done?;Depends on\nDig;x;-\nSow\x20seeds;;dig\nWater;no;Sow seeds\n"
    assert Result(sheet).needs == {"dig": set(), "sow-seeds": {"dig"}, "water": {"sow-seeds"}}
    assert Result(write_back(sheet, {"sow-seeds": "succeeded"}).data).ready == {"water"}


def test_numbers_may_be_spelled_as_a_spreadsheet_spells_them():
    result = Result("ID;Task;Complexity;Depends on\r1;Dig;2,5;\r2;Sow;3.0E+00;1.0\r")
    assert (result.having("complexity"), result.needs["2"]) == ({"1": 2.5, "2": 3}, {"1"})


def test_a_sheet_for_jira_names_its_epics():
    sheet = "Issue Type,Summary,Epic Name,Epic Link\nEpic,Make beds,Beds,\nStory,Dig,,Beds\nStory,Rest,,\n"
    assert Result(sheet).having("group") == {"dig": "make-beds"}


def test_rows_without_dependencies_are_all_ready_and_a_note_says_so():
    result = Result("Summary,Priority\nDig,High\nSow,Low\n")
    assert result.ready == {"dig", "sow"} and result.noted("no_order")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a,b\n1,2\n", "no column"),
        ("Title,Status\nDig, deep,Done\n", "line 2"),
        ('Title,Status\nA,\n"B,\nC,\n', "line 3"),
    ],
)
def test_a_csv_that_would_be_misread_is_refused(text, words):
    assert words in refusal(text, name="tasks.csv")


def test_an_epic_column_names_a_parent_or_is_kept():
    result = Result("Type,Title,Epic\nEpic,Beds,Beds\nTask,Dig,Beds\nTask,Sow,Seeds\n", "csv")
    assert (result.having("group"), result.tasks["sow"]["metadata"]["parent"]) == ({"dig": "beds"}, "Seeds")


def test_a_story_that_names_a_missing_one_keeps_its_place():
    stories = [{"id": "A", "passes": False}, {"id": "B", "passes": False, "dependsOn": ["the database"]}]
    assert Result({"userStories": stories}).ready == {"A"}
