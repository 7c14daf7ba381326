"""One request's round in one plan: decide, start the picks, and keep a record of why."""

from collections import Counter
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from hashlib import blake2b
from typing import Any, Literal, NamedTuple, NotRequired

from msgspec import Struct
from msgspec.structs import replace
from typing_extensions import TypedDict

from longpole.core import limits
from longpole.core.execution import attempts, needs
from longpole.core.execution.lifecycle import move
from longpole.core.explain import reasons
from longpole.core.explain.past_rounds import Round
from longpole.core.explain.reasons import Reason
from longpole.core.model import Agent, Attempt, Task
from longpole.core.scheduling import decide, kept, rules
from longpole.core.scheduling.decide import PASSED_SINGLY, Decision
from longpole.core.scheduling.scene import Ask, Scene
from longpole.core.state.board import Board
from longpole.core.state.lanes import first_pool

_IDLE_ANSWERS_KEPT = 32
_ASKED_PRECISION = timedelta(seconds=limits.ASKED_PRECISION_SECONDS)


class Idle(TypedDict):
    """Why no task was given. `waiting`: ask again. `needs_person`: someone has to act first.

    `crowded` says that ready tasks wait for what running ones hold. `until` is the end of the wait in `message`.
    """

    state: Literal["waiting", "needs_person", "finished"]
    message: str
    reason_counts: dict[str, int]
    crowded: NotRequired[bool]
    until: NotRequired[datetime]


class Request(Struct, frozen=True):
    ask: Ask
    lease_seconds: float | None = None
    said: dict[str, Any] = {}  # who asked, for the record
    fits: Callable[[Board, Task], bool] = lambda *_: True  # whether the reply has room for one more task


class Served(NamedTuple):
    board: Board
    round: int | None  # None if it was not recorded
    started: list[tuple[Task, Attempt]]
    idle: Idle | None


def serve(board: Board, request: Request) -> Served:
    return conclude(board, request, choose(board, request, request.ask.limit))


def choose(board: Board, request: Request, limit: int) -> Decision:
    ask = request.ask if limit == request.ask.limit else replace(request.ask, limit=limit)
    return decide.choose(board, ask, partial(request.fits, board))


def may_start(board: Board, ask: Ask) -> bool:
    """A quick look, for dispatches that wait. False only if a need of each lane holds back its first task."""
    scene = Scene(board.plan, board.world.held, ask, board.now)
    firsts = ((lane, board.tasks[ranks[0][3]]) for lane, ranks in board.lanes.items())
    return not (scene.all_busy or board.plan.stops(scene.running)) and any(
        all(each.need not in lane.needs for each in rules.holdbacks(task, scene)) for lane, task in firsts
    )


def conclude(board: Board, request: Request, decision: Decision, *, keep_places: bool = True) -> Served:
    """Carry out a decision, and record it."""
    board.open()
    plan, ledger, scene = board.plan, board.plan.ledger, decision.scene
    said = {"limit": scene.ask.limit, **request.said}
    record = Round(0, plan.revision, ledger.size, said, scene.running - len(scene.picks), plan.count("ready"))
    record.max_running = plan.max_running
    if record.ready > len(scene.picks):
        record.stops = _stops(board, decision)
        record.passed = {task.id: reasons.of_task(board, scene, task) for task, _ in decision.passed[:PASSED_SINGLY]}
        record.cut = len(decision.passed) > PASSED_SINGLY
    idle, lacks = (None, []) if scene.picks else why_idle(board, decision)
    for task, lack in lacks:
        needs.announce_lack(board, task, lack)
    record.seq = ledger.events
    started = _start(board, decision, request.lease_seconds)
    record.picks = [(task.id, attempt.serial, attempt.agent) for task, attempt in started]
    wait(board, decision, keep_places=keep_places)
    if started or ledger.asked_at is None or board.now - ledger.asked_at > _ASKED_PRECISION:
        ledger.asked_at = board.now
    return Served(board, _keep(board, record, idle), started, idle)


def wait(board: Board, decision: Decision, *, keep_places: bool) -> None:
    """Keep places for the tasks that were passed over, and put them in the lanes of what they wait for."""
    if keep_places and (decision.scene.in_line or board.plan.ledger.kept):
        kept.note(board, decision.scene, full=decision.full)
    if decision.passed:
        board.add_needs((task, holdback.need) for task, holdback in decision.passed)


