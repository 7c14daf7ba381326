"""Algorithms on a whole graph. Nodes are 0..n-1 and `down[n]` holds the dependents of `n`.

Nothing here recurses or walks paths, so depth and the number of paths do not matter.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from longpole.core import limits

Graph = Sequence[Collection[int]]
_BITSET_WIDTH = 8192  # bounds the memory of `dependents` at 1 KB a task


class CycleError(ValueError):
    """`cycle` starts and ends with the same node, and each node is a prerequisite of the next."""

    def __init__(self, cycle: list[int]) -> None:
        super().__init__(cycle)
        self.cycle = cycle


def order(down: Graph) -> list[int]:
    """Every node, prerequisites first. Raises CycleError."""
    unmet = [0] * len(down)
    for dependents in down:
        for n in dependents:
            unmet[n] += 1
    done = [n for n, count in enumerate(unmet) if not count]
    for node in done:
        for n in down[node]:
            unmet[n] -= 1
            if not unmet[n]:
                done.append(n)
    if len(done) < len(down):
        raise CycleError(_cycle(down, [n for n, count in enumerate(unmet) if count]))
    return done


def _cycle(down: Graph, left: list[int]) -> list[int]:
    # Every node left over has a prerequisite that is left over, so walking up must meet itself.
    above = {n: node for node in reversed(left) for n in down[node]}
    seen: dict[int, int] = {}
    node = left[0]
    while node not in seen:
        seen[node] = len(seen)
        node = above[node]
    ring = list(seen)[seen[node] :][::-1]
    start = ring.index(min(ring))
    return ring[start:] + ring[: start + 1]


@dataclass(frozen=True)
class Chains:
    length: int
    total: int  # stops at limits.EXACT
    shown: list[list[int]]
    members: bytes  # 1 for each node that lies on any of them


def longest_chains(down: Graph, sizes: Sequence[int]) -> Chains:
    """The longest chains, where a node of size 0 (a milestone) adds nothing. Raises CycleError."""
    nodes = order(down)
    tail, ways = list(sizes), [1] * len(down)
    for node in reversed(nodes):
        if down[node]:
            best = max(tail[n] for n in down[node])
            tail[node] += best
            if best:
                ways[node] = min(sum(ways[n] for n in down[node] if tail[n] == best), limits.EXACT)
    length = max(tail, default=0)
    # Starting at real work counts a chain once, however many milestones lead to it.
    starts = [n for n, rest in enumerate(tail) if rest == length and sizes[n]]

    def onward(node: int) -> list[int]:
        rest = tail[node] - sizes[node]
        return sorted(n for n in down[node] if tail[n] == rest) if rest else []

    members = bytearray(len(down))
    for n in starts:
        members[n] = 1
    for node in nodes:
        if members[node]:
            for n in onward(node):
                members[n] = 1

    def walk() -> Iterator[list[int]]:
        path: list[int] = []
        pending = [(0, n) for n in reversed(starts)]
        while pending:
            depth, node = pending.pop()
            path[depth:] = [node]
            following = onward(node)
            pending += [(depth + 1, n) for n in reversed(following)]
            if not following:
                yield [n for n in path if sizes[n]]

    total = min(sum(ways[n] for n in starts), limits.EXACT)
    return Chains(length, total, list(islice(walk(), limits.CHAINS_SHOWN)), bytes(members))


def dependents(down: Graph, sizes: Sequence[int]) -> list[int]:
    """How many nodes of non-zero size wait for each node, directly or not. Raises CycleError."""
    nodes = order(down)
    counts = [0] * len(down)
    for start in range(0, len(nodes), _BITSET_WIDTH):
        reach = [0] * len(down)
        for at in reversed(range(min(start + _BITSET_WIDTH, len(nodes)))):
            node, bits = nodes[at], 0
            for n in down[node]:
                bits |= reach[n]
            counts[node] += bits.bit_count()
            reach[node] = bits | 1 << at - start if at >= start and sizes[node] else bits
    return counts


def natural(name: str) -> tuple[list[str | int], str]:
    """The sort key of id order: T2 comes before T10."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], name
