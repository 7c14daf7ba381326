"""Improves a plan's order: learned durations for missing estimates, then the search."""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterable
from functools import partial
from random import Random

from msgspec.structs import replace

from longpole.core.editing import steps
from longpole.core.forecast import learning, order_search
from longpole.core.forecast.learning import OWN_PLAN, Lessons
from longpole.core.forecast.order_search import Found
from longpole.core.forecast.simulate import Model
from longpole.core.model import Actor, Plan, Terms
from longpole.core.problems import Problem
from longpole.core.scheduling import ranking
from longpole.core.state.board import Board
from longpole.core.state.sizing import topic_of
from longpole.schemas.forecast import Optimized
from longpole.service.replica import Replica
from longpole.service.runtime import processes
from longpole.service.runtime.processes import Left
from longpole.service.session import Session
from longpole.store.database import Connection
from longpole.store.queries import durations

log = logging.getLogger(__name__)

_MOST_TOPICS = 50


async def lessons(conn: Connection, plan: Plan, wanted: Iterable[Terms]) -> Lessons:
    topics = Counter(topic_of(terms, plan.workspace) or OWN_PLAN for terms in wanted)
    commonest = [topic for topic, _ in topics.most_common(_MOST_TOPICS)]
    return Lessons(await durations.recent(conn, plan, commonest), plan.workspace)


def _resize(board: Board, learned: dict[str, float]) -> None:
    ledger = board.plan.ledger
    if learned != ledger.sizing.learned or ledger.search:
        ledger.sizing, ledger.search = replace(ledger.sizing, learned=learned), None
        board.rank_afresh()
        ranking.refresh(board)


async def improve(replica: Replica, board: Board) -> Found | None:
    """Rank a copy of a plan by what has been learned by now, and search for its best order."""
    learned: dict[str, float] = {}
    if wanted := await asyncio.to_thread(learning.unestimated, board.tasks):
        async with replica.db.connection() as conn:
            learned = (await lessons(conn, board.plan, wanted.values())).seconds_for(wanted)

    def search_briefly() -> tuple[Model | None, Found | None]:
        """Returns the model if the search needs longer. Most small plans are settled sooner than a process starts."""
        _resize(board, learned)
        if order_search.obstacle(board.plan):
            return None, None
        model = order_search.model_for(board)
        if found := order_search.search_briefly(model, board.plan.revision, Random(0).random):
            order_search.adopt(board, found)
        return None if found else model, found

    model, found = await asyncio.to_thread(search_briefly)
    if model:
        job = partial(order_search.search, model, board.plan.revision, Random(0).random)
        try:
            found = await processes.run(job, "searches", order_search.__name__, tasks=len(model.tasks))
        except OSError as error:
            log.warning("The order search failed, so the longest chain goes first: %s", error)
        else:
            await asyncio.to_thread(order_search.adopt, board, found)
    return found


async def optimize(replica: Replica, actor: Actor, plan_id: str, left: Left) -> Optimized:
    """Search on a copy, holding neither a lock nor a connection, and then store the result."""
    async with replica.snapshot(plan_id, actor) as copy:
        steps.require_open(copy.board)
    seen = copy.board.plan
    found = await processes.unless_left(left, improve(replica, copy.board))

    async def act(session: Session) -> Optimized:
        board, plan = session.board, session.board.plan
        if (plan.key, plan.revision) != (seen.key, seen.revision):
            raise Problem("revision_conflict", "The plan was edited during the search. Ask again.")
        await session.run(_resize, board, seen.ledger.sizing.learned)
        if found:
            await session.run(order_search.adopt, board, found)
        board.emit("plan.optimized")
        result = plan.ledger.search
        return Optimized(
            message=order_search.obstacle(seen) or order_search.describe(plan) or "No order beat longest chain first.",
            changed=bool(result and result.saving),
            saving_seconds=result.saving if result else 0,
            expected_seconds=result.best_seconds if result else None,
            simulations=result.simulations if result else 0,
        )

    return await replica.edit(plan_id, actor, act)
