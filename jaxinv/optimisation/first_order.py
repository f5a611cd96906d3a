"""Runs the user's own optax optimiser on the true energy."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxinv.energy.terms import Energy
from jaxinv.optimisation.common import Iterate, estimated_error, windows
from jaxinv.support.clock import Clock


class _State(NamedTuple):
    x: Array
    inner: optax.OptState


@jax.jit(static_argnums=0)
def _advance(
    optimizer: optax.GradientTransformation, energy: Energy, state: _State, steps: int
) -> _State:
    update = optax.with_extra_args_support(optimizer).update

    def iterate(_: int, state: _State) -> _State:
        gradient = energy.gradient(state.x)
        step, inner = update(
            gradient,
            state.inner,
            state.x,
            value=energy.value(state.x),
            grad=gradient,
            value_fn=lambda x: energy.value(energy.project(x)),
        )
        return _State(energy.project(optax.apply_updates(state.x, step)), inner)  # type: ignore[arg-type]

    return jax.lax.fori_loop(0, steps, iterate, state)


def optax_iterates(
    optimizer: optax.GradientTransformation, energy: Energy, x: Array, clock: Clock
) -> Iterator[Iterate]:
    """Steps are projected onto the bounds. The errors say only how far it still has to go."""
    state, iterations, previous = _State(x, optimizer.init(x)), 0, float("inf")
    for window in windows(first=50):
        state = clock.loop(functools.partial(_advance, optimizer, energy), state, window)
        iterations += window
        gain = abs(float(jax.jit(Energy.change)(energy, state.x, x - state.x)))
        x = state.x
        # An optimiser that jitters can pass through the same height twice.
        yield Iterate(
            x, iterations, estimated_error(max(gain, previous) if jnp.isfinite(gain) else gain)
        )
        previous = gain
