"""A plan as a picture: all of it, with groups folded if asked, or what lies around one task of a large one."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import dataclass, field
from itertools import compress, islice, zip_longest

from longpole.core import graph
from longpole.core.model import FINISHED, STATUSES, Actor, Status, Task
from longpole.core.scheduling import ranking
from longpole.core.state.board import Board
from longpole.schemas.dashboard import Drawing, DrawingOptions, DrawnEdge, DrawnGroup, DrawnTask
from longpole.service.plans.tasks import titles
from longpole.service.replica import Replica
from longpole.service.session import Session
from longpole.service.views import layout, longest_chains

_CROWD = 60  # with more boxes than this outside any group, finished ones may be left out
# A folded group has the first of these that any of its tasks has.
_PRESSING: tuple[Status, ...] = ("failed", "running", "ready", "stranded", "blocked", "succeeded", "skipped")
_DRAWN_BOXES, _DRAWN_EDGES = 300, 1_500
_FOLDED_TASKS, _FOLDED_EDGES = 2_000, 20_000  # folding reads the whole plan
_NEAR_TASKS, _NEAR_STEPS = 36, 4
_NEAR_FIRST, _NEAR_FURTHER = 8, 2  # neighbours taken on each side of the chosen task, and of the others
_EDGES_READ = 40  # on each side of a task in a neighbourhood
# The characters of a title that a box holds, its lines, its width and its height.
_SIZES = ((25, 1, 196, 52), (66, 2, 248, 68), (110, 3, 272, 86))

Edge = tuple[int, int]  # a prerequisite and its task


@dataclass(frozen=True)
class _Box:
    """One task, or a folded group: then `task` is the group's own task, and `members` are all those under it."""

    task: Task
    members: Sequence[Task] = ()
    inside: tuple[int, ...] = ()  # the open groups around it, outermost first

    @property
    def tasks(self) -> list[Task]:
        return [self.task, *self.members]

    @property
    def counts_as(self) -> Status:
        return min((task.counts_as for task in self.tasks), key=_PRESSING.index)

    @property
    def needs(self) -> int:
        return sum(task.status == "ready" and (task.gated or task.tally.question is not None) for task in self.tasks)


def _counts(members: Collection[Task]) -> dict[Status, int]:
    """Milestones are left out, since they are no work."""
    return dict(Counter(task.status for task in members if not task.terms.milestone))


