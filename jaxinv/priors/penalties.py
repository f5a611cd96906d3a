"""Priors that penalise the pixels, their differences or another linear transform."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import numpy as np

from jaxinv import potentials
from jaxinv.energy.terms import Term
from jaxinv.operators import Differences, Identity, Operator
from jaxinv.operators.differences import BOUNDARIES
from jaxinv.priors.base import Prior, as_alpha
from jaxinv.support.checks import Shape, as_choice, as_positive


class Smoothness(Prior):
    """exp(−α Σ (Bx)²), for B = `Differences(shape, order=order, boundary=boundary)`."""

    alpha: Any
    order: int = eqx.field(static=True)
    boundary: str = eqx.field(static=True)

    def __init__(self, alpha: Any, *, order: int = 1, boundary: str = "free") -> None:
        self.alpha = as_alpha(alpha)
        self.order = as_choice(order, (1, 2), "order")
        self.boundary = as_choice(boundary, BOUNDARIES, "boundary")

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        differences = Differences(shape, order=self.order, boundary=self.boundary)
        return (Term(potentials.Square(), differences, (2 * self.alpha) ** 0.5),)


class TotalVariation(Prior):
    """exp(−α Σ lᵢⱼ |xᵢ − xⱼ|) over the pairs of pixels with a common side, of length lᵢⱼ.

    `isotropic` sums, over pixels, the Euclidean norm of the forward differences instead.
    `spacing` is the pixel size: one number, or one for each axis.
    """

    alpha: Any
    isotropic: bool = eqx.field(static=True)
    boundary: str = eqx.field(static=True)
    spacing: tuple[float, ...] = eqx.field(static=True)

    def __init__(
        self,
        alpha: Any,
        *,
        isotropic: bool = False,
        boundary: str = "free",
        spacing: float | Sequence[float] = 1,
    ) -> None:
        self.alpha = as_alpha(alpha)
        self.isotropic = bool(isotropic)
        self.boundary = as_choice(boundary, BOUNDARIES, "boundary")
        as_positive(spacing, "spacing")
        self.spacing = tuple(np.ravel(spacing).astype(float).tolist())

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        spacing = self.spacing * len(shape) if len(self.spacing) == 1 else self.spacing
        if len(spacing) != len(shape):
            raise ValueError(f"`spacing` has {len(spacing)} entries for the shape {shape}.")
        sides = [math.prod(spacing) / step for step in spacing]
        # The common size of the sides goes into the scale, so that potentials stay about 1 wide.
        weights = [side / max(sides) for side in sides]
        differences = Differences(shape, boundary=self.boundary, weights=weights)
        potential = potentials.Norm() if self.isotropic else potentials.Absolute()
        return (Term(potential, differences, self.alpha * max(sides)),)


class _OfTransform(Prior):
    alpha: Any
    transform: Operator | None

    def __init__(self, alpha: Any, *, transform: Operator | None = None) -> None:
        self.alpha = as_alpha(alpha)
        self.transform = transform
        if transform is None:
            return
        if not (isinstance(transform, Operator) and transform.linear):
            raise TypeError("`transform` must be a linear operator, such as Differences(shape).")

    def _terms(self, potential: potentials.Potential, shape: Shape) -> tuple[Term, ...]:
        transform = Identity(shape) if self.transform is None else self.transform
        if transform.input_shape != shape:
            raise ValueError(f"`transform` takes {transform.input_shape}, but x has shape {shape}.")
        return (Term(potential, transform, self.alpha),)


class L1(_OfTransform):
    """exp(−α ‖Bx‖₁), where B is `transform`, or the identity."""

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        return self._terms(potentials.Absolute(), shape)


class Cauchy(_OfTransform):
    """Π 1 / (1 + α² (Bx)²), where B is `transform`, or the identity."""

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        return self._terms(potentials.Student(), shape)
