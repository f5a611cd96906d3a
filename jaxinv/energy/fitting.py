"""What the data alone say of x: a rough least-squares fit, and its scale."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxinv.energy.canonical import without_mask
from jaxinv.energy.terms import Energy, Term, is_constraint, total
from jaxinv.energy.widths import precisions
from jaxinv.potentials import Square
from jaxinv.support.checks import has_tracers

_THOROUGH = 100


def is_measured(term: Term) -> bool:
    return term.likelihood is not None


def as_squares(energy: Energy) -> Energy:
    """A square for each linear term, about the output at which that term is least."""

    def squared(term: Term) -> Term:
        scale, offset = jnp.sqrt(term.curvature), -term.target * jnp.ones(())
        return Term(Square(), term.operator, scale, offset, variables=term.variables)

    soft = energy.only(lambda term: term.operator.linear and not is_constraint(term))
    return energy.with_terms(map(squared, soft.terms))


@jax.jit
def least_squares(energy: Energy, x: Array, iterations: int) -> Array:
    """x after so many steps of conjugate gradients; stopping early keeps the noise down."""
    misfit = as_squares(energy)
    diagonal = total(precisions(misfit, x).by_term, jnp.zeros_like(x))
    if not all(term.operator.pointwise for term in misfit.terms):
        diagonal += diagonal.mean()  # or barely seen elements would take up all the misfit
    inverse = jnp.where(diagonal > 0, 1 / diagonal, 0)
    step, _ = jax.scipy.sparse.linalg.cg(
        misfit.gauss_newton_product, misfit.gradient(x), maxiter=iterations, M=lambda r: inverse * r
    )
    return x - jnp.nan_to_num(step)


@jax.jit
def unexplained(energy: Energy) -> Array:
    """The root mean square of the residuals that the best fit leaves, over the noise."""
    x = least_squares(energy, jnp.zeros(energy.shape), _THOROUGH)
    misfit = as_squares(energy)
    seen = (jnp.broadcast_to(t.scale > 0, t.operator.output_shape).sum() for t in misfit.terms)
    return jnp.sqrt(misfit.value(x) / total(seen))


def data_spread(data: Any, observed: Any) -> Any:
    """The sd of the observed data, or their size if they are all equal."""
    xp = data.__array_namespace__()
    largest = xp.maximum(xp.abs(data).max(), 1e-37)
    spread = xp.std(data / largest, where=True if observed is None else observed > 0)
    return largest * xp.where(spread > 0, spread, 1)


@jax.jit
def _relative_spread(term: Term) -> Array:
    operator = term.operator
    start = jnp.ones(operator.input_shape, complex if operator.complex_input else float)
    output, pullback = operator.linearised(start)

    def multiple(response: Array, target: Array) -> tuple[Array, Array]:
        """Of `response` that is nearest to `target`, and what it leaves."""
        size = jnp.abs(response).max()
        response = term.weighted(response / size)
        fit = jnp.nan_to_num(jnp.vdot(response, target).real / jnp.vdot(response, response).real)
        return fit / size, target - fit * jnp.nan_to_num(response)

    target = term.weighted(term.target).astype(output.dtype)
    if operator.linear:  # a constant added to x is no part of its spread
        target = multiple(output, target)[1]
    direction = pullback(target)
    direction /= jnp.abs(direction).max()
    fit = multiple(operator.derivative(start)(direction), target)[0]
    spread = jnp.abs(fit) * jnp.sqrt(jnp.mean(jnp.abs(direction) ** 2))
    return jnp.where(spread > 0, spread, 1)


def variable_spread(term: Term) -> Any:
    """Roughly how much x varies: the size of the multiple of Aᵀy that best fits the data."""
    size = data_spread(term.offset, term.weight)
    term = term.replace(offset=term.offset / size)
    if has_tracers(term):
        return size * _relative_spread(term)
    with jax.ensure_compile_time_eval():
        term = without_mask(term)
        return size * float(_relative_spread(term.replace(operator=term.operator.frozen())))
