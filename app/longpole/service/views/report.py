"""GET /plans/{id}/report."""

from collections.abc import Callable
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from longpole.core.account import chain, report
from longpole.core.account.report import ChainLink, Report
from longpole.core.account.rewind import PlanHistory
from longpole.core.forecast import workers
from longpole.core.forecast.simulate import timings
from longpole.core.model import Actor
from longpole.service.replica import Replica
from longpole.service.session import Session
from longpole.store.queries import account, plans


async def _history(session: Session) -> PlanHistory:
    conn, board, plan = session.conn, session.board, session.board.plan
    events = await account.events(conn, plan)
    # The snapshot has ended overdue leases and back-offs, which the database may not show yet.
    events += [(board.now, event) for event in board.open().events]
    expired = {(each.task, each.number): each.ending for each in board.ended.values() if each and not each.parent}
    attempts = await account.attempts(conn, plan)
    for at, each in enumerate(attempts if expired else ()):
        if not each.ending and (ending := expired.get((each.task, each.number))):
            attempts[at] = replace(each, ending=ending, ended_at=board.now)
    end = events[-1][0] if plan.finished else board.now
    world, actor = session.world, session.actor
    workspaces = None if actor is None else (plan.workspace,) if actor.plan else actor.workspaces
    rates = {name: each.per_seconds for name, each in timings(world, plan.pools).items() if each.per_seconds}
    holds = await account.holds(conn, plan, end, max(rates.values(), default=0))
    if workers.are_shared(world, plan):
        holds += await account.rivals(conn, plan, end, world.agents)
    return PlanHistory(
        events,
        await account.refusing_rounds(conn, plan),
        attempts,
        holds,
        world.capacities(plan.pools),
        rates,
        await account.pauses(conn, plan, end),
        None if workspaces is None else await plans.ids_within(conn, workspaces),
    )


async def get(replica: Replica, actor: Actor, plan_id: str) -> Report:
    return await replica.study(plan_id, actor, _read)


async def _read(session: Session) -> Callable[[], Report]:
    return partial(report.report, session.board, await _history(session))


async def past(replica: Replica, actor: Actor, plan_id: str, task_id: str, at: datetime | None) -> ChainLink | None:
    return await replica.study(plan_id, actor, _read_past, task_id, at)


async def _read_past(session: Session, task_id: str, at: datetime | None) -> Callable[[], ChainLink | None]:
    board, task, history = session.board, session.board.find(task_id), await _history(session)

    def work() -> ChainLink | None:
        link = chain.link_at(board, history, task, at or board.now)
        return report.shown(link, board.plan.id) if link else None

    return work
