"""Linear operators as float64 matrices on the host, with no compilation where that can be."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from jaxinv.operators.algebra import Composition
from jaxinv.operators.base import Operator
from jaxinv.operators.differences import Differences
from jaxinv.operators.general import Matrix
from jaxinv.operators.graph import EdgeDifferences, GridDifferences
from jaxinv.operators.pointwise import Diagonal, Identity, Mask
from jaxinv.support.checks import Shape

HostMatrix = Any
"""A NumPy array or a SciPy sparse array."""

_BATCH_ELEMENTS = 2**22


def as_dense(matrix: HostMatrix) -> np.ndarray:
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


@functools.singledispatch
def stored_matrix(operator: Operator) -> HostMatrix | None:
    """The real matrix between the flattened arrays, if it can be read off the operator."""
    return None


@stored_matrix.register
def _(operator: Identity) -> HostMatrix:
    return scipy.sparse.eye_array(math.prod(operator.input_shape), format="csr")


@stored_matrix.register
def _(operator: Diagonal) -> HostMatrix:
    return scipy.sparse.diags_array(np.asarray(operator.weights, float).ravel(), format="csr")


@stored_matrix.register
def _(operator: Mask) -> HostMatrix:
    return stored_matrix(Identity(operator.input_shape))[np.asarray(operator.kept)]  # type: ignore[index]


@stored_matrix.register
def _(operator: Matrix) -> HostMatrix | None:
    if operator.complex_input:
        return None
    entries = np.asarray(operator.entries, float)
    if operator.coordinates is None:
        return entries
    shape = operator.output_shape[0], math.prod(operator.input_shape)
    return scipy.sparse.csr_array((entries, tuple(map(np.asarray, operator.coordinates))), shape)


@stored_matrix.register
def _(operator: EdgeDifferences | GridDifferences) -> HostMatrix:
    near, far = np.asarray(operator.edges)
    sites = scipy.sparse.eye_array(math.prod(operator.input_shape), format="csr")
    return sites[far] - sites[near]


@stored_matrix.register
def _(operator: Composition) -> HostMatrix | None:
    outer = stored_matrix(operator.outer)
    inner = None if outer is None else stored_matrix(operator.inner)
    return None if inner is None else outer @ inner


def _line_differences(n: int, boundary: str) -> HostMatrix:
    eye = functools.partial(scipy.sparse.eye_array, format="csr")
    if boundary == "periodic":
        return eye(n)[np.roll(np.arange(n), -1)] - eye(n)
    if boundary == "free":
        return eye(n)[np.minimum(np.arange(n) + 1, n - 1)] - eye(n)
    rows = n + (boundary == "zero")
    return eye(rows, n) - eye(rows, n, k=-1)


@stored_matrix.register
def _(operator: Differences) -> HostMatrix:
    shape, boundary = operator.input_shape, operator.boundary
    extra = int(boundary == "zero")

    def along(axis: int) -> HostMatrix:
        factors = [scipy.sparse.eye_array(n + extra, n, k=-extra) for n in shape]
        factors[axis] = operator.weights[axis] * _line_differences(shape[axis], boundary)
        return functools.reduce(scipy.sparse.kron, factors)

    first = scipy.sparse.vstack([along(axis) for axis in range(len(shape))], format="csr")
    first.eliminate_zeros()
    if operator.order == 1:
        return first
    if boundary == "start":
        return first @ first
    if len(shape) > 1:
        return (first.T @ first).tocsr()
    kept = np.ones(shape)
    kept[[0, -1]] = boundary != "free"
    return (scipy.sparse.diags_array(-kept) @ first.T @ first).tocsr()


@functools.partial(jax.jit, static_argnums=2)
def _unit_responses(operator: Operator, indices: Array, backward: bool) -> Array:
    shape: Shape = operator.output_shape if backward else operator.input_shape

    def respond(index: Array) -> Array:
        unit = (jnp.arange(math.prod(shape)) == index).astype(float).reshape(shape)
        return (operator.adjoint(unit) if backward else operator(unit)).ravel()

    return jax.vmap(respond)(indices)


def host_matrix(operator: Operator, rows: np.ndarray | None = None) -> HostMatrix:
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
