"""Operators with no structure to exploit: a matrix, or any JAX function."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from jaxinv.operators.base import Operator
from jaxinv.support.checks import Shape, ShapeLike, as_finite, as_shape, is_nonnegative, is_traced

_LARGEST_RANK_COMPUTATION = 4096**2


def matmul(a: Array, b: Array) -> Array:
    """A product in full precision: GPUs otherwise round the factors to 10 bits."""
    return jnp.matmul(a, b, precision="highest")


def as_pytree_function(f: Callable, name: str) -> Callable:
    """`f` in a form that a jitted function takes as an argument."""
    if not callable(f):
        raise TypeError(f"`{name}` must be a function, not {type(f).__name__}.")
    if isinstance(f, jax.tree_util.Partial):
        return f
    # A callable that holds arrays cannot be hashed, but a closure over it can.
    return jax.tree_util.Partial(f if inspect.isfunction(f) else lambda x: f(x))


class Matrix(Operator):
    """`m @ x.ravel()` for a dense or SciPy sparse `m`; `shape` is the unknown's."""

    entries: Array
    coordinates: tuple[Array, Array] | None
    signed: bool = eqx.field(static=True)
    input_shape: Shape = eqx.field(static=True)
    output_shape: Shape = eqx.field(static=True)

    def __init__(self, m: Any, shape: ShapeLike | None = None) -> None:
        if scipy.sparse.issparse(m):
            m = m.tocsr().tocoo()
            self.entries = as_finite(m.data, "m")
            self.coordinates = jnp.asarray(m.row), jnp.asarray(m.col)
        else:
            m = self.entries = as_finite(m, "m")
            self.coordinates = None
        if m.ndim != 2:
            raise ValueError(f"`m` must have two axes, not shape {m.shape}.")
        self.signed = not is_nonnegative(self.entries)
        self.output_shape = as_shape(m.shape[0], "m.shape")
        self.input_shape = as_shape(m.shape[1] if shape is None else shape)
        if math.prod(self.input_shape) != m.shape[1]:
            raise ValueError(f"`m` has {m.shape[1]} columns, which do not fill `shape` {shape}.")

    def apply(self, x: Array) -> Array:
        if self.coordinates is None:
            return matmul(self.entries, x.ravel())
        rows, columns = self.coordinates
        products = self.entries * x.ravel()[columns]
        return jax.ops.segment_sum(products, rows, self.output_shape[0], indices_are_sorted=True)

    def apply_adjoint(self, y: Array) -> Array:
        if self.coordinates is None:
            return matmul(y, self.entries.conj()).reshape(self.input_shape)
        rows, columns = self.coordinates
        products = self.entries.conj() * y[rows]
        flat = jax.ops.segment_sum(products, columns, math.prod(self.input_shape))
        return flat.reshape(self.input_shape)

    @property
    def complex_input(self) -> bool:
        return jnp.iscomplexobj(self.entries)

    @property
    def nonnegative(self) -> bool:
        return not self.signed

    @property
    def rank(self) -> int | None:
        shape = self.output_shape[0], math.prod(self.input_shape)
        if is_traced(self.entries) or math.prod(shape) > _LARGEST_RANK_COMPUTATION:
            return None
        dense = np.asarray(self.entries)
        if self.coordinates is not None:
            dense = scipy.sparse.coo_array((dense, self.coordinates), shape).toarray()
        return int(np.linalg.matrix_rank(dense))


class Function(Operator):
    """Any JAX function `f` of an array of the given shape, with derivatives by autodiff.

    Say `linear=True` if it is linear: it then has an adjoint, and faster solvers apply.
    """

    f: Callable[[Array], Array]
    is_linear: bool = eqx.field(static=True)
    gives_complex: bool = eqx.field(static=True)
    input_shape: Shape = eqx.field(static=True)
    output_shape: Shape = eqx.field(static=True)

    def __init__(self, f: Callable, shape: ShapeLike, *, linear: bool = False) -> None:
        self.f = as_pytree_function(f, "f")
        self.is_linear = bool(linear)
        self.input_shape = as_shape(shape)
        output = jax.eval_shape(lambda: self.apply(jnp.zeros(self.input_shape)))
        self.output_shape = output.shape
        self.gives_complex = jnp.iscomplexobj(output)
        if linear:
            self._check_linear()

    def _check_linear(self) -> None:
        a, b = np.random.default_rng(0).standard_normal((2, *self.input_shape))
        whole, parts = self(a - 2 * b), self(a) - 2 * self(b)
        if not is_traced(whole) and not np.abs(whole - parts).max() <= 1e-2 * np.abs(parts).max():
            raise ValueError("`f` is not linear (an added constant counts): drop `linear=True`.")

    def apply(self, x: Array) -> Array:
        return jnp.asarray(self.f(x))

    @property
    def linear(self) -> bool:
        return self.is_linear

    @property
    def complex_output(self) -> bool:
        return self.gives_complex
