"""Operators that scale, select or repeat single elements."""

import itertools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from jaxinv.expressions.algebra import is_expression
from jaxinv.operators.base import Operator, Tap, as_entries, is_known, is_nonnegative, moduli
from jaxinv.operators.explicit import HostMatrix, selection
from jaxinv.operators.inverses import Inverse, require_regular
from jaxinv.support.checks import Shape, ShapeLike, as_shape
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
    def is_diagonal(self) -> bool:
        return True

    @property
    def orthonormal(self) -> bool:
        return True

    @property
    def shift_invariant(self) -> bool:
        return True

    def stencil(self, x: Array, grouped: bool) -> list[Tap] | None:
        return None if grouped else [Tap((x,), (1.0,), jnp.asarray)]

    def stored_matrix(self) -> HostMatrix:
        return scipy.sparse.eye_array(math.prod(self.input_shape), format="csr")


class Diagonal(_Pointwise):
    """`weights * x`, such as a flat field or an exposure map. `weights` may be an expression."""

    proportional_to = "weights"

    weights: Array
    signed: bool | None = eqx.field(static=True)
    input_shape: Shape = eqx.field(static=True)
    output_shape: Shape = eqx.field(static=True)

    def __init__(self, weights: Any) -> None:
        self.weights = as_entries(weights, "weights")
        self.signed = None
        self.input_shape = self.output_shape = as_shape(self.weights.shape, "weights.shape")

    def apply(self, x: Array) -> Array:
        return self.weights * x

    def apply_adjoint(self, y: Array) -> Array:
        return self.weights * y

    @property
    def nonnegative(self) -> bool:
        return is_nonnegative(self.weights) if self.signed is None else not self.signed

    @property
    def is_diagonal(self) -> bool:
        return True

    @property
    def rank(self) -> int | None:
        return int(np.count_nonzero(self.weights)) if is_known(self.weights) else None

    def absolute(self) -> Operator:
        return replaced(self, weights=moduli(self.weights), signed=False)

    def frozen(self) -> Operator:
        return self if is_expression(self.weights) else replaced(self, signed=not self.nonnegative)

    def gram_spectrum(self, grid: Shape) -> Array:
        return jnp.max(self.weights**2)

    def stencil(self, x: Array, grouped: bool) -> list[Tap] | None:
        return None if grouped else [Tap((self.weights * x,), (self.weights,), jnp.asarray)]

    def stored_matrix(self) -> HostMatrix:
        return scipy.sparse.diags_array(np.asarray(self.weights, float).ravel(), format="csr")

    def left_inverse(self) -> Inverse:
        if is_known(self.weights):
            require_regular(np.asarray(self.weights))
        return lambda z: z / self.weights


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

        # Where there is no output, the tap repeats a neighbour's and stands still.
        return None if grouped else [Tap((pick(self(x)),), (self.mask.astype(x.dtype),), pick)]

    def unmasked(self) -> tuple[Operator, np.ndarray | None]:
        return Identity(self.input_shape), np.asarray(self.mask)

    def apply_gram(self, x: Array) -> Array:
        return jnp.where(self.mask, x, 0)

    @property
    def rank(self) -> int:
        return self.output_shape[0]

    def stored_matrix(self) -> HostMatrix:
        return selection(np.asarray(self.kept), math.prod(self.input_shape))


class Broadcast(Operator):
    """x, repeated as NumPy broadcasts it. Leading axes of length 1 may be dropped, too."""

    input_shape: Shape = eqx.field(static=True)
    output_shape: Shape = eqx.field(static=True)

    def __check_init__(self) -> None:
        pairs = itertools.zip_longest(self.input_shape[::-1], self.output_shape[::-1], fillvalue=1)
        if any(n not in (1, wanted) for n, wanted in pairs):
            raise ValueError(f"Cannot broadcast shape {self.input_shape} to {self.output_shape}.")

    @property
    def _aligned(self) -> Shape:
        """The input's shape, with as many axes as the output has."""
        return ((1,) * len(self.output_shape) + self.input_shape)[len(self.input_shape) :]

    @property
    def copies(self) -> int:
        return math.prod(self.output_shape) // math.prod(self.input_shape)

    def apply(self, x: Array) -> Array:
        return jnp.broadcast_to(x.reshape(self._aligned), self.output_shape)

    def apply_adjoint(self, y: Array) -> Array:
        repeated = [axis for axis, n in enumerate(self._aligned) if n == 1]
        return y.sum(repeated).reshape(self.input_shape)

    def apply_gram(self, x: Array) -> Array:
        return self.copies * x

    @property
    def nonnegative(self) -> bool:
        return True

    @property
    def pointwise(self) -> bool:
        return self.copies == 1

    @property
    def orthonormal(self) -> bool:
        return self.copies == 1

    @property
    def circulant(self) -> bool:
        return True

    @property
    def dct_diagonal(self) -> bool:
        return True

    @property
    def rank(self) -> int:
        return math.prod(self.input_shape)

    def gram_spectrum(self, grid: Shape) -> Array:
        return jnp.asarray(float(self.copies))

    def stencil(self, x: Array, grouped: bool) -> list[Tap] | None:
        def pick(per_output: Array) -> Array:
            return jnp.broadcast_to(per_output, self.output_shape).reshape(x.shape)

        return [Tap((x,), (1.0,), pick)] if self.pointwise and not grouped else None

    def stored_matrix(self) -> HostMatrix:
        sources = np.arange(self.rank).reshape(self._aligned)
        return selection(np.broadcast_to(sources, self.output_shape), self.rank)
