"""The preconditioner that a model's operators and typical curvatures suggest."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array

from jaxinv.energy.terms import Energy, Term, total
from jaxinv.energy.widths import Precisions, is_even, precisions, uneven_scales, wall_precision
from jaxinv.linalg.fourier import to_fourier
from jaxinv.operators.algebra import has_structure
from jaxinv.preconditioners.bases import (
    Basis,
    BlockBasis,
    CosineBasis,
    FourierBasis,
    floored,
    joined_spectrum,
)
from jaxinv.preconditioners.low_rank import has_exact_root, informed_at, low_rank
from jaxinv.preconditioners.preconditioner import Preconditioner, block_diagonal, from_factor
from jaxinv.preconditioners.refitting import matrix_power
from jaxinv.support.precision import working_dtype

_ALWAYS_DENSE = 128
_DENSE_WITHOUT_STRUCTURE = 2500
_LARGEST_JACOBIAN = 10**8

blocks_at = jax.jit(Energy.blocks)


def fourier_basis(energy: Energy) -> Basis:
    blocks = (energy.conditional([name]) for name in energy.layout.names)
    return BlockBasis.of((FourierBasis(b.shape, b.grid) for b in blocks), energy.layout)


def fourier_spectrum(energy: Energy, x: Array, basis: Basis) -> Array:
    """`Energy.spectrum` of each block, in a `fourier_basis`."""
    parts = basis.parts if isinstance(basis, BlockBasis) else [basis]
    pairs = zip(energy.blocks(x), parts, strict=True)
    return joined_spectrum(basis, (b.spectrum(own, part.latent_shape) for (b, own), part in pairs))


def confining_curvature(energy: Energy, constraint: Term, x: Array) -> Array:
    """The curvature, in a constraint's output, that is as firm as the model typically is."""
    name = constraint.variables[0]
    block, own = energy.conditional([name], x), energy.layout.split(x)[name]
    typical = jnp.exp(jnp.log(floored(block.spectrum(own, block.grid))).mean())
    if constraint.box:
        return typical
    (term,) = energy.with_terms([constraint]).conditional([name], x).terms
    return typical / term.gram_spectrum(own, block.grid).mean()


@jax.jit
def fourier_gain(energy: Energy, x: Array) -> Array:
    return jax.lax.rsqrt(floored(energy.spectrum(x, energy.grid)))


@jax.jit
def _usual_over_least(gain: Array) -> Array:
    return jnp.sqrt(jnp.mean(gain**2)) / gain.min()


def conditioning(block: Energy) -> float:
    """An element's typical sd, over that of the stiffest wave."""
    return float(_usual_over_least(fourier_gain(block, np.zeros(block.shape, working_dtype()))))


@jax.jit
def _scaled_gain(energy: Energy, x: Array, found: Precisions, scales: Array) -> Array:
    """`fourier_gain` for x / scales, in which each term counts by its share of the diagonal."""

    def spectrum(term: Term, diagonal: Array) -> Array:
        own = term.gram_spectrum(x, energy.grid)
        return jnp.nan_to_num(own / own.mean()) * jnp.mean(scales**2 * diagonal)

    rest = jnp.maximum(found.whole - total(found.by_term), 0)
    flat = jnp.mean(scales**2 * rest) + jnp.zeros_like(to_fourier(x, energy.grid).real)
    return jax.lax.rsqrt(floored(total(map(spectrum, energy.terms, found.by_term), flat)))


@jax.jit
def whole_hessian(term: Term, x: Array) -> Array:
    return jax.jacrev(term.gradient)(x).reshape(x.size, x.size)


@jax.jit
def weighted_jacobian(term: Term, x: Array) -> Array:
    """Rows J with JᵀJ the term's typical Hessian; for a black box, the Hessian itself."""
    if term.potential.black_box:
        return whole_hessian(term, x)
    wide = math.prod(term.operator.output_shape) <= x.size and not term.operator.linear
    push = term.operator if wide else term.operator.derivative(x)

    def output(x: Array) -> Array:
        weighted = jnp.sqrt(term.curvature) * push(x)
        return jnp.stack([weighted.real, weighted.imag]) if jnp.iscomplexobj(weighted) else weighted

    if wide:
        return jax.jacrev(output)(x).reshape(-1, x.size)
    return jax.vmap(output)(jnp.eye(x.size).reshape(-1, *x.shape)).reshape(x.size, -1).T


