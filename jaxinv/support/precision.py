"""Moves numbers between float64 on the host and the working precision on the device."""

from typing import Any

import jax
import numpy as np
from jax import Array


def working_dtype() -> np.dtype:
    return jax.dtypes.canonicalize_dtype(float)


def in_float64(tree: Any) -> Any:
    """The tree, with its numbers on the host in double precision."""

    def widened(leaf: Any) -> Any:
        if isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return leaf
        array = np.asarray(leaf)
        return np.asarray(array, {"f": float, "c": complex}.get(array.dtype.kind, array.dtype))

    return jax.tree.map(widened, tree)


def placed(leaf: Any) -> Array:
    if isinstance(leaf, jax.Array) and not leaf.weak_type:
        return leaf
    array = np.asarray(leaf)
    with np.errstate(over="ignore"):  # of a hyperparameter's unit, which only its prior may need
        return jax.device_put(array.astype(jax.dtypes.canonicalize_dtype(array.dtype)))
