"""Where the boxes and arcs of a picture go: parents above children, with few crossings."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
from scipy.optimize import isotonic_regression

_GAP_ACROSS, _GAP_DOWN = 0.2, 0.55
_SWEEPS = 5

Point = tuple[float, float]
Node = Any  # a variable, or the lane (parent, layer) that its arcs take through a layer


class Layout(NamedTuple):
    """Coordinates in inches, with y running downwards."""

    tops: dict[str, Point]  # the middle of each box's upper edge
    routes: list[list[Point]]  # each arc, from its parent to its child


def arrange(graph: nx.DiGraph, width: float, heights: Mapping[str, float]) -> Layout:
    """Lay out boxes of one `width` in layers, leaving lanes for arcs that skip a layer."""
    generations = nx.topological_generations(graph)
    depth = {name: i for i, generation in enumerate(generations) for name in generation}
    for name in sorted(graph, key=depth.__getitem__, reverse=True):
        if graph.out_degree(name) > graph.in_degree(name):  # moving it down shortens more arcs
            depth[name] = min(depth[child] for child in graph.successors(name)) - 1
    layers: list[list[Node]] = [[] for _ in range(max(depth.values()) + 1)]
    for name in graph:
        layers[depth[name]].append(name)
    links, lanes = nx.empty_graph(graph), {}
    for parent, child in graph.edges:
        lanes[parent, child] = [(parent, i) for i in range(depth[parent] + 1, depth[child])]
        for lane in lanes[parent, child]:
            if lane not in links:  # the arcs from one parent share their lanes
                layers[lane[1]].append(lane)
        nx.add_path(links, [parent, *lanes[parent, child], child])

    x = _spread(layers, links, {node: width if node in graph else 0.0 for node in links})
    tallest = [max(heights.get(node, 0.0) for node in layer) for layer in layers]
    y = [0.0, *itertools.accumulate(height + _GAP_DOWN for height in tallest)]
    routes = []
    for (parent, child), passed in lanes.items():
        level = depth[parent]
        route = [(x[parent], y[level] + heights[parent]), (x[parent], y[level] + tallest[level])]
        for lane in passed:
            route += [(x[lane], y[lane[1]]), (x[lane], y[lane[1]] + tallest[lane[1]])]
        # Arriving off centre keeps the arrowheads of several parents apart.
        offset = 0.4 * width * np.tanh((route[-1][0] - x[child]) / (2 * width))
        routes.append([*route, (x[child] + offset, y[depth[child]])])
    return Layout({name: (x[name], y[depth[name]]) for name in graph}, routes)


def _spread(
    layers: list[list[Node]], links: nx.Graph, widths: Mapping[Node, float]
) -> dict[Node, float]:
    """Move each node towards its neighbours, as near as it gets without overlapping another."""
    x: dict[Node, float] = {}
    for layer in (layers + layers[::-1]) * _SWEEPS:
        wanted = {}
        for node in layer:
            placed = [x[other] for other in links[node] if other in x]
            wanted[node] = sum(placed) / len(placed) if placed else 0.0
        layer.sort(key=wanted.__getitem__)
        room = np.array([widths[node] + _GAP_ACROSS for node in layer])
        packed = room.cumsum() - room / 2
        shifts = isotonic_regression([wanted[node] for node in layer] - packed).x
        x.update(zip(layer, packed + shifts, strict=True))
    return x
