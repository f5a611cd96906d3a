"""Tests what a user's own operators and potentials say of themselves, since solvers rely on it."""

import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.terms import Energy, Term, total
from jaxinv.linalg.cosines import cosine_spectrum, from_cosines, to_cosines
from jaxinv.linalg.eigenvalues import eigenvalue_bound
from jaxinv.linalg.fourier import fast_grid, from_fourier, to_fourier
from jaxinv.operators import Operator
from jaxinv.operators.explicit import as_dense, host_matrix
from jaxinv.operators.general import is_foreign, parts_of
from jaxinv.operators.linearity import acts_linearly, adjoint_applied, agree, applied, probe
from jaxinv.potentials import squared_modulus
from jaxinv.support.checks import has_tracers

_TOLERANCE = 1e-3
_LARGEST_RANK_CHECK = 2**20


@jax.jit
def _grams(A: Operator, x: Array) -> dict[str, Array]:
    """AᵀAx, as each claim would have it."""
    shape, found = A.input_shape, {"apply_gram": A.apply_gram(x)}

    def on_parts(function: Any) -> Array:
        return function(x.real) + 1j * function(x.imag) if A.complex_input else function(x)

    if A.pointwise:
        found["pointwise"] = A.adjoint(A(jnp.ones_like(x))) * x
    if A.circulant:
        spectrum = A.gram_spectrum(shape)
        found["circulant"] = on_parts(
            lambda part: from_fourier(spectrum * to_fourier(part, shape), shape, shape)
        )
    if A.dct_diagonal:
        found["dct_diagonal"] = on_parts(
            lambda part: from_cosines(
                cosine_spectrum(A.gram_spectrum, A.input_shape) * to_cosines(part)
            )
        )
    return found


@jax.jit
def _excess_over_spectrum(A: Operator) -> Array:
    shape, grid = A.input_shape, fast_grid(A.input_shape)
    spectrum = A.gram_spectrum(grid)
    top = spectrum.max()

    def excess(x: Array) -> Array:
        return (
            A.apply_gram(x).real - from_fourier(spectrum * to_fourier(x, grid), grid, shape)
        ) / top

    return eigenvalue_bound(excess, lambda x: x, shape, steps=40)


def _is_nonnegative(A: Operator, rng: np.random.Generator) -> bool:
    """Sparse probes keep a negative entry from hiding among positive ones."""
    size = math.prod(A.input_shape)
    for count in np.geomspace(1, size, 16):
        x = (rng.permutation(size) < count).reshape(A.input_shape).astype(np.float32)
        output = np.asarray(applied(A, x))
        if np.iscomplexobj(output) or output.min() < -1e-5 * np.abs(output).max():
            return False
    return True


@jax.jit(static_argnums=3)
def _linked_change(A: Operator, x: Array, move: Array, grouped: bool) -> Array | None:
    """The change of ‖Ax‖², if no two of the elements that move share a link."""
    links = A.stencil(x, grouped)
    pairs = [pair for link in links or () for pair in zip(link.values, link.slopes, strict=True)]
    changes = (squared_modulus(v + move * s) - squared_modulus(v) for v, s in pairs)
    return None if links is None else jnp.sum(total(changes))


def _links_hold(A: Operator, x: np.ndarray, rng: np.random.Generator) -> bool:
    for grouped in (False, True):
        colours = A.colours(grouped)
        move = probe(rng, A.input_shape) * (colours == rng.choice(colours.ravel()))
        if (claimed := _linked_change(A, x, move, grouped)) is not None:
            before, after = (np.abs(np.asarray(applied(A, z), complex)) ** 2 for z in (x, x + move))
            if abs(claimed - (after - before).sum()) > 1e-4 * np.abs(after - before).sum():
                return False
    return True


def false_claims(A: Operator) -> Iterator[str]:
    """The names of the attributes that the operator gets wrong, the most basic first."""
    rng = np.random.default_rng(0)
    x = probe(rng, A.input_shape, A.complex_input)
    output = applied(A, x)
    if has_tracers(output):
        return
    if output.shape != A.output_shape:
        yield "output_shape"
    if jnp.iscomplexobj(output) != A.complex_output:
        yield "complex_output"
    if not A.linear:
        return
    if not acts_linearly(A):
        yield "linear"
    values = np.asarray(output, complex)
    for _ in range(4):
        y = probe(rng, A.output_shape, A.complex_output)
        mismatch = np.vdot(values, y) - np.vdot(x.astype(complex), adjoint_applied(A, y))
        if not abs(mismatch.real) <= 10 * _TOLERANCE * np.linalg.norm(values):
            yield "apply_adjoint"
    gram = adjoint_applied(A, output)
    if np.isfinite(gram).all():
        grams = _grams(A, x).items()
        yield from (name for name, claimed in grams if not agree(claimed, gram, _TOLERANCE))
    if A.has_fourier_majorant and not A.circulant and _excess_over_spectrum(A) > _TOLERANCE:
        yield "has_fourier_majorant"
    if A.nonnegative and not _is_nonnegative(A, rng):
        yield "nonnegative"
    if not A.complex_input and not _links_hold(A, x, rng):
        yield "stencil"
    small = x.size * output.size <= _LARGEST_RANK_CHECK and not A.complex_input
    if small and A.rank is not None:
        gains = np.linalg.svd(as_dense(host_matrix(A)), compute_uv=False)
        if not np.sum(gains > 1e-4 * gains[0]) <= A.rank <= np.sum(gains > 1e-12 * gains[0]):
            yield "rank"


@jax.jit
def _potential_defects(term: Term, a: Array, b: Array) -> dict[str, Array]:
    """For each claim, whether it fails at these arguments."""
    potential, defects = term.potential, {}
    at_a, at_b = potential.value(a), potential.value(b)
    rounding = 1e-4 * (1 + jnp.abs(at_a) + jnp.abs(at_b))
    if potential.convex:
        defects["convex"] = potential.value((a + b) / 2) > (at_a + at_b) / 2 + rounding
    if potential.quadratic:
        defects["quadratic"] = jnp.abs(at_a - squared_modulus(a) / 2) > rounding
    if not potential.grouped:
        defects["change"] = jnp.abs(potential.change(a, b - a) - (at_b - at_a)) > 10 * rounding
    return {name: failed.any() for name, failed in defects.items()}


def _false_potential_claims(term: Term) -> Iterator[str]:
    rng, shape = np.random.default_rng(0), term.operator.output_shape
    plain = Term(term.potential, term.operator)
    for size in (0.3, 1, 3, 10, 100):
        for _ in range(max(64 // math.prod(shape), 1)):
            defects = _potential_defects(plain, size * probe(rng, shape), size * probe(rng, shape))
            yield from (name for name, bad in defects.items() if not has_tracers(bad) and bad)


def require_true_claims(energy: Energy) -> None:
    for term in energy.terms:
        claims = [(A, false_claims(A)) for A in parts_of(term.operator) if is_foreign(A)]
        if is_foreign(term.potential):
            claims.append((term.potential, _false_potential_claims(term)))  # type: ignore[arg-type]
        for owner, failures in claims:
            if (name := next(failures, None)) is None:
                continue
            cure = "Correct it, or leave it to its default."
            if name == "linear":
                cure = "Override `linear` as False, or wrap the map in operators.Function."
            raise ValueError(
                f"{type(owner).__name__} is not what its `{name}` says, as a probe with random "
                f"numbers shows, and solvers would give wrong answers. {cure}"
            )
