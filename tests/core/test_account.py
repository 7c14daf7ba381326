from random import Random

import pytest

from tests.support.simulated_run import Run


def random_graph(seed, size=40):
    rng = Random(seed)
    above = [[str(m) for m in range(n) if rng.random() < 2 / size] for n in range(size)]
    return {"tasks": [{"id": str(n), "estimate": rng.randint(1, 20), "depends_on": above[n]} for n in range(size)]}


@pytest.mark.parametrize(("workers", "max_running"), [(1, None), (3, None), (12, None), (5, 4)])
def test_the_account_of_a_simulated_run_is_its_truth(workers, max_running):
    for seed in range(10):
        run = Run(random_graph(seed), workers, seed, max_running).play()
        found = run.report()
        assert found["seconds"] == run.now
        assert found["causes"] in run.truths(), seed
        assert found["parallelism"]["peak"] <= (max_running or workers)
