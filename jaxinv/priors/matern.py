"""The Matérn prior, for smooth fields such as the coefficient of a differential equation."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import numpy as np
from jax import Array

from jaxinv import potentials
from jaxinv.covariances.matern import MaternWhitening
from jaxinv.energy.terms import Term
from jaxinv.expressions.algebra import Applied, apply, is_expression, is_symbolic
from jaxinv.expressions.unknown import Unknown, as_parameter
from jaxinv.model.factor import scale_normaliser
from jaxinv.operators.base import is_known
from jaxinv.operators.linearity import applied
from jaxinv.priors.base import Prior
from jaxinv.support.checks import Shape, as_finite, as_positive, fitted, shaped

_SMOOTHEST = 4
_MOST_ELEMENTS = 2**27


def _log_precisions(table: Array) -> Array:
    return -table[:, -1]


class Matern(Prior):
    """A Gaussian field in one to three dimensions, with the same `sd` everywhere, borders too.

    Its correlation falls to about 0.14 over `length`, which is √(8ν)/κ for the `smoothness` ν.
    `spacing` is the grid's step in the units of `length`: one number, or one for each axis.
    `sd` and `length` may be `Unknown()`.
    """

    sd: Any
    length: Any
    mean: Any
    smoothness: float = eqx.field(static=True)
    spacing: tuple[float, ...] = eqx.field(static=True)

    def __init__(
        self,
        *,
        sd: Any,
        length: Any,
        smoothness: float = 1,
        mean: Any = 0,
        spacing: float | Sequence[float] = 1,
    ) -> None:
        self.sd = shaped(as_parameter(sd, "sd"), (), "sd")
        self.length = shaped(as_parameter(length, "length"), (), "length")
        self.mean = as_parameter(mean, "mean", as_finite)
        self.smoothness = float(shaped(as_positive(smoothness, "smoothness"), (), "smoothness"))
        if self.smoothness > _SMOOTHEST:
            raise ValueError(f"`smoothness` may be at most {_SMOOTHEST}, not {smoothness}.")
        self.spacing = tuple(np.ravel(as_positive(spacing, "spacing", exact=True)).tolist())

    def _whitening(self, shape: Shape) -> MaternWhitening:
        if len(shape) > 3 or math.prod(shape) > _MOST_ELEMENTS:
            raise ValueError(
                f"A Matérn field has at most 3 axes and {_MOST_ELEMENTS:,} elements, not {shape}."
            )
        if len(self.spacing) not in (1, len(shape)):
            raise ValueError(f"`spacing` has {len(self.spacing)} entries for the shape {shape}.")
        spacing, length = np.broadcast_to(self.spacing, len(shape)), self.length
        if isinstance(length, Unknown) and length.typical is None:
            length = length.replace(typical=(spacing * shape).max() / 4)
        return MaternWhitening(shape, spacing, self.smoothness, length)

    @property
    def whitens(self) -> bool:
        return True

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        W, mean = self._whitening(shape), fitted(self.mean, shape, "mean")
        offset = None
        if not is_known(mean) or np.any(mean):
            offset = (Applied if is_symbolic((W, mean)) else applied)(W, -mean + np.zeros(shape))
        return (Term(potentials.Square(), W, self.sd**-1, offset),)

    def normalisers(self, shape: Shape) -> tuple[Term, ...]:
        W, of_sd = self._whitening(shape), scale_normaliser(self.sd**-1, math.prod(shape))
        if not is_expression(self.length):
            return of_sd
        counts = np.bincount(W.ordering.kinds, minlength=W.table.shape[0]).astype(float)
        logs = apply(_log_precisions, W.table)
        return (*of_sd, Term(potentials.Negative(), logs, weight=counts))  # type: ignore[arg-type]
