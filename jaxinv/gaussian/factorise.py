"""Recognises a Gaussian energy, and picks the form in which it can be solved outright."""

import functools
import math

import jax
import numpy as np
import scipy.sparse
from jax import Array

from jaxinv.covariances.ordering import far_apart
from jaxinv.energy.evaluation import gradient
from jaxinv.energy.propriety import counted, counted_outputs
from jaxinv.energy.terms import Energy, Term
from jaxinv.expressions.algebra import is_symbolic
from jaxinv.gaussian.forms import (
    Blocks,
    Conditioned,
    Dense,
    Form,
    Independent,
    RandomWalk,
    Stationary,
    Triangular,
)
from jaxinv.operators import Differences
from jaxinv.operators.explicit import HostMatrix, as_dense, host_matrix
from jaxinv.preconditioners.prior_roots import triangular_root

_LARGEST_DENSE = 2500
_MOST_DENSE_ELEMENTS = 2**25
_MOST_DATA = 2000
_REFINEMENTS = 3
_PROBES_APART = 16
"""In a level's steps. It leaves about 10⁻⁶ of a Matérn field's variance in doubt."""
_MOST_CANCELLATION = 1e11
"""Of the prior's variance by the data, in float64."""


def is_gaussian(energy: Energy) -> bool:
    return not is_symbolic(energy) and all(term.quadratic for term in energy.terms)


def _outputs(term: Term) -> int:
    return math.prod(term.operator.output_shape) * (1 + term.operator.complex_output)


def _least_squares(term: Term) -> tuple[HostMatrix, np.ndarray]:
    """Real (rows, target), with the term equal to ½ ‖rows x − target‖²."""

    kept = np.flatnonzero(counted_outputs(term))

    def flat(given: Array | float | None, default: float) -> np.ndarray:
        values = default if given is None else np.asarray(given)
        return np.broadcast_to(values, term.operator.output_shape).ravel()[kept]

    scale = flat(term.scale, 1) * np.sqrt(flat(term.weight, 1), dtype=float)
    offset = flat(term.offset, 0)
    rows, target = (
        scipy.sparse.diags_array(scale) @ host_matrix(term.operator, kept),
        -scale * offset,
    )
    if term.operator.complex_output:
        return np.concatenate([rows.real, rows.imag]), np.concatenate([target.real, target.imag])
    return rows, target


@jax.jit
def _diagonal(energy: Energy, ones: Array) -> tuple[Array, Array]:
    return energy.gauss_newton_product(ones), -energy.gradient(0 * ones)


@jax.jit
def _spectrum(energy: Energy, x: Array) -> Array:
    return energy.spectrum(x, energy.shape)


def _structured(energy: Energy) -> Form | None:
    """A form whose cost is about that of a few products with the operators."""
    terms, ones = energy.terms, np.ones(energy.shape, jax.dtypes.canonicalize_dtype(float))
    if all(term.operator.pointwise for term in terms):
        precision, pull = (np.asarray(a, float).ravel() for a in _diagonal(energy, ones))
        return Independent(precision, pull) if precision.all() else None
    if not energy.layout.single:
        blocks = [energy.conditional([name]) for name in energy.layout.names]
        apart = all(len(term.variables) == 1 for term in terms) and all(b.terms for b in blocks)
        parts = [_structured(block) for block in blocks] if apart else [None]
        return None if None in parts else Blocks(parts)  # type: ignore[arg-type]
    if W := triangular_root(energy):
        stages = [batch[batch < energy.size] for batch in np.asarray(W.ordering.batches)]
        colours = functools.partial(far_apart, energy.shape, W.spacing, _PROBES_APART)
        return Triangular(*_least_squares(terms[0]), stages, colours)
    if all(term.uniform and term.operator.circulant for term in terms):
        spectrum = np.asarray(_spectrum(energy, ones), float)
        if not spectrum.min() > (10 * np.finfo(ones.dtype).eps) ** 2 * spectrum.max():
            return None
        form = Stationary(spectrum, energy.shape)
        for _ in range(_REFINEMENTS):  # each gradient is smaller, and so is its rounding error
            x = form.mean.reshape(energy.shape).astype(ones.dtype)
            form.mean = x.ravel() - form.times_covariance(
                np.asarray(gradient(energy, x), float).ravel()
            )
        return form
    steps = terms[0].operator
    walks = isinstance(steps, Differences) and steps.boundary == "start"
    if walks and len(terms) == 1 and terms[0].uniform and terms[0].offset is None:
        return RandomWalk(1 / (float(terms[0].scale) * steps.weights[0]), steps.order, energy.size)  # type: ignore[attr-defined]
    return None


def _in_data_space(energy: Energy) -> Form | None:
    def data(term: Term) -> int:
        return round(_outputs(term) * np.mean(counted(term)))

    def is_few(term: Term) -> bool:
        return 2 * data(term) <= sum(energy.layout.only(term.variables).sizes)

    few, rest = energy.only(is_few), energy.without(is_few)
    count = sum(map(data, few.terms))
    if not (rest.terms and 0 < count <= min(_MOST_DATA, _MOST_DENSE_ELEMENTS // energy.size)):
        return None
    if (prior := _structured(rest)) is None:
        return None
    rows, targets = zip(*map(_least_squares, few.terms), strict=True)
    try:
        form = Conditioned(
            prior, np.concatenate(list(map(as_dense, rows))), np.concatenate(targets)
        )
    except np.linalg.LinAlgError:
        return None
    pivots = form.lower.diagonal() ** 2
    accurate = np.all(form.variance * _MOST_CANCELLATION > prior.variance)
    return form if accurate and pivots.max() < _MOST_CANCELLATION * pivots.min() else None


def _dense(energy: Energy) -> Form | None:
    # Whoever holds a dense square matrix can afford to factor one.
    held = max(np.size(leaf) for leaf in jax.tree.leaves(energy))
    elements = energy.size * max(energy.size, *map(_outputs, energy.terms))
    if elements > 2 * held and (energy.size > _LARGEST_DENSE or elements > _MOST_DENSE_ELEMENTS):
        return None
    eps = float(np.finfo(jax.dtypes.canonicalize_dtype(float)).eps)
    return Dense(list(map(_least_squares, energy.terms)), eps)


def factorise(energy: Energy) -> Form | None:
    """The Gaussian exp(−energy), unless it is too large for anything but iterations."""
    return _structured(energy) or _in_data_space(energy) or _dense(energy)
