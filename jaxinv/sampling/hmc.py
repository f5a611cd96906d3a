"""Hamiltonian Monte Carlo, driven by a smoothed gradient and corrected against the true energy.

Any field that depends on position alone keeps the leapfrog map reversible and volume-preserving,
so rounding the kinks lengthens the step without touching the distribution.
"""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxinv.energy.terms import Energy, Term, is_bound, total
from jaxinv.energy.walls import SOFTNESS, SoftWalls
from jaxinv.potentials import squared_modulus
from jaxinv.preconditioners.bases import FourierBasis
from jaxinv.preconditioners.preconditioner import Preconditioner
from jaxinv.preconditioners.refitting import refitted
from jaxinv.preconditioners.structural import dense_or_fourier, with_scales
from jaxinv.sampling.kernel import Info, Kernel, Steadiness, jittered_steps, retuned
from jaxinv.support.hashing import hashed_uniform, nth_seeds
from jaxinv.support.precision import placed

_ROUNDING_STEPS = 2.9
"""A kink is rounded over the distance that its argument travels in this many steps."""
_DIVERGENCE = 1000.0
_FEW_ELEMENTS = 128


class Proposal(NamedTuple):
    state: Array
    momentum: Array
    errors: Array
    """In the total energy, of each part that has a test."""


