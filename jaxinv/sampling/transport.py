"""Carries the variables along when parameters change, so that neither holds the other back.

Given x, a parameter is fixed far more tightly than the data fix it: α by the roughness of x, a
PSF by the data that x must still explain. So x moves too, roughly from its conditional at the old
parameters to that at the new ones. Frequencies that the prior holds follow its scale, and those
that the data hold keep explaining them. This is a partially non-centred parametrisation
(Papaspiliopoulos, Roberts and Sköld). Its Jacobian is exact, so a poor map costs only time.
"""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.parameters import Parameters
from jaxinv.energy.terms import Energy, is_bound, is_constraint, total
from jaxinv.energy.walls import SOFTNESS, SoftWalls
from jaxinv.energy.widths import wall_precision
from jaxinv.preconditioners.bases import (
    Basis,
    BlockBasis,
    FourierBasis,
    PixelBasis,
    floored,
    joined_spectrum,
)

_MOST_VALUES = 2**27
"""In the rates and shifts of all the parameters: a gigabyte, with their copies."""
_ROUNDING = 3.0
"""The width of a kink, as the posterior mean feels it."""


class Transport(eqx.Module):
    """x(t) = centre + exp(t · rates) z + t · shifts, where `rates` are diagonal in `basis`.

    Under bounds it acts on what the walls map to x.
    """

    basis: Basis
    centre: Array
    walls: SoftWalls | None
    rates: Array
    shifts: Array
    traces: Array
    """Of the rates: the slopes of the Jacobian's logarithm."""

    def from_point(self, x: Array, t: Array) -> Callable[[Array], tuple[Array, Array]]:
        """For a change of t: the step from x, and −log of the Jacobian."""
        free = x if self.walls is None else self.walls.outside(x)
        coordinates = self.basis.coordinates(free - self.centre - _combined(t, self.shifts))

        def carried(change: Array) -> tuple[Array, Array]:
            step = self.basis.point(jnp.expm1(_combined(change, self.rates)) * coordinates)
            step += _combined(change, self.shifts)
            cost = -jnp.sum(change * self.traces)
            if self.walls is None:
                return step, cost
            cost += jnp.sum(self.walls.energies(free + step) - self.walls.energies(free))
            return self.walls.inside(free + step) - self.walls.inside(free), cost

        return carried

    @jax.jit
    def mixed(self, gains: Array) -> "Transport":
        """With one field for each row of `gains`, which weighs the present ones."""
        fields = (
            jax.vmap(_combined, (0, None))(gains, a) for a in (self.rates, self.shifts, self.traces)
        )
        return Transport(self.basis, self.centre, self.walls, *fields)


def _combined(amounts: Array, fields: Array) -> Array:
    if len(amounts) <= 8:  # XLA fuses a short sum into its neighbours, but not a product
        return total(amount * field for amount, field in zip(amounts, fields, strict=True))
    return jnp.tensordot(amounts, fields, 1, precision="highest")


def can_transport(energy: Energy, parameters: int) -> bool:
    """Not past walls other than a box with room in it: nearly every move would cross one."""
    rest = energy.without(is_bound)
    walled = rest.only(is_constraint).terms or (rest.extended_valued and not energy.bounded)
    pinned = energy.bounded and np.equal(*jax.device_get(energy).bounds(np)).any()
    return not (walled or pinned) and 2 * parameters * energy.size <= _MOST_VALUES


def _basis(block: Energy) -> Basis:
    if all(term.operator.pointwise for term in block.terms):
        return PixelBasis(block.shape)
    return FourierBasis(block.shape, block.shape)


def _multiplicities(basis: Basis) -> Array:
    if not isinstance(basis, FourierBasis):
        return jnp.ones(())
    paired = 2 * np.arange(basis.coordinate_shape[-1]) % basis.grid[-1] == 0
    return jnp.where(paired, 1.0, 2.0)


@jax.jit(static_argnums=4)
def candidates(
    symbolic: Energy, parameters: Parameters, t: Array, mean: Array, apart: bool
) -> Transport:
    """The fields of a Gaussian that stands in for the posterior near its mean, for each parameter.

    They are its change of shape, and its change of place. With `apart` they stay separate, in
    that order, and are followed by the change of shape applied to the mean itself.
    """
    typical = symbolic.given(parameters.values(t))
    parts = [_basis(block) for block, _ in typical.blocks(mean)]
    basis = BlockBasis.of(parts, typical.layout)

    def precision(block: Energy, own: Array, part: Basis) -> Array:
        if isinstance(part, PixelBasis):
            return floored(block.gauss_newton_product(jnp.ones_like(own)))
        return floored(block.spectrum(own, block.shape))

    def stand_in(t: Array) -> tuple[tuple[Array, Array], Array]:
        energy = symbolic.given(parameters.values(t))
        blocks = zip(energy.blocks(mean), parts, strict=True)
        spectrum = joined_spectrum(basis, (precision(*block, part) for block, part in blocks))
        gradient = energy.without(is_bound).gradient(mean, _ROUNDING)
        return (-jnp.log(spectrum) / 2, gradient), spectrum

    (rates, pushes), spectrum = jax.jacfwd(stand_in, has_aux=True)(t)
    rates, pushes = (
        jnp.nan_to_num(jnp.moveaxis(a, -1, 0), posinf=0, neginf=0) for a in (rates, pushes)
    )
    shifts = jax.vmap(lambda push: -basis.point(basis.of_gradient(push) / spectrum))(pushes)
    walls, centre = None, mean
    if typical.bounded:
        blocks = (
            basis.spectra.split(spectrum).values() if isinstance(basis, BlockBasis) else [spectrum]
        )
        spread = typical.layout.join(
            jnp.sqrt(1 / own if isinstance(part, PixelBasis) else jnp.mean(1 / own))
            for own, part in zip(blocks, parts, strict=True)
        )
        walls = SoftWalls(*typical.bounds(), SOFTNESS * spread)
        centre = walls.outside(mean)
        held = 1 + spread**2 * wall_precision(typical, mean)
        shifts /= held * jnp.maximum(walls.slope(centre), 1e-3)
    if apart:
        own = jax.vmap(lambda rate: basis.point(rate * basis.coordinates(centre)))(rates)
        shifts = jnp.concatenate([jnp.zeros_like(shifts), shifts, own])
        rates = jnp.concatenate([rates, jnp.zeros_like(rates), jnp.zeros_like(rates)])
    counts = joined_spectrum(basis, map(_multiplicities, parts))
    traces = jax.vmap(lambda rate: jnp.sum(counts * rate))(rates)
    return Transport(basis, centre, walls, rates, shifts, traces)
