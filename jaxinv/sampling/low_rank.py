"""Hamiltonian Monte Carlo whose steps per draw do not grow as a grid is refined.

The mass matrix is the priors' precision plus the few directions that the data inform. The motion
under that Gaussian is a rotation, which is made exactly, and only the rest of the gradient kicks
(Beskos, Pinski, Sanz-Serna and Stuart).
"""

from collections.abc import Sequence
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.fitting import is_measured
from jaxinv.energy.linearisation import firmness, transposed_jacobian
from jaxinv.energy.terms import Energy
from jaxinv.preconditioners.low_rank import Informed, informed_at, low_rank, principal
from jaxinv.preconditioners.preconditioner import Preconditioner
from jaxinv.preconditioners.prior_roots import PriorRoot
from jaxinv.sampling.hmc import Hamiltonian
from jaxinv.sampling.kernel import Steadiness, retuned
from jaxinv.support.hashing import hashed_normal

_SKETCHES, _SKETCHED = 12, 32
"""Random rows of the Jacobian at a draw, and the draws from which one refit takes them."""
_SPARE_ROWS = 128
"""Beyond those at one point, for the directions into which a nonlinear map's turn."""

_sights = jax.jit(PriorRoot.adjoint)


class LowRank(Hamiltonian):
    usual_target = 0.8
    most_windows = 5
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
        return cls(*settings, informed, energy, not steady.wholly)  # type: ignore[call-arg]

    @staticmethod
    def _tested_together(energy: Energy) -> int:
        return 1 if _has_fixed_hessian(energy) else _SPARE_ROWS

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
        first, widths = mass.basis.coordinates(start), self._widths(step_size)
        cosine, sine = jnp.cos(step_size / 2), jnp.sin(step_size / 2)

        def turned(latent: Array, momentum: Array) -> tuple[Array, Array]:
            return cosine * latent + sine * momentum, cosine * momentum - sine * latent

        def leapfrog(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            latent, momentum = turned(*carry)
            gradient = mass.pull(self._gradient(energy, widths, start + mass.push(latent - first)))
            return turned(latent, momentum - step_size * (gradient - latent))

        latent, momentum = jax.lax.fori_loop(0, steps, leapfrog, (first, momentum))
        return mass.push(latent - first), momentum

    def observe(self, state: Array, energy: Energy) -> tuple[Array, ...]:
        if _has_fixed_hessian(energy):
            return ()
        measured, x = energy.only(is_measured), self.position(state)
        count, pullback = transposed_jacobian(measured, x)
        seeds = jax.lax.bitcast_convert_type(x.ravel()[np.array([0, -1])].astype("f"), jnp.uint32)
        rows = jax.vmap(pullback)(hashed_normal(seeds, jnp.zeros((_SKETCHES, count))))
        return (rows.reshape(_SKETCHES, -1) * (self.informed.firmness / firmness(measured)),)

    def refitted(self, observations: Sequence[tuple[Array, ...]]) -> Self:
        """Half of the Hessian so far, and half of its mean over these draws."""
        if not any(observations):
            return self
        sketches = np.concatenate([rows for (rows,) in observations])
        sketches = np.resize(sketches[::-1], (_SKETCHED, *sketches.shape[1:]))
        old, sketches = np.asarray(self.informed.rows), np.concatenate(sketches)
        rows = np.concatenate([old, np.nan_to_num(sketches) / len(sketches) ** 0.5]) / 2**0.5
        rows, _ = principal(rows, _sights(self.mass.basis.root, rows.T), len(old))  # type: ignore[attr-defined]
        informed = self.informed._replace(rows=rows)
        return retuned(self, informed=informed, mass=low_rank(self.typical, informed))


def _has_fixed_hessian(energy: Energy) -> bool:
    return all(term.quadratic for term in energy.only(is_measured).terms)
