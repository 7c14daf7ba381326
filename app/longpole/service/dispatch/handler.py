"""POST /dispatch: apply the outcomes that it carries, then find work, waiting for it if asked to."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, cast

import msgspec

from longpole.core import permissions, wording
from longpole.core.dispatch import across_plans, rounds
from longpole.core.dispatch.outcomes import WorkerReport
from longpole.core.dispatch.rounds import Idle, Request, Served
from longpole.core.execution import leases
from longpole.core.model import Actor, Agent
from longpole.core.problems import Problem
from longpole.core.scheduling import kept
from longpole.core.scheduling.scene import Ask
from longpole.core.state.board import Board, Heavy, Locked
from longpole.core.state.world import World
from longpole.schemas.work import Dispatch, Dispatched, RefusedOutcome, Reported, Weights
from longpole.service import idempotency
from longpole.service.dispatch import reports
from longpole.service.dispatch.jobs import Jobs
from longpole.service.idempotency import Key
from longpole.service.replica import Replica
from longpole.service.session import Session, Wait
from longpole.service.writer import Call, NotLoaded

_USUAL_WEIGHTS = Weights()
_RENEWAL_SECONDS = 2  # a waiting dispatch asks again this often, which keeps its places
_SLICE_SECONDS = 0.005


async def dispatch(
    replica: Replica,
    actor: Actor,
    body: Dispatch,
    key_header: str | None = None,
    left: Callable[[], Awaitable[None]] = asyncio.Future,
) -> Dispatched:
    """`left` returns when the client has hung up."""
    if body.agents is not None and (body.agent or body.capabilities or not body.agents):
        detail = "`agents` takes at least one registered agent, and does not go with `agent` or `capabilities`."
        raise Problem("invalid", detail)
    key = None if body.dry_run else idempotency.key_of(key_header, actor, body.agent, "dispatch", body)
    request = _Dispatch(replica, actor, body, key, await _reports(body))
    call = request.call()
    reply: Dispatched
    try:
        reply, later = await replica.submit(call)
    except Heavy:
        await request.report_singly()
        reply, later = await replica.submit(call := request.call())
    return await request.wait(call, later, left) if later else reply


async def _reports(body: Dispatch) -> list[WorkerReport | Reported | RefusedOutcome]:
    found: list[WorkerReport | Reported | RefusedOutcome] = []
    pause_at = time.monotonic() + _SLICE_SECONDS
    for outcome in body.outcomes or ():
        if time.monotonic() > pause_at:  # megabytes of outputs would stall other callers
            await asyncio.sleep(0)
            pause_at = time.monotonic() + _SLICE_SECONDS
        try:
            found.append(reports.report_of(outcome))
        except Problem as problem:
            found.append(_shown(problem))
    return found


def _shown(outcome: Reported | Problem) -> Reported | RefusedOutcome:
    return (
        RefusedOutcome(accepted=False, code=outcome.code, detail=outcome.detail)
        if isinstance(outcome, Problem)
        else outcome
    )


def _idle(message: str) -> Idle:
    return Idle(state="waiting", message=message, reason_counts={})


def ask_of(world: World, body: Dispatch) -> Ask:
    if body.agents:
        if unknown := [name for name in body.agents if name not in world.agents]:
            detail = f"`agents` names {unknown[0]!r}, which is not registered."
            raise Problem("unknown_agent", detail, advice=f"PUT /agents/{unknown[0]} first.")
        agents = tuple(world.agents[name] for name in dict.fromkeys(body.agents))
    else:
        agent = world.agents.get(body.agent or "") or Agent(body.agent)
        if body.capabilities:
            agent = Agent(agent.name, (*agent.capabilities, *body.capabilities), "", agent.max_running)
        agents = (agent,)
    weights = body.weights or _USUAL_WEIGHTS
    return Ask(body.limit, agents, body.assignment, weights.fit, weights.load)


def _for_the_record(body: Dispatch) -> dict[str, Any]:
    said: dict[str, Any] = {}
    if body.agent:
        said["agent"] = body.agent
    if body.slots:
        said["slots"] = body.slots
    if body.capabilities:
        said["capabilities"] = wording.shown(body.capabilities)
    if body.agents:
        said |= {"agents": wording.shown(body.agents), "assignment": body.assignment}
    return said


class _Dispatch:
    def __init__(
        self,
        replica: Replica,
        actor: Actor,
        body: Dispatch,
        key: Key | None,
        said: list[WorkerReport | Reported | RefusedOutcome],
    ) -> None:
        self._replica, self._actor, self._body, self._key = replica, actor, body, key
        self._outcomes = said  # each becomes its result once that has committed
        self._workspaces = permissions.workspaces(actor, body.workspace)
        self._until = time.monotonic() + (0 if body.dry_run else body.wait_seconds)
        self._has_waited = self._has_left = self._is_patient = False

    def call(self) -> Call:
        weight = 20 + self._body.limit + len(self._outcomes)
        return Call(self._actor, self._act, weight=weight, key=self._key.name if self._key else None)

    async def _act(self, session: Session) -> Dispatched:
        """One look for work. The writer may run it many times, and only what commits counts."""
        world, body = session.world, self._body
        if session.earlier and self._key:
            return _replay(session, msgspec.json.decode(self._key.check(session.earlier).reply))
        if self._has_waited:
            await self._replica.token_cache.confirm(self._actor)
        if self._is_patient or body.dry_run:
            world.most_work = None
        board, ask, mark = self._board(session), ask_of(world, body), world.mark()
        results = self._report(world)
        world.most_work = None
        jobs = Jobs(session.texts)
        reply = Dispatched(round=None, tasks=jobs.jobs, outcomes=results)
        if self._has_left:
            for each in [board] if board else [world.boards[key] for key in world.keepers()]:
                if each.in_sight:
                    kept.leave(each, ask)
        if self._has_left or not body.limit:
            reply["idle"] = _idle("No task was asked for.")
        else:
            self._take(session, board, Request(ask, body.lease_seconds, _for_the_record(body), jobs.fits), jobs, reply)
        if body.dry_run:
            world.undo(mark)
            reply["round"] = None
            for job in jobs.jobs:
                job["lease"] = job["lease_expires_at"] = None

        def committed() -> None:
            self._outcomes = list(results)
            jobs.fill()

        session.committed, session.reply_bytes = committed, jobs.size
        return reply

    def _board(self, session: Session) -> Board | None:
        if (name := self._body.plan) is None:
            return None
        board = session.open(name)
        if self._body.workspace not in (None, board.plan.workspace):
            detail = f"Plan {name!r} is in the workspace {board.plan.workspace!r}. Leave `workspace` out."
            raise Problem("plan_not_found", detail)
        return board

    def _report(self, world: World) -> list[Reported | RefusedOutcome]:
        """One refusal spoils nothing else."""
        if len(self._outcomes) > 1:
            reports.read_ahead(world, [said for said in self._outcomes if isinstance(said, WorkerReport)])
        return [
            _shown(reports.by_lease(world, said)) if isinstance(said, WorkerReport) else said for said in self._outcomes
        ]

    def _take(self, session: Session, board: Board | None, request: Request, jobs: Jobs, reply: Dispatched) -> None:
        world = session.world
        served = [rounds.serve(board, request)] if board else across_plans.serve(world, request, self._workspaces)
        for each in served:
            for task, attempt in each.started:
                jobs.add(each.board, task, attempt)
        reply["round"] = served[0].round if served else None
        if jobs.jobs:
            session.reply = self._key.reply(_stored(served, reply), world.now) if self._key else None
            return
        idle = served[0].idle if served else None
        if (
            time.monotonic() < self._until
            and not self._replica.writer.closing
            and not (idle and idle["state"] == "finished")
        ):
            key, agents = board.plan.key if board else None, request.ask.agents
            alike = tuple((agent.capabilities, agent.max_running is None or agent.name) for agent in agents)
            session.wait = Wait(key, request.ask, (key, self._workspaces, alike))
        elif idle:
            reply["idle"] = idle
        if not (session.wait or idle) or not (self._has_waited or idle):
            reply["round"], reply["idle"] = across_plans.idle(world, request, self._workspaces)

    async def report_singly(self) -> None:
        """For when an outcome changes much of a large plan. The request's names have been checked by then."""
        self._is_patient = True
        for at, said in enumerate(self._outcomes):
            address = isinstance(said, WorkerReport) and leases.address(said.lease)
            if (
                isinstance(said, WorkerReport)
                and address
                and (board := self._replica.writer.world.boards.get(address.plan))
            ):
                try:
                    self._outcomes[at] = await reports.apply(self._replica, self._actor, board.plan.id, said)
                except Problem as problem:
                    if problem.status == 503:  # a worker would take a refusal as final, and drop its result
                        raise

    async def wait(self, call: Call, later: Any, left: Callable[[], Awaitable[None]]) -> Dispatched:
        """Stand in line until there is work, the plan has finished, the time is up or the client has gone."""
        replica, gone = self._replica, asyncio.ensure_future(left())
        self._has_waited = True
        try:
            while True:
                try:
                    if later is None:
                        reply, later = await replica.submit(call := self.call())
                    else:
                        seconds = min(_RENEWAL_SECONDS, self._until - time.monotonic())
                        await asyncio.wait([later, gone], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
                        self._has_left = gone.done()
                        replica.writer.wake(call)
                        reply, later = await later
                    if later is None:
                        break
                except (Problem, Locked, NotLoaded) as error:
                    later = None
                    if isinstance(error, Problem) and (reply_now := await self._after(error, gone)):
                        return reply_now
        finally:
            replica.writer.waiting.remove(call)
            has_gone = gone.done()
            gone.cancel()
        for job in reply["tasks"] if has_gone else ():
            with suppress(Problem):
                await reports.apply(
                    replica,
                    self._actor,
                    job["plan"],
                    WorkerReport("released", job["lease"] or "", retry_after_seconds=0),
                )
        return cast(Dispatched, reply)

    async def _after(self, problem: Problem, gone: asyncio.Future[None]) -> Dispatched | None:
        """The reply to a wait that met this refusal, or None to go on, as when the database is away for a moment."""
        if (
            problem.status == 503
            and time.monotonic() < self._until
            and not (self._replica.writer.closing or gone.done())
        ):
            await asyncio.sleep(0.25)
            return None
        if problem.status == 503 or not self._outcomes:
            raise problem
        idle = _idle(f"The outcomes were applied, but no task could be given. {problem.detail}")
        return Dispatched(round=None, tasks=[], outcomes=[o for o in self._outcomes if isinstance(o, dict)], idle=idle)


def _stored(served: list[Served], reply: Dispatched) -> dict[str, Any]:
    """What a repeat with the same Idempotency-Key needs in order to get this reply again."""
    picks = [(attempt.plan, attempt.task, attempt.serial) for each in served for _, attempt in each.started]
    return {"round": reply["round"], "picks": picks, "outcomes": reply["outcomes"]}


def _replay(session: Session, stored: dict[str, Any]) -> Dispatched:
    """The first reply, with those of its leases that are still live."""
    jobs = Jobs(session.texts)
    for key, n, serial in stored["picks"]:
        board = session.world.boards.get(key)
        for attempt in board.live.get(n, ()) if board and board.in_sight else ():
            if board and attempt.serial == serial and jobs.fits(board, board.tasks[n]):
                jobs.add(board, board.tasks[n], attempt)
    session.committed, session.reply_bytes = jobs.fill, jobs.size
    reply = Dispatched(round=stored["round"], tasks=jobs.jobs, outcomes=stored["outcomes"])
    if not jobs.jobs:
        reply["idle"] = _idle("The leases given for this Idempotency-Key have ended. Ask again with a new key.")
    return reply
