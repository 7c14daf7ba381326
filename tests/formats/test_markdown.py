from random import Random

import pytest

from longpole.formats.assembly.cycles import postorder
from tests.formats.results import Result, refusal, write_back

HEADINGS = """\
# Shop

Sell things.

## T1: Schema (done)
- Complexity: 2
- Depends on: None

## T2: Catalogue
- Depends on: T1

List the products.
- [ ] It pages

```
## T9: An example
```

## T3: Basket
- Complexity: 7
- Depends on: T1, T2
"""
PHASES = """\
# Plan
### Phase 1: Storage
- [x] Pick a database
- [ ] Write the schema
- **Status:** in_progress

### Phase 2: Manual
**Dependencies**: None
- [ ] Write it

### Phase 3: Release
- [ ] Tag it
**Status:** pending

## Wishes
- [ ] Be fast
"""


def test_headings_give_ids_titles_text_and_edges():
    result = Result(HEADINGS)
    assert (result.reading.title, result.reading.description) == ("Shop", "Sell things.")
    assert result.needs == {"T1": set(), "T2": {"T1"}, "T3": {"T1", "T2"}}
    assert result.having("title") == {"T1": "Schema", "T2": "Catalogue", "T3": "Basket"}
    assert (result.having("status"), result.having("complexity")) == ({"T1": "succeeded"}, {"T1": 2, "T3": 7})
    assert result.tasks["T2"]["description"].startswith("List the products.\n- [ ] It pages")


@pytest.mark.parametrize("source", [HEADINGS, PHASES], ids=["headings", "phases"])
@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "  \n"),
        lambda text: text.replace("\n- ", "\n* "),
        lambda text: text.replace("\n- ", "\n1. "),
        lambda text: text.replace("Depends on:", "**DEPENDS ON**：").replace("[x]", "[X]"),
        lambda text: text.replace("Depends on: T1, T2", "依赖：t1，t2"),
        lambda text: "Our plan\n\n" + text,
        lambda text: "---\nauthor: kim\n---\n" + text,
        str.upper,
    ],
)
def test_spelling_changes_nothing(source, change):
    plain, changed = Result(source), Result(change(source))
    assert (changed.needs, changed.having("status")) == (plain.needs, plain.having("status"))


def test_checkboxes_carry_their_fields_in_brackets():
    result = Result("""
        - [x] Schema (id: schema)
        - [ ] Settings (id: config)
        - [ ] Add the (first) model (id: user-model, deps: schema, config, complexity: 5)
    """)
    assert result.needs == {"schema": set(), "config": set(), "user-model": {"schema", "config"}}
    assert result.tasks["user-model"]["title"] == "Add the (first) model"
    assert result.having("complexity") == {"user-model": 5}


def test_each_batch_waits_for_the_one_before_unless_a_task_states_its_dependencies():
    result = Result("""
        ## Batch 1
        - [ ] T1: One
        - [ ] T2: Two
        ## Batch 2
        - [ ] T3: Three
        - [ ] T4: Four (deps: T1)
    """)
    assert [result.needs[id] for id in ("T2", "T3", "T4")] == [set(), {"batch-1"}, {"T1"}]
    assert result.needs["batch-1"] == {"T1", "T2"}


def test_phases_and_their_checkboxes_run_in_order():
    result = Result(PHASES)
    assert result.needs["phase-1.write-the-schema"] == {"phase-1.pick-a-database"}
    assert result.needs["phase-2.write-it"] == set()
    assert result.needs["phase-3.tag-it"] == {"phase-1", "phase-2"}
    assert not result.having("needs_approval")
    assert result.noted("not_tasks") == ["line 16"]


def test_made_ids_survive_a_tick_and_an_insertion():
    edited = PHASES.replace("- [ ] Write the", "- [ ] Draw it\n- [x] Write the")
    assert Result(edited).tasks.keys() - Result(PHASES).tasks.keys() == {"phase-1.draw-it"}


