"""Real Fourier transforms on a grid that may be larger than the array."""

import jax.numpy as jnp
import scipy.fft
from jax import Array

from jaxinv.support.checks import Shape


def fast_grid(shape: Shape) -> Shape:
    """The smallest shape, at least `shape`, on which FFTs are fast."""
    return tuple(scipy.fft.next_fast_len(n, real=True) for n in shape)


def to_fourier(x: Array, grid: Shape) -> Array:
    """The half spectrum of x, padded with zeros to `grid`."""
    return jnp.fft.rfftn(x, grid, tuple(range(len(grid))))


def from_fourier(spectrum: Array, grid: Shape, shape: Shape) -> Array:
    """The inverse of `to_fourier`, cut to `shape`."""
    return jnp.fft.irfftn(spectrum, grid, tuple(range(len(grid))))[tuple(map(slice, shape))]
