"""Checks and Cholesky factors of symmetric matrices, dense or sparse, in float64 on the host."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy

from jaxinv.operators.explicit import HostMatrix
from jaxinv.support.checks import as_inexact, is_traced

_EPS = np.finfo(float).eps
_SINGLE_EPS = float(np.finfo(np.float32).eps)


def indefinite(name: str) -> ValueError:
    if name == "precision":
        return ValueError("`precision` must be positive semi-definite, and not all zero.")
    return ValueError(
        f"`{name}` must be positive definite. If it is singular, or so smooth that rounding "
        "makes it so, add a nugget: a small multiple of the identity."
    )


def symmetric_matrix(given: Any, name: str, tolerance: float = 1e-5) -> HostMatrix:
    """`given` in float64, or an error that says why it is no covariance or precision."""
    if scipy.sparse.issparse(given):
        matrix = scipy.sparse.csr_array(given)
    else:
        matrix = as_inexact(given, name) if is_traced(given) else np.asarray(given)
    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"`{name}` must be a real matrix, dense or SciPy sparse, or an operator.")
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
        raise ValueError(
            f"`{name}` must be a square matrix, not of shape {matrix.shape}. "
            "For independent values, give `sd`."
        )
    if is_traced(matrix):
        return (matrix + jnp.transpose(matrix)) / 2
    matrix = matrix.astype(float)
    if not np.isfinite(matrix.data if scipy.sparse.issparse(matrix) else matrix).all():
        raise ValueError(f"`{name}` holds NaN or infinity.")
    diagonal = np.abs(matrix.diagonal())
    units = scipy.sparse.diags_array(np.where(diagonal > 0, diagonal, diagonal.max() or 1) ** -0.5)
    if abs(units @ (matrix - matrix.T) @ units).max() > tolerance:
        raise ValueError(f"`{name}` must be symmetric. If you hold a factor L, give L @ L.T.")
    return (matrix + matrix.T) / 2


def dense_cholesky(matrix: np.ndarray, least_rcond: float = _EPS) -> np.ndarray | None:
    """The lower factor, unless the matrix, with its diagonal scaled to 1, is about singular."""
    lower, failed = scipy.linalg.lapack.dpotrf(matrix, lower=True)
    if failed:
        return None
    units = matrix.diagonal() ** -0.5
    norm = (np.abs(matrix) @ units * units).max()
    rcond, _ = scipy.linalg.lapack.dpocon(units[:, None] * lower, norm, "L")
    return lower if rcond > least_rcond else None


def dense_precision_root(precision: np.ndarray) -> tuple[np.ndarray, int]:
    """R with RᵀR = precision, and its rank."""
    if (lower := dense_cholesky(precision)) is not None:
        return lower.T, len(lower)
    diagonal = np.abs(precision.diagonal())
    units = np.sqrt(np.where(diagonal > 0, diagonal, diagonal.max() or 1))
    values, vectors = np.linalg.eigh(precision / units / units[:, None])
    if values[0] < -8 * _SINGLE_EPS * values[-1] or values[-1] <= 0:
        raise indefinite("precision")
    # A negative eigenvalue shows how large the entries' rounding errors are.
    kept = values > max(16 * _EPS * values[-1], -4 * values[0])
    return np.sqrt(values[kept, None]) * vectors.T[kept] * units, int(kept.sum())


class SparseFactors(NamedTuple):
    """P M Pᵀ = L diag(pivots) Lᵀ, with ones on the diagonal of L."""

    permutation: HostMatrix
    lower: HostMatrix
    pivots: np.ndarray


def sparse_cholesky(matrix: HostMatrix) -> SparseFactors | None:
    """The factors in an order that keeps them sparse, if the matrix is positive definite."""
    try:
        lu = scipy.sparse.linalg.splu(
            matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
        )
    except RuntimeError:  # an exact zero among the pivots
        return None
    permutation = scipy.sparse.eye_array(matrix.shape[0], format="csr")[np.argsort(lu.perm_c)]
    pivots = lu.U.diagonal()
    if np.any(lu.perm_r != lu.perm_c) or np.any(
        pivots <= _EPS * abs(permutation @ matrix.diagonal())
    ):
        return None
    lower = scipy.sparse.csc_array(lu.L)
    lower.sort_indices()
    return SparseFactors(permutation, lower, pivots)


def dominant_root(precision: HostMatrix) -> tuple[HostMatrix, int | None] | None:
    """A root as sparse as a diagonally dominant matrix itself, and its rank if that is full.

    It has a row for each pair of neighbours, and one for what is left of each diagonal entry.
    """
    size, diagonal = precision.shape[0], precision.diagonal()
    spare = 2 * diagonal - abs(precision).sum(1)
    if np.any(spare < -4 * _SINGLE_EPS * diagonal) or not diagonal.any():
        return None
    held = (
        spare > max(16 * _EPS, -4 * (spare / np.where(diagonal > 0, diagonal, 1)).min()) * diagonal
    )
    pairs = scipy.sparse.triu(precision, 1).tocoo()
    sites, scaled = scipy.sparse.eye_array(size, format="csr"), scipy.sparse.diags_array
    links = sites[pairs.row] + scaled(np.sign(pairs.data)) @ sites[pairs.col]
    rows = scipy.sparse.vstack([links, sites[np.flatnonzero(held)]], format="csr")
    count, parts = scipy.sparse.csgraph.connected_components(precision != 0)
    definite = len(np.unique(parts[held])) == count
    return scaled(np.sqrt(np.r_[abs(pairs.data), spare[held]])) @ rows, size if definite else None
