"""The cosine transform (DCT-II) through one real FFT of the same size, by Makhoul's method.

`jax.scipy.fft.dctn` takes over twice as long. The coefficients here are the orthonormal ones
times √size, as those of an FFT are.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.support.checks import Shape


def _along(values: np.ndarray, axis: int, x: Array) -> np.ndarray:
    return values.reshape(-1, *[1] * (x.ndim - 1 - axis))


def _picked(x: Array, index: np.ndarray, axis: int) -> Array:
    return x.at[(slice(None),) * axis + (index,)].get(mode="promise_in_bounds")


def _order(n: int) -> np.ndarray:
    """The even samples, then the odd ones backwards."""
    return np.concatenate([np.arange(0, n, 2), np.arange(1, n, 2)[::-1]])


def _twiddles(k: np.ndarray, n: int) -> np.ndarray:
    return np.exp(-0.5j * np.pi * k / n) * np.where(k > 0, 2**0.5, 1)


def to_cosines(x: Array) -> Array:
    shape = x.shape
    for axis, n in enumerate(shape):
        x = _picked(x, _order(n), axis)
    x = jnp.fft.rfftn(x)
    for axis, n in enumerate(shape[:-1]):
        twiddles = _along(_twiddles(np.arange(n), n) / 2, axis, x)
        x = twiddles * x + twiddles.conj() * _picked(x, -np.arange(n) % n, axis)
    n, k = shape[-1], np.arange(shape[-1])
    x = _twiddles(k[: n // 2 + 1], n) * x
    return jnp.concatenate([x.real, -x.imag[..., (n - 1) // 2 : 0 : -1]], -1)


def from_cosines(x: Array) -> Array:
    shape = x.shape
    for axis, n in reversed(list(enumerate(shape))):
        k = np.arange(n // 2 + 1 if axis == x.ndim - 1 else n)
        own, opposite = x[(slice(None),) * axis + (slice(len(k)),)], _picked(x, -k % n, axis)
        x = (own - _along(1j * (k > 0), axis, x) * opposite) * _along(1 / _twiddles(k, n), axis, x)
    x = jnp.fft.irfftn(x, shape)
    for axis, n in enumerate(shape):
        x = _picked(x, np.argsort(_order(n)), axis)
    return x


def cosine_spectrum(gram_spectrum: Callable[[Shape], Array], shape: Shape) -> Array:
    """AᵀA in the cosine basis, if it is diagonal there: its spectrum on the doubled grid."""
    spectrum = gram_spectrum(tuple(2 * n for n in shape))
    return spectrum[tuple(map(slice, shape))] if spectrum.ndim else spectrum
