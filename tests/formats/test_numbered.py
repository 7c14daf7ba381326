"""Kiro and OpenSpec."""

import json

import pytest

from longpole.formats.assembly.cycles import is_acyclic
from tests.formats.results import Result, write_back

FLAT = """\
# Implementation Plan
- [ ] 1. Beds
  - Dig and feed them
- [ ] 1.1 Dig
  - Retry after a frost (Requirements 1.2)
  - _Requirements: 1.2, 2_
- [ ] 1.2 Feed
- [ ]* 1.3 Measure
- [ ]* 1.4 Chart
- [ ] 2. Sow
"""


def waves(*names):
    graph = json.dumps({"waves": [{"tasks": each.split()} for each in names]})
    return f"## Task Dependency Graph\n```json\n{graph}\n```\n"


@pytest.mark.parametrize(
    "text",
    [
        FLAT,
        FLAT.replace("]* ", "]\\* "),
        FLAT.replace("]* ", "] \\* "),
        FLAT.replace("\n- [ ] 1.", "\n  - [ ] 1.")
        .replace("\n- [ ]*", "\n  - [ ]*")
        .replace("  - [ ] 1. ", "- [ ] 1. "),
    ],
)
def test_numbers_give_the_parents_and_nothing_required_waits_for_an_optional_task(text):
    result = Result(text)
    assert (result.reading.format, result.ready, result.having("milestone")) == ("kiro", {"1.1"}, {"1": True})
    assert result.needs["1"] == {"1.1", "1.2", "1.3", "1.4"}
    assert (result.needs["1.4"], result.needs["2"]) == ({"1.2", "1.3"}, {"1.1", "1.2"})
    assert result.having("priority") == {"1.3": -1, "1.4": -1}


@pytest.mark.parametrize("box", ["[ ]*", "[ ]"])
def test_a_parent_that_holds_the_work_and_numbers_only_its_tests_goes_first(box):
    plan = f"- [ ] 1. Build the picker\n  - Draw it\n- {box} 1.1 Write unit tests\n- [ ] 2. Ship\n"
    for text in (plan, plan + waves("1.1"), "- [x] 0. Plan\n" + plan + waves("0 1.1", "2")):
        result = Result(text)
        assert (result.ready, result.having("milestone"), result.having("group")) == ({"1"}, {}, {"1.1": "1"})
        assert is_acyclic(result.needs)


def test_a_parent_that_its_child_depends_on_is_work():
    assert Result("- [ ] 1. Deploy\n- [ ] 1.1 Automate it\n  - _Depends: 1_\n").ready == {"1"}


def test_parallel_neighbours_run_together_and_depends_adds_to_the_order():
    result = Result("""
        - [ ] 1. Base
        - [ ] 1.1 (P) Seeds
        - [ ] 1.2 Compost (P)
        - [ ] 1.3 (P) Tools
          - _Depends: 1.1_
        - [ ] 1.4 Sow
          - _Depends: 1.1_
    """)
    assert (result.ready, result.tasks["1.2"]["title"]) == ({"1.1", "1.2"}, "Compost")
    assert (result.needs["1.3"], result.needs["1.4"]) == ({"1.1"}, {"1.1", "1.2", "1.3"})


def test_waves_replace_the_order_and_a_checkpoint_follows_what_is_above_it():
    plan = "- [ ] 1. A\n  - [ ] 1.1 B\n  - [ ] 1.2 C\n- [ ] 2. Checkpoint\n- [ ] 3. D\n  - [ ] 3.1 E\n  - [ ] 3.2 F\n"
    result = Result(plan + waves("1.1 3.1", "1.2", "3.2 9.9"))
    assert result.ready == {"1.1", "3.1"}
    assert (result.needs["2"], result.needs["3.2"]) == ({"1.2"}, {"2"})
    assert "9.9" in result.notes["missing_dependency"]["message"]
    assert Result(plan + waves("1 3", "2")).ready == {"1.1", "3.1"}


def test_waves_that_cannot_be_read_are_noted_and_the_order_holds():
    result = Result(FLAT + '```json\n{"waves": [oops]}\n```\n')
    assert result.ready == {"1.1"} and result.noted("prose_unread") == ["line 12"]


def test_a_repeated_number_gets_a_suffix():
    assert list(Result("# Implementation Plan\n- [x] 1.1 Dig\n- [ ] 1.1 Dig\n").tasks) == ["1.1", "1.1~2"]


OPENSPEC = """\
## 1. Build
- [x] 1.1 Dig
- [ ] 1.2 Sow
  - [ ] Ten rows
## 2. Check
- [ ] Look at it
## 3. Notes
None.
## Success criteria
- [ ] It grows
"""


def test_openspec_groups_are_milestones_and_unnumbered_boxes_under_a_task_are_its_steps():
    result = Result(OPENSPEC)
    assert (result.reading.format, result.ready) == ("openspec", {"1.2"})
    assert list(result.tasks) == ["1", "1.1", "1.2", "2", "2.look-at-it"]
    assert result.noted("not_tasks") == ["line 10"]


def test_task_headings_in_an_openspec_change_are_done_when_their_boxes_are():
    result = Result(
        "### Task 1.1: Dig\n- [x] Beds\n### Task 1.2: Sow\n- [ ] Rows\n", name="openspec/changes/a/tasks.md"
    )
    assert (result.reading.format, result.ready) == ("openspec", {"task-1.2"})


def test_write_back_ticks_a_task_with_its_steps_and_keeps_the_optional_mark():
    ticked = OPENSPEC.replace("[ ] 1.2", "[x] 1.2").replace("[ ] Ten", "[x] Ten")
    assert write_back(OPENSPEC, {"1": "succeeded", "1.2": "succeeded"}).data.decode() == ticked
    assert write_back(FLAT, {"1.3": "succeeded"}).data.decode() == FLAT.replace("[ ]* 1.3", "[x]* 1.3")


def test_final_reviews_in_their_own_section_come_last():
    tasks = "".join(f"- [ ] {n}. Dig\n  - **Blocked By**: None\n" for n in (1, 2))
    result = Result(f"## TODOs\n{tasks}## Final wave\n- [ ] F1. Audit\n")
    assert (result.ready, result.needs["f1-audit"]) == ({"1", "2"}, {"1", "2"})


def test_a_list_and_a_section_for_each_of_its_tasks_are_one_plan():
    sections = "### 1. Pour\nLevel it.\n### 2. Door\nDepends on: 1\n### 3. Window\nDepends on: 1\n- [ ] Glaze\n"
    result = Result("- [ ] 1. Pour\n- [ ] 2. Door\n- [ ] 3. Window\n## Details\n" + sections)
    assert (result.needs, result.tasks["1"]["description"]) == ({"1": set(), "2": {"1"}, "3": {"1"}}, "Level it.")
