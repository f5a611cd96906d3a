"""What the solvers share: their report, their schedule and their starting point."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.model.energy import Energy, is_bound

_WINDOW_SHARE = 0.2


class Iterate(NamedTuple):
    x: Array
    iterations: int
    error: float
    """An estimate of U(x) − min U."""
    duals: tuple[Array | None, ...] | None = None
    """For each term, a slope with respect to its operator's output, if the solver has them."""


def windows(first: int) -> Iterator[int]:
    """Numbers of iterations between reviews, each a fixed share of all before it."""
    done = 0
    while True:
        window = max(first, math.ceil(_WINDOW_SHARE * done))
        done += window
        yield window


def estimated_error(gain: float, slack: float = 0) -> float:
    """U(x) − min U, from a window's gain and the terms' heights above their dual tangents.

    An error that falls like 1/k or faster is at most `gain` over the window's share of the run.
    """
    return abs(gain) / _WINDOW_SHARE + 1.3 * abs(slack)


def feasible(energy: Energy, x: Array, interior: Array) -> Array:
    """x, projected onto the bounds and moved towards `interior` just far enough to be allowed."""
    x = energy.project(x)
    walls = energy.only(lambda term: term.potential.walled and not is_bound(term))
    if not walls.terms:
        return x

    def blend(share: Array) -> Array:
        return energy.project(x + share * (interior - x))

    share = jax.lax.while_loop(
        lambda share: (share < 1) & ~jnp.isfinite(walls.value(blend(share))),
        lambda share: jnp.clip(2 * share, 2.0**-24, 1),
        jnp.zeros(()),
    )
    return blend(share)


@jax.jit
def _level_start(energy: Energy, level: Array, ripple: Array) -> tuple[Array, Array]:
    lower, upper = energy.bounds()
    margin = jnp.minimum(jnp.abs(level), (upper - lower) / 2) / 8
    x = jnp.clip(level * (1 + ripple), lower + margin, upper - margin)
    return x, jnp.where(jnp.isfinite(energy.gradient(x)).all(), energy.value(x), jnp.nan)


def default_start(energy: Energy) -> Array:
    """Zero if that is safe, and otherwise the best nearly flat x at which U is finite."""
    dtype = jax.dtypes.canonicalize_dtype(float)
    ripple = np.zeros(energy.shape, dtype)
    linear = all(term.operator.linear for term in energy.terms)
    if linear and not any(term.potential.walled for term in energy.terms):
        return jnp.asarray(ripple)
    levels = [4.0**k for k in range(-12, 13)]
    groups = [levels, [-level for level in levels]]
    if not linear:
        # Stay near 1 where the shape of U is unknown, and off the symmetries that hide saddles.
        ripple += np.random.default_rng(0).uniform(-0.1, 0.1, energy.shape)
        groups = [[0.1, 1.0, -0.1, -1.0], *groups]
    for group in groups:
        values = [float(_level_start(energy, dtype.type(level), ripple)[1]) for level in group]
        if np.isfinite(values).any():
            level = group[int(np.argmin(np.where(np.isfinite(values), values, np.inf)))]
            return _level_start(energy, dtype.type(level), ripple)[0]
    raise ValueError(
        "The density is zero, or has no finite gradient, at every start that was tried. "
        "Pass an `x0` inside its support, and check that the model can explain the data."
    )
