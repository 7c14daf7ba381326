"""A board reads no more than it must, however large its tasks."""

import asyncio

from longpole.core import limits
from longpole.core.board import Want
from longpole.store.board import reads
from longpole.store.connection import Connection


def read(server, *wants):
    async def run():
        async with await Connection.connect(server.database, autocommit=True) as conn:
            board = await reads.open_board(conn, "p", wants[0])
            for want in wants[1:]:
                await reads.fill(conn, board, want(board))
            return board

    return asyncio.run(run())


def test_a_page_of_ready_tasks_stops_past_the_size_of_a_reply_and_the_next_goes_on(api, server):
    paths = [str(n).ljust(1_000, "x") for n in range(limits.PATHS)]
    api.plan([{"id": n, "reads": paths, "writes": paths} for n in range(6)])
    board = read(server, Want(page=1_001))
    assert (list(board.tasks), list(board.horizons)) == ([0, 1, 2, 3], [""])
    board = read(server, Want(page=1_001), lambda board: Want(page=1_001, lanes=dict(board.horizons)))
    assert (list(board.tasks), board.horizons) == ([0, 1, 2, 3, 4, 5], {})


def test_dependents_are_read_ahead_only_if_they_are_few_and_small(api, server):
    below = [{"id": f"m{n}", "depends_on": ["many"]} for n in range(16)]
    below.append({"id": "l", "depends_on": ["large"], "reads": [f"src/{n}.py" for n in range(500)]})
    api.plan([{"id": "few"}, {"id": "many"}, {"id": "large"}, {"id": "f", "depends_on": ["few"]}, *below])
    board = read(server, Want(down_ahead=[0, 1, 2]))
    assert (board.down, list(board.ids)) == ({0: {3: None}}, ["f"])
