"""Limits how many large requests are worked on at once, since a few together would need gigabytes.

A request waits in a line for a permit, which it keeps until its reply begins. Running them together would be no
faster, since they share one interpreter. A request in front may need a database connection or a plan's queue, so
nothing may wait in a line while it holds either.
"""

import asyncio
import ctypes
import gc
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar

import psutil

from longpole.core.model import Plan

T = TypeVar("T")
SMALL_BYTES = 128 * 1024  # a body up to this size waits in no line
# Past any of these a request is large: it may take 50 MB or more to work on.
LARGE_BYTES, _GRAPH_SIZE, _TEXT_BYTES = 1_000_000, 25_000, 10_000_000

_large, _medium = asyncio.Semaphore(1), asyncio.Semaphore(8)
# Workers' calls have lines of their own, so that a lease does not run out behind an import.
_large_of_workers, _medium_of_workers = asyncio.Semaphore(1), asyncio.Semaphore(32)
_SLACK_BYTES = 20_000_000


class Permits:
    """The permits that one request has. A new instance serves the current task and the tasks that it starts."""

    def __init__(self) -> None:
        self.lines: list[asyncio.Semaphore] = []
        self.reader: asyncio.Task[Any] | None = None  # the task that is inside `read`
        _permits.set(self)

    async def take(self, line: asyncio.Semaphore) -> None:
        if line not in self.lines:
            await line.acquire()
            self.lines.append(line)

    def give_up(self) -> None:
        while self.lines:
            self.lines.pop().release()


_permits: ContextVar[Permits] = ContextVar("permits")


class _MustWait(Exception):
    pass


async def for_size(size: int, *, worker: bool = False) -> None:
    """Call before bringing a body of more than `SMALL_BYTES` into memory."""
    large, medium = (_large_of_workers, _medium_of_workers) if worker else (_large, _medium)
    await _permits.get().take(large if size > LARGE_BYTES else medium)


def before_long_poll() -> bool:
    """Whether a dispatch may wait for work. If its body is large it may not, as it would hold up its line."""
    if _large_of_workers in (permits := _permits.get()).lines:
        return False
    permits.give_up()
    return True


async def for_whole(plan: Plan, text_bytes: int = 0) -> None:
    """Call before reading all of a plan. Inside `read`, a large plan then waits for its turn."""
    large = plan.bulk > _GRAPH_SIZE or text_bytes > _TEXT_BYTES
    permits = _permits.get(None)
    if large and permits and permits.reader is asyncio.current_task():
        if _large.locked() and _large not in permits.lines:
            raise _MustWait  # the caller holds a connection, so it cannot wait here
        await permits.take(_large)


async def read(view: Callable[[], Awaitable[T]]) -> T:
    """Run a view that changes nothing. If it turns out large while the line is busy, wait and call it again."""
    permits = _permits.get()
    permits.reader = asyncio.current_task()
    try:
        with suppress(_MustWait):
            return await view()
        await permits.take(_large)
        return await view()
    finally:
        permits.reader = None


async def return_memory() -> None:
    """Give freed memory back to the system after work on a large plan. The C library would otherwise keep it."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # only glibc has it, and needs it
    process = psutil.Process()
    resting, blocks = process.memory_info().rss, sys.getallocatedblocks()
    while True:
        await asyncio.sleep(2)
        # While a large plan is still in use, a collection would stall every caller and free nothing.
        if process.memory_info().rss > resting + _SLACK_BYTES and sys.getallocatedblocks() < 2 * blocks:
            gc.collect()
            if trim:
                trim(0)
            resting = process.memory_info().rss
