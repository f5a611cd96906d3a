"""Carries the variables along when parameters change, so that neither holds the other back.

Given x, a parameter is fixed far more tightly than the data fix it: α by the roughness of x, a
PSF by the data that x must still explain. So x moves too, roughly from its conditional at the old
parameters to that at the new ones. Frequencies that the prior holds follow its scale, and those
that the data hold keep explaining them. This is a partially non-centred parametrisation
(Papaspiliopoulos, Roberts and Sköld). Its Jacobian is exact, so a poor map costs only time.
"""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.fitting import is_measured
from jaxinv.energy.linearisation import firmness
from jaxinv.energy.parameters import Parameters
from jaxinv.energy.terms import Energy, is_bound, is_constraint, total
from jaxinv.energy.walls import SOFTNESS, SoftWalls
from jaxinv.energy.widths import wall_precision
from jaxinv.expressions.algebra import is_symbolic
from jaxinv.preconditioners.bases import (
    Basis,
    BlockBasis,
    FourierBasis,
    PixelBasis,
    floored,
    joined_spectrum,
)
from jaxinv.preconditioners.low_rank import (
    Informed,
    LowRankBasis,
    has_few_data,
    informed_at,
    may_have_low_rank,
)

FEW = 8
"""Up to so many parameters, each gets fields of its own, whose gains are tuned."""
LARGE = 4096
"""From so many elements, one draw shows the curvature, and the parameters are narrow enough for
one linear map to suit all their values."""
_ROUNDING = 3.0
"""The width of a kink, as the posterior mean feels it."""
_NUDGE = 0.02


Carrier = Callable[[Array], tuple[Array, Array]]
"""For a change of t: the step from x, and −log of the Jacobian."""


class Transport(eqx.Module):
    anchor: Array
    """The t for which it was made."""

    @abc.abstractmethod
    def from_point(self, energy_at: Callable[[Array], Energy], x: Array, t: Array) -> Carrier: ...


class LowRankTransport(Transport):
    """Through the white coordinates of the model, linearised at `centre`.

    In a linear Gaussian model, the parameters then move as if x were integrated out.
    """

    centre: Array
    informed: Informed
    pull: Array
    """The likelihoods' gradient at the centre, over the square of their firmness."""
    slopes: Array
    """Of `pull`, for each parameter."""

    def _frame(self, energy_at: Callable, t: Array) -> tuple[LowRankBasis, Array]:
        """And the white coordinates of the centre, about the mean."""
        basis = LowRankBasis.of(energy := energy_at(t), self.informed)
        pull = self.pull + _combined(t - self.anchor, self.slopes)
        pull *= firmness(energy.only(is_measured)) ** 2
        return basis, basis.of_gradient(pull + energy.without(is_measured).gradient(self.centre))

    def from_point(self, energy_at: Callable[[Array], Energy], x: Array, t: Array) -> Carrier:
        basis, shift = self._frame(energy_at, t)
        white = basis.coordinates(x - self.centre)
        origin = basis.point(white)

        def carried(change: Array) -> tuple[Array, Array]:
            later, own = self._frame(energy_at, t + change)
            step = later.point(white + (shift - own)) - origin
            return step, jnp.sum(basis.log_volumes() - later.log_volumes())

        return carried


class DiagonalTransport(Transport):
    """x(t) = centre + exp(logs(t)) z + shift(t), where `logs` are diagonal in `basis`.

    Under bounds it acts on what the walls map to x. Both functions are 0 at the `anchor`.
    """

    basis: Basis
    centre: Array
    walls: SoftWalls | None

    @abc.abstractmethod
    def _fields_from(self, energy_at: Callable, t: Array) -> tuple[Array, Callable]:
        """shift(t), and for a change of t those of the logs, the shift and the logs' trace."""

    def from_point(self, energy_at: Callable[[Array], Energy], x: Array, t: Array) -> Carrier:
        free = x if self.walls is None else self.walls.outside(x)
        shift, changes = self._fields_from(energy_at, t)
        coordinates = self.basis.coordinates(free - self.centre - shift)

        def carried(change: Array) -> tuple[Array, Array]:
            logs, shift, trace = changes(change)
            step = self.basis.point(jnp.expm1(logs) * coordinates) + shift
            if self.walls is None:
                return step, -trace
            cost = jnp.sum(self.walls.energies(free + step) - self.walls.energies(free)) - trace
            return self.walls.inside(free + step) - self.walls.inside(free), cost

        return carried


