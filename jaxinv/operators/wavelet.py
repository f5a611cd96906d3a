"""The orthonormal wavelet transform, by Mallat's algorithm on a periodic grid."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pywt
from jax import Array, lax

from jaxinv.operators.base import Operator
from jaxinv.support.checks import Shape, ShapeLike, as_shape

_ORTHOGONAL = 1e-8
"""The tables hold ten digits or more, but "dmey", which only approximates its wavelet, has two."""
_SHORT = 128
"""Up to this length a matrix product is a little slower than the slices, but compiles at once."""


def _filters(name: str) -> np.ndarray:
    """The low-pass and the high-pass filter, as rows of the matrix."""
    if name in pywt.wavelist(kind="discrete") and (wavelet := pywt.Wavelet(name)).orthogonal:
        filters = np.array([wavelet.rec_lo, wavelet.rec_hi])
        if abs(filters[0] @ filters[0] - 1) < _ORTHOGONAL:
            return filters
    raise ValueError(
        f"`name` must be an orthogonal wavelet of PyWavelets, not {name!r}: "
        "use 'haar', 'db1' to 'db38', 'sym2' to 'sym20' or 'coif1' to 'coif17'."
    )


def _cut(x: Array, axis: int, start: int, stop: int | None = None, step: int = 1) -> Array:
    return lax.slice_in_dim(x, start, stop, step, axis)


def _wrapped(x: Array, axis: int, width: int) -> Array:
    """The barrier keeps XLA from working the array out again for each tap that reads it."""
    widths = [(width * (a == axis),) * 2 for a in range(x.ndim)]
    return lax.optimization_barrier(jnp.pad(x, widths, mode="wrap"))


def _weighted_sum(weights: np.ndarray, parts: list[Array]) -> Array:
    pairs = zip(weights.astype(parts[0].dtype), parts, strict=True)
    return functools.reduce(lax.add, (lax.mul(weight, part) for weight, part in pairs))


def _matrix(filters: np.ndarray, n: int) -> np.ndarray:
    """Of `_split`."""
    half, taps = n // 2, filters.shape[1]
    matrix, rows = np.zeros((n, n)), np.arange(half)[:, None]
    columns = (2 * rows + np.arange(taps) - taps // 2 + 1) % (2 * half)
    for first, weights in zip((0, n - half), filters, strict=True):
        np.add.at(matrix, (first + rows, columns), weights)
    matrix[half : n - half, -1] = 1
    return matrix


def _product(matrix: np.ndarray, x: Array, axis: int) -> Array:
    products = jnp.tensordot(matrix.astype(x.dtype), x, (1, axis), precision="highest")
    return jnp.moveaxis(products, 0, axis)


def _split(filters: np.ndarray, x: Array, axis: int) -> Array:
    """The approximation, the last sample if it has no partner, and the detail."""
    if x.shape[axis] <= _SHORT:
        return _product(_matrix(filters, x.shape[axis]), x, axis)
    paired, taps = x.shape[axis] // 2 * 2, filters.shape[1]
    ring = _wrapped(_cut(x, axis, 0, paired), axis, taps // 2 - 1)
    shifts = [_cut(ring, axis, tap, tap + paired - 1, 2) for tap in range(taps)]
    low, high = (_weighted_sum(row, shifts) for row in filters)
    return lax.concatenate([low, _cut(x, axis, paired), high], axis)


def _merge(filters: np.ndarray, y: Array, axis: int) -> Array:
    """The transpose of `_split`. Even and odd samples each meet every other tap."""
    n, half, taps = y.shape[axis], y.shape[axis] // 2, filters.shape[1]
    if n <= _SHORT:
        return _product(_matrix(filters, n).T, y, axis)
    reach = taps // 4
    bands = [_wrapped(_cut(y, axis, start, start + half), axis, reach) for start in (0, n - half)]
    phases = []
    for parity in (0, 1):
        lead = parity + taps // 2 - 1
        met = range(lead % 2, taps, 2)
        starts = [reach + (lead - tap) // 2 for tap in met]
        shifts = [_cut(band, axis, start, start + half) for band in bands for start in starts]
        phases.append(_weighted_sum(filters[:, met].ravel(), shifts))
    woven = jnp.stack(phases, axis + 1).reshape(*y.shape[:axis], -1, *y.shape[axis + 1 :])
    return lax.concatenate([woven, _cut(y, axis, half, n - half)], axis)


class Wavelet(Operator):
    """The coefficients of x in an orthonormal wavelet basis, in an array of x's own shape.

    `name` is that of an orthogonal wavelet in PyWavelets. Each level splits every axis into an
    approximation, which comes first and is split again, and a detail. Where the lengths stay
    even, that is `pywt.coeffs_to_array` of `pywt.wavedecn(x, name, "periodization", levels)`.
    An odd length hands its last sample to the approximation unchanged. By default there are as
    many `levels` as the filter fits into every axis that it fits at all, and at least one.

    >>> W = Wavelet((30, 45))
    >>> W.levels, W.output_shape
    (2, (30, 45))
    """

    name: str = eqx.field(static=True)
    levels: int = eqx.field(static=True)
    input_shape: Shape = eqx.field(static=True)
    output_shape: Shape = eqx.field(static=True)

    def __init__(self, shape: ShapeLike, name: str = "db4", *, levels: int | None = None) -> None:
        self.input_shape = self.output_shape = shape = as_shape(shape)
        self.name, taps = name, _filters(name).shape[1]
        if levels is None:
            levels = min(filter(None, (pywt.dwt_max_level(n, taps) for n in shape)), default=1)
        most = max((max(shape) - 1).bit_length(), 1)
        if levels not in range(1, most + 1):
            raise ValueError(
                f"`levels` must be a whole number from 1 to {most} for the shape {shape}, "
                f"not {levels!r}."
            )
        self.levels = int(levels)

    def _level(self, step: functools.partial, x: Array, level: int) -> Array:
        """x, with the step taken along each axis of that level's approximation."""
        corner = x[tuple(slice(-(-n // 2**level)) for n in x.shape)]
        corner = functools.reduce(step, (a for a, n in enumerate(corner.shape) if n > 1), corner)
        return lax.dynamic_update_slice(x, corner, (0,) * x.ndim)

    @jax.jit
    def apply(self, x: Array) -> Array:
        for level in range(self.levels):
            x = self._level(functools.partial(_split, _filters(self.name)), x, level)
        return x

    @jax.jit
    def apply_adjoint(self, y: Array) -> Array:
        for level in reversed(range(self.levels)):
            y = self._level(functools.partial(_merge, _filters(self.name)), y, level)
        return y

    @property
    def orthonormal(self) -> bool:
        return True
