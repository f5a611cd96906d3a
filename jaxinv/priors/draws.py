"""Draws from a prior: by a formula where one exists, and otherwise by a Markov chain."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv import potentials
from jaxinv.energy.coordinates import Standardised
from jaxinv.energy.propriety import require_proper_prior
from jaxinv.energy.terms import Energy, Term, is_bound
from jaxinv.expressions.algebra import Variable, symbols
from jaxinv.model.factor import UNNAMED, Factor
from jaxinv.model.lowering import lowered, variables
from jaxinv.model.prior import PriorOn
from jaxinv.optimisation.starts import default_start
from jaxinv.sampling.driver import Request, sample
from jaxinv.support.checks import Shape, has_tracers
from jaxinv.support.clock import Clock
from jaxinv.support.precision import working_dtype

_CHAINS = 2
_FORGETTING_ESS = 20
"""Chains with this many effective draws have forgotten their starts."""


def draw_from_prior(prior: Factor, key: Array, shape: Shape) -> Array:
    with jax.ensure_compile_time_eval():  # whatever is known now is examined now, even under jit
        for symbol in symbols(prior):
            raise ValueError(
                f"A prior cannot be drawn from while `{symbol.label}` is unknown. Give it a value."
            )
        terms = PriorOn(prior, Variable(UNNAMED, shape)).terms(shape)
        energy = lowered(terms, variables(terms))
        unscaled = energy.with_terms(t.replace(scale=1.0, offset=None) for t in energy.terms)
        if not has_tracers(unscaled):
            require_proper_prior(unscaled, "it cannot be drawn from")
        formula = _formula(energy)
    return _end_of_chain(energy, key) if formula is None else formula(key)


def _formula(energy: Energy) -> Callable[[Array], Array] | None:
    """For one term: draw the operator's output element by element, and solve for x."""
    if len(energy.terms) != 1:
        return None
    (term,) = energy.terms
    if is_bound(term):
        lower, upper = energy.bounds()
        return lambda key: jax.random.uniform(key, energy.shape, minval=lower, maxval=upper)
    operator, standard = term.operator, _standard_draws(term)
    # For a Gaussian, the least-squares solution has the right law even with surplus outputs.
    square = math.prod(operator.output_shape) == energy.size
    if standard is None or operator.complex_output or not (term.quadratic or square):
        return None
    if not operator.linear or term.weight is not None or (np.ndim(term.scale) and not square):
        return None
    try:
        inverse = operator.left_inverse()
    except np.linalg.LinAlgError:
        raise ValueError(
            "This prior is improper, so it cannot be drawn from: its transform or precision is "
            "singular. Use one of full rank."
        ) from None
    if inverse is None:
        return None
    offset = 0 if term.offset is None else term.offset
    return lambda key: inverse(standard(key, shape=operator.output_shape) / term.scale - offset)


def _standard_draws(term: Term) -> Callable[..., Array] | None:
    """The sampler of exp(−φ)."""
    potential = term.potential
    if potential.quadratic:
        return jax.random.normal
    singletons = type(potential) is potentials.Norm and term.operator.output_shape[0] == 1
    if type(potential) is potentials.Absolute or singletons:
        return jax.random.laplace
    if type(potential) is potentials.Student:
        return functools.partial(jax.random.t, df=potential.df)
    return None


def _end_of_chain(energy: Energy, key: Array) -> Array:
    if has_tracers((energy, key)):
        raise TypeError(
            "This prior is drawn from by a Markov chain, which cannot run under jit or vmap. "
            "Call `sample` in a Python loop."
        )
    everywhere = np.ones(energy.shape, bool)
    request = Request("hmc", _CHAINS, 2 * _CHAINS, _FORGETTING_ESS, everywhere, {})
    model = Standardised.of(energy)
    outcome = sample(model, key, [default_start(model.energy)], request, Clock())
    if outcome.failure:
        raise ValueError(
            f"This prior may be improper: its Markov chain did not converge ({outcome.failure})."
        )
    layout = energy.layout
    z = layout.join((outcome.summaries[name].chains[0, -1] for name in layout.names), np)
    return jnp.asarray(layout.split(outcome.model.to_x(z))[UNNAMED], working_dtype())
