"""Large requests take turns, or a few of them would need gigabytes. They share one interpreter anyway.

Work in a plan's queue never waits for a turn, since the turn's holder may be waiting in that queue.
"""

import asyncio

from app.core.model import Plan

# Each takes about 50 MB to work on.
_LARGE_BODY, _LARGE_GRAPH = 1_000_000, 25_000

_turn = asyncio.Lock()
_holders: set[asyncio.Task[object]] = set()


async def for_body(data: bytes) -> None:
    if len(data) > _LARGE_BODY:
        await _take()


async def for_whole(plan: Plan) -> None:
    if plan.ledger.size + plan.ledger.edges // 4 > _LARGE_GRAPH:
        await _take()


async def _take() -> None:
    """The turn lasts until the request ends, as its memory does."""
    request = asyncio.current_task()
    if request and request not in _holders:
        await _turn.acquire()
        _holders.add(request)
        request.add_done_callback(_give_back)


def _give_back(request: asyncio.Task[object]) -> None:
    _holders.remove(request)
    _turn.release()
