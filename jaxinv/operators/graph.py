"""Differences between neighbours: along the edges of any graph, or at offsets on a grid."""

import copy
import functools
import itertools
import math
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from jaxinv.linalg.fourier import to_fourier
from jaxinv.operators.base import Operator, Tap
from jaxinv.support.checks import Shape

# Above this, a table with a row for each neighbour of the best-connected site wastes too much.
_MOST_LINKS = 32


def adjacency(edges: np.ndarray, size: int) -> scipy.sparse.csr_array:
    """The symmetric matrix of ones for edges shaped (2, count)."""
    one_way = scipy.sparse.csr_array((np.ones(edges.shape[1]), tuple(edges)), (size, size))
    return one_way + one_way.T


def _tiled_colours(shape: Shape, wraps: bool) -> np.ndarray:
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

    def apply(self, x: Array) -> Array:
        near, far = (x.ravel().at[end].get(mode="promise_in_bounds") for end in self.edges)
        return far - near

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

        def link(edge: Array, sign: Array) -> Tap:
            return Tap((differences[edge],), (sign,), lambda per_edge: per_edge[edge])

        return [link(*end) for end in self._ends()]

    def colours(self, grouped: bool) -> np.ndarray:
        edges, shape = np.asarray(self.edges), self.input_shape
        checkerboard = np.indices(shape, np.int32).sum(0) % 2
        for colours in (checkerboard, _tiled_colours(shape, False), _tiled_colours(shape, True)):
            if np.not_equal(*colours.ravel()[edges]).all():
                return colours
        return _greedy_colours(adjacency(edges, math.prod(shape))).reshape(shape)


class GridDifferences(Operator):
    """`x[i + offset] − x[i]` for each offset, stacked first, with 0 where no such pair exists.

    Offsets reach at most one pixel along each axis.
    """

    input_shape: Shape = eqx.field(static=True)
    offsets: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    wraps: bool = eqx.field(static=True)

    @property
    def output_shape(self) -> Shape:
        return (len(self.offsets), *self.input_shape)

    @property
    def edges(self) -> np.ndarray:
        """The two sites of each output, shaped (2, outputs); one site twice if it has no pair."""
        shape = self.input_shape
        here = np.indices(shape).reshape(len(shape), 1, -1)
        there = here + np.transpose(self.offsets)[:, :, None]
        inside = ((there >= 0) & (there < np.reshape(shape, (-1, 1, 1)))).all(0)
        far = np.ravel_multi_index(tuple(there), shape, mode="wrap")
        near = np.broadcast_to(np.arange(math.prod(shape)), far.shape)
        return np.stack([near, np.where(inside | self.wraps, far, near)]).reshape(2, -1)

    def _shifted(self, x: Array, offset: np.ndarray) -> Array:
        """x[i + offset], which is 0 outside the grid."""
        if self.wraps:
            return jnp.roll(x, tuple(-offset), tuple(range(x.ndim)))
        window = (slice(1 + o, 1 + o + n) for o, n in zip(offset, x.shape, strict=True))
        return jnp.pad(x, 1)[tuple(window)]

    def _paired(self, offset: np.ndarray) -> Array:
        return self._shifted(jnp.ones(self.input_shape, bool), offset)

    def _difference(self, x: Array, offset: np.ndarray) -> Array:
        return jnp.where(self._paired(offset), self._shifted(x, offset) - x, 0)

    def apply(self, x: Array) -> Array:
        return jnp.stack([self._difference(x, offset) for offset in np.array(self.offsets)])

    def apply_adjoint(self, y: Array) -> Array:
        parts = (
            self._shifted(part, -offset) - jnp.where(self._paired(offset), part, 0)
            for part, offset in zip(y, np.array(self.offsets), strict=True)
        )
        return functools.reduce(jnp.add, parts)

    @property
    def circulant(self) -> bool:
        return self.wraps

    @property
    def has_fourier_majorant(self) -> bool:
        return True

    @property
    def rank(self) -> int:
        return math.prod(self.input_shape) - 1

    def gram_spectrum(self, grid: Shape) -> Array:
        cycles = [*map(np.fft.fftfreq, grid[:-1]), np.fft.rfftfreq(grid[-1])]
        waves = [jnp.asarray(f) for f in np.meshgrid(*cycles, indexing="ij", sparse=True)]
        phases = (sum(o * f for o, f in zip(offset, waves, strict=True)) for offset in self.offsets)
        return functools.reduce(jnp.add, (4 * jnp.sin(jnp.pi * phase) ** 2 for phase in phases))

    def stencil(self, x: Array, grouped: bool) -> list[Tap] | None:
        def link(number: int, sign: int) -> Tap:
            """The pair that starts at each pixel if `sign` is 1, and that ends there if −1."""
            offset = sign * np.array(self.offsets[number])

            def pick(per_output: Array) -> Array:
                part = jnp.broadcast_to(per_output, self.output_shape)[number]
                return part if sign > 0 else jnp.roll(part, tuple(-offset), tuple(range(x.ndim)))

            slope = -sign * self._paired(offset).astype(float)
            return Tap((sign * self._difference(x, offset),), (slope,), pick)

        return None if grouped else [link(k, s) for k in range(len(self.offsets)) for s in (1, -1)]

    def colours(self, grouped: bool) -> np.ndarray:
        colours = _tiled_colours(self.input_shape, self.wraps)
        if any(np.count_nonzero(offset) > 1 for offset in self.offsets):
            return colours
        odd_ring = self.wraps and any(n % 2 for n in self.input_shape)
        return colours if odd_ring else np.indices(self.input_shape, np.int32).sum(0) % 2
