"""Greedy search for an elimination order that keeps the tables small."""

import heapq
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

Graph = dict[str, set[str]]
Sizes = Mapping[str, int]
Heuristic = Callable[[Graph, Sizes, str], tuple[float, ...]]

# No machine holds such tables, so the search gives up on them and can refuse quickly.
_HOPELESS_NEIGHBOURS = 36
HOPELESS_ENTRIES = 2**_HOPELESS_NEIGHBOURS


def _message_size(graph: Graph, sizes: Sizes, name: str) -> tuple[int]:
    return (math.prod(map(sizes.__getitem__, graph[name])),)


def _table_size(graph: Graph, sizes: Sizes, name: str) -> tuple[int]:
    return (sizes[name] * _message_size(graph, sizes, name)[0],)


def _fill(graph: Graph, sizes: Sizes, name: str) -> tuple[int, int]:
    neighbours = graph[name]
    new_edges = sum([len(neighbours - graph[other]) - 1 for other in neighbours])
    return (new_edges, *_table_size(graph, sizes, name))


def _weighted_fill(graph: Graph, sizes: Sizes, name: str) -> tuple[int, int]:
    neighbours = graph[name]
    weight = sum(
        sizes[other] * (sum(map(sizes.__getitem__, neighbours - graph[other])) - sizes[other])
        for other in neighbours
    )
    return (weight, *_table_size(graph, sizes, name))


# None wins everywhere. Each is tried only while the best order so far has more entries per
# variable than its number, since below that the search costs more than it could save.
_HEURISTICS: list[tuple[Heuristic, int]] = [
    (_message_size, 0),
    (_fill, 2_000),
    (_table_size, 10_000),
    (_weighted_fill, 20_000),
]


def elimination_order(
    scopes: Iterable[Sequence[str]], sizes: Sizes, kept: Collection[str], first: Sequence[str]
) -> list[str]:
    """An order for all variables in `scopes` but the `kept`, starting with those in `first`.

    It stops short where the tables become hopeless.
    """
    graph: Graph = {}
    for scope in scopes:
        for name in scope:
            graph.setdefault(name, set()).update(scope)
    for name, neighbours in graph.items():
        neighbours.remove(name)
    ranks = dict.fromkeys(graph.keys() - kept, len(first))
    ranks.update((name, rank) for rank, name in enumerate(first) if name in ranks)
    least, best = math.inf, list[str]()
    for heuristic, worthwhile in _HEURISTICS:
        if least <= worthwhile * len(graph):
            break
        copy = {name: set(neighbours) for name, neighbours in graph.items()}
        entries, order = _greedy(copy, sizes, ranks, heuristic)
        if entries <= least:
            least, best = entries, order
        if heuristic is _fill and least == math.inf:
            break
    return best


def _greedy(
    graph: Graph, sizes: Sizes, ranks: Mapping[str, int], heuristic: Heuristic
) -> tuple[float, list[str]]:
    """Eliminate from `graph` in place; return the total of table entries and the order."""

    def priority(name: str) -> tuple:
        if len(graph[name]) > _HOPELESS_NEIGHBOURS:
            return (ranks[name], math.inf, math.inf, name)
        return (ranks[name], *heuristic(graph, sizes, name), name)

    waiting = {name: priority(name) for name in ranks}
    queue = sorted(waiting.values())
    entries, order = 0, list[str]()
    while waiting:
        best = heapq.heappop(queue)
        name = best[-1]
        if waiting.get(name) is not best:
            continue
        entries += _table_size(graph, sizes, name)[0]
        if entries > HOPELESS_ENTRIES:
            return math.inf, order
        del waiting[name]
        order.append(name)
        changed = neighbours = graph.pop(name)
        for other in neighbours:
            graph[other] |= neighbours
            graph[other] -= {other, name}
        if heuristic in (_fill, _weighted_fill) and best[1]:
            # A new edge lowers the fill of every variable that touches both of its ends.
            around = set().union(*(graph[other] for other in neighbours))
            changed = neighbours | {other for other in around if len(graph[other] & neighbours) > 1}
        for other in changed:
            if other in waiting:
                waiting[other] = priority(other)
                heapq.heappush(queue, waiting[other])
    return entries, order
