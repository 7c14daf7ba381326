import pytest

from bench.graphs import board_of, model_on
from longpole.core.forecast import candidates
from longpole.core.forecast.simulate import chains
from tests.core.test_account import random_graph
from tests.support import brute_force


@pytest.mark.parametrize("seed", range(10))
def test_the_guess_knows_exactly_what_each_edge_adds_to_the_longest_chain(seed):
    board, left, pools = brute_force.start(random_graph(seed), None)
    model, seconds = left.model, left.typical()
    gains = candidates.chain_gains(model, [seconds], 0)
    for above, below in enumerate(model.down):
        for n in below:
            step = candidates.Step("revoke_edge", n, above)
            gain = max(chains(model, seconds)) - max(chains(candidates.after(step, board, left, pools).model, seconds))
            assert gains.get(step, 0) == pytest.approx(gain)


@pytest.mark.parametrize("slots", [None, 3])
def test_the_first_step_is_about_the_best_and_saves_what_it_says(slots):
    share, stated = brute_force.one_case(random_graph(1, 20), slots)
    assert share >= 0.9 and stated == pytest.approx(1, abs=0.15)


def test_the_busiest_limit_comes_first_and_a_shared_file_cannot_be_narrowed():
    paths = ["Makefile", ".gitignore", "src/a.py", "lib", "v1.2", "v1.2/a.py"]
    tasks = [{"id": str(n), "uses": {"db": 1}, "writes": [paths[n % 6]]} for n in range(12)]
    steps = candidates.for_limits(model_on(board_of(tasks), {"db": 1}, 2), [1] * 12, {"db": 1})
    assert [step.name or step.kind for step in steps] == ["db", "add_agent", "lib", "v1.2"]
