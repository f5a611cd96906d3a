"""The Gaussian about a smooth energy's minimum, and a measure of how well it stands in."""

import math
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.coordinates import Standardised
from jaxinv.energy.evaluation import changes_from, value
from jaxinv.energy.linearisation import linearised, of_rows, with_rows
from jaxinv.energy.parameters import Parameters
from jaxinv.energy.terms import Energy, Term, is_constraint
from jaxinv.operators.linearity import applied
from jaxinv.potentials import Square
from jaxinv.preconditioners.low_rank import informed_at
from jaxinv.preconditioners.refitting import matrix_power
from jaxinv.preconditioners.structural import whole_hessian
from jaxinv.sampling.starts import find_modes
from jaxinv.support.clock import Clock
from jaxinv.support.precision import placed

GOOD = 0.3
"""A mismatch at which no mean is off by more than about 0.3 sd, and no sd by more than 20%."""
_NEGLIGIBLE = 0.02
"""An eigenvalue, over the priors', that may be left out. It costs a direction's sd 1%."""
_LARGEST_HESSIAN = 2500
_ON_A_WALL = 0.05
"""In sds."""
_OTHER_MODE = 5.0
"""Where U lies this far below the Gaussian's energy, at a minimum, that is another mode."""
_MODES = 8


def _needs_hessian(term: Term) -> bool:
    return term.potential.grouped or term.potential.black_box


def require_smooth(energy: Energy) -> None:
    for term in energy.terms:
        if not (term.potential.smooth or term.potential.extended_valued):
            raise ValueError(
                "The Laplace approximation needs a smooth model, but this one has kinks, as TV, "
                "L1 and Laplace noise do. Use `cm_estimate`."
            )
        if _needs_hessian(term) and energy.size > _LARGEST_HESSIAN:
            raise ValueError(
                "The Laplace approximation needs the whole Hessian of a Custom or learned factor, "
                f"which is limited to {_LARGEST_HESSIAN} elements. Use `cm_estimate`."
            )


@jax.jit
def _bent_scale(term: Term, output: Array) -> Array:
    """The scale of the square that bends as the term does at this output, or else not at all."""
    z = term.argument(output)
    unit = jnp.ones_like(z)
    second = jax.jvp(term.potential.smoothed_gradient, (z,), (unit,))[1].real
    return term.scale * jnp.sqrt(jnp.maximum(second, 0))


def _square(term: Term, energy: Energy, mode: Array) -> Term:
    if _needs_hessian(term):
        hessian = np.asarray(whole_hessian(term, mode), float)
        return of_rows(placed(matrix_power((hessian + hessian.T) / 2, 0.5)), energy)
    if term.potential.quadratic:
        return term
    return term.replace(potential=Square(), scale=_bent_scale(term, applied(term.operator, mode)))


def approximation(model: Standardised, mode: Array) -> Standardised:
    """A Gaussian model of z, with Gauss–Newton's Hessian, whose energy is 0 at the mode."""
    energy = model.typical.without(is_constraint)
    energy = energy.with_terms(_square(term, energy, mode) for term in energy.terms)
    informed = None if energy.linear else informed_at(energy, mode, _NEGLIGIBLE)
    energy = energy if informed is None else with_rows(energy, informed.rows)
    terms = (linearised(term, mode) for term in energy.terms)
    energy = energy.with_terms(
        t.replace(offset=placed(-np.asarray(applied(t.operator, mode)))) for t in terms
    )
    host, units = jax.device_get(energy), dict.fromkeys(model.units, 1.0)
    return Standardised(host, host, Parameters(), np.zeros(()), units)


def _excesses(energy: Energy, gaussian: Energy, mode: Array, steps: Iterable) -> np.ndarray:
    """How much more U rises than the Gaussian's energy."""
    true, approximate = (changes_from(each, mode) for each in (energy, gaussian))
    return np.array([true(step) - approximate(step) for step in steps])


def mismatch(energy: Energy, gaussian: Energy, mode: Array, draws: np.ndarray) -> float:
    """The sd, over the draws, of the logarithm of the ratio of the two densities."""
    steps = (draws - np.asarray(mode)).astype(mode.dtype)
    excesses = _excesses(energy, gaussian, mode, steps)
    outside = ~np.isfinite(excesses)
    near = (placed(mode + _ON_A_WALL * step) for step in steps[outside])
    if energy.extended_valued and not all(np.isfinite(value(energy, x)) for x in near):
        raise ValueError(
            "The MAP estimate lies on a bound, so no Gaussian about it is like the posterior. "
            "Use `cm_estimate`, or make the logarithm the unknown."
        )
    # A wall that cuts off a share p of the draws moves a mean by about √p sds.
    return (
        math.inf if outside.all() else math.hypot(excesses[~outside].std(), outside.mean() ** 0.5)
    )


def has_other_modes(
    energy: Energy, gaussian: Energy, mode: Array, rng: np.random.Generator, clock: Clock
) -> bool:
    steps = (np.subtract(other, mode) for other in find_modes(energy, mode, _MODES, rng, clock))
    return bool(np.any(_excesses(energy, gaussian, mode, steps) < -_OTHER_MODE))
