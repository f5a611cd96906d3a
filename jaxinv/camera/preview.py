"""A quick first picture: the MAP estimate under a cheap, smooth relative of total variation."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.autoregression.colours import OpponentDifferences, is_colour
from jaxinv.camera.likelihood import BALANCE, Camera
from jaxinv.energy.evaluation import value
from jaxinv.energy.terms import Term
from jaxinv.model.posterior import Posterior
from jaxinv.operators import Differences
from jaxinv.optimisation.quasi_newton import quasi_newton_iterates
from jaxinv.potentials import Potential
from jaxinv.priors import Prior
from jaxinv.support.checks import Shape
from jaxinv.support.clock import Clock
from jaxinv.support.pytree import replaced

_ALPHA, _ROUNDING = 20.0, 0.2
"""The weight of the variation, and the step in its units below which it is quadratic."""
_CHROMA = 2.0
"""How much more a step in colour costs than one in brightness."""
_TOLERANCE = 1e-3


class _Rounded(Potential):
    """Charbonnier's √(1 + |z|²), over the axes and any colours together."""

    convex = grouped = True

    def value(self, z: Array) -> Array:
        squares = sum(part**2 for part in z)
        if z.ndim == 4:
            squares = squares[..., 0] + _CHROMA**2 * (squares[..., 1] + squares[..., 2])  # type: ignore[index]
        return jnp.sqrt(_ROUNDING**2 + squares)

    @property
    def curvature(self) -> float:
        return 2.0


class RoundedVariation(Prior):
    def terms(self, shape: Shape) -> tuple[Term, ...]:
        plane = Differences(shape[:2])
        return (
            Term(_Rounded(), OpponentDifferences(plane) if is_colour(shape) else plane, _ALPHA),
        )


class Preview(NamedTuple):
    x: np.ndarray
    energy: float
    iterations: int
    converged: bool


def preview(
    camera: Camera, iterations: int = 400, *, x0: Any = None, clock: Clock | None = None
) -> Preview:
    """The scene's MAP estimate under rounded total variation, after at most so many iterations."""
    start, clock = camera.start if x0 is None else np.asarray(x0), clock or Clock()
    if in_colour := is_colour(start.shape):
        camera = replaced(camera, operator=replaced(camera.operator, balanced=True))
        start = start @ np.linalg.inv(BALANCE).T
    model = Posterior(camera, RoundedVariation()).standardised()
    for found in quasi_newton_iterates(model.typical, model.to_z(start), clock):
        converged = found.error <= _TOLERANCE * found.x.size and not clock.expired
        if converged or found.iterations >= iterations or clock.expired:
            break
    x = np.asarray(model.to_x(found.x))
    x = x @ BALANCE.T if in_colour else x
    return Preview(x, value(model.typical, found.x), found.iterations, converged)
