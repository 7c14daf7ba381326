from random import Random

import pytest

from longpole.core.editing.refinement import Refinement, applied
from longpole.formats.assembly.cycles import postorder


def waits(answers, unseen=(), stated=(), ids="abcd", **fields):
    """All that each task of a chain waits for, once refined."""
    tasks = [{"id": id, "depends_on": list(ids[n - 1 : n]), **fields.get(id, {})} for n, id in enumerate(ids)]
    implied = {task["id"]: task["depends_on"] for task in tasks if task["id"] not in stated}
    given = {id: {"depends_on": list(needs), "needs_approval": False} for id, needs in answers.items()}
    refined = applied(Refinement(given, {id: "" for id in ids if id not in unseen}, []), tasks, implied)
    assert [task.get("needs_approval") for task in refined] == [task.get("needs_approval") for task in tasks]
    graph = {task["id"]: [] if task.get("status") else task["depends_on"] for task in refined}
    return {id: "".join(sorted(postorder(graph, [id])[:-1])) for id in ids}


FREE = dict.fromkeys("abcd", "")


def test_a_stated_edge_stays():
    assert waits(FREE, stated="c") == FREE | {"c": "b"}


def test_a_gate_keeps_what_is_before_it_and_after_it():
    assert waits(FREE, c={"needs_approval": True}) == FREE | {"c": "ab", "d": "abc"}


@pytest.mark.parametrize("change", [{"unseen": "c"}, {"c": {"title": "Other work"}}])
def test_a_task_that_the_agent_did_not_see_keeps_its_place_in_both_directions(change):
    assert waits(FREE, **change) == FREE | {"c": "ab", "d": "abc"}


def test_a_task_whose_new_prerequisite_is_cancelled_goes_back_to_its_place():
    assert waits(FREE | {"d": "a"}, a={"status": "skipped"})["d"] == "bc"


def test_a_task_that_is_left_out_waits_for_all_that_was_before_it():
    ids = "abcdefghij"
    for rng in map(Random, range(100)):
        answers = {id: rng.sample(ids[:n], rng.randint(0, min(n, 2))) for n, id in enumerate(ids) if rng.random() < 0.7}
        found = waits(answers, ids=ids)
        assert all(found[id] == ids[:n] for n, id in enumerate(ids) if id not in answers)