def test_only_takes_a_phase_by_its_name():
    assert list(Result(PHASES, only="Phase 2").tasks) == ["phase-2", "phase-2.write-it"]


def test_a_phase_without_checkboxes_is_itself_the_work():
    result = Result("## 阶段 1：调研\n- 阅读\n- **状态：** 已完成\n## 阶段二：实现\n- 编码\n")
    assert result.needs == {"phase-1": set(), "phase-2": {"phase-1"}}
    assert (result.having("status"), result.having("milestone")) == ({"phase-1": "succeeded"}, {})


def test_a_table_gives_a_task_a_row():
    result = Result(r"""
        | ID | Task | Complexity | Dependencies | Status |
        |----|------|---|---|---|
        | a | Read \| think | 4.2 | - | ✅ Completed |
        | b | Try | 3 | - | 🔄 Running |
        | c | Sum up | 5 | a, b | ⏳ Pending |

        | Time | Event |
        |---|---|
        | 08:00 | Begun |
    """)
    assert result.needs == {"a": set(), "b": set(), "c": {"a", "b"}}
    assert result.tasks["a"]["title"] == "Read | think"
    assert (result.having("status"), result.having("needs_approval")) == ({"a": "succeeded"}, {"b": True})


def test_an_overview_row_and_a_heading_are_one_task():
    table = "| ID | Task | Deps |\n|-|-|-|\n| T1 | A | - |\n| T2 | B | T1 |\n\n"
    result = Result(table + "## T1: A\n## T2: B\nDo it well.\n")
    assert (result.needs["T2"], result.having("description")) == ({"T1"}, {"T2": "Do it well."})


def test_dependencies_may_be_a_list_a_range_a_title_or_reversed():
    result = Result("""
        ## Task 1: Schema
        **Blocks:** Task 2
        ## Task 2: Models
        ## Task 3: Views
        **Dependencies:**
        - Schema
        - Task 2 (the models)
        ## Task 4: Release
        **Status:** pending | **Depends on:** Tasks 1-3
    """)
    assert result.needs["task-2"] == {"task-1"}
    assert result.needs["task-3"] == {"task-1", "task-2"}
    assert result.needs["task-4"] == {"task-1", "task-2", "task-3"}


def test_unreadable_dependencies_are_quoted_and_read_cautiously():
    result = Result("## T1: A\n- Depends on: None\n## T2: B\n- Depends on: the design review\n")
    assert result.needs["T2"] == {"T1"}
    assert 'line 4: "the design review"' in result.notes["prose_unread"]["message"]


@pytest.mark.parametrize("value", ["T7", "schmea", "T1-T99999999", "T1 and T7 (the API)"])
def test_an_unknown_id_is_refused_with_its_line(value):
    assert "At line 3: no task has the id" in refusal(f"## T1: A\n## T2: B\n- Depends on: {value}\n")


def test_a_repeated_id_is_refused_with_both_lines():
    assert "At line 2: the id 'T1' is also at line 1" in refusal("## T1: A\n## T1: B\n")


GUIDE = "### Task 1: Guide\n```markdown\n%s```\nLink it.\n### Task 2: Labels\n```sh\nmake\n```\n### Task 3: Plant\n"


@pytest.mark.parametrize(
    "inner",
    [
        "```sh\nmake\n```\nWater daily.\n",
        "```sh\nmake\n```\n## Step 1: Dig\n- [ ] Example\n```sh\nmake\n```\n",
        "1. Run\n   ```sh\n   make\n   ```\n",
        "```\ntree\n```\n```py\nx\n```\n",
        "```sh\nnever closed\n",
    ],
)
def test_a_fence_inside_a_fence_of_its_length_hides_and_invents_no_task(inner):
    result = Result(GUIDE % inner)
    assert result.needs == {"task-1": set(), "task-2": {"task-1"}, "task-3": {"task-2"}}
    assert result.tasks["task-1"]["description"].endswith("Link it.")


