"""Gauss–Newton's view of a model: its operators' derivatives, weighted by the curvatures."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.fitting import is_measured
from jaxinv.energy.propriety import counted_outputs
from jaxinv.energy.terms import Energy, Term, total
from jaxinv.operators import Matrix
from jaxinv.operators.base import Wrapper
from jaxinv.operators.linearity import applied
from jaxinv.potentials import Square

BATCH = 32
"""Rows that are found at once, so that one program serves any number of them."""


class Derivative(Wrapper):
    x: Array

    def apply(self, x: Array) -> Array:
        return self.operator.derivative(self.x)(x)

    def apply_adjoint(self, y: Array) -> Array:
        return self.operator.linearised(self.x)[1](y)

    @property
    def linear(self) -> bool:
        return True

    @property
    def complex_output(self) -> bool:
        return self.operator.complex_output


def linearised(term: Term, x: Array) -> Term:
    """With the same typical Hessian at x. Its offset no longer means anything."""
    return term if term.operator.linear else term.replace(operator=Derivative(term.operator, x))


def of_rows(rows: Array, energy: Energy) -> Term:
    """½ ‖rows x‖²."""
    return Term(Square(), Matrix(rows, energy.shape), variables=energy.layout.names)


def with_rows(energy: Energy, rows: Array) -> Energy:
    """With ½ ‖rows x‖² in place of the likelihoods."""
    return energy.with_terms([*energy.without(is_measured).terms, of_rows(rows, energy)])


def counted_values(energy: Energy) -> np.ndarray:
    """For each real number among the terms' outputs, whether it enters the energy."""
    marks = (counted_outputs(t).repeat(1 + t.operator.complex_output) for t in energy.terms)
    return np.concatenate(list(marks))


def _as_reals(output: Array) -> Array:
    return (
        jnp.stack([output.real, output.imag], -1) if jnp.iscomplexobj(output) else output
    ).ravel()


@jax.jit
def _pulled(energy: Energy, x: Array, probes: Array) -> Array:
    def weighted(x: Array) -> Array:
        outputs = ((term, term.operator(x)) for term in energy.terms)
        parts = (jnp.sqrt(t.curvature_near(jax.lax.stop_gradient(y))) * y for t, y in outputs)
        return jnp.concatenate([_as_reals(part) for part in parts])

    return jax.vmap(jax.vjp(weighted, x)[1])(probes)[0].reshape(len(probes), -1)


@jax.jit
def _pushed(energy: Energy, x: Array, directions: Array) -> Array:
    def of_term(term: Term) -> Array:
        root, push = jnp.sqrt(term.curvature_near(term.operator(x))), term.operator.derivative(x)
        return jax.vmap(lambda v: _as_reals(root * push(v.reshape(x.shape))))(directions)

    return jnp.concatenate([of_term(term) for term in energy.terms], 1)


def _in_batches(function: Callable, energy: Energy, x: Array, rows: Any) -> np.ndarray:
    batches = np.asarray(rows, x.dtype).reshape(len(rows) // BATCH, BATCH, -1)
    return np.concatenate([function(energy, x, batch) for batch in batches])


def jacobian_rows(energy: Energy, x: Array, probes: np.ndarray) -> np.ndarray:
    """`probes` J, where JᵀJ is the typical Hessian near x. Any solver has this reverse mode."""
    return np.nan_to_num(_in_batches(_pulled, energy, x, probes), posinf=0, neginf=0)


def jacobian_images(energy: Energy, x: Array, directions: np.ndarray) -> np.ndarray:
    """`directions` Jᵀ."""
    return np.nan_to_num(_in_batches(_pushed, energy, x, directions), posinf=0, neginf=0)


@jax.jit
def _residual_probes(squares: Energy, outputs: list[Array]) -> Array:
    pairs = zip(squares.terms, outputs, strict=True)
    parts = (
        t.smoothed_gradient(y) / jnp.where(t.curvature > 0, t.curvature, 1) ** 0.5 for t, y in pairs
    )
    return jnp.tile(jnp.concatenate([_as_reals(part) for part in parts]), (BATCH, 1))


def gradient_by_rows(squares: Energy, x: Array) -> np.ndarray:
    """From the program for the rows, so that a solver's adjoint is compiled only once."""
    probes = _residual_probes(squares, [applied(term.operator, x) for term in squares.terms])
    return _in_batches(_pulled, squares, x, probes)[0].reshape(x.shape)


def sketch(energy: Energy, x: Array, rng: np.random.Generator) -> np.ndarray:
    """A batch of random rows, whose rowsᵀ rows is JᵀJ on average."""
    signs = rng.choice([-1, 1], (BATCH, len(counted_values(energy))))
    return jacobian_rows(energy, x, signs / BATCH**0.5)


def measured_precisions(energy: Energy, x: Array) -> np.ndarray:
    """The likelihoods' part of `precisions`, from the program for their rows."""
    rows = sketch(energy.only(is_measured), x, np.random.default_rng(0))
    return np.square(rows, dtype=float).sum(0).reshape(x.shape)


def firmness(energy: Energy) -> Array:
    """A number that follows the terms' scales, as an unknown noise level changes them."""
    return jnp.sqrt(total(term.curvature.mean() for term in energy.terms))
