"""A plan's longest chains, worked out once for each topology."""

import asyncio
from dataclasses import dataclass, replace
from weakref import WeakValueDictionary

from cachetools import LRUCache

from longpole.core import graph, limits, wording
from longpole.core.board import Board, Want
from longpole.schemas.explain import LongestChains
from longpole.service.session import Session
from longpole.store.board import reads

_CHAIN_CHARACTERS = 300


@dataclass(frozen=True)
class ChainSummary:
    chains: graph.Chains | None  # None where the graph has a cycle
    shown: LongestChains


# By `Ledger.topology`, which names a committed topology and is never reused.
_summaries: LRUCache[str, ChainSummary] = LRUCache(64)
_at_work: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


async def of(session: Session) -> ChainSummary:
    ledger = session.board.plan.ledger
    if ledger.cycle:
        return ChainSummary(None, LongestChains(length=0, total=0, total_is_exact=True, shown=[]))
    async with _at_work.setdefault(ledger.topology, asyncio.Lock()):
        if ledger.topology not in _summaries:
            _summaries[ledger.topology] = await _work_out(session)
        return _summaries[ledger.topology]


async def _work_out(session: Session) -> ChainSummary:
    chains = await asyncio.to_thread(graph.longest_chains, *await reads.topology(session.conn, session.board))
    # Only the ends of a long chain are shown, so only they are read.
    ends = [
        chain if len(chain) <= 2 * limits.IDS_SHOWN else chain[: limits.IDS_SHOWN] + chain[-1:]
        for chain in chains.shown
    ]
    names = Board(session.board.plan, session.board.now)
    await reads.fill(session.conn, names, Want(tasks={n for chain in ends for n in chain}))
    shown = [wording.shortened([names.tasks[n].id for n in chain], _CHAIN_CHARACTERS) for chain in ends]
    summary = LongestChains(
        length=chains.length, total=chains.total, total_is_exact=chains.total < limits.EXACT, shown=shown
    )
    return ChainSummary(replace(chains, shown=[]), summary)
