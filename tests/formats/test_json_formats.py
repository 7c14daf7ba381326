import json

import pytest

from tests.formats.results import Result, issue, refusal, task


def test_taskmaster_keeps_all_text_and_puts_the_rest_in_metadata():
    kept = Result({"tasks": [task(1, description="A", details="B", testStrategy="C", owner="kim")]}).tasks["1"]
    assert kept["description"] == "A\n\n## Details\n\nB\n\n## Test strategy\n\nC"
    assert kept["metadata"] == {"owner": "kim"}


def test_taskmaster_takes_the_one_tag_with_tasks_and_otherwise_asks():
    tags = {"master": {"tasks": []}, "shop": {"tasks": [task(1)]}}
    assert Result(tags).noted("tag_chosen") == ["shop"]
    tags["blog"] = {"tasks": [task(2)]}
    assert "'shop', 'blog'" in refusal(tags)
    assert "'shop', 'blog'" in refusal(tags, tag="news")
    assert list(Result(tags, tag="blog").tasks) == ["2"]


def test_taskmaster_reads_float_ids_as_they_are_spelled():
    result = Result('{"tasks": [{"id": 27, "subtasks": [{"id": 27.1, "dependencies": [27.10]}, {"id": 27.10}]}]}')
    assert result.needs["27.1"] == {"27.10"}


def test_a_subtasks_dependency_is_a_sibling_before_it_is_a_top_level_task():
    result = Result({"tasks": [task(1), task(7), task(2, subtasks=[task(1), task(2, 1, 7), task(3, "2.2")])]})
    assert (result.needs["2.2"], result.needs["2.3"]) == ({"2.1", "7"}, {"2.2"})
    assert result.noted("top_level_dependency") == ["2.2"]


def test_nested_subtasks_without_dependencies_run_in_sequence():
    result = Result({"tasks": [task("a", subtasks=[task("b", subtasks=[task(1), task(2)]), task("c")])]})
    assert (result.needs["a.b.2"], result.needs["a.c"]) == ({"a.b.1"}, {"a.b"})


def test_a_subtask_that_states_a_dependency_frees_no_sibling():
    needs = Result({"tasks": [task(1, subtasks=[task(1), task(2), task(3, 1), task(4)])]}).needs
    assert (needs["1.2"], needs["1.3"], needs["1.4"]) == ({"1.1"}, {"1.1"}, {"1.2", "1.3"})


def test_a_repeated_subtask_is_renamed_and_a_repeated_task_refused():
    assert Result({"tasks": [task(1, subtasks=[task(1), task(1)])]}).noted("id_repeated") == ["1.1~2"]
    assert "also at $.tasks[0]" in refusal({"tasks": [task(1), task("1")]})


def test_a_field_that_sounds_like_an_order_is_noted():
    assert Result({"tasks": [task(1), task(2, dependsOn=[1])]}).noted("field_unread") == ["2"]


def test_handoff_reads_both_spellings():
    rows = [{"id": "A", "name": "One", "complexity": 3}, {"id": "B", "name": "Two", "dependencies": ["A"]}]
    first = Result({"planning": {"tasks_extracted": rows}, "implementation": {"completed": ["A"]}})
    rows = [
        {"id": "A", "description": "One", "complexity": 3, "status": "completed"},
        {"id": "B", "description": "Two", "depends_on": ["A"], "status": "pending"},
    ]
    for result in (first, Result({"extracted_tasks": rows})):
        assert result.reading.format == "handoff"
        assert result.needs == {"A": set(), "B": {"A"}}
        assert result.having("title") == {"A": "One", "B": "Two"}
        assert (result.having("status"), result.having("complexity")) == ({"A": "succeeded"}, {"A": 3})


def test_handoff_refuses_an_unknown_id_with_its_path():
    detail = refusal({"planning": {"tasks_extracted": [task("A"), task("B", "A", "Z")]}})
    assert "$.planning.tasks_extracted[1].dependencies[1]" in detail


