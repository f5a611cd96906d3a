"""The whitening of a Matérn field of variance 1, on a grid."""

import functools
import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array

from jaxinv.covariances.ordering import coarse_to_fine
from jaxinv.covariances.vecchia import NUGGET, Vecchia, regressions
from jaxinv.expressions.algebra import apply
from jaxinv.operators.base import is_known
from jaxinv.support.checks import Shape

_SHORTEST, _LONGEST = 0.2, 100
"""Of a tabulated length, in steps and in sides. The field is white or flat beyond them."""
_LOG_STEP = 0.2


def correlation(smoothness: float, length: float, distances: np.ndarray) -> np.ndarray:
    z = np.clip(math.sqrt(8 * smoothness) / length * distances, 1e-25, 500)
    return 2 * (z / 2) ** smoothness * scipy.special.kv(smoothness, z) / math.gamma(smoothness)


@functools.lru_cache(maxsize=8)
def _tables(shape: Shape, spacing: tuple, smoothness: float, lengths: tuple) -> np.ndarray:
    places = coarse_to_fine(shape, spacing)[1] * spacing
    return regressions(places, (functools.partial(correlation, smoothness, n) for n in lengths))


def _interpolated(tables: Array, length: Array) -> Array:
    """By Catmull and Rom's cubic. The regressions need float64, which a trace may not have."""
    place = jnp.clip(jnp.log(length / _SHORTEST) / _LOG_STEP, 1, len(tables) - 2.001)
    index, t = place.astype(int), place % 1
    a, b, c, d = (tables[index + k] for k in range(-1, 3))
    return b + t / 2 * (
        c - a + t * (2 * (a - b) + 4 * (c - b) - (d - b) + t * (3 * (b - c) + d - a))
    )


class MaternWhitening(Vecchia):
    length: Any
    """This and `spacing` are in units of the shortest step."""
    smoothness: float = eqx.field(static=True)

    def __init__(self, shape: Shape, spacing: np.ndarray, smoothness: float, length: Any) -> None:
        self.input_shape, self.smoothness = shape, smoothness
        self.spacing, self.length = (
            tuple((spacing / spacing.min()).tolist()),
            length / spacing.min(),
        )
        self.ordering = coarse_to_fine(shape, self.spacing)[0]
        if is_known(length):
            self.table = _tables(shape, self.spacing, smoothness, (float(self.length),))[0]
            return
        span = math.log(_LONGEST * np.multiply(shape, self.spacing).max() / _SHORTEST)
        lengths = _SHORTEST * np.exp(np.arange(0, span + 2 * _LOG_STEP, _LOG_STEP))
        tables = _tables(shape, self.spacing, smoothness, tuple(lengths))
        self.table = apply(_interpolated, tables, self.length)

    def gram_spectrum(self, grid: Shape) -> Array:
        """Roughly: the waves are shortened to allow for aliasing."""
        nu, axes = self.smoothness, len(grid)
        waves = np.ix_(*map(np.fft.fftfreq, grid[:-1]), np.fft.rfftfreq(grid[-1]))
        pairs = zip(waves, self.spacing, strict=True)
        squares = sum(jnp.asarray(4 * np.pi * f * np.sin(np.pi * f) / h**2) for f, h in pairs)
        area = jnp.asarray(self.length) ** 2 / (8 * nu)
        height = math.gamma(nu + axes / 2) / math.gamma(nu) / math.prod(self.spacing)
        power = height * (4 * np.pi * area) ** (axes / 2) * (1 + area * squares) ** -(nu + axes / 2)
        return 1 / (jnp.minimum(power, self.rank) + jnp.exp(-4 * self.length**2) + NUGGET)
