import pytest

from longpole.formats.assembly.cycles import is_acyclic
from tests.formats.results import Result

PARALLEL = "## Phase 1: Work\n" + "".join(f"- [ ] T00{n} [P] Part {n}\n" for n in range(1, 6))


def test_tasks_run_in_sequence_except_parallel_neighbours_of_a_section():
    result = Result("""
        # Tasks: Shop
        ## Phase 1: Setup
        - [x] T001 Start
        - [ ] T002 [P] Lint
        - [ ] T003 [P] [US1] Format
        ### More
        - [ ] T004 [P] Types
        - [ ] Not a task
        ## Phase 2: Build
        Make it.
        - [ ] T005 Build
    """)
    assert result.reading.format == "speckit"
    assert result.needs == {
        "phase-1": {"T001", "T002", "T003", "T004"},
        "T001": set(),
        "T002": {"T001"},
        "T003": {"T001"},
        "T004": {"T002", "T003"},
        "phase-2": {"phase-1", "T005"},
        "T005": {"phase-1"},
    }
    assert result.tasks["phase-2"]["description"] == "Make it."
    assert result.tasks["T003"]["metadata"] == {"parallel": True, "labels": ["US1"]}


def test_stated_dependencies_replace_the_order_within_a_phase_only():
    result = Result("""
        ## Phase 1: Setup
        - [ ] T001 Start
        ## Phase 2: Build
        - [ ] T002 One
        - [ ] T002-A One more
        - [ ] T003 Two
        - [ ] T004 Three (depends on T002)
        - [ ] T005 Four
        - [ ] T006 Five (depends on T002-T003)
    """)
    assert result.needs["T004"] == {"phase-1", "T002"}
    assert result.needs["T005"] == {"phase-1", "T003", "T004"}
    assert result.needs["T006"] == {"phase-1", "T002", "T002-A", "T003"}


def test_tasks_may_be_headings_with_fields():
    result = Result("""
        ### T001: Types
        **File**: `src/types.ts`
        ### T002 [P]: Scanner
        **File**: `src/scan.ts`
        Like `src/other.ts`.
        **Dependencies**: T001 (uses types, mostly), T044
    """)
    assert result.needs["T002"] == {"T001"}
    assert result.having("writes") == {"T001": ["src/types.ts"], "T002": ["src/scan.ts"]}
    assert result.noted("missing_dependency") == ["T002"]


def test_paths_become_writes_but_routes_links_and_choices_do_not():
    text = "Serve GET /api/users read/write in src/api.py, `web/app` and README.md per plan.md, Node.js"
    result = Result(f"- [ ] T001 {text} and https://example.com/a.html.")
    assert result.tasks["T001"]["writes"] == ["src/api.py", "web/app", "README.md"]


@pytest.mark.parametrize(
    ("sentence", "edges"),
    [
        ("Tests (T001-T002) before code (`T003`)", "31 32"),
        ("T001 blocks T002, T004", "21 41"),
        ("T001 (types) → blocks T002", "21"),
        ("T001 → T002/T003 → T004", "21 31 42 43"),
        ("T002 depends on T001 and blocks T003", "21 32"),
        ("T003 requires T001 through T002; T005 after T004", "31 32 54"),
        ("T004 can run in parallel with T003 but only after T001", "41"),
        ("T001 depends on T005", ""),
        ("T003 must not start until T001 is done", "31"),
        ("T002 依赖 T001", "21"),
        ("T002 does not depend on T001", ""),
        ("T001, T002 can run in parallel", ""),
    ],
)
def test_sentences_about_order_become_edges(sentence, edges):
    result = Result(f"{PARALLEL}\n## Dependencies\n  - {sentence}\n")
    found = {id[-1] + need[-1] for id, needs in result.needs.items() if id != "phase-1" for need in needs}
    assert found == set(edges.split())


def test_a_sentence_that_cannot_be_read_is_quoted():
    result = Result(f"{PARALLEL}\n## Dependencies\n- Models before services\n")
    assert "Models before services" in result.notes["prose_unread"]["message"]


def test_a_stated_dependency_on_a_later_task_overrules_only_the_order_that_it_contradicts():
    result = Result("- [ ] T001 Zero\n- [ ] T002 One (depends on T004)\n- [ ] T003 Two\n- [ ] T004 Three\n")
    assert is_acyclic(result.needs)
    assert result.needs["T002"] == {"T004"}
    assert "T001" in result.needs["T004"]


