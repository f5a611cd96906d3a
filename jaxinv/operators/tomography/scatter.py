"""Add values into a vector at indices that may repeat."""

import jax.numpy as jnp
from jax import Array

Terms = list[tuple[Array, Array]]


def scattered(terms: Terms, size: int) -> Array:
    """The vector that gets each term's values added at its indices, which must be in range."""
    total = jnp.zeros(size, terms[0][1].dtype)
    for index, values in terms:
        total = total.at[index].add(values, mode="promise_in_bounds", wrap_negative_indices=False)
    return total


def scattered_in_any_order(terms: Terms, size: int, bound: Array) -> Array:
    """`scattered` in fixed point, for sums no larger than `bound`.

    A GPU adds in an order that varies from run to run. Floats would round differently each time,
    and the same key would not give the same chain; whole numbers do not round.
    """
    info = jnp.finfo(bound.dtype)
    unit = jnp.maximum(bound * 2.0 ** (2 - info.bits), info.tiny)
    index, values = map(jnp.concatenate, zip(*terms, strict=True))  # one kernel, not several
    return unit * scattered([(index, jnp.rint(values / unit).astype(f"int{info.bits}"))], size)
