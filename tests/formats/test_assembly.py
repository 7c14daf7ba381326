from longpole.formats.assembly.cycles import is_acyclic
from tests.formats.results import Result, refusal, task


def plan(*tasks, **options):
    return Result({"tasks": list(tasks)}, **options)


def test_a_parent_waits_for_its_children_and_passes_on_prerequisites_and_priority():
    result = plan(task(1), task(2, 1, priority="high", subtasks=[task(1), task(2, 1, priority="low")]))
    assert result.needs == {"1": set(), "2": {"1", "2.1", "2.2"}, "2.1": {"1"}, "2.2": {"1", "2.1"}}
    assert result.having("milestone") == {"2": True}
    assert result.having("group") == {"2.1": "2", "2.2": "2"}
    assert result.having("priority") == {"2": 1, "2.1": 1, "2.2": -1}


def test_children_of_a_finished_or_parked_parent_need_approval_but_not_those_of_a_started_one():
    statuses = ["done", "deferred", "in-progress", "cancelled"]
    result = plan(*(task(n, status=status, subtasks=[task(1)]) for n, status in enumerate(statuses)))
    assert set(result.having("needs_approval")) == {"0.1", "1", "1.1", "3.1"}
    assert result.having("status") == {"0": "succeeded", "3": "skipped"}


def test_dependents_of_cancelled_tasks_wait_for_what_those_waited_for():
    result = plan(task(1), task(2, 1, 3, status="cancelled"), task(3, 2, status="cancelled"), task(4, 3))
    assert result.needs["4"] == {"1"}
    assert is_acyclic(result.needs)


def test_a_cycle_is_broken_at_its_finished_task():
    result = plan(task(1, 2), task(2, 1, status="done"))
    assert result.needs == {"1": {"2"}, "2": set()}
    assert result.noted("finished_cycle") == ["2"]


def test_a_cycle_among_open_tasks_is_left_in():
    assert plan(task(1, 2), task(2, 1)).needs == {"1": {"2"}, "2": {"1"}}


def test_edges_to_a_deleted_task_or_to_ones_own_parent_are_dropped_with_a_note():
    result = plan(task(1, 99), task(2, subtasks=[task(1, 2)]))
    assert result.needs == {"1": set(), "2": {"2.1"}, "2.1": set()}
    assert (result.noted("missing_dependency"), result.noted("own_dependency")) == (["1"], ["2.1"])


def test_an_implied_order_looks_past_finished_tasks():
    result = plan(task(1, subtasks=[task(1), task(2, status="done"), task(3)]))
    assert result.needs["1.3"] == {"1.1", "1.2"}


def test_many_shared_prerequisites_go_through_one_milestone():
    parent = task("p", *range(100), subtasks=[task(n, "0") for n in range(1, 101)])
    result = plan(*map(task, range(100)), parent)
    assert sum(map(len, result.needs.values())) < 600
    assert len(result.needs["before-p"]) == 100
    assert "before-p" in result.needs["p.7"]


def test_only_takes_a_parent_with_what_it_needs():
    result = plan(task(1), task(2), task(3, 1, subtasks=[task(1)]), task(4, 3), only="3")
    assert list(result.tasks) == ["1", "3", "3.1"]
    assert result.noted("left_out") == ["2", "4"]


def test_only_lists_the_parents_when_its_id_is_unknown():
    assert "include 3" in refusal({"tasks": [task(3, subtasks=[task(1)])]}, only="9")


def test_a_note_shows_twenty_ids_and_counts_them_all():
    note = plan(*(task(n, status="review") for n in range(30))).notes["held"]
    assert (len(note["ids"]), note["total"]) == (20, 30)


def test_values_that_a_plan_cannot_hold_are_kept_elsewhere():
    kept = plan(task(1, title="x" * 3000, complexity=11, priority="someday")).tasks["1"]
    assert kept["description"] == "x" * 3000
    assert kept["metadata"] == {"complexity": 11, "priority": "someday"}


def test_an_id_with_a_slash_is_refused_with_its_place():
    assert "$.tasks[1]" in refusal({"tasks": [task(1), task("a/b")]})


def test_text_and_metadata_over_the_limit_are_too_large():
    for field in ("details", "other"):
        assert "$.tasks[0]" in refusal({"tasks": [task(1, **{field: "x" * 300_000})]}, code="too_large")
