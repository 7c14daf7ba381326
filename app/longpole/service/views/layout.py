"""Where boxes and edges go in a drawing. Graphviz decides, in a process of its own."""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial

import msgspec
from cachetools import LRUCache

from longpole.service.runtime import processes
from longpole.service.views import graphviz

log = logging.getLogger(__name__)

_SECONDS = 5  # of CPU
_ROW = 12  # boxes in a row, where Graphviz gives up

Point = tuple[float, float]


class Graph(msgspec.Struct, frozen=True):
    """Boxes of one size, numbered from 0."""

    inside: tuple[tuple[int, ...], ...]  # for each box, the groups around it, outermost first
    edges: tuple[tuple[int, int], ...]
    width: float
    height: float
    gap: float = 40  # between rows


class Layout(msgspec.Struct):
    centres: list[Point]
    curves: list[list[Point]]  # for each edge: its start, then three points a cubic segment
    frames: dict[int, tuple[Point, Point]] = {}  # the top left and bottom right corners of each group
    rough: bool = False


_layouts: LRUCache[Graph, asyncio.Task[Layout]] = LRUCache(32)


async def of(graph: Graph, levels: Sequence[int]) -> Layout:
    """`levels` puts the boxes in rows, highest first, if Graphviz gives up."""
    if graph not in _layouts:
        _layouts[graph] = asyncio.create_task(_lay_out(graph, levels))
    # All who ask for this graph share the task, so one who disconnects must not cancel it.
    return await asyncio.shield(_layouts[graph])


async def _lay_out(graph: Graph, levels: Sequence[int]) -> Layout:
    job = partial(graphviz.lay_out, **msgspec.to_builtins(graph))
    try:
        return Layout(**await processes.run(job, "layouts", "pygraphviz", seconds=_SECONDS))
    except OSError as error:
        log.warning("Graphviz did not lay out %d tasks and %d edges: %s", len(levels), len(graph.edges), error)
        return _in_rows(graph, levels)


def _in_rows(graph: Graph, levels: Sequence[int]) -> Layout:
    width, height, gap = graph.width, graph.height, graph.gap
    centres: list[Point] = [(0, 0)] * len(levels)
    row = 0
    for level in sorted(set(levels), reverse=True):
        members = [n for n, own in enumerate(levels) if own == level]
        for at, n in enumerate(members):
            column = at % _ROW - min(len(members), _ROW) / 2
            centres[n] = column * (width + gap), (row + at // _ROW) * (height + gap)
        row += (len(members) - 1) // _ROW + 1
    curves = []
    for above, below in graph.edges:
        (x, top), (to, bottom) = centres[above], centres[below]
        top, bottom = top + height / 2, bottom - height / 2
        curves.append([(x, top), (x, top + gap), (to, bottom - gap), (to, bottom)])
    return Layout(centres, curves, rough=True)
