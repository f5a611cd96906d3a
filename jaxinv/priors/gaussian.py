"""The Gaussian prior."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv import potentials
from jaxinv.covariances.whitening import Covariance, whiten_covariance, whiten_precision
from jaxinv.energy.terms import Term
from jaxinv.expressions.algebra import Applied, is_expression
from jaxinv.expressions.unknown import as_parameter
from jaxinv.operators import Function, Identity, Operator
from jaxinv.operators.linearity import applied
from jaxinv.priors.base import Prior
from jaxinv.support.checks import Shape, ShapeLike, as_finite, as_shape, fitted


def _log_density(precision: Operator, mean: Array, x: Array) -> Array:
    deviation = (x - mean).reshape(precision.input_shape)
    return -(deviation.conj() * precision(deviation).reshape(deviation.shape)).real / 2


class Gaussian(Prior):
    """exp(−½ (x − mean)ᵀ C⁻¹ (x − mean)), given one of `sd`, `covariance` C and `precision` C⁻¹.

    `sd` is one number, one per element, or `Unknown()`. A covariance or precision is over the
    flattened variable: dense, SciPy sparse or an operator. A precision may be singular.
    """

    mean: Any
    sd: Any
    covariance: Covariance | None
    precision: Operator | None
    """Kept only if it has no affordable square root."""

    def __init__(
        self, *, mean: Any = 0, sd: Any = None, covariance: Any = None, precision: Any = None
    ) -> None:
        if sum(given is not None for given in (sd, covariance, precision)) != 1:
            raise ValueError("Give exactly one of `sd`, `covariance` and `precision`.")
        self.mean = as_parameter(mean, "mean", as_finite)
        self.sd = None if sd is None else as_parameter(sd, "sd")
        self.covariance = None if covariance is None else whiten_covariance(covariance)
        if precision is not None:
            self.covariance = whiten_precision(precision)
        self.precision = precision if self.covariance is None else None

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        mean = fitted(self.mean, shape, "mean")
        if self.precision is not None:
            Covariance(self.precision, None).on(shape, "precision")
            log_density = jax.tree_util.Partial(_log_density, self.precision, mean)
            return (Term(potentials.Negative(), Function(log_density, shape)),)
        if self.covariance is not None:
            whiten = self.covariance.on(shape, "covariance` or `precision").whiten
            offset = (Applied if is_expression(mean) else applied)(whiten, -mean + np.zeros(shape))
            return (Term(potentials.Square(), whiten, offset=offset),)
        sd = fitted(self.sd, shape, "sd")
        return (Term(potentials.Square(), Identity(shape), sd**-1, -mean),)

    def sample(self, key: Array, shape: ShapeLike) -> Array:
        if self.covariance is None or self.covariance.colour is None:
            return super().sample(key, shape)
        shape = as_shape(shape)
        noise = self.covariance.on(shape, "covariance").sample(key, jnp.zeros(shape))
        return fitted(self.mean, shape, "mean") + noise
