"""Preconditioned conjugate gradients, run until the error is small in posterior sd.

The error e is measured by eᵀQe for the precision Q. Its root bounds the error of every linear
function of x, in units of that function's own posterior sd.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.evaluation import gradient
from jaxinv.energy.terms import Energy, total
from jaxinv.operators.base import white_noise
from jaxinv.optimisation.common import estimated_error, windows
from jaxinv.preconditioners.preconditioner import Preconditioner
from jaxinv.preconditioners.structural import structural
from jaxinv.support.clock import Clock

_MEAN_ERROR = 1e-4
_DRAW_ERROR = 1e-2
"""The error lowers the variance of a draw by at most this share, in any one direction."""
_MEAN_ERROR_PER_UNKNOWN = 1e-4
"""What rounding may leave."""
_MOST_ITERATIONS = 50_000
_REFINEMENTS = 3


class Unsolved(Exception):
    """A solve stopped short, for the reason in its message; `x` is how far it came."""

    def __init__(self, reason: str, x: Array) -> None:
        super().__init__(reason)
        self.x = x


class _State(NamedTuple):
    x: Array
    residual: Array
    direction: Array
    size: Array
    """The residual's squared length, in the preconditioner's metric."""
    gain: Array
    """How far eᵀQe has fallen since this was last set to 0."""


@jax.jit
def _iterate(energy: Energy, preconditioner: Preconditioner, state: _State, steps: int) -> _State:
    def step(_: int, state: _State) -> _State:
        preconditioned = preconditioner.push(preconditioner.pull(state.residual))
        size = jnp.sum(state.residual * preconditioned)
        direction = (
            preconditioned + jnp.where(state.size > 0, size / state.size, 0) * state.direction
        )
        image = energy.gauss_newton_product(direction)
        curvature = jnp.sum(direction * image)
        length = jnp.where((curvature > 0) & (size > 1e-20), size / curvature, 0)
        x, residual = state.x + length * direction, state.residual - length * image
        return _State(x, residual, direction, size, state.gain + length * size)

    return jax.lax.fori_loop(0, steps, step, state)


@jax.jit
def _perturbation(energy: Energy, seed: Array) -> Array:
    """A draw with the precision as its covariance."""
    keys = jax.random.split(jax.random.key(seed), len(energy.terms))
    outputs = (jax.eval_shape(t.operator, jnp.zeros(energy.shape)) for t in energy.terms)
    return total(
        term.operator.adjoint(jnp.sqrt(term.curvature) * white_noise(key, jnp.zeros_like(output)))
        for term, key, output in zip(energy.terms, keys, outputs, strict=True)
    )


class Solver:
    def __init__(self, energy: Energy, start: Array, clock: Clock) -> None:
        self.energy, self.start, self.clock = energy, start, clock
        self.preconditioner = structural(energy, start)
        self.iterations = 0

    def _solve(self, right: Array, error: float) -> tuple[Array, float]:
        """Q⁻¹ right, and its squared length in sd."""
        zero, nothing = jnp.asarray(np.zeros(right.shape, right.dtype)), np.zeros((), right.dtype)
        state = _State(zero, right, zero, *jax.device_put((nothing, nothing)))
        done, length = 0, 0.0
        for window in windows(5):
            state = self.clock.loop(
                lambda state, steps: _iterate(self.energy, self.preconditioner, state, steps),
                state._replace(gain=jax.device_put(nothing)),
                window,
            )
            done, self.iterations = done + window, self.iterations + window
            gain = float(state.gain)
            length += gain
            if self.clock.expired:
                raise Unsolved(self.clock.expired, state.x)
            if max(estimated_error(gain), float(state.size)) <= error:
                return state.x, length
            if done > _MOST_ITERATIONS or not math.isfinite(gain):
                break
        raise Unsolved(
            "conjugate gradients did not settle: the posterior is improper or very "
            "ill-conditioned. Use a stronger prior, or float64",
            state.x,
        )

    def mean(self) -> tuple[np.ndarray, str | None]:
        """The mean, and why it is not to be trusted, if it is not."""
        x = np.asarray(self.start)
        for _ in range(1 + _REFINEMENTS):  # a true gradient shows what rounding has hidden
            try:
                step, length = self._solve(gradient(self.energy, x), _MEAN_ERROR)
            except Unsolved as unsolved:
                return x - np.asarray(unsolved.x), str(unsolved)
            x = x - np.asarray(step)
            if length <= _MEAN_ERROR_PER_UNKNOWN * x.size:
                return x, None
        return x, "rounding errors keep the mean from settling. Use float64"

    def deviation(self, rng: np.random.Generator) -> np.ndarray:
        """An independent draw, less the mean."""
        right = _perturbation(self.energy, rng.integers(2**32, dtype=np.uint32))
        return np.asarray(self._solve(right, _DRAW_ERROR)[0])