def test_a_task_heading_that_stays_in_code_is_noted():
    assert Result("## Task 1: A\n````\n## Task 7: B\n````\n").noted("not_tasks") == ["line 3"]


@pytest.mark.parametrize("line", ["- [ ] T{}: Dig{}", "## T{}: Dig{}", "- [ ] {}. Dig{}", "- [ ] T00{} Dig{}"])
def test_stating_a_dependency_frees_no_other_task(line):
    """A task that states nothing waits for all above it, and one that does keeps its edges."""
    for rng in map(Random, range(10)):
        stated, ids = {}, list(Result("\n".join(line.format(n, "") for n in range(1, 7))).tasks)
        for more in rng.sample(range(1, 6), 5):
            stated[more] = rng.choice(ids[:more])
            fields = {n: f" (deps: {id})" for n, id in stated.items()}
            needs = Result("\n".join(line.format(n + 1, fields.get(n, "")) for n in range(6))).needs
            for n, id in enumerate(ids):
                assert needs[id] == {stated[n]} if n in stated else set(postorder(needs, [id])) == set(ids[: n + 1])


def test_a_line_in_the_explicit_style_waits_for_nothing_and_a_bare_one_for_all_above():
    result = Result("- [ ] Dig\n- [ ] Order seeds (id: seeds)\n- [ ] Release\n")
    assert (result.ready, result.needs["release"]) == ({"dig", "seeds"}, {"dig", "seeds"})


def test_a_table_with_no_column_of_dependencies_keeps_its_order():
    assert Result("| ID | Task | Status |\n|-|-|-|\n| a | A | todo |\n| b | B | todo |\n").ready == {"a"}


@pytest.mark.parametrize(
    "text",
    [
        "## T1: Copy\n## T2: Drop\n## Order\nNever run T2 before T1",
        "## T1: Copy\n## T2: Drop\n## Order\nT1 must not run before T2",
        "## T1: Copy\n## T2: Drop\n## Order\n- T2 → T1 done",
        "## T1: Copy\n## T2: Drop\nNever run this before T1.",
        "## T1: Copy\nDo not start until T2 is in.\n## T2: Drop",
        "## T1: Copy (after T2)\n## T2: Drop",
        "## T1: Drop\n## T2: Copy\n\nNever run T1 before T2.",
        "## T1: Drop\n## T2: Copy\n\nT1 must wait for T2.",
    ],
)
def test_a_sentence_against_the_files_order_is_quoted_and_changes_nothing(text):
    result = Result(text)
    assert result.needs == {"T1": set(), "T2": {"T1"}} and result.reading.doubts
    assert "T" in result.notes["order_contradicted"]["message"].partition('"')[2]


@pytest.mark.parametrize(("first", "second"), [("A", "B"), ("`db`", "`api`")])
def test_a_sentence_may_name_tasks_by_letters_or_quoted_words(first, second):
    tasks = "".join(f"## {id}: Work\nComplexity: 2\n" for id in (first, second))
    assert Result(f"{tasks}## Order\n{second} must come before {first}.\n").reading.doubts


def test_a_statement_may_name_a_later_task_and_a_sentence_may_repeat_it():
    result = Result("## T1: Tidy (depends on T2)\n## T2: Rewrite\n## Order\nT2 → T1\n")
    assert (result.ready, result.reading.doubts) == ({"T2"}, [])