class Hamiltonian(Kernel):
    """The state is the offset from `centre`, which keeps float32 rounding out of the test."""

    name = "hmc"
    longest = 1000
    correlation = 0.2
    shortest_window = 12
    usual_target: ClassVar[float] = 0.7

    centre: Array
    bounds: tuple[Array, Array] | None
    walls: SoftWalls | None
    mass: Preconditioner
    speeds: Array
    """For each term, how fast its argument moves."""
    step_size: Array
    allowance: Array
    """The energy error that is forgiven early in warm-up. It is 0 in the run."""
    target: float = eqx.field(static=True)

    @classmethod
    def build(cls, energy: Energy, centre: Array, steady: Steadiness) -> Self:
        uneven = energy.bounded or not all(
            term.operator.linear
            and term.potential.span is None
            and jax.eval_shape(Term.curvature.fget, term).ndim == 0  # type: ignore[attr-defined]
            for term in energy.terms
        )
        mass = with_scales(dense_or_fourier(energy, centre, walls=True), uneven, energy, centre)
        return cls(*cls._settings(energy, centre, mass))

    @classmethod
    def _settings(cls, energy: Energy, centre: Array, mass: Preconditioner) -> tuple:
        smooth = all(term.potential.smooth for term in energy.without(is_bound).terms)
        tested = cls._tested_together(energy)
        step_size = min(tested**-0.25 if smooth else 1.8 * tested ** (-1 / 3), 0.5)
        step_size, length, allowance = map(placed, (step_size, 1.5, 0.0))
        bounds, walls, speeds = _prepared(energy, centre, mass)
        target = 0.85 if energy.size <= _FEW_ELEMENTS else cls.usual_target
        return length, centre, bounds, walls, mass, speeds, step_size, allowance, target

    @staticmethod
    def _tested_together(energy: Energy) -> int:
        return energy.size

    def init(self, x: Array) -> Array:
        return x - self.centre

    def moved(self, state: Array, x: Array) -> Array:
        return self.init(x) if self.walls is None else self.walls.outside(self.init(x))

    def _centred(self, energy: Energy) -> Energy:
        return energy.without(is_bound).centred(self.centre)

    def _offset(self, state: Array) -> Array:
        return state if self.walls is None else self.walls.inside(state)

    def position(self, state: Array) -> Array:
        x = self.centre + self._offset(state)
        return x if self.bounds is None else jnp.clip(x, *self.bounds)

    def _widths(self, step_size: Array, energy: Energy, part: Energy) -> list[Array]:
        """Over which the kinks of that part's terms are rounded."""
        return [
            _ROUNDING_STEPS * step_size * speed
            for term, speed in zip(energy.terms, self.speeds, strict=True)
            if any(term is kept for kept in part.terms)
        ]

    def _gradient(self, energy: Energy, widths: list[Array], state: Array) -> Array:
        offset = self._offset(state)
        parts = (term.gradient(offset, w) for term, w in zip(energy.terms, widths, strict=True))
        gradient = total(parts, jnp.zeros_like(state))
        return gradient if self.walls is None else self.walls.pull_back(state, gradient)

    def _trajectory(
        self,
        energy: Energy,
        mass: Preconditioner,
        start: Array,
        momentum: Array,
        step_size: Array,
        steps: Array,
    ) -> tuple[Array, Array]:
        """The displacement and the momentum after `steps` leapfrog steps."""
        rest, curvature = energy, (slope := jnp.zeros(()))
        if isinstance(mass.basis, FourierBasis) and mass.scales is None:
            # Terms that are diagonal in the mass's own basis need no transform of their own.
            curvature, slope, rest = energy.split_fourier(mass.basis.grid)
            if slope.ndim:
                slope = mass.gain * (slope + curvature * mass.basis.coordinates(start))
            curvature *= mass.gain**2
        widths = self._widths(step_size, energy, rest)

        def leapfrog(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            latent, momentum = carry
            gradient = mass.pull(self._gradient(rest, widths, start + mass.push(latent)))
            if slope.ndim:
                gradient += slope + curvature * latent
            momentum -= step_size * gradient
            return latent + step_size * momentum, momentum

        momentum = mass.basis.encode(momentum)
        latent, momentum = jax.lax.fori_loop(
            0, steps, leapfrog, (step_size / 2 * momentum, momentum)
        )
        return mass.push(latent - step_size / 2 * momentum), mass.basis.decode(momentum)

    def _mass(self, energy: Energy, jitter: Array) -> Preconditioner:
        return self.mass

    def _errors(
        self, energy: Energy, basis: Any, x: Array, step: Array, own: Array, kinetic: Array
    ) -> Array:
        """Of each part that has a test, given the elements' `own` changes and the kinetic ones."""
        return energy.change(x, step) + jnp.sum(own) + jnp.sum(kinetic)

    def _for_elements(self, basis: Any, accepted: Array) -> Array:
        return accepted

    def _proposed(
        self,
        energy: Energy,
        mass: Preconditioner,
        state: Array,
        momentum: Array,
        step_size: Array,
        steps: Array,
    ) -> Proposal:
        move, final = self._trajectory(energy, mass, state, momentum, step_size, steps)
        proposal, offset, own = state + move, self._offset(state), jnp.zeros(())
        if self.walls is not None:
            own = self.walls.energies(proposal) - self.walls.energies(state)
        kinetic = (final - momentum) * (final + momentum) / 2
        step = self._offset(proposal) - offset
        return Proposal(
            proposal, final, self._errors(energy, mass.basis, offset, step, own, kinetic)
        )

    def _drawn(self, key: Array, mass: Preconditioner, jitter: Array) -> tuple[Array, Array, Array]:
        """The momentum, the number of steps, and seeds for the test."""
        momentum_key, test_key = jax.random.split(key)
        steps = jittered_steps(jnp.minimum(self.length / self.step_size, self.longest), jitter)
        momentum = jax.random.normal(momentum_key, mass.basis.latent_shape)
        return momentum, steps, jax.random.key_data(test_key)

    def step(self, key: Array, state: Array, energy: Energy, jitter: Array) -> tuple[Array, Info]:
        energy, step_size = self._centred(energy), self.step_size
        momentum, steps, seeds = self._drawn(key, mass := self._mass(energy, jitter), jitter)
        if energy.size <= _FEW_ELEMENTS:  # an occasional short step gets into narrow corners
            step_size *= jnp.minimum(0.2 + 2 * hashed_uniform(nth_seeds(seeds, 1), ()), 1)
        proposal, _, errors = self._proposed(energy, mass, state, momentum, step_size, steps)
        finite = jnp.isfinite(errors)
        diverged = jnp.mean(finite & (errors > _DIVERGENCE) | ~jnp.isfinite(proposal).all())
        allowance = self.allowance / errors.size
        acceptance = jnp.where(finite, jnp.minimum(jnp.exp(allowance - errors), 1), 0)
        accepted = self._for_elements(mass.basis, hashed_uniform(seeds, errors.shape) < acceptance)
        return jnp.where(accepted, proposal, state), Info(acceptance.mean(), diverged)

    def observe(self, state: Array, energy: Energy) -> tuple[Array, ...]:
        energy = self._centred(energy)
        return state, self._gradient(energy, self._widths(self.step_size, energy, energy), state)

    def paced(self, acceptance: float | None, agility: float, forgiving: float) -> Self:
        push = 0 if acceptance is None else acceptance - self.target
        if float(self.allowance) > 0:
            push = min(push, 0)
        step_size = min(float(self.step_size) * math.exp(agility * push), 1.4)
        return retuned(self, step_size=step_size, allowance=forgiving * self.centre.size)

    def refitted(self, observations: Sequence[tuple[Array, ...]]) -> Self:
        times = len(observations)
        lag = max(times // 2, 1)
        pairs = [
            (observations[t], observations[t - lag]) for t in range(times if times > 4 else lag)
        ]
        return retuned(self, mass=refitted(self.mass, pairs))  # type: ignore[arg-type]

    def on_target(self, acceptance: float) -> bool:
        return acceptance > self.target - 0.15

    @property
    def steps(self) -> float:
        return float(self.length) / float(self.step_size)


@jax.jit
def _prepared(energy: Energy, centre: Array, mass: Preconditioner) -> tuple:
    """The kernel's `bounds`, `walls` and `speeds`."""
    speeds = _speeds(energy.without(is_bound).centred(centre), mass)
    if not energy.bounded:
        return None, None, speeds
    lower, upper = energy.bounds()
    walls = SoftWalls(lower - centre, upper - centre, SOFTNESS * mass.spread())
    return (lower, upper), walls, speeds


def _speeds(energy: Energy, mass: Preconditioner) -> Array:
    origin = jnp.zeros(energy.shape)
    speeds = []
    for term in energy.terms:
        if term.potential.smooth:
            speeds.append(jnp.zeros(()))
        elif isinstance(mass.basis, FourierBasis):
            power = jnp.mean(mass.gain**2 * term.gram_spectrum(origin, mass.basis.grid))
            share = energy.size / math.prod(term.operator.output_shape)
            speeds.append(jnp.sqrt(power * share * jnp.mean(jnp.asarray(term.scale) ** 2)))
        else:
            noise = jax.random.normal(jax.random.key(0), mass.basis.latent_shape)
            velocity = mass.push(mass.basis.encode(noise))
            moved = term.scale * (term.operator(velocity) - term.operator(origin))
            speeds.append(jnp.sqrt(squared_modulus(moved).mean()))
    return jnp.asarray(speeds).reshape(-1)
