"""Sums of an image along parallel lines, made of whole shifted rows.

Contiguous slices run at the full width of the vector units, ten times faster than the gathers
that following each line through the image would need.
"""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.support.pytree import Pytree

_TERMS_PER_STEP = 16


class Shear(Pytree):
    """Tabulates, for strips of `rows` × `columns` pixels, the sum along lines of each slope.

    A line of slope t that meets the strip's middle at column u passes, ρ rows further down, through
    column u + tρ, where the row is interpolated linearly (Joseph's method). The table holds u in
    steps of half a pixel, from −`margin` on: its axes are (strip, whole or half, slope, pixel).
    """

    offsets: Array
    weights: Array
    columns: int = eqx.field(static=True)
    margin: int = eqx.field(static=True)

    def __init__(self, slopes: np.ndarray, rows: int, columns: int) -> None:
        self.columns = columns
        self.margin = math.ceil(np.abs(slopes).max() * (rows - 1) / 2) + 2
        landing = self.margin - np.outer(slopes, np.arange(rows) - (rows - 1) / 2)
        # A pixel is shared between the two nearest half steps, of which one is whole.
        landing = np.concatenate([landing, landing - 0.5])
        offsets = np.rint(landing)
        self.offsets = jnp.asarray(offsets.astype(np.int32))
        self.weights = jnp.asarray(1 - 2 * np.abs(landing - offsets))

    @property
    def rows(self) -> int:
        return self.offsets.shape[1]

    @property
    def width(self) -> int:
        return self.columns + 2 * self.margin

    @property
    def table_size(self) -> int:
        """The entries in one strip's table."""
        return len(self.offsets) * self.width

    def tabulate(self, strips: Array) -> Array:
        """The flattened table of each strip."""
        gap = 2 * self.margin
        padded = jnp.pad(strips, ((0, 0), (0, 0), (gap, gap)))
        sums = _sum_of_slices(padded, gap - self.offsets.T, self.weights.T, self.width)
        return _spread(sums.reshape(len(strips), -1))

    def transpose(self, tables: Array) -> Array:
        sums = _spread(tables).reshape(len(tables), -1, self.width)
        return _sum_of_slices(sums, self.offsets, self.weights, self.columns)


def _spread(tables: Array) -> Array:
    """Widen points to the triangles of linear interpolation. This map is its own transpose."""
    whole, half = jnp.split(tables, 2, axis=1)
    half_before = jnp.pad(half[:, :-1], ((0, 0), (1, 0)))
    whole_after = jnp.pad(whole[:, 1:], ((0, 0), (0, 1)))
    return jnp.hstack([whole + (half_before + half) / 2, half + (whole + whole_after) / 2])


def _sum_of_slices(source: Array, starts: Array, weights: Array, width: int) -> Array:
    """out[b, j] = Σᵢ weights[i, j] · source[b, i, starts[i, j]:][:width]."""
    batch, terms, length = source.shape
    steps = math.ceil(terms / _TERMS_PER_STEP)
    block = math.ceil(terms / steps)

    def in_blocks(array: Array) -> Array:
        return jnp.pad(array, ((0, steps * block - terms), (0, 0))).reshape(steps, block, -1)

    def slices(flat: Array, starts: Array) -> Array:
        numbers = jax.lax.GatherDimensionNumbers((0, 2), (), (1,))
        return jax.lax.gather(flat, starts[:, None], numbers, (batch, width), mode="clip")

    def add_block(total: Array, inputs: tuple[Array, Array]) -> tuple[Array, None]:
        # Written out term by term, the block fuses into one pass over the total.
        for start, weight in zip(*inputs, strict=True):
            total += weight[None, :, None] * slices(flat, start)
        return total, None

    flat = source.reshape(batch, -1)
    starts += length * jnp.arange(terms, dtype=starts.dtype)[:, None]
    zero = jnp.zeros((batch, starts.shape[1], width), source.dtype)
    return jax.lax.scan(add_block, zero, (in_blocks(starts), in_blocks(weights)))[0]
