"""Hamiltonian Monte Carlo whose steps per draw do not grow as a grid is refined.

The mass matrix is the priors' precision plus the few directions that the data inform. The motion
under that Gaussian is a rotation, which is made exactly, and only the rest of the gradient kicks
(Beskos, Pinski, Sanz-Serna and Stuart).
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.fitting import is_measured
from jaxinv.energy.linearisation import sketch
from jaxinv.energy.terms import Energy
from jaxinv.preconditioners.low_rank import Informed, informed_at, low_rank, principal
from jaxinv.preconditioners.preconditioner import Preconditioner, pushed
from jaxinv.preconditioners.prior_roots import rooted_terms
from jaxinv.sampling.hmc import Hamiltonian, Proposal
from jaxinv.sampling.kernel import Info, Steadiness, retuned
from jaxinv.support.hashing import hashed_uniform
from jaxinv.support.precision import placed

_SKETCHED = 16
"""The draws over which one refit averages the Hessian."""
_WILDEST = 4
"""No draw counts for more than so many times the usual one."""
_SPARE_ROWS = 32
"""Beyond those at one point, for the directions into which a nonlinear map's turn."""
_LIGHTER = 0.15
"""The mean Hessian also counts directions that are stiff only now and then, and would slow them."""
_BENT_LENGTH = 3.0
"""The least for a nonlinear map. Warm-up is too short to see the ends of its curved ridges."""
_LEVELS, _SHORTENING = 4, 2
"""How many steps are tried, and by what factor they differ."""
_FAILURE = 3.0
"""An error in the energy at which a trajectory would hardly ever be accepted, one way or back."""
_HARDEST_KICK = 1000.0
"""Of its square, beyond one for each element. A trajectory that meets it has come apart."""


class _Attempts(NamedTuple):
    level: Array
    back: Array
    """Whether a trajectory has worked, and the longer steps are now tried from its `end`."""
    end: Proposal
    first_error: Array
    done: Array