@pytest.mark.parametrize(
    "task",
    [
        "## T2: Ship\n- Needs approval: yes",
        "## T2: Ship\nneeds_approval: true",
        "## T2: Ship\n**Priority:** high | **Requires approval:** the release manager",
        "## T2: Ship\n### Notes\n- Approval: required",
        "- [ ] T2: Ship (needs approval)",
        "- [ ] T2: Ship - requires human approval",
        "- [ ] T2: Ship\n  - Needs approval",
        "## T2: Ship\n| Field | Value |\n|-|-|\n| Needs approval | yes |",
        "id,title,needs_approval\nT2,Ship,yes\n",
        "---\ntodos:\n  - {id: T2, content: Ship, needs_approval: true}\n---\n",
        '{"userStories": [{"id": "T2", "title": "Ship", "passes": false, "needsApproval": true}]}',
        "- [ ] T2: Ship, needs_approval: true",
        "- [ ] T2: Ship\nNeeds approval: yes",
        "- [ ] T2: STOP. Wait for the user to ship it",
        "## Phase 2: Release\nNeeds approval: yes\n### T2: Ship",
        "| ID | Task | Status | Needs approval |\n|-|-|-|-|\n| T2 | Ship | todo | yes |",
    ],
)
def test_a_gate_is_read_however_it_is_spelled(task):
    assert Result(task).tasks["T2"]["needs_approval"]
    assert not Result("## T1: Stop the timer\n- Needs approval: no\n").having("needs_approval")
    assert not Result("## T1: Refunds\nA large refund needs approval.\n").having("needs_approval")


def test_every_field_can_be_given_and_one_that_is_not_read_is_noted():
    result = Result("""
        ## A: Schema
        - Writes: db, `docs/schema.md`
        - Files: the model in src/model.py
        - Reads: [config/]
        - Uses: gpu=2, db
        - Capabilities: sql
        - Assignee: kim
        - Kind: code
        - Retries: 3
        - Estimate: 15 min
        - lease_seconds: 90
        - Retry delay: 5 s
        - Metadata: {"team": "data"}
        ## B: Pages
        - Uses: React and some hooks
        - Sign-off: Kim
        - Retries: -1
    """)
    assert result.tasks["A"] | {"description": ""} == {
        "id": "A",
        "title": "Schema",
        "description": "",
        "depends_on": [],
        "metadata": {"team": "data"},
        "writes": ["db", "docs/schema.md", "src/model.py"],
        "reads": ["config/"],
        "uses": {"gpu": 2, "db": 1},
        "requires": ["sql"],
        "assignee": "kim",
        "kind": "code",
        "retries": 3,
        "estimate_seconds": 900,
        "lease_seconds": 90,
        "retry_delay_seconds": 5,
    }
    assert sorted(result.noted("field_unread")) == ["line 16", "line 17", "line 18"]


def test_lettered_options_in_a_tasks_text_are_no_tasks():
    assert list(Result("## T1: Choose\n### A: Redis\n### B: Files\n## C: Build\n").tasks) == ["T1", "C"]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_wrapped_title_is_whole(end):
    text = "- [ ] T001 [P] Carve\n  With care.\n- [ ] T002 [P] Fit it, once dry. Depends on\n  T001.\n"
    result = Result(text.replace("\n", end))
    assert result.having("title") == {"T001": "Carve", "T002": "Fit it, once dry. Depends on T001."}
    assert result.needs["T002"] == {"T001"}


def test_a_no_break_space_leaves_a_box_empty():
    assert not Result(text := "- [\xa0] Dig\n").having("needs_approval")
    assert write_back(text, {"dig": "succeeded"}).data == b"- [x] Dig\n"


def test_conflict_markers_are_refused_outside_code():
    conflict = "<<<<<<< HEAD\n- [ ] Oil\n=======\n- [ ] Tile\n>>>>>>> other\n"
    assert "At line 2: the file has git's conflict markers" in refusal(f"- [ ] Sand\n{conflict}")
    assert list(Result(f"- [ ] Sand\n```\n{conflict}```\n").tasks) == ["sand"]


def test_an_overview_that_numbers_its_rows_or_its_phases_adds_no_task():
    rows = "| # | Task | Depends on |\n|-|-|-|\n| 1 | A | - |\n| 2 | B | 1 |\n\n## Task 1: A\n## Task 2: B\n"
    assert Result(rows).needs == {"task-1": set(), "task-2": {"task-1"}}
    phases = Result("## Summary\n### Phase 1: Dig\nSoon.\n## Phase 1: Dig\n- [ ] Go\n")
    assert list(phases.tasks) == ["phase-1", "phase-1.go"]


