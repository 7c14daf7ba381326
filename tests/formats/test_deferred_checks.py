import pytest

from tests.formats.results import Result, task


def deferred(source):
    return " ".join(id for id, fields in Result(source).having("metadata").items() if fields.get("defer_check"))


def story(n):
    return (
        f"## Phase {n}: User Story {n}\n### Tests for User Story {n}\n- [ ] T0{n}1 [P] Contract test\n"
        f"### Implementation\n- [ ] T0{n}2 Model\n- [ ] T0{n}3 Service\n"
    )


POLISH = "## Phase 9: Polish\n- [ ] T091 Docs\n"


@pytest.mark.parametrize(
    ("source", "ids"),
    [
        (story(1) + story(2) + POLISH, "T011 T012 T021 T022"),
        (
            story(1) + story(2) + POLISH + "## Dependencies\nStories can run in parallel\n",
            "T011 T012 T013 T021 T022 T023",
        ),
        (story(1).replace("[ ] T011", "[x] T011"), "T012"),
        ("## Phase 1: Story\n- [ ] T001 Model\n### Tests for it\n- [ ] T002 Test it\n" + POLISH, ""),
        (
            "## Phase 1: Tests First (TDD)\n- [ ] T001 API\n## Phase 2: Core\n- [ ] T002 Model\n"
            "## Phase 3: Integration\n- [ ] T003 Wire\n" + POLISH,
            "T001 T002",
        ),
        (
            "- [ ] 1. Write the bug's test\n  - It MUST FAIL\n- [ ] 2. Write other tests\n"
            "- [ ] 3. Fix\n  - [ ] 3.1 Patch\n  - [ ] 3.2 Tidy\n- [ ] 4. Checkpoint\n",
            "1 2 3.1",
        ),
        ("### Task 1: Add tests\n**Step 1**\nExpected: FAIL\n### Task 2: Code\n### Task 3: Docs\n", "task-1"),
        ("### Task 1: Add tests\n**Step 1**\nExpected: FAIL\nExpected: PASS\n### Task 2: Code\n", ""),
        ("## 1. A\n- [ ] 1.1 RED: it accepts a name\n- [ ] 1.2 GREEN: add it\n", "1.1"),
        ("## Phase 1: Failover tests\n- [ ] T001 Add a replica\n## Phase 2: Core\n- [ ] T002 Model\n", ""),
        ("- [ ] T001 Fix the failing tests\n- [ ] T002 Paint it RED\n- [ ] T003 Docs\n", ""),
    ],
)
def test_whatever_can_run_while_tests_are_meant_to_fail_is_marked(source, ids):
    assert deferred(source) == ids


@pytest.mark.parametrize(
    ("first", "ids"),
    [("Create project structure", "T001 T002 T003"), ("Add the mail library", ""), ("Create the Project model", "")],
)
def test_a_new_project_is_marked_up_to_its_first_test(first, ids):
    phases = f"## Phase 1: Setup\n- [ ] T001 {first}\n- [ ] T002 Lint\n## Phase 2: Base\n- [ ] T003 Models\n"
    assert deferred(phases + "- [ ] T004 Write unit tests\n- [ ] T005 Docs\n") == ids


def test_a_task_master_project_is_new_only_until_a_task_with_a_test_strategy():
    second = task(2, 1, testStrategy="Run it", subtasks=[task(1), task(2, title="Add unit tests")])
    assert deferred({"tasks": [task(1, title="Set up the project"), second]}) == "1"


def test_the_marks_add_no_edge_in_any_format():
    source = {"tasks": [task(1, title="Set up the project repository"), task(2, 1), task(3, 1)]}
    assert (deferred(source), Result(source).needs) == ("1", {"1": set(), "2": {"1"}, "3": {"1"}})


def test_import_never_writes_the_mark_that_lets_a_task_break_the_check():
    found = Result("## Phase 0: Setup\n- [ ] T001 Set up project structure\n" + story(1) + POLISH).having("metadata")
    assert {id: fields.get("defer_check") for id, fields in found.items()} == dict.fromkeys(
        ("T001", "T011", "T012"), "if_failing"
    )
