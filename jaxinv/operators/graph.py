"""Differences along the edges of any graph."""

import math

import equinox as eqx
import jax.numpy as jnp
import networkx as nx
import numpy as np
from jax import Array

from jaxinv.checks import Shape
from jaxinv.operators.base import Link, Operator

# Above this, a table with a row for each neighbour of the best-connected site wastes too much.
_MOST_LINKS = 32


class EdgeDifferences(Operator):
    """`x[j] − x[i]` for each row (i, j) of `edges`, which index the flattened unknown."""

    edges: Array
    incident: Array | None
    input_shape: Shape = eqx.field(static=True)
    output_shape: Shape = eqx.field(static=True)

    def __init__(self, edges: np.ndarray, shape: Shape) -> None:
        self.edges = jnp.asarray(edges.T.astype(np.int32))
        self.input_shape = shape
        self.output_shape = (len(edges),)
        ends = edges.ravel()
        order = np.argsort(ends, kind="stable")
        turn = np.arange(ends.size) - np.searchsorted(ends[order], ends[order])
        self.incident = None
        if turn.max() < _MOST_LINKS:
            incident = np.full((turn.max() + 1, math.prod(shape)), -1, np.int32)
            incident[turn, ends[order]] = order  # twice the edge's number, plus 1 at its far end
            self.incident = jnp.asarray(incident.reshape(-1, *shape))

    def apply(self, x: Array) -> Array:
        return x.ravel()[self.edges[1]] - x.ravel()[self.edges[0]]

    def links(self, x: Array, grouped: bool) -> list[Link] | None:
        if self.incident is None or grouped:
            return None
        differences = self(x)

        def link(end: Array) -> Link:
            def pick(per_edge: Array) -> Array:
                return per_edge[end // 2]

            return Link((pick(differences),), (jnp.where(end < 0, 0.0, end % 2 * 2.0 - 1),), pick)

        return [link(end) for end in self.incident]

    def _graph(self) -> nx.Graph:
        graph: nx.Graph = nx.empty_graph(math.prod(self.input_shape))
        graph.add_edges_from(np.asarray(self.edges).T.tolist())
        return graph

    def colours(self, grouped: bool) -> np.ndarray:
        colour = nx.greedy_color(self._graph(), lambda graph, _: iter(graph))
        return np.reshape([colour[site] for site in range(len(colour))], self.input_shape)
