"""Sums, histograms and thinned draws, gathered inside the compiled loop in constant memory."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.statistics.marginals import bin_index

LARGE = 2**20
"""Above this many unknowns, histograms are coarser and count in 16 bits while they can."""


def histogram_layout(size: int) -> tuple[int, np.dtype]:
    if size > LARGE:
        return 32, np.dtype(np.uint16)
    return (1024 if size <= 2**10 else 256 if size <= 2**14 else 64), np.dtype(np.uint32)


class Frame(NamedTuple):
    """Roughly where a quantity lies. Sums about it stay accurate, and the bins follow it."""

    origin: Array
    scale: Array


def framed(old: Frame, values: Array, sums: Array, squares: Array, draws: Array | int) -> Frame:
    """From each chain's present values, and its sums over so many draws in the old frame."""
    present = functools.reduce(jnp.add, values) / len(values)
    shift = (present - old.origin) / old.scale
    rows = len(values) * (draws + 1)
    # All is summed about the present mean, so that a distant old origin cancels nothing.
    sums, squares = (functools.reduce(jnp.add, each) for each in (sums, squares))
    first = sums - len(values) * draws * shift
    second = jnp.maximum(squares - shift * (sums + first), 0)
    second += functools.reduce(jnp.add, ((values - present) / old.scale) ** 2)
    origin = present + old.scale * first / rows
    scale = old.scale * jnp.sqrt(jnp.maximum(second / rows - (first / rows) ** 2, 0))
    if scale.ndim:  # few draws can make one element look far too narrow
        usual = jnp.exp(jnp.log(scale).mean(where=scale > 0))
        scale = jnp.where(rows < 64, jnp.fmax(scale, jnp.minimum(usual / 2, 8 * scale)), scale)
    fallback = jnp.where(origin == 0, 1, jnp.abs(origin) * 1e-3)
    return Frame(origin, jnp.where(scale > 0, scale, fallback))


class Stream(NamedTuple):
    """What a group of chains has seen of one quantity, in units of its frame."""

    sums: Array
    """For each chain, since the current batch began."""
    squares: Array
    """Over all the chains, since the current batch began."""
    least: Array
    most: Array
    counts: Array
    kept: Array

    @classmethod
    def empty(cls, values: Array, slots: int) -> "Stream":
        """For values shaped (chains, ...), with room for `slots` draws from each chain."""
        shape = values.shape[1:]
        bins, dtype = histogram_layout(math.prod(shape))
        return cls(
            jnp.zeros_like(values),
            jnp.zeros(shape),
            jnp.full(shape, jnp.inf, values.dtype),
            jnp.full(shape, -jnp.inf, values.dtype),
            jnp.zeros((math.prod(shape), bins), dtype),
            jnp.zeros((slots, *values.shape), values.dtype),
        )

    def added(self, values: Array, frame: Frame, slot: Array) -> "Stream":
        """The stream with one more draw from each chain, which also overwrites `slot`."""
        standard = (values - frame.origin) / frame.scale
        size, bins = self.counts.shape
        index = bin_index(standard, bins).reshape(len(values), size)
        counts = self.counts.at[jnp.arange(size)[None], index].add(
            1, mode="promise_in_bounds", unique_indices=len(values) == 1
        )
        kept = self.kept
        if len(kept):
            kept = jax.lax.dynamic_update_index_in_dim(kept, values, slot, 0)
        return Stream(
            self.sums + standard,
            self.squares + (standard**2).sum(0),
            jnp.minimum(self.least, values.min(0)),
            jnp.maximum(self.most, values.max(0)),
            counts,
            kept,
        )

    def emptied(self) -> "Stream":
        """Reads the old counts, so that XLA can write the new ones into their place."""
        return Stream.empty(self.sums, 0)._replace(counts=self.counts * 0, kept=self.kept)

    def widened(self) -> "Stream":
        """With counters that a long run cannot fill."""
        return self._replace(counts=self.counts.astype(jnp.uint32))

    def next_batch(self) -> "Stream":
        return self._replace(sums=jnp.zeros_like(self.sums), squares=jnp.zeros_like(self.squares))

    def thinned(self) -> "Stream":
        """Every second kept draw moves to the front, to make room."""
        half = self.kept[1::2]
        return self._replace(kept=self.kept.at[: len(half)].set(half))
