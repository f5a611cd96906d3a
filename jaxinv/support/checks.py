"""Turn users' arguments into arrays of the working precision, or say what is wrong with them."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Shape = tuple[int, ...]
ShapeLike = int | Sequence[int]


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def has_tracers(tree: Any) -> bool:
    return any(map(is_traced, jax.tree.leaves(tree)))


def as_shape(shape: ShapeLike, name: str = "shape") -> Shape:
    try:
        lengths = tuple(operator.index(n) for n in np.atleast_1d(np.asarray(shape, object)))
    except TypeError:
        raise TypeError(f"`{name}` must be whole numbers like (64, 48), not {shape!r}.") from None
    if not lengths or min(lengths) < 1:
        raise ValueError(f"`{name}` needs at least one axis and positive lengths, not {shape!r}.")
    if math.prod(lengths) >= 2**31:
        raise ValueError(f"`{name}` {lengths} is past the limit of 2³¹ − 1 elements.")
    return lengths


def as_inexact(value: Any, name: str, exact: bool = False) -> Any:
    """`value` as a real or complex JAX array of the working precision.

    With `exact`, concrete numbers stay on the host in float64, so that a model can be centred and
    rescaled before anything is rounded.
    """
    if not isinstance(value, jax.Array) or (exact and not is_traced(value)):
        if any(map(is_traced, jax.tree.leaves(value))):
            value = jnp.asarray(value)
        else:
            value = np.asarray(value)
            if value.dtype.kind not in "biufc":
                raise TypeError(f"`{name}` must be numbers, not {value.dtype.name} values.")
            if exact:
                return value.astype(complex if value.dtype.kind == "c" else float)
    dtype = jax.dtypes.canonicalize_dtype(complex if jnp.iscomplexobj(value) else float)
    with np.errstate(over="ignore"):  # the callers that need finite values check for them
        return jnp.asarray(value.astype(dtype))


def require(value: Array, holds: Callable[[np.ndarray], Any], message: str) -> Array:
    """Raise unless `holds` everywhere. Tracers pass, so that models can be differentiated."""
    if not is_traced(value) and not np.all(holds(np.asarray(value))):
        raise ValueError(message)
    return value


def as_finite(value: Any, name: str, exact: bool = False) -> Array:
    return require(as_inexact(value, name, exact), np.isfinite, f"`{name}` holds NaN or infinity.")


def as_real(value: Any, name: str, exact: bool = False) -> Array:
    array = as_finite(value, name, exact)
    if jnp.iscomplexobj(array):
        raise TypeError(f"`{name}` must be real, not complex.")
    return array


def as_positive(value: Any, name: str, exact: bool = False) -> Array:
    array = as_real(value, name, exact)
    return require(array, lambda v: v > 0, f"`{name}` must be greater than 0.")


def as_nonnegative(value: Any, name: str, exact: bool = False) -> Array:
    return require(as_real(value, name, exact), lambda v: v >= 0, f"`{name}` must not be negative.")


def fitted(array: Array, shape: Shape, name: str) -> Array:
    """Accept one number, or one axis for each of `shape`'s, of that length or of length 1."""
    if array.ndim and (
        array.ndim != len(shape)
        or any(n not in (1, wanted) for n, wanted in zip(array.shape, shape, strict=True))
    ):
        raise ValueError(f"`{name}` has shape {array.shape}: give one number or shape {shape}.")
    return array


def shaped(array: Array, shape: Shape, name: str) -> Array:
    if array.shape != shape:
        raise ValueError(f"`{name}` has shape {array.shape}, but shape {shape} is needed.")
    return array


def as_choice(value: Any, choices: Sequence[Any], name: str) -> Any:
    if value not in choices:
        raise ValueError(f"`{name}` must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def as_whole(value: Any, least: int, name: str) -> int:
    if not hasattr(value, "__index__") or value < least:
        raise ValueError(f"`{name}` must be a whole number, at least {least}, not {value!r}.")
    return operator.index(value)


def as_key(key: Any) -> Any:
    try:
        if jax.random.key_data(key).ndim == 1:
            return key
    except TypeError:
        pass
    raise TypeError("`key` must be one JAX random key, such as jax.random.key(0).")
