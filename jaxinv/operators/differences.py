"""Finite differences on a grid."""

import functools
import math
from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from jaxinv.linalg.sines import sine_transform
from jaxinv.operators.base import Operator, Tap
from jaxinv.operators.explicit import HostMatrix
from jaxinv.operators.graph import Unsigned, incidence, tiled_colours
from jaxinv.operators.inverses import Inverse, singular
from jaxinv.operators.pointwise import Broadcast
from jaxinv.support.checks import Shape, ShapeLike, as_choice, as_positive, as_shape
from jaxinv.support.pytree import replaced

BOUNDARIES = ("free", "zero", "start", "periodic")


def _pad(x: Array, axis: int, before: int, after: int) -> Array:
    """Add zeros along one axis, or cut entries off where a width is negative."""
    x = jax.lax.slice_in_dim(x, max(-before, 0), x.shape[axis] - max(-after, 0), axis=axis)
    widths = [(max(before, 0), max(after, 0)) if a == axis else (0, 0) for a in range(x.ndim)]
    return jnp.pad(x, widths)


def _diff(x: Array, axis: int, pair: Callable = jnp.subtract) -> Array:
    return pair(_pad(x, axis, -1, 0), _pad(x, axis, 0, -1))


def _starts(x: Array, offset: np.ndarray, width: int) -> Array:
    """Cut x to the sites that have a neighbour at `offset` (width −1), or pad it back (1)."""
    for axis, step in enumerate(offset.tolist()):
        x = _pad(x, axis, width * (step < 0), width * (step > 0)) if step else x
    return x


