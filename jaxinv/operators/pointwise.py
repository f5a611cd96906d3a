"""Operators that scale or select single unknowns."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.operators.base import Operator, Tap
from jaxinv.support.checks import Shape, ShapeLike, as_real, as_shape, is_nonnegative
from jaxinv.support.pytree import replaced


class _Pointwise(Operator):
    @property
    def pointwise(self) -> bool:
        return True

    @property
    def has_fourier_majorant(self) -> bool:
        return True

    @property
    def nonnegative(self) -> bool:
        return True

    def gram_spectrum(self, grid: Shape) -> Array:
        return jnp.ones(())


class Identity(_Pointwise):
    """x itself, for denoising and for priors on the pixels."""

    input_shape: Shape = eqx.field(static=True)
    output_shape: Shape = eqx.field(static=True)

    def __init__(self, shape: ShapeLike) -> None:
        self.input_shape = self.output_shape = as_shape(shape)

    def apply(self, x: Array) -> Array:
        return x

    def apply_adjoint(self, y: Array) -> Array:
        return y

    @property
    def circulant(self) -> bool:
        return True

    @property
    def shift_invariant(self) -> bool:
        return True

    def after(self, inner: Operator) -> Operator:
        return inner

    @property
    def dct_diagonal(self) -> bool:
        return True

    @property
    def rank(self) -> int:
        return math.prod(self.input_shape)

    def stencil(self, x: Array, grouped: bool) -> list[Tap] | None:
        return None if grouped else [Tap((x,), (1.0,), jnp.asarray)]


class Diagonal(_Pointwise):
    """`weights * x`, such as a flat field or an exposure map."""

    proportional_to = "weights"

    weights: Array
    signed: bool | None = eqx.field(static=True)
    input_shape: Shape = eqx.field(static=True)
    output_shape: Shape = eqx.field(static=True)

    def __init__(self, weights: Any) -> None:
        self.weights = as_real(weights, "weights", exact=True)
        self.signed = None
        self.input_shape = self.output_shape = as_shape(self.weights.shape, "weights.shape")

    def apply(self, x: Array) -> Array:
        return self.weights * x

    def apply_adjoint(self, y: Array) -> Array:
        return self.weights * y

    @property
    def nonnegative(self) -> bool:
        return is_nonnegative(self.weights) if self.signed is None else not self.signed

    def frozen(self) -> Operator:
        return replaced(self, signed=not self.nonnegative)

    def gram_spectrum(self, grid: Shape) -> Array:
        return jnp.max(self.weights**2)

    def stencil(self, x: Array, grouped: bool) -> list[Tap] | None:
        return None if grouped else [Tap((self.weights * x,), (self.weights,), jnp.asarray)]


class Mask(_Pointwise):
    """`x[mask]`: the entries where `mask` is true, in C order."""

    mask: Array
    kept: Array
    position: Array
    input_shape: Shape = eqx.field(static=True)
    output_shape: Shape = eqx.field(static=True)

    def __init__(self, mask: Any) -> None:
        mask = np.asarray(mask)
        if not np.isin(mask, (0, 1)).all():
            raise ValueError("`mask` must hold only True and False (or 1 and 0).")
        if not mask.any():
            raise ValueError("`mask` keeps nothing: at least one entry must be True.")
        self.input_shape = as_shape(mask.shape, "mask.shape")
        self.mask = jax.device_put(mask.astype(bool))
        self.kept = jax.device_put(np.flatnonzero(mask).astype(np.int32))
        position = np.maximum(np.cumsum(mask, dtype=np.int32) - 1, 0)
        self.position = jax.device_put(position.reshape(mask.shape))
        self.output_shape = self.kept.shape

    def apply(self, x: Array) -> Array:
        return x.ravel().at[self.kept].get(mode="promise_in_bounds")

    def apply_adjoint(self, y: Array) -> Array:
        # A gather is several times faster than the scatter that autodiff would write.
        return jnp.where(self.mask, y.at[self.position].get(mode="promise_in_bounds"), 0)

    def stencil(self, x: Array, grouped: bool) -> list[Tap] | None:
        def pick(per_output: Array) -> Array:
            return jnp.broadcast_to(per_output, self.output_shape)[self.position]

        # Where there is no output, the link repeats a neighbour's and stands still.
        return None if grouped else [Tap((pick(self(x)),), (self.mask.astype(x.dtype),), pick)]

    def unmasked(self) -> tuple[Operator, np.ndarray | None]:
        return Identity(self.input_shape), np.asarray(self.mask)

    def apply_gram(self, x: Array) -> Array:
        return jnp.where(self.mask, x, 0)

    @property
    def rank(self) -> int:
        return self.output_shape[0]
