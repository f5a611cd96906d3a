"""Hamiltonian Monte Carlo, driven by a rounded force and corrected against the true energy.

Any force that depends on position alone keeps the leapfrog map reversible and volume-preserving,
so rounding the kinks lengthens the step without touching the distribution.
"""

import math
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.terms import Energy, is_bound, total
from jaxinv.linalg.fourier import to_fourier
from jaxinv.potentials import squared_modulus
from jaxinv.preconditioners.structural import FourierMetric, Metric, structural_metric, with_scales
from jaxinv.sampling.kernel import Hyperparameters, Info, Kernel, jittered_steps
from jaxinv.sampling.walls import SoftWalls

_ROUNDING_STEPS = 2.9
"""A kink is rounded over the distance that its argument travels in this many steps."""
_SOFTNESS = 0.7
"""The walls' softness, in posterior sds."""
_DIVERGENCE = 1000.0
_FEW_UNKNOWNS = 128


class Hamiltonian(Kernel):
    """The state is the offset from `centre`, which keeps float32 rounding out of the test."""

    name = "hmc"
    longest = 1000
    correlation = 0.2
    shortest_window = 12

    energy: Energy
    """Of the offset, without the bounds."""
    centre: Array
    bounds: tuple[Array, Array] | None
    walls: SoftWalls | None
    metric: Metric
    speeds: Array
    """For each term, how fast its argument moves."""
    step_size: Array
    allowance: Array
    """The energy error that is forgiven early in warm-up. It is 0 in the run."""
    target: float = eqx.field(static=True)

    @classmethod
    def build(cls, energy: Energy, given: Hyperparameters, centre: Array) -> Self:
        uneven = energy.bounded or not all(
            term.operator.linear and term.curvature.ndim == 0 for term in energy.terms
        )
        fixed = energy.given(given)
        metric = with_scales(structural_metric(fixed, centre, walls=True), uneven, fixed, centre)
        centred, walls = _centred(energy, centre, metric)
        smooth = all(term.potential.smooth for term in centred.terms)
        step_size = min(energy.size**-0.25 if smooth else 1.8 * energy.size ** (-1 / 3), 0.5)
        step_size, length, allowance = (
            jnp.asarray(np.asarray(value, centre.dtype)) for value in (step_size, 1.5, 0)
        )
        return cls(
            length,
            centred,
            centre,
            energy.bounds() if energy.bounded else None,
            walls,
            metric,
            _speeds(centred.given(given), metric),
            step_size,
            allowance,
            target=0.85 if energy.size <= _FEW_UNKNOWNS else 0.7,
        )

    def init(self, key: Array, x: Array) -> Array:
        return x - self.centre

    def _offset(self, state: Array) -> Array:
        return state if self.walls is None else self.walls.inside(state)

    def position(self, state: Array) -> Array:
        x = self.centre + self._offset(state)
        return x if self.bounds is None else jnp.clip(x, *self.bounds)

    def _gradient(self, energy: Energy, widths: list[Array], state: Array) -> Array:
        offset = self._offset(state)
        parts = (term.gradient(offset, w) for term, w in zip(energy.terms, widths, strict=True))
        gradient = total(parts, jnp.zeros_like(state))
        return gradient if self.walls is None else self.walls.pull_back(state, gradient)

    def _trajectory(
        self, energy: Energy, start: Array, momentum: Array, step_size: Array, steps: Array
    ) -> tuple[Array, Array]:
        """The displacement and the momentum after `steps` leapfrog steps."""
        metric, rest = self.metric, energy
        curvature = slope = jnp.zeros(())
        if isinstance(metric, FourierMetric) and metric.scales is None:
            # Terms that are diagonal in the metric's own basis need no transform of their own.
            curvature, slope, rest = energy.split_fourier(metric.grid)
            if slope.ndim:
                slope = metric.gain * (slope + curvature * to_fourier(start, metric.grid))
            curvature *= metric.gain**2
        widths = [
            _ROUNDING_STEPS * step_size * speed
            for term, speed in zip(energy.terms, self.speeds, strict=True)
            if any(term is kept for kept in rest.terms)
        ]

        def leapfrog(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            latent, momentum = carry
            gradient = metric.pull(self._gradient(rest, widths, start + metric.push(latent)))
            if slope.ndim:
                gradient += slope + curvature * latent
            momentum -= step_size * gradient
            return latent + step_size * momentum, momentum

        momentum = metric.encode(momentum)
        latent, momentum = jax.lax.fori_loop(
            0, steps, leapfrog, (step_size / 2 * momentum, momentum)
        )
        return metric.push(latent - step_size / 2 * momentum), metric.decode(momentum)

    def step(
        self, key: Array, state: Array, given: Hyperparameters, jitter: Array
    ) -> tuple[Array, Info]:
        energy = self.energy.given(given)
        momentum_key, test_key = jax.random.split(key)
        test, shrink = jax.random.uniform(test_key, (2,))
        step_size = self.step_size
        if energy.size <= _FEW_UNKNOWNS:  # an occasional short step gets into narrow corners
            step_size *= jnp.minimum(0.2 + 2 * shrink, 1)
        steps = jittered_steps(jnp.minimum(self.length / self.step_size, self.longest), jitter)
        momentum = jax.random.normal(momentum_key, self.metric.latent_shape)
        move, final = self._trajectory(energy, state, momentum, step_size, steps)

        proposal, offset = state + move, self._offset(state)
        error = jnp.sum((final - momentum) * (final + momentum)) / 2
        error += energy.change(offset, self._offset(proposal) - offset)
        if self.walls is not None:
            error += jnp.sum(self.walls.energies(proposal) - self.walls.energies(state))
        diverged = jnp.isfinite(error) & (error > _DIVERGENCE) | ~jnp.isfinite(move).all()
        error = jnp.where(jnp.isfinite(error), error - self.allowance, jnp.inf)
        acceptance = jnp.minimum(jnp.exp(-error), 1)
        return jnp.where(test < acceptance, proposal, state), Info(acceptance, diverged)

    def observe(self, state: Array, given: Hyperparameters) -> tuple[Array, ...]:
        widths = list(_ROUNDING_STEPS * self.step_size * self.speeds)
        return state, self._gradient(self.energy.given(given), widths, state)

    def paced(self, acceptance: float | None, agility: float, forgiving: float) -> Self:
        push = 0 if acceptance is None else acceptance - self.target
        if float(self.allowance) > 0:
            push = min(push, 0)
        step_size = min(float(self.step_size) * math.exp(agility * push), 1.4)
        return self.replace(step_size=step_size, allowance=forgiving * self.energy.size)

    def refitted(self, observations: tuple[np.ndarray, ...]) -> Self:
        times = len(observations[0])
        lag = max(times // 2, 1)
        moves, pulls = (
            (rows - np.roll(rows, lag, axis=0))[: times if times > 4 else lag].reshape(
                -1, *rows.shape[2:]
            )
            for rows in observations
        )
        usable = np.isfinite(pulls).reshape(len(pulls), -1).all(1) & moves.reshape(
            len(moves), -1
        ).any(1)
        if usable.sum() < 2:
            return self
        return self.replace(metric=self.metric.refitted(moves[usable], pulls[usable]))

    def on_target(self, acceptance: float) -> bool:
        return acceptance > self.target - 0.15

    @property
    def steps(self) -> float:
        return float(self.length) / float(self.step_size)


@jax.jit
def _centred(energy: Energy, centre: Array, metric: Metric) -> tuple[Energy, SoftWalls | None]:
    walls = None
    if energy.bounded:
        lower, upper = energy.bounds()
        walls = SoftWalls(lower - centre, upper - centre, _SOFTNESS * metric.spread())
    return energy.without(is_bound).centred(centre), walls


@jax.jit
def _speeds(energy: Energy, metric: Metric) -> Array:
    origin = jnp.zeros(energy.shape)
    speeds = []
    for term in energy.terms:
        if term.potential.smooth:
            speeds.append(jnp.zeros(()))
        elif isinstance(metric, FourierMetric):
            power = jnp.mean(metric.gain**2 * term.gram_spectrum(origin, metric.grid))
            share = energy.size / math.prod(term.operator.output_shape)
            speeds.append(jnp.sqrt(power * share * jnp.mean(jnp.asarray(term.scale) ** 2)))
        else:
            velocity = metric.push(jax.random.normal(jax.random.key(0), metric.latent_shape))
            moved = term.scale * (term.operator(velocity) - term.operator(origin))
            speeds.append(jnp.sqrt(squared_modulus(moved).mean()))
    return jnp.asarray(speeds).reshape(-1)