def test_a_table_of_tickets_is_the_plan_only_if_there_is_no_other():
    table = "| Ticket | Description |\n|-|-|\n| [GD-1](http://x) | Dig |\n\n"
    assert Result(table).having("title") == {"GD-1": "Dig"}
    assert list(Result(table + "- [ ] Sow\n").tasks) == ["sow"]


def test_acceptance_criteria_are_not_tasks():
    assert list(Result("## Work\n- [ ] Dig\n## Acceptance Criteria\n- [ ] Two beds\n").tasks) == ["dig"]


def test_an_older_cursor_plan_has_its_to_dos_as_tasks():
    assert list(Result("<!-- 1f 2e -->\n# Garden\n## Step 1: Dig\n### To-dos\n- [ ] Dig it\n").tasks) == ["dig-it"]


def test_cancel_is_a_skip():
    assert Result("## T1: A\nStatus: cancel\n## T2: Pay - cancel\n").having("status") == {"T1": "skipped"}


def test_comments_hide_tasks_and_html_tags_do_not():
    assert list(Result("<!--\n- [ ] Old\n-->\n<details>\n## T1: New\n</details>\n").tasks) == ["T1"]


def test_checkboxes_after_an_unclosed_fence_are_noted():
    assert Result("- [ ] One\n```\n- [ ] Two\n").noted("not_tasks") == ["line 3"]


def test_nested_checkboxes_are_children():
    result = Result("- [ ] Ship\n  - [ ] Build\n  - [-] Test\n- [ ] Rest\n")
    assert result.needs["ship"] == {"ship.build", "ship.test"}
    assert (result.needs["rest"], result.having("needs_approval")) == ({"ship"}, {"ship.test": True})


def test_lists_too_deep_to_parse_are_refused():
    assert "nest too deeply" in refusal("".join(f"{'  ' * n}- [ ] a\n" for n in range(200)))


def test_a_file_of_examples_has_no_tasks():
    assert "no tasks" in refusal("# Notes\n```\n- [ ] Example\n```\n")


def test_dependencies_may_have_a_heading_of_their_own_or_run_over_lines():
    result = Result("""
        ## Overview
        - Dependencies: Redis
        ## T1: A
        ## T2: B
        ### Dependencies
        - T1
        ## T3: C
        Depends on: T1,
        T2
    """)
    assert result.needs == {"T1": set(), "T2": {"T1"}, "T3": {"T1", "T2"}}


def test_dependencies_under_a_subheading_hold_its_tasks():
    result = Result("## Phase 1\n## Phase 2\nDeps: None\n### Work\n- [ ] T1: A\n\n**Depends on**: Phase 1\n")
    assert result.needs["T1"] == {"phase-1"}


def test_words_in_a_title_are_not_taken_for_a_status_or_a_phase():
    result = Result("## Phase 1 - Review\n- [ ] Stage a release\n- [x] Phase 1 tests pass\n")
    assert list(result.having("title").values()) == ["Phase 1 - Review", "Stage a release", "Phase 1 tests pass"]
    assert not result.having("needs_approval")
    assert "status" not in result.tasks["phase-1"]


def test_a_heading_is_done_if_it_says_so_and_held_if_only_its_steps_do():
    result = Result("## T1: A ✅ (2 hours)\n## T2: B\n- [x] Step\n## T3: C\n- [x] One\n- [ ] Two\n")
    assert (result.having("status"), result.having("needs_approval")) == ({"T1": "succeeded"}, {"T2": True})


def test_a_heading_with_a_word_for_an_id_needs_no_fields_beside_one_that_has_them():
    result = Result("## docs: Manual\n## api: Routes\n- Depends on: docs\n## Note: be brief\n")
    assert result.needs == {"docs": set(), "api": {"docs"}}


