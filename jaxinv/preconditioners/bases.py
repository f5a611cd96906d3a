"""Coordinates in which a preconditioner is diagonal.

In each, the mean of `spectrum · |coordinates(x)|²` is the quadratic form of `spectrum`.
"""

import abc
import math
from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxinv.energy.layout import Layout
from jaxinv.linalg.cosines import from_cosines, to_cosines
from jaxinv.linalg.fourier import from_fourier, to_fourier
from jaxinv.operators.general import matmul
from jaxinv.support.checks import Shape


class Basis(eqx.Module):
    """By default orthogonal, with as many coordinates as x has elements."""

    shape: Shape = eqx.field(static=True)

    @abc.abstractmethod
    def coordinates(self, x: Array) -> Array: ...

    @abc.abstractmethod
    def point(self, coordinates: Array) -> Array: ...

    def of_gradient(self, gradient: Array) -> Array:
        return self.coordinates(gradient)

    @property
    def coordinate_shape(self) -> Shape:
        return self.shape

    @property
    def latent_shape(self) -> Shape:
        """Of the white noise that `encode` turns into coordinates."""
        return self.coordinate_shape

    def encode(self, white: Array) -> Array:
        return white * white.size**0.5

    def decode(self, coordinates: Array) -> Array:
        return coordinates / coordinates.size**0.5

    def spread(self) -> Array | None:
        """Each element's sd under white noise, for a basis that holds the gains itself."""
        return None


class PixelBasis(Basis):
    def coordinates(self, x: Array) -> Array:
        return self.encode(x)

    def point(self, coordinates: Array) -> Array:
        return self.decode(coordinates)


class CosineBasis(Basis):
    def coordinates(self, x: Array) -> Array:
        return to_cosines(x)

    def point(self, coordinates: Array) -> Array:
        return from_cosines(coordinates)


class FourierBasis(Basis):
    """The half spectrum on `grid`, which is cut down to `shape`."""

    grid: Shape = eqx.field(static=True)

    def coordinates(self, x: Array) -> Array:
        return to_fourier(x, self.grid)

    def point(self, coordinates: Array) -> Array:
        return from_fourier(coordinates, self.grid, self.shape)

    @property
    def coordinate_shape(self) -> Shape:
        return (*self.grid[:-1], self.grid[-1] // 2 + 1)

    @property
    def latent_shape(self) -> Shape:
        return self.grid

    def encode(self, white: Array) -> Array:
        return self.coordinates(white)

    def decode(self, coordinates: Array) -> Array:
        return from_fourier(coordinates, self.grid, self.grid)


class DenseBasis(Basis):
    vectors: Array
    inverse: Array | None = None
    """Only `coordinates` needs it."""

    def coordinates(self, x: Array) -> Array:
        assert self.inverse is not None
        return matmul(self.inverse, x.ravel())

    def of_gradient(self, gradient: Array) -> Array:
        return matmul(gradient.ravel(), self.vectors) * gradient.size

    def point(self, coordinates: Array) -> Array:
        return matmul(self.vectors, coordinates).reshape(self.shape)

    @property
    def coordinate_shape(self) -> Shape:
        return (math.prod(self.shape),)

    def spread(self) -> Array:
        return jnp.linalg.norm(self.vectors, axis=1).reshape(self.shape) * len(self.vectors) ** 0.5


class BlockBasis(Basis):
    """A basis for each block. Their coordinates follow each other in one flat array."""

    parts: tuple[Basis, ...]
    layout: Layout = eqx.field(static=True)

    @classmethod
    def of(cls, parts: Iterable[Basis], layout: Layout) -> Basis:
        parts = tuple(parts)
        return parts[0] if layout.single else cls(layout.shape, parts, layout)

    @property
    def spectra(self) -> Layout:
        return Layout(self.layout.names, tuple(part.coordinate_shape for part in self.parts))

    @property
    def _latents(self) -> Layout:
        return Layout(self.layout.names, tuple(part.latent_shape for part in self.parts))

    @property
    def coordinate_shape(self) -> Shape:
        return self.spectra.shape

    @property
    def latent_shape(self) -> Shape:
        return self._latents.shape

    @property
    def _weights(self) -> list[float]:
        """Make the mean over all coordinates the sum of each block's own mean."""
        return [(sum(self.spectra.sizes) / size) ** 0.5 for size in self.spectra.sizes]

    def _gathered(self, method: str, layout: Layout, array: Array) -> Array:
        blocks = zip(self.parts, layout.split(array).values(), self._weights, strict=True)
        return self.spectra.join(w * getattr(part, method)(block) for part, block, w in blocks)

    def _scattered(self, method: str, layout: Layout, coordinates: Array) -> Array:
        def block(part: Basis, own: Array, weight: float) -> Array:
            own = own if isinstance(part, FourierBasis) else own.real
            return getattr(part, method)(own * (1 / weight))

        owns = self.spectra.split(coordinates).values()
        return layout.join(map(block, self.parts, owns, self._weights))

    def coordinates(self, x: Array) -> Array:
        return self._gathered("coordinates", self.layout, x)

    def of_gradient(self, gradient: Array) -> Array:
        return self._gathered("of_gradient", self.layout, gradient)

    def encode(self, white: Array) -> Array:
        return self._gathered("encode", self._latents, white)

    def point(self, coordinates: Array) -> Array:
        return self._scattered("point", self.layout, coordinates)

    def decode(self, coordinates: Array) -> Array:
        return self._scattered("decode", self._latents, coordinates)


def joined_spectrum(basis: Basis, spectra: Iterable[Any]) -> Array:
    """From one spectrum for each block."""
    return basis.spectra.join(spectra) if isinstance(basis, BlockBasis) else next(iter(spectra))


def floored(spectrum: Array) -> Array:
    """A spectrum that can be inverted, whatever the model leaves unseen."""
    spectrum = jnp.nan_to_num(spectrum, posinf=0)
    return jnp.where(spectrum.max() > 0, spectrum + 1e-8 * spectrum.max(), 1)
