from longpole.core.board import Board
from tests.support.memory_plan import START, MemoryPlan


def test_paths_add_to_the_weight_as_they_are_read():
    """The weight decides whether the core runs off the event loop."""
    stored = MemoryPlan("A B", {"A": {"writes": [f"src/file-{n:07}" for n in range(1_000)]}}).board
    board = Board(stored.plan, START)
    for task in [*stored.tasks.values()] * 2:
        board.add(task)
    assert board.weight == 2 + 1_000
