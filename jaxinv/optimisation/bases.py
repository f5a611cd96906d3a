"""Coordinates in which the splitting method's preconditioner is diagonal.

In each, the mean of `spectrum · |coordinates(x)|²` is the quadratic form of `spectrum`.
"""

import functools
from collections.abc import Callable, Iterable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array

from jaxinv.linalg.cosines import cosine_spectrum, from_cosines, to_cosines
from jaxinv.linalg.eigenvalues import eigenvalue_bound
from jaxinv.model.energy import Energy, Term, total
from jaxinv.model.metrics import floored, is_small, weighted_jacobian
from jaxinv.operators import Operator
from jaxinv.operators.convolution import from_fourier, to_fourier
from jaxinv.operators.general import matmul
from jaxinv.potentials import Square
from jaxinv.support.checks import Shape

_LARGEST_DENSE = 1024


class FourierBasis(eqx.Module):
    grid: Shape = eqx.field(static=True)
    shape: Shape = eqx.field(static=True)

    def coordinates(self, x: Array) -> Array:
        return to_fourier(x, self.grid)

    def of_gradient(self, gradient: Array) -> Array:
        return to_fourier(gradient, self.grid)

    def point(self, coordinates: Array) -> Array:
        return from_fourier(coordinates, self.grid, self.shape)


class CosineBasis(eqx.Module):
    def coordinates(self, x: Array) -> Array:
        return to_cosines(x)

    def of_gradient(self, gradient: Array) -> Array:
        return to_cosines(gradient)

    def point(self, coordinates: Array) -> Array:
        return from_cosines(coordinates)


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


class Problem(eqx.Module):
    """An energy's terms, sorted by how the splitting method treats them."""

    basis: FourierBasis | CosineBasis | DenseBasis
    exact: Energy
    """The quadratic terms whose Hessian is the diagonal `curvature`."""
    curvature: Array
    split: Energy
    """The terms that get a dual variable."""
    spectra: tuple[Array, ...]
    """For each of them, a diagonal that AᵀA does not exceed."""
    explicit: Energy
    """The terms that enter through their gradients."""
    dualised: tuple[bool, ...] = eqx.field(static=True)

    def by_term(self, duals: tuple[Array, ...]) -> tuple[Array | None, ...]:
        """The duals of `split`, each in its term's place in the whole energy."""
        found = iter(duals)
        return tuple(next(found) if present else None for present in self.dualised)


def _sorted(
    energy: Energy,
    basis: FourierBasis | CosineBasis | DenseBasis,
    is_exact: Callable[[Term], bool],
    curvature: Array,
    spectra: Iterable[Array],
) -> Problem:
    exact, rest = energy.only(is_exact), energy.without(is_exact)
    split, explicit = rest.only(has_dual), rest.without(has_dual)
    dualised = tuple(has_dual(term) and not is_exact(term) for term in energy.terms)
    return Problem(basis, exact, curvature, split, tuple(spectra), explicit, dualised)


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
    curvature = energy.only(separable).spectrum(jnp.zeros(energy.shape), basis.grid)
    split = energy.without(separable).only(has_dual)
    spectra = (_majorant(term.operator, basis) for term in split.terms)
    return _sorted(energy, basis, separable, curvature, spectra)


def in_cosine_basis(energy: Energy) -> Problem:
    def separable(term: Term) -> bool:
        return term.quadratic and term.uniform and term.operator.reflective

    exact, split = energy.only(separable), energy.without(separable).only(has_dual)
    curvatures = (term.curvature * cosine_spectrum(term.operator) for term in exact.terms)
    curvature = total(curvatures, jnp.zeros(energy.shape))
    spectra = (cosine_spectrum(term.operator) for term in split.terms)
    return _sorted(energy, CosineBasis(), separable, curvature, spectra)


def in_fast_basis(energy: Energy) -> Problem:
    """Cosines cost twice what the FFT does, which pays where a blur reflects at the edges."""
    operators = [term.operator for term in energy.terms]
    mirrors = all(A.reflective or (A.pointwise and A.under_spectrum) for A in operators)
    fourier_fits = all(A.under_spectrum for A in operators)
    if mirrors and not fourier_fits and all(map(has_dual, energy.terms)):
        return in_cosine_basis(energy)
    return in_fourier_basis(energy)


def suits_dense_basis(energy: Energy) -> bool:
    return energy.size <= _LARGEST_DENSE and is_small(energy) and all(map(has_dual, energy.terms))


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

    basis = DenseBasis(placed(vectors), placed(energy.size * vectors.T @ whole), energy.shape)
    spectra = (placed((1 - shares) / weight) for weight in weights)
    return _sorted(energy, basis, is_quadratic, placed(shares), spectra)
