"""Total generalised variation, of Bredies, Kunisch and Pock."""

import math
from typing import Any

import equinox as eqx

from jaxinv import potentials
from jaxinv.energy.terms import Term
from jaxinv.expressions.algebra import Variable, is_expression
from jaxinv.model.prior import unknown_normaliser
from jaxinv.operators import Differences
from jaxinv.operators.fields import symmetrised_gradient, where_paired
from jaxinv.priors.base import Prior, as_alpha
from jaxinv.support.checks import Shape, as_positive, shaped


class GeneralisedVariation(Prior):
    """Second-order TGV, exp(−α (‖∇x − w‖₁ + ratio · ‖Ew‖₁)): edges as under TV, but no staircase.

    The vector field w, shaped (axes, *x.shape), is a variable of its own: `"field"`, or
    `"image.field"` for a variable named `"image"`. E is the symmetrised gradient, so ramps cost
    nothing. `isotropic` takes each pixel's Euclidean norms in place of the sums over components.
    """

    alpha: Any
    ratio: Any
    isotropic: bool = eqx.field(static=True)

    def __init__(self, alpha: Any, *, ratio: Any = 2, isotropic: bool = False) -> None:
        self.alpha = as_alpha(alpha)
        if is_expression(ratio):
            raise unknown_normaliser(ratio.in_role("ratio"), "Give it a value; 1 to 3 are usual.")
        self.ratio = shaped(as_positive(ratio, "ratio", exact=True), (), "ratio")
        self.isotropic = bool(isotropic)

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        if min(shape) < 2:
            raise ValueError(f"TGV needs two pixels along each axis, but x has shape {shape}.")
        x, field = Variable("x", shape), Variable("field", (len(shape), *shape))
        potential = potentials.Norm() if self.isotropic else potentials.Absolute()
        # Either norm of the symmetric matrix counts each off-diagonal entry twice.
        strain = symmetrised_gradient(shape, shear=0.5**0.5 if self.isotropic else 1.0)
        return (
            Term(potential, Differences(shape) @ x - where_paired(shape) @ field, self.alpha * 1.0),
            Term(potential, strain @ field, self.alpha * self.ratio),
        )

    def rank(self, shape: Shape) -> int:
        """It sees all of x and w but the planes."""
        return (1 + len(shape)) * (math.prod(shape) - 1)
