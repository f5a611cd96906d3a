"""Square roots of covariances and precisions, which turn Gaussians into sums of squares."""

from typing import Any

import equinox as eqx
import numpy as np
from jax import Array

from jaxinv.checks import Shape
from jaxinv.operators import Matrix, Operator
from jaxinv.operators.base import white_noise


class Covariance(eqx.Module):
    """A covariance C, as operators with whitenᵀ whiten = C⁻¹ and colour colourᵀ = C."""

    whiten: Operator
    colour: Operator

    def sample(self, key: Array, like: Array) -> Array:
        return self.colour(white_noise(key, like)).reshape(like.shape)


def whiten_covariance(covariance: Any, shape: Shape, observed: Array | None = None) -> Covariance:
    """Factor the covariance of an array of this shape; `whiten` sees only what is `observed`."""
    covariance = np.asarray(covariance, float)
    seen = np.ones(len(covariance), bool) if observed is None else np.ravel(observed) > 0
    whiten = np.zeros((seen.sum(), len(seen)))
    whiten[:, seen] = np.linalg.inv(np.linalg.cholesky(covariance[np.ix_(seen, seen)]))
    return Covariance(Matrix(whiten, shape), Matrix(np.linalg.cholesky(covariance), shape))