class LinearTransport(DiagonalTransport):
    """With one field of each kind for each of a few parameters."""

    rates: Array
    shifts: Array
    traces: Array

    def _fields_from(self, energy_at: Callable, t: Array) -> tuple[Array, Callable]:
        def changes(change: Array) -> tuple[Array, ...]:
            return tuple(_combined(change, a) for a in (self.rates, self.shifts, self.traces))

        return _combined(t - self.anchor, self.shifts), changes

    @jax.jit
    def mixed(self, gains: Array) -> "LinearTransport":
        """With one field for each row of `gains`, which weighs the present ones."""
        fields = (
            jax.vmap(_combined, (0, None))(gains, a) for a in (self.rates, self.shifts, self.traces)
        )
        anchor = self.anchor[: len(gains)]
        return LinearTransport(anchor, self.basis, self.centre, self.walls, *fields)


class WienerTransport(DiagonalTransport):
    """The stand-in is made anew at each t: for a whole PSF, or an operator that varies widely."""

    mean: Array
    gradient: Array
    """At the mean and the anchor."""
    damping: Any
    """Of the shift, where walls hold the mean."""

    def _fields(self, energy: Energy) -> tuple[Array, Array]:
        spectrum, gradient = _stand_in(energy, self.mean, self.basis)
        shift = _newton_step(self.basis, spectrum, gradient - self.gradient)
        return -jnp.log(spectrum) / 2, self.damping * shift

    def _fields_from(self, energy_at: Callable, t: Array) -> tuple[Array, Callable]:
        present = self._fields(energy_at(t))

        def changes(change: Array) -> tuple[Array, ...]:
            logs, shift = map(jnp.subtract, self._fields(energy_at(t + change)), present)
            return logs, shift, jnp.sum(_multiplicities(self.basis) * logs)

        return present[1], changes


def _combined(amounts: Array, fields: Array) -> Array:
    # XLA fuses a short sum into its neighbours, but not a product.
    return total(amount * field for amount, field in zip(amounts, fields, strict=True))


def transport_maker(typical: Energy, parameters: int) -> Callable[..., Transport] | None:
    """None with walls other than a box with room in it: nearly every move would cross one."""
    rest = typical.without(is_bound)
    confined = rest.only(is_constraint).terms or (rest.extended_valued and not typical.bounded)
    pinned = typical.bounded and np.equal(*jax.device_get(typical).bounds(np)).any()
    if confined or pinned:
        return None
    ranked = not typical.bounded and parameters <= FEW and may_have_low_rank(typical)
    return low_rank_transport if ranked and has_few_data(typical) else diagonal_transport


def _basis(block: Energy) -> Basis:
    if all(term.operator.pointwise for term in block.terms):
        return PixelBasis(block.shape)
    return FourierBasis(block.shape, block.shape)


def _parts(basis: Basis) -> tuple[Basis, ...]:
    return basis.parts if isinstance(basis, BlockBasis) else (basis,)


def _multiplicities(basis: Basis) -> Array:
    def of_part(part: Basis) -> Array:
        if not isinstance(part, FourierBasis):
            return jnp.ones(())
        paired = 2 * np.arange(part.coordinate_shape[-1]) % part.grid[-1] == 0
        return jnp.where(paired, 1.0, 2.0)

    return joined_spectrum(basis, map(of_part, _parts(basis)))


def _stand_in(energy: Energy, mean: Array, basis: Basis) -> tuple[Array, Array]:
    """The precision and the gradient of a Gaussian that is like the posterior near its mean."""

    def precision(block: Energy, own: Array, part: Basis) -> Array:
        if isinstance(part, PixelBasis):
            return floored(block.gauss_newton_product(jnp.ones_like(own)))
        return floored(block.spectrum(own, block.shape))

    blocks = zip(energy.blocks(mean), _parts(basis), strict=True)
    spectrum = joined_spectrum(basis, (precision(*block, part) for block, part in blocks))
    return spectrum, energy.without(is_bound).gradient(mean, _ROUNDING)


