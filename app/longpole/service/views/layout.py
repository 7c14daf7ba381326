"""Where tasks and edges go in a drawing. Graphviz decides, in a process of its own."""

import asyncio
import logging
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import Hashable, Sequence
from contextlib import suppress

import msgspec

from longpole.service.views import layout_process

log = logging.getLogger(__name__)

WIDTH, HEIGHT = 184, 52  # of a task
_SECONDS = 5
_KEPT = 32
_ROW, _GAP = 12, 40

Point = tuple[float, float]
Edges = Sequence[tuple[int, int]]


class Layout(msgspec.Struct):
    centres: list[Point]
    curves: list[list[Point]]  # for each edge: its start, then three points a cubic segment
    rough: bool = False


_layouts: dict[Hashable, asyncio.Task[Layout]] = {}
_processes = asyncio.Semaphore(2)


async def of(name: Hashable, levels: Sequence[int], edges: Edges) -> Layout:
    """`name` stands for this very graph. `levels` gives each task's height, and edges index into it."""
    # The work is shared by all who ask, and goes on if one of them leaves.
    work = _layouts.pop(name) if name in _layouts else asyncio.create_task(_lay_out(levels, edges))
    _layouts[name] = work
    if len(_layouts) > _KEPT:
        del _layouts[next(iter(_layouts))]
    return await asyncio.shield(work)


async def _lay_out(levels: Sequence[int], edges: Edges) -> Layout:
    try:
        async with _processes:
            return msgspec.json.decode(await _graphviz(len(levels), edges), type=Layout)
    except (OSError, msgspec.DecodeError):
        log.warning("Graphviz did not lay out %d tasks and %d edges in %d s", len(levels), len(edges), _SECONDS)
        return _in_rows(levels, edges)


async def _graphviz(count: int, edges: Edges) -> bytes:
    command = [sys.executable, "-P", layout_process.__file__, str(_SECONDS), str(os.getpid())]
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
    assert process.stdin and process.stdout
    try:
        request = {"count": count, "edges": edges, "width": WIDTH, "height": HEIGHT, "gap": _GAP}
        process.stdin.write(msgspec.json.encode(request) + b"\n")
        return await process.stdout.read()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        process.stdin.close()
        await process.wait()


def _in_rows(levels: Sequence[int], edges: Edges) -> Layout:
    centres: list[Point] = [(0, 0)] * len(levels)
    row = 0
    for level in sorted(set(levels), reverse=True):
        members = [n for n, own in enumerate(levels) if own == level]
        for at, n in enumerate(members):
            column = at % _ROW - min(len(members), _ROW) / 2
            centres[n] = column * (WIDTH + _GAP), (row + at // _ROW) * (HEIGHT + _GAP)
        row += (len(members) - 1) // _ROW + 1
    curves = []
    for above, below in edges:
        (x, top), (to, bottom) = centres[above], centres[below]
        top, bottom = top + HEIGHT / 2, bottom - HEIGHT / 2
        curves.append([(x, top), (x, top + _GAP), (to, bottom - _GAP), (to, bottom)])
    return Layout(centres, curves, rough=True)