def test_beads_blocks_until_the_target_is_closed_or_pinned():
    links = [("blocks", "a"), ("conditional-blocks", "b"), ("blocks", "pin"), ("blocks", "gone")]
    others = [issue("pin", status="pinned"), issue("gone", status="tombstone"), {"_type": "memory"}]
    result = Result([issue("a"), issue("b", status="closed"), *others, issue("c", *links)])
    assert result.needs == {"a": set(), "b": set(), "c": {"a", "b"}}
    assert result.having("status") == {"b": "succeeded"}


def test_beads_hierarchy_comes_from_links_and_dotted_ids():
    children = [issue("e.1"), issue("k", ("parent-child", "e"))]
    result = Result([issue("e", ("blocks", "k")), *children, issue("w", ("waits-for", "e"))])
    assert result.having("group") == {"e.1": "e", "k": "e"}
    assert result.needs == {"e": {"e.1", "k"}, "e.1": set(), "k": set(), "w": {"e.1", "k"}}


def test_a_second_parent_waits_for_its_child_and_holds_it_back():
    child = issue("c", ("parent-child", "p"), ("parent-child", "q"))
    result = Result([issue("x"), issue("p"), issue("q", ("blocks", "x")), child])
    assert (result.needs["c"], result.needs["q"]) == ({"x"}, {"x", "c"})


def test_beads_rows_that_are_not_work_stay_only_if_they_block_open_work():
    rows = [issue("g", issue_type="gate"), issue("m", issue_type="message"), issue("w", ephemeral=True)]
    result = Result([*rows, issue("a", ("blocks", "g")), issue("e", issue_type="epic")])
    assert list(result.tasks) == ["g", "a", "e"]
    assert (set(result.having("milestone")), set(result.having("needs_approval"))) == ({"g"}, {"g", "e"})


def test_beads_priority_zero_is_highest_and_is_the_default():
    result = Result([issue("a"), issue("b", priority=2), issue("c", priority=4)])
    assert result.having("priority") == {"a": 2, "b": 0, "c": -2}


def test_beads_notes_links_that_only_sound_blocking():
    result = Result([issue("a"), issue("b", ("blocked-by", "a")), issue("c", ("related", "a"))])
    assert not any(result.needs.values())
    assert result.noted("not_blocking") == ["b"]


def test_beads_hands_agents_only_work_that_is_open_to_them():
    result = Result(
        [
            issue("past", defer_until="2001-01-01T00:00:00Z", estimated_minutes=90, owner="kim"),
            issue("woken", status="deferred", defer_until="2001-01-01T00:00:00.123456789-08:00"),
            issue("future", defer_until="2999-01-01T00:00:00Z"),
            issue("theirs", assignee="kim"),
            issue("event", issue_type="event"),
            issue("release", ("blocks", "past"), issue_type="milestone"),
            issue("empty", issue_type="milestone"),
        ]
    )
    assert list(result.tasks) == ["past", "woken", "future", "theirs", "release", "empty"]
    assert set(result.having("needs_approval")) == {"future", "theirs", "empty"}
    assert (set(result.having("milestone")), result.having("estimate_seconds")) == (
        {"release", "empty"},
        {"past": 5400},
    )


@pytest.mark.parametrize(
    ("type", "child", "is_work"),
    [
        ("bug", "closed", True),
        ("bug", "open", True),
        ("task", "closed", True),
        ("task", "open", False),
        ("epic", "closed", False),
    ],
)
def test_an_open_parent_that_may_be_more_than_its_children_is_work_after_them(type, child, is_work):
    result = Result([issue("p", issue_type=type), issue("p.1", status=child)])
    assert (result.needs["p"], "milestone" not in result.tasks["p"]) == ({"p.1"}, is_work)


