"""Feeds the decision with ready tasks in rank order, reading no more of them than it looks at."""

from collections.abc import Iterator

from longpole.core.board import Board, Loading, Want
from longpole.core.model import Rank, Task
from longpole.core.scheduling import kept
from longpole.core.scheduling.assignment import reads_text
from longpole.core.scheduling.decide import Decision, decide
from longpole.core.scheduling.holdings import AGENT
from longpole.core.scheduling.scene import Ask, Scene

_END: Rank = (float("inf"), 0, 0, 0)
_LOOK_AHEAD = 32


def ready(board: Board) -> list[Task]:
    """The ready tasks that are on the board now, by rank."""
    return list(board.ready())


def unread(board: Board, tasks: list[Task], ask: Ask) -> Want | None:
    """What is still to be read before the rules can judge these tasks."""
    names = {f"{AGENT}{agent.name}" for agent in ask.agents if agent.max_running is not None}
    names -= board.held.known
    if board.plan.pools or board.plan.has_paths:
        names |= board.held.unknown(tasks)
    specs = [task.n for task in tasks if task.n not in board.specs] if reads_text(ask) else []
    return Want(held=names, specs=specs) if names or specs else None


def choose(board: Board, ask: Ask) -> Loading[Decision]:
    """Decide, and decide again with more on the board whenever the scan runs past what was read."""

    def text(task: Task) -> str:
        spec = board.specs.get(task.n)
        return f"{spec.title} {spec.description[:4000]}" if spec else ""

    if want := unread(board, [], ask):
        yield unread(board, board.ready()[: ask.limit + _LOOK_AHEAD], ask) or want
    while True:
        places = (yield from kept.reservations(board, ask)) if board.plan.ledger.kept or board.held.rivals else ()
        scene = Scene(board.plan, board.held, ask, board.now, places)
        wants: list[Want] = []
        decision = decide(scene, _scan(board, scene, wants), text)
        if not wants:
            return decision
        yield wants[0]


def _scan(board: Board, scene: Scene, wants: list[Want]) -> Iterator[Task]:
    """Ready tasks in rank order. It stops early, and adds to `wants`, where an unread row could change the decision."""
    tasks, ask, closed = board.ready(), scene.ask, scene.closed
    judged, closings, horizon = 0, -1, _END
    seen = 0
    for at in range(len(tasks) + 1):
        if closings != len(closed):
            closings = len(closed)
            horizon = min((rank for lane, rank in board.horizons.items() if lane not in closed), default=_END)
        rank = tasks[at].rank if at < len(tasks) else _END
        if rank > horizon:
            short = {lane: edge for lane, edge in board.horizons.items() if lane not in closed and edge < rank}
            wants.append(Want(page=ask.limit + _LOOK_AHEAD + 3 * seen // len(short), lanes=short))
            return
        if at == len(tasks) or tasks[at].lane in closed:
            continue
        if at >= judged:
            judged = 2 * at + ask.limit
            if unread(board, tasks[at:judged], ask):
                wants.append(unread(board, tasks[at : 2 * judged + _LOOK_AHEAD], ask) or Want())
                return
        seen += 1
        yield tasks[at]
