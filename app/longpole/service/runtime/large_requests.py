"""Large requests take turns, or a few of them would need gigabytes. They share one interpreter anyway.

The turn's holder may need a connection, or a place in a plan's queue, so nobody waits while holding either.
Edits in a queue therefore take no turn. Nor do workers' calls, whose bulk is plain text.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from longpole.core.model import Plan

T = TypeVar("T")
# Either takes about 50 MB to work on.
_BODY_BYTES, _GRAPH_SIZE = 1_000_000, 25_000

_turn = asyncio.Lock()
_in_line: set[asyncio.Task[Any]] = set()  # the requests that hold the turn or wait for it
_reading: set[asyncio.Task[Any]] = set()  # those that can start again


class _Taken(Exception):
    pass


async def for_body(data: bytes) -> None:
    if len(data) > _BODY_BYTES:
        await _take()


async def for_whole(plan: Plan) -> None:
    """Call before reading all of a plan. If another request has the turn, this one's `read` starts again."""
    request = _request()
    if plan.ledger.size + plan.ledger.edges // 4 > _GRAPH_SIZE and request in _reading:
        if _in_line and request not in _in_line:
            raise _Taken
        await _take()


async def read(view: Callable[[], Awaitable[T]]) -> T:
    """Run a request that changes nothing."""
    _reading.add(_request())
    try:
        with suppress(_Taken):
            return await view()
        await _take()
        return await view()
    finally:
        _reading.remove(_request())


def _request() -> asyncio.Task[Any]:
    request = asyncio.current_task()
    assert request
    return request


async def _take() -> None:
    """The turn lasts until the request ends, as its memory does."""
    if (request := _request()) not in _in_line:
        _in_line.add(request)
        request.add_done_callback(_in_line.remove)
        await _turn.acquire()
        request.add_done_callback(lambda _: _turn.release())
