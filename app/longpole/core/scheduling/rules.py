"""The hard rules: when each one holds a task back, and what is then said. Rank never overrides a rule.

To add one, name its code in `Hold` (or `Stop`, if it holds back the whole plan), check it in `holdbacks`
(or `stops`), and give it a row in `RULES`.
"""

from collections.abc import Callable, Container, Iterator, Sequence
from math import ceil
from typing import Literal, NamedTuple

from msgspec import Struct

from longpole.core import limits, wording
from longpole.core.board import Board, Loading, Want
from longpole.core.explain.details import Action, Details, details
from longpole.core.model import Agent, Plan, Task, Terms
from longpole.core.scheduling.holdings import AGENT, Claims, expected_seconds, subject
from longpole.core.scheduling.reservations import Reservation
from longpole.core.scheduling.scene import Scene

Stop = Literal["plan_not_active", "budget_exhausted", "plan_at_capacity"]
Hold = Literal[
    "awaiting_answer", "awaiting_approval", "backing_off", "exceeds_pool", "pool_full", "path_conflict",
    "reserved", "no_eligible_agent", "agent_busy",
]  # fmt: skip
OF_PEOPLE = {"awaiting_answer": "answer", "awaiting_approval": "approval"}  # the need of each code
_RUNNERS_READ = 200  # the running tasks among whose agents an able one is looked for
_NEAR_MISSES = 32  # after this many in a round, durations are rounded up, so that lanes can be passed over unread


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


def stops(plan: Plan, running: int) -> list[Stop]:
    """What holds back every task of the plan."""
    found: list[Stop] = []
    if plan.control != "active":
        found.append("plan_not_active")
    if plan.token_budget is not None and plan.ledger.tokens >= plan.token_budget:
        found.append("budget_exhausted")
    if plan.max_running is not None and running >= plan.max_running:
        found.append("plan_at_capacity")
    return found


def holdbacks(task: Task, scene: Scene) -> Iterator[Holdback]:
    """What holds back this task, the longest-lasting first."""
    terms = task.terms
    if terms.needs_approval or task.tally.question:
        yield from _awaited(task)
    if task.due_at is not None and task.due_at > scene.now:
        yield Holdback("backing_off", "back-off")
    if terms.milestone:
        return
    able = scene.ask.agents
    if terms.requires or terms.assignee is not None:
        able = tuple(agent for agent in able if eligible(terms, agent))
        if not able:
            yield Holdback("no_eligible_agent", _agent_need(terms))
    if terms.uses or terms.reads or terms.writes:
        yield from collisions(scene.held.claims(task), scene.units, scene.held.capacity, scene.awaited)
        if scene.reservations:
            yield from delays(task, scene)
    if scene.capped and not any(map(scene.has_room, able)):
        for agent in able:
            yield Holdback("agent_busy", _agent_need(terms), f"{AGENT}{agent.name}")


def _awaited(task: Task) -> Iterator[Holdback]:
    if task.tally.question:
        yield Holdback("awaiting_answer", OF_PEOPLE["awaiting_answer"])
    if task.gated:
        yield Holdback("awaiting_approval", OF_PEOPLE["awaiting_approval"])


def first_awaited(task: Task) -> Holdback | None:
    """The first of a task's holdbacks that only a person can lift, and that needs no scene to tell."""
    return next(_awaited(task), None) if task.terms.needs_approval or task.tally.question else None


def collisions(
    claims: Claims, in_use: dict[str, int], capacity: dict[str, int], awaited: Container[str] = ()
) -> Iterator[Holdback]:
    for name, units in claims.pools:
        size = capacity.get(name, 0)
        if units > size:
            yield Holdback("exceeds_pool", f"{units} {name}", name)
        elif units + in_use.get(name, 0) > size:
            yield Holdback("pool_full", f"{units} {name}", name, name not in awaited)
    for name in claims.clashes:
        if in_use.get(name):
            yield Holdback("path_conflict", name, name, name not in awaited)


def delays(task: Task, scene: Scene, *, binding: bool = True) -> Iterator[Holdback]:
    """The reservations whose tasks this one might delay by taking what is free: those that bind it, or the others."""
    claims, reservations = scene.held.claims(task), scene.reservations
    wanted = [(name, units) for name, units in claims.pools if name in reservations]
    wanted += [(name, 0) for name in claims.clashes if name in reservations]
    for name, units in wanted:
        if units + scene.units.get(name, 0) > scene.held.capacity.get(name, 0):
            continue  # it is not free
        for reservation in reservations[name]:
            if reservation.task is task or task.rank < reservation.start or scene.binds(reservation, task) != binding:
                continue
            until, spare = scene.leeway(reservation)
            if units and units <= spare[name]:
                continue
            # With no time to lend, the need is that of a collision, so both share a lane.
            need, near_miss = f"{units} {name}" if units else name, False
            if until and (seconds := expected_seconds(task.terms, scene.plan)) is not None:
                rounded, exact = rounded_up(seconds), scene.near_misses < _NEAR_MISSES
                if scene.clock + (seconds if exact else rounded) <= until:
                    continue
                need, near_miss = f"{need}\t{rounded}", exact and scene.clock + rounded // 2 < until
            first = reservation.plan != scene.plan.id and name not in scene.awaited
            yield Holdback("reserved", need, name, first, reservation, near_miss)


def rounded_up(seconds: float) -> int:
    """To a power of two."""
    return 1 << max(ceil(seconds) - 1, 0).bit_length()


def eligible(terms: Terms, agent: Agent) -> bool:
    if terms.assignee is not None and terms.assignee != agent.name:
        return False
    return not terms.requires or set(terms.requires).issubset(agent.capabilities)


