"""Places that outlast a round, so that they hold against other plans and against the plan's other workers.

A round that leaves its asker with room notes in the ledger which tasks it waits for. Such a place lasts a few
seconds, and asking again renews it. Whoever reads one judges its task afresh, so no edit has to know of it.

Places cannot deadlock, because all are in one order: the plan's priority, then how long the place has been
kept, then rank. A task counts as having waited as long as any task of its plan that it could hold back,
directly or through others.
"""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from math import inf

from msgspec.structs import replace

from longpole.core.board import Board, Loading, Want
from longpole.core.model import Kept, Rank, Task
from longpole.core.scheduling import rules
from longpole.core.scheduling.holdings import Claims, claims_of
from longpole.core.scheduling.reservations import MOST_PLACES, Reservation
from longpole.core.scheduling.scene import Ask, Scene

SECONDS = 10  # how long a place outlasts the dispatch that asked for its task
_RENEWAL_SECONDS = 3  # so that idle polls seldom write
_FIRST: Rank = (-inf, 0, 0, 0)


def _waiting(places: Iterable[Kept], tasks: dict[int, Task], now: datetime) -> list[tuple[Kept, Task]]:
    """The places whose tasks wait for nothing but a pool, a path or a worker.

    One that has lapsed is remembered for as long again, so that a worker who was busy for a moment keeps its turn.
    """
    return [
        (place, task)
        for place in places
        if place.until + SECONDS > now.timestamp() and (task := tasks.get(place.task))
        if task.status == "ready" and not rules.first_awaited(task) and (task.due_at or now) <= now
    ]


def _behind(task: Task) -> Rank:
    return *task.rank[:3], task.rank[3] + 1


def _linked(places: list[tuple[Kept, Task, Claims]], claims: Claims) -> list[tuple[Kept, Task]]:
    """The places that compete with these claims, and those that compete with them in turn."""
    wanted, found = set(claims.names), []
    while near := [entry for entry in places if any(name in wanted for name, _ in entry[2].takes)]:
        places = [entry for entry in places if entry not in near]
        for place, task, theirs in near:
            found.append((place, task))
            wanted.update(theirs.names)
    return found


def _in_force(board: Board, ask: Ask) -> Iterator[Reservation]:
    plan, now = board.plan, board.now.timestamp()
    own = [(place, task, board.held.claims(task)) for place, task in _waiting(plan.ledger.kept, board.tasks, board.now)]
    for place, task, claims in own:
        # The scan itself keeps a place for a task that this asker may take.
        if place.until > now and not any(rules.eligible(task.terms, agent) for agent in ask.agents):
            yield Reservation(plan.id, task, claims, task.rank)
    for rival in board.held.rivals:
        waiting = _waiting(rival.kept, {task.n: task for task in rival.tasks}, board.now)
        theirs = [(place, task, claims_of(task.terms, rival.workspace)) for place, task in waiting]
        for place, task, claims in theirs:
            if place.until > now:
                since = min(
                    [place.since, *(at.since for at, other in _linked(theirs, claims) if other.rank > task.rank)]
                )
                standing = -rival.priority, since, rival.key
                older = [ours for at, ours in _linked(own, claims) if (-plan.priority, at.since, plan.key) < standing]
                yield Reservation(rival.plan, task, claims, max(map(_behind, older), default=_FIRST))


def reservations(board: Board, ask: Ask) -> Loading[list[Reservation]]:
    """The places from earlier rounds that this one must respect. Other plans' are read along with any holdings."""
    held = board.held
    if unread := [place.task for place in board.plan.ledger.kept if place.task not in board.tasks]:
        yield Want(tasks=unread)
    while True:
        found = list(_in_force(board, ask))
        if not (unknown := {name for each in found for name in each.claims.names} - held.known):
            return [each for each in found if all(n <= held.capacity.get(pool, 0) for pool, n in each.claims.pools)]
        yield Want(held=unknown)


def note(board: Board, scene: Scene, *, full: bool) -> None:
    """Call once the round's picks have started. `full` says that its asker has no room for more."""
    plan, now = board.plan, board.now.timestamp()
    before = {place.task: place for place, _ in _waiting(plan.ledger.kept, board.tasks, board.now)}
    places: dict[int, Kept] = {}
    # A new place goes behind all that it has seen, even if the clock has not moved.
    newest = max([now, *(place.since + 1e-3 for rival in board.held.rivals for place in rival.kept)])
    for task in () if full else scene.in_line:
        able = [agent for agent in scene.ask.agents if rules.eligible(task.terms, agent) and scene.has_room(agent)]
        if able:
            place = before.get(task.n) or Kept(task.n, newest, 0, None)
            fresh = place.until > now + SECONDS - _RENEWAL_SECONDS
            places[task.n] = place if fresh else Kept(task.n, place.since, now + SECONDS, able[0].name)
    for n, place in before.items():
        if n not in places and len(places) < MOST_PLACES:
            terms = board.tasks[n].terms
            gone = any(agent.name == place.agent and rules.eligible(terms, agent) for agent in scene.ask.agents)
            places[n] = replace(place, until=min(place.until, now)) if gone else place
    kept = tuple(sorted(places.values(), key=lambda place: (place.since, place.task)))
    if kept != plan.ledger.kept:
        plan.ledger.kept = kept
        plan.kept_until = datetime.fromtimestamp(max(place.until for place in kept), UTC) if kept else None
        board.note_asked()
