"""Updates all the parameters at once, by Hamiltonian Monte Carlo that keeps its momentum.

The variables are drawn afresh between two updates, which pulls a parameter back only a little, so
a momentum that persists (Horowitz) doubles the distance that a Gibbs draw would cover.
"""

import math
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.parameters import Parameters
from jaxinv.energy.terms import Energy, Term, is_bound, total
from jaxinv.expressions.algebra import is_symbolic
from jaxinv.operators.general import matmul
from jaxinv.sampling.kernel import retuned
from jaxinv.sampling.transport import Carrier, Transport
from jaxinv.support.hashing import hashed_normal, hashed_uniform, nth_seeds

LONGEST_STEP = 1.1
"""In sds. One such step is a whole trajectory, and nine in ten are accepted."""
_MOST_STEPS = 40
_RENEWAL = 0.4
"""The share of the momentum's sd that is drawn afresh."""
_TARGET = 0.8
LONGEST_REACH = 0.7
"""Of one step of the descent, in a logarithm. Beyond it a transport is out of date."""


class ParameterState(NamedTuple):
    t: Array
    momenta: Array
    """For each turn."""


def moving_terms(symbolic: Energy, transport: Transport | None) -> Energy:
    return symbolic.without(is_bound).only(lambda term: transport is not None or is_symbolic(term))


def carrier(
    symbolic: Energy, parameters: Parameters, transport: Transport | None, x: Array, t: Array
) -> Carrier:
    if transport is None:
        return lambda change: (jnp.zeros_like(x), jnp.zeros(()))
    return transport.from_point(lambda at: symbolic.given(parameters.values(at)), x, t)


def energy_along(
    symbolic: Energy, parameters: Parameters, x: Array, t: Array, step: Array, cost: Array
) -> Array:
    return symbolic.given(parameters.values(t)).value(x + step) + parameters.energy(t) + cost


def _term_change(symbolic: Term, old: Term, new: Term, x: Array, step: Array) -> Array:
    output = old.operator(x)
    if old.operator.linear and not is_symbolic(symbolic.operator):
        return old.change_to(new, output, old.operator(step), symbolic)
    return old.change_to(new, output, new.operator(x + step) - output, symbolic)


class ParameterKernel(eqx.Module):
    """Its first turn takes the variables along. A second, if there is one, leaves them."""

    parameters: Parameters
    transport: Transport | None
    factors: Array
    """For each turn, a square root of the inverse mass."""
    step_sizes: Array
    turns: Array
    reach: Array
    """While warm-up descends to the posterior, the longest step. It is 0 in the run."""

    def _carrier(self, symbolic: Energy, x: Array, t: Array, turn: Array) -> Carrier:
        carried = carrier(symbolic, self.parameters, self.transport, x, t)
        return lambda later: carried(jnp.where(turn, 0, later - t))

    def _turn(
        self, seeds: Array, turn: Array, symbolic: Energy, x: Array, t: Array, momentum: Array
    ) -> tuple[Array, Array, Array, Array]:
        parameters, factor = self.parameters, self.factors[turn]
        carried = self._carrier(symbolic, x, t, turn)
        test, shrink = hashed_uniform(nth_seeds(seeds, 2 * turn), (2,))
        descending = self.reach > 0
        kept = jnp.where(descending, 0, math.sqrt(1 - _RENEWAL**2))
        momentum = kept * momentum + _RENEWAL * hashed_normal(nth_seeds(seeds, 2 * turn + 1), t)
        # An occasional short step gets into narrow corners. In the descent, √2 is a Newton step.
        size = jnp.where(descending, 2**0.5, self.step_sizes[turn])
        size *= jnp.minimum(0.2 + jnp.where(descending, 1.5, 4) * shrink, 1)
        steps = jnp.where(
            descending, 1, jnp.clip(jnp.round(1 / self.step_sizes[turn]), 1, _MOST_STEPS)
        )
        gradient = jax.grad(lambda at: energy_along(symbolic, parameters, x, at, *carried(at)))
        # Far out in a tail, the full gradient would have every trajectory rejected.
        steepest = jnp.where(descending, jnp.inf, 3 + 2 * math.sqrt(len(t)))

        def leapfrog(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            move, momentum = carry
            move += size / 2 * matmul(factor, momentum)
            pull = matmul(gradient(t + move), factor)
            momentum -= size * pull * jnp.minimum(steepest / jnp.linalg.norm(pull), 1)
            return move + size / 2 * matmul(factor, momentum), momentum

        move, final = jax.lax.fori_loop(0, steps.astype(int), leapfrog, (0 * t, momentum))
        later = t + move * jnp.where(
            descending, jnp.minimum(self.reach / jnp.abs(move).max(), 1), 1
        )
        step, cost = carried(later)
        old, new = (symbolic.given(parameters.values(each)).terms for each in (t, later))
        changes = (
            _term_change(*terms, x, step) for terms in zip(symbolic.terms, old, new, strict=True)
        )
        error = total(changes, cost + parameters.change(t, later))
        error += jnp.where(
            descending, -len(t), jnp.sum((final - momentum) * (final + momentum)) / 2
        )
        acceptance = jnp.where(jnp.isfinite(error), jnp.minimum(jnp.exp(-error), 1), 0)
        proposal, present = (x + step, later, jnp.where(descending, 0, final)), (x, t, -momentum)
        chosen = (
            jnp.where(test < acceptance, *pair) for pair in zip(proposal, present, strict=True)
        )
        return (*chosen, acceptance)  # type: ignore[return-value]

    def step(
        self, seeds: Array, state: ParameterState, symbolic: Energy, x: Array
    ) -> tuple[ParameterState, Array, Array]:
        """The next state, x, and each turn's acceptance probability."""
        moving = moving_terms(symbolic, self.transport)

        def take(turn: Array, carry: tuple) -> tuple:
            (t, momenta), x, acceptances = carry
            x, t, momentum, acceptance = self._turn(seeds, turn, moving, x, t, momenta[turn])
            state = ParameterState(t, momenta.at[turn].set(momentum))
            return state, symbolic.project(x), acceptances.at[turn].set(acceptance)

        return jax.lax.fori_loop(0, self.turns, take, (state, x, jnp.ones(2)))

    def paced(self, acceptances: np.ndarray, agility: float) -> Self:
        """For the next warm-up transition, given the last one's mean acceptances."""
        if reach := float(self.reach):
            return retuned(self, reach=min(reach * 2 ** (2 * acceptances[0] - 1), LONGEST_REACH))
        sizes = np.asarray(self.step_sizes) * np.exp(agility * (acceptances - _TARGET))
        return retuned(self, step_sizes=np.minimum(sizes, LONGEST_STEP))

    def on_target(self, acceptances: np.ndarray) -> bool:
        return bool(acceptances.min() > _TARGET - 0.2)

    @property
    def is_laboured(self) -> bool:
        """Whether its steps are far shorter than a fitting mass and transport would allow."""
        return bool(np.min(self.step_sizes) < 0.2 * self.parameters.size**-0.25)
