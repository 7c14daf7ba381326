"""One dispatch request on its way through the plans that it touches."""

from dataclasses import dataclass, field, replace

from longpole.core.execution import attempts
from longpole.core.execution.outcomes import Report
from longpole.core.model import Actor
from longpole.core.problems import Problem
from longpole.schemas.work import Dispatch, Job, Refused, Reported
from longpole.service.dispatch import calls, payload, reports
from longpole.service.dispatch.calls import Answer, Call
from longpole.service.idempotency import Key
from longpole.service.replica import Replica
from longpole.store.board.reads import no_plan
from longpole.store.queries import plans, pools_agents


@dataclass(slots=True)
class DispatchRequest:
    replica: Replica
    actor: Actor
    body: Dispatch
    key: Key | None
    # One for each outcome; None while it is still to be applied.
    results: list[Reported | Refused | None] = field(default_factory=list)
    # Those outcomes, by plan. They ride in that plan's round.
    riding: dict[str, list[tuple[int, Report]]] = field(default_factory=dict)
    # What the present look has found.
    round: int | None = None
    jobs: list[Job] = field(default_factory=list)
    answers: dict[str, Answer] = field(default_factory=dict)

    async def sort_outcomes(self) -> None:
        """Refuse the malformed ones, apply those that need a transaction of their own, and let the rest ride."""
        alone = []
        for at, outcome in enumerate(self.body.outcomes or ()):
            self.results.append(None)
            try:
                said = reports.report_of(outcome)
                plan_id = await reports.plan_of(self.replica, said.lease)
                if self.body.dry_run and not reports.shares_a_round(said):
                    async with self.replica.view(plan_id, self.actor) as session:  # a refusal would spoil the board
                        await session.run(calls.report(session.board, said))
            except Problem as problem:
                self._refuse(at, problem)
                continue
            if reports.shares_a_round(said) or self.body.dry_run:
                self.riding.setdefault(plan_id, []).append((at, said))
            else:
                alone.append((at, plan_id, said))
        if alone or self.body.plan is None or self.riding.keys() - {self.body.plan}:
            await self._check_names()
        for at, plan_id, said in alone:
            try:
                self.results[at] = await reports.apply(self.replica, self.actor, plan_id, said)
            except Problem as problem:
                self._refuse(at, problem)

    async def deliver(self, but: str | None = None) -> None:
        """Apply the outcomes that will not ride with a request for work."""
        for plan_id in [plan_id for plan_id in self.riding if plan_id != but]:
            try:
                await self.ask(plan_id, 0)
            except Problem as problem:
                for at, _ in self.riding.pop(plan_id):
                    self._refuse(at, problem)

    async def ask(self, plan_id: str, limit: int, part: int = 0, enough: int = 0) -> Answer:
        """One round of one plan. For `part` and `enough`, see `Key`."""
        riding, dry = self.riding.get(plan_id, ()), self.body.dry_run
        key = self.key and replace(self.key, part=part, enough=enough, outcomes=tuple(self.results))
        call = Call(self.actor, [said for _, said in riding], None, self.body, limit, key)
        answer = await (self._rehearse(plan_id, call) if dry else self.replica.queue.share(plan_id, call))
        if answer.refusal:
            raise answer.refusal
        for (at, _), result in zip(riding, answer.outcomes, strict=True):
            self.results[at] = calls.shown(result)
        if not dry:  # a dry run's outcomes leave no trace, so they must come along each time
            self.riding.pop(plan_id, None)
            self.round = answer.served.round if answer.served and not self.jobs else self.round
        self.jobs += answer.jobs
        self.answers[plan_id] = answer
        return answer

    async def _rehearse(self, plan_id: str, call: Call) -> Answer:
        async with self.replica.view(plan_id, self.actor, calls.first_want([call], capped=False)) as session:
            [answer] = await session.run(calls.play(session.board, [call]))
            if answer.served:
                answer.jobs = await payload.read(session.conn, session.board, answer.served.started)
        for job in answer.jobs:
            job["lease"] = job["lease_expires_at"] = None
        return answer

    def _refuse(self, at: int, problem: Problem) -> None:
        if problem.status == 503:
            raise problem
        self.results[at] = calls.shown(attempts.unknown_lease() if problem.code == "plan_not_found" else problem)

    async def _check_names(self) -> None:
        """A request that will be refused must not have changed anything first."""
        body = self.body
        if body.plan is None and not body.agents:
            return
        async with self.replica.db.connection() as conn:
            if body.plan is not None and await plans.key_of(conn, body.plan) is None:
                raise no_plan(body.plan)
            if body.agents and (unknown := set(body.agents) - await pools_agents.registered(conn, body.agents)):
                raise calls.unknown_agent(min(unknown))