def _newton_step(basis: Basis, spectrum: Array, gradient: Array) -> Array:
    return -basis.point(basis.of_gradient(gradient) * (1 / spectrum))


def _walls(
    energy: Energy, mean: Array, basis: Basis, spectrum: Array
) -> tuple[SoftWalls | None, Array, Any]:
    """The walls, the centre behind them, and how they scale a shift."""
    if not energy.bounded:
        return None, mean, 1.0
    blocks = basis.spectra.split(spectrum).values() if isinstance(basis, BlockBasis) else [spectrum]
    spread = energy.layout.join(
        jnp.sqrt(1 / own if isinstance(part, PixelBasis) else jnp.mean(1 / own))
        for own, part in zip(blocks, _parts(basis), strict=True)
    )
    walls = SoftWalls(*energy.bounds(), SOFTNESS * spread)
    centre, held = walls.outside(mean), 1 + spread**2 * wall_precision(energy, mean)
    return walls, centre, 1 / (held * jnp.maximum(walls.slope(centre), 1e-3))


@jax.jit
def diagonal_transport(
    symbolic: Energy, parameters: Parameters, t: Array, mean: Array
) -> Transport:
    """Each of a few parameters gets three fields, one kind after the other, to be `mixed`.

    They are the stand-in's change of shape, its change of place, and its change of shape applied
    to the mean itself.
    """
    typical = symbolic.given(parameters.values(t))
    basis = BlockBasis.of([_basis(block) for block, _ in typical.blocks(mean)], typical.layout)
    bends = symbolic.size < LARGE and is_symbolic([term.operator for term in symbolic.terms])
    if bends or parameters.size > FEW:
        spectrum, gradient = _stand_in(typical, mean, basis)
        walls, centre, damping = _walls(typical, mean, basis, spectrum)
        return WienerTransport(t, basis, centre, walls, mean, gradient, jnp.asarray(damping, float))

    def stand_in(t: Array) -> tuple[tuple[Array, Array], Array]:
        spectrum, gradient = _stand_in(symbolic.given(parameters.values(t)), mean, basis)
        return (-jnp.log(spectrum) / 2, gradient), spectrum

    derivatives, spectrum = jax.jacfwd(stand_in, has_aux=True)(t)
    rates, pushes = (
        jnp.nan_to_num(jnp.moveaxis(a, -1, 0), posinf=0, neginf=0) for a in derivatives
    )
    walls, centre, damping = _walls(typical, mean, basis, spectrum)
    shifts = jax.vmap(lambda push: damping * _newton_step(basis, spectrum, push))(pushes)
    own = jax.vmap(lambda rate: basis.point(rate * basis.coordinates(centre)))(rates)
    shifts = jnp.concatenate([jnp.zeros_like(shifts), shifts, own])
    rates = jnp.concatenate([rates, jnp.zeros_like(rates), jnp.zeros_like(rates)])
    traces = jax.vmap(lambda rate: jnp.sum(_multiplicities(basis) * rate))(rates)
    return LinearTransport(jnp.tile(t, 3), basis, centre, walls, rates, shifts, traces)


@jax.jit
def given_at(symbolic: Energy, parameters: Parameters, t: Array) -> Energy:
    return symbolic.given(parameters.values(t))


@jax.jit
def _pulls(symbolic: Energy, parameters: Parameters, t: Array, x: Array) -> tuple[Array, Array]:
    def pull(t: Array) -> Array:
        measured = given_at(symbolic, parameters, t).only(is_measured)
        return measured.gradient(x) / firmness(measured) ** 2

    # Differences, since a user's solver may have no second derivative.
    pulls = jax.lax.map(pull, t + _NUDGE * jnp.eye(len(t) + 1, len(t), -1))
    return pulls[0], (pulls[1:] - pulls[0]) / _NUDGE


def low_rank_transport(symbolic: Energy, parameters: Parameters, t: Any, mean: Array) -> Transport:
    informed = informed_at(given_at(symbolic, parameters, t), mean)
    assert informed is not None
    return LowRankTransport(jnp.asarray(t), mean, informed, *_pulls(symbolic, parameters, t, mean))
