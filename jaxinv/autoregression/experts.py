"""One channel's conditional density: a Student t, set by a blend of linear predictors.

Each expert has a precision that falls with the energy of some filters, and the surest experts
decide. The gates follow Theis, Hosseini and Bethge's mixtures of conditional Gaussian scale
mixtures, but blending keeps each conditional unimodal and costs no exponential.
"""

import functools
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.autoregression.windows import Edge, differences, pixels_of
from jaxinv.operators.general import matmul


def student_surprisal(residual: Array, precision: Array | float, df: Array | float) -> Array:
    """−log of the density, normaliser included."""
    gammaln = jax.scipy.special.gammaln
    height = gammaln((df + 1) / 2) - gammaln(df / 2) - jnp.log(df * jnp.pi) / 2
    return (df + 1) / 2 * jnp.log1p(residual**2 * precision / df) - jnp.log(precision) / 2 - height


class Blend(NamedTuple):
    residual: Array
    precision: Array
    responses: Array
    misses: Array
    sureness: Array
    """Each expert's precision, in `unit`."""
    unit: Array


class Experts(eqx.Module):
    edges: tuple[Edge, ...] = eqx.field(static=True)
    filters: Array
    """Shaped (filters, edges)."""
    predictors: Array
    """Shaped (experts, edges)."""
    pooling: Array
    """Shaped (experts, filters). This and the following are positive."""
    floors: Array
    gains: Array
    df: Array

    def _weights(self, axes: int) -> Array:
        """What takes rows of differences to the filters' responses and the experts' misses."""
        own = (0, 0), (axes, 0)
        misses = jnp.pad(-self.predictors, own, constant_values=1 / axes)
        return jnp.concatenate([jnp.pad(self.filters, own), misses])

    def blend(self, rows: Array) -> Blend:
        """`rows` has the differences that leave each element, and then those along `edges`."""
        outputs = matmul(self._weights(len(rows) - len(self.edges)), rows)
        responses, misses = jnp.split(outputs, [len(self.filters)])
        variances = self.floors[:, None] + matmul(self.pooling, responses**2)
        # This unit cancels, and keeps the powers from underflowing.
        unit = 1 / functools.reduce(jnp.minimum, jax.lax.stop_gradient(variances))
        sureness = 1 / (unit * variances)
        gates = sureness**4
        whole = _summed(gates)
        precision = _summed(self.gains[:, None] * gates * sureness) * unit / whole
        return Blend(_summed(gates * misses) / whole, precision, responses, misses, sureness, unit)

    def surprisal(self, rows: Array) -> Array:
        found = self.blend(rows)
        return student_surprisal(found.residual, found.precision, self.df)

    def gradient(self, rows: Array, weights: Array) -> Array:
        """Of `weights * surprisal`, in half of autodiff's time.

        XLA repeats cheap work for each expert, so every factor that they share ends in a division.
        """
        residual, precision, responses, misses, sureness, unit = self.blend(rows)
        gates, square = sureness**4, residual**2 * precision
        whole = _summed(gates) * (self.df + square)
        by_residual = weights * (self.df + 1) * residual * precision / whole
        by_precision = weights * self.df * (square - 1) / (2 * precision * whole)
        by_gate = by_residual * (misses - residual) - by_precision * precision
        own = unit * by_precision * self.gains[:, None] * sureness
        by_variance = -unit * sureness * gates * (4 * by_gate + 5 * own)
        by_output = [2 * responses * matmul(self.pooling.T, by_variance), by_residual * gates]
        return matmul(self._weights(len(rows) - len(self.edges)).T, jnp.concatenate(by_output))

    def filters_on_pixels(self) -> np.ndarray:
        """Shaped (filters, *box round the window), with NaN outside it. For the first channel."""
        pixels = pixels_of(self.edges)
        weights = self.filters @ differences(self.edges, pixels, np.eye(len(pixels))[:, None])
        places = np.transpose(pixels - np.min(pixels, 0))
        boxes = np.full((len(weights), *places.max(1) + 1), np.nan)
        boxes[:, *places] = weights
        return boxes


@jax.custom_jvp
def _summed(rows: Array) -> Array:
    """XLA fuses a sum of rows into its neighbours, as it does not a reduction."""
    return functools.reduce(jnp.add, rows)


_summed.defjvps(lambda tangents, *_: tangents.sum(0))
