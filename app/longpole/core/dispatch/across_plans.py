"""A dispatch that names no plan: which plans give tasks, and what to say when none has any."""

from collections import Counter
from collections.abc import Collection, Mapping
from itertools import chain, islice

from msgspec.structs import replace

from longpole.core.dispatch import rounds
from longpole.core.dispatch.rounds import Idle, Request, Served
from longpole.core.scheduling import rules
from longpole.core.scheduling.decide import Decision
from longpole.core.state.board import Board
from longpole.core.state.lanes import Lane
from longpole.core.state.world import Label, World

_PLANS_OF_A_KIND = 3  # in an idle answer
_NEAR_MISSES = 32  # plans whose tasks are slightly too long to go ahead of a kept place, before a lane is given up


def serve(world: World, request: Request, workspaces: Collection[str] | None) -> list[Served]:
    """Give each task to the first plan in the queue that has one for this asker.

    A lane whose need holds back its first plan is passed over whole, so plans that are held back cost nothing.
    """
    found: list[Served] = []
    wanted, agents = request.ask.limit, request.ask.agents
    closed: set[Lane] = set()
    passed = set(world.locked)  # the keys of the plans that have nothing for this asker
    near_misses, awaited = 0, set[str]()
    world.note_asked(workspaces)
    # A round's own `limit` is only its plan's share. Forecasts and reports need to know that its worker is shared.
    across = {"across": "workspaces" if workspaces is None else "plans", "wanted": wanted}
    request = replace(request, said=request.said | across)
    while wanted:
        world.review()
        lanes = [
            each for each in world.queue.lanes if each not in closed and any(rules.eligible(each, a) for a in agents)
        ]
        if not (firsts := _firsts(world, lanes, workspaces, passed)):
            break
        for board, lane in firsts:
            if board.plan.key in passed:
                break  # another plan is now first in this lane
            share = wanted if wanted > 1 and _is_alone(world, board, lanes) else 1
            decision = rounds.choose(board, request, share)
            if decision.scene.picks:
                found.append(rounds.conclude(board, request, decision))
                wanted -= len(decision.scene.picks)
                break
            if decision.full:  # the agents or the reply have no room
                return found
            # Only the first plan in line for something keeps a place for it.
            rounds.wait(board, decision, keep_places=not decision.scene.awaited <= awaited)
            awaited |= decision.scene.awaited
            passed.add(board.plan.key)
            near_misses += decision.scene.near_misses
            if not _holds_for_all(decision, lane, near_misses > _NEAR_MISSES):
                break
            closed.add(lane)
    return found


def _firsts(
    world: World, lanes: list[Lane], workspaces: Collection[str] | None, passed: set[int]
) -> list[tuple[Board, Lane]]:
    """The first plan of each lane, by its turn at the lane's pool, in the order of their turns at a worker."""
    order, found = world.queue.order, []
    for lane in lanes:
        if boards := [world.boards[key] for key in world.queue.firsts(lane, workspaces, passed)]:
            found.append((min(boards, key=lambda each: order(each.plan, lane.pool)) if boards[1:] else boards[0], lane))
    return sorted(found, key=lambda first: order(first[0].plan, "")) if found[1:] else found


def _is_alone(world: World, board: Board, lanes: list[Lane]) -> bool:
    return not any(world.queue.firsts(lane, None, {board.plan.key}) for lane in lanes if lane in world.queue.lanes)


def _holds_for_all(decision: Decision, lane: Lane, near_miss_too: bool) -> bool:
    """Whether what held back a plan's tasks in a lane would also hold back those of the plans behind it."""
    scene = decision.scene
    for task in (task for task, _ in decision.passed if task.lane == lane):
        for holdback in rules.holdbacks(task, scene):
            own = holdback.kept_for and holdback.kept_for.order is None
            if holdback.need in lane.needs and not own and (near_miss_too or not holdback.near_miss):
                return True
    return False


def idle(world: World, request: Request, workspaces: Collection[str] | None) -> tuple[int | None, Idle]:
    """Why no plan gave a task, by a few of them, and the number of the last round that this recorded."""
    world.review()
    # Those that can go on by themselves come first, so that no number of others makes it seem that a person is needed.
    agents = request.ask.agents
    lanes = sorted(world.queue.lanes, key=lambda lane: not any(rules.eligible(lane, agent) for agent in agents))
    offering = (world.boards[key] for lane in lanes for key in world.queue.firsts(lane, workspaces))
    labels: list[Label] = ["running", "delayed", "unfinished"]
    groups = offering, *(world.labelled(label, workspaces) for label in labels)
    sample = dict.fromkeys(chain(*(islice(group, _PLANS_OF_A_KIND) for group in groups)))
    number, idles = None, dict[str, Idle | None]()
    for board in sample:
        decision = rounds.choose(board, replace(request, fits=lambda *_: True), 1)
        if decision.scene.picks:
            idles[board.plan.id] = Idle(state="waiting", message="It is being edited.", reason_counts={})
        elif board.offering and board.plan.key not in world.locked:
            served = rounds.conclude(board, request, decision, keep_places=False)
            number, idles[board.plan.id] = served.round, served.idle
        else:
            idles[board.plan.id] = rounds.why_idle(board, decision)[0]
    return number, idle_of_all({name: each for name, each in idles.items() if each})


def idle_of_all(idles: Mapping[str, Idle]) -> Idle:
    """One answer for these plans. A person is needed only if no plan can go on without one."""
    total: Counter[str] = Counter()
    for each in idles.values():
        total.update(each["reason_counts"])
    for state in ("waiting", "needs_person"):
        for name, each in idles.items():
            if each["state"] == state:
                found: Idle = {**each, "message": f"Plan {name}: {each['message']}", "reason_counts": dict(total)}
                if any(other.get("crowded") for other in idles.values()):
                    found["crowded"] = True
                return found
    return Idle(state="finished", message="No plan has work left.", reason_counts={})
