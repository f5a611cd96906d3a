"""Square roots of covariances and precisions, which turn Gaussians into sums of squares.

A matrix is factored once, in float64 on the host. A circulant operator is factored by the FFT,
and any other large one by a polynomial in itself.
"""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from jaxinv.covariances import spectra
from jaxinv.covariances.factorisations import (
    dense_cholesky,
    dense_precision_root,
    dominant_root,
    indefinite,
    sparse_cholesky,
    symmetric_matrix,
)
from jaxinv.covariances.roots import Filter, LowRankUpdate, Reshaped, TriangularSolve
from jaxinv.operators import Diagonal, Identity, Mask, Matrix, Operator
from jaxinv.operators.base import white_noise
from jaxinv.operators.explicit import HostMatrix, as_dense, host_matrix, stored_matrix
from jaxinv.support.checks import Shape, is_traced

_LARGEST_DENSIFIED_OPERATOR = 2048
_LARGEST_DENSIFIED_SPARSE = 512


class Covariance(eqx.Module):
    """A covariance C, as operators with whitenᵀ whiten = C⁻¹ and colour colourᵀ = C."""

    whiten: Operator
    colour: Operator | None
    """None if C was given by a precision that may be singular."""
    log_determinant: Array | None = None
    """Of the part of C that `whiten` sees, where the factorisation yields it."""

    def sample(self, key: Array, like: Array) -> Array:
        assert self.colour is not None
        return self.colour(white_noise(key, like).reshape(self.colour.input_shape)).reshape(
            like.shape
        )

    def on(self, shape: Shape, name: str) -> "Covariance":
        """The same covariance, of an array of this shape."""
        own = self.whiten.input_shape
        if own == shape:
            return self
        if own != (math.prod(shape),) and shape != (math.prod(own),):
            raise ValueError(f"`{name}` is that of an array of shape {own}, but {shape} is needed.")
        whiten = Reshaped(self.whiten, shape, self.whiten.rank)
        return Covariance(whiten, self.colour, self.log_determinant)


class DiagonalPlusLowRank(NamedTuple):
    """The covariance diag(sd²) + factor factorᵀ, which is never formed."""

    sd: np.ndarray
    factor: np.ndarray


def whiten_covariance(
    covariance: Any, shape: Shape | None = None, observed: Array | None = None
) -> Covariance:
    """Factor the covariance of an array of this shape; `whiten` sees only what is `observed`."""
    covariance = _checked(covariance, "covariance")
    own = _own_shape(covariance)
    if shape is not None:
        Covariance(Identity(own), None).on(shape, "covariance")
    seen = None if observed is None else np.asarray(observed).reshape(own) > 0
    if seen is not None and not seen.any():
        raise ValueError("`data` are all missing, so they have no `covariance`.")
    if isinstance(covariance, Operator):
        factored = _operator_covariance(covariance, seen)
    else:
        factored = _matrix_covariance(covariance, seen)
    return factored.on(shape or own, "covariance")


def whiten_precision(precision: Any) -> Covariance | None:
    """Factor a precision; None for a large operator that is singular or nearly so."""
    precision = _checked(precision, "precision")
    if isinstance(precision, Operator):
        return _operator_precision(precision)
    size = precision.shape[0]
    if is_traced(precision):
        return Covariance(_of_rank(Matrix(jnp.linalg.cholesky(precision).T), size), None)
    if scipy.sparse.issparse(precision):
        root, rank = dominant_root(precision) or _sparse_precision_root(precision)
    else:
        root, rank = dense_precision_root(precision)
    return Covariance(_of_rank(Matrix(root), rank), None)


