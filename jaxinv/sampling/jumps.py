"""A move between the modes that heavy tails give an element.

Given the others, an element's modes lie near the values that its pieces would choose alone: its
datum, a spike of the prior, a neighbour. An independence Metropolis–Hastings step proposes from a
mixture of Cauchy densities about those values, so no barrier between them has to be climbed.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxinv.energy.conditionals import (
    block_by_block,
    conditional_change,
    is_local,
    likely_moves,
    pieces,
)
from jaxinv.energy.terms import Energy, total
from jaxinv.support.hashing import hashed_uniform, nth_seeds


def has_jumps(energy: Energy) -> bool:
    return not energy.convex and is_local(energy)


def _proposal(energy: Energy, x: Array, choice: Array, place: Array) -> tuple[Array, Array]:
    """Each element's move, and the probability of accepting it, from two uniform numbers."""
    found = pieces(energy, x)
    centres, rates = likely_moves(found)
    left = choice * total(1.0 * (rate > 0) for rate in rates)
    move, deviate = jnp.zeros_like(x), jnp.tan(jnp.pi * (place - 0.5))
    for centre, rate in zip(centres, rates, strict=True):
        move = jnp.where((rate > 0) & (left >= 0), centre + deviate / rate, move)
        left -= 1.0 * (rate > 0)
    move = (x + move) - x  # a spike may be narrower than the rounding of a distant x

    def density(at: Array | float) -> Array:
        pairs = zip(centres, rates, strict=True)
        return total(rate / (1 + (rate * (at - centre)) ** 2) for centre, rate in pairs)

    return move, jnp.exp(jnp.log(density(0.0) / density(move)) - conditional_change(found, move))


def jumped(
    seeds: Array, energy: Energy, x: Array, colours: Array, counts: tuple[int, ...], rounds: Array
) -> Array:
    """So many rounds over each block, whose colours number `counts`."""

    def of_block(number: int, block: Energy, x: Array, colours: Array) -> Array:
        def update(turn: Array, x: Array) -> Array:
            first = 3 * (turn * len(counts) + number)
            choice, place, test = (
                hashed_uniform(nth_seeds(seeds, first + k), x.shape) for k in range(3)
            )
            move, acceptance = _proposal(block, x, choice, place)
            return jnp.where((colours == turn % counts[number]) & (test < acceptance), x + move, x)

        return jax.lax.fori_loop(0, rounds * counts[number], update, x)

    return block_by_block(of_block, energy, x, colours)
