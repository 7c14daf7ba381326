"""The decision. Dispatch, explain and the simulator all call `decide`."""

from collections.abc import Callable, Iterable

from msgspec import Struct

from longpole.core.model import Task
from longpole.core.scheduling import lanes
from longpole.core.scheduling.assignment import assign
from longpole.core.scheduling.reservations import MOST_PLACES, Reservation
from longpole.core.scheduling.rules import Holdback, delays, holdbacks, stops
from longpole.core.scheduling.scene import Scene


class Decision(Struct, frozen=True, gc=False):
    scene: Scene  # as the decision left it; holds the picks
    passed: list[tuple[Task, Holdback]]  # in rank order
    full: bool  # it ran out of room, not out of tasks


def decide(scene: Scene, ready: Iterable[Task], text: Callable[[Task], str] = lambda _: "") -> Decision:
    """Take ready tasks in rank order, passing over those that a rule holds back, while there is room.

    `ready` may leave out the members of any lane in `scene.closed`. `text` gives a task's text, for assignment.
    """
    passed: list[tuple[Task, Holdback]] = []
    if not _has_room(scene):
        return Decision(scene, [], full=True)
    for task in ready:
        holdback = next(holdbacks(task, scene), None)
        if holdback is None:
            if scene.reservations:
                _overtake(task, scene)
            scene.take(assign(task, text(task), scene))
            if not _has_room(scene):
                return Decision(scene, passed, full=True)
        else:
            passed.append((task, holdback if holdback.firm else _keep_place(task, scene)))
            if task.lane and (shared := lanes.shared(scene.plan, task.lane, holdbacks(task, scene))):
                scene.closed[task.lane] = shared.code
    return Decision(scene, passed, full=False)


def _has_room(scene: Scene) -> bool:
    return (
        len(scene.picks) < scene.ask.limit
        and not stops(scene.plan, scene.running)
        and (not scene.capped or any(map(scene.has_room, scene.ask.agents)))
    )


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
                scene.reserve(Reservation(scene.plan.id, task, scene.held.claims(task), task.rank))
    return found[0]
