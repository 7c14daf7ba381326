"""A program that runs Graphviz once: a line of JSON in, JSON out. It sees numbers, never a user's text."""

import fcntl
import json
import os
import signal
import sys
from collections import Counter, defaultdict
from itertools import pairwise
from math import ceil, isqrt
from typing import Any

_POINTS = 72  # to the inch
_ROW = 6
_SNAP = 6  # a smaller sidestep would only look like a wobble

Point = tuple[float, float]


def _crossing(spline: list[Point], y: float) -> float:
    """Where a spline that runs downwards passes this height."""
    at = next((at for at in range(0, len(spline) - 3, 3) if spline[at + 3][1] >= y), len(spline) - 4)
    samples = []
    for t in (step / 32 for step in range(33)):
        weights = (1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t * t * (1 - t), t**3
        samples.append([sum(w * p[axis] for w, p in zip(weights, spline[at:], strict=False)) for axis in (0, 1)])
    return min(samples, key=lambda sample: abs(sample[1] - y))[0]


def _tidy(spline: list[Point], start: Point, end: Point, height: float, gap: float) -> list[Point]:
    """Graphviz's route, redrawn to run straight down past each row of tasks and to bend only between rows."""
    rows = round((end[1] - start[1]) / (height + gap))
    if rows < 1 or len(spline) < 4:  # in a draft's cycle
        return spline
    stops = [start]
    for y in (start[1] + (end[1] - start[1]) * row / rows for row in range(1, rows)):
        x = _crossing(spline, y)
        stops.append((next((near for near in (stops[-1][0], end[0]) if abs(near - x) < _SNAP), x), y))
    curve: list[Point] = []
    for (x, top), (to, bottom) in pairwise([*stops, end]):
        top, bottom = top + height / 2, bottom - height / 2
        curve += [(x, top)] * (3 if curve else 1)
        # The last stretch is straight, so that the arrow points down.
        middle = (top + bottom - _SNAP) / 2
        curve += [(x, middle + gap / 4), (to, middle - gap / 4), (to, bottom - _SNAP), *[(to, bottom)] * 3]
    return curve


def lay_out(count: int, edges: list[list[int]], width: float, height: float, gap: float) -> dict[str, Any]:
    import pygraphviz  # type: ignore[import-untyped,unused-ignore]

    # The limits keep a tangled graph within seconds, for a few more crossings.
    effort = {"nslimit": 2, "mclimit": 0.3} if len(edges) > 200 else {}
    graph = pygraphviz.AGraph(directed=True, nodesep=0.25, ranksep=gap / _POINTS, **effort)
    graph.node_attr.update(shape="box", label="", fixedsize=True, width=width / _POINTS, height=height / _POINTS)
    graph.edge_attr.update(arrowhead="none")
    graph.add_nodes_from(range(count))
    # Tasks with no edge, or with one to the same hub, would make one endless row. Fold them into several.
    degree = Counter(n for edge in edges for n in edge)
    alone = [n for n in range(count) if not degree[n]]
    graph.add_edges_from(zip(alone, alone[max(_ROW, isqrt(len(alone) // 2)) :], strict=False), style="invis")
    hubs: defaultdict[tuple[int, bool], list[list[int]]] = defaultdict(list)
    for above, below in edges:
        graph.add_edge(above, below)
        if 1 in (degree[above], degree[below]):
            hubs[(above, True) if degree[below] == 1 else (below, False)].append([above, below])
    for spokes in hubs.values():
        for at, edge in enumerate(spokes):
            graph.get_edge(*edge).attr["minlen"] = 1 + at % min(ceil(len(spokes) / _ROW), _ROW)
    graph.layout("dot")

    def points(thing: Any) -> list[Point]:
        return [(float(x), -float(y)) for x, y in (pair.split(",") for pair in (thing.attr["pos"] or "").split())]

    centres = [points(graph.get_node(n))[0] for n in range(count)]
    curves = [_tidy(points(graph.get_edge(a, b)), centres[a], centres[b], height, gap) for a, b in edges]
    return {"centres": centres, "curves": curves}


def main() -> None:
    # Graphviz holds the GIL, so only a signal's default action can stop it: at the time limit, on
    # Ctrl-C, and (SIGIO) when the service dies and so closes our input.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.alarm(int(sys.argv[1]))
    request = json.loads(sys.stdin.readline())
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC)
    if os.getppid() == int(sys.argv[2]):
        json.dump(lay_out(**request), sys.stdout)


if __name__ == "__main__":
    main()
