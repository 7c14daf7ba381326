"""Finding cycles, and breaking them at the edges that matter least."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

Graph = Mapping[str, Collection[str]]


def postorder(graph: Graph, roots: Iterable[str], seen: set[str] | None = None) -> list[str]:
    """All that the roots reach, each after its prerequisites unless a cycle prevents it."""
    seen = set() if seen is None else seen
    order = []
    stack = [("", iter(roots))]
    while stack:
        for node in stack[-1][1]:
            if node not in seen:
                seen.add(node)
                stack.append((node, iter(graph[node])))
                break
        else:
            order.append(stack.pop()[0])
    return order[:-1]


def components(graph: Graph) -> list[list[str]]:
    """The strongly connected components, each after those that it waits for."""
    dependents: dict[str, list[str]] = {node: [] for node in graph}
    for node, needs in graph.items():
        for need in needs:
            dependents[need].append(node)
    seen: set[str] = set()
    order = reversed(postorder(graph, graph))
    return [postorder(dependents, [node], seen) for node in order if node not in seen][::-1]


def is_acyclic(graph: Graph) -> bool:
    rank = {node: n for n, node in enumerate(postorder(graph, graph))}
    return all(rank[need] < n for node, n in rank.items() for need in graph[node])


def weak_links(graph: Graph, members: Sequence[str], weak: Callable[[str, str], bool]) -> list[tuple[str, str]]:
    """The weak edges to take from a component, so that only cycles made wholly of other edges are left."""
    inside = set(members)
    inner = {node: [need for need in graph[node] if need in inside] for node in members}
    strong = {node: [need for need in needs if not weak(node, need)] for node, needs in inner.items()}
    rank = {node: n for n, node in enumerate(postorder(strong, members))}
    return [(node, need) for node in members for need in inner[node] if rank[need] > rank[node] and weak(node, need)]
