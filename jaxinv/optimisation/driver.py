"""Chooses a solver, runs it, and decides when and why to stop."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array

from jaxinv.energy.coordinates import MOST_ORIGINS, Standardised, result_dtype
from jaxinv.energy.evaluation import value
from jaxinv.energy.linearisation import measured_precisions
from jaxinv.energy.terms import Energy, is_bound, is_constraint, total
from jaxinv.energy.widths import is_even, precisions, uneven_scales, wall_precision
from jaxinv.optimisation.common import Iterate
from jaxinv.optimisation.first_order import optax_iterates
from jaxinv.optimisation.gauss_newton import gauss_newton_iterates, is_least_squares
from jaxinv.optimisation.problems import has_dual
from jaxinv.optimisation.quasi_newton import (
    multiplier_iterates,
    needs_envelope,
    quasi_newton_iterates,
)
from jaxinv.optimisation.splitting import split_iterates
from jaxinv.optimisation.starts import allowed, best_of, default_start, natural_starts
from jaxinv.preconditioners.low_rank import has_exact_root
from jaxinv.support.clock import Clock

ROUGH_TOLERANCE = 0.05
"""A draw lies about 0.5 per unknown above the minimum, so this is near enough to start from."""
ROUGH_ITERATIONS = 400
_ELEMENTS_SHARE = 200
"""One element may hold this many elements' share of `tol`: by default, it is 0.2 sd off."""
_ATTEMPTS = 6
_MOST_ITERATIONS = 200_000
_NEWTON_STEPS = 40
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


@jax.jit
def _net_gradient(energy: Energy, x: Array, duals: tuple[Array | None, ...] | None) -> Array:
    return total(
        term.gradient(x) if dual is None else term.operator.linearised(x)[1](dual)
        for term, dual in zip(energy.terms, duals or (None,) * len(energy.terms), strict=True)
    )


def _audited_error(energy: Energy, iterate: Iterate) -> float:
    """From what each element would gain by a Newton step of its own, in sum and at the worst.

    No step size of a solver enters, so a part of the image that barely moves cannot hide.
    """
    gradient = np.asarray(_net_gradient(energy, iterate.x, iterate.duals), float)
    gains = gradient**2 / (2 * np.asarray(precisions(energy, iterate.x).whole))
    return float(max(gains.sum(), gains.max() * energy.size / _ELEMENTS_SHARE))


def _follow(
    iterates: Iterator[Iterate],
    start: Array,
    goal: float,
    patience: int,
    most: int,
    clock: Clock,
    audit: Callable[[Iterate], float] | None = None,
) -> tuple[Iterate, str | None]:
    # The error is an estimate. Where more iterations cost next to nothing, aim well below it.
    aim = goal * min(max(start.size / 30_000, 0.02), 1)
    latest = best = Iterate(start, 0, math.inf)
    first_error, reached, doubted = None, math.inf, math.inf
    for iterate in iterates:
        if not math.isfinite(iterate.error) and not np.isfinite(np.asarray(iterate.x)).all():
            return latest, "the iterates became infinite; the energy may have no minimum"
        if clock.expired:  # the window was cut short, so its gain says nothing
            return iterate._replace(error=math.inf), clock.expired
        latest = iterate
        if audit and latest.error <= goal and not (error := audit(latest)) <= goal:
            latest, doubted = latest._replace(error=error), min(doubted, latest.iterations)
        reached = min(reached, latest.iterations) if latest.error <= goal else math.inf
        if latest.error <= aim or latest.iterations >= 2.5 * reached:
            return latest, None
        if latest.error < 0.9 * best.error:
            best = latest
            first_error = first_error or best.error
            clock.show("MAP", math.log(first_error / best.error) / math.log(first_error / aim))
        if latest.iterations >= min(most, max(patience, 4 * best.iterations), 4 * doubted + 100):
            break
    if latest.error <= goal:
        return latest, None
    return latest, (
        f"progress stalled about {latest.error / start.size:.1e} per unknown above the minimum. "
        "Use float64 for a very small `tol`; write a Custom term that has kinks as a Potential "
        "with a prox"
    )


def checked_starts(model: Standardised, x0: np.ndarray | None) -> list[Array]:
    """The user's start, and the model's own where that is NaN, in the model's coordinates."""
    energy = model.typical.stand_in()
    if x0 is None:
        return natural_starts(energy)
    if np.isnan(x0).any():
        x0 = np.where(np.isnan(x0), model.to_x(default_start(energy)), x0)
    start = model.to_z(np.clip(x0, *model.bounds))
    if not math.isfinite(value(energy, start)):
        raise ValueError("The density is zero or NaN at `x0`. Start inside the support.")
    return [start]


def _solver(
    energy: Energy, start: Array, clock: Clock, widths: np.ndarray | None
) -> tuple[str, Iterator[Iterate]]:
    rough = energy.only(needs_envelope)
    if not rough.terms:
        return "l-bfgs", quasi_newton_iterates(energy, start, clock)
    interior = (
        default_start(energy)
        if energy.without(is_bound).extended_valued and energy.linear
        else start
    )
    kinked = rough.without(is_bound).terms
    if all(map(has_dual, rough.terms if kinked else energy.terms)):
        return "splitting", split_iterates(energy, start, interior, clock, widths)
    return "multipliers", multiplier_iterates(energy, start, interior, clock, widths)


