"""Improves a plan's order: learned durations for missing estimates, then the search."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from random import Random

from msgspec.structs import replace

from longpole.core.board import Board, Loading
from longpole.core.editing import steps
from longpole.core.forecast import learning, order_search
from longpole.core.forecast.learning import OWN_PLAN, Lessons
from longpole.core.model import Actor, Terms
from longpole.core.problems import Problem
from longpole.core.scheduling import ranking
from longpole.schemas.forecast import Optimized
from longpole.service.replica import Replica
from longpole.service.session import Session
from longpole.store.queries import durations, pools_agents

_MOST_TOPICS = 50


async def lessons(session: Session, wanted: Iterable[Terms]) -> Lessons:
    plan = session.board.plan
    topics = Counter(learning.topic_of(terms, plan.workspace) or OWN_PLAN for terms in wanted)
    commonest = [topic for topic, _ in topics.most_common(_MOST_TOPICS)]
    return Lessons(await durations.recent(session.conn, plan.key, commonest), plan.workspace)


def _resize(board: Board, learned: dict[str, float]) -> Loading[None]:
    ledger = board.plan.ledger
    if learned != ledger.sizing.learned or ledger.search:
        ledger.sizing, ledger.search = replace(ledger.sizing, learned=learned), None
        board.rank_afresh()
        yield from ranking.refresh(board)


async def prepare(session: Session) -> dict[str, int]:
    """Rank a whole board by what has been learned by now. Returns the capacities of its pools."""
    board = session.board
    wanted = await asyncio.to_thread(learning.unestimated, board.tasks.values())
    learned = (await lessons(session, wanted.values())).seconds_for(wanted) if wanted else {}
    await session.run(_resize(board, learned))
    return await pools_agents.capacities(session.conn, board.plan.pools) if board.plan.pools else {}


async def find(board: Board, pools: dict[str, int]) -> order_search.Found | None:
    if order_search.obstacle(board.plan):
        return None
    return await asyncio.to_thread(order_search.search, board, pools, Random(0).random)


async def optimize(replica: Replica, actor: Actor, plan_id: str) -> Optimized:
    """Search on a snapshot, holding neither a lock nor a connection, and then store the result."""
    async with replica.view(plan_id, actor) as view:
        steps.require_open(view.board)
        await view.run(view.board.everything())
        pools = await prepare(view)
    seen = view.board.plan
    found = await find(view.board, pools)

    async def act(session: Session) -> Optimized:
        board, plan = session.board, session.board.plan
        if (plan.key, plan.revision) != (seen.key, seen.revision):
            raise Problem("revision_conflict", "The plan was edited during the search. Ask again.")
        await session.run(_resize(board, seen.ledger.sizing.learned))
        if found:
            await session.run(board.everything())
            await asyncio.to_thread(order_search.adopt, board, found)
        board.emit("plan.optimized")
        result = plan.ledger.search
        return Optimized(
            message=order_search.obstacle(seen) or order_search.describe(plan) or "No order beat longest chain first.",
            changed=bool(result and result.saving),
            saving_seconds=result.saving if result else 0,
            expected_seconds=result.best_seconds if result else None,
            simulations=result.simulations if result else 0,
        )

    return await replica.queue.edit(plan_id, actor, act)
