"""A plan's longest chains, worked out once for each topology."""

import asyncio
from dataclasses import dataclass, replace
from weakref import WeakValueDictionary

from app.core import graph, limits, wording
from app.core.board import Board, Want
from app.schemas.replies import LongestChains
from app.service.session import Session
from app.store import reads

_CHAIN_CHARACTERS = 300
_KEPT = 64


@dataclass(frozen=True)
class Shape:
    chains: graph.Chains | None  # None where the graph has a cycle
    shown: LongestChains


# By `Ledger.shape`, which names a committed topology and is never reused.
_shapes: dict[str, Shape] = {}
_at_work: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


async def of(session: Session) -> Shape:
    ledger = session.board.plan.ledger
    if ledger.cycle:
        return Shape(None, LongestChains(length=0, total=0, total_is_exact=True, shown=[]))
    async with _at_work.setdefault(ledger.shape, asyncio.Lock()):
        found = _shapes.pop(ledger.shape) if ledger.shape in _shapes else await _work_out(session)
        _shapes[ledger.shape] = found  # now the most recently used
    if len(_shapes) > _KEPT:
        del _shapes[next(iter(_shapes))]
    return found


async def _work_out(session: Session) -> Shape:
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
    return Shape(replace(chains, shown=[]), summary)
