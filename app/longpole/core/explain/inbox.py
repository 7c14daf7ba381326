"""What plans need a person for. Only the tasks that wait for one are looked at, never a whole plan."""

from collections.abc import Collection
from itertools import islice
from typing import NamedTuple

from longpole.core import limits, wording
from longpole.core.explain import explanation, reasons
from longpole.core.explain.reasons import Reason
from longpole.core.model import Plan, Task
from longpole.core.scheduling import rules
from longpole.core.scheduling.decide import choose
from longpole.core.scheduling.scene import Ask
from longpole.core.state.board import Board
from longpole.core.state.holdings import POOL
from longpole.core.state.lanes import ACCEPTED, Lane
from longpole.core.state.world import World

_EACH, _SKIPPED = 100, 1_000  # the most read of a plan: for each kind of need, and of skipped tasks


class Needs(NamedTuple):
    of_plan: list[Reason]
    of_tasks: list[tuple[Task, Reason]]  # a skipped task is among them even if nothing waits for it
    more: bool


def plans(world: World, workspaces: Collection[str] | None) -> list[Board]:
    """Those that may have needs, the ones with a task that waits for a person first."""
    found = set(world.labelled("troubled", workspaces))
    offering = set[str]().union(*world.queue.lanes.values()) if workspaces is None else workspaces
    unserved = [workspace for workspace in offering if not world.is_served(workspace)]
    found.update(filter(world.deserted_for, world.labelled("unfinished", unserved)))
    for lane, lines in world.queue.lanes.items():
        if (firsts := world.queue.firsts(lane, workspaces)) and (
            ACCEPTED in lane.needs or _may_lack(world.boards[firsts[0]], lane)
        ):
            visible = (workspace for workspace in lines if workspaces is None or workspace in workspaces)
            found.update(world.boards[key] for workspace in visible for key in world.queue.keys(lane, workspace))
    return sorted(found, key=lambda board: (not board.plan.ledger.needs, board.plan.key))


def _may_lack(board: Board, lane: Lane) -> bool:
    """Whether the tasks of a lane need more than a pool has, or an agent that is not registered."""
    world, uses = board.world, board.tasks[board.lanes[lane][0][3]].terms.uses
    if any(units > world.held.capacity.get(POOL + pool, 0) for pool, units in uses.items()):
        return True
    return bool(lane.requires or lane.assignee) and not any(rules.eligible(lane, a) for a in world.agents.values())


def find(board: Board) -> Needs:
    plan = board.plan
    if plan.state in ("succeeded", "draining", "cancelled"):
        return Needs([], [], more=False)
    decision = choose(board, Ask(0))
    shared = reasons.of_plan(board, decision.scene)
    # A cap or a budget matters only to tasks that have yet to start.
    shared = [each for each in shared if "action" in each and (plan.control != "active" or unstarted(plan))]
    if plan.control == "draft":
        return Needs(shared, [], more=False)
    if board.world.deserted_for(board):
        message = f"Work is ready, but no worker has asked for any in over {wording.duration(limits.GONE_SECONDS)}."
        command = wording.command("run", [plan.id])
        shared.append({**reasons.reason("no_worker", message), "whole_plan": True, "command": command})
    failed = board.having("failed", _EACH + plan.ledger.failures_allowed) if plan.failures else []
    tasks = [task for task in failed if not task.met][:_EACH]
    for lane, ranks in board.lanes.items():
        if lane.needs & rules.OF_PEOPLE or (lane.offered and _may_lack(board, lane)):
            tasks += [board.tasks[rank[3]] for rank in ranks[:_EACH]]
    more = plan.ledger.needs > sum(bool(task.tally.need) for task in tasks)
    if plan.ledger.rejected or plan.count("stranded"):
        tasks += board.having("skipped", _SKIPPED)
        more |= plan.count("skipped") > _SKIPPED
    found = explanation.explain(board, decision, tasks)
    own = [(task, each) for task in tasks for each in found[task.n] if "action" in each and "whole_plan" not in each]
    accepted = islice((task for task in board.staged() if task.stage == "accepted"), _EACH)
    return Needs(shared, own + [(task, _accepted(plan, task)) for task in accepted], more)


def _accepted(plan: Plan, task: Task) -> Reason:
    found = reasons.reason("accepted", "Its work is accepted, and waits for a run to merge it.")
    found["command"] = wording.command("accept", [plan.id, task.id])
    return found


def unstarted(plan: Plan) -> int:
    return plan.count("ready", "blocked")