def _dense(energy: Energy, x: Array, walls: bool) -> Preconditioner:
    hessian = np.zeros((energy.size, energy.size))
    if walls and energy.bounded:
        hessian += np.diag(np.ravel(wall_precision(energy, x)))
    for term in energy.terms:
        rows = np.nan_to_num(np.asarray(weighted_jacobian(term, x), np.float64), posinf=0, neginf=0)
        if not term.potential.black_box:
            hessian += rows.T @ rows
        elif rows.any():
            hessian += matrix_power((rows + rows.T) / 2, 1)
    diagonal = np.diag(hessian)
    unseen = np.median(diagonal[diagonal > 0]) if diagonal.any() else 1
    hessian += np.diag(np.where(diagonal > 0, 1e-9 * diagonal, unseen))
    factor = scipy.linalg.solve_triangular(scipy.linalg.cholesky(hessian), np.eye(energy.size))
    return from_factor(factor, energy.shape)


def is_small(energy: Energy) -> bool:
    """Whether dense linear algebra is the better tool for this model."""
    outputs = max(math.prod(term.operator.output_shape) for term in energy.terms)
    blocks = (energy.conditional([name]) for name in energy.layout.names)
    largest = max(blocks, key=lambda block: block.size)
    structured = all(has_structure(term.operator) for term in largest.terms)
    limit = _ALWAYS_DENSE if structured else _DENSE_WITHOUT_STRUCTURE
    return energy.size <= limit and outputs * energy.size <= _LARGEST_JACOBIAN


def _fourier(energy: Energy, x: Array, walls: bool) -> Preconditioner:
    basis = FourierBasis(energy.shape, energy.grid)
    # A black box's curvature at one point is no guide to its widths.
    if not energy.black_box and (not is_even(energy) or (walls and energy.bounded)):
        found = precisions(energy, x)
        if walls and energy.bounded:
            found = found._replace(whole=np.add(found.whole, wall_precision(energy, x)))
        if (scales := uneven_scales(found.whole)) is not None:
            gain = _scaled_gain(energy, x, found, scales)
            return Preconditioner(basis, gain, jnp.asarray(scales))
    return Preconditioner(basis, fourier_gain(energy, x))


def structural(energy: Energy, x: Array, *, walls: bool = False) -> Preconditioner:
    """Near x. With `walls`, it is for a sampler, whose draws a bound may squeeze."""
    if informed := informed_at(energy, x):
        return low_rank(energy, informed)
    return for_many_data(energy, x, walls=walls)


@jax.jit
def _cosines(energy: Energy) -> Preconditioner:
    return Preconditioner(CosineBasis(energy.shape), jax.lax.rsqrt(energy.cosine_spectrum()))


def for_many_data(energy: Energy, x: Array, *, walls: bool = False) -> Preconditioner:
    """`structural`, where the data are known to inform many directions."""
    # To Fourier's waves, a smooth field's opposite borders would make a very stiff jump.
    plain = energy.layout.single and energy.linear and not is_small(energy)
    if plain and has_exact_root(energy):
        return _cosines(energy)
    return dense_or_fourier(energy, x, walls=walls)


def dense_or_fourier(energy: Energy, x: Array, *, walls: bool = False) -> Preconditioner:
    if is_small(energy):
        return _dense(energy, x, walls)
    if energy.layout.single:
        return _fourier(energy, x, walls)
    blocks = [dense_or_fourier(*block, walls=walls) for block in blocks_at(energy, x)]
    return block_diagonal(blocks, energy.layout)


def with_scales(found: Preconditioner, wanted: bool, energy: Energy, x: Array) -> Preconditioner:
    """With or without a scale for each element, whatever the values of the model."""
    if not isinstance(found.basis, FourierBasis) or wanted == (found.scales is not None):
        return found
    scales = jnp.asarray(np.ones(energy.shape, x.dtype)) if wanted else None
    return Preconditioner(found.basis, fourier_gain(energy, x), scales)
