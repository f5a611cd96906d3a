"""Chooses a solver, runs it, and decides when and why to stop."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
import optax
from jax import Array

from jaxinv.model.energy import Energy, is_bound
from jaxinv.model.memory import require_memory, working_values
from jaxinv.optimisation.bases import has_dual
from jaxinv.optimisation.common import Iterate, default_start
from jaxinv.optimisation.first_order import optax_iterates
from jaxinv.optimisation.quasi_newton import (
    multiplier_iterates,
    needs_envelope,
    quasi_newton_iterates,
)
from jaxinv.optimisation.splitting import split_iterates
from jaxinv.support.clock import Clock

_MOST_ITERATIONS = 200_000
_PATIENCE = 3000
_PATIENCE_WITH_A_SCHEDULE = 20_000
"""A learning rate that decays makes no steady progress until it is small."""


class Minimum(NamedTuple):
    x: Array
    iterations: int
    method: str
    duals: tuple[Array | None, ...] | None
    failure: str | None
    """Why the run did not converge, and what to do."""


def _follow(
    iterates: Iterator[Iterate], start: Array, goal: float, patience: int, most: int, clock: Clock
) -> tuple[Iterate, str | None]:
    # The error is an estimate. Where more iterations cost next to nothing, aim well below it.
    aim = goal * min(max(start.size / 30_000, 0.02), 1)
    latest = best = Iterate(start, 0, math.inf)
    first_error, reached = None, math.inf
    for iterate in iterates:
        if not math.isfinite(iterate.error) and not np.isfinite(iterate.x).all():
            return latest, "the iterates became infinite; the energy may have no minimum"
        if clock.expired:  # the window was cut short, so its gain says nothing
            return iterate._replace(error=math.inf), clock.expired
        latest = iterate
        reached = min(reached, latest.iterations) if latest.error <= goal else math.inf
        if latest.error <= aim or latest.iterations >= 2.5 * reached:
            return latest, None
        if latest.error < 0.9 * best.error:
            best = latest
            first_error = first_error or best.error
            clock.show("MAP", math.log(first_error / best.error) / math.log(first_error / aim))
        if latest.iterations >= min(most, max(patience, 4 * best.iterations)):
            break
    if latest.error <= goal:
        return latest, None
    return latest, (
        f"progress stalled about {latest.error / start.size:.1e} per unknown above the minimum. "
        "Use float64 for a very small `tol`; write a Custom term that has kinks as a Potential "
        "with a prox"
    )


def checked_start(energy: Energy, x0: Array | None) -> Array:
    require_memory(working_values(energy), "Use a coarser grid, or solve it in parts.")
    if x0 is None:
        return default_start(energy)
    x0 = energy.project(x0)
    if not math.isfinite(jax.jit(Energy.value)(energy, x0)):
        raise ValueError("The density is zero or NaN at `x0`. Start inside the support.")
    return x0


def _solver(energy: Energy, start: Array, clock: Clock) -> tuple[str, Iterator[Iterate]]:
    rough = energy.only(needs_envelope)
    if not rough.terms:
        return "l-bfgs", quasi_newton_iterates(energy, start, clock)
    walled = any(term.potential.walled for term in energy.without(is_bound).terms)
    interior = default_start(energy) if walled and energy.convex else start
    kinked = rough.without(is_bound).terms
    if all(map(has_dual, rough.terms if kinked else energy.terms)):
        return "splitting", split_iterates(energy, start, interior, clock)
    return "multipliers", multiplier_iterates(energy, start, interior, clock)


def minimise(
    energy: Energy,
    start: Array,
    tol: float,
    clock: Clock,
    most_iterations: int = _MOST_ITERATIONS,
) -> Minimum:
    """Find x with U(x) − min U ≤ tol × size: a local minimum where U is not convex."""
    method, iterates = _solver(energy, start, clock)
    result, failure = _follow(iterates, start, tol * energy.size, _PATIENCE, most_iterations, clock)
    return Minimum(result.x, result.iterations, method, result.duals, failure)


def minimise_with(
    optimizer: optax.GradientTransformation, energy: Energy, start: Array, tol: float, clock: Clock
) -> Minimum:
    """Run `optimizer` until it stalls, then check with `minimise` that this is a minimum."""
    goal = tol * energy.size
    iterates = optax_iterates(optimizer, energy, start, clock)
    result, failure = _follow(
        iterates, start, goal / 5, _PATIENCE_WITH_A_SCHEDULE, _MOST_ITERATIONS, clock
    )
    duals = None
    if math.isfinite(result.error):
        check = minimise(energy, result.x, tol / 10, clock)
        excess = float(jax.jit(Energy.change)(energy, check.x, result.x - check.x))
        failure, duals = check.failure, check.duals
        if not excess <= 0.9 * goal:
            failure = (
                f"`optimizer` stopped {excess / energy.size:.1e} per unknown above the minimum. "
                "Give it a learning rate that decays, or leave `optimizer` out"
            )
    return Minimum(result.x, result.iterations, "optax", duals, failure)
