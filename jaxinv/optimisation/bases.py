"""Coordinates in which the splitting method's preconditioner is diagonal.

In either, the mean of `spectrum · |coordinates(x)|²` is the quadratic form of `spectrum`.
"""

import functools
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array

from jaxinv.linalg.eigenvalues import eigenvalue_bound
from jaxinv.model.energy import Energy, Term
from jaxinv.model.metrics import floored, weighted_jacobian
from jaxinv.operators import Operator
from jaxinv.operators.convolution import from_fourier, to_fourier
from jaxinv.operators.general import matmul
from jaxinv.potentials import Square
from jaxinv.support.checks import Shape


class FourierBasis(eqx.Module):
    grid: Shape = eqx.field(static=True)
    shape: Shape = eqx.field(static=True)

    def coordinates(self, x: Array) -> Array:
        return to_fourier(x, self.grid)

    def of_gradient(self, gradient: Array) -> Array:
        return to_fourier(gradient, self.grid)

    def point(self, coordinates: Array) -> Array:
        return from_fourier(coordinates, self.grid, self.shape)


class DenseBasis(eqx.Module):
    vectors: Array
    inverse: Array
    shape: Shape = eqx.field(static=True)

    def coordinates(self, x: Array) -> Array:
        return matmul(self.inverse, x.ravel())

    def of_gradient(self, gradient: Array) -> Array:
        return matmul(gradient.ravel(), self.vectors) * gradient.size

    def point(self, coordinates: Array) -> Array:
        return matmul(self.vectors, coordinates).reshape(self.shape)


class Problem(NamedTuple):
    basis: FourierBasis | DenseBasis
    split: Energy
    """The terms that get a dual variable."""
    spectra: tuple[Array, ...]
    """For each of them, a diagonal that AᵀA does not exceed."""
    exact: Energy
    """The quadratic terms whose Hessian is the diagonal `curvature`."""
    curvature: Array
    explicit: Energy
    """The terms that enter through their gradients."""


def has_dual(term: Term) -> bool:
    return term.convex and term.potential.provides("prox")


def _majorant(operator: Operator, basis: FourierBasis) -> Array:
    spectrum = operator.gram_spectrum(basis.grid)
    if operator.under_spectrum:
        return spectrum
    # Edges leak into frequencies where the spectrum is tiny; a floor costs less than a factor.
    spectrum = floored(spectrum + 2 * spectrum.mean())
    return spectrum * eigenvalue_bound(
        operator.apply_gram, lambda x: basis.point(basis.of_gradient(x) / spectrum), basis.shape
    )


def in_fourier_basis(energy: Energy) -> Problem:
    basis = FourierBasis(energy.grid, energy.shape)
    separable = functools.partial(energy.separates, grid=basis.grid)
    exact, rest = energy.only(separable), energy.without(separable)
    curvature = exact.spectrum(jnp.zeros(energy.shape), basis.grid)
    split = rest.only(has_dual)
    spectra = tuple(_majorant(term.operator, basis) for term in split.terms)
    return Problem(basis, split, spectra, exact, curvature, rest.without(has_dual))


def in_dense_basis(energy: Energy, x: Array) -> Problem:
    """Diagonalises the quadratic terms and the sum of the others at once, in float64."""

    def gram(term: Term) -> np.ndarray:
        rows = np.asarray(weighted_jacobian(term, x), float)
        return rows.T @ rows

    def is_quadratic(term: Term) -> bool:
        return term.quadratic

    quadratic, split = energy.only(is_quadratic), energy.without(is_quadratic)
    hessian = sum(map(gram, quadratic.terms), np.zeros((energy.size,) * 2))
    grams = [gram(Term(Square(), term.operator)) for term in split.terms]
    weights = [1e-3 * (np.trace(hessian) or 1) / (np.trace(matrix) or 1) for matrix in grams]
    whole = hessian + sum(w * matrix for w, matrix in zip(weights, grams, strict=True))
    whole += 1e-12 * np.trace(whole) * np.eye(energy.size)
    shares, vectors = scipy.linalg.eigh(hessian, whole)
    shares, vectors = np.clip(shares, 0, 1), vectors / energy.size**0.5

    def placed(array: np.ndarray) -> Array:
        return jnp.asarray(array.astype(x.dtype))

    return Problem(
        DenseBasis(placed(vectors), placed(energy.size * vectors.T @ whole), energy.shape),
        split,
        tuple(placed((1 - shares) / weight) for weight in weights),
        quadratic,
        placed(shares),
        Energy((), energy.shape),
    )
