"""What the solvers share: their report, their schedule, and the way back inside the walls."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxinv.energy.terms import Energy, is_bound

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


def is_due(turn: int) -> bool:
    """For work that is repeated whenever the run has doubled."""
    return turn & (turn - 1) == 0


def estimated_error(gain: float, bregman: float = 0) -> float:
    """U(x) − min U, from a window's gain and the terms' heights above their dual tangents.

    An error that falls like 1/k or faster is at most `gain` over the window's share of the run.
    """
    return abs(gain) / _WINDOW_SHARE + 1.3 * abs(bregman)


def feasible(energy: Energy, x: Array, interior: Array) -> Array:
    """x, projected onto the bounds and moved towards `interior` just far enough to be allowed."""
    x = energy.project(x)
    walls = energy.only(lambda term: term.potential.extended_valued and not is_bound(term))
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
