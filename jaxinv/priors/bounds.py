"""Priors that confine the unknown."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv import potentials
from jaxinv.energy.terms import Term
from jaxinv.operators import Identity
from jaxinv.priors.base import Prior
from jaxinv.support.checks import Shape, as_inexact, fitted, is_traced


class Box(Prior):
    """Uniform on lower ≤ x ≤ upper. Each bound is one number or one per pixel, maybe infinite."""

    lower: Array
    upper: Array

    def __init__(self, lower: Any, upper: Any) -> None:
        self.lower = as_inexact(lower, "lower", exact=True)
        self.upper = as_inexact(upper, "upper", exact=True)
        if jnp.iscomplexobj(self.lower) or jnp.iscomplexobj(self.upper):
            raise TypeError("`lower` and `upper` must be real.")
        if not (is_traced(self.lower) or is_traced(self.upper)):
            least, most = np.asarray(self.lower), np.asarray(self.upper)
            if not np.all((least <= most) & (least < np.inf) & (most > -np.inf)):
                raise ValueError("`lower` must not exceed `upper`, and neither may be NaN.")

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        bounds = fitted(self.lower, shape, "lower"), fitted(self.upper, shape, "upper")
        return (Term(potentials.Indicator(*bounds), Identity(shape), box=True),)


class Positive(Box):
    """x ≥ 0."""

    def __init__(self) -> None:
        super().__init__(0, np.inf)
