"""The hard rules: when each one holds a task back, and what is then said. Rank never overrides a rule.

To add one, name its code in `Hold` (or `Stop`, if it holds back the whole plan), check it in `holdbacks`
(or `Plan.stops`), and give it a row in `RULES`.
"""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from itertools import islice
from math import ceil
from typing import Literal, NamedTuple

from msgspec import Struct

from longpole.core import limits, wording
from longpole.core.model import Agent, Claims, Stop, Task, Terms
from longpole.core.scheduling.details import Action, Details, details, resize_pool
from longpole.core.scheduling.reservations import Reservation
from longpole.core.scheduling.scene import Scene
from longpole.core.state.board import Board
from longpole.core.state.holdings import AGENT, expected_seconds, subject
from longpole.core.state.lanes import Lane, agent_need, pool_need

Hold = Literal[
    "awaiting_answer", "awaiting_approval", "backing_off", "exceeds_pool", "pool_full", "path_conflict",
    "reserved", "no_eligible_agent", "agent_busy",
]  # fmt: skip
OF_PEOPLE = frozenset({"awaiting_answer", "awaiting_approval"})
_RUNNERS_READ = 200  # the running tasks among whose agents an able one is looked for
_NEAR_MISSES = 32  # after this many in a round, durations are rounded up, so that lanes can be passed over whole


class Holdback(Struct, frozen=True, gc=False):
    code: Hold
    need: str  # any ready task that has this same need is held back too
    name: str = ""  # what is held
    first_in_line: bool = False  # no task of its plan is ahead of it for that, so it may have a place kept
    kept_for: Reservation | None = None
    near_miss: bool = False  # a slightly shorter task with the same need would not be held back

    @property
    def firm(self) -> bool:
        """Whether all tasks with this need can be passed over with no further look."""
        return not (self.first_in_line or self.near_miss)


def holdbacks(task: Task, scene: Scene) -> Iterator[Holdback]:
    """What holds back this task, the longest-lasting first."""
    terms = task.terms
    if terms.needs_approval or task.tally.question:
        yield from _awaited(task)
    if task.due_at is not None and task.due_at > scene.now:
        yield Holdback("backing_off", "backing_off")
    if terms.milestone:
        return
    able = scene.ask.agents
    if terms.requires or terms.assignee is not None:
        able = tuple(agent for agent in able if eligible(terms, agent))
        if not able:
            yield Holdback("no_eligible_agent", agent_need(terms))
    if terms.uses or terms.reads or terms.writes:
        yield from collisions(scene.claims(task), scene.units, scene.held.capacity, scene.awaited)
        for name, units in scene.claims(task).pools if scene.teams else ():
            if units + scene.units[name] <= scene.held.capacity.get(name, 0) and scene.paced_until(name):
                yield Holdback("pool_full", pool_need(name, units), name)
        if scene.reservations or scene.rivals:
            yield from delays(task, scene)
    if scene.capped and not any(map(scene.has_room, able)):
        for agent in able:
            yield Holdback("agent_busy", agent_need(terms), f"{AGENT}{agent.name}")


def _awaited(task: Task) -> Iterator[Holdback]:
    if task.tally.question:
        yield Holdback("awaiting_answer", "awaiting_answer")
    if task.gated:
        yield Holdback("awaiting_approval", "awaiting_approval")


def first_awaited(task: Task) -> Holdback | None:
    """The first of a task's holdbacks that only a person can lift, and that needs no scene to tell."""
    return next(_awaited(task), None) if task.terms.needs_approval or task.tally.question else None


def collisions(
    claims: Claims, in_use: Mapping[str, int], capacity: Mapping[str, int], awaited: Container[str] = ()
) -> Iterator[Holdback]:
    for name, units in claims.pools:
        size = capacity.get(name, 0)
        if units > size:
            yield Holdback("exceeds_pool", pool_need(name, units), name)
        elif units + in_use[name] > size:
            yield Holdback("pool_full", pool_need(name, units), name, name not in awaited)
    for name in claims.clashes:
        if in_use[name]:
            yield Holdback("path_conflict", name, name, name not in awaited)


def delays(task: Task, scene: Scene, *, binding: bool = True) -> Iterator[Holdback]:
    """The reservations whose tasks this one might delay by taking what is free: those that bind it, or the others."""
    claims = scene.claims(task)
    for name, units in (*claims.pools, *((name, 0) for name in claims.clashes)):
        if not (scene.rivals or name in scene.reservations) or units + scene.units[name] > scene.held.capacity.get(
            name, 0
        ):
            continue  # nothing is kept of it, or it is not free
        for reservation in scene.kept_at(name, task):
            if scene.binds(reservation, task) != binding or not (leeway := scene.leeway(reservation)):
                continue
            until, spare = leeway
            if units and units <= spare[name]:
                continue
            # With no time to lend, the need is that of a collision, so both share a lane.
            need, near_miss = pool_need(name, units) if units else name, False
            if until and (seconds := expected_seconds(task.terms, scene.plan)) is not None:
                rounded, exact = rounded_up(seconds), scene.near_misses < _NEAR_MISSES
                if scene.clock + (seconds if exact else rounded) <= until:
                    continue
                need, near_miss = f"{need}\t{rounded}", exact and scene.clock + rounded // 2 < until
            first = bool(reservation.order) and name not in scene.awaited
            yield Holdback("reserved", need, name, first, reservation, near_miss)


