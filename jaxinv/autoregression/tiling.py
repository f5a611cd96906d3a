"""Cuts a grid of differences into tiles, whose windows are plain slices."""

import collections
import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.autoregression.windows import Edge
from jaxinv.support.checks import Shape

_TILE = 2048
"""Elements at a time, so that the experts' work stays in the cache."""
_TILE_ON_AN_ACCELERATOR = 2**20


class Tiling:
    """Each tile has a halo, and is flattened into slots."""

    def __init__(self, grid: Shape, edges: list[Edge]) -> None:
        offsets = np.array([edge.offset for edge in edges])
        self.grid, self.before, self.after = grid, -offsets.min(0), offsets.max(0)
        most = _TILE if jax.default_backend() == "cpu" else _TILE_ON_AN_ACCELERATOR
        tile, counts = np.array(grid), np.ones(len(grid), int)
        while tile.prod() > most:  # the halo of the first axis costs no work
            counts[np.argmax(tile * np.r_[32, np.ones(len(grid) - 1)] * (tile > 4))] += 1
            tile = -(-np.array(grid) // counts)
        self.tile, self.whole = tile, tile * counts
        self.haloed = tuple((tile + self.before + self.after).tolist())
        self.strides = np.cumprod((1, *self.haloed[:0:-1]))[::-1]
        self.length = int((tile - 1) @ self.strides) + 1
        self.margin = int(self.before[-1] + self.after[-1])
        """Idle slots at either end, so that a shift along the last axis needs no padding."""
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

    def _start(self, offset: Shape) -> int:
        return int((self.before + offset) @ self.strides)

    def read(self, tile: Array, edges: tuple[Edge, ...]) -> Array:
        flat = jnp.pad(tile.reshape(*tile.shape[:2], -1), ((0, 0), (0, 0), (self.margin,) * 2))
        slots = self.length + 2 * self.margin
        return jnp.stack([flat[e.axis, e.channel, self._start(e.offset) :][:slots] for e in edges])

    def spread(self, rows: Array, edges: tuple[Edge, ...], tile: Array) -> Array:
        """The tile plus the transpose of `read`. XLA vectorises sums of slices, but not of pads."""
        flat, width = tile.reshape(*tile.shape[:2], -1), self.length + self.margin
        lines = collections.defaultdict(list)
        for row, (channel, axis, (*line, shift)) in zip(rows, edges, strict=True):
            first = self._start((*line, -self.before[-1]))
            lines[axis, channel, first].append(row[self.after[-1] - shift :][:width])
        for (axis, channel, first), parts in lines.items():
            total = functools.reduce(jnp.add, parts, flat[axis, channel, first : first + width])
            flat = jax.lax.dynamic_update_slice(flat, total[None, None], (axis, channel, first))
        return flat.reshape(tile.shape)

    def joined(self, tiles: Array) -> Array:
        """The grid, from each tile's slots."""
        size, axes = int(self.tile[0] * self.strides[0]), len(self.grid)
        tiles = jnp.pad(tiles[:, self.margin :], ((0, 0), (0, size)))[:, :size]
        tiles = tiles.reshape(*self.whole // self.tile, -1, *self.haloed[1:])
        tiles = tiles[..., *map(slice, self.tile)]
        order = np.arange(2 * axes).reshape(2, axes).T.ravel()
        return tiles.transpose(order).reshape(self.whole)[*map(slice, self.grid)]

    def inner(self, corner: Array) -> Array:
        """For each slot of `read`, whether it is an element that has a window."""
        slots = np.arange(-self.margin, self.length + self.margin)
        places = np.unravel_index(slots.clip(0, self.length - 1), self.haloed)
        ends = (
            jnp.minimum(n - 1 - c, t) for n, c, t in zip(self.grid, corner, self.tile, strict=True)
        )
        used = jnp.asarray((slots >= 0) & (slots < self.length))
        return functools.reduce(jnp.logical_and, map(jnp.less, places, ends), used)
