"""Differences along the edges of any graph."""

import copy
import functools
import itertools
import math
from collections.abc import Callable
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from jaxinv.linalg.fourier import to_fourier
from jaxinv.operators.base import Operator, Tap, Wrapper
from jaxinv.operators.explicit import HostMatrix, selection
from jaxinv.support.checks import Shape

# Above this, a table with a row for each neighbour of the best-connected site wastes too much.
_MOST_LINKS = 32


def adjacency(edges: np.ndarray, size: int) -> scipy.sparse.csr_array:
    """The symmetric matrix of ones for edges shaped (2, count)."""
    one_way = scipy.sparse.csr_array((np.ones(edges.shape[1]), tuple(edges)), (size, size))
    return one_way + one_way.T


def incidence(edges: np.ndarray, size: int) -> HostMatrix:
    """The matrix of the differences along edges shaped (2, count). The site `size` is held at 0."""
    return selection(edges[1], size) - selection(edges[0], size)


def tiled_colours(shape: Shape, wraps: bool) -> np.ndarray:
    """Different for any two pixels that touch. A ring of odd length needs a third colour."""
    colours = np.zeros(shape, np.int32)
    for index in np.indices(shape, np.int32, sparse=True):
        seam = wraps and index.size % 2 == 1
        colours = (2 + seam) * colours + np.where(seam & (index == index.size - 1), 2, index % 2)
    return colours


def _greedy_colours(graph: scipy.sparse.csr_array) -> np.ndarray:
    starts, neighbours = graph.indptr.tolist(), graph.indices.tolist()
    bits = [0] * graph.shape[0]
    for site, (start, stop) in enumerate(itertools.pairwise(starts)):
        taken = 0
        for neighbour in neighbours[start:stop]:
            taken |= bits[neighbour]
        bits[site] = ~taken & (taken + 1)  # the lowest bit that is free
    return np.array([bit.bit_length() - 1 for bit in bits])


class EdgeDifferences(Operator):
    """`x[j] − x[i]` for each row (i, j) of `edges`, which index the flattened unknown."""

    edges: Array
    incident: Array | None
    """Each site's edges: twice the edge's number, plus 1 at its far end; −1 for no more."""
    components: int = eqx.field(static=True)
    input_shape: Shape = eqx.field(static=True)
    output_shape: Shape = eqx.field(static=True)

    def __init__(self, edges: np.ndarray, shape: Shape) -> None:
        self.edges = jnp.asarray(edges.T.astype(np.int32))
        self.input_shape = shape
        self.output_shape = (len(edges),)
        size = math.prod(shape)
        self.components = int(
            scipy.sparse.csgraph.connected_components(adjacency(edges.T, size))[0]
        )
        ends = edges.ravel()
        order = np.argsort(ends, kind="stable")
        turn = np.arange(ends.size) - np.searchsorted(ends[order], ends[order])
        self.incident = None
        if turn.max() < _MOST_LINKS:
            incident = np.full((turn.max() + 1, size), -1, np.int32)
            incident[turn, ends[order]] = order
            self.incident = jnp.asarray(incident)

    def reshaped(self, shape: Shape) -> Self:
        """The same graph, with its sites laid out in another shape of the same size."""
        other = copy.copy(self)
        object.__setattr__(other, "input_shape", shape)
        return other

    def paired(self, x: Array, pair: Callable) -> Array:
        near, far = (x.ravel().at[end].get(mode="promise_in_bounds") for end in self.edges)
        return pair(far, near)

    def apply(self, x: Array) -> Array:
        return self.paired(x, jnp.subtract)

    def _ends(self) -> list[tuple[Array, Array]]:
        """For each turn, every site's edge and its sign in that edge's difference."""
        ends = jnp.reshape(self.incident, (-1, *self.input_shape))  # type: ignore[arg-type]
        return [(jnp.maximum(e, 0) >> 1, jnp.where(e < 0, 0.0, (e & 1) * 2.0 - 1)) for e in ends]

    def apply_adjoint(self, y: Array) -> Array:
        if self.incident is None:
            return super().apply_adjoint(y)
        parts = (sign * y.at[edge].get(mode="promise_in_bounds") for edge, sign in self._ends())
        return functools.reduce(jnp.add, parts)

    @property
    def rank(self) -> int:
        return math.prod(self.input_shape) - self.components

    def gram_spectrum(self, grid: Shape) -> Array:
        """That of the stationary field with as many edges at each offset."""
        near, far = (jnp.unravel_index(end, self.input_shape) for end in self.edges)
        offsets = tuple((b - a) % n for a, b, n in zip(near, far, grid, strict=True))
        waves = to_fourier(jnp.zeros(grid).at[offsets].add(1), grid).real
        return 2 * jnp.maximum(self.output_shape[0] - waves, 0) / math.prod(self.input_shape)

    def stencil(self, x: Array, grouped: bool) -> list[Tap] | None:
        if self.incident is None or grouped:
            return None
        differences = self(x)

        def tap(edge: Array, sign: Array) -> Tap:
            return Tap((differences[edge],), (sign,), lambda per_edge: per_edge[edge])

        return [tap(*end) for end in self._ends()]

    def colours(self, grouped: bool) -> np.ndarray:
        edges, shape = np.asarray(self.edges), self.input_shape
        checkerboard = np.indices(shape, np.int32).sum(0) % 2
        for colours in (checkerboard, tiled_colours(shape, False), tiled_colours(shape, True)):
            if np.not_equal(*colours.ravel()[edges]).all():
                return colours
        return _greedy_colours(adjacency(edges, math.prod(shape))).reshape(shape)

    def stored_matrix(self) -> HostMatrix:
        return incidence(np.asarray(self.edges), math.prod(self.input_shape))

    def null_space(self) -> HostMatrix:
        size = math.prod(self.input_shape)
        if self.components == 1:
            return np.ones((size, 1))
        labels = scipy.sparse.csgraph.connected_components(adjacency(np.asarray(self.edges), size))[
            1
        ]
        return scipy.sparse.csc_array((np.ones(size), (np.arange(size), labels)))

    def absolute(self) -> Operator:
        return Unsigned(self)


class Unsigned(Wrapper):
    """An operator of differences, with each pair added instead."""

    def apply(self, x: Array) -> Array:
        return self.operator.paired(x, jnp.add)  # type: ignore[attr-defined]

    @property
    def nonnegative(self) -> bool:
        return True