def _start(board: Board, decision: Decision, lease_seconds: float | None) -> list[tuple[Task, Attempt]]:
    scene, plan, started = decision.scene, board.plan, []
    plan.ledger.last_agent = scene.last_agent
    if scene.picks:
        plan.ledger.lacks = ()
    for n, left in scene.patience.items():
        board.record(board.tasks[n], patience=left)
    for pick in scene.picks:
        task, agent = pick.task, pick.agent.name
        attempt = attempts.begin(
            board, task, agent, lease_seconds or task.terms.lease_seconds, reasons.why(pick, scene)
        )
        move(board, task, "running", {"agent": agent, "attempt": attempt.number})
        board.set_due(task, attempt.expires_at)
        if pick.agent.capabilities or (agent and plan.ledger.has_requirements):
            board.record(task, runner=Agent(agent, pick.agent.capabilities))
        board.world.spend(board.claims(task).pools, plan.workspace)
        board.world.take_turn(plan, first_pool(task.terms))
        started.append((task, attempt))
    return started


def _stops(board: Board, decision: Decision) -> list[Reason]:
    scene = decision.scene
    return reasons.of_plan(board, scene) + ([reasons.all_busy(board, scene)] if scene.all_busy else [])


def why_idle(board: Board, decision: Decision) -> tuple[Idle, list[tuple[Task, Reason]]]:
    """Also returns the tasks that lack a pool or an agent, if nothing can run for that."""
    plan, scene, ready = board.plan, decision.scene, board.plan.count("ready")
    stops = _stops(board, decision) if ready else reasons.of_plan(board, scene)
    counts: Counter[str] = Counter({stop["code"]: ready for stop in stops})
    examples: dict[str, Task] = {}  # one task for each need, as all with that need are held back alike
    for lane, code in scene.closed.items():
        counts[code] += len(board.lanes[lane])
    for task, holdback in decision.passed:
        counts[holdback.code] += task.lane not in scene.closed
        examples.setdefault(holdback.need, task)
    counts.update(running=plan.count("running"), waiting_on_dependency=plan.count("blocked"))
    counts.update(failed=plan.failures, stranded=plan.count("stranded"))

    def answer(state: Literal["waiting", "needs_person", "finished"], message: str) -> Idle:
        idle = Idle(state=state, message=message, reason_counts=dict(+counts))
        if idle["reason_counts"].keys() & rules.CROWDED:
            idle["crowded"] = True
        return idle

    if plan.finished:
        return answer("finished", "Every task is done." if plan.state == "succeeded" else "The plan was cancelled."), []
    if plan.state == "stuck":
        message = f"Nothing can run: {reasons.trouble(plan)}. The plan's explanation has remedies."
        return answer("needs_person", message), []
    for stop in stops:
        if "action" in stop or ready or stop["code"] == "plan_not_active":
            return answer("needs_person" if "action" in stop else "waiting", stop["message"]), []
    held_for_person = []
    for task in examples.values():
        found = reasons.of_task(board, scene, task)
        if not any("action" in each for each in found):
            idle = answer("waiting", f"{task.id} is next. {found[0]['message']}")
            if "until" in found[0]:
                idle["until"] = found[0]["until"]
            return idle, []
        held_for_person += [(task, each) for each in found if "action" in each]
    if board.live:
        return answer("waiting", f"Nothing can start until running work ends ({len(board.live):,} running)."), []
    if held_for_person:
        task, need = held_for_person[0]
        lacks = [each for each in held_for_person if each[1]["code"] in rules.SHARED]
        return answer("needs_person", f"{task.id} is next. {need['message']}"), lacks
    return answer("waiting", "The plan has no tasks yet."), []


def _keep(board: Board, record: Round, idle: Idle | None) -> int | None:
    """Store the record, and return its number.

    An idle one is not recorded if its answer is, or if many different ones have been since the last event.
    Otherwise agents that each get their own answer would add rounds for as long as they poll.
    """
    ledger = board.plan.ledger
    if idle:
        record.idle = idle["message"]
        causes = [(each["code"], each["tasks"]) for found in record.passed.values() for each in found]
        answer = repr((idle["state"], idle["reason_counts"], causes)).encode()
        key = f"{record.seq}:{blake2b(answer, digest_size=6).hexdigest()}"
        if key in ledger.idle:
            return ledger.idle[key]
        current = {known: number for known, number in ledger.idle.items() if known.startswith(f"{record.seq}:")}
        if len(current) >= _IDLE_ANSWERS_KEPT:
            return None
        ledger.idle = current | {key: ledger.rounds + 1}
    else:
        ledger.idle = {}
    ledger.rounds += 1
    for found in (record.stops, *record.passed.values()):
        for each in found:
            each.pop("action", None)  # it may be out of date when the record is read
    board.open().rounds.append(record)
    return ledger.rounds
