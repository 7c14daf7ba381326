"""A plan's longest chains. Those of a large plan are worked out on a copy, once for each shape of its graph."""

import asyncio
from dataclasses import dataclass, replace

from cachetools import LRUCache

from longpole.core import graph, limits, wording
from longpole.core.model import Actor
from longpole.core.scheduling.ranking import work_sizes
from longpole.core.state.board import Board
from longpole.schemas.explain import LongestChains
from longpole.service.replica import Replica
from longpole.service.session import MOST_WORK

_CHAIN_CHARACTERS = 300


@dataclass(frozen=True)
class ChainSummary:
    chains: graph.Chains | None  # None where the graph has a cycle
    shown: LongestChains


# Of large plans, by the plan's secret and the revision in which its graph last changed.
_summaries: LRUCache[tuple[str, int], asyncio.Task[ChainSummary]] = LRUCache(64)


async def of_large(replica: Replica, actor: Actor, plan_id: str) -> ChainSummary | None:
    """None for a plan that is small enough for `of`. The graph may have changed again by the time it returns."""
    board = replica.writer.world.by_id.get(plan_id)
    plan = board.plan if board else await replica.plan(plan_id, actor)
    if plan.bulk <= MOST_WORK:
        return None
    plan = await replica.plan(plan_id, actor)
    name = plan.secret, plan.ledger.reshaped_in

    async def work_out() -> ChainSummary:
        try:
            async with replica.snapshot(plan_id, actor) as session:
                copy = session.board
            return await asyncio.to_thread(of, copy)
        except BaseException:
            _summaries.pop(name, None)
            raise

    if name not in _summaries:
        _summaries[name] = asyncio.create_task(work_out())
    return await asyncio.shield(_summaries[name])


def of(board: Board) -> ChainSummary:
    if board.plan.ledger.cycle:
        return ChainSummary(None, LongestChains(length=0, total=0, total_is_exact=True, shown=[]))
    chains = graph.longest_chains(board.down, work_sizes(board.tasks))
    shown = [wording.shortened([board.tasks[n].id for n in chain], _CHAIN_CHARACTERS) for chain in chains.shown]
    exact = chains.total < limits.EXACT
    summary = LongestChains(length=chains.length, total=chains.total, total_is_exact=exact, shown=shown)
    return ChainSummary(replace(chains, shown=[]), summary)
