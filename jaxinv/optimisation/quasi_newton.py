"""Preconditioned L-BFGS, inside a method of multipliers where some terms have kinks or walls."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxinv.energy.terms import Energy, Term, is_bound, is_constraint, total
from jaxinv.optimisation.common import Iterate, estimated_error, feasible, is_due, windows
from jaxinv.potentials import Potential, squared_modulus
from jaxinv.preconditioners.preconditioner import Preconditioner
from jaxinv.preconditioners.structural import confining_curvature, structural
from jaxinv.support.clock import Clock

_MEMORY = 10
_STEPS_PER_MULTIPLIER = 15
_TRIALS = 40
_MOST_STIFFENING = 1000


class _Envelope(Potential):
    """The Moreau envelope of `exact`, shifted: an augmented Lagrangian, which is smooth."""

    exact: Potential
    shift: Array
    step: Array

    def anchor(self, z: Array) -> Array:
        return self.exact.prox(z + self.shift, self.step)

    def value(self, z: Array) -> Array:
        distance = squared_modulus(z + self.shift - self.anchor(z)) / (2 * self.step)
        return self.exact.value(self.anchor(z)) + (
            distance.sum(0) if self.exact.grouped else distance
        )

    def smoothed_gradient(self, z: Array, width: Array | float = 0.0) -> Array:
        return -self.exact.prox_move(z + self.shift, self.step) / self.step

    @property
    def curvature(self) -> Array:
        return 0.5 / self.step


def needs_envelope(term: Term) -> bool:
    return not term.potential.smooth and term.potential.provides("prox")


@jax.jit
def _relax(energy: Energy, x: Array, widths: Array | None) -> Energy:
    def relax(term: Term) -> Term:
        if not needs_envelope(term):
            return term
        curvature = term.potential.curvature
        if is_constraint(term):
            curvature = confining_curvature(energy, term, x) / jnp.mean(
                jnp.asarray(term.scale) ** 2
            )
        step = 1 / jnp.mean(jnp.asarray(curvature))
        if widths is not None and is_bound(term):
            step = term.operator(widths) ** 2
        elif widths is not None and not is_constraint(term):
            step = 1 / jnp.asarray(curvature)
        shift = jnp.zeros_like(term.argument(term.operator(x)))
        return term.replace(potential=_Envelope(term.potential, shift, step))

    return energy.with_terms(map(relax, energy.terms))


@jax.jit
def _stiffened(relaxed: Energy, factor: float) -> Energy:
    def stiffen(term: Term) -> Term:
        if not isinstance(old := term.potential, _Envelope):
            return term
        return term.replace(potential=_Envelope(old.exact, old.shift / factor, old.step / factor))

    return relaxed.with_terms(map(stiffen, relaxed.terms))


class _State(NamedTuple):
    x: Array
    latent: Array
    gradient: Array
    """With respect to `latent`."""
    memory: optax.OptState
    gain: Array
    stuck: Array


_directions = optax.scale_by_lbfgs(_MEMORY)


def _latent_gradient(energy: Energy, preconditioner: Preconditioner, x: Array) -> Array:
    return preconditioner.basis.decode(preconditioner.pull(energy.gradient(x)))


@jax.jit
def _start(energy: Energy, preconditioner: Preconditioner, x: Array) -> _State:
    gradient = _latent_gradient(energy, preconditioner, x)
    latent = jnp.zeros_like(gradient)
    return _State(x, latent, gradient, _directions.init(latent), jnp.zeros(()), jnp.zeros((), bool))


def _line_search(
    energy: Energy, x: Array, step: Array, slope: Array, fresh: Array
) -> tuple[Array, Array]:
    """A multiple of `step` that lowers U enough, or 0; and the change in U.

    It compares changes summed term by term. Optax's searches compare totals, which go flat in
    float32 long before the minimum.
    """
    lines = [term.along(x, step) for term in energy.terms]

    def change(length: Array) -> Array:
        return total(line(length) for line in lines)

    def searching(carry: tuple[Array, Array, Array, Array]) -> Array:
        return (carry[0] < _TRIALS) & (carry[1] > 0)

    def attempt(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        count, length, best_length, best = carry
        value = change(length)
        better = (value <= 1e-4 * length * slope) & (value < best)
        # Go further while U still falls almost linearly, so that curvature pairs stay positive.
        further = better & (value < jnp.where(fresh, 0.7, 0.9) * length * slope)
        following = jnp.where(further, 4 * length, jnp.where(better | (best < 0), 0, length / 3))
        return (
            count + 1,
            following,
            jnp.where(better, length, best_length),
            jnp.where(better, value, best),
        )

    zero = jnp.zeros(())
    return jax.lax.while_loop(searching, attempt, (jnp.array(0), zero + 1, zero, zero))[2:]


@jax.jit
def _advance(energy: Energy, preconditioner: Preconditioner, state: _State, steps: int) -> _State:
    def iterate(carry: tuple[int, _State]) -> tuple[int, _State]:
        count, state = carry
        fresh = state.memory.count == 0  # type: ignore[union-attr]
        ascent, memory = _directions.update(state.gradient, state.memory, state.latent)
        direction = -jnp.where(fresh, state.gradient, ascent)  # type: ignore[arg-type]
        slope = jnp.sum(direction * state.gradient)
        step = preconditioner.push(preconditioner.basis.encode(direction))
        length, change = _line_search(energy, state.x, step, -jnp.abs(slope), fresh)
        failed = length == 0
        x = jnp.where(failed, state.x, state.x + length * step)
        latent = jnp.where(failed, 0, state.latent + length * direction)
        memory = jax.lax.cond(failed, lambda: _directions.init(latent), lambda: memory)
        gradient = _latent_gradient(energy, preconditioner, x)
        return count + 1, _State(x, latent, gradient, memory, state.gain - change, failed & fresh)

    return jax.lax.while_loop(lambda c: (c[0] < steps) & ~c[1].stuck, iterate, (0, state))[1]


@jax.jit
def _promised_gain(energy: Energy, preconditioner: Preconditioner, state: _State) -> Array:
    """What a Newton step along the gradient would gain. It exposes a search stuck at a kink."""
    direction = preconditioner.push(preconditioner.basis.encode(state.gradient))
    (bent,) = jax.vjp(energy.gradient, state.x)[1](direction)
    slope, curvature = jnp.sum(state.gradient**2), jnp.abs(jnp.sum(bent * direction))
    return jnp.where(slope == 0, 0, slope / 2 * (slope / curvature))


@jax.jit
def _update_multipliers(
    energy: Energy, relaxed: Energy, x: Array, before: Array, interior: Array
) -> tuple[Energy, Array, tuple[Array, ...], Array]:
    allowed = feasible(energy, x, interior)
    terms, duals, bregman = [], [], jnp.zeros(())
    for exact, term in zip(energy.terms, relaxed.terms, strict=True):
        output = term.operator(x)
        duals.append(term.smoothed_gradient(output))
        if isinstance(envelope := term.potential, _Envelope):
            z = term.argument(output)
            anchor, slope = envelope.anchor(z), envelope.smoothed_gradient(z)
            unscaled = exact.replace(scale=1.0, offset=None)
            bregman += unscaled.bregman_distance(
                term.argument(term.operator(allowed)), anchor, term.weighted(slope)
            )
            if exact.potential.extended_valued:
                bregman += jnp.abs(term.weighted(slope) * (z - anchor)).sum()
            term = term.replace(
                potential=_Envelope(envelope.exact, slope * envelope.step, envelope.step)
            )
        terms.append(term)
    gain = energy.without(is_constraint).change(allowed, before - allowed)
    return energy.with_terms(terms), allowed, tuple(duals), jnp.stack([gain, bregman])


def quasi_newton_iterates(energy: Energy, x: Array, clock: Clock) -> Iterator[Iterate]:
    """L-BFGS for a smooth energy."""
    iterations = 0
    for turn, window in enumerate(windows(first=10)):
        if turn == 0 or (
            energy.black_box and is_due(turn)
        ):  # such a preconditioner holds only near x
            preconditioner = structural(energy, x)
            state = _start(energy, preconditioner, x)
        state = state._replace(gain=jnp.zeros(()))
        state = clock.loop(functools.partial(_advance, energy, preconditioner), state, window)
        x, iterations = state.x, iterations + window
        promised = float(_promised_gain(energy, preconditioner, state)) if energy.black_box else 0
        yield Iterate(x, iterations, estimated_error(float(state.gain)) + promised)


def multiplier_iterates(
    energy: Energy, x: Array, interior: Array, clock: Clock, widths: np.ndarray | None
) -> Iterator[Iterate]:
    """A few L-BFGS steps on the augmented Lagrangian between updates of its multipliers."""
    relaxed = _relax(energy, x, widths)
    allowed, iterations, stiffness, stiffening = x, 0, 1.0, 1.0
    for turn, rounds in enumerate(windows(first=1)):
        if is_due(turn) or stiffening > 1:
            preconditioner = structural(relaxed, x)
        before, stiffening = allowed, 1.0
        for _ in range(rounds):
            advance = functools.partial(_advance, relaxed, preconditioner)
            state = clock.loop(advance, _start(relaxed, preconditioner, x), _STEPS_PER_MULTIPLIER)
            x, iterations = state.x, iterations + _STEPS_PER_MULTIPLIER
            solved = relaxed
            relaxed, allowed, duals, report = _update_multipliers(
                energy, relaxed, x, before, interior
            )
        gain, bregman = map(abs, report.tolist())
        if bregman > 3 * gain and stiffness < _MOST_STIFFENING:
            stiffening = 2.0
            relaxed, stiffness = _stiffened(relaxed, stiffening), stiffness * stiffening
        promised = float(_promised_gain(solved, preconditioner, state)) if energy.black_box else 0
        yield Iterate(allowed, iterations, estimated_error(gain, bregman) + promised, duals)
