"""Sorts an energy's terms for the splitting method, in a basis that suits them."""

from collections.abc import Callable, Iterable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array

from jaxinv.energy.blocks import parts_by_block
from jaxinv.energy.terms import Energy, Term, total
from jaxinv.linalg.cosines import cosine_spectrum
from jaxinv.linalg.eigenvalues import eigenvalue_bound
from jaxinv.operators import Diagonal, Operator
from jaxinv.operators.explicit import stored_matrix
from jaxinv.operators.linearity import adjoint_applied, applied
from jaxinv.potentials import Square
from jaxinv.preconditioners.bases import (
    Basis,
    BlockBasis,
    CosineBasis,
    DenseBasis,
    PixelBasis,
    floored,
)
from jaxinv.preconditioners.structural import (
    fourier_basis,
    fourier_spectrum,
    is_small,
    weighted_jacobian,
)
from jaxinv.support.pytree import replaced

_LARGEST_DENSE = 1024


class Problem(eqx.Module):
    """An energy's terms, sorted by how the splitting method treats them."""

    basis: Basis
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
    rows: tuple[Array, ...] | None = None
    """For each term of `split`, the factors by which its operator's outputs were scaled."""

    def by_term(self, duals: tuple[Array, ...]) -> tuple[Array | None, ...]:
        """The duals of `split`, each in its term's place in the whole energy."""
        found = iter(duals if self.rows is None else map(jnp.multiply, self.rows, duals))
        return tuple(next(found) if present else None for present in self.dualised)


def _sorted(
    energy: Energy,
    basis: Basis,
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


def _majorant(operator: Operator, basis: Basis) -> Array:
    if isinstance(basis, BlockBasis):
        # By Cauchy and Schwarz, ‖Σ Aᵦ xᵦ‖² over k blocks is at most k Σ ‖Aᵦ xᵦ‖².
        parts = parts_by_block(operator, basis.layout)
        return basis.spectra.join(
            len(parts) * _majorant(parts[name], own) if name in parts else 0.0
            for name, own in zip(basis.layout.names, basis.parts, strict=True)
        )
    spectrum = operator.gram_spectrum(basis.latent_shape)
    if operator.has_fourier_majorant:
        return spectrum
    # Edges leak into frequencies where the spectrum is tiny; a floor costs less than a factor.
    spectrum = floored(spectrum + 2 * spectrum.mean())
    return spectrum * eigenvalue_bound(
        operator.apply_gram, lambda x: basis.point(basis.of_gradient(x) / spectrum), basis.shape
    )


def in_fourier_basis(energy: Energy) -> Problem:
    basis = fourier_basis(energy)

    def separable(term: Term) -> bool:
        if len(term.variables) > 1:
            return False
        alone = energy.with_terms([term]).conditional(term.variables)
        return alone.separates(alone.terms[0], energy.conditional(term.variables).grid)

    curvature = fourier_spectrum(energy.only(separable), jnp.zeros(energy.shape), basis)
    split = energy.without(separable).only(has_dual)
    spectra = (_majorant(term.operator, basis) for term in split.terms)
    return _sorted(energy, basis, separable, curvature, spectra)


def in_cosine_basis(energy: Energy) -> Problem:
    def separable(term: Term) -> bool:
        return term.quadratic and term.uniform and term.operator.dct_diagonal

    exact, split = energy.only(separable), energy.without(separable).only(has_dual)
    curvatures = (
        term.curvature * cosine_spectrum(term.operator.gram_spectrum, energy.shape)
        for term in exact.terms
    )
    curvature = total(curvatures, jnp.zeros(energy.shape))
    spectra = (cosine_spectrum(term.operator.gram_spectrum, energy.shape) for term in split.terms)
    return _sorted(energy, CosineBasis(energy.shape), separable, curvature, spectra)


def in_fast_basis(energy: Energy) -> Problem:
    """Cosines cost twice what the FFT does, which pays where a blur reflects at the edges."""
    operators = [term.operator for term in energy.terms]
    mirrors = all(A.dct_diagonal or (A.pointwise and A.has_fourier_majorant) for A in operators)
    fourier_fits = all(A.has_fourier_majorant for A in operators)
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

    basis = DenseBasis(energy.shape, placed(vectors), placed(energy.size * vectors.T @ whole))
    spectra = (placed((1 - shares) / weight) for weight in weights)
    return _sorted(energy, basis, is_quadratic, placed(shares), spectra)


@jax.jit
def _largest_gain(operator: Operator) -> Array:
    return eigenvalue_bound(operator.apply_gram, lambda x: x, operator.input_shape, steps=40)


_stiffness = jax.jit(Energy.gauss_newton_product)


def _equilibrated(term: Term, widths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Factors R that make the outputs about 1 wide, and a diagonal that AᵀR²A does not exceed.

    By Cauchy and Schwarz, |A|ᵀR²|A| widths / widths is such a diagonal.
    """
    A = term.operator
    if (matrix := stored_matrix(A)) is not None:
        matrix = abs(matrix)
        spans = (matrix @ widths.ravel()).reshape(A.output_shape)
    elif A.nonnegative:
        spans = np.abs(applied(A, widths)) + 1e-6 * widths.max()  # above an FFT's rounding
    else:
        gain = float(_largest_gain(A))
        return np.asarray(1 / (gain**0.5 * widths.max())), np.asarray(widths.max() ** -2)
    widest = spans.max(0, keepdims=True) if term.potential.grouped else spans
    rows = 1 / np.where(widest > 0, widest, np.median(widths))
    pulled = rows**2 * spans
    if matrix is None:
        return rows, (np.abs(adjoint_applied(A, pulled)) + 1e-6 * pulled.max()) / widths
    return rows, (matrix.T @ pulled.ravel()).reshape(widths.shape) / widths


def in_pixel_basis(energy: Energy, widths: np.ndarray) -> Problem:
    """A step for each element and each output, as in Pock and Chambolle's diagonal method."""

    def separable(term: Term) -> bool:
        return term.quadratic and term.operator.pointwise

    def placed(array: np.ndarray) -> Array:
        return jnp.asarray(array.astype(widths.dtype))

    curvature = _stiffness(energy.only(separable), np.ones_like(widths))
    problem = _sorted(energy, PixelBasis(energy.shape), separable, curvature, ())
    terms, factors, spectra = [], [], []
    for term in problem.split.terms:
        rows, spectrum = _equilibrated(term, widths)
        rows = np.broadcast_to(rows, term.operator.output_shape)
        scaling = replaced(Diagonal(rows), weights=placed(rows), signed=False)
        offset = None if term.offset is None else np.asarray(term.offset) * rows
        terms.append(
            term.replace(
                operator=scaling @ term.operator,
                scale=placed(
                    np.asarray(term.scale) / (rows[0] if term.potential.grouped else rows)
                ),
                offset=None if offset is None else jnp.asarray(offset, term.offset.dtype),  # type: ignore[union-attr]
            )
        )
        factors.append(scaling.weights)
        spectra.append(placed(spectrum))
    split = energy.with_terms(terms)
    return replaced(problem, split=split, spectra=tuple(spectra), rows=tuple(factors))
