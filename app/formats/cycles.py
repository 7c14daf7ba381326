"""Finding cycles, and breaking them at the edges that matter least."""

from collections.abc import Callable, Collection, Iterable, Mapping

from app.formats.draft import Needs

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


def untangle(graph: dict[str, Needs], weak: Callable[[str, str], bool]) -> list[tuple[str, str]]:
    """Remove and return weak edges, so that only cycles made wholly of other edges are left."""
    component = {node: n for n, members in enumerate(components(graph)) for node in members}
    inner = {node: [need for need in graph[node] if component[need] == component[node]] for node in graph}
    strong = {node: [need for need in needs if not weak(node, need)] for node, needs in inner.items()}
    rank = {node: n for n, node in enumerate(postorder(strong, graph))}
    dropped = [
        (node, need) for node in graph for need in inner[node] if rank[need] > rank[node] and weak(node, need)
    ]
    for node, need in dropped:
        del graph[node][need]
    return dropped