def _agent_need(terms: Terms) -> str:
    return repr((terms.assignee, terms.requires))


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


def _read_running(board: Board) -> Loading[None]:
    if len(board.by_status["running"]) < limits.IDS_SHOWN:
        yield from board.having("running", limits.IDS_SHOWN)


def _at_capacity(case: Case) -> Details:
    plan, scene = case.scene.plan, case.scene
    if not plan.max_running:
        one = Action(verb="set_max_running", plan=plan.id, fields={"max_running": 1})
        return details("The plan's max_running is 0.", action=one)
    running = [task.id for task in case.board.with_status("running")[: limits.IDS_SHOWN]]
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
    larger = Action(verb="set_pool", pool=pool, fields={"capacity": units})
    return details(f"It needs {units:,} of the pool {pool}, whose capacity is {capacity:,}.", action=larger)


def _naming(message: str, own: str, tasks: list[tuple[str, str]], total: int) -> Details:
    """`tasks` are the responsible ones, each as its plan and its id."""
    found = details(message, [task for _, task in tasks], total)
    if any(plan != own for plan, _ in tasks):
        found["plans"] = [plan for plan, _ in tasks[: len(found["tasks"])]]
    return found


def _labels(own: str, tasks: list[tuple[str, str]]) -> list[str]:
    return [task if plan == own else f"{task} of plan {plan}" for plan, task in tasks]


def _in_use(sentence: str) -> Callable[[Case], Details]:
    """For a rule about held names. `sentence` has a place for `what` is held, and for `who` has it."""

    def say(case: Case) -> Details:
        held, own, names = case.scene.held, case.scene.plan.id, sorted(case.names)
        holders = list(dict.fromkeys((each.plan, each.task) for name in names for each in held.holders.get(name, ())))
        total = len(holders) + sum(held.unnamed.get(name, 0) for name in names)
        picks = list(dict.fromkeys(each.task for name in names for each in case.scene.takers.get(name, {}).values()))
        what = wording.listing(sorted({subject(name) for name in names}))
        message = sentence.format(
            what=what, who=_who(_labels(own, holders), total, picks, len(picks)) or "its cap is 0"
        )
        return _naming(message, own, holders + [(own, name) for name in picks], total + len(picks))

    return say


def _kept(case: Case) -> Details:
    own = case.scene.plan.id
    places = (holdback.kept_for for holdback in delays(case.task, case.scene))
    tasks = list(dict.fromkeys((place.plan, place.task.id) for place in places if place))
    what = wording.listing(sorted({subject(name) for name in case.names}))
    message = f"It needs {what}, where a place is kept for {wording.listing(_labels(own, tasks))}."
    return _naming(message, own, tasks, len(tasks))


def _read_agents(board: Board) -> Loading[None]:
    if not board.has_roster:
        yield Want(roster=True)
    if len(board.by_status["running"]) < _RUNNERS_READ:
        yield from board.having("running", _RUNNERS_READ)


def _no_agent(case: Case) -> Details:
    board, terms = case.board, case.task.terms
    needs = [f"the agent {terms.assignee}"] if terms.assignee else []
    needs += [f"an agent with {wording.listing(terms.requires)}"] if terms.requires else []
    message = f"It needs {', '.join(needs)}"
    known = [*board.agents.values(), *filter(None, (task.tally.runner for task in board.by_status["running"].values()))]
    if able := sorted({agent.name or "an unnamed agent" for agent in known if eligible(terms, agent)}):
        return details(f"{message}, so it waits for {wording.listing(able)} to ask.")
    name = terms.assignee or "new-agent"
    has = board.agents[name].capabilities if name in board.agents else ()
    register = Action(verb="set_agent", agent=name, fields={"capabilities": sorted({*has, *terms.requires})})
    return details(f"{message}, and no such agent is registered or at work on the plan.", action=register)


class Rule(NamedTuple):
    say: Callable[[Case], Details]
    read: Callable[[Board], Loading[None]] | None = None  # puts on the board what `say` needs
    lasting: bool = False  # it will not pass by itself, so it is also given for tasks that are not ready yet
    crowded: bool = False  # it passes when running work ends
    shared: bool = False  # a change outside the plan can lift it
    personal: bool = False  # it depends on which agent asks


RULES: dict[Stop | Hold, Rule] = {
    "plan_not_active": Rule(_not_active, lasting=True),
    "budget_exhausted": Rule(_budget_spent, lasting=True),
    "plan_at_capacity": Rule(_at_capacity, _read_running, crowded=True),
    "awaiting_answer": Rule(_needs_answer, lasting=True),
    "awaiting_approval": Rule(_needs_approval, lasting=True),
    "backing_off": Rule(_backing_off),
    "exceeds_pool": Rule(_exceeds_pool, lasting=True, shared=True),
    "pool_full": Rule(_in_use("The pool {what} has no room for it: {who}."), crowded=True, shared=True),
    "path_conflict": Rule(_in_use("It cannot have the path {what}: {who}."), crowded=True, shared=True),
    "reserved": Rule(_kept, crowded=True, shared=True),
    "no_eligible_agent": Rule(_no_agent, _read_agents, shared=True, personal=True),
    "agent_busy": Rule(
        _in_use("No agent that may take it ({what}) has room: {who}."), crowded=True, shared=True, personal=True
    ),
}
LASTING = frozenset(code for code, rule in RULES.items() if rule.lasting)
CROWDED = frozenset(code for code, rule in RULES.items() if rule.crowded)
SHARED = frozenset(code for code, rule in RULES.items() if rule.shared)
PERSONAL = frozenset(code for code, rule in RULES.items() if rule.personal)
