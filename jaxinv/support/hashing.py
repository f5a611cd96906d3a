"""Random numbers cheap enough to make inside a fused loop."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.support.checks import Shape

_STRIDES = np.array([0x9E3779B9, 0x85EBCA6B], np.uint32)


def nth_seeds(seeds: Array | int, n: Array | int) -> Array:
    """The seeds of the n-th of many independent arrays."""
    return seeds + jnp.asarray(n).astype(jnp.uint32) * _STRIDES


def _mixed(bits: Array) -> Array:
    """A bijection in which every input bit flips about half the output bits."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x7FEB352D)
    bits = (bits ^ (bits >> 15)) * jnp.uint32(0x846CA68B)
    return bits ^ (bits >> 16)


def hashed_uniform(seeds: Array, shape: Shape) -> Array:
    """Numbers in (0, 1): a hash of each element's index, keyed by two 32-bit `seeds`."""
    index = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    bits = _mixed(_mixed(index + seeds[0]) ^ seeds[1])
    return ((bits >> 9).astype(jnp.int32) + 0.5) * 2.0**-23


def hashed_normal(seeds: Array, like: Array) -> Array:
    """Standard normal numbers, in each part where `like` is complex."""
    complex_parts = (2,) * jnp.iscomplexobj(like)
    uniform = hashed_uniform(seeds, complex_parts + like.shape)
    normal = math.sqrt(2) * jax.lax.erf_inv(2 * uniform - 1)
    return jax.lax.complex(*normal) if complex_parts else normal