def test_criteria_are_text_at_any_depth_and_leave_their_phase_as_the_work():
    phase = (
        "## Phase {0}: Dig\nUse a spade.\n### Success Criteria:\n#### Automated:\n- [ ] Builds\n- [ ] AC-{0}: Runs\n"
    )
    result = Result(phase.format(1) + phase.format(2) + "## Outcomes\n### Phase 2 Success:\n- [ ] Beds are dug\n")
    assert (result.needs, result.having("milestone")) == ({"phase-1": set(), "phase-2": {"phase-1"}}, {})
    assert "Builds" in result.tasks["phase-1"]["description"]


def test_a_phase_keeps_its_text_when_its_checklist_comes_later():
    result = Result("## Phase 1: Dig\nUse a spade.\n## Progress\n### Phase 1 checklist\n- [ ] North bed\n")
    assert (result.ready, result.tasks["phase-1"]["description"]) == ({"phase-1.north-bed"}, "Use a spade.")


def test_a_list_of_milestones_beside_phases_is_no_work():
    result = Result("## Milestones\n- [ ] Milestone 1: Beds\n## Phase 1: Dig\n- [ ] Task 1.1: North\n")
    assert (list(result.tasks), result.noted("not_tasks")) == (["phase-1", "task-1.1"], ["line 2"])


def test_a_unit_owns_the_unindented_text_below_its_checkbox():
    unit = "- [ ] **Unit {}: Bed**\n\n**Goal:** Dig it\n\n**Dependencies:** {}\n\n"
    result = Result(unit.format(1, "None") + unit.format(2, "None") + unit.format(3, "Units 1 and 2"))
    assert (result.ready, result.needs["task-3"]) == ({"task-1", "task-2"}, {"task-1", "task-2"})
    assert result.tasks["task-2"]["description"] == "**Goal:** Dig it"


@pytest.mark.parametrize("word", ["Tarefa", "Tarea", "Tâche", "Aufgabe", "Задача", "タスク"])
def test_a_task_heading_in_another_language_keeps_its_steps(word):
    assert list(Result(f"## {word} 1: A\n- [ ] Commit\n## {word} 2: B\n- [ ] Commit\n").tasks) == ["task-1", "task-2"]


@pytest.mark.parametrize(
    ("value", "needs"),
    [
        ("Tasks 1.1-1.3", "1.1 1.2 1.3"),
        ("Task 1.2 through Task 2.1", "1.2 1.3 2.1"),
        ("all", "1.1 1.2 1.3 2.1"),
        ("Redis", "1.1 1.2 1.3 2.1"),
    ],
)
def test_a_dotted_range_is_whole_and_a_plain_word_means_all_above(value, needs):
    free = "".join(f"## Task {n}: Dig\nDepends on: None\n" for n in ("1.1", "1.2", "1.3", "2.1"))
    assert Result(f"{free}## Task 3.1: Sow\nDepends on: {value}\n").needs["task-3.1"] == {
        f"task-{n}" for n in needs.split()
    }


def test_a_whole_group_is_named_with_an_x():
    result = Result("## 1. A\n- [ ] 1.1 Dig\n  Depends on: 2.x\n## 2. B\n- [ ] 2.1 Sow\n")
    assert result.ready == {"2.1"}


@pytest.mark.parametrize(
    ("text", "held"),
    [
        ("- [ ] 1.2 ~~Sow~~ (no seeds yet)", True),
        ("- [ ] 1.2 [DEFERRED] Sow", True),
        ("- [ ] 1.2 (Stage 2, deferred) Sow", True),
        ("- [ ] 1.2 Sow — **DEFERRED to spring**", True),
        ("## Out of scope\n- [ ] 1.2 Sow", True),
        ("## 2. Later (post-MVP)\n- [ ] 1.2 Sow", True),
        ("## Deferred loading\n- [ ] 1.2 Add deferred imports", False),
        ("- [ ] 1.2 Add the states (pending, skipped)", False),
        ("- [x] 1.2 ~~Sow~~", False),
    ],
)
def test_work_that_is_set_aside_needs_approval(text, held):
    waiting = Result(f"## 1. Beds\n- [ ] 1.1 Dig\n{text}\n").having("needs_approval")
    assert ("1.1" in waiting, "1.2" in waiting) == (False, held)


