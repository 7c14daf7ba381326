"""What callers bring to a plan's shared transaction, and the order in which it serves them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from longpole.core import limits, wording
from longpole.core.board import Board, Loading
from longpole.core.execution import attempts, outcomes
from longpole.core.execution.attempts import Beat
from longpole.core.execution.outcomes import Report
from longpole.core.model import Actor, Agent, Attempt, Task
from longpole.core.problems import Problem
from longpole.core.scheduling import dispatch
from longpole.core.scheduling.dispatch import Served
from longpole.core.scheduling.scene import Ask
from longpole.schemas.work import Dispatch, Job, Refused, Renewed, Reported, Weights
from longpole.service.idempotency import Key

_USUAL_WEIGHTS = Weights()


@dataclass(slots=True)
class Call:
    """What one request wants of one plan. An empty one only ends the leases that are overdue."""

    actor: Actor | None = None
    reports: Sequence[Report] = ()
    heartbeat: Beat | None = None
    dispatch: Dispatch | None = None
    limit: int = 0
    room: int = limits.DISPATCH_BYTES  # left in the request's reply
    lowered: bool = False  # `limit` was lowered to the tasks that fit in that room
    # Under an Idempotency-Key, each plan that gives tasks stores one part of the reply.
    key: Key | None = None
    part: int = 0
    last_part_at: int = 0  # this many tasks complete the request
    earlier_outcomes: Sequence[Reported | Refused | None] = ()  # all of the request's, with None for `reports`

    @property
    def weight(self) -> int:
        """Roughly what it costs to serve, in tasks asked for and outcomes."""
        return 20 + self.limit + len(self.reports)


@dataclass(slots=True)
class Answer:
    refusal: Problem | None = None
    outcomes: list[Reported | Problem] = field(default_factory=list)
    renewed: Renewed | None = None
    served: Served | None = None
    jobs: list[Job] = field(default_factory=list)
    reply_full: bool = False  # the next task did not fit
    more: bool = False  # the plan has work left to offer

    @property
    def started(self) -> Sequence[tuple[Task, Attempt]]:
        return self.served.started if self.served else ()


def shown(outcome: Reported | Problem) -> Reported | Refused:
    if isinstance(outcome, Problem):
        return Refused(accepted=False, code=outcome.code, detail=outcome.detail)
    return outcome


def agent_names(dispatches: Iterable[Dispatch | None]) -> set[str]:
    return {name for body in dispatches if body for name in body.agents or [body.agent or ""] if name}


def asking_agents(batch: Iterable[Call]) -> set[str]:
    return agent_names(call.dispatch for call in batch if call.limit)


def unknown_agent(name: str) -> Problem:
    detail = f"`agents` names {name!r}, which is not registered."
    return Problem("unknown_agent", detail, advice=f"PUT /agents/{name} first.")


def ask_of(board: Board, body: Dispatch, limit: int) -> Ask:
    """The registered agents that `body` names must be on the board."""
    if body.workspace not in (None, board.plan.workspace):
        detail = f"Plan {board.plan.id!r} is in the workspace {board.plan.workspace!r}. Leave `workspace` out."
        raise Problem("plan_not_found", detail)
    if body.agents:
        if unknown := [name for name in body.agents if name not in board.agents]:
            raise unknown_agent(unknown[0])
        agents = tuple(board.agents[name] for name in dict.fromkeys(body.agents))
    else:
        agent = board.agents.get(body.agent or "") or Agent(body.agent)
        if body.capabilities:
            agent = Agent(agent.name, (*agent.capabilities, *body.capabilities), "", agent.max_running)
        agents = (agent,)
    weights = body.weights or _USUAL_WEIGHTS
    return Ask(limit, agents, body.assignment, weights.fit, weights.load)


def _for_the_record(call: Call, body: Dispatch) -> dict[str, Any]:
    said: dict[str, Any] = {"limit": call.limit}
    if body.agent:
        said["agent"] = body.agent
    if body.slots:
        said["slots"] = body.slots
    if body.capabilities:
        said["capabilities"] = wording.shown(body.capabilities)
    if body.agents:
        said |= {"agents": wording.shown(body.agents), "assignment": body.assignment}
    return said


def report(board: Board, said: Report) -> Loading[Reported]:
    task, status, woken, repeat = yield from outcomes.report(board, said)
    return Reported(
        plan=board.plan.id,
        task=task,
        status=status,
        accepted=True,
        code=None,
        repeat=repeat,
        now_ready=woken and wording.shown(woken),
        now_ready_total=len(woken),
    )


def serve(board: Board, calls: Sequence[Call]) -> Loading[list[Answer]]:
    """Everyone's outcomes and heartbeats, then everyone's dispatch. One refusal spoils nothing else."""
    answers, asks = [], []
    for call in calls:
        board.actor, answer = call.actor, Answer()
        answers.append(answer)
        try:
            ask = ask_of(board, call.dispatch, call.limit) if call.dispatch and call.limit else None
            if call.heartbeat:
                task, attempt = yield from attempts.heartbeat(board, call.heartbeat)
                answer.renewed = Renewed(lease_expires_at=attempt.expires_at, stop=task.tally.stopping)
        except Problem as problem:
            answer.refusal = problem
            continue
        asks.append((call, answer, ask))
        for said in call.reports:
            try:
                answer.outcomes.append((yield from report(board, said)))
            except Problem as problem:
                answer.outcomes.append(problem)
    for call, answer, ask in asks:
        if ask and call.dispatch:
            board.actor = call.actor
            request = _for_the_record(call, call.dispatch)
            answer.served = yield from dispatch.serve(board, ask, call.dispatch.lease_seconds, request)
        answer.reply_full = call.lowered and len(answer.started) == call.limit
    return answers
