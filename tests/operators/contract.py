"""Random arguments for operators, and their dense matrices."""

import jax
import numpy as np


def noise(rng, shape, is_complex=False):
    values = rng.standard_normal(shape)
    return values + 1j * rng.standard_normal(shape) if is_complex else values


def dense(function, shape):
    basis = np.eye(np.prod(shape), dtype=np.float32).reshape(-1, *shape)
    return np.asarray(jax.jit(jax.vmap(function))(basis)).reshape(len(basis), -1).T
