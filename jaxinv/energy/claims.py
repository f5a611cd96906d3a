"""Tests what operators and potentials say of themselves, since solvers rely on it."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.expressions.algebra import is_symbolic
from jaxinv.linalg.cosines import cosine_spectrum, from_cosines, to_cosines
from jaxinv.linalg.eigenvalues import eigenvalue_bound
from jaxinv.linalg.fourier import fast_grid, from_fourier, to_fourier
from jaxinv.operators import Operator
from jaxinv.operators.explicit import as_dense, host_matrix
from jaxinv.operators.general import is_foreign, parts_of
from jaxinv.operators.linearity import acts_linearly, adjoint_applied, agree, applied, probe
from jaxinv.potentials import Potential, squared_modulus
from jaxinv.support.checks import Shape, has_tracers

if TYPE_CHECKING:
    from jaxinv.energy.terms import Energy

_TOLERANCE = 1e-3
"""Loose enough for a long chain of float32 arithmetic in a user's operator."""
_ROUNDING = 1e-5
"""What an FFT leaves in place of a zero, over the largest entry."""
_LARGEST_MATRIX = 2**20
"""Up to this many entries, a matrix is examined whole within a second."""
_MOST_COLOURS = 8
"""All those of a usual stencil, and a sample of a dense graph's."""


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
            lambda part: from_cosines(cosine_spectrum(A.gram_spectrum, shape) * to_cosines(part))
        )
    return found


@jax.jit
def _excess_over_spectrum(A: Operator) -> Array:
    shape, grid = A.input_shape, fast_grid(A.input_shape)
    spectrum = A.gram_spectrum(grid)
    top = spectrum.max()

    def excess(x: Array) -> Array:
        bound = from_fourier(spectrum * to_fourier(x, grid), grid, shape)
        return (A.apply_gram(x).real - bound) / top

    return eigenvalue_bound(excess, lambda x: x, shape, steps=40)


def _is_small(A: Operator) -> bool:
    return math.prod(A.input_shape) * math.prod(A.output_shape) <= _LARGEST_MATRIX


def _column_sums(A: Operator) -> np.ndarray:
    """As rows: a small operator's every column, or else sums of a few columns, and of many.

    Sparse sums keep a negative entry from hiding among positive ones.
    """
    size, rng = math.prod(A.input_shape), np.random.default_rng(0)
    if _is_small(A) and size**2 <= _LARGEST_MATRIX:
        marks: np.ndarray = np.eye(size, dtype=bool)
    else:
        marks = np.stack([rng.permutation(size) < count for count in np.geomspace(1, size, 16)])
    inputs = (mark.reshape(A.input_shape).astype(np.float32) for mark in marks)
    return np.stack([np.ravel(np.asarray(applied(A, x))) for x in inputs])


def _false_entry_claims(A: Operator) -> Iterator[str]:
    bound = A.absolute()
    if not (A.nonnegative or A.pointwise or bound is not None):
        return
    columns = _column_sums(A)
    slack = _ROUNDING * np.abs(columns).max()
    if A.nonnegative and (np.iscomplexobj(columns) or columns.min() < -slack):
        yield "nonnegative"
    if A.pointwise and len(columns) == math.prod(A.input_shape):
        entries = np.abs(columns) > slack
        if _is_small(A) and max(entries.sum(0).max(), entries.sum(1).max()) > 1:
            yield "pointwise"
    if bound is not None and bound is not A:
        fits = (bound.input_shape, bound.output_shape) == (A.input_shape, A.output_shape)
        if not fits or np.any(np.abs(columns) > _column_sums(bound).real + slack):
            yield "absolute"


def _commutes_with_shifts(A: Operator, x: np.ndarray, tolerance: float) -> bool:
    output = np.asarray(applied(A, x))
    return A.input_shape == A.output_shape and all(
        agree(applied(A, np.roll(x, 1, axis)), np.roll(output, 1, axis), tolerance)
        for axis in range(x.ndim)
    )


