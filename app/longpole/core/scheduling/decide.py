"""The decision. Dispatch, explain and the simulator all call `decide`."""

from collections.abc import Callable, Iterable, Iterator
from heapq import merge
from itertools import islice

from msgspec import Struct

from longpole.core.model import Rank, Task
from longpole.core.scheduling import kept
from longpole.core.scheduling.assignment import assign, reads_text
from longpole.core.scheduling.reservations import MOST_PLACES, Reservation
from longpole.core.scheduling.rules import Holdback, delays, holdbacks
from longpole.core.scheduling.scene import Ask, Scene
from longpole.core.state.board import Board
from longpole.core.state.lanes import Lane

PASSED_SINGLY = 10  # a round's record names this many tasks that it passed over; after them, whole lanes are


class Decision(Struct, frozen=True, gc=False):
    scene: Scene  # as the decision left it; holds the picks
    passed: list[tuple[Task, Holdback]]  # in rank order
    full: bool  # it ran out of room, not out of tasks


def decide(
    scene: Scene,
    ready: Iterable[Task],
    text: Callable[[Task], str] = lambda _: "",
    fits: Callable[[Task], bool] = bool,
) -> Decision:
    """Take ready tasks in rank order, passing over those that a rule holds back, while there is room.

    `ready` may leave out the members of any lane in `scene.closed`. `text` gives a task's text, for assignment.
    `fits` is asked once before each pick, and says whether the reply has room for it.
    """
    passed: list[tuple[Task, Holdback]] = []
    if not _has_room(scene):
        return Decision(scene, [], full=True)
    for task in ready:
        holdback = next(holdbacks(task, scene), None)
        if holdback is None:
            if not fits(task):
                return Decision(scene, passed, full=True)
            if scene.reservations:
                _overtake(task, scene)
            scene.take(assign(task, text(task), scene))
            if not _has_room(scene):
                return Decision(scene, passed, full=True)
        else:
            passed.append((task, holdback if holdback.firm else _keep_place(task, scene)))
            if task.lane and len(passed) > PASSED_SINGLY:
                _close_lane(task, scene)
    return Decision(scene, passed, full=False)


def choose(board: Board, ask: Ask, fits: Callable[[Task], bool] = bool) -> Decision:
    """Decide on a plan's ready tasks. Nothing changes."""
    scene = kept.scene_of(board, ask)

    def until_closed(lane: Lane, ranks: list[Rank]) -> Iterator[Rank]:
        for rank in ranks:
            yield rank
            if lane in scene.closed:
                return

    def text(task: Task) -> str:
        if task.n not in board.specs:
            board.need_specs([task, *islice(board.ready(task.rank), ask.limit)])
        return f"{board.specs[task.n].title} {board.specs[task.n].description[:4000]}"

    lanes = [until_closed(lane, ranks) for lane, ranks in board.lanes.items()]
    ready = (board.tasks[rank[3]] for rank in (lanes[0] if len(lanes) == 1 else merge(*lanes)))
    return decide(scene, ready, text, fits) if reads_text(ask) else decide(scene, ready, fits=fits)


def _has_room(scene: Scene) -> bool:
    return len(scene.picks) < scene.ask.limit and not scene.plan.stops(scene.running) and not scene.all_busy


def _close_lane(task: Task, scene: Scene) -> None:
    """Pass over the rest of a task's lane, if a need of the whole lane holds the task back."""
    for holdback in holdbacks(task, scene):
        if holdback.firm and holdback.need in task.lane.needs:
            scene.closed[task.lane] = holdback.code
            return


def _overtake(task: Task, scene: Scene) -> None:
    """Count a pick against the patience of the waiting tasks that it may delay."""
    delayed = [each.kept_for.task for each in delays(task, scene, binding=False) if each.kept_for]
    scene.patience |= {first.n: scene.patience_of(first) - 1 for first in delayed}


def _keep_place(task: Task, scene: Scene) -> Holdback:
    """Keep a place for a task if it is first in line for all that holds it back. Returns its chief holdback."""
    found = []
    for holdback in holdbacks(task, scene):
        if holdback.firm:
            return holdback
        found.append(holdback)
    scene.near_misses += any(holdback.near_miss for holdback in found)
    if all(holdback.first_in_line for holdback in found):
        scene.awaited.update(holdback.name for holdback in found)
        if len(scene.in_line) < MOST_PLACES:
            scene.in_line.append(task)
            if found[0].code != "reserved":  # or it lacks nothing yet, and only waits for its plan's turn
                since = next((each.since for each in scene.plan.ledger.kept if each.task == task.n), scene.clock)
                scene.reserve(Reservation(scene.plan.id, task, scene.claims(task), since))
    return found[0]
