"""The field as a potential of an image's forward differences, computed tile by tile."""

import functools
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.autoregression.experts import Experts, student_surprisal
from jaxinv.autoregression.windows import Edge, differences, leaving, pixels_of
from jaxinv.potentials import Potential
from jaxinv.support.checks import Shape

_TILE = 2048
"""Elements at a time, so that the experts' work stays in a core's own cache."""
_TILE_ON_AN_ACCELERATOR = 2**20
_FACE_DF, _FACE_PRECISION = 3.0, 0.5
"""On the last face along any axis no window is left, so a plain heavy-tailed step stands in."""


class _Tiling:
    """Cuts a grid into tiles with a halo. In a flattened tile, every edge is a plain slice."""

    def __init__(self, grid: Shape, edges: list[Edge]) -> None:
        offsets = np.array([edge.offset for edge in edges])
        self.grid, self.before, self.after = grid, -offsets.min(0), offsets.max(0)
        tile, most = (
            np.array(grid),
            _TILE if jax.default_backend() == "cpu" else _TILE_ON_AN_ACCELERATOR,
        )
        counts = np.ones_like(tile)
        while tile.prod() > most:  # the halo of the first axis costs no work
            counts[np.argmax(tile * np.r_[32, np.ones(len(grid) - 1)] * (tile > 4))] += 1
            tile = -(-np.array(grid) // counts)
        self.tile, self.whole = tile, tile * counts
        self.haloed = tuple((tile + self.before + self.after).tolist())
        self.strides = np.cumprod((1, *self.haloed[:0:-1]))[::-1]
        self.length = int((tile - 1) @ self.strides) + 1
        self.corners = np.array(list(itertools.product(*map(range, counts)))) * tile

    def extended(self, z: Array) -> Array:
        """The differences of an image that repeats its border, from (axes, channels, *grid)."""
        widths = np.stack([self.before, self.after + self.whole - self.grid], 1)

        def of_axis(axis: int) -> Array:
            own = np.arange(len(widths))[:, None] == axis
            padded = jnp.pad(z[axis], [(0, 0), *(widths * own).tolist()])
            return jnp.pad(padded, [(0, 0), *(widths * ~own).tolist()], mode="edge")

        return jnp.stack([of_axis(axis) for axis in range(len(z))])

    def cut(self, extended: Array, corner: Array) -> Array:
        return jax.lax.dynamic_slice(extended, (0, 0, *corner), (*extended.shape[:2], *self.haloed))

    def _start(self, edge: Edge) -> int:
        return int((self.before + edge.offset) @ self.strides)

    def read(self, tile: Array, edges: tuple[Edge, ...]) -> Array:
        flat = tile.reshape(*tile.shape[:2], -1)
        return jnp.stack([flat[e.axis, e.channel, self._start(e) :][: self.length] for e in edges])

    def spread(self, rows: Array, edges: tuple[Edge, ...], like: Array) -> Array:
        """The transpose of `read`, as a sum of slices, which XLA vectorises as it does not pads."""
        size = math.prod(self.haloed)
        padded = jnp.pad(rows, ((0, 0), (size - self.length,) * 2))

        def of(axis: int, channel: int) -> Array:
            own = (k for k, e in enumerate(edges) if (e.axis, e.channel) == (axis, channel))
            parts = (padded[k, size - self.length - self._start(edges[k]) :][:size] for k in own)
            return functools.reduce(jnp.add, parts, jnp.zeros(size))

        return jnp.stack([of(*index) for index in np.ndindex(like.shape[:2])]).reshape(like.shape)

    def onward(self, corner: Array) -> Array:
        """For each slot of `read`, along how many axes the grid goes on; 0 in the halo."""
        places = np.unravel_index(np.arange(self.length), self.haloed)
        ends = [jnp.minimum(n - c, t) for n, c, t in zip(self.grid, corner, self.tile, strict=True)]
        inside = functools.reduce(jnp.logical_and, map(jnp.less, places, ends))
        further = (p < n - 1 - c for p, n, c in zip(places, self.grid, corner, strict=True))
        return inside * sum(each.astype(float) for each in further)


class Surprisal(Potential):
    """−log density of each element given those after it. z is (axes, *grid), or (…, channels)."""

    channels: tuple[Experts, ...]

    grouped = True

    @property
    def axes(self) -> int:
        return len(self.channels[0].edges[0].offset)

    @property
    def edges(self) -> list[tuple[Edge, ...]]:
        """For each channel, those that it predicts and then those that it reads."""
        return [leaving(self.axes, c) + own.edges for c, own in enumerate(self.channels)]

    @property
    def curvature(self) -> float:
        return 0.4

    def _tiling(self, z: Array) -> _Tiling:
        if jnp.iscomplexobj(z):
            raise TypeError("A learned prior is for real images, but this variable is complex.")
        return _Tiling(z.shape[1 : 1 + self.axes], [edge for own in self.edges for edge in own])

    def _extended(self, z: Array) -> Array:
        tiling = self._tiling(z)
        return tiling.extended(jnp.moveaxis(z.reshape(len(z), *tiling.grid, -1), -1, 1))

    def _of_rows(self, channel: int, rows: Array, onward: Array) -> Array:
        target = functools.reduce(jnp.add, rows[: self.axes]) / jnp.maximum(onward, 1)
        inner = self.channels[channel].surprisal(rows[self.axes :], target)
        face = student_surprisal(target, _FACE_PRECISION, _FACE_DF)
        return jnp.where(onward == self.axes, inner, jnp.where(onward > 0, face, 0))

    def value(self, z: Array) -> Array:
        """Shaped (tiles, slots), which is the order of no image."""
        tiling, extended = self._tiling(z), self._extended(z)

        def of_tile(corner: Array) -> Array:
            tile, onward = tiling.cut(extended, corner), tiling.onward(corner)
            rows = (tiling.read(tile, edges) for edges in self.edges)
            return functools.reduce(
                jnp.add, (self._of_rows(*each, onward) for each in enumerate(rows))
            )

        return jax.lax.map(of_tile, tiling.corners)

    def smoothed_gradient(self, z: Array, width: Array | float = 0.0) -> Array:
        tiling = self._tiling(z)
        extended, fold = jax.vjp(self._extended, z)

        def add_tile(gradient: Array, corner: Array) -> tuple[Array, None]:
            tile, onward = tiling.cut(extended, corner), tiling.onward(corner)
            own = tiling.cut(gradient, corner)
            for channel, edges in enumerate(self.edges):
                rows = jax.grad(lambda rows: self._of_rows(channel, rows, onward).sum())(  # noqa: B023
                    tiling.read(tile, edges)
                )
                own += tiling.spread(rows, edges, tile)
            return jax.lax.dynamic_update_slice(gradient, own, (0, 0, *corner)), None

        return fold(jax.lax.scan(add_tile, jnp.zeros_like(extended), tiling.corners)[0])[0]

    @jax.jit(static_argnums=2)
    def draw(self, key: Array, grid: Shape) -> Array:
        """An image shaped (*grid, channels), whose last element is 0."""
        pixels = pixels_of([edge for own in self.edges for edge in own])
        last, count = np.subtract(grid, 1), len(self.channels)
        dfs = jnp.array([[own.df, _FACE_DF] for own in self.channels])
        noise = jax.random.t(key, dfs, (math.prod(grid), count, 2))

        def fill(x: Array, given: tuple[Array, Array]) -> tuple[Array, None]:
            place, noise = given
            onward = jnp.sum(place < last)
            for channel, (experts, edges) in enumerate(zip(self.channels, self.edges, strict=True)):
                window: Any = tuple(jnp.clip(place + np.array(pixels), 0, last).T)
                rows = differences(edges, pixels, x[window])  # the element itself is still 0
                mean, precision = experts.predict(rows[self.axes :, None])
                inner = (mean + noise[channel, 0] * precision**-0.5)[0]
                step = jnp.where(
                    onward == self.axes, inner, noise[channel, 1] * _FACE_PRECISION**-0.5
                )
                x = x.at[(*place, channel)].set(rows[: self.axes].sum() / onward - step)
            return x, None

        places = np.indices(grid).reshape(len(grid), -1).T
        return jax.lax.scan(
            fill, jnp.zeros((*grid, count)), (places[:-1], noise[:-1]), reverse=True
        )[0]
