import json

import pytest

from longpole.formats.write_back import write_schedule
from tests.formats.results import Result, encoded, issue, refusal, task, write_back

TABLE = "| ID | Task | Deps | Status |\n|-|-|-|-|\n"
ONE = '"tasks_extracted": [{"id": "A"}, {"id": "B"}]'


@pytest.mark.parametrize(
    ("before", "statuses", "after"),
    [
        (
            "\ufeff* [ ] T1: É  \r\n* [ ] T2: B\r\n",
            {"T2": "succeeded"},
            "\ufeff* [ ] T1: É  \r\n* [x] T2: B\r\n",
        ),
        (
            "## T1: A ##\n## T2: B\n",
            {"T1": "succeeded", "T2": "skipped"},
            "## T1: A (done) ##\n## T2: B (skipped)\n",
        ),
        ("## T1: A (in progress)\n", {"T1": "succeeded"}, "## T1: A (done)\n"),
        (
            "## T1: A\n- Status: Blocked (by Kim)\n",
            {"T1": "succeeded"},
            "## T1: A\n- Status: Done (by Kim)\n",
        ),
        (
            "## Phase 1\n- [ ] Go\n- **Status:** in_progress\n",
            {"phase-1": "succeeded", "phase-1.go": "succeeded"},
            "## Phase 1\n- [x] Go\n- **Status:** complete\n",
        ),
        (
            f"{TABLE}| a | A | - | ⏳ Pending |\n",
            {"a": "succeeded"},
            f"{TABLE}| a | A | - | ✅ Completed |\n",
        ),
        (f"{TABLE}| a | A | - |  |\n", {"a": "skipped"}, f"{TABLE}| a | A | - | skipped |\n"),
        ("- [ ] T001 [P] Go\n", {"T001": "succeeded", "T404": "succeeded"}, "- [x] T001 [P] Go\n"),
        (
            '{"tasks":[{"id":2,"subtasks":[{"id":2.10,"status" : "pending"},{"id":2.1}],"x":1.50}]}',
            {"2.10": "succeeded", "2.1": "skipped"},
            '{"tasks":[{"id":2,"subtasks":[{"id":2.10,"status" : "done"},'
            '{"id":2.1, "status": "cancelled"}],"x":1.50}]}',
        ),
        (
            f'{{"planning": {{{ONE}}}, "implementation": {{"completed": [\r\n  "A"\r\n]}}}}',
            {"B": "succeeded"},
            f'{{"planning": {{{ONE}}}, "implementation": {{"completed": [\r\n  "A",\r\n  "B"\r\n]}}}}',
        ),
        (
            f'{{"planning": {{{ONE}}}}}',
            {"A": "succeeded"},
            f'{{"planning": {{{ONE}}}, "implementation": {{"completed": ["A"]}}}}',
        ),
        (
            '{"extracted_tasks": [{"id": 1, "status": "pending"}]}',
            {"1": "succeeded"},
            '{"extracted_tasks": [{"id": 1, "status": "completed"}]}',
        ),
    ],
)
def test_only_the_statuses_change_and_only_once(before, statuses, after):
    written = write_back(before.encode(), statuses)
    assert written.data.decode() == after
    assert Result(written.data).having("status").items() >= {id: statuses[id] for id in written.marked}.items()
    again = write_back(written.data, statuses)
    assert (again.data, again.marked) == (written.data, [])


def test_a_checkbox_cannot_say_skipped_and_a_bare_phase_need_not_say_done():
    data = b"## Phase 1\n- [ ] T1: A\n"
    written = write_back(data, {"T1": "skipped", "phase-1": "succeeded"})
    assert (written.data, written.marked, written.unmarked) == (data, [], ["T1"])


def test_only_the_chosen_tag_is_written():
    data = encoded({"a": {"tasks": [task(1)]}, "b": {"tasks": [task(1)]}})
    written = write_back(data, {"1": "succeeded"}, tag="b").data
    assert [Result(written, tag=tag).having("status") for tag in "ab"] == [{}, {"1": "succeeded"}]


def test_beads_gets_commands_that_close_prerequisites_first():
    data = encoded([issue("e"), issue("e.1", ("blocks", "a")), issue("a"), issue("z", status="closed"), issue("-s")])
    written = write_back(data, dict.fromkeys(["e", "e.1", "a", "z"], "succeeded") | {"-s": "skipped"})
    assert written.data == data
    assert written.commands == [
        ["bd", "close", "a", "e.1", "e"],
        ["bd", "close", "--reason", "Skipped", "--", "-s"],
    ]


def test_the_schedule_replaces_the_old_one_and_nothing_else():
    around = f'{{"x": 1.50, "planning": {{{ONE}}}, "scheduling": {{%s, "by": "me"}}}}'
    old = around % '"status": "pending", "batches": []'
    new = around % '"status": "complete", "batches": [["A"], ["B"]]'
    assert write_schedule(old.encode(), [["A"], ["B"]]).decode() == new


def test_the_schedule_is_added_where_each_spelling_keeps_it():
    first = write_schedule(f'{{"planning": {{{ONE}}}}}'.encode(), [["A"]])
    second = write_schedule(b'{"extracted_tasks": [{"id": "A"}]}', [["A"]])
    assert json.loads(first)["scheduling"] == {"status": "complete", "batches": [["A"]]}
    assert json.loads(second)["scheduled_batches"] == [["A"]]


@pytest.mark.parametrize("end", [b"\r", b"\r\n"])
@pytest.mark.parametrize(
    "text",
    [
        b"# Yard\n- [ ] T1: Dig\n  Deeply.\n\n## T2: Sow\nStatus: open\n",
        b"---\ntodos:\n  - id: T1\n    content: Dig\n  - id: T2\n    status: pending\n---\nText\n",
        b'{"tasks": [\n  {\n    "id": "T1"\n  }\n]}\n',
        b'id,title,status\nT1,"Dig\ndeeply",\nT2,Sow,open\n',
    ],
)
def test_any_line_end_is_read_alike_and_kept(text, end):
    done, saved = {"T1": "succeeded", "T2": "succeeded"}, text.replace(b"\n", end)
    assert Result(saved).reading == Result(text).reading
    assert write_back(saved, done).data == write_back(text, done).data.replace(b"\n", end) != saved
    assert "line 2: the file has git's conflict" in refusal(end.join([b"", b"<<<<<<< a", b"=======", b">>>>>>> b"]))
