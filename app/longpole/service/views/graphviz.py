"""Runs Graphviz, and tidies its curves. It sees numbers, never a user's text."""

from collections import defaultdict
from itertools import pairwise
from math import ceil, isqrt
from typing import Any

_POINTS = 72  # to the inch
_ROW = 5  # boxes that may stand side by side before their row wraps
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


def _tidy(spline: list[Point], start: Point, end: Point, rows: list[float], height: float, gap: float) -> list[Point]:
    """Graphviz's route, redrawn to run straight down past each row of boxes and to bend only between rows."""
    if end[1] <= start[1] or len(spline) < 4:  # in a cycle
        return spline
    stops = [start]
    for y in (y for y in rows if start[1] < y < end[1]):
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


def _wrap_rows(graph: Any, inside: list[list[int]], edges: list[list[int]]) -> None:
    """Boxes that have the same neighbours, or none, would make one endless row. Spread them over several."""
    above: defaultdict[int, set[int]] = defaultdict(set)
    below: defaultdict[int, set[int]] = defaultdict(set)
    for first, second in edges:
        below[first].add(second)
        above[second].add(first)
    alike: defaultdict[object, list[int]] = defaultdict(list)
    for n, groups in enumerate(inside):
        alike[tuple(groups), frozenset(above[n]), frozenset(below[n])].append(n)
    for boxes in alike.values():
        rows = ceil(len(boxes) / max(_ROW, isqrt(len(boxes) // 2)))
        graph.add_edges_from(zip(boxes, boxes[ceil(len(boxes) / rows) :], strict=False), style="invis")


def _points(text: str | None) -> list[Point]:
    """Graphviz's coordinates, with y running down."""
    numbers = [float(number) for number in (text or "").replace(",", " ").split()]
    return [(x, -y) for x, y in zip(numbers[::2], numbers[1::2], strict=True)]


def lay_out(inside: list[list[int]], edges: list[list[int]], width: float, height: float, gap: float) -> dict[str, Any]:
    """Takes the fields of `layout.Graph`, and gives those of `layout.Layout`."""
    import pygraphviz  # type: ignore[import-untyped,unused-ignore]

    # The limits keep a tangled graph within seconds, for a few more crossings.
    effort = {"nslimit": 2, "mclimit": 0.3} if len(edges) > 200 else {}
    graph = pygraphviz.AGraph(directed=True, nodesep=0.25, ranksep=gap / _POINTS, **effort)
    graph.node_attr.update(shape="box", label="", fixedsize=True, width=width / _POINTS, height=height / _POINTS)
    graph.edge_attr.update(arrowhead="none")
    clusters: dict[int, Any] = {}
    for n, groups in enumerate(inside):
        holder = graph
        for group in groups:
            if group not in clusters:
                # The blank label keeps room for the group's heading.
                clusters[group] = holder.add_subgraph(name=f"cluster{group}", label=" ", fontsize=16, margin=12)
            holder = clusters[group]
        holder.add_node(n)
    graph.add_edges_from(edges)
    _wrap_rows(graph, inside, edges)
    graph.layout("dot")

    centres = [_points(graph.get_node(n).attr["pos"])[0] for n in range(len(inside))]
    rows = sorted({y for _, y in centres})
    splines = [_points(graph.get_edge(a, b).attr["pos"]) for a, b in edges]
    corners = {group: _points(cluster.graph_attr["bb"]) for group, cluster in clusters.items()}
    return {
        "centres": centres,
        "curves": [
            _tidy(spline, centres[a], centres[b], rows, height, gap)
            for spline, (a, b) in zip(splines, edges, strict=True)
        ],
        "frames": {group: [(left, top), (right, bottom)] for group, [(left, bottom), (right, top)] in corners.items()},
    }
