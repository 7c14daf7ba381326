"""Every task's reasons, around one decision."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from functools import cache, partial, reduce
from itertools import islice
from operator import or_
from typing import NotRequired

from typing_extensions import TypedDict

from longpole.core import limits, wording
from longpole.core.explain import reasons
from longpole.core.explain.reasons import Reason, reason
from longpole.core.graph import Chains
from longpole.core.model import DEAD, Plan, Rank, Stage, Status, Task
from longpole.core.scheduling import rules
from longpole.core.scheduling.decide import Decision, choose
from longpole.core.scheduling.details import Ahead
from longpole.core.scheduling.scene import Ask, Scene
from longpole.core.state.board import Board
from longpole.core.state.lanes import first_pool

SECTIONS = ("chosen", "running", "ready", "failed", "stranded", "blocked", "succeeded", "skipped")
# Where a page of the listing starts: a section, and the rank or plan order of the last task before it.
Cursor = tuple[int, Rank]
START: Cursor = (0, (-limits.EXACT, 0, 0, -1))


class Explained(TypedDict):
    """`chain` counts the unfinished tasks from this one on. `unlocks` wait for nothing else.

    A running task has the `progress` and `tokens` of its heartbeats.
    """

    id: str
    title: str
    status: Status
    chosen: bool
    chain: int
    on_longest_chain: bool
    unlocks: list[str]
    unlocks_total: int
    reasons: list[Reason]
    stage: NotRequired[Stage]
    agent: NotRequired[str | None]
    last_seen_at: NotRequired[datetime]
    progress: NotRequired[str | None]
    progress_age_seconds: NotRequired[float | None]
    tokens: NotRequired[int | None]


def listing(
    board: Board, decision: Decision, only: Status | None, cursor: Cursor, most: int
) -> list[tuple[Task, Cursor]]:
    """Tasks in the order of an explanation, each with the cursor that follows it."""
    picked = {pick.task.n for pick in decision.scene.picks}
    found: list[tuple[Task, Cursor]] = []
    for at, section in list(enumerate(SECTIONS))[cursor[0] :]:
        status: Status = "ready" if section == "chosen" else section  # type: ignore[assignment]
        room, after = most - len(found), (cursor if at == cursor[0] else START)[1]
        if not room or only not in (None, status):
            continue
        if status != "ready":
            tasks = board.having(status, room, after[3] + 1)
        elif section == "chosen":
            tasks = [pick.task for pick in decision.scene.picks if pick.task.rank > after][:room]
        else:
            tasks = list(islice((task for task in board.ready(after) if task.n not in picked), room))
        found += [(task, (at, task.rank)) for task in tasks]
    return found


def explain(board: Board, decision: Decision, tasks: Sequence[Task]) -> dict[int, list[Reason]]:
    """The reasons of each of these tasks."""
    scene = decision.scene
    scene.reader = board.actor
    waiting = [task for task in tasks if task.status in ("blocked", "stranded")]
    ended = (task for task in tasks if task.status in ("succeeded", "failed"))
    board.need_attempts((task.n, task.tally.current) for task in ended)
    board.need_specs(asking := [task for task in tasks if task.tally.question])
    roots = _roots(board, [task for task in waiting if task.status == "stranded"])
    shared = reasons.of_plan(board, scene)
    picks = {pick.task.n: pick for pick in scene.picks}

    found: dict[int, list[Reason]] = {}
    for task in tasks:
        if task.n in picks:
            found[task.n] = [reason("chosen", reasons.why(picks[task.n], scene))]
        elif task.status == "ready":
            found[task.n] = reasons.of_ready(board, decision, task, shared)
        elif task.status in ("blocked", "stranded"):
            own = reasons.of_task(board, scene, task)
            found[task.n] = _unmet(board, task, roots.get(task.n, []))
            found[task.n] += [each for each in own + shared if each["code"] in rules.LASTING]
        else:
            found[task.n] = [reasons.of_result(board, task)]
    _add_turns(board, scene, found)
    for task in asking:
        for each in found[task.n]:
            if each["code"] == "awaiting_answer":
                each["question"] = board.open_question(task) or ""
    return found


def _first_in_line(board: Board, scene: Scene, pool: str) -> Plan | None:
    """A plan that is served before this one: at the pool, or if `pool` is "", by workers that name no plan."""
    world, plan, queue = board.world, board.plan, board.world.queue
    world.review()
    workspaces: list[str] | None = None
    if pool:
        lanes = [lane for lane in queue.lanes if lane.pool == pool]
    else:
        anywhere, here = queue.turn("", "").asked_at, queue.turn(plan.workspace, "").asked_at
        if not anywhere or (here and anywhere < min(here, plan.created_at)):  # no worker serves all workspaces now
            workspaces = [plan.workspace] if here else []
        lanes = [lane for lane in queue.lanes if any(rules.eligible(lane, agent) for agent in scene.ask.agents)]
    firsts = {key for lane in lanes for key in queue.firsts(lane, workspaces)}
    for rival in sorted((world.boards[key] for key in firsts), key=lambda each: queue.order(each.plan, pool)):
        if queue.order(rival.plan, pool) >= queue.order(plan, pool):
            break
        if pool or choose(rival, Ask(1, scene.ask.agents, "least_busy")).scene.picks:
            return rival.plan
    return None


def _turn(scene: Scene, first: Plan, pool: str) -> tuple[Ahead, str]:
    ahead, who = Ahead(), "another workspace"
    if first.workspace == scene.plan.workspace:
        ahead, who = Ahead(plan=first.id), f"plan {first.id}"
    elif scene.shows(first.workspace):
        ahead, who = Ahead(workspace=first.workspace), f"the workspace {first.workspace}"
    where = f"At the pool {pool}" if pool else "With workers that serve several plans"
    return ahead, f"{where}, {who} goes first{', by priority' * (first.priority > scene.plan.priority)}."


def _add_turns(board: Board, scene: Scene, found: dict[int, list[Reason]]) -> None:
    """Say who goes first, where a task waits for nothing but a worker or a pool."""
    first_at = cache(partial(_first_in_line, board, scene))
    for n, own in found.items():
        if own and own[0]["code"] in ("chosen", "pool_full"):
            pool = "" if own[0]["code"] == "chosen" else first_pool(board.tasks[n].terms)
            if first := first_at(pool):
                own[0]["ahead"], words = _turn(scene, first, pool)
                own[0]["message"] += f" {words}"


def _roots(board: Board, stranded: list[Task]) -> dict[int, list[Task]]:
    """The failed or skipped tasks at the root of each stranding."""
    above = board.reach([task.n for task in stranded], {"stranded"}, up=True)
    tasks = [board.tasks[n] for n in sorted(above.union(task.n for task in stranded))]
    roots = [task for task in tasks if task.counts_as in ("failed", "skipped")]
    bit = {task.n: at for at, task in enumerate(roots)}
    masks: dict[int, int] = {}
    for task in sorted(tasks, key=lambda task: -task.measures.height):
        if task.status == "stranded":
            causes = (1 << bit[n] if n in bit else masks.get(n, 0) for n in board.up[task.n])
            masks[task.n] = reduce(or_, causes)
    return {
        task.n: [root for root, set_ in zip(roots, bin(masks[task.n])[:1:-1], strict=False) if set_ == "1"]
        for task in stranded
    }


def _unmet(board: Board, task: Task, roots: list[Task]) -> list[Reason]:
    found = []
    if failed := [root for root in roots if root.status == "failed"]:
        ids = [root.id for root in failed]
        message = f"It cannot start because {wording.listing(ids)} failed."
        found.append(reason("upstream_failed", message, ids, reasons.action_on("retry", board, failed[0])))
    if skipped := [root for root in roots if root.status == "skipped"]:
        ids = [root.id for root in skipped]
        message = f"It cannot start because {wording.listing(ids)} {'was' if len(ids) == 1 else 'were'} skipped."
        found.append(reason("upstream_skipped", message, ids, reasons.action_on("retry", board, skipped[0])))
    settled = DEAD | {"succeeded"} if found else {"succeeded"}
    if ids := board.names(n for n in board.up[task.n] if board.tasks[n].counts_as not in settled):
        found.append(waits_for(ids))
    return found


def waits_for(ids: list[str]) -> Reason:
    return reason("waiting_on_dependency", f"It waits for {wording.listing(ids)}.", ids)


def describe(
    board: Board, decision: Decision, chains: Chains | None, found: dict[int, list[Reason]], tasks: list[Task]
) -> list[Explained]:
    """Their titles are left for the caller to fill in."""
    agents = {pick.task.n: pick.agent.name for pick in decision.scene.picks}
    items = []
    for task in tasks:
        below = [board.tasks[n] for n in board.down[task.n]] if not task.met else []
        unlocks = board.names(t.n for t in below if t.unmet == 1 and t.status in ("blocked", "stranded"))
        item = Explained(
            id=task.id,
            title="",
            status=task.status,
            chosen=task.n in agents,
            chain=0 if task.finished else task.measures.chain,
            on_longest_chain=bool(chains and any(chains.members[task.n : task.n + 1])),
            unlocks=wording.shown(unlocks),
            unlocks_total=len(unlocks),
            reasons=found[task.n],
        )
        if task.stage:
            item["stage"] = task.stage
        if task.status == "running" and (attempt := board.current(task)):
            item["agent"], item["last_seen_at"] = attempt.agent, attempt.seen_at
            item["progress"], item["tokens"] = attempt.progress, attempt.tokens
            since = attempt.progress_at
            item["progress_age_seconds"] = (board.now - since).total_seconds() if since else None
        elif agents.get(task.n):
            item["agent"] = agents[task.n]
        items.append(item)
    return items


def root_blockers(board: Board, task: Task) -> list[Task]:
    """The tasks behind a task's unmet prerequisites that wait for nothing themselves."""
    waiting: set[Status] = {"blocked", "stranded"}
    above = board.reach([task.n] if task.status in waiting else [], waiting, up=True)
    tasks = (board.tasks[n] for n in above)
    roots = [root for root in tasks if root.status not in waiting and not root.met]
    return sorted(roots, key=lambda root: (root.status not in DEAD, root.rank))