class LowRank(Hamiltonian):
    usual_target = 0.85
    longest_first_window, most_windows = 12, 4
    """The mass comes from Jacobians, and needs few draws."""
    observed_draws = _SKETCHED

    informed: Informed
    typical: Energy
    follows: bool = eqx.field(static=True)
    """Whether parameters change the mass from step to step."""

    @classmethod
    def build(cls, energy: Energy, centre: Array, steady: Steadiness) -> Self:
        informed = informed_at(energy, centre, insist=True)
        assert informed is not None
        spare = 0 if _has_fixed_hessian(energy) else _SPARE_ROWS
        rows = jax.device_put(np.pad(informed.rows, ((0, spare), (0, 0))))
        informed = informed._replace(rows=rows)
        settings = cls._settings(energy, centre, low_rank(energy, informed))
        kernel = cls(*settings, informed, energy, not steady.wholly)  # type: ignore[call-arg]
        noise = np.random.default_rng(0).standard_normal((_SKETCHED, energy.size), centre.dtype)
        return kernel._averaged_over(pushed(kernel.mass, each) for each in noise)

    @staticmethod
    def _tested_together(energy: Energy) -> int:
        return 1 if _has_fixed_hessian(energy) else 100  # about as many directions are informed

    def bounded(self, stretch: float) -> float:
        bent = not _has_fixed_hessian(self.typical)
        return super().bounded(max(stretch, bent * _BENT_LENGTH / float(self.length)))

    def _mass(self, energy: Energy, jitter: Array) -> Preconditioner:
        return low_rank(energy, self.informed) if self.follows else self.mass

    def _trajectory(
        self,
        energy: Energy,
        mass: Preconditioner,
        start: Array,
        momentum: Array,
        step_size: Array,
        steps: Array,
    ) -> tuple[Array, Array]:
        basis: Any = mass.basis
        first, root = basis.coordinates(start), basis.root
        # Where the root is exact, its own term's gradient is the white coordinates themselves.
        exact = rooted_terms(energy)
        rest = energy.without(lambda term: any(term is own for own in exact.terms))
        widths = self._widths(step_size, energy, rest)
        slope = root.adjoint(exact.gradient(start).ravel())
        cosine, sine = jnp.cos(step_size / 2), jnp.sin(step_size / 2)

        def turned(latent: Array, momentum: Array) -> tuple[Array, Array]:
            return cosine * latent + sine * momentum, cosine * momentum - sine * latent

        def leapfrog(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            latent, momentum = turned(*carry[1:])
            white = basis.shrunk(latent - first, basis.mixing)
            state = start + root.colour(white).reshape(start.shape)
            gradient = root.adjoint(self._gradient(rest, widths, state).ravel())
            gradient = basis.shrunk(gradient + slope + root.exact * white, basis.mixing.T)
            kick = step_size * (gradient - latent)
            latent, momentum = turned(latent, momentum - kick)
            unstable = ~(jnp.sum(kick**2) < _HARDEST_KICK + len(kick))
            return jnp.where(unstable, -1, carry[0] - 1), latent, momentum

        left, latent, momentum = jax.lax.while_loop(
            lambda carry: carry[0] > 0, leapfrog, (steps, first, momentum)
        )
        # The solver is spared a wild point, and the test fails.
        latent = jnp.where(left, first, latent)
        return mass.push(latent - first), jnp.where(left, jnp.inf, momentum)

    def step(self, key: Array, state: Array, energy: Energy, jitter: Array) -> tuple[Array, Info]:
        """A trajectory that fails is tried with shorter steps, lest a stiff tail trap the chain.

        That is reversible if the longer steps fail on the way back too (delayed rejection, as in
        Modi, Barnett and Carpenter).
        """
        energy = self._centred(energy)
        momentum, steps, seeds = self._drawn(key, mass := self._mass(energy, jitter), jitter)

        def attempt(so_far: _Attempts) -> _Attempts:
            level, back, end, first_error, _ = so_far
            x, p = (
                jnp.where(back, *pair) for pair in ((end.state, state), (-end.momentum, momentum))
            )
            parts = _SHORTENING**level
            found = self._proposed(energy, mass, x, p, self.step_size / parts, steps * parts)
            works = jnp.abs(found.errors) < _FAILURE + self.allowance
            end = jax.tree.map(lambda kept, new: jnp.where(back, kept, new), end, found)
            end = end._replace(errors=jnp.where(back == works, jnp.inf, end.errors))
            first_error = jnp.where(back | (level > 0), first_error, found.errors)
            level = jnp.where(back | works, level - 1, level + 1)
            done = (back & works) | (level < 0) | (level == _LEVELS)
            return _Attempts(level, back | works, end, first_error, done)

        no, zero = jnp.array(False), jnp.zeros(())
        first = _Attempts(jnp.array(0), no, Proposal(state, momentum, zero), zero, no)
        level, _, end, first_error, _ = jax.lax.while_loop(lambda a: ~a.done, attempt, first)
        accepted = hashed_uniform(seeds, ()) < jnp.exp(self.allowance - end.errors)
        # Warm-up tunes the longest step.
        acceptance = jnp.nan_to_num(jnp.minimum(jnp.exp(self.allowance - first_error), 1))
        return jnp.where(accepted, end.state, state), Info(acceptance, 1.0 * (level == _LEVELS))

    def observe(self, state: Array, energy: Energy) -> tuple[Array, ...]:
        return (self._offset(state),)

    def refitted(self, observations: Sequence[tuple[Array, ...]]) -> Self:
        return self._averaged_over(np.concatenate([each for (each,) in observations])[-_SKETCHED:])

    def _averaged_over(self, offsets: Iterable[Any]) -> Self:
        """With half of the Hessian so far, and half of its mean at these offsets from the centre.

        The stiffest directions turn from draw to draw, and the mean covers where they go.
        """
        if _has_fixed_hessian(self.typical):
            return self
        measured, rng = self.typical.only(is_measured), np.random.default_rng(0)
        points = (np.clip(np.add(self.centre, x), *self.bounds or (None, None)) for x in offsets)
        sketches = np.stack([sketch(measured, placed(x), rng) for x in points])
        sizes = np.linalg.norm(sketches, axis=(1, 2), keepdims=True) + 1e-30
        sketches *= np.minimum(_WILDEST**0.5 * np.median(sizes) / sizes, 1)
        sketches *= (_LIGHTER / len(sketches)) ** 0.5
        rows = np.concatenate([self.informed.rows, *sketches]) / 2**0.5
        informed, _ = principal(self.typical, rows, len(self.informed.rows))
        return retuned(self, informed=informed, mass=low_rank(self.typical, informed))


def _has_fixed_hessian(energy: Energy) -> bool:
    return all(term.quadratic for term in energy.only(is_measured).terms)
