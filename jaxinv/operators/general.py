"""Operators with no structure to exploit: a matrix, or any JAX function."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from jaxinv.expressions.algebra import holds_complex, is_expression
from jaxinv.operators.base import Operator, as_entries, is_known, is_nonnegative, moduli
from jaxinv.operators.explicit import HostMatrix
from jaxinv.operators.linearity import acts_linearly
from jaxinv.support.checks import Shape, ShapeLike, as_finite, as_shape
from jaxinv.support.pytree import as_pytree_function, replaced

_LARGEST_RANK_COMPUTATION = 4096**2


def matmul(a: Array, b: Array) -> Array:
    """A product in full precision: GPUs otherwise round the factors to 10 bits."""
    return jnp.matmul(a, b, precision="highest")


def is_foreign(node: Any) -> bool:
    """Whether the class is a user's own, so that nothing it says of itself has been tested."""
    return not type(node).__module__.startswith("jaxinv.")


def parts_of(operator: Operator) -> Iterator[Operator]:
    """The operator, and all that it holds."""
    yield operator
    for part in jax.tree.leaves(operator, lambda n: isinstance(n, Operator) and n is not operator):
        if isinstance(part, Operator):
            yield from parts_of(part)


def is_black_box(operator: Operator) -> bool:
    return any(isinstance(part, Function) or is_foreign(part) for part in parts_of(operator))


class Matrix(Operator):
    """`m @ x.ravel()`, for an array, SciPy sparse matrix or expression `m`; `shape` is x's."""

    proportional_to = "entries"

    entries: Array
    coordinates: tuple[Array, Array] | None
    signed: bool | None = eqx.field(static=True)
    input_shape: Shape = eqx.field(static=True)
    output_shape: Shape = eqx.field(static=True)

    def __init__(self, m: Any, shape: ShapeLike | None = None) -> None:
        if scipy.sparse.issparse(m):
            m = m.tocsr().tocoo()
            self.entries = as_finite(m.data, "m")
            self.coordinates = jnp.asarray(m.row), jnp.asarray(m.col)
        else:
            m = self.entries = as_entries(m, "m") if is_expression(m) else as_finite(m, "m")
            self.coordinates = None
        if m.ndim != 2:
            raise ValueError(f"`m` must have two axes, not shape {m.shape}.")
        self.signed = None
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
        return holds_complex(self.entries)

    @property
    def nonnegative(self) -> bool:
        return is_nonnegative(self.entries) if self.signed is None else not self.signed

    def absolute(self) -> Operator:
        return replaced(self, entries=moduli(self.entries), signed=False)

    def frozen(self) -> Operator:
        return self if is_expression(self.entries) else replaced(self, signed=not self.nonnegative)

    @property
    def rank(self) -> int | None:
        shape = self.output_shape[0], math.prod(self.input_shape)
        if not is_known(self.entries) or math.prod(shape) > _LARGEST_RANK_COMPUTATION:
            return None
        dense = np.asarray(self.entries)
        if self.coordinates is not None:
            dense = scipy.sparse.coo_array((dense, self.coordinates), shape).toarray()
        return int(np.linalg.matrix_rank(dense))

    def stored_matrix(self) -> HostMatrix | None:
        if self.complex_input:
            return None
        entries = np.asarray(self.entries, float)
        if self.coordinates is None:
            return entries
        shape = self.output_shape[0], math.prod(self.input_shape)
        return scipy.sparse.csr_array((entries, tuple(map(np.asarray, self.coordinates))), shape)

    def null_space(self) -> None:
        return None  # its rank costs a decomposition


class Function(Operator):
    """Any JAX function `f` of an array of the given shape, with derivatives by autodiff.

    Say `linear=True` if it is linear: it then has an adjoint, and faster solvers apply. The
    unknown is real unless `complex=True`. If `complex` is left out, complex data that no real
    unknown explains are refused.
    """

    f: Callable[[Array], Array]
    is_linear: bool = eqx.field(static=True)
    takes_complex: bool | None = eqx.field(static=True)
    gives_complex: bool = eqx.field(static=True)
    input_shape: Shape = eqx.field(static=True)
    output_shape: Shape = eqx.field(static=True)

    def __init__(
        self, f: Callable, shape: ShapeLike, *, linear: bool = False, complex: bool | None = None
    ) -> None:
        self.f = as_pytree_function(f, "f")
        self.is_linear = bool(linear)
        self.takes_complex = None if complex is None else bool(complex)
        self.input_shape = as_shape(shape)
        zero = 0j if complex else 0.0
        output = jax.eval_shape(lambda: self.apply(jnp.full(self.input_shape, zero)))
        self.output_shape = output.shape
        self.gives_complex = jnp.iscomplexobj(output)
        if linear and not acts_linearly(self):
            raise ValueError("`f` is not linear (an added constant counts): drop `linear=True`.")

    def apply(self, x: Array) -> Array:
        with jax.default_matmul_precision("highest"):  # as in `matmul`
            return jnp.asarray(self.f(x))

    @property
    def linear(self) -> bool:
        return self.is_linear

    @property
    def complex_input(self) -> bool:
        return bool(self.takes_complex)

    @property
    def complex_output(self) -> bool:
        return self.gives_complex
