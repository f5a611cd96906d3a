"""How firmly the model holds each element, which holes, walls and bright sources make uneven."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.terms import Energy, Term, is_bound, total
from jaxinv.operators import Function
from jaxinv.support.hashing import hashed_uniform, nth_seeds

_PROBES = 12
_EVEN_ENOUGH = 16.0
"""Precisions within this factor of the median count as equal: a Fourier preconditioner does
better with no scales at all than with ones that are a little noisy."""


def signs(index: Array | int, like: Array) -> Array:
    """Random ±1, in each part where `like` is complex."""

    def part(number: int) -> Array:
        seeds = nth_seeds(0, 2 * index + number)
        return jnp.sign(hashed_uniform(seeds, like.shape) - 0.5).astype(like.real.dtype)

    return part(1) + 1j * part(2) if jnp.iscomplexobj(like) else part(1)


def term_precision(term: Term, x: Array) -> Array:
    """The diagonal of the term's typical Hessian near x, by random probes (Hutchinson)."""
    if term.potential.black_box:  # the lengths of the Hessian's rows stand in
        output, pullback = Function(term.gradient, x.shape).linearised(x)
        root = jnp.ones(())
    else:
        output, pullback = term.operator.linearised(x)
        root = jnp.sqrt(term.curvature_near(output))
    count = 1 if term.operator.pointwise else _PROBES
    squares = jax.lax.fori_loop(
        0, count, lambda i, sum_: sum_ + pullback(root * signs(i, output)) ** 2, jnp.zeros_like(x)
    )
    squares = jnp.nan_to_num(squares / count, posinf=0)
    return jnp.sqrt(squares) if term.potential.black_box else squares


@jax.jit
def wall_precision(energy: Energy, x: Array) -> Array:
    """An element that a gradient g presses on a bound lies within about 1/g of it."""
    if not energy.bounded:
        return jnp.zeros_like(x)
    lower, upper = energy.bounds()
    gradient = jnp.nan_to_num(energy.without(is_bound).gradient(x, 1.0), posinf=0, neginf=0)
    room = jnp.maximum(jnp.where(gradient > 0, x - lower, upper - x), 0)
    return 1 / (1 / jnp.abs(gradient) + room) ** 2


class Precisions(NamedTuple):
    """Of each element given all the others, roughly."""

    by_term: tuple[Array, ...]
    whole: Array
    """Their sum, which is never 0."""


@jax.jit
def precisions(energy: Energy, x: Array) -> Precisions:
    by_term = tuple(term_precision(term, x) for term in energy.terms)
    whole = total(by_term, jnp.zeros_like(x))
    least = jnp.min(whole, where=whole > 0, initial=jnp.inf)
    return Precisions(by_term, jnp.where(whole > 0, whole, jnp.where(least < jnp.inf, least, 1)))


def is_even(energy: Energy) -> bool:
    """Whether the model's structure alone shows that it holds all elements alike."""

    def even(term: Term) -> bool:
        return (term.operator.circulant or term.operator.dct_diagonal) and not term.varies

    return energy.layout.single and energy.convex and all(map(even, energy.without(is_bound).terms))


def uneven_scales(precision: Array) -> np.ndarray | None:
    """Each element's width over the usual one, or None if they are all much alike."""
    logs = np.log(np.asarray(precision))
    logs = logs - np.median(logs)
    # The dead zone closes smoothly, so that very uneven elements get their full scale.
    outside = np.clip(np.abs(logs) / np.log(_EVEN_ENOUGH) - 1, 0, 1)
    return np.exp(-outside * logs / 2).astype(precision.dtype) if outside.any() else None
