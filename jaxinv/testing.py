"""The contracts that solvers rely on, as checks for the tests of your own classes."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.claims import false_claims, false_potential_claims, refutation
from jaxinv.expressions.algebra import is_symbolic
from jaxinv.operators import Operator
from jaxinv.operators.explicit import as_dense
from jaxinv.operators.linearity import adjoint_applied, agree, applied, probe
from jaxinv.potentials import Potential
from jaxinv.support.checks import ShapeLike, as_shape

__all__ = ["check_operator", "check_potential"]


@jax.jit
def _adjoint_by_autodiff(A: Operator, x: Array, y: Array) -> Array:
    return jax.grad(lambda x: jnp.sum((A(x) * y.conj()).real))(x).conj()


def _false_forms(A: Operator, tolerance: float) -> Iterator[str]:
    """The methods that give another form of the operator, and get it wrong."""
    rng = np.random.default_rng(0)
    x = probe(rng, A.input_shape, A.complex_input)
    output = np.asarray(applied(A, x))
    if not agree(applied(A.frozen(), x), output, tolerance):
        yield "frozen"
    unitless, gain = A.normalised()
    if not agree(gain * np.asarray(applied(unitless, x), complex), output, tolerance):
        yield "normalised"
    whole, mask = A.unmasked()
    if mask is not None and not agree(np.asarray(applied(whole, x))[mask], output, tolerance):
        yield "unmasked"
    if not A.linear:
        return
    y = probe(rng, A.output_shape, A.complex_output)
    if not agree(_adjoint_by_autodiff(A, x, y), adjoint_applied(A, y), tolerance):
        yield "apply_adjoint"
    matrix = A.stored_matrix()
    if matrix is not None and not agree(matrix @ x.ravel(), output.ravel(), tolerance):
        yield "stored_matrix"
    marked, rounding = rng.random(A.output_shape) < 0.2, tolerance * np.abs(output).max()
    if np.any(np.abs(np.asarray(applied(A, x * ~A.reached(marked)))[marked]) > rounding):
        yield "reached"
    if (basis := A.null_space()) is not None:
        unseen = as_dense(basis @ rng.standard_normal(basis.shape[1])).reshape(x.shape)
        complete = A.rank is None or A.rank + basis.shape[1] == x.size
        if not complete or np.abs(applied(A, unseen.astype(x.dtype))).max() > rounding:
            yield "null_space"


def _require(owner: Any, kind: type, failures: Iterator[str]) -> None:
    if not isinstance(owner, kind):
        raise TypeError(f"An instance of {kind.__name__} is needed, not {type(owner).__name__}.")
    if is_symbolic(owner):
        raise ValueError(f"This {kind.__name__} holds unknowns. Check one that holds numbers.")
    if words := refutation(owner, failures):
        raise AssertionError(words)


def check_operator(A: Operator, *, tolerance: float = 2e-5) -> None:
    """Raise an AssertionError that names the first thing that `A` says of itself and is false.

    That covers its shapes, linearity, adjoint, derivative and all of its structure. Up to about a
    thousand inputs and outputs every entry is examined, and the rank. `tolerance` is relative, and
    by default suits float32.

    >>> from jaxinv.operators import Differences
    >>> check_operator(2 * Differences((4, 5)))
    """
    _require(A, Operator, itertools.chain(false_claims(A, tolerance), _false_forms(A, tolerance)))


def check_potential(potential: Potential, *, shape: ShapeLike = (2, 32)) -> None:
    """Raise an AssertionError that names a false `convex`, `quadratic` or `change`.

    `shape` is that of the argument, for a potential that holds an array for each element.
    """
    _require(potential, Potential, false_potential_claims(potential, as_shape(shape)))