def _checked(given: Any, name: str) -> Any:
    """A large operator or a low-rank form as it is, and anything else as a symmetric matrix."""
    if isinstance(given, DiagonalPlusLowRank):
        return given
    if not isinstance(given, Operator):
        return symmetric_matrix(given, name)
    size = math.prod(given.input_shape)
    if not given.linear or given.complex_output or math.prod(given.output_shape) != size:
        raise ValueError(f"An operator for `{name}` must be real, linear and square.")
    if given.output_shape != given.input_shape:
        given = Reshaped(given, given.output_shape)
    if any(map(is_traced, jax.tree.leaves(given))):
        return jax.jacfwd(given)(jnp.zeros(given.input_shape)).reshape(size, size)
    if (matrix := stored_matrix(given)) is not None:
        return symmetric_matrix(matrix, name, spectra.ROUNDING)
    spectra.require_symmetric(given, name)
    return given


def _own_shape(covariance: Any) -> Shape:
    if isinstance(covariance, DiagonalPlusLowRank):
        return covariance.sd.shape
    return covariance.input_shape if isinstance(covariance, Operator) else covariance.shape[:1]


def _of_rank(operator: Operator, rank: int | None) -> Operator:
    return Reshaped(operator, operator.input_shape, rank)


def _marginal(whole: Covariance, part: Covariance, seen: np.ndarray) -> Covariance:
    """Missing data are integrated out by factoring the block of those that were seen."""
    whiten = _of_rank(part.whiten @ Mask(seen), int(seen.sum()))
    return Covariance(whiten, whole.colour, part.log_determinant)


def _matrix_covariance(covariance: Any, seen: np.ndarray | None) -> Covariance:
    if seen is not None:
        kept = np.flatnonzero(seen)
        if isinstance(covariance, DiagonalPlusLowRank):
            block: Any = DiagonalPlusLowRank(covariance.sd[kept], covariance.factor[kept])
        else:
            block = covariance[kept][:, kept]
        return _marginal(
            _matrix_covariance(covariance, None), _matrix_covariance(block, None), seen
        )
    if isinstance(covariance, DiagonalPlusLowRank):
        return _low_rank_covariance(*covariance)
    size = covariance.shape[0]
    if is_traced(covariance):
        lower = jnp.linalg.cholesky(covariance)
        inverse = jax.scipy.linalg.solve_triangular(lower, jnp.eye(size), lower=True)
        log_determinant = 2 * jnp.log(jnp.diag(lower)).sum()
    elif scipy.sparse.issparse(covariance) and size > _LARGEST_DENSIFIED_SPARSE:
        return _sparse_covariance(covariance)
    else:
        lower = dense_cholesky(as_dense(covariance))
        if lower is None:
            raise indefinite("covariance")
        inverse = scipy.linalg.lapack.dtrtri(lower, lower=True)[0]
        log_determinant = jnp.asarray(2 * np.log(np.diag(lower)).sum())
    return Covariance(_of_rank(Matrix(inverse), size), Matrix(lower), log_determinant)


def _sparse_covariance(covariance: HostMatrix) -> Covariance:
    factors = sparse_cholesky(covariance)
    if factors is None:
        raise indefinite("covariance")
    permutation, lower, pivots = factors
    size = len(pivots)
    whiten: Operator = Matrix(permutation)
    if lower.nnz > size:
        columns = jnp.asarray(lower.data), jnp.asarray(lower.indices), jnp.asarray(lower.indptr)
        whiten = TriangularSolve((size,), columns) @ whiten
    return Covariance(
        _of_rank(Diagonal(pivots**-0.5) @ whiten, size),
        Matrix(permutation.T @ lower @ scipy.sparse.diags_array(pivots**0.5)),
        jnp.asarray(np.log(pivots).sum()),
    )


def _low_rank_covariance(sd: np.ndarray, factor: np.ndarray) -> Covariance:
    basis, gains, _ = np.linalg.svd(factor / sd[:, None], full_matrices=False)
    stretch, columns = np.hypot(1, gains), jnp.asarray(basis)
    shrink, grow = (LowRankUpdate(sd.shape, columns, jnp.asarray(stretch**p - 1)) for p in (-1, 1))
    return Covariance(
        _of_rank(shrink @ Diagonal(1 / sd), sd.size),
        Diagonal(sd) @ grow,
        jnp.asarray(2 * (np.log(sd).sum() + np.log(stretch).sum())),
    )


