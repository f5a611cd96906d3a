"""Gauss–Newton with conjugate gradients, for a sum of squares of nonlinear maps."""

import itertools
import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy import evaluation
from jaxinv.energy.fitting import is_measured
from jaxinv.energy.linearisation import gradient_by_rows, linearised, with_rows
from jaxinv.energy.terms import Energy
from jaxinv.optimisation.common import Iterate, is_due
from jaxinv.preconditioners.low_rank import (
    has_exact_root,
    has_few_data,
    informed_at,
    low_rank,
    whole_jacobian,
)
from jaxinv.preconditioners.preconditioner import Preconditioner, pushed
from jaxinv.preconditioners.prior_roots import is_exact
from jaxinv.preconditioners.structural import for_many_data, is_small

_MOST_SOLVER_STEPS = 100
_LOOSEST, _TIGHTEST = 0.3, 0.01
"""The relative residual of a solve, far from the minimum and near it (Eisenstat and Walker)."""
_TRIALS = 24
_SUFFICIENT = 0.1
"""The share of the fall that the slope promises, which a step must achieve."""


def is_least_squares(energy: Energy) -> bool:
    """A linear one too, if its priors' exact root makes one step enough."""
    squares = all(term.potential.quadratic for term in energy.terms)
    return squares and (not energy.linear or has_exact_root(energy))


def goes_by_rows(energy: Energy) -> bool:
    """Whether the likelihoods' derivatives may all come from the program for their rows."""
    return not energy.linear and is_least_squares(energy) and has_exact_root(energy)


@jax.jit
def _newton_step(
    energy: Energy,
    preconditioner: Preconditioner,
    rows: Array | None,
    x: Array,
    gradient: Array,
    tolerance: float,
) -> tuple[Array, Array]:
    """And U's slope along it. `rows` are the likelihoods' whole Jacobian, if that is at hand."""
    if rows is not None:
        energy = with_rows(energy, rows)
    squares, basis = energy.with_terms(linearised(t, x) for t in energy.terms), preconditioner.basis

    def pulled(gradient: Array) -> Array:
        return basis.decode(preconditioner.pull(gradient))

    right = -pulled(gradient)
    latent, _ = jax.scipy.sparse.linalg.cg(
        lambda v: pulled(squares.gauss_newton_product(pushed(preconditioner, v))),
        right,
        tol=tolerance,
        maxiter=_MOST_SOLVER_STEPS,
    )
    return pushed(preconditioner, latent), -jnp.sum(latent * right)


@jax.jit
def _direct_step(
    believed: Energy, preconditioner: Preconditioner, x: Array, pull: Array
) -> tuple[Array, Array]:
    """`_newton_step`, if the preconditioner is the Hessian's own root. `pull` is the data's."""
    latent = -preconditioner.pull(pull + believed.gradient(x))
    return preconditioner.push(latent), -jnp.sum(latent**2)


def _backtracked(energy: Energy, x: Array, step: np.ndarray, slope: float) -> tuple[float, float]:
    """A multiple of `step` that lowers U enough, or 0; and the change in U."""
    length, change_of = 1.0, evaluation.changes_from(energy, x)
    for _ in range(_TRIALS):
        change = change_of(length * step)
        if change <= _SUFFICIENT * length * slope:
            return length, change
        best = slope * length / 2 / (slope * length - change)  # of the parabola through both
        length *= min(max(best, 0.2), 0.5) if math.isfinite(best) else 0.1
    return 0, 0


def gauss_newton_iterates(energy: Energy, x: Array) -> Iterator[Iterate]:
    """They end where no step helps."""
    tolerance, first, informed, exact = _LOOSEST, None, None, False
    direct = is_exact(energy)
    for turn in itertools.count(1):
        if exact:
            informed = whole_jacobian(energy, x)
            preconditioner = low_rank(energy, informed)
        elif is_due(turn) or (not informed and is_small(energy)):
            informed = informed_at(energy, x) if turn == 1 or informed else None
            exact = informed is not None and has_few_data(energy)
            preconditioner = low_rank(energy, informed) if informed else for_many_data(energy, x)
        rows = informed.rows if informed and exact else None
        if exact and direct:
            pull = gradient_by_rows(energy.only(is_measured), x)
            step, slope = _direct_step(energy.without(is_measured), preconditioner, x, pull)
        else:
            gradient = evaluation.gradient(energy, x)
            limit = _TIGHTEST if exact else tolerance
            step, slope = _newton_step(energy, preconditioner, rows, x, gradient, limit)
        step, slope = np.asarray(step), float(slope)
        length, change = _backtracked(energy, x, step, slope) if slope < 0 else (0, 0)
        if length:
            x = jax.device_put(np.asarray(x) + length * step)
        yield Iterate(x, turn, abs(slope) / 2 + abs(change))
        if not length:
            return
        first = first or slope
        tolerance = min(max((slope / first) ** 0.25, _TIGHTEST), _LOOSEST)
