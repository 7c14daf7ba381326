"""A plan as a picture: all of a small one, or what lies around one task of a large one."""

from itertools import zip_longest

from longpole.core import graph, wording
from longpole.core.board import Board, Loading, Want
from longpole.core.model import STATUSES, Actor, Task
from longpole.core.scheduling import ranking, ready_queue
from longpole.schemas.dashboard import Drawing, DrawnEdge, DrawnTask, Match, Matches
from longpole.service.replica import Replica
from longpole.service.session import Session
from longpole.service.views import layout, longest_chains
from longpole.store.queries import dashboard

_WHOLE_TASKS, _WHOLE_EDGES = 300, 1_500
_NEAR_TASKS, _NEAR_STEPS = 36, 4
_NEAR_FIRST, _NEAR_FURTHER = 8, 2  # neighbours taken on each side of the chosen task, and of the others
_EDGES_READ = 40  # on each side of a task in a neighbourhood
_MATCHES = 20

Edge = tuple[int, int]  # a prerequisite and its task


def _busiest(board: Board) -> Loading[Task]:
    """Where to look first."""
    if board.plan.count("ready") and not board.plan.count("running", "failed"):
        yield Want(page=1)
        return ready_queue.ready(board)[0]
    status = next(each for each in ("running", "failed", *STATUSES) if board.plan.count(each))
    return (yield from board.having(status, 1))[0]


async def _near(session: Session, centre: int) -> list[int]:
    """What leads to the task and what follows from it, nearest first."""
    found, above, below = {centre: None}, [centre], [centre]
    for step in range(_NEAR_STEPS):
        most = _NEAR_FURTHER if step else _NEAR_FIRST
        edges = await dashboard.neighbours(session.conn, session.board.plan.key, {*above, *below}, most)
        above = [n for n, task in edges if task in above and n not in found][:_NEAR_FIRST]
        below = [task for n, task in edges if n in below and task not in found][:_NEAR_FIRST]
        found |= dict.fromkeys(n for pair in zip_longest(above, below) for n in pair if n is not None)
    return sorted(list(found)[:_NEAR_TASKS])


def _unimplied(tasks: list[Task], edges: list[Edge]) -> list[Edge]:
    """The edges that no longer path implies. A finished task holds nothing back, so it passes no waiting on."""
    down: list[list[int]] = [[] for _ in tasks]
    for above, task in edges:
        down[above].append(task)
    try:
        order = graph.order(down)
    except graph.CycleError:
        return edges
    # As bits: what lies two or more steps below each task, and what of that through unfinished tasks only.
    children = [sum(1 << n for n in each) for each in down]
    far, held = [0] * len(tasks), [0] * len(tasks)
    for above in reversed(order):
        for n in down[above]:
            far[above] |= children[n] | far[n]
            if tasks[n].status not in ("succeeded", "skipped"):
                held[above] |= children[n] | held[n]
    # With either end succeeded nobody waits on an edge, so any path will do, and progress moves nothing.
    return [
        (a, b) for a, b in edges if not (far if "succeeded" in (tasks[a].status, tasks[b].status) else held)[a] >> b & 1
    ]


def _longest(tasks: list[Task], edges: list[Edge]) -> tuple[bytes, bytes]:
    """Which tasks and which edges of a whole plan lie on a longest chain."""
    # Each edge becomes a node of no size, so that the core's answer covers edges too.
    down: list[set[int]] = [*(set() for _ in tasks), *({task} for _, task in edges)]
    for at, (above, _) in enumerate(edges, len(tasks)):
        down[above].add(at)
    members = graph.longest_chains(down, [*ranking.work_sizes(tasks), *(0 for _ in edges)]).members
    return members[: len(tasks)], members[len(tasks) :]


async def draw(replica: Replica, actor: Actor, plan_id: str, around: str | None, *, chains: bool) -> Drawing:
    async with replica.view(plan_id, actor) as session:
        board, plan, centre = session.board, session.board.plan, None
        if plan.ledger.size <= _WHOLE_TASKS and plan.ledger.edges <= _WHOLE_EDGES:
            numbers, most = list(range(plan.ledger.size)), _WHOLE_TASKS
        else:
            centre = await session.run(board.find(around) if around else _busiest(board))
            numbers, most = await _near(session, centre.n), _EDGES_READ
        await session.fill(Want(tasks=numbers))
        titles = await dashboard.titles(session.conn, plan.key, numbers)
        read = sorted(set(await dashboard.neighbours(session.conn, plan.key, numbers, most)))
        outline = (await longest_chains.of(session)).chains if centre and chains else None

    tasks, index = [board.tasks[n] for n in numbers], {n: at for at, n in enumerate(numbers)}
    edges = _unimplied(tasks, [(index[a], index[b]) for a, b in read if a in index and b in index])
    on_chain = bytes(bool(outline and outline.members[n]) for n in numbers), bytes(len(edges))
    if not (centre or plan.ledger.cycle):
        on_chain = _longest(tasks, edges)
    placed = await layout.of(
        (plan.ledger.topology, centre and centre.n, *edges), [task.place.height for task in tasks], edges
    )

    left, top = (min((point[axis] for point in placed.centres), default=0) for axis in (0, 1))
    more_above = {task for above, task in read if above not in index}
    more_below = {above for above, task in read if task not in index}
    drawn = [
        DrawnTask(
            **_match(task, titles),
            x=round(x - left, 1),
            y=round(y - top, 1),
            milestone=task.terms.milestone,
            on_longest_chain=bool(member),
            more_above=task.n in more_above,
            more_below=task.n in more_below,
        )
        for task, (x, y), member in zip(tasks, placed.centres, on_chain[0], strict=True)
    ]
    origin = left - layout.WIDTH / 2, top - layout.HEIGHT / 2
    return Drawing(
        around=centre.id if centre else None,
        rough=placed.rough,
        width=max((task["x"] + layout.WIDTH for task in drawn), default=0),
        height=max((task["y"] + layout.HEIGHT for task in drawn), default=0),
        task_width=layout.WIDTH,
        task_height=layout.HEIGHT,
        tasks=drawn,
        edges=[
            DrawnEdge(task=tasks[b].id, depends_on=tasks[a].id, path=_path(curve, origin), on_longest_chain=bool(on))
            for (a, b), curve, on in zip(edges, placed.curves, on_chain[1], strict=True)
        ],
    )


def _path(curve: list[layout.Point], origin: layout.Point) -> str:
    points = [f"{x - origin[0]:.1f},{y - origin[1]:.1f}" for x, y in curve]
    return f"M{points[0]}C{' '.join(points[1:])}" if points else ""


def _match(task: Task, titles: dict[int, str]) -> Match:
    return Match(id=task.id, title=wording.clip(titles[task.n]), status=task.status)


async def search(replica: Replica, actor: Actor, plan_id: str, text: str) -> Matches:
    async with replica.view(plan_id, actor, Want(ids=[text])) as session:
        board, key = session.board, session.board.plan.key
        exact = [board.ids[text].n] if text in board.ids else []
        found = list(dict.fromkeys(exact + await dashboard.matching(session.conn, key, text, _MATCHES + 1)))
        await session.fill(Want(tasks=found))
        titles = await dashboard.titles(session.conn, key, found)
    return Matches(tasks=[_match(board.tasks[n], titles) for n in found[:_MATCHES]], more=len(found) > _MATCHES)
