"""One request's round: decide, start the picks, and keep a record of why."""

from collections import Counter
from datetime import datetime, timedelta
from hashlib import blake2b
from typing import Any, Literal, NamedTuple, NotRequired

from msgspec import Struct
from typing_extensions import TypedDict

from longpole.core.board import Board, Loading
from longpole.core.execution import attempts, needs
from longpole.core.execution.lifecycle import move
from longpole.core.explain import reasons
from longpole.core.explain.reasons import Reason
from longpole.core.model import Agent, Attempt, Plan, Task
from longpole.core.scheduling import kept, lanes, ready_queue, rules
from longpole.core.scheduling.decide import Decision
from longpole.core.scheduling.scene import Ask

_PASSED_KEPT = 10
_IDLE_ANSWERS_KEPT = 32
_ASKED_PRECISION = timedelta(seconds=10)  # so that idle polls seldom write


class Idle(TypedDict):
    """Why no task was given. `waiting`: ask again. `needs_person`: someone has to act first.

    `crowded` says that ready tasks wait for what running ones hold. `until` is the end of the back-off in `message`.
    """

    state: Literal["waiting", "needs_person", "finished"]
    message: str
    reason_counts: dict[str, int]
    crowded: NotRequired[bool]
    until: NotRequired[datetime]


class Record(Struct, omit_defaults=True):
    """What a round saw and did. Its size does not depend on the plan's."""

    seq: int  # the last event before it
    revision: int
    size: int
    request: dict[str, Any]
    running: int
    ready: int
    max_running: int | None = None
    picks: list[tuple[str, int, str | None]] = []  # task, serial, agent
    stops: list[Reason] = []
    passed: dict[str, list[Reason]] = {}
    cut: bool = False  # more were passed over than `passed` holds
    idle: str | None = None


class Served(NamedTuple):
    round: int | None  # None if it was not recorded
    started: list[tuple[Task, Attempt]]
    idle: Idle | None
    personal: bool  # another agent might have got another answer


def serve(board: Board, ask: Ask, lease_seconds: float | None, request: dict[str, Any]) -> Loading[Served]:
    plan, ledger = board.plan, board.plan.ledger
    decision = yield from ready_queue.choose(board, ask)
    scene = decision.scene
    record = Record(
        ledger.events + len(board.events),
        plan.revision,
        ledger.size,
        request,
        plan.count("running"),
        plan.count("ready"),
        plan.max_running,
    )
    if record.ready > len(scene.picks):
        yield from _note_passed(board, decision, record)
    idle = None if scene.picks else (yield from _idle(board, decision, record))
    record.seq = ledger.events + len(board.events)  # an idle round may have announced a need
    started = _start(board, decision, lease_seconds)
    record.picks = [(task.id, attempt.serial, attempt.agent) for task, attempt in started]
    if scene.in_line or ledger.kept:
        kept.note(board, scene, full=decision.full)
    if decision.passed:
        lanes.move_passed(board, decision.passed, scene.closed)
    if started or ledger.asked_at is None or board.now - ledger.asked_at > _ASKED_PRECISION:
        board.note_asked()
    personal = bool(idle and idle["reason_counts"].keys() & rules.PERSONAL)
    return Served(_keep(board, record, idle), started, idle, personal)


def _start(board: Board, decision: Decision, lease_seconds: float | None) -> list[tuple[Task, Attempt]]:
    scene, started = decision.scene, []
    board.plan.ledger.last_agent = scene.last_agent
    if scene.picks:
        board.plan.ledger.lacks = ()
    for n, left in scene.patience.items():
        board.record(board.tasks[n], patience=left)
    for pick in scene.picks:
        task, agent = pick.task, pick.agent.name
        seconds = lease_seconds or task.terms.lease_seconds
        why = reasons.why(pick, scene)
        attempt = attempts.begin_own(board, task, agent, seconds, why, board.held.claims(task).takes)
        move(board, task, "running", {"agent": agent, "attempt": attempt.number})
        board.set_due(task, attempt.expires_at)
        if pick.agent.capabilities or (agent and board.plan.ledger.has_requirements):
            board.record(task, runner=Agent(agent, pick.agent.capabilities))
        for name, _ in scene.takes(pick):
            board.held.add(name, scene.takers[name][task.n], (task.n, attempt.serial))
        started.append((task, attempt))
    return started


def _note_passed(board: Board, decision: Decision, record: Record) -> Loading[None]:
    scene = decision.scene
    record.stops = yield from reasons.of_plan(board, scene)
    if not any(map(scene.has_room, scene.ask.agents)):
        record.stops.append((yield from reasons.all_busy(board, scene)))
    for task, _ in decision.passed[:_PASSED_KEPT]:
        record.passed[task.id] = yield from reasons.of_task(board, scene, task)
    record.cut = len(decision.passed) > _PASSED_KEPT or any(board.plan.lanes[n].size > 1 for n in scene.closed)


def not_ready(plan: Plan) -> Counter[str]:
    """The part of `reason_counts` for the unfinished tasks that are not ready."""
    going = Counter(running=plan.count("running"), waiting_on_dependency=plan.count("blocked"))
    return going + Counter(failed=plan.count("failed"), stranded=plan.count("stranded"))


def _idle(board: Board, decision: Decision, record: Record) -> Loading[Idle]:
    plan, scene = board.plan, decision.scene
    counts: Counter[str] = Counter({stop["code"]: record.ready for stop in record.stops})
    examples: dict[str, Task] = {}  # one task for each need, as all with that need are held back alike
    for lane, code in scene.closed.items():
        counts[code] += plan.lanes[lane].size
    for task, holdback in decision.passed:
        counts[holdback.code] += task.lane not in scene.closed
        examples.setdefault(holdback.need, task)
    counts += not_ready(plan)

    def answer(state: Literal["waiting", "needs_person", "finished"], message: str) -> Idle:
        idle = Idle(state=state, message=message, reason_counts=dict(counts))
        if counts.keys() & rules.CROWDED:
            idle["crowded"] = True
        return idle

    if plan.state in ("succeeded", "cancelled"):
        return answer("finished", "Every task is done." if plan.state == "succeeded" else "The plan was cancelled.")
    if plan.state == "stuck":
        return answer("needs_person", f"Nothing can run: {reasons.trouble(plan)}. The plan's explanation has remedies.")
    for stop in record.stops or (yield from reasons.of_plan(board, scene)):
        if "action" in stop:
            return answer("needs_person", stop["message"])
        if record.ready or stop["code"] == "plan_not_active":
            return answer("waiting", stop["message"])
    held_for_person = []
    for task in examples.values():
        found = yield from reasons.of_task(board, scene, task)
        if not any("action" in each for each in found):
            idle = answer("waiting", f"{task.id} is next. {found[0]['message']}")
            if "until" in found[0]:
                idle["until"] = found[0]["until"]
            return idle
        held_for_person += [(task, each) for each in found if "action" in each]
    if record.running:
        return answer("waiting", f"Nothing can start until running work ends ({record.running:,} running).")
    if held_for_person:
        for task, need in held_for_person:
            if need["code"] in rules.SHARED:
                needs.announce_lack(board, task, need)
        task, need = held_for_person[0]
        return answer("needs_person", f"{task.id} is next. {need['message']}")
    return answer("waiting", "The plan has no tasks yet.")


def _keep(board: Board, record: Record, idle: Idle | None) -> int | None:
    """Record the round and return its number.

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
    board.rounds.append(record)
    return ledger.rounds
