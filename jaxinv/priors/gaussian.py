"""The Gaussian prior."""

from typing import Any

from jax import Array

from jaxinv import potentials
from jaxinv.checks import Shape, as_finite, as_positive, fitted
from jaxinv.energy import Term
from jaxinv.operators import Identity
from jaxinv.priors.base import Prior


class Gaussian(Prior):
    """exp(−½ Σ ((x − mean) / sd)²)."""

    mean: Array
    sd: Array

    def __init__(self, *, mean: Any = 0, sd: Any = None) -> None:
        self.mean = as_finite(mean, "mean")
        self.sd = as_positive(sd, "sd")

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        term = Term(potentials.Square(), Identity(shape), offset=-fitted(self.mean, shape, "mean"))
        return (term.scaled_by(fitted(self.sd, shape, "sd"), -1),)
