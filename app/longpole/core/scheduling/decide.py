"""The decision. Dispatch, explain and the simulator all call `decide`."""

from collections.abc import Callable, Iterable

from msgspec import Struct

from longpole.core.model import Task
from longpole.core.scheduling import lanes
from longpole.core.scheduling.assignment import assign
from longpole.core.scheduling.rules import Holdback, holdbacks, stops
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
            scene.take(assign(task, text(task), scene))
            if not _has_room(scene):
                return Decision(scene, passed, full=True)
        else:
            passed.append((task, holdback))
            if task.lane and (shared := lanes.shared(scene.plan, task.lane, holdbacks(task, scene))):
                scene.closed[task.lane] = shared.code
    return Decision(scene, passed, full=False)


def _has_room(scene: Scene) -> bool:
    return (
        len(scene.picks) < scene.ask.limit
        and not stops(scene.plan, scene.running)
        and (not scene.capped or any(map(scene.has_room, scene.ask.agents)))
    )