STORIES = """\
## Phase 1: Foundational
- [ ] T001 Base
## Phase 2: User Story 1 - Herbs
- [ ] T002 [US1] Herbs in herbs.py
## Phase 3: User Story 2 - Roses
- [ ] T003 [US2] Roses
## Phase 4: Trees
- [ ] T004 [US3] Trees
## Phase 5: Polish
- [ ] T005 Tidy
## Dependencies
""".replace("- [ ] T001", "- [x] T001")


@pytest.mark.parametrize(
    ("lines", "ready"),
    [
        ("", "2"),
        ("- **User Stories (Phase 2+)**: All depend on Foundational", "2"),
        ("- User stories can then proceed in parallel\n- Or in priority order: US1 → US2 → US3", "234"),
        ("- User stories can not run in parallel", "2"),
        ("- **User Story 2 (P2)**: Can start after Foundational - May integrate with US1 but is testable alone", "23"),
        ("- **User Story 2 (P2)**: Can start after Foundational - Builds on US1 but independently testable", "2"),
        ("- **US2 (Phase 3)**: Depends on Phase 1 — no dependency on US1 or US3", "23"),
        ("- **US2**: Can start after Phase 1\n  - Reads the output of US1", "2"),
        ("- **US2**: after Foundational (extends what T002 makes)", "2"),
        ("- **US3**: depende de Phase 1", "24"),
        ("- **US3**: Independent of US2", "2"),
        ("- **US2**: After Foundational, and not independent of US1", "2"),
        ("- **US3**: After Foundational and all other stories", "2"),
        ("- US1 and US2 can run in parallel", "23"),
        ("User Stories 1 and 2 can be built in parallel once the foundation is there.", "23"),
        ("- Stories can run in parallel\n- **US3**: Depends on US2", "23"),
    ],
)
def test_stories_run_side_by_side_as_far_as_the_file_says(lines, ready):
    result = Result(STORIES + lines)
    assert result.ready == {f"T00{n}" for n in ready}
    assert is_acyclic(result.needs)


def test_two_stories_that_need_the_same_one_do_not_wait_for_each_other_and_the_polish_waits_for_all():
    result = Result(STORIES + "- **US2**: Depends on US1\n- **US3**: Depends on US1\n")
    assert result.needs["T004"] == {"phase-1", "phase-2"}
    assert result.needs["T005"] >= {"phase-3", "phase-4"}


@pytest.mark.parametrize("title", ["Extend herbs.py", "Integrate with User Story 1"])
def test_a_task_of_an_independent_story_still_waits_for_what_it_builds_on(title):
    result = Result(STORIES.replace("[US2] Roses", title) + "- Stories can run in parallel\n")
    assert result.ready == {"T002", "T004"}


def test_a_huge_range_costs_only_the_tasks_that_exist():
    result = Result(f"{PARALLEL}- [ ] T006 Last (depends on T002-T99999999999)\n")
    assert result.needs["T006"] >= {"T002", "T005"}


def test_two_wide_parallel_groups_need_edges_linear_in_tasks():
    lines = [f"- [ ] T{n:03} [P] Part" for n in range(400)]
    result = Result("\n".join(["## Phase 1", *lines[:200], "### Next", *lines[200:]]))
    assert sum(map(len, result.needs.values())) <= 800


@pytest.mark.parametrize(
    "line", ["**T001** [P] Go", "**T001 [P] Go**", "[T001] [P] Go", "[P] T001: Go", "`T001` [p] Go"]
)
def test_an_id_and_its_tags_may_be_decorated(line):
    task = Result(f"- [ ] {line}\n").tasks["T001"]
    assert (task["title"], task["metadata"]) == ("Go", {"parallel": True})


@pytest.mark.parametrize("stories", ["User Story 1, 2", "User Stories 1 and 2", "US1/2", "US1 and all previous work"])
def test_a_story_waits_for_each_story_of_a_list(stories):
    phases = "".join(f"## Phase {n}: User Story {n}\n- [ ] T00{n} [US{n}] Dig\n" for n in (1, 2, 3))
    order = f"## Dependencies\n- **US2**: No dependencies\n- **US3**: After Foundational. Depends on {stories}\n"
    result = Result(phases + order)
    assert (result.ready, result.needs["T003"]) == ({"T001", "T002"}, {"phase-1", "phase-2"})
