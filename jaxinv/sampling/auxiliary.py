"""The auxiliary variable v ~ N(x, (C − Q)⁻¹) of a quadratic term, for a diagonal C > Q.

Given v, the term no longer couples the elements (the exact data augmentation of Marnissi et al.).
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.covariances.roots import chebyshev_series
from jaxinv.energy.blocks import BlockRow
from jaxinv.energy.terms import Term
from jaxinv.linalg.eigenvalues import eigenvalue_bound
from jaxinv.operators import Operator
from jaxinv.support.hashing import hashed_normal

HEADROOM = 1.2
"""C over Q. Nearer 1, the step is longer, but v is slow to forget its stiffest directions."""


def has_cheap_bound(term: Term) -> bool:
    """Whether `diagonal_bound` can follow a changing operator, whatever its signs."""

    def is_bounded(A: Operator) -> bool:
        if isinstance(A, BlockRow):
            return all(map(is_bounded, A.parts.values()))
        return A.pointwise or A.has_fourier_majorant or A.absolute() is not None

    return is_bounded(term.operator)


def diagonal_bound(term: Term, changing: bool = False) -> Array:
    """A diagonal that the Hessian of a quadratic term does not exceed."""
    A, shape = term.operator, term.operator.input_shape
    if isinstance(A, BlockRow):
        # By Cauchy and Schwarz, ‖Σ Aᵦ xᵦ‖² over k blocks is at most k Σ ‖Aᵦ xᵦ‖².
        bounds = A.by_block(lambda part: diagonal_bound(term.replace(operator=part), changing))
        return len(A.parts) * bounds
    if A.nonnegative or A.pointwise:
        return jnp.maximum(term.gauss_newton_product(jnp.ones(shape)), 0)
    if changing and not (A.circulant and term.uniform) and (absolute := A.absolute()) is not None:
        return jnp.maximum(term.replace(operator=absolute).gauss_newton_product(jnp.ones(shape)), 0)
    if A.has_fourier_majorant:
        grid = shape if A.circulant else tuple(2 * n for n in shape)
        return term.curvature.max() * A.gram_spectrum(grid).max()
    return eigenvalue_bound(term.gauss_newton_product, lambda x: x, shape, steps=40)


def rounding_floor(term: Term, bound: Array) -> Array | float:
    """What covers an FFT's rounding in a `diagonal_bound`."""
    return 0.0 if term.operator.pointwise else 1e-6 * jnp.max(bound)


def refreshed(seeds: Array, term: Term, bound: Array, standard: Array) -> Array:
    """v − x after a Gibbs step from √C (v − x), which needs no square root of C − Q."""
    sd = jax.lax.rsqrt(bound)
    output = term.operator(sd * standard)
    noisy = term.curvature * output + jnp.sqrt(term.curvature) * hashed_normal(seeds[0], output)
    return sd * (sd * term.operator.adjoint(noisy) + hashed_normal(seeds[1], standard))


def drawn(seeds: Array, term: Term, bound: Array) -> Array:
    """An independent v − x, by a series for (1 − s)^(−1/2) that is exact to rounding."""
    sd = jax.lax.rsqrt(bound)
    radius = 1 / HEADROOM / 2
    ratio = 1 / radius - 1  # of the singularity's distance, to the radius of the spectrum
    degree = int(-np.log(4 * np.finfo(bound.dtype).eps) / np.arccosh(ratio)) - 2
    series = np.polynomial.chebyshev.chebinterpolate(  # type: ignore[type-var]
        lambda s: (1 - radius * (1 + s)) ** -0.5, degree
    )

    def mapped(w: Array) -> Array:
        return sd * term.gauss_newton_product(sd * w) * (1 / radius) - w

    return sd * chebyshev_series(mapped, jnp.asarray(series), hashed_normal(seeds, bound))
