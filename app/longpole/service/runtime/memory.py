"""Returns freed memory to the system after work on a large plan. The C library would otherwise keep it."""

import asyncio
import ctypes
import gc
import sys

import psutil

_SLACK_BYTES = 20_000_000


async def keep_small() -> None:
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