class _Groups:
    """The groups of a whole plan. A group is known by the `n` of its own task."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        by_id = {task.id: task for task in tasks}
        self._tasks = tasks
        self.above: dict[int, list[int]] = {}  # each task's groups, outermost first
        self.members: defaultdict[int, list[Task]] = defaultdict(list)
        for task in tasks:
            self.above[task.n], group = [], task
            while group.terms.group is not None:
                group = by_id[group.terms.group]
                self.above[task.n].insert(0, group.n)
                self.members[group.n].append(task)

    def boxes(self, opened: Collection[int]) -> list[_Box]:
        """A group is folded unless it and all the groups above it are `opened`."""
        found = []
        for task in self._tasks:
            inside = tuple(self.above[task.n])
            if not all(group in opened for group in inside):
                continue
            if task.n in self.members and task.n in opened:
                found.append(_Box(task, inside=(*inside, task.n)))
            else:
                found.append(_Box(task, self.members.get(task.n, ()), inside))
        return found


def _unfinished(boxes: list[_Box], keep: Task | None) -> list[_Box]:
    """A crowded drawing without the finished boxes outside any group. Any other drawing stays whole."""
    outermost = {box.inside[0] if box.inside else box.task.n for box in boxes}
    kept = [box for box in boxes if box.inside or box.counts_as not in FINISHED or box.task is keep]
    return kept if len(outermost) > _CROWD and any(box.counts_as not in FINISHED for box in kept) else boxes


@dataclass
class _Picture:
    """What is drawn, before it is laid out. Tasks are named by `n`."""

    boxes: list[_Box]
    edges: list[Edge]  # of the tasks in the boxes, also to tasks that are not drawn
    chain_tasks: Collection[int] = ()
    chain_edges: Collection[Edge] = ()
    members: dict[int, list[Task]] = field(default_factory=dict)  # of each group
    around: Task | None = None

    def __post_init__(self) -> None:
        self.box_of = {task.n: at for at, box in enumerate(self.boxes) for task in box.tasks}

    def between_boxes(self, edges: Collection[Edge]) -> set[Edge]:
        """These edges between tasks, as edges between the indexes of their boxes."""
        box_of = self.box_of
        return {(box_of[a], box_of[b]) for a, b in edges if a in box_of and b in box_of and box_of[a] != box_of[b]}


_Titled = tuple[_Picture, dict[int, str], int]  # with the titles, and the size of the plan


def _busiest(board: Board) -> Task:
    """A task where the work is: a running one, else a failed one, else the next."""
    plan = board.plan
    if plan.failures and not plan.count("running"):
        return next(task for task in board.having("failed") if not task.met)
    if plan.count("ready") and not plan.count("running"):
        return next(board.ready())
    status = next(each for each in ("running", *STATUSES) if plan.count(each))
    return board.having(status, 1)[0]


def _edges_at(board: Board, tasks: Collection[int], most: int) -> list[Edge]:
    """The first few that lead to each of these tasks, and from it."""
    leading = [(above, n) for n in tasks for above in sorted(islice(board.up[n], most))]
    return leading + [(n, below) for n in tasks for below in sorted(islice(board.down[n], most))]


def _near(board: Board, centre: int) -> list[int]:
    """What leads to the task and what follows from it, nearest first."""
    found, above, below = {centre: None}, [centre], [centre]
    for step in range(_NEAR_STEPS):
        edges = _edges_at(board, {*above, *below}, _NEAR_FURTHER if step else _NEAR_FIRST)
        above = [n for n, task in edges if task in above and n not in found][:_NEAR_FIRST]
        below = [task for n, task in edges if n in below and task not in found][:_NEAR_FIRST]
        found |= dict.fromkeys(n for pair in zip_longest(above, below) for n in pair if n is not None)
    return sorted(list(found)[:_NEAR_TASKS])


def _unimplied(statuses: list[Status], edges: list[Edge]) -> list[Edge]:
    """The edges that no longer path implies. A path through a finished task holds nothing back."""
    down: list[list[int]] = [[] for _ in statuses]
    for above, task in edges:
        down[above].append(task)
    try:
        order = graph.order(down)
    except graph.CycleError:
        return edges
    # As bits: what lies two or more steps below each task, and what of that through unfinished tasks only.
    children = [sum(1 << n for n in each) for each in down]
    far, held = [0] * len(statuses), [0] * len(statuses)
    for above in reversed(order):
        for n in down[above]:
            far[above] |= children[n] | far[n]
            if statuses[n] not in FINISHED:
                held[above] |= children[n] | held[n]
    # Once either end has succeeded, any path implies the edge, or hidden edges would reappear as tasks finish.
    return [(a, b) for a, b in edges if not (far if "succeeded" in (statuses[a], statuses[b]) else held)[a] >> b & 1]


def _longest(tasks: list[Task], edges: list[Edge]) -> tuple[set[int], set[Edge]]:
    """The tasks and the edges of a whole plan that lie on a longest chain."""
    # Each edge becomes a node of no size, so that the core's answer covers edges too.
    down: list[set[int]] = [*(set() for _ in tasks), *({task} for _, task in edges)]
    for at, (above, _) in enumerate(edges, len(tasks)):
        down[above].add(at)
    members = graph.longest_chains(down, [*ranking.work_sizes(tasks), *(0 for _ in edges)]).members
    return {task.n for task in tasks if members[task.n]}, set(compress(edges, members[len(tasks) :]))


def _whole(board: Board, tasks: list[Task], options: DrawingOptions, chosen: Task | None) -> _Picture | None:
    """None if it is too much to draw."""
    groups = _Groups(tasks)
    opened = set(groups.members)
    if options.fold:
        named = [board.ids[name] for name in options.open if name in board.ids] + ([chosen] if chosen else [])
        opened = {group for task in named for group in (task.n, *groups.above[task.n])}
    boxes = groups.boxes(opened)
    edges = [(above, task) for above, below in enumerate(board.down) for task in below]
    picture = _Picture(boxes if options.finished else _unfinished(boxes, chosen), edges, members=groups.members)
    if len(picture.boxes) > _DRAWN_BOXES or len(picture.between_boxes(edges)) > _DRAWN_EDGES:
        return None
    if not board.plan.ledger.cycle:
        picture.chain_tasks, picture.chain_edges = _longest(tasks, edges)
    return picture


async def _neighbourhood(replica: Replica, actor: Actor, plan_id: str, options: DrawingOptions) -> _Titled:
    large = await longest_chains.of_large(replica, actor, plan_id) if options.chains else None

    async def act(session: Session) -> _Titled:
        board = session.board
        centre = board.find(options.around) if options.around else _busiest(board)
        numbers = _near(board, centre.n)
        longest = (large or longest_chains.of(board)).chains if options.chains else None
        on_chain = {n for n in numbers if longest and any(longest.members[n : n + 1])}
        boxes = [_Box(copy(board.tasks[n])) for n in numbers]
        picture = _Picture(boxes, _edges_at(board, numbers, _EDGES_READ), on_chain, around=centre)
        return picture, await titles(session, numbers), len(board.tasks)

    return await replica.read(plan_id, actor, act)


async def draw(replica: Replica, actor: Actor, plan_id: str, options: DrawingOptions) -> Drawing:
    ledger = (await replica.plan(plan_id, actor)).ledger
    most_tasks, most_edges = (_FOLDED_TASKS, _FOLDED_EDGES) if options.fold else (_DRAWN_BOXES, _DRAWN_EDGES)
    found: _Titled | None = None
    if ledger.size <= most_tasks and ledger.edges <= most_edges:
        async with replica.snapshot(plan_id, actor) as session:
            board = session.board
            chosen = board.find(options.around) if options.around else None
            if picture := await asyncio.to_thread(_whole, board, board.tasks, options, chosen):
                found = picture, await titles(session, [box.task.n for box in picture.boxes]), len(board.tasks)
    return await _laid_out(*(found or await _neighbourhood(replica, actor, plan_id, options)))


async def _laid_out(picture: _Picture, titles: dict[int, str], total: int) -> Drawing:
    boxes, box_of = picture.boxes, picture.box_of
    lengths = sorted(len(titles[box.task.n] or box.task.id) for box in boxes) or [0]
    usual = lengths[len(lengths) * 49 // 50]  # one long title among many does not enlarge every box
    _, lines, width, height = next((size for size in _SIZES if usual <= size[0]), _SIZES[-1])
    edges = _unimplied([box.counts_as for box in boxes], sorted(picture.between_boxes(picture.edges)))
    wanted = layout.Graph(tuple(box.inside for box in boxes), tuple(edges), width, height)
    laid = await layout.of(wanted, [box.task.measures.height for box in boxes])

    corners = [(x + side * width / 2, y + side * height / 2) for x, y in laid.centres for side in (-1, 1)]
    corners += [corner for frame in laid.frames.values() for corner in frame]
    left, top, right, bottom = (end((at[axis] for at in corners), default=0) for end in (min, max) for axis in (0, 1))
    more_above = {box_of.get(task) for above, task in picture.edges if above not in box_of}
    more_below = {box_of.get(above) for above, task in picture.edges if task not in box_of}
    chain_edges = picture.between_boxes(picture.chain_edges)

    def task(at: int, box: _Box) -> DrawnTask:
        x, y = laid.centres[at]
        return DrawnTask(
            id=box.task.id,
            title=titles[box.task.n],
            status=box.counts_as if box.members else box.task.status,
            stage=None if box.members else box.task.stage,
            x=round(x - width / 2 - left, 1),
            y=round(y - height / 2 - top, 1),
            milestone=box.task.terms.milestone,
            folded=_counts(box.members) if box.members else None,
            needs=box.needs,
            on_longest_chain=any(each.n in picture.chain_tasks for each in box.tasks),
            more_above=at in more_above,
            more_below=at in more_below,
        )

    def group(n: int) -> DrawnGroup:
        box = boxes[box_of[n]]
        frame = None
        if n in laid.frames:
            (x, y), (to, down) = laid.frames[n]
            frame = x - left, y - top, to - x, down - y
        return DrawnGroup(
            id=box.task.id,
            title=titles[n],
            inside=[boxes[box_of[each]].task.id for each in box.inside[:-1]],
            counts=_counts(picture.members[n]),
            frame=frame,
        )

    def edge(pair: Edge, curve: list[layout.Point]) -> DrawnEdge:
        points = [f"{x - left:.1f},{y - top:.1f}" for x, y in curve]
        return DrawnEdge(
            task=boxes[pair[1]].task.id,
            depends_on=boxes[pair[0]].task.id,
            path=f"M{points[0]}C{' '.join(points[1:])}" if points else "",
            on_longest_chain=pair in chain_edges,
        )

    return Drawing(
        around=picture.around.id if picture.around else None,
        left_out=total - len(box_of),
        rough=laid.rough,
        width=right - left,
        height=bottom - top,
        task_width=width,
        task_height=height,
        title_lines=lines,
        tasks=[task(at, box) for at, box in enumerate(boxes)],
        groups=[group(n) for n in dict.fromkeys(n for box in boxes for n in box.inside)],
        edges=[edge(pair, curve) for pair, curve in zip(edges, laid.curves, strict=True)],
    )
