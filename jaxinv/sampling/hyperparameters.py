"""Updates of the unknown parameters, given x."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxinv.energy.terms import Energy, Term
from jaxinv.sampling.kernel import Hyperparameters

_PROPOSALS = 6


def _updated(key: Array, term: Term, x: Array, value: Array) -> Array:
    """Metropolis steps in the logarithm of the term's parameter."""
    unknown = term.unknown
    assert unknown is not None
    output = term.operator(x)
    # Each potential grows like a power from 1 to 2, which sets the width of the conditional.
    width = 2 / (abs(term.power) * unknown.count**0.5)

    def propose(value: Array, randoms: Array) -> tuple[Array, None]:
        jump = width * jax.scipy.special.ndtri(randoms[0]) * jnp.where(randoms[1] < 0.15, 10, 1)
        proposal = value * jnp.exp(jump)
        current = term.given({unknown.label: value})
        z = current.argument(output)
        cost = current.weighted(term.potential.change(z, z * jnp.expm1(term.power * jump))).sum()
        cost -= (unknown.count * term.power + 1) * jump
        cost -= unknown.log_prior(proposal) - unknown.log_prior(value)
        return jnp.where(jnp.log(randoms[2]) < -cost, proposal, value), None

    return jax.lax.scan(propose, value, jax.random.uniform(key, (_PROPOSALS, 3)))[0]


def update_hyperparameters(
    key: Array, energy: Energy, x: Array, given: Hyperparameters
) -> dict[str, Array]:
    return {
        term.unknown.label: _updated(jax.random.fold_in(key, k), term, x, given[term.unknown.label])
        for k, term in enumerate(energy.terms)
        if term.unknown is not None
    }
