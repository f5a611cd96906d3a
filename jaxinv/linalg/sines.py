"""The sine transform, which diagonalises the Laplacian under a boundary of zeros."""

import math

import jax
import jax.numpy as jnp
from jax import Array


def sine_transform(x: Array) -> Array:
    """The orthonormal DST-I along every axis, which is its own inverse."""
    for axis, n in enumerate(x.shape):
        padded = jnp.pad(x, [(int(a == axis), 0) for a in range(x.ndim)])
        sines = jnp.fft.rfft(padded, 2 * n + 2, axis).imag
        x = jax.lax.slice_in_dim(sines, 1, n + 1, axis=axis) * -math.sqrt(2 / (n + 1))
    return x