def _sparse_precision_root(precision: HostMatrix) -> tuple[HostMatrix, int | None]:
    diagonal = precision.diagonal()
    lift = scipy.sparse.diags_array(np.where(diagonal > 0, diagonal, diagonal.max()))
    # A semi-definite matrix factors once it is lifted by no more than its rounding errors.
    for shift in (0, 1e-14, 4 * np.finfo(np.float32).eps):
        if (factors := sparse_cholesky(precision + shift * lift)) is not None:
            permutation, lower, pivots = factors
            negligible = 1e-8 if shift else 16 * np.finfo(float).eps * len(pivots)
            kept = pivots > negligible * (permutation @ lift.diagonal())
            root = (scipy.sparse.diags_array(pivots**0.5) @ lower.T @ permutation).tocsr()[kept]
            return root, len(pivots) if kept.all() and not shift else None
    raise indefinite("precision")


def _dense_form(operator: Operator, name: str) -> np.ndarray | None:
    if math.prod(operator.input_shape) > _LARGEST_DENSIFIED_OPERATOR:
        return None
    return symmetric_matrix(host_matrix(operator), name, spectra.ROUNDING)


def _filter(shape: Shape, gain: np.ndarray) -> Operator:
    return Filter(shape, jnp.asarray(gain), bool(gain.all()))


def _operator_covariance(covariance: Operator, seen: np.ndarray | None) -> Covariance:
    shape, spectrum = covariance.input_shape, spectra.circulant_spectrum(covariance)
    if spectrum is not None:
        if not spectrum.min() > spectra.resolution(spectrum):
            raise indefinite("covariance")
        whiten, colour = (_filter(shape, spectrum**power) for power in (-0.5, 0.5))
        whole = Covariance(whiten, colour, jnp.asarray(spectra.log_determinant(spectrum, shape)))
        if seen is None:
            return whole
    if (matrix := _dense_form(covariance, "covariance")) is not None:
        return _matrix_covariance(matrix, None if seen is None else seen.ravel()).on(shape, "")
    least, most = spectra.extremes(covariance) if spectrum is None else _range(spectrum)
    if not least > most / spectra.WORST_CONDITION:
        raise ValueError(
            "`covariance` is not positive definite, or its eigenvalues span more than the factor "
            f"{spectra.WORST_CONDITION:g} up to which a large operator is factored. Add a nugget "
            "(a multiple of the identity), or give it as a matrix, dense or sparse."
        )
    if spectrum is None:
        whiten, colour = (spectra.power(covariance, p, least, most) for p in (-0.5, 0.5))
        whole = Covariance(_of_rank(whiten, math.prod(shape)), colour)
    if seen is None:
        return whole
    # The eigenvalues of a block lie between those of the whole.
    block = Mask(seen) @ covariance @ Mask(seen).T
    return _marginal(whole, Covariance(spectra.power(block, -0.5, least, most), None), seen)


def _range(spectrum: np.ndarray) -> tuple[float, float]:
    return spectrum.min(), spectrum.max()


def _operator_precision(precision: Operator) -> Covariance | None:
    shape = precision.input_shape
    if (spectrum := spectra.circulant_spectrum(precision)) is not None:
        resolution = spectra.resolution(spectrum)
        if spectrum.min() < -8 * resolution or spectrum.max() <= 0:
            raise indefinite("precision")
        root = np.sqrt(np.where(spectrum > resolution, spectrum, 0))
        return Covariance(_filter(shape, root), _filter(shape, 1 / root) if root.all() else None)
    if (matrix := _dense_form(precision, "precision")) is not None:
        root, rank = dense_precision_root(matrix)
        return Covariance(Reshaped(Matrix(root), shape, rank), None)
    least, most = spectra.extremes(precision)
    if not least > -spectra.ROUNDING * most:
        raise indefinite("precision")
    if least < most / spectra.WORST_CONDITION:
        return None
    whiten, colour = (spectra.power(precision, p, least, most) for p in (0.5, -0.5))
    return Covariance(_of_rank(whiten, math.prod(shape)), colour)