def rounded_up(seconds: float) -> int:
    """To a power of two."""
    return 1 << max(ceil(seconds) - 1, 0).bit_length()


def eligible(terms: Terms | Lane, agent: Agent) -> bool:
    if terms.assignee is not None and terms.assignee != agent.name:
        return False
    return not terms.requires or set(terms.requires).issubset(agent.capabilities)


class Case(NamedTuple):
    """One application of a rule, to be put into words. `names` are those of its holdbacks."""

    board: Board
    scene: Scene
    subject: Task | None = None  # None for a rule about the whole plan
    names: Sequence[str] = ()

    @property
    def task(self) -> Task:
        assert self.subject
        return self.subject


def _not_active(case: Case) -> Details:
    plan = case.scene.plan
    if plan.control == "draft":
        return details("The plan is a draft.", action=Action(verb="freeze", plan=plan.id))
    resume = Action(verb="resume", plan=plan.id) if plan.control == "paused" else None
    return details(f"The plan is {plan.control}.", action=resume)


def _budget_spent(case: Case) -> Details:
    plan = case.scene.plan
    spent = plan.ledger.tokens
    more = Action(verb="set_budget", plan=plan.id, fields={"token_budget": min(2 * spent + 1000, limits.EXACT)})
    return details(f"The plan has spent {spent:,} of its {plan.token_budget:,} tokens.", action=more)


def _who(holders: list[str], total: int, picks: list[str], picked: int) -> str:
    """Tell tasks that run from those that the same decision picked, which in an explanation have not started."""
    parts = [f"in use by {wording.listing(holders, total)}"] if total else []
    parts += [f"{wording.listing(picks, picked)} {'goes' if picked == 1 else 'go'} first"] if picked else []
    return ", and ".join(parts)


def _at_capacity(case: Case) -> Details:
    plan, scene = case.scene.plan, case.scene
    if not plan.max_running:
        one = Action(verb="set_max_running", plan=plan.id, fields={"max_running": 1})
        return details("The plan's max_running is 0.", action=one)
    running = [task.id for task in case.board.having("running", limits.IDS_SHOWN)]
    picks = [pick.task.id for pick in scene.picks[: limits.IDS_SHOWN]]
    who = _who(running, scene.running - len(scene.picks), picks, len(scene.picks))
    return details(f"The plan has {wording.count(plan.max_running, 'slot')}: {who}.", running + picks, scene.running)


def _needs_answer(case: Case) -> Details:
    plan, task, question = case.scene.plan.id, case.task.id, case.task.tally.question
    if not case.task.tally.review:
        answer = Action(verb="answer", plan=plan, task=task, fields={"text": "YOUR ANSWER"})
        return details(f"It asks: {question}", action=answer)
    found = details(f"Its work awaits review: {question}", action=Action(verb="accept", plan=plan, task=task))
    found["review"] = True
    return found


def _needs_approval(case: Case) -> Details:
    return details("It needs approval.", action=Action(verb="approve", plan=case.scene.plan.id, task=case.task.id))


def _backing_off(case: Case) -> Details:
    cause = case.task.tally.delayed_by
    found = details(f"It waits before its next attempt{f': {cause}' if cause else ''}.")
    found["until"] = case.task.due_at or case.scene.now
    return found


def _exceeds_pool(case: Case) -> Details:
    pool, capacity = subject(case.names[0]), case.scene.held.capacity.get(case.names[0], 0)
    units = case.task.terms.uses[pool]
    stored = case.scene.held.pools.get(case.names[0])
    larger = resize_pool(pool, units, stored.per_seconds if stored else None)
    return details(f"It needs {units:,} of the pool {pool}, whose capacity is {capacity:,}.", action=larger)


def _naming(message: str, own: str, tasks: list[tuple[str, str]], total: int) -> Details:
    """`tasks` are the responsible ones, each as its plan and its id."""
    found = details(message, [task for _, task in tasks], total)
    if any(plan != own for plan, _ in tasks):
        found["plans"] = [plan for plan, _ in tasks[: len(found["tasks"])]]
    return found


def _shown(case: Case, tasks: list[tuple[str, str]]) -> tuple[list[tuple[str, str]], list[str]]:
    """Those of these tasks that the reason may name, and words for them all."""
    own, boards = case.scene.plan.id, case.board.world.by_id
    shown = [(plan, task) for plan, task in tasks if plan == own or case.scene.shows(boards[plan].plan.workspace)]
    labels = [task if plan == own else f"{task} of plan {plan}" for plan, task in shown]
    return shown, labels + ["another workspace"] * (len(shown) < len(tasks))