@pytest.mark.parametrize(
    ("reason", "status"),
    [
        ("Skipped", "skipped"),
        ("Duplicate of x-1", "skipped"),
        ("wontfix: too rare", "skipped"),
        ("Dropped the table", "succeeded"),
    ],
)
def test_a_close_reason_can_say_that_the_work_was_not_done(reason, status):
    assert Result([issue("a", status="closed", close_reason=reason)]).having("status") == {"a": status}


def test_beads_reads_what_bd_list_prints_and_holds_issues_whose_links_it_only_counts():
    rows = [issue("a", issue_type="epic"), issue("b", parent="a", updated_at="2026-03-01T00:00:00Z")]
    rows.append({"id": "c", "title": "C", "status": "open", "dependency_count": 1})
    result = Result(json.dumps(rows, indent=2))
    assert (result.having("group"), result.having("needs_approval")) == ({"b": "a"}, {"c": True})
    assert "2026-03-01" in result.notes["export_age"]["message"]


def test_taskmaster_takes_complexities_from_the_report_of_its_tag():
    def report(*rows):
        return json.dumps(
            {"complexityAnalysis": [{"taskId": n, "taskTitle": title, "complexityScore": 8} for n, title in rows]}
        )

    files = {
        "tasks.json": json.dumps({"shop": {"tasks": [task(1), task(2), task(3)]}}),
        "task-complexity-report.json": report((3, "Task 3")),
        "task-complexity-report_shop.json": report((1, "Task 1"), (2, "Renumbered since")),
    }
    assert Result({"files": files}).having("complexity") == {"1": 8}
    assert Result({"files": files | {"task-complexity-report_shop.json": "{"}}).noted("report_unread")


def test_a_single_issue_is_a_beads_file():
    assert Result([issue("a")]).reading.format == "beads"


def test_nul_and_lone_surrogates_are_replaced():
    result = Result({"tasks": [task(1, title="a\0b\ud800c😀\\u0000")]})
    assert result.tasks["1"]["title"] == "a\ufffdb\ufffdc😀\\u0000"


@pytest.mark.parametrize(
    ("data", "place"),
    [
        (b"", "line 1"),
        (b"{}", "$"),
        (b"[]", "$"),
        (b'{"tasks": []}', "$"),
        (b'{"tasks": 4}', "$.tasks"),
        (b'{"tasks": [4]}', "$.tasks[0]"),
        (b'{"tasks": [{"id": true}]}', "$.tasks[0].id"),
        (b'{"tasks": [{"id": 1, "dependencies": [{}]}]}', "$.tasks[0].dependencies[0]"),
        (b'{"tasks": [\n{"id": 1,}]}', "line 2"),
        (b'{"tasks": [\n{"id": 1, "x": NaN}]}', "line 2"),
        (b'{"tasks": [\n{"id": 1e999}]}', "line 2"),
        (b'{"tasks": [\n{"id": ' + b"9" * 5000 + b"}]}", "line 2"),
        (b'{"id": "a"}\n{"id": "b"}\n{"id":', "line 3"),
        (b"- [ ] a\n- [ ] \xff", "line 2"),
        (b"- [ ] a\n- [ ] \0", "line 2"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_broken_file_is_refused_with_its_place(data, place):
    assert f"At {place}" in refusal(data)


def test_deep_json_is_too_large():
    assert "64 deep" in refusal(b'{"tasks": ' + b"[" * 100_000, code="too_large")


def test_beads_holds_only_the_assigned_issues_of_other_people():
    rows = [
        issue("mine", assignee="Ada"),
        issue("theirs", assignee="kim"),
        issue("begun", assignee="ada", status="in_progress"),
    ]
    assert list(Result(rows, user="ada").having("needs_approval")) == ["theirs", "begun"]


def test_a_bead_that_is_to_run_only_if_another_fails_needs_approval():
    result = Result([issue("deploy"), issue("roll-back", ("conditional-blocks", "deploy"))])
    assert (result.having("needs_approval"), result.needs["roll-back"]) == ({"roll-back": True}, {"deploy"})