def _unasked(board: Board) -> str:
    if (asked := board.world.asked_at(board.plan)) is None:
        return "yet"
    seconds = (board.now - asked).total_seconds()
    return f"for {wording.duration(seconds)}" if seconds > limits.GONE_SECONDS else "for it yet"


def summary(board: Board, decision: Decision, found: dict[int, list[Reason]]) -> str:
    plan = board.plan
    done = f"{plan.count('succeeded'):,} of {wording.count(plan.ledger.size, 'task')} succeeded"
    if plan.ledger.failures_allowed:
        done += f", {plan.ledger.failures_allowed:,} failed as allowed"
    parts = [f"{done}, {plan.count('running'):,} running." if plan.count("running") else f"{done}."]
    if plan.ledger.cycle:
        parts.append(f"This draft has a cycle: {wording.path(plan.ledger.cycle)}.")
    elif picks := [pick.task.id for pick in decision.scene.picks]:
        parts.append(f"Next: {wording.listing(picks)}.")
        if first := _first_in_line(board, decision.scene, ""):
            parts.append(_turn(decision.scene, first, "")[1])
        else:
            parts.append(f"Work is ready, and no worker has asked {_unasked(board)}.")
    elif plan.finished:
        parts.append("The plan is finished." if plan.state == "succeeded" else "The plan was cancelled.")
    elif held := [(board.tasks[n].id, each[0]) for n, each in found.items() if board.tasks[n].status == "ready"]:
        commonest = Counter(each["code"] for _, each in held).most_common(1)[0][0]
        name, cause = next(pair for pair in held if pair[1]["code"] == commonest)
        parts.append(f"Nothing can start now. {name}: {cause['message']}")
    elif plan.control != "active":
        parts.append(f"The plan is {plan.control}.")
    if problems := reasons.trouble(plan):
        parts.append(f"{'It is stuck' if plan.state == 'stuck' else 'Needs attention'}: {problems}.")
    return " ".join(parts)