def _in_use(sentence: str) -> Callable[[Case], Details]:
    """For a rule about held names. `sentence` is formatted with `what` is held, and `who` has it."""

    def say(case: Case) -> Details:
        held, own, names = case.scene.held, case.scene.plan.id, sorted(case.names)
        groups = [held.holders.get(name, {}) for name in names]
        first = (group[key] for group in groups for key in sorted(islice(group, limits.IDS_SHOWN)) if group[key].units)
        holders, labels = _shown(case, list(dict.fromkeys((each.plan, each.task) for each in first)))
        more = sum(max(len(group) - limits.IDS_SHOWN, 0) for group in groups) if len(holders) == len(labels) else 0
        picks = list(dict.fromkeys(each.task for name in names for each in case.scene.takers.get(name, {}).values()))
        what = wording.listing(sorted({subject(name) for name in names}))
        message = sentence.format(what=what, who=_who(labels, len(labels) + more, picks, len(picks)) or "its cap is 0")
        return _naming(message, own, holders + [(own, name) for name in picks], len(holders) + more + len(picks))

    return say


def _pool_full(case: Case) -> Details:
    scene = case.scene
    for name in case.names:
        if pool := scene.held.timed.get(name):
            in_use = scene.units[name] - (pool.capacity if pool.paused_until else 0)
            rate = f"has given its {pool.capacity:,} for {wording.duration(pool.per_seconds or 0)}"
            until = scene.held.free_at(name, in_use + case.task.terms.uses[pool.name] - pool.capacity)
            if not until and (until := scene.paced_until(name)):
                rate = "has given this workspace its share, and another workspace needs it too"
            found = details(f"The pool {pool.name} {'is paused' if pool.paused_until else rate}.")
            if until:
                found["until"] = until
            return found
    return _in_use("The pool {what} has no room for it: {who}.")(case)


def _kept(case: Case) -> Details:
    own = case.scene.plan.id
    places = (holdback.kept_for for holdback in delays(case.task, case.scene))
    tasks, labels = _shown(case, list(dict.fromkeys((place.plan, place.task.id) for place in places if place)))
    what = wording.listing(sorted({subject(name) for name in case.names}))
    message = f"It needs {what}, where a place is kept for {wording.listing(labels)}."
    return _naming(message, own, tasks, len(tasks))


def _no_agent(case: Case) -> Details:
    board, terms = case.board, case.task.terms
    needs = [f"the agent {terms.assignee}"] if terms.assignee else []
    needs += [f"an agent with {wording.listing(terms.requires)}"] if terms.requires else []
    message = f"It needs {', '.join(needs)}"
    agents = board.world.agents
    known = [*agents.values(), *filter(None, (task.tally.runner for task in board.having("running", _RUNNERS_READ)))]
    if able := sorted({agent.name or "an unnamed agent" for agent in known if eligible(terms, agent)}):
        return details(f"{message}, so it waits for {wording.listing(able)} to ask.")
    name = terms.assignee or "new-agent"
    has = agents[name].capabilities if name in agents else ()
    register = Action(verb="set_agent", agent=name, fields={"capabilities": sorted({*has, *terms.requires})})
    return details(f"{message}, and no such agent is registered or at work on the plan.", action=register)


class Rule(NamedTuple):
    say: Callable[[Case], Details]
    lasting: bool = False  # it will not pass by itself, so it is also given for tasks that are not ready yet
    crowded: bool = False  # it passes when running work ends
    shared: bool = False  # a change outside the plan can lift it


RULES: dict[Stop | Hold, Rule] = {
    "plan_not_active": Rule(_not_active, lasting=True),
    "budget_exhausted": Rule(_budget_spent, lasting=True),
    "plan_at_capacity": Rule(_at_capacity, crowded=True),
    "awaiting_answer": Rule(_needs_answer, lasting=True),
    "awaiting_approval": Rule(_needs_approval, lasting=True),
    "backing_off": Rule(_backing_off),
    "exceeds_pool": Rule(_exceeds_pool, lasting=True, shared=True),
    "pool_full": Rule(_pool_full, crowded=True, shared=True),
    "path_conflict": Rule(_in_use("It cannot have the path {what}: {who}."), crowded=True, shared=True),
    "reserved": Rule(_kept, crowded=True, shared=True),
    "no_eligible_agent": Rule(_no_agent, shared=True),
    "agent_busy": Rule(_in_use("No agent that may take it ({what}) has room: {who}."), crowded=True, shared=True),
}
LASTING = frozenset(code for code, rule in RULES.items() if rule.lasting)
CROWDED = frozenset(code for code, rule in RULES.items() if rule.crowded)
SHARED = frozenset(code for code, rule in RULES.items() if rule.shared)
