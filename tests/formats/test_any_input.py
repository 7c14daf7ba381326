import csv
import io
import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from longpole.core.problems import Problem
from tests.formats.large_files import FILES
from tests.formats.results import Result, write_back

OPENINGS = ["", "# ", "## ", "### ", "- ", "- [ ] ", "- [x] ", "  - [ ] ", "> ", "    ", "| ", "1. [-] "]
WORDS = [
    "T1: ", "T2 ", "T001 ", "T002", "T001-T003", "[P] ", "Phase 1", "Phase 2: ", "Batch 1",
    "Task 1: ", "Step 1 ", "1.1 ", "a", " ", ", ", "(", ")", "(done)", " (pending)", "✅", "⏳ ",
    "[ ] ", "**", "`", "```", "---", "<!--", "(id: a)", "(id: a/b)", "(deps: ", "Depends on: ",
    "Dependencies", "**Status:** ", "(status: ", "cancelled", "Complexity: 11", " before ", " → ",
    " (depends on ", "None", "src/a.py", " | ", "\\", "&#0;", "\r", "\t", "\x85", "\u2028", "²", "İ",
    "ſ", "| ID | Task | Deps | Status |\n|-|-|-|-|\n| T1 | ", "#", "~~", "Blocks: ", "\n===",
    "1. ", "2.1 ", "(P) ", "* ", "Story 1.1: ", "Epic 1: ", "User Story 1", "US2: ", "```md", "test first",
]  # fmt: skip
KEYS = [
    "title",
    "name",
    "description",
    "status",
    "priority",
    "complexity",
    "dependencies",
    "subtasks",
    "group",
    "x",
]
lines = st.tuples(st.sampled_from(OPENINGS), st.lists(st.sampled_from(WORDS), max_size=5).map("".join))
markdown = st.lists(lines.map("".join), max_size=8).map("\n".join)
ids = st.sampled_from([1, 2, 3, "1", "1.1", 1.2, "a"])
statuses = st.sampled_from(["open", "done", "closed", "cancelled", "blocked", "tombstone", "pinned"])
values = st.recursive(
    ids | statuses | st.floats() | st.sampled_from([None, True, "", "\0", "\ud800", "..", 10**400]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["id", *KEYS]), inner, max_size=2),
    max_leaves=3,
)
types = st.sampled_from(["blocks", "parent-child", "waits-for", "related"])
links = st.fixed_dictionaries({"depends_on_id": ids, "type": types})


def rows(**fields):
    sound = st.fixed_dictionaries({"id": ids}, optional={"status": statuses, **fields})
    noise = st.dictionaries(st.sampled_from(KEYS), values, max_size=1)
    return st.lists(st.builds(dict.__or__, sound, noise), max_size=4, unique_by=lambda row: str(row["id"]))


tasks = rows(dependencies=st.lists(ids, max_size=2), subtasks=rows(dependencies=st.lists(ids, max_size=2)))
issues = rows(dependencies=st.lists(links, max_size=3), issue_type=st.sampled_from(["epic", "gate"]))
FILES_OF = {
    "markdown": markdown,
    "taskmaster": tasks.map(lambda found: json.dumps({"tasks": found})),
    "handoff": tasks.map(lambda found: json.dumps({"planning": {"tasks_extracted": found}})),
    "beads": issues.map(lambda found: "\n".join(map(json.dumps, found))),
}
FILES_OF |= dict.fromkeys(("speckit", "kiro", "superpowers", "bmad"), markdown)
own = rows(depends_on=st.lists(ids, max_size=2), status=st.sampled_from([None, "skipped"]))
linked = rows(dependencies=st.lists(ids, max_size=2), parent=ids, blocks=ids, passes=st.booleans())
styles = st.sampled_from([False, None, True])


def as_yaml(key, found):
    return st.builds(lambda found, flow: yaml.dump({key: found}, default_flow_style=flow), found, styles)


def as_csv(found):
    text = io.StringIO()
    writer = csv.DictWriter(text, ["id", "parent", "blocks", "passes", *KEYS], delimiter=";")
    writer.writeheader()
    writer.writerows({"title": "A"} | row for row in found)
    return text.getvalue().replace("\ud800", "")


FILES_OF |= {
    "longpole": as_yaml("tasks", own) | own.map(lambda found: json.dumps({"tasks": found})),
    "ralph": linked.map(lambda found: json.dumps({"userStories": found})),
    "cursor": as_yaml("todos", linked).map("---\n{}---\nText\n".format),
    "csv": linked.map(as_csv),
}


def check(data, format, status):
    try:
        result = Result(data, format)
    except Problem as problem:
        assert problem.code == "invalid_file"
        problem.detail.encode()
        return
    finished = dict.fromkeys(result.tasks, status)
    written = write_back(data, finished, format)
    after = Result(written.data, format)
    assert {id: after.tasks[id].get("status") for id in written.marked} == dict.fromkeys(written.marked, status)
    assert write_back(written.data, finished, format).data == written.data


@pytest.mark.parametrize("format", FILES_OF)
@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.data())
def test_any_file_is_refused_or_gives_a_valid_plan_that_can_be_marked(format, data):
    text = data.draw(FILES_OF[format])
    check(text.encode(), format, data.draw(st.sampled_from(["succeeded", "skipped"])))


@pytest.mark.parametrize("format", FILES)
def test_each_large_file_is_recognised_and_has_its_tasks(format):
    result = Result(FILES[format](120))
    assert result.reading.format == format
    assert len(result.tasks) - len(result.having("milestone")) == 120
