"""Places that outlast a round, so that they hold against other plans and against the plan's other workers.

A round that leaves its asker with room notes in the ledger which tasks it waits for. Such a place lasts a few
seconds, and asking again renews it. Whoever reads one judges its task afresh, so no edit has to know of it.

Places cannot wait for each other, because they hold in one order: that among plans, and within a plan, rank.
"""

from collections.abc import Iterator
from functools import cache, partial
from heapq import nsmallest

from msgspec.structs import replace

from longpole.core import limits
from longpole.core.model import Kept, Task
from longpole.core.scheduling import rules
from longpole.core.scheduling.reservations import MOST_PLACES, Reservation
from longpole.core.scheduling.scene import Ask, Scene
from longpole.core.state.board import Board
from longpole.core.state.lanes import first_pool

SECONDS = 10  # how long a place outlasts the dispatch that asked for its task
_RENEWAL_SECONDS = 3  # so that idle polls seldom write
_MOST_RIVALS = 16  # places of other plans that a round respects


def scene_of(board: Board, ask: Ask) -> Scene:
    """A scene with the places from earlier rounds that this one must respect."""
    world, plan = board.world, board.plan
    scene = Scene(plan, world.held, ask, world.now)
    if plan.pools or plan.has_paths:
        scene.grown_at = max(world.grown_at, plan.ledger.grown_at)
        if world.held.spent:
            scene.teams = cache(partial(_teams, board))
        if world.keeping:
            scene.order, scene.rivals = partial(world.queue.order, plan), partial(_rivals, board)
        for place, task in _in_force(board) if plan.ledger.kept else ():
            # Only for tasks that this asker may not take. `decide` comes to the others, and keeps their places.
            if not any(rules.eligible(task.terms, agent) for agent in ask.agents) and not any(
                rules.delays(task, scene)
            ):
                scene.reserve(Reservation(plan.id, task, board.claims(task), place.since))
    return scene


def _teams(board: Board, name: str) -> int:
    """The plan's workspace, and the others that have workers and ready tasks for a pool, at its priority or above."""
    world, found = board.world, {board.plan.workspace}
    world.review()
    for lane in world.queue.lanes:
        if any(need.endswith(f" {name}") for need in lane.needs):
            for plan in (world.boards[key].plan for key in world.queue.firsts(lane, None)):
                asked = world.asked_at(plan)
                asks = asked and (board.now - asked).total_seconds() < limits.ASKED_PRECISION_SECONDS + SECONDS
                if plan.priority >= board.plan.priority and (asks or world.held.shares[plan.workspace, ""]):
                    found.add(plan.workspace)
    return len(found)


def _waiting(board: Board) -> Iterator[tuple[Kept, Task]]:
    """The places whose tasks wait for nothing but a pool, a path or a worker.

    One that has lapsed is remembered for as long again, so that a worker who was busy for a moment keeps its turn.
    """
    since = board.now.timestamp() - SECONDS
    for place in board.plan.ledger.kept:
        task = board.tasks[place.task]
        if place.until > since and task.status == "ready" and not (task.due_at or rules.first_awaited(task)):
            yield place, task


def _in_force(board: Board) -> Iterator[tuple[Kept, Task]]:
    now, capacity = board.now.timestamp(), board.world.held.capacity
    for place, task in _waiting(board):
        if place.until > now and all(units <= capacity.get(name, 0) for name, units in board.claims(task).pools):
            yield place, task


def _rivals(board: Board) -> list[Reservation]:
    """The first places that other plans keep for anything that this one may need."""
    world, now, found = board.world, board.now.timestamp(), []
    for key in set[int]().union(*(world.keeping.get(resource, ()) for resource in board.plan.resources)):
        rival = world.boards.get(key)
        if rival is None or all(place.until <= now for place in rival.plan.ledger.kept):
            for resource in board.plan.resources:
                world.keeping.get(resource, set()).discard(key)
                if not world.keeping.get(resource, True):
                    del world.keeping[resource]
        elif rival is not board and not rival.plan.stops(len(rival.live)):
            for place, task in _in_force(rival):
                order = world.queue.order(rival.plan, first_pool(task.terms))
                found.append(Reservation(rival.plan.id, task, rival.claims(task), place.since, order))
    wanted = set(board.plan.pools)
    near = [each for each in found if each.claims.clashes or not wanted.isdisjoint(each.task.terms.uses)]
    return nsmallest(_MOST_RIVALS, near, key=lambda each: each.order or ())


def note(board: Board, scene: Scene, *, full: bool) -> None:
    """Call once the round's picks have started. `full` says that its asker has no room for more."""
    now, agents = board.now.timestamp(), scene.ask.agents
    before = {place.task: place for place, _ in _waiting(board)}
    places: dict[int, Kept] = {}
    for task in () if full else scene.in_line:
        if able := [agent for agent in agents if rules.eligible(task.terms, agent) and scene.has_room(agent)]:
            place = before.get(task.n) or Kept(task.n, now, 0, None)
            fresh = place.until > now + SECONDS - _RENEWAL_SECONDS
            places[task.n] = place if fresh else Kept(task.n, place.since, now + SECONDS, able[0].name)
    for n, place in before.items():
        if n not in places and len(places) < MOST_PLACES:
            gone = any(agent.name == place.agent and rules.eligible(board.tasks[n].terms, agent) for agent in agents)
            places[n] = replace(place, until=min(place.until, now)) if gone else place
    if (kept := tuple(sorted(places.values(), key=lambda place: (place.since, place.task)))) != board.plan.ledger.kept:
        board.open()
        board.plan.ledger.kept = kept
        board.world.stir(board)


def leave(board: Board, ask: Ask) -> None:
    """End the places that were kept for an asker who has gone."""
    names, kept = {agent.name for agent in ask.agents}, board.plan.ledger.kept
    if any(place.agent in names for place in kept):
        board.open()
        board.plan.ledger.kept = tuple(place for place in kept if place.agent not in names)
