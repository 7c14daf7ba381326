"""One dispatch request, and what it has done so far in the plans that it touches.

Its outcomes are applied before any task is taken, or in the same transaction. So once it holds a
lease, nothing that it must still do can fail.
"""

import asyncio
import time
from dataclasses import dataclass, field

from longpole.core import limits
from longpole.core.board import Want
from longpole.core.execution import attempts
from longpole.core.execution.outcomes import Report
from longpole.core.model import Actor
from longpole.core.problems import Problem
from longpole.schemas.work import Dispatch, Dispatched, Job, Refused, Reported
from longpole.service.dispatch import calls, reports, transaction
from longpole.service.dispatch.calls import Answer, Call
from longpole.service.idempotency import Key
from longpole.service.replica import Replica
from longpole.store.queries import pools_agents

_SLICE_SECONDS = 0.005


@dataclass(slots=True)
class DispatchRequest:
    replica: Replica
    actor: Actor
    body: Dispatch
    key: Key | None
    # One for each outcome; None while it is still to be applied.
    results: list[Reported | Refused | None] = field(default_factory=list)
    # Those still to be applied, by plan, each with its place in `results`.
    pending: dict[str, list[tuple[int, Report]]] = field(default_factory=dict)
    alone: list[tuple[int, str, Report]] = field(default_factory=list)  # those that need their own transaction
    has_begun: bool = False
    has_reported: bool = False  # an outcome has been committed
    must_repeat: bool = False  # the database went away in a write that may have given leases to its key
    round: int | None = None
    jobs: list[Job] = field(default_factory=list)
    room: int = limits.DISPATCH_BYTES  # left in the reply
    answers: dict[str, Answer] = field(default_factory=dict)  # of the plans asked since it last waited

    def reply(self) -> Dispatched:
        return Dispatched(round=self.round, tasks=self.jobs, outcomes=[each for each in self.results if each])

    async def sort_outcomes(self) -> None:
        """Refuse the malformed ones, and sort the rest into `pending` and `alone`. Nothing is written."""
        pause_at = time.monotonic() + _SLICE_SECONDS
        for at, outcome in enumerate(self.body.outcomes or ()):
            self.results.append(None)
            if time.monotonic() > pause_at:  # megabytes of outputs would stall other callers
                await asyncio.sleep(0)
                pause_at = time.monotonic() + _SLICE_SECONDS
            try:
                said = reports.report_of(outcome)
                plan_id = await reports.plan_of(self.replica, said.lease)
                if self.body.dry_run and not reports.can_share(said):
                    # On a board of its own first, since a refusal half-way would leave the board half changed.
                    async with self.replica.view(plan_id, self.actor) as session:
                        await session.run(calls.report(session.board, said))
            except Problem as problem:
                self._refuse(at, problem)
                continue
            if reports.can_share(said) or self.body.dry_run:
                self.pending.setdefault(plan_id, []).append((at, said))
            else:
                self.alone.append((at, plan_id, said))

    async def begin(self) -> None:
        """Check the request's names, and apply the outcomes that need a transaction of their own."""
        if self.has_begun:
            return
        if self.alone or self.pending.keys() - {self.body.plan} or self.body.plan is None:
            await self._check_names()
        self.has_begun = True
        for at, plan_id, said in self.alone:
            try:
                self.results[at] = await reports.apply(self.replica, self.actor, plan_id, said)
                self.has_reported = True
            except Problem as problem:
                self._refuse(at, problem)

    async def report_pending(self, but: str | None = None) -> None:
        """Apply the pending outcomes, except those of the plan `but`, which go with its request for work."""
        for plan_id in [plan_id for plan_id in self.pending if plan_id != but]:
            try:
                await self.ask(plan_id, 0)
            except Problem as problem:
                for at, _ in self.pending[plan_id]:
                    self._refuse(at, problem)
                del self.pending[plan_id]

    async def ask(self, plan_id: str, limit: int, part: int = 0, last_part_at: int = 0) -> Answer:
        """Apply a plan's pending outcomes and take up to `limit` of its tasks. `Call` explains the other two."""
        pending, dry = self.pending.get(plan_id, ()), self.body.dry_run
        call = Call(self.actor, [said for _, said in pending], None, self.body, limit, self.room)
        if self.key:
            call.key, call.part, call.last_part_at = self.key, part, last_part_at
            call.earlier_outcomes = tuple(self.results)
        try:
            answer = await (self._dry_run(plan_id, call) if dry else self.replica.queue.share(plan_id, call))
        except Problem as problem:
            self.must_repeat |= bool(self.key and limit) and problem.code == "database_unavailable"
            raise
        if answer.refusal:
            raise answer.refusal
        for (at, _), result in zip(pending, answer.outcomes, strict=True):
            self.results[at] = calls.shown(result)
        if not dry:  # a dry run saves no outcome, so its outcomes stay pending for the next question to that plan
            self.pending.pop(plan_id, None)
            # A repeat may have needed no write, and then nothing has checked that the request's key is new.
            self.has_reported |= any(not (isinstance(each, Problem) or each["repeat"]) for each in answer.outcomes)
            self.round = answer.served.round if answer.served and not self.jobs else self.round
        self.jobs += answer.jobs
        self.answers[plan_id] = answer
        return answer

    async def _dry_run(self, plan_id: str, call: Call) -> Answer:
        async with self.replica.db.snapshot() as conn:
            answer = await transaction.dry_run(conn, plan_id, call)
        for job in answer.jobs:
            job["lease"] = job["lease_expires_at"] = None
        return answer

    def _refuse(self, at: int, problem: Problem) -> None:
        if problem.status == 503:  # a worker would take a refusal as final, and drop its result
            raise problem
        self.results[at] = calls.shown(attempts.unknown_lease() if problem.code == "plan_not_found" else problem)

    async def _check_names(self) -> None:
        """Refuse an unknown plan, workspace or agent now, before an outcome is applied in another transaction."""
        body = self.body
        if body.plan is not None:
            async with self.replica.view(body.plan, self.actor, Want(agents=body.agents or ())) as session:
                if body.limit:
                    calls.ask_of(session.board, body, body.limit)
        elif body.agents:
            async with self.replica.db.connection() as conn:
                if unknown := set(body.agents) - await pools_agents.registered(conn, body.agents):
                    raise calls.unknown_agent(min(unknown))