class Differences(Operator):
    """The differences that smoothness, total-variation and Cauchy priors penalise.

    Order 1 gives one array of forward differences per axis, stacked first, with 0 where a pair
    does not exist; `weights` multiplies each axis's. Order 2 gives an array shaped like x:
    second differences in 1-D, and otherwise Σ (xⱼ − xᵢ) over the neighbours i of each j.

    `"free"` has only differences inside the grid, `"zero"` sets x to 0 all round it (order 1
    then has one more entry along each axis), `"start"` (1-D) sets it to 0 before the first
    sample only, and `"periodic"` wraps.
    """

    order: int = eqx.field(static=True)
    boundary: str = eqx.field(static=True)
    weights: tuple[float, ...] = eqx.field(static=True)
    offsets: tuple[Shape, ...] = eqx.field(static=True)
    input_shape: Shape = eqx.field(static=True)
    output_shape: Shape = eqx.field(static=True)

    def __init__(
        self,
        shape: ShapeLike,
        *,
        order: int = 1,
        boundary: str = "free",
        weights: Sequence[float] | None = None,
    ) -> None:
        self.input_shape = self.output_shape = shape = as_shape(shape)
        self.order = as_choice(order, (1, 2), "order")
        self.boundary = as_choice(boundary, BOUNDARIES, "boundary")
        self.weights = (1.0,) * len(shape) if weights is None else tuple(map(float, weights))
        self.offsets = tuple(map(tuple, np.eye(len(shape), dtype=int).tolist()))
        if weights is not None:
            with jax.ensure_compile_time_eval():
                as_positive(weights, "weights")
            if order != 1 or len(weights) != len(shape):
                raise ValueError("`weights` needs order 1, and one number for each axis.")
        if boundary == "start" and len(shape) > 1:
            raise ValueError(f"boundary='start' is for 1-D signals, not shape {shape}.")
        if order == 1:
            self.output_shape = (len(shape), *(n + (boundary == "zero") for n in shape))

    @property
    def _along_axes(self) -> bool:
        return all(np.count_nonzero(offset) == 1 for offset in self.offsets)

    @property
    def span(self) -> Shape:
        return tuple(
            (self.order * np.ptp([*self.offsets, 0 * np.array(self.input_shape)], 0)).tolist()
        )

    def _forward(self, x: Array, axis: int, pair: Callable = jnp.subtract) -> Array:
        """The output with this index on the first axis, without its weight."""
        offset = np.array(self.offsets[axis])
        if self.boundary == "periodic":
            return pair(self._shifted(x, offset), x)
        if self.boundary == "free":
            return _starts(pair(_starts(x, -offset, -1), _starts(x, offset, -1)), offset, 1)
        if self.boundary == "start":
            return _diff(_pad(x, axis, 1, 0), axis, pair)
        return _diff(jnp.pad(x, [(1, int(a == axis)) for a in range(x.ndim)]), axis, pair)

    def paired(self, x: Array, pair: Callable) -> Array:
        return jnp.stack([w * self._forward(x, k, pair) for k, w in enumerate(self.weights)])

    def _backward(self, y: Array, axis: int) -> Array:
        """The transpose of `_forward`."""
        offset = np.array(self.offsets[axis])
        if self.boundary == "periodic":
            return self._shifted(y, -offset) - y
        if self.boundary == "free":
            existing = _starts(y, offset, -1)
            return _starts(existing, -offset, 1) - _starts(existing, offset, 1)
        if self.boundary == "start":
            return -_diff(_pad(y, axis, 0, 1), axis)
        return -_diff(y, axis)[tuple(slice(int(a != axis), None) for a in range(y.ndim))]

    def _laplacian(self, x: Array) -> Array:
        parts = (self._backward(self._forward(x, axis), axis) for axis in range(x.ndim))
        return functools.reduce(jnp.add, parts)

    def _interior(self, x: Array) -> Array:
        """Zero the two ends of a 1-D signal where a free boundary has no second difference."""
        index = jnp.arange(x.size)
        return jnp.where((index > 0) & (index < x.size - 1), x, 0) if self.boundary == "free" else x

    def apply(self, x: Array) -> Array:
        if self.order == 1:
            return self.paired(x, jnp.subtract)
        if self.boundary == "start":
            return self._forward(self._forward(x, 0), 0)
        return self._laplacian(x) if x.ndim > 1 else -self._interior(self._laplacian(x))

    def apply_adjoint(self, y: Array) -> Array:
        if self.order == 1:
            parts = (w * self._backward(y[axis], axis) for axis, w in enumerate(self.weights))
            return functools.reduce(jnp.add, parts)
        if self.boundary == "start":
            return self._backward(self._backward(y, 0), 0)
        return self._laplacian(y) if y.ndim > 1 else -self._laplacian(self._interior(y))

    @property
    def circulant(self) -> bool:
        return self.boundary == "periodic"

    @property
    def shift_invariant(self) -> bool:
        return self.circulant and self.order == 2

    @property
    def dct_diagonal(self) -> bool:
        mirrors = self.order == 1 or len(self.input_shape) > 1
        return self.boundary == "free" and self._along_axes and mirrors

    @property
    def has_fourier_majorant(self) -> bool:
        inside_only = self.order == 1 or len(self.input_shape) == 1
        return self.circulant or (self.boundary == "free" and inside_only)

    @property
    def rank(self) -> int:
        size = math.prod(self.input_shape)
        if self.boundary in ("zero", "start"):
            return size
        lines_are_free = self.boundary == "free" and self.order == 2 and len(self.input_shape) == 1
        return max(size - 1 - lines_are_free, 0)

    def absolute(self) -> Operator:
        if self.order == 1:
            return Unsigned(self)
        first = Unsigned(Differences(self.input_shape, boundary=self.boundary))
        if self.boundary != "start":
            return first.T @ first
        step = Broadcast(first.output_shape, self.input_shape) @ first
        return step @ step

    def gram_spectrum(self, grid: Shape) -> Array:
        cycles = [*map(np.fft.fftfreq, grid[:-1]), np.fft.rfftfreq(grid[-1])]
        waves = np.meshgrid(*cycles, indexing="ij", sparse=True)
        # Along an axis, a part stays one line long until the sum.
        phases = (sum(o * f for o, f in zip(at, waves, strict=True) if o) for at in self.offsets)
        parts = [
            (2 * w * np.sin(np.pi * f)) ** 2 for w, f in zip(self.weights, phases, strict=True)
        ]
        laplacian = functools.reduce(jnp.add, map(jnp.asarray, parts))
        if self.boundary in ("zero", "start"):  # the edges hold the slowest waves too
            laplacian += sum(w**2 / n for w, n in zip(self.weights, grid, strict=True))
        return laplacian**self.order

    def stencil(self, x: Array, grouped: bool) -> list[Tap] | None:
        if self.order != 1 or (grouped and not self._along_axes):
            return None
        steps = np.array(self.offsets)
        here = np.zeros(x.ndim, int)

        def tap(site: np.ndarray, axes: Sequence[int]) -> Tap:
            """The forward differences along `axes` at the pixel `site` away from each unknown."""
            values, slopes = [], []
            for axis in axes:
                ahead = site + steps[axis]
                weight = self.weights[axis] * self._pair_exists(site, axis)
                values.append(weight * (self._shifted(x, ahead) - self._shifted(x, site)))
                slopes.append(weight * (float(not ahead.any()) - float(not site.any())))

            def pick(per_output: Array) -> Array:
                whole = jnp.broadcast_to(per_output, self.output_shape)
                parts = jnp.stack([self._at(whole[axis], site) for axis in axes])
                return parts if grouped else parts[0]

            return Tap(tuple(values), tuple(slopes), pick)

        axes = range(len(steps))
        if grouped:
            return [tap(site, axes) for site in (here, *-steps)]
        return [tap(site, [axis]) for axis in axes for site in (here, -steps[axis])]

    def _at(self, outputs: Array, site: np.ndarray) -> Array:
        """One axis's outputs at the pixel `site` away from each unknown; if none, any of them."""
        if self.boundary == "zero":
            cut = (slice(1 + s, 1 + s + n) for s, n in zip(site, self.input_shape, strict=True))
            return outputs[tuple(cut)]
        shift = site + (self.boundary == "start")
        return jnp.roll(outputs, tuple(-shift), tuple(range(outputs.ndim)))

    def _inside(self, offset: np.ndarray) -> Array | bool:
        """Where the pixel `offset` away is in the grid."""
        inside: Array | bool = True
        for axis in np.flatnonzero(offset):
            index = jax.lax.broadcasted_iota(jnp.int32, self.input_shape, int(axis))
            inside &= index > 0 if offset[axis] < 0 else index < self.input_shape[axis] - 1
        return inside

    def _pair_exists(self, site: np.ndarray, axis: int) -> Array | bool:
        ahead = site + self.offsets[axis]
        if self.boundary == "free":
            return self._inside(site) & self._inside(ahead)
        if self.boundary == "start":
            return self._inside(ahead)
        return self.boundary == "zero" or bool(np.mod(self.offsets[axis], self.input_shape).any())

    def _shifted(self, x: Array, offset: np.ndarray) -> Array:
        """x[i + offset]; past a free boundary, any finite number."""
        if not offset.any():
            return x
        if self.boundary == "periodic":
            return jnp.roll(x, tuple(-offset), tuple(range(x.ndim)))
        # One flat slice vectorises twice as well on a CPU as slices of a padded image.
        strides = [math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim)]
        shift = int(offset @ strides)
        margin = max(strides[0], abs(shift))
        shifted = jnp.pad(x.ravel(), margin)[margin + shift :][: x.size].reshape(x.shape)
        return shifted if self.boundary == "free" else jnp.where(self._inside(offset), shifted, 0)

    def colours(self, grouped: bool) -> np.ndarray:
        if not self._along_axes:
            return tiled_colours(self.input_shape, self.boundary == "periodic")
        indices = np.indices(self.input_shape, np.int32, sparse=True)
        strides = range(1, len(indices) + 1) if grouped else [1] * len(indices)
        count = len(indices) + 1 if grouped else 2
        if self.boundary == "periodic" and any(n % count for n in self.input_shape):
            # A ring of odd length needs a third colour for its last site.
            indices = tuple(np.where((i == i.size - 1) & (i.size % 2), 2, i % 2) for i in indices)
            strides = [3**axis if grouped else 1 for axis in range(len(indices))]
            count = 3 ** len(indices) if grouped else 3
        return np.asarray(sum(s * i for s, i in zip(strides, indices, strict=True)) % count)

    @property
    def edges(self) -> np.ndarray:
        """The flat indices of each first difference's two sites, shaped (2, outputs).

        An output with no pair has one site twice, and a boundary of zeros is the site `x.size`.
        """
        size = math.prod(self.input_shape)
        near = np.arange(size).reshape(self.input_shape)
        if self.boundary in ("zero", "start"):  # a ring that passes through the boundary
            near = np.pad(near, (1, 0), constant_values=size)
        pairs = []
        for offset in np.array(self.offsets):
            far = np.roll(near, tuple(-offset), tuple(range(near.ndim)))
            if self.boundary == "free":
                for axis in np.flatnonzero(offset):
                    rim = (slice(None),) * axis + (-1 if offset[axis] > 0 else 0,)
                    far[rim] = near[rim]
            pairs.append((near.ravel(), far.ravel()))
        return np.concatenate(pairs, 1)[:, : size if self.boundary == "start" else None]

    def stored_matrix(self) -> HostMatrix:
        first = incidence(self.edges, math.prod(self.input_shape))
        if self.order == 1:
            weights = np.repeat(self.weights, first.shape[0] // len(self.weights))
            return scipy.sparse.diags_array(weights, format="csr") @ first
        if self.boundary == "start":
            return first @ first
        if len(self.input_shape) > 1:
            return (first.T @ first).tocsr()
        kept = np.ones(self.input_shape)
        kept[[0, -1]] = self.boundary != "free"
        return (scipy.sparse.diags_array(-kept) @ first.T @ first).tocsr()

    def null_space(self) -> HostMatrix:
        size = math.prod(self.input_shape)
        return np.vander(np.linspace(-1, 1, size), size - self.rank, increasing=True)

    def left_inverse(self) -> Inverse:
        if self.boundary not in ("zero", "start"):
            raise singular()
        return self._integrated

    @jax.jit
    def _integrated(self, z: Array) -> Array:
        if self.boundary == "start":
            x = jnp.cumsum(z) / self.weights[0]
            return x if self.order == 1 else jnp.cumsum(x)
        shape = self.input_shape
        right = self.adjoint(z) if self.order == 1 else z if len(shape) > 1 else -z
        angles = np.ix_(*(np.arange(1, n + 1) * np.pi / (2 * n + 2) for n in shape))
        pairs = zip(self.weights, angles, strict=True)
        eigenvalues = sum(jnp.asarray((2 * weight * np.sin(angle)) ** 2) for weight, angle in pairs)
        return sine_transform(sine_transform(right) / eigenvalues)


def differences_at(offsets: tuple[Shape, ...], shape: Shape, boundary: str) -> Differences:
    """`x[i + offset] − x[i]` for each offset, under a free or periodic boundary.

    The offsets reach one pixel at most along each axis, and include every axis's own.
    """
    plain, count = Differences(shape, boundary=boundary), len(offsets)
    return replaced(plain, offsets=offsets, weights=(1.0,) * count, output_shape=(count, *shape))
