"""Linear operators as float64 matrices on the host, with no compilation where that can be."""

import functools
import math
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from jaxinv.expressions.algebra import is_symbolic
from jaxinv.support.checks import Shape, has_tracers

if TYPE_CHECKING:  # whose defaults are built on this module
    from jaxinv.operators.base import Operator

HostMatrix = Any
"""A NumPy array or a SciPy sparse array."""

_BATCH_ELEMENTS = 2**22


def as_dense(matrix: HostMatrix) -> np.ndarray:
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


def selection(columns: Any, size: int) -> HostMatrix:
    """The matrix that picks these entries of a vector; the index `size` picks a zero."""
    return scipy.sparse.eye_array(size + 1, size, format="csr")[np.ravel(columns)]


def stored_matrix(operator: "Operator") -> HostMatrix | None:
    """`operator.stored_matrix()`, or None while its numbers are traced or unknown."""
    return None if is_symbolic(operator) or has_tracers(operator) else operator.stored_matrix()


@functools.partial(jax.jit, static_argnums=2)
def _unit_responses(operator: "Operator", indices: Array, backward: bool) -> Array:
    shape: Shape = operator.output_shape if backward else operator.input_shape

    def respond(index: Array) -> Array:
        unit = (jnp.arange(math.prod(shape)) == index).astype(float).reshape(shape)
        return (operator.adjoint(unit) if backward else operator(unit)).ravel()

    return jax.vmap(respond)(indices)


def host_matrix(operator: "Operator", rows: np.ndarray | None = None) -> HostMatrix:
    """The matrix of any linear operator on a real array, or these rows of it.

    It is complex if the output is.
    """
    outputs, columns = math.prod(operator.output_shape), math.prod(operator.input_shape)
    rows = np.arange(outputs) if rows is None else rows
    wanted = slice(None) if len(rows) == outputs else rows
    if (matrix := stored_matrix(operator)) is not None:
        return matrix[wanted]
    backward = 0 < len(rows) < columns and not operator.complex_output
    units = rows if backward else np.arange(columns)
    # Batches of a power of two are compiled once, however many rows are wanted.
    batch = min(2 ** len(units).bit_length() // 2, max(_BATCH_ELEMENTS // max(outputs, columns), 1))
    blocks = [
        _unit_responses(operator, block, backward)
        for block in np.resize(units, (-(-len(units) // batch), batch))
    ]
    dtype = complex if operator.complex_output else float
    responses = np.concatenate(blocks, dtype=dtype)[: len(units)]
    return responses if backward else responses.T[wanted]