def test_a_table_of_tasks_with_a_completed_column_is_a_plan():
    result = Result("| Task | Description | Completed |\n|-|-|-|\n| TASK-1 | Dig | ✅ |\n| TASK-2 | Sow | |\n")
    assert (result.ready, result.tasks["TASK-2"]["title"]) == ({"TASK-2"}, "Sow")


def test_a_letter_may_stand_inside_a_dotted_number():
    assert list(Result("## Task 3B.1: Dig\n## Task 3B.2: Sow\n").tasks) == ["task-3b.1", "task-3b.2"]


def test_the_bare_numbers_after_a_phase_are_phases():
    phase = "## Phase {0}\nDepends on: {1}\n- [ ] Task {2}: Dig\n"
    result = Result(phase.format(1, "None", 2) + phase.format(2, "None", 1) + phase.format(3, "Phases 1, 2", 3))
    assert result.needs["task-3"] == {"phase-1", "phase-2"}


def test_a_task_or_a_phase_may_be_about_criteria():
    result = Result("## Phase 1: Acceptance criteria\n### 1.1 Success criteria editor\nDepends on: None\n")
    assert list(result.tasks) == ["phase-1", "1.1"]


@pytest.mark.parametrize(
    ("text", "done"),
    [
        (": [x] Dig", True),
        (": [ ] Dig", False),
        (": Read cells[x] twice", False),
        (": Dig — DONE (commit 4d669bf)", True),
        (": Dig\nStatus: [x] Complete", True),
        (": Dig\nStatus: [ ] Complete", False),
        (": Dig\nStatus: [x] Not started", False),
        (": Dig\nStatus: [ ]", False),
    ],
)
def test_a_box_in_a_heading_or_a_status_is_read_and_ticked(text, done):
    result = Result(source := f"## Task 1{text}\n")
    assert (result.ready, result.having("needs_approval")) == (set() if done else {"task-1"}, {})
    marked = write_back(source, {"task-1": "succeeded"}).data
    assert b"[ ]" not in marked
    assert (Result(marked).ready, Result(marked).having("title")) == (set(), result.having("title"))


@pytest.mark.parametrize(("last", "ids"), [("", ["step-1~2"]), ("- [ ] Peas\n", ["step-1~2", "step-1~2.peas"])])
def test_steps_that_are_numbered_afresh_stay_in_their_phase(last, ids):
    result = Result(f"## Phase 1\n### Step 1: Dig\n## Phase 2\n### Step 1: Sow\n{last}")
    assert (list(result.tasks), result.ready) == (["phase-1", "step-1", "phase-2", *ids], {"step-1"})


def test_no_break_spaces_hide_no_heading_label_or_gate_and_stay_in_code():
    plan = "## T1: Dig\n## T2: Sow\nDepends on: None\nNeeds approval : yes\n```\nsow it\n```\n"
    pasted = Result(plan.replace(" ", "\xa0"))
    assert pasted.needs == {"T1": set(), "T2": set()} and pasted.having("needs_approval") == {"T2": True}
    assert "sow\xa0it" in pasted.tasks["T2"]["description"]


def test_a_dependency_that_is_left_open_frees_no_task():
    assert Result("## T1: Dig\n## T2: Sow\nDepends on: TBD\n").ready == {"T1"}
    assert "line 3: no task has the id '?'" in refusal("## T1: Dig\n## T2: Sow\nDepends on: ?\n")