def _widths(energy: Energy, x: Array, attempt: int) -> np.ndarray | None:
    """Each element's width, if this attempt is to step element by element."""
    if energy.black_box:
        return None
    precision = precisions(energy, x).whole
    # A blur is better served by its spectrum, so there the two kinds of step take turns.
    blurred = not all(t.operator.pointwise for t in energy.terms if t.likelihood is not None)
    uneven = uneven_scales(precision) is not None
    wanted = attempt % 2 == 1 if blurred or not uneven else attempt % 3 != 2
    return np.asarray(precision) ** -0.5 if wanted else None


def minimise(
    energy: Energy,
    start: Array,
    tol: float,
    clock: Clock,
    most_iterations: int = _MOST_ITERATIONS,
) -> Minimum:
    """Find x with U(x) − min U ≤ tol × size: a local minimum where U is not convex.

    On an uneven model, a solver that stalls starts again, preconditioned for where it got to.
    """
    even, goal, done = is_even(energy), tol * energy.size, 0
    if is_least_squares(energy):
        iterates = gauss_newton_iterates(energy, start)
        result, failure = _follow(iterates, start, goal, _NEWTON_STEPS, _NEWTON_STEPS, clock)
        if not failure or clock.expired or tol >= ROUGH_TOLERANCE:
            return Minimum(result.x, result.iterations, "gauss-newton", None, failure)
        start, done = result.x, result.iterations  # large residuals need their own curvature
    audit = None if even else functools.partial(_audited_error, energy)
    for attempt in range(2 if even else _ATTEMPTS):
        widths = None if even and not attempt else _widths(energy, start, attempt)
        method, iterates = _solver(energy, start, clock, widths)
        left = most_iterations - done
        result, failure = _follow(iterates, start, goal, _PATIENCE, left, clock, audit)
        start, done = result.x, done + result.iterations
        if not failure or clock.expired or done >= most_iterations or "infinite" in failure:
            break
    return Minimum(result.x, done, method, result.duals, failure)


def rough_minimum(energy: Energy, start: Array, clock: Clock) -> Array:
    return minimise(energy, start, ROUGH_TOLERANCE, clock, ROUGH_ITERATIONS).x


def recentred(model: Standardised, z: Array) -> tuple[Standardised, Array]:
    """The model with its origin at z, and an allowed point there."""
    model = model.about(model.to_x(z))
    return model, allowed(model.typical, model.to_z(model.origin))


def _finest_widths(model: Standardised, z: Array) -> Any:
    """The shortest changes of x that matter near z. A bound may hold an element very tightly."""
    if np.isin(np.concatenate(model.bounds, axis=None), (0, np.inf, -np.inf)).all():
        return model.finest
    pressed = np.maximum(np.asarray(wall_precision(model.typical, z), float), 1e-300)
    return np.minimum(model.unit * pressed**-0.5, model.finest)


def minimum_dtype(model: Standardised, z: Array, tol: float) -> np.dtype:
    """The working precision, unless rounding x to it would spoil the minimum, as at a kink."""
    x = model.to_x(z)
    dtype = result_dtype(x, _finest_widths(model, z))
    if not model.origin.any():  # x is z times a power of two
        return dtype
    step = model.to_z(x.astype(dtype)) - z
    rise = jax.jit(Energy.change)(model.energy.without(is_constraint), z, step)
    return dtype if rise <= 0.1 * tol * z.size else np.dtype(float)


def _own_widths(model: Standardised, minimum: Minimum) -> np.ndarray:
    """Each element's, given the others."""
    energy = model.typical
    if minimum.method != "gauss-newton" or not has_exact_root(energy):
        return np.asarray(precisions(energy, minimum.x).whole) ** -0.5
    return (measured_precisions(energy, minimum.x) + (model.unit / model.finest) ** 2) ** -0.5


def find_minimum(
    model: Standardised, starts: list[Array], tol: float, clock: Clock, most: int = _MOST_ITERATIONS
) -> tuple[Standardised, Minimum]:
    """`minimise` from the best of the starts, with the origin moved to where precision needs it."""
    start, done = starts[0], 0
    if len(starts) > 1:
        start = best_of(model.typical, [rough_minimum(model.typical, x, clock) for x in starts])
    far = model.expects_far or model.is_far(start)
    for left in reversed(range(MOST_ORIGINS)):
        rough = far and left > 0
        limits = (ROUGH_TOLERANCE, clock, ROUGH_ITERATIONS) if rough else (tol, clock, most)
        minimum = minimise(model.typical, start, *limits)
        done, far = (
            done + minimum.iterations,
            model.is_far(minimum.x, _finest_widths(model, minimum.x)),
        )
        if clock.expired or not (left and (rough or far)):
            break
        model, start = recentred(model, minimum.x)
    failure = ((rough or far) and clock.expired) or minimum.failure
    if not failure and not model.exact.linear:
        failure = model.too_coarse(np.asarray(minimum.x), _own_widths(model, minimum))
    elif not failure:
        failure = model.too_coarse()
    return model, minimum._replace(iterations=done, failure=failure)


def minimise_with(
    optimizer: optax.GradientTransformation,
    model: Standardised,
    start: Array,
    tol: float,
    clock: Clock,
) -> tuple[Standardised, Minimum]:
    """Run `optimizer` until it stalls, then check with `minimise` that this is a minimum."""
    x, model = model.to_x(start), model.unscaled()  # a learning rate is in the user's units
    energy, start = model.typical, model.to_z(x)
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
    return model, Minimum(result.x, result.iterations, "optax", duals, failure)