def _span_holds(A: Operator, rng: np.random.Generator) -> bool:
    """AᵀA must take a slab across each axis no further than the span."""

    def holds(axis: int, span: int) -> bool:
        n, x = A.input_shape[axis], probe(rng, A.input_shape, A.complex_input)
        distances = np.abs((np.arange(n) - rng.integers(n) + n // 2) % n - n // 2)
        x = np.moveaxis(np.moveaxis(x, axis, -1) * (distances == 0), -1, axis)
        reached = np.moveaxis(np.abs(adjoint_applied(A, applied(A, x))), axis, 0)
        return bool(reached[distances > span].max(initial=0) <= _ROUNDING * reached.max())

    return all(holds(axis, span) for axis, span in enumerate(A.span or ()))


def _bent(squares: Any) -> Any:
    """A potential that is no sum over a group's parts, so that wrong groups show."""
    return squares**0.75


@jax.jit(static_argnums=4)
def _tapped_change(
    A: Operator, x: Array, move: Array, weights: Array, grouped: bool
) -> tuple[Array, bool] | None:
    """A potential's change if no two moving elements share a tap, and whether it is weighted."""
    if (taps := A.stencil(x, grouped)) is None:
        return None
    change = jnp.zeros(())
    for tap in taps:
        pairs = list(zip(tap.values, tap.slopes, strict=True))
        before, after = (sum(squared_modulus(v + t * s) for v, s in pairs) for t in (0, move))
        weight = 1 if any(t.pick is None for t in taps) else tap.pick(weights)  # type: ignore[misc]
        weight = weight[0] if grouped and jnp.ndim(weight) else weight  # type: ignore[index]
        change += jnp.sum(jnp.where(move != 0, weight * (_bent(after) - _bent(before)), 0))
    return change, all(tap.pick is not None for tap in taps)


def _stencil_holds(A: Operator, x: np.ndarray, grouped: bool, rng: np.random.Generator) -> bool:
    def potentials(x: np.ndarray) -> np.ndarray:
        squares = np.abs(np.asarray(applied(A, x), complex)) ** 2
        return _bent(squares.sum(0) if grouped else squares)

    weights = np.abs(probe(rng, A.output_shape[grouped:]))
    per_output = np.broadcast_to(weights, A.output_shape)
    if jax.eval_shape(lambda: _tapped_change(A, x, x, per_output, grouped)) is None:
        return True
    colours = A.colours(grouped)
    for colour in rng.permutation(np.unique(colours))[:_MOST_COLOURS]:
        move = probe(rng, A.input_shape) * (colours == colour)
        claimed, weighted = _tapped_change(A, x, move, per_output, grouped)
        factors, before, after = weights if weighted else 1, potentials(x), potentials(x + move)
        rounding = _ROUNDING * np.sum(factors * (after + before), where=after != before)
        if not abs(claimed - np.sum(factors * (after - before))) <= rounding:
            return False
    return True


def _rank_holds(A: Operator) -> bool:
    gains = np.linalg.svd(as_dense(host_matrix(A)), compute_uv=False)
    # Between these two, a singular value may be real, or rounding.
    return np.sum(gains > 1e-4 * gains[0]) <= A.rank <= np.sum(gains > 1e-12 * gains[0])


def false_claims(A: Operator, tolerance: float = _TOLERANCE) -> Iterator[str]:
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
        if not abs(mismatch.real) <= 10 * tolerance * np.linalg.norm(values):
            yield "apply_adjoint"
    gram = adjoint_applied(A, output)
    square = x.size == output.size and A.complex_input == A.complex_output
    if A.orthonormal and not (square and agree(gram, x, tolerance)):
        yield "orthonormal"
    if A.is_diagonal:
        weights = np.asarray(applied(A, np.ones_like(x))).real
        if weights.shape != x.shape or not agree(weights * x, output, tolerance):
            yield "is_diagonal"
    if A.shift_invariant and not _commutes_with_shifts(A, x, tolerance):
        yield "shift_invariant"
    if np.isfinite(gram).all():
        grams = _grams(A, x).items()
        yield from (name for name, claimed in grams if not agree(claimed, gram, tolerance))
    if A.has_fourier_majorant and not A.circulant and _excess_over_spectrum(A) > tolerance:
        yield "has_fourier_majorant"
    if A.span is not None and not _span_holds(A, rng):
        yield "span"
    yield from _false_entry_claims(A)
    if not A.complex_input and not all(_stencil_holds(A, x, g, rng) for g in (False, True)):
        yield "stencil"
    has_matrix = _is_small(A) and (A.complex_output or not A.complex_input)
    if has_matrix and A.rank is not None and not _rank_holds(A):
        yield "rank"


@jax.jit
def _potential_defects(potential: Potential, a: Array, b: Array) -> dict[str, Array]:
    """For each claim, whether it fails at these arguments."""
    defects = {}
    at_a, at_b = potential.value(a), potential.value(b)
    rounding = 1e-4 * (1 + jnp.abs(at_a) + jnp.abs(at_b))
    if potential.convex:
        defects["convex"] = potential.value((a + b) / 2) > (at_a + at_b) / 2 + rounding
    if potential.quadratic:
        defects["quadratic"] = jnp.abs(at_a - squared_modulus(a) / 2) > rounding
    if not potential.grouped:
        defects["change"] = jnp.abs(potential.change(a, b - a) - (at_b - at_a)) > 10 * rounding
    return {name: failed.any() for name, failed in defects.items()}


def false_potential_claims(potential: Potential, shape: Shape) -> Iterator[str]:
    """The names of the attributes that the potential gets wrong, on arguments of this shape."""
    rng = np.random.default_rng(0)
    for size in (0.3, 1, 3, 10, 100):
        for _ in range(max(64 // math.prod(shape), 1)):
            a, b = size * probe(rng, shape), size * probe(rng, shape)
            defects = _potential_defects(potential, a, b)
            yield from (name for name, bad in defects.items() if not has_tracers(bad) and bad)


def refutation(owner: Any, failures: Iterator[str]) -> str | None:
    """Words for the first false claim, if there is one."""
    if (name := next(failures, None)) is None:
        return None
    cure = "Correct it, or leave it to its default."
    if name == "linear":
        cure = "Override `linear` as False, or wrap the map in operators.Function."
    return (
        f"{type(owner).__name__} is not what its `{name}` says, as a probe with random "
        f"numbers shows, and solvers would give wrong answers. {cure}"
    )


def require_true_claims(energy: "Energy") -> None:
    """Probe the user's own classes, but for those that wait for the values of unknowns."""
    for term in energy.terms:
        operator, potential = term.operator, term.potential
        claims: list[tuple[Any, Iterator[str]]] = [(A, false_claims(A)) for A in parts_of(operator)]
        claims.append((potential, false_potential_claims(potential, operator.output_shape)))
        for owner, failures in claims:
            probed = is_foreign(owner) and not is_symbolic(owner)
            if probed and (words := refutation(owner, failures)):
                raise ValueError(words)
