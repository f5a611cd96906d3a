"""A proven bound on the distance to the minimum, from a feasible point of the dual problem.

For duals pₖ with Σ Aₖᵀ pₖ = 0, U(x) − min U is at most Σ fₖ(Aₖx) + fₖ*(pₖ) − ⟨pₖ, Aₖx⟩.
The solver's duals nearly sum to zero; they are corrected until they do, to rounding in float64,
and then shrunk into the domains of the conjugates.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.terms import Energy, Term, is_bound, total
from jaxinv.preconditioners.bases import floored
from jaxinv.preconditioners.structural import fourier_basis, fourier_spectrum
from jaxinv.support.precision import in_float64

_ROUNDS = 8
_ROUNDING = 1e-9
_SHRINKS = np.concatenate([[0], 2.0 ** -np.arange(24, -0.5, -0.5)])

Duals = tuple[Array, ...]


def _excess(term: Term, output: Array, dual: Array) -> Array:
    weight = 1 if term.weight is None else jnp.where(term.weight > 0, term.weight, 1)
    z, p = term.argument(output), dual / (weight * term.scale)
    product = (p.conj() * z).real
    product = product.sum(0) if term.potential.grouped else product
    return term.weighted(term.potential.value(z) + term.potential.conjugate(p) - product).sum()


def _pull(energy: Energy, duals: Duals) -> Array:
    return total(t.operator.adjoint(p) for t, p in zip(energy.terms, duals, strict=True))


def _balanced(energy: Energy, duals: Duals) -> tuple[Duals, Array]:
    """The nearest duals that sum to zero, those of the bounds kept, and whether they do."""
    free, basis = energy.without(is_bound), fourier_basis(energy)
    spectrum = floored(fourier_spectrum(free, jnp.zeros(energy.shape), basis))
    size = total(
        jnp.linalg.norm(t.operator.adjoint(p)) for t, p in zip(energy.terms, duals, strict=True)
    )
    direction, _ = jax.scipy.sparse.linalg.cg(
        free.gauss_newton_product,
        _pull(energy, duals),
        tol=0,
        atol=_ROUNDING * size / 10,
        maxiter=3000,
        M=lambda r: basis.point(basis.of_gradient(r) / spectrum),
    )
    duals = tuple(
        p if is_bound(t) else p - t.curvature * t.operator(direction)
        for t, p in zip(energy.terms, duals, strict=True)
    )
    return duals, jnp.linalg.norm(_pull(energy, duals)) <= _ROUNDING * size


def _bound(energy: Energy, outputs: Duals, duals: Duals) -> Array:
    def shrunk(share: Array) -> Array:
        parts = zip(energy.terms, outputs, duals, strict=True)
        return total(_excess(term, output, (1 - share) * dual) for term, output, dual in parts)

    return jnp.nanmin(jax.lax.map(shrunk, jnp.asarray(_SHRINKS)))


def _admissible(term: Term, output: Array, dual: Array) -> Array:
    """A dual that the term really has, near the given one."""
    if is_bound(term) or term.potential.smooth:
        return dual
    step = 1 / term.curvature.mean()
    return -term.prox_move(output + step * dual, step) / step


@jax.jit
def _gap(energy: Energy, x: Array, found: tuple[Array | None, ...]) -> Array:
    outputs = tuple(term.operator(x) for term in energy.terms)
    duals = tuple(
        term.smoothed_gradient(output) if dual is None else dual
        for term, output, dual in zip(energy.terms, outputs, found, strict=True)
    )
    # A dual of a bound that x does not touch can only be rounding.
    duals = tuple(
        jnp.where(jnp.isfinite(t.potential.conjugate(p)), p, 0) if is_bound(t) else p
        for t, p in zip(energy.terms, duals, strict=True)
    )

    def improve(duals: Duals, _: None) -> tuple[Duals, Array]:
        duals, balanced = _balanced(energy, duals)
        bound = jnp.where(balanced, _bound(energy, outputs, duals), jnp.inf)
        return tuple(map(_admissible, energy.terms, outputs, duals)), bound

    gap = jnp.nanmin(jax.lax.scan(improve, duals, length=_ROUNDS)[1])
    for k, term in enumerate(energy.terms):
        if (
            is_bound(term) and energy.layout.single
        ):  # a finite box can take up the whole imbalance by itself
            absorbed = (*duals[:k], duals[k] - _pull(energy, duals), *duals[k + 1 :])
            gap = jnp.fmin(gap, _bound(energy, outputs, absorbed))
    return gap


def duality_gap(energy: Energy, x: Array, found: tuple[Array | None, ...] | None) -> float | None:
    """An upper bound on U(x) − min U, or None if the model gives none."""
    if not all(term.convex and term.potential.provides("conjugate") for term in energy.terms):
        return None
    with jax.enable_x64(True):
        arguments = in_float64((energy, x, found or (None,) * len(energy.terms)))
        gap = float(_gap(*arguments))
    return max(gap, 0.0) if math.isfinite(gap) else None
