"""Integrals of an image along any set of straight lines, and the exact transpose.

The image is cut into strips. `Shear` tabulates each strip's sums for a few slopes, and a ray then
costs one look-up per strip instead of one per row. Rays that run more across than down do the
same in the transposed image.
"""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.operators.tomography.scatter import scattered, scattered_in_any_order
from jaxinv.operators.tomography.shear import Shear
from jaxinv.support.checks import Shape
from jaxinv.support.pytree import Pytree


class Rays(Pytree):
    """Lines through `points` along `directions`, both (row, column) in pixels, of shape (2, n).

    With `parallel`, every distinct slope is tabulated; otherwise slopes are interpolated.
    """

    sweeps: dict[int, "_Sweep"]
    place: Array
    shape: Shape = eqx.field(static=True)

    def __init__(
        self, shape: Shape, points: np.ndarray, directions: np.ndarray, *, parallel: bool
    ) -> None:
        self.shape, self.sweeps = shape, {}
        main_axis = np.abs(directions).argmax(axis=0)
        place, placed = np.zeros(main_axis.shape, np.int32), 1  # place 0 is for rays that miss
        for axis in (0, 1):
            rows, columns = shape[axis], shape[1 - axis]
            chosen = np.flatnonzero(main_axis == axis)
            slope = directions[1 - axis, chosen] / directions[axis, chosen]
            middle = points[1 - axis, chosen] + slope * ((rows - 1) / 2 - points[axis, chosen])
            hits = np.abs(middle - (columns - 1) / 2) < (columns + np.abs(slope) * rows) / 2 + 2
            if hits.any():
                chosen = chosen[hits]
                self.sweeps[axis] = _Sweep(
                    rows, columns, chosen, middle[hits], slope[hits], parallel
                )
                place[chosen] = placed + np.arange(len(chosen))
                placed += len(chosen)
        self.place = jnp.asarray(place)

    def integrate(self, image: Array) -> Array:
        parts = [sweep.integrate(image.swapaxes(0, axis)) for axis, sweep in self.sweeps.items()]
        return _take(jnp.concatenate([jnp.zeros(1, image.dtype), *parts]), self.place)

    def transpose(self, values: Array) -> Array:
        parts = [sweep.transpose(values).swapaxes(0, axis) for axis, sweep in self.sweeps.items()]
        return sum(parts, jnp.zeros(self.shape, values.dtype))


class _Sweep(Pytree):
    """The rays that move by at most one column per row."""

    shear: Shear
    chosen: Array
    length: Array
    """A ray's length per row."""
    start: Array
    stride: Array
    """A ray's position in the first strip's table, and its move per strip, in half pixels."""
    line: Array
    blend: Array | None
    """Where a ray's slope begins in the table, and the share of the next slope."""
    crowd: Array
    """A bound on the number of rays that read one entry of a table."""
    rows: int = eqx.field(static=True)
    strips: int = eqx.field(static=True)

    def __init__(
        self,
        rows: int,
        columns: int,
        chosen: np.ndarray,
        middle: np.ndarray,
        slope: np.ndarray,
        parallel: bool,
    ) -> None:
        self.rows, self.strips = rows, _strip_count(rows, parallel)
        height = math.ceil(rows / self.strips)
        if parallel:
            slopes, index = np.unique(slope, return_inverse=True)
            self.blend = None
        else:
            per_unit = math.ceil(height / 2)  # neighbours part by a pixel at the strip's edge
            below = np.floor(slope * per_unit)
            used = np.unique(below)
            used = np.union1d(used, used + 1)
            slopes, index = used / per_unit, np.searchsorted(used, below)
            self.blend = jnp.asarray(slope * per_unit - below)
        self.shear = Shear(slopes, height, columns)
        first_middle = (height - 1) / 2 - self._padding[0]
        start = 2 * (middle + slope * (first_middle - (rows - 1) / 2) + self.shear.margin)
        stride = 2 * slope * height
        self.chosen = jnp.asarray(chosen.astype(np.int32))
        self.length = jnp.asarray(np.hypot(1, slope))
        self.start, self.stride = jnp.asarray(start), jnp.asarray(stride)
        self.line = jnp.asarray((index * self.shear.width).astype(np.int32))
        positions = (start + strip * stride for strip in range(self.strips))
        self.crowd = jnp.asarray(max(_crowd(index, at / 2, self.shear.width) for at in positions))

    @property
    def _padding(self) -> tuple[int, int]:
        extra = self.strips * self.shear.rows - self.rows
        return extra // 2, extra - extra // 2

    def _taps(self, position: Array) -> list[tuple[Array, Array]]:
        """The entries of a strip's table that each ray reads, with their weights."""
        # The table's ends are beyond the reach of any pixel.
        position = jnp.clip(position, 0, 2 * self.shear.width - 2) / 2
        whole, half = jnp.floor(position + 0.5), jnp.floor(position)
        share = 2 * jnp.abs(position - whole)
        taps = [
            (self.line + whole.astype(np.int32), 1 - share),
            (self.line + half.astype(np.int32) + self.shear.table_size // 2, share),
        ]
        if self.blend is None:
            return taps
        lines = [(0, 1 - self.blend), (self.shear.width, self.blend)]
        return [(at + shift, weight * part) for at, weight in taps for shift, part in lines]

    def integrate(self, image: Array) -> Array:
        # Both directions reach a position by the same additions, so their weights match exactly.
        def cross(carry: tuple[Array, Array], table: Array) -> tuple[tuple[Array, Array], None]:
            position, total = carry
            total += sum(weight * _take(table, at) for at, weight in self._taps(position))
            return (position + self.stride, total), None

        strips = jnp.pad(image, (self._padding, (0, 0))).reshape(self.strips, self.shear.rows, -1)
        tables = self.shear.tabulate(strips)
        (_, total), _ = jax.lax.scan(cross, (self.start, jnp.zeros_like(self.length)), tables)
        return self.length * total

    def transpose(self, values: Array) -> Array:
        def cross(position: Array, _: None) -> tuple[Array, Array]:
            terms = [(at, weight * values) for at, weight in self._taps(position)]
            table = jax.lax.platform_dependent(
                cpu=lambda: scattered(terms, size),
                default=lambda: scattered_in_any_order(terms, size, bound),
            )
            return position + self.stride, table

        values = self.length * _take(values, self.chosen)
        size, bound = self.shear.table_size, self.crowd * jnp.abs(values).max()
        tables = jax.lax.scan(cross, self.start, length=self.strips)[1]
        image = self.shear.transpose(tables).reshape(-1, self.shear.columns)
        return image[self._padding[0] :][: self.rows]


def _strip_count(rows: int, parallel: bool) -> int:
    """Fewer strips need fewer look-ups, but wider tables and, in a fan, more slopes.

    The count ignores the rays, so that a view is the same whatever other views are taken.
    """
    if parallel:
        return min(math.ceil(rows / 128), 4)  # each strip's table is larger than the sinogram
    return math.ceil(math.sqrt(rows) / 2)


def _crowd(slope_index: np.ndarray, position: np.ndarray, width: int) -> int:
    """An entry is read from at most two slopes and three pixels; the ends do not count."""
    inside = (position > 0) & (position < width - 1)
    pixels = slope_index[inside] * width + position[inside].astype(int)
    return 6 * int(np.bincount(pixels).max(initial=1))


def _take(array: Array, index: Array) -> Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
