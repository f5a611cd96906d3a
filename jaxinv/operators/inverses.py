"""Least-squares solvers of A x = z, by factorising the operator's matrix."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from jaxinv.operators.explicit import host_matrix, stored_matrix
from jaxinv.support.checks import Shape, has_tracers

if TYPE_CHECKING:  # whose defaults are built on this module
    from jaxinv.operators.base import Operator

Inverse = Callable[[Array], Array]

_LARGEST_DENSE = 4096**2
"""Entries of a matrix that is factorised within seconds."""
_LEAST_PIVOT = 1e-14
"""Over the largest. Below it, a pivot is float64's rounding."""


def singular() -> Exception:
    return np.linalg.LinAlgError("The operator has no left inverse: it is not of full column rank.")


def require_regular(pivots: Any) -> None:
    if not np.abs(pivots).min() > _LEAST_PIVOT * np.abs(pivots).max():
        raise singular()


def factorised_inverse(operator: "Operator") -> Inverse | None:
    """None if the matrix is too large."""
    rows, size = math.prod(operator.output_shape), math.prod(operator.input_shape)
    shape, affordable = operator.input_shape, rows * size <= _LARGEST_DENSE
    if rows < size:
        raise singular()
    matrix = stored_matrix(operator)
    if scipy.sparse.issparse(matrix):
        return _sparse_inverse(matrix, shape)
    if matrix is None and not affordable:
        return None
    if has_tracers(operator):
        traced = jax.jacfwd(operator)(jnp.zeros(shape)).reshape(rows, size)
        return lambda z: jnp.linalg.lstsq(traced, z.ravel(), rcond=0)[0].reshape(shape)
    orthogonal, triangle = np.linalg.qr(host_matrix(operator))
    require_regular(np.diag(triangle))
    inverse = jnp.asarray(scipy.linalg.solve_triangular(triangle, orthogonal.T), float)
    return lambda z: jnp.matmul(inverse, z.ravel(), precision="highest").reshape(shape)


def _sparse_inverse(matrix: scipy.sparse.csr_array, shape: Shape) -> Inverse:
    square = matrix.shape[0] == matrix.shape[1]
    try:
        factors = scipy.sparse.linalg.splu((matrix if square else matrix.T @ matrix).tocsc())
    except RuntimeError:  # an exact zero among the pivots
        raise singular() from None
    require_regular(factors.U.diagonal())

    def solve(z: Array) -> np.ndarray:
        batch = np.asarray(z, float).reshape(-1, z.shape[-1]).T
        solved = factors.solve(batch if square else matrix.T @ batch)
        return solved.T.reshape(*z.shape[:-1], *shape).astype(z.dtype)

    return lambda z: jax.pure_callback(
        solve, jax.ShapeDtypeStruct(shape, z.dtype), z.ravel(), vmap_method="expand_dims"
    )
