"""Where a search begins: inside the walls, and where the data or the priors would have x."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.conditionals import (
    block_by_block,
    colouring,
    conditional_change,
    is_local,
    likely_moves,
    pieces,
)
from jaxinv.energy.evaluation import gradient, value
from jaxinv.energy.fitting import is_measured, least_squares
from jaxinv.energy.linearisation import gradient_by_rows
from jaxinv.energy.terms import Energy, Term, is_bound, is_constraint
from jaxinv.optimisation.common import feasible
from jaxinv.optimisation.gauss_newton import goes_by_rows
from jaxinv.optimisation.quasi_newton import quasi_newton_iterates
from jaxinv.potentials import Potential
from jaxinv.support.clock import Clock
from jaxinv.support.precision import placed, working_dtype

_FITTING_STEPS = 20
_MARGINS = 16.0 ** -np.arange(1, 5)
"""How far inside its constraints x is asked to be, in the solvers' unit, until that succeeds."""
_INWARD_REVIEWS = 20
_PASSES = 2
_PATTERN = np.array([0, *np.outer(2.0 ** -np.arange(-1, 6), [1, -1]).ravel()], np.float32)
"""The steps, in a piece's widths, of a search for the minimum that lies near its own."""

_feasible = jax.jit(feasible)


def _level_start(bounds: tuple, level: float, ripple: np.ndarray) -> Array:
    lower, upper = bounds
    margin = np.minimum(abs(level), (upper - lower) / 2) / 8
    return placed(np.clip(level * (1 + ripple), lower + margin, upper - margin))


def _has_gradient(energy: Energy, x: Array) -> bool:
    measured = energy.only(is_measured)
    found = gradient_by_rows(measured, x) if goes_by_rows(energy) else gradient(energy, x)
    return bool(np.isfinite(np.asarray(found)).all())


class _Trespass(Potential):
    """Half the squared distance from an interval."""

    lower: Array
    upper: Array

    def value(self, z: Array) -> Array:
        return (z - jnp.clip(z, self.lower, self.upper)) ** 2 / 2


def _trespass(term: Term, margin: float) -> Term:
    ends = term.potential.support or term.potential.domain or (-jnp.inf, jnp.inf)
    lower, upper = (jnp.asarray(end) / term.scale for end in ends)
    lower, upper = jnp.minimum(lower, upper), jnp.maximum(lower, upper)
    inset = jnp.minimum(margin, (upper - lower) / 4)
    potential = _Trespass(lower + inset, upper - inset)
    return Term(
        potential, term.operator, offset=term.offset, weight=term.weight, variables=term.variables
    )


def _strictly_inside(energy: Energy) -> Array | None:
    """A point well inside the constraints on operators' outputs, such as a rising ramp."""
    walls = energy.only(lambda term: term.potential.extended_valued)
    x = jnp.zeros(energy.shape)
    for margin in _MARGINS:
        inner = energy.with_terms(_trespass(term, margin) for term in walls.terms)
        for iterate in itertools.islice(quasi_newton_iterates(inner, x, Clock()), _INWARD_REVIEWS):
            if np.isfinite(value(energy, iterate.x)):
                return iterate.x
    return None


def default_start(energy: Energy) -> Array:
    """Zero if that is safe, and otherwise the best nearly flat x at which U is finite."""
    dtype = working_dtype()
    ripple = np.zeros(energy.shape, dtype)
    if energy.linear and not energy.extended_valued:
        return jnp.asarray(ripple)
    constrained = energy.without(is_bound).only(is_constraint).terms
    if constrained and (x := _strictly_inside(energy)) is not None:
        return x
    levels = [4.0**k for k in range(-12, 13)]
    groups = [levels, [-level for level in levels]]
    if not energy.linear:
        # Stay near 1 where the shape of U is unknown, and off the symmetries that hide saddles.
        ripple += np.random.default_rng(0).uniform(-0.1, 0.1, energy.shape)
        groups = [[0.1, 1.0, -0.1, -1.0], *groups]
    bounds = jax.device_get(energy.only(is_bound)).bounds(np)
    for group in groups:
        values = np.array([value(energy, _level_start(bounds, level, ripple)) for level in group])
        for index in np.argsort(values, stable=True):
            x = _level_start(bounds, group[index], ripple)
            if np.isfinite(values[index]) and _has_gradient(energy, x):
                return x
    if energy.linear and (x := _strictly_inside(energy)) is not None:
        return x
    raise ValueError(
        "The density is zero, or has no finite gradient, at every start that was tried. "
        "Pass an `x0` inside its support, and check that the model can explain the data."
    )


def allowed(energy: Energy, x: Array) -> Array:
    """x, moved just inside any wall that rounding has taken it over."""
    if not energy.without(is_bound).extended_valued or np.isfinite(value(energy, x)):
        return x
    return _feasible(energy, x, default_start(energy))


def natural_starts(energy: Energy) -> list[Array]:
    """One start for a convex energy. Another may have modes by the data, and by the priors."""
    base = default_start(energy)
    measured, believed = energy.only(is_measured), energy.without(is_measured)
    if not measured.linear or (energy.convex and all(term.quadratic for term in measured.terms)):
        return [base]

    def fit(part: Energy) -> Array:
        return _feasible(energy, least_squares(part, base, _FITTING_STEPS), base)

    by_data = fit(measured)
    if energy.convex:
        return [by_data if value(energy, by_data) < value(energy, base) else base]
    soft = believed.without(is_constraint)
    placed = soft.linear and (
        energy.extended_valued or any(t.offset is not None for t in soft.terms)
    )
    starts = [by_data, fit(soft) if soft.terms and placed else base]
    return [x for x in starts if np.isfinite(value(energy, x))] or [base]


@jax.jit
def _conditional_minima(energy: Energy, x: Array, colours: Array) -> Array:
    """Each element takes the best of its modes given the others (Besag's iterated modes)."""
    return block_by_block(lambda _, *block: _block_minima(*block), energy, x, colours)


def _block_minima(energy: Energy, x: Array, colours: Array) -> Array:
    def improve(turn: Array, x: Array) -> Array:
        found = pieces(energy, x)
        centres, rates = map(jnp.stack, likely_moves(found))

        def better(move: Array, cost: Array, trial: Array) -> tuple[Array, Array]:
            tried = conditional_change(found, trial)
            return jnp.where(tried < cost, trial, move), jnp.fmin(tried, cost)

        def descend(best: tuple[Array, Array], start: tuple[Array, Array]) -> tuple[tuple, None]:
            centre, rate = start
            width = jnp.where(rate > 0, 1 / rate, 0)
            move, _ = jax.lax.scan(
                lambda now, step: (better(*now, now[0] + step * width), None),
                (centre, jnp.full_like(x, jnp.inf)),
                _PATTERN,
            )[0]
            return better(*best, move), None

        move, _ = jax.lax.scan(descend, (jnp.zeros_like(x),) * 2, (centres, rates))[0]
        return jnp.where(colours == turn % (colours.max() + 1), x + move, x)

    return jax.lax.fori_loop(0, _PASSES * (colours.max() + 1), improve, x)


def best_of(energy: Energy, minima: list[Array]) -> Array:
    """The lowest, improved element by element where the energy allows that."""
    x = min(minima, key=lambda x: np.nan_to_num(value(energy, x), nan=np.inf))
    return _conditional_minima(energy, x, colouring(energy)) if is_local(energy) else x
