"""One channel's conditional density: a Student t, set by a blend of linear predictors.

Each expert has a precision that falls with the energy of some filters, and the surest experts
decide. The gates follow Theis, Hosseini and Bethge's mixtures of conditional Gaussian scale
mixtures, but blending keeps each conditional unimodal and costs no exponential.
"""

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

    def predict(self, context: Array) -> tuple[Array, Array]:
        """The mean and the precision, from differences shaped (edges, elements)."""
        outputs = matmul(jnp.concatenate([self.filters, self.predictors]), context)
        responses, guesses = jnp.split(outputs, [len(self.filters)])
        sureness = 1 / (self.floors[:, None] + matmul(self.pooling, responses**2))
        gates = (sureness * (1 / _summed(sureness))) ** 4  # a share cannot underflow
        share = 1 / _summed(gates)
        precision = _summed(self.gains[:, None] * gates * sureness) * share
        return _summed(gates * guesses) * share, precision

    def surprisal(self, context: Array, target: Array) -> Array:
        mean, precision = self.predict(context)
        return student_surprisal(target - mean, precision, self.df)

    def filters_on_pixels(self) -> np.ndarray:
        """Shaped (filters, *box round the window), with NaN outside it. For the first channel."""
        pixels = pixels_of(self.edges)
        weights = self.filters @ differences(self.edges, pixels, np.eye(len(pixels))[:, None])
        places = np.transpose(pixels - np.min(pixels, 0))
        boxes = np.full((len(weights), *places.max(1) + 1), np.nan)
        boxes[:, *places] = weights
        return boxes


def _summed(rows: Array) -> Array:
    return rows.sum(0)
