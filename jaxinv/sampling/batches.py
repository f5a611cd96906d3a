"""Effective sample sizes and R-hat from a bounded number of batch sums."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array

_POOLED = 1024


class Moments(NamedTuple):
    """In units of the quantity's frame."""

    mean: Any
    variance: Any
    ess: Any
    rhat: Any


class Batches(NamedTuple):
    sums: Array
    """Shaped (batches, chains, ...). Neighbours merge whenever all are full."""
    squares: Array


def batch_capacity(size: int) -> int:
    return 16 if size <= 2**22 else 8


@jax.jit(donate_argnums=0)
def stored(batches: Batches, index: int, sums: Array, squares: Array) -> Batches:
    """With the batch whose sums come by group: (groups, chains, ...) and (groups, ...)."""
    by_chain = sums.reshape(batches.sums.shape[1:])
    return Batches(batches.sums.at[index].set(by_chain), batches.squares + squares.sum(0))


@jax.jit(donate_argnums=0)
def merged(batches: Batches) -> Batches:
    pairs = batches.sums[::2] + batches.sums[1::2]
    return batches._replace(sums=jnp.concatenate([pairs, jnp.zeros_like(pairs)]))


def _hidden_slowness(excess: Array, freedom: int) -> Array:
    """By how much half-chains scatter more than the batches foretold, at the median element.

    A slow, wide mode can hold little of each pixel's variance and most of its error. One pixel's
    `excess` is too noisy to show that, but all of them together are not.
    """
    places = np.random.default_rng(0).choice(excess.size, min(excess.size, _POOLED), replace=False)
    sample = excess.ravel()[places]
    by_chance = scipy.special.chdtri(freedom, 0.5) / freedom
    by_chance *= 1 + 2 * (2 / (freedom * sample.size)) ** 0.5
    return jnp.fmax(jnp.nanmedian(sample) / by_chance, 1)


@jax.jit
def moments(batches: Batches, full: int, batch_size: int, draws: int) -> Moments:
    """From `full` whole batches, and what is left of each chain's `draws` in the next slot."""
    chains = batches.sums.shape[1]
    count = chains * draws

    def add_up(weigh: Callable[[Array], Array], start: Array) -> Array:
        return jax.lax.fori_loop(0, full + 1, lambda i, sum_: sum_ + weigh(i), start)

    def slot(i: Array) -> Array:
        return batches.sums[i]

    zero = jnp.zeros(batches.sums.shape[1:])
    mean = add_up(slot, zero).sum(0) / count
    variance = jnp.maximum(batches.squares / count - mean**2, 0) * (
        count / jnp.maximum(count - 1, 1)
    )

    def deviation(i: Array) -> Array:
        return jnp.where(i < full, slot(i) / batch_size - mean, 0)

    between_batches = add_up(lambda i: deviation(i) ** 2, zero).sum(0) / jnp.maximum(
        chains * full - 1, 1
    )
    # Batches shorter than the chain's memory understate the error. This factor is right at both
    # ends for an exponential autocorrelation, and adds no noise of its own.
    share = jnp.minimum(between_batches / variance, 0.999)
    ess = count / (batch_size * share) * (1 - share) / (1 - share / 2)
    ess = jnp.clip(ess, 1, count)

    half = jnp.maximum(full // 2, 1)
    first = add_up(lambda i: deviation(i) * (i < half), zero) / half
    second = add_up(lambda i: deviation(i) * (i >= full - half), zero) / half
    between_halves = (first**2 + second**2).sum(0) / (2 * chains - 1)
    expected = variance / ess * count / (half * batch_size)
    excess, freedom = between_halves / expected, 2 * chains - 1
    # One element's own excess counts only by as much as it passes what chance could give.
    own = excess / (scipy.special.chdtri(freedom, 1e-3) / freedom)
    ess = jnp.maximum(ess / jnp.fmax(_hidden_slowness(excess, freedom), own), 1)
    within = jnp.maximum(variance - between_halves * (1 - 1 / (2 * chains)), 0)
    rhat = jnp.sqrt(1 + jnp.maximum(between_halves / within - 1 / (half * batch_size), -0.5))
    still = variance == 0
    return Moments(mean, variance, jnp.where(still, 1, ess), jnp.where(still, 1, rhat))
