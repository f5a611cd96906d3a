"""Hamiltonian Monte Carlo in tiles, whose step does not shrink as the image grows.

Strips as wide as the terms' span stand still. The tiles between them are then independent, so each
has a trajectory and an accept test of its own. The strips move at every transition.
"""

import functools
import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy.fft
from jax import Array

from jaxinv.energy.terms import Energy, is_bound, total
from jaxinv.preconditioners.bases import Basis, FourierBasis
from jaxinv.preconditioners.preconditioner import Preconditioner
from jaxinv.sampling.hmc import Hamiltonian
from jaxinv.support.checks import Shape

_TAPER = 3
"""Elements over which a tile's motion fades into the strip, so that its rim is not stiff."""
_WIDTHS_PER_TILE = 4
"""In lost widths. The step goes as the tile's size to the −¼, which makes this the best."""
_OVERHEAD = 1.1, 2.0
"""A step's cost in tiles, where a potential's own work outweighs the transforms, and elsewhere."""
_PACES = np.array([1, 4, 7])
"""Of the strips along each axis, in jitters: no element then stands still twice running."""


class TileBasis(Basis):
    """The half spectrum of each tile, on the torus of x rolled by `shift`."""

    tile: Shape = eqx.field(static=True)
    strip: Shape = eqx.field(static=True)
    shift: Array

    @property
    def _counts(self) -> Shape:
        return tuple(-(-n // side) for n, side in zip(self.shape, self.tile, strict=True))

    @property
    def _axes(self) -> Shape:
        return tuple(range(-len(self.tile), 0))

    @property
    def latent_shape(self) -> Shape:
        return *self._counts, *self.tile

    @property
    def _window(self) -> Array:
        def along(n: int, side: int, strip: int) -> np.ndarray:
            places = np.arange(n)
            left = np.minimum(side - places % side, n - places)
            depth = np.minimum(places % side + 1 - strip, left)
            return np.clip(depth / (_TAPER if strip and side < n else 1), 0, 1)

        factors = np.ix_(*map(along, self.shape, self.tile, self.strip))
        return functools.reduce(jnp.multiply, factors, jnp.ones(()))

    def _cut(self, rolled: Array) -> Array:
        padded = jnp.pad(rolled, [(0, -n % k) for n, k in zip(self.shape, self.tile, strict=True)])
        order = np.arange(2 * rolled.ndim).reshape(-1, 2).T.ravel()
        return padded.reshape(np.ravel([self._counts, self.tile], "F")).transpose(order)

    def _joined(self, tiles: Array) -> Array:
        order = np.arange(tiles.ndim).reshape(2, -1).T.ravel()
        whole = tiles.transpose(order).reshape(np.multiply(self._counts, self.tile))
        return whole[*map(slice, self.shape)]

    def encode(self, white: Array) -> Array:
        return jnp.fft.rfftn(white, axes=self._axes)

    def decode(self, coordinates: Array) -> Array:
        return jnp.fft.irfftn(coordinates, self.tile, self._axes)

    def coordinates(self, x: Array) -> Array:
        return self.encode(self._cut(self._window * jnp.roll(x, self.shift, self._axes)))

    def point(self, coordinates: Array) -> Array:
        rolled = self._window * self._joined(self.decode(coordinates))
        return jnp.roll(rolled, -self.shift, self._axes)

    def sums(self, x: Array, latent: Array) -> Array:
        """Of both, over each tile."""
        return (self._cut(jnp.roll(x, self.shift, self._axes)) + latent).sum(self._axes)

    def for_elements(self, values: Array) -> Array:
        """Each tile's value, for each of its elements."""
        tiles = jnp.broadcast_to(jnp.expand_dims(values, self._axes), self.latent_shape)
        return jnp.roll(self._joined(tiles), -self.shift, self._axes)

    def resampled(self, spectrum: Array, grid: Shape) -> Array:
        """A half spectrum on `grid`, at the frequencies of a tile."""
        waves = [*map(np.fft.fftfreq, self.tile[:-1]), np.fft.rfftfreq(self.tile[-1])]
        places = [np.trunc(f * n).astype(int) for f, n in zip(waves, grid, strict=True)]
        half = (*grid[:-1], grid[-1] // 2 + 1)
        own = jnp.broadcast_to(spectrum, half)[np.ix_(*places)]
        # Through a real kernel and back, so that opposite frequencies have equal gains.
        return self.encode(self.decode(own + 0j)).real


def _layout(energy: Energy) -> tuple[Shape, Shape, float]:
    """The tile, the strip, and by what factor they should speed up the draws."""
    spans: Any = [term.span for term in energy.without(is_bound).terms]
    if not spans or any(span is None for span in spans) or energy.shape[3:]:
        return energy.shape, energy.shape, 0.0

    def along(n: int, strip: int) -> tuple[int, int, float]:
        lost = strip + _TAPER
        count = max(round(n / (_WIDTHS_PER_TILE * lost)), 1)
        side = scipy.fft.next_fast_len(-(-n // count), real=True)
        gain = (1 - lost / side) * (n / side) ** 0.25
        return (side, strip, gain) if gain > 1 else (n, 0, 1.0)

    tile, strip, gains = zip(*map(along, energy.shape, map(int, np.max(spans, 0))), strict=True)
    return tile, strip, math.prod(gains)


def pays(energy: Energy) -> bool:
    costly = any(term.potential.span for term in energy.terms)
    return energy.layout.single and _layout(energy)[2] > _OVERHEAD[not costly]


class Tiled(Hamiltonian):
    usual_target = 0.78
    """Tiles differ, and the stiffest must move too."""

    @staticmethod
    def _tested_together(energy: Energy) -> int:
        return math.prod(_layout(energy)[0])

    def _mass(self, energy: Energy, jitter: Array) -> Preconditioner:
        whole, (tile, strip, _) = self.mass, _layout(energy)
        assert isinstance(whole.basis, FourierBasis)
        shift = (jitter * _PACES[: len(tile)] % 1 * np.array(tile)).astype(int)
        basis = TileBasis(energy.shape, tile, strip, shift)
        return Preconditioner(basis, basis.resampled(whole.gain, whole.basis.grid), whole.scales)

    def _errors(
        self, energy: Energy, basis: TileBasis, x: Array, step: Array, own: Array, kinetic: Array
    ) -> Array:
        return basis.sums(own + step * total(t.secant(x, step) for t in energy.terms), kinetic)

    def _for_elements(self, basis: TileBasis, accepted: Array) -> Array:
        return basis.for_elements(accepted)
