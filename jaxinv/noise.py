"""Gaussian noise that depends on the unknown, such as the error of a cheap forward model."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.linalg
from jax import Array

from jaxinv import likelihoods
from jaxinv.covariances.factorisations import dense_cholesky, indefinite, symmetric_matrix
from jaxinv.covariances.roots import Reshaped
from jaxinv.covariances.whitening import DiagonalPlusLowRank
from jaxinv.operators import Identity, Matrix, Operator
from jaxinv.operators.explicit import as_dense
from jaxinv.support.checks import Shape, as_positive, as_real, fitted

__all__ = ["approximation_error", "jointly_gaussian"]

_BATCH = 16


def _require_real_operator(A: Any) -> None:
    if not isinstance(A, Operator) or A.complex_output:
        raise TypeError("`A` must be a real operator, such as operators.Matrix(m).")


def _flat(value: Any, shape: Shape, name: str, check: Callable = as_real) -> np.ndarray:
    return np.broadcast_to(
        np.asarray(fitted(check(value, name), shape, name), float), shape
    ).ravel()


def _square(given: Any, size: int, name: str) -> np.ndarray:
    matrix = as_dense(symmetric_matrix(given, name))
    if len(matrix) != size:
        raise ValueError(f"`{name}` has shape {matrix.shape}, but ({size}, {size}) is needed.")
    return matrix


def _regressed(
    A: Operator, data: Any, gain: np.ndarray, mean: np.ndarray, covariance: Any
) -> likelihoods.Gaussian:
    """The likelihood for noise of mean `mean + gain @ x`."""
    unflattened = Reshaped(Identity((len(gain),)), A.output_shape).T
    corrected = A + unflattened @ Matrix(gain, A.input_shape)
    return likelihoods.Gaussian(
        corrected, data, mean=mean.reshape(A.output_shape), covariance=covariance
    )


def jointly_gaussian(
    A: Operator,
    data: Any,
    *,
    covariance: Any,
    cross_covariance: Any,
    prior_covariance: Any,
    mean: Any = 0,
    prior_mean: Any = 0,
) -> likelihoods.Gaussian:
    """The likelihood of data = A(x) + ε, where x and ε are jointly Gaussian.

    Given x, ε has the mean `mean` + G (x − `prior_mean`) and the covariance
    `covariance` − G `cross_covariance`ᵀ, with G = `cross_covariance` `prior_covariance`⁻¹.
    `cross_covariance` has a row for each datum and a column for each unknown. The prior of x
    still has to be added to the posterior.
    """
    _require_real_operator(A)
    rows, columns = math.prod(A.output_shape), math.prod(A.input_shape)
    cross = np.asarray(as_dense(cross_covariance), float)
    if cross.shape != (rows, columns) or not np.isfinite(cross).all():
        raise ValueError(f"`cross_covariance` must be finite, and of shape ({rows}, {columns}).")
    lower = dense_cholesky(_square(prior_covariance, columns, "prior_covariance"))
    if lower is None:
        raise indefinite("prior_covariance")
    gain = scipy.linalg.cho_solve((lower, True), cross.T).T
    explained = gain @ cross.T
    left = _square(covariance, rows, "covariance") - (explained + explained.T) / 2
    if dense_cholesky(left) is None:
        raise ValueError(
            "`cross_covariance` is too large for `covariance` and `prior_covariance`: together "
            "they must form a positive definite matrix."
        )
    centre = _flat(prior_mean, A.input_shape, "prior_mean")
    return _regressed(A, data, gain, _flat(mean, A.output_shape, "mean") - gain @ centre, left)


def _outputs(function: Callable, draws: Array, shape: Shape, name: str) -> np.ndarray:
    """One flattened row for each draw."""
    outputs = np.asarray(jax.lax.map(function, draws, batch_size=_BATCH), float)
    if outputs.shape[1:] != shape or not np.isfinite(outputs).all():
        raise ValueError(f"`{name}` must give finite values of shape {shape} for every draw.")
    return outputs.reshape(len(draws), -1)


def approximation_error(
    A: Operator,
    data: Any,
    *,
    sd: Any,
    accurate: Callable[[Array], Array],
    draws: Any,
    coarsen: Callable[[Array], Array] | None = None,
    dependent: bool = False,
) -> likelihoods.Gaussian:
    """The likelihood for a cheap model `A`, whose error counts as part of the noise.

    The error, accurate(x) − A(coarsen(x)), is taken to be Gaussian, with the moments that it has
    over `draws`. Memory grows as data × draws.

    Args:
        A: The cheap model, which the estimators then use alone.
        data: The measurements; a masked array marks missing ones.
        sd: That of the measurement noise: one number, or one per datum.
        accurate: The accurate model, as an operator or a JAX function.
        draws: Draws of the accurate model's unknown from its prior, stacked first.
        coarsen: Maps such a draw to the unknown of `A`, if the two differ.
        dependent: Whether to use the error's correlation with x too. That needs several times
            more draws than `A` has unknowns.
    """
    _require_real_operator(A)
    draws = as_real(draws, "draws")
    size = math.prod(A.input_shape)
    least = 2 * (size + 1) if dependent else 2
    if draws.ndim < 2 or len(draws) < least:
        raise ValueError(f"`draws` must hold at least {least} draws of x, stacked first.")
    count, name = len(draws), "draws" if coarsen is None else "coarsen"
    coarse = _outputs(coarsen or (lambda x: x), draws, A.input_shape, name)
    errors = _outputs(accurate, draws, A.output_shape, "accurate")
    errors -= _outputs(A, as_real(coarse.reshape(count, *A.input_shape), name), A.output_shape, "A")
    mean, centre = errors.mean(0), coarse.mean(0)
    sd, errors = _flat(sd, A.output_shape, "sd", as_positive), errors - mean
    if not dependent:
        covariance = DiagonalPlusLowRank(sd, errors.T / math.sqrt(count - 1))
        return likelihoods.Gaussian(
            A, data, mean=mean.reshape(A.output_shape), covariance=covariance
        )
    slopes, _, rank, _ = np.linalg.lstsq(coarse - centre, errors, rcond=1e-6)
    left = (errors - (coarse - centre) @ slopes).T / math.sqrt(count - 1 - rank)
    return _regressed(A, data, slopes.T, mean - centre @ slopes, DiagonalPlusLowRank(sd, left))
