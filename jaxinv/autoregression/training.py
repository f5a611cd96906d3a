"""Maximum likelihood, by Adam on windows that are cut at random from clean images."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxinv.autoregression.experts import Experts
from jaxinv.autoregression.field import Surprisal
from jaxinv.autoregression.windows import context, differences, pixels_of
from jaxinv.support.clock import Clock
from jaxinv.support.hashing import hashed_normal, hashed_uniform, nth_seeds
from jaxinv.support.precision import placed
from jaxinv.support.pytree import replaced

RADII = {1: 12, 2: 3.7, 3: 2.5}
"""Of the window, for each number of axes: 12, 22 and 40 elements."""
_CHROMA_RADIUS = 2.9
_FILTERS, _EXPERTS = 20, 12
"""A sampler's time goes as their sum. With 24 and 16, on 30 elements, denoising gains 0.05 dB."""
UNITS_PER_STEP = 3.0
"""The root mean square difference, in the units in which the field works."""
_DITHER = 0.5
"""Noise in those units. It caps the curvature, which is what limits a sampler's step."""
_OCTAVES = 0.8
"""The range of the random contrast of each window."""
_HELD_OUT = 1 / 8
_BATCH, _SCORED = 1024, 2**17
_LEARNING_RATE, _RAMP = 0.01, 200
_POSITIVE = "pooling", "floors", "gains", "df"

_adam = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(b2=0.99))


class Pool(NamedTuple):
    """Images of any shapes, one after the other."""

    values: Array
    """Shaped (elements, channels)."""
    starts: Array
    shapes: Array

    @classmethod
    def of(cls, images: Sequence[np.ndarray]) -> "Pool":
        """Each is shaped (*grid, channels)."""
        shapes = np.array([image.shape[:-1] for image in images], np.int32)
        values = np.concatenate([image.reshape(-1, image.shape[-1]) for image in images])
        return cls(*map(placed, (values, shapes.prod(1).cumsum() - shapes.prod(1), shapes)))


def _rows(field: Surprisal, pool: Pool, seeds: Array, count: int, held_out: bool) -> list[Array]:
    """For each channel, the differences along its edges, in dithered and mirrored windows."""
    pixels = pixels_of([edge for own in field.edges for edge in own])
    offsets, axes = np.array(pixels), field.axes
    reach, chances = np.abs(offsets).max(), hashed_uniform(seeds, (2 + 2 * axes, count))
    image = (chances[0] * len(pool.starts)).astype(int)
    index = 0
    for axis in range(axes):
        length, where = pool.shapes[image, axis], chances[2 + axis]
        if axis == axes - 1:
            where = 1 - _HELD_OUT * where if held_out else (1 - _HELD_OUT) * where
        place = reach + (where * (length - 2 * reach)).astype(int)
        mirror = jnp.where(chances[2 + axes + axis] < 0.5, 1, -1)
        index = index * length + place + mirror * offsets[:, axis, None]
    values = jnp.moveaxis(pool.values.at[pool.starts[image] + index].get(mode="clip"), -1, 1)
    values = (values - values[0]) * 2 ** (_OCTAVES * (chances[1] - 0.5))
    values += _DITHER * hashed_normal(nth_seeds(seeds, 1), values)
    return [differences(edges, pixels, values) for edges in field.edges]


def _loss(field: Surprisal, rows: list[Array]) -> Array:
    pairs = zip(field.channels, rows, strict=True)
    losses = [experts.surprisal(own) for experts, own in pairs]
    return jnp.mean(jnp.stack(losses))


def _constrained(free: Surprisal) -> Surprisal:
    def positive(experts: Experts) -> Experts:
        return replaced(experts, **{n: jnp.exp(getattr(experts, n)) for n in _POSITIVE})

    return Surprisal(tuple(map(positive, free.channels)))


def _untrained(axes: int, channels: int, rng: np.random.Generator) -> Surprisal:
    """With logarithms in place of the positive arrays."""

    def experts(channel: int) -> Experts:
        edges = context(axes, _CHROMA_RADIUS if channel else RADII[axes], channel)
        filters = rng.normal(0, len(edges) ** -0.5, (_FILTERS + _EXPERTS, len(edges)))
        pooling, zeros = rng.normal(-3, 1, (_EXPERTS, _FILTERS)), np.zeros(_EXPERTS)
        arrays = filters[:_FILTERS], filters[_FILTERS:] / 20, pooling, zeros, zeros, np.array(2.0)
        return Experts(edges, *map(placed, arrays))

    return Surprisal(tuple(map(experts, range(channels))))


@jax.jit
def _advance(state: Any, pool: Pool, seeds: Array, span: Array, steps: int, least: float) -> Any:
    """Over a `span` of all the `steps`; the schedule has got at `least` so far."""

    def learn(step: Array, state: Any) -> Any:
        free, memory = state
        rows = _rows(free, pool, nth_seeds(seeds, 2 * step), _BATCH, False)
        ascent, memory = _adam.update(
            jax.grad(lambda f: _loss(_constrained(f), rows))(free), memory
        )
        decay = jnp.cos(jnp.pi / 2 * jnp.maximum(step / steps, least)) ** 2
        rate = _LEARNING_RATE * decay * jnp.minimum(step / _RAMP, 1)
        return jax.tree.map(lambda a, b: a - rate * b, free, ascent), memory

    return jax.lax.fori_loop(span[0], span[1], learn, state)


@jax.jit
def _held_out_bits(field: Surprisal, pool: Pool, seeds: Array) -> Array:
    """Saved for each value, against the best Gaussian with the same window."""
    rows = _rows(field, pool, ~seeds, _SCORED, True)

    def gaussian(own: Array) -> Array:
        squares = jnp.linalg.lstsq(own[field.axes :].T, own[: field.axes].mean(0))[1][0]
        return jnp.log(2 * jnp.pi * jnp.e * squares / _SCORED) / 2

    return (jnp.mean(jnp.stack(list(map(gaussian, rows)))) - _loss(field, rows)) / math.log(2)


def trained(pool: Pool, key: Array, steps: int, clock: Clock) -> tuple[Surprisal, float]:
    """And its held-out score. Under a deadline, the schedule is hurried so as to end there."""
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)).tolist())
    free = _untrained(pool.shapes.shape[1], pool.values.shape[1], rng)
    seeds, state, done = rng.integers(2**32, size=2, dtype=np.uint32), (free, _adam.init(free)), 0
    while done < steps and (piece := clock.plan(steps - done)):
        least = clock.elapsed / (clock.elapsed + clock.remaining)
        span = np.array([done, done + piece], np.int32)
        state = clock.timed(lambda _: _advance(state, pool, seeds, span, steps, least), piece)  # noqa: B023
        done += piece
        clock.show("learning", max(done / steps, least))
    if done < min(steps, _RAMP):
        raise ValueError(f"Nothing was learned: {clock.expired} after only {done} steps.")
    field = _constrained(state[0])
    return jax.device_get(field), float(_held_out_bits(field, pool, seeds))
