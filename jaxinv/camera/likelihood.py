"""How a scene becomes a photograph."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.ndimage
from jax import Array

from jaxinv.camera.encodings import LINEAR, Encoding
from jaxinv.camera.noise import Noise, filled
from jaxinv.camera.spectra import RADII, YCC, frequencies
from jaxinv.energy.terms import Term
from jaxinv.linalg.fourier import fast_grid
from jaxinv.model.likelihood import Likelihood
from jaxinv.operators import Convolution, Operator
from jaxinv.potentials import Square
from jaxinv.support.checks import Shape, as_real

BALANCE = np.eye(3) + 1 / 3 - YCC[0]
"""To RGB, from channels whose plain mean is the luma. A Fourier preconditioner is exact for these,
so a search that stops early has no false colours."""
_SHOULDER = 0.004
"""Over which clipping sets in, since noise lies between the light and the limit."""
_HALO_WIDTH = 3.0
"""In pixels: about half of a JPEG's block."""
_WRAP = 8
"""Pixels between opposite borders, so that the whitening does not join them."""


def _mixed(planes: Any, matrix: np.ndarray) -> Any:
    """XLA fuses these sums, but not a product with a matrix."""
    return [sum(float(w) * plane for w, plane in zip(row, planes, strict=True)) for row in matrix]


def _padded(shape: Shape) -> Shape:
    return fast_grid(tuple(n + _WRAP for n in shape))


def _spread(radial: Any, grid: Shape) -> Any:
    """Each row, over a half spectrum."""
    places = frequencies(grid) / RADII[1]
    below, share = places.astype(np.int32), (places % 1).astype(np.float32)
    return (1 - share) * radial[:, below] + share * radial[:, below + 1]


class Residuals(Operator):
    """The whitened difference between a scene's photograph and the data. Channels come first."""

    blur: Convolution
    """With a first axis over the channels in each of its arrays."""
    data: Any
    weights: Any
    clipped: Any
    """1 at white, −1 at black, and else 0."""
    gains: Array
    """The whitening of luma and chromas, at `RADII`."""
    whitening: Array
    """The same, at each frequency of the padded data."""
    encoding: Encoding = eqx.field(static=True)
    input_shape: Shape = eqx.field(static=True)
    balanced: bool = eqx.field(static=True, default=False)
    """Whether the scene is given before `BALANCE`."""

    @property
    def output_shape(self) -> Shape:
        return (*self.data.shape[1:], *self.input_shape[2:])

    @property
    def linear(self) -> bool:
        return False

    @property
    def is_monotone(self) -> bool:
        return True

    def frozen(self) -> Operator:
        return self

    def apply(self, x: Array) -> Array:
        planes = x[None] if x.ndim == 2 else jnp.moveaxis(x, -1, 0)
        light = self.encoding.decode(
            jnp.stack(_mixed(planes, BALANCE)) if self.balanced else planes
        )
        misses = self.encoding.encode(jax.vmap(Convolution.apply)(self.blur, light)) - self.data
        if self.clipped is not None:
            short = -self.clipped * misses
            short = (short + jnp.sqrt(short**2 + _SHOULDER**2)) / 2
            misses = jnp.where(self.clipped == 0, misses, -self.clipped * short)
        misses *= self.weights
        misses = jnp.stack(_mixed(misses, YCC)) if x.ndim == 3 else misses
        rows, columns = misses.shape[1:]
        grid = _padded(misses.shape[1:])
        white = jnp.fft.irfft2(self.whitening * jnp.fft.rfft2(misses, grid), grid)
        white = white[:, :rows, :columns]
        return white[0] if x.ndim == 2 else jnp.moveaxis(white, 0, -1)

    def gram_spectrum(self, grid: Shape) -> Array:
        """In a flat place. Along the channels, the two waves are about the luma and the chromas."""
        blur = jax.vmap(lambda own: own.gram_spectrum(grid[:2]))(self.blur).mean(0)
        spectra = jnp.mean(self.weights**2) * blur * _spread(self.gains, grid[:2]) ** 2
        if len(grid) == 2:
            return spectra[0]
        rows, columns = grid[:2]
        mirrored = jnp.roll(spectra[:, ::-1, (columns - 1) // 2 : 0 : -1], 1, 1)
        whole = jnp.concatenate([spectra, mirrored], 2)
        shares = np.abs(np.fft.rfft(YCC @ BALANCE if self.balanced else YCC)) ** 2 / 3
        return jnp.stack(_mixed(whole, shares.T), -1).reshape(rows, columns, 2)


class Camera(Likelihood):
    """A photograph of the scene x: blurred in linear light, encoded, clipped, and noisy.

    x is in the photograph's own encoding, and is larger than it by the PSF, since the scene goes
    on past the border. `frame` picks out the photograph's part.

    Args:
        psf: The blur; with a last axis of 3 it differs between the colours.
        picture: Grey, or (rows, columns, 3). A masked array marks missing and outlying values.
        noise: A `Noise`, such as `estimate_noise` gives.
        encoding: Of the values, with 1 for white.
        clipping: (black, white). A value at or past either says only that the light went as far.
    """

    operator: Residuals

    def __init__(
        self,
        psf: Any,
        picture: Any,
        *,
        noise: Noise,
        encoding: Encoding = LINEAR,
        clipping: tuple[float, float] | None = None,
    ) -> None:
        psf, data = as_real(psf, "psf", exact=True), as_real(filled(picture), "picture", exact=True)
        if data.ndim != 2 and data.shape[2:] != (3,):
            raise ValueError(f"`picture` must be grey or (rows, columns, 3), not {data.shape}.")
        if psf.ndim < 2 or psf.shape[2:] not in ((), data.shape[2:]):
            raise ValueError(f"`psf` has shape {psf.shape}, but `picture` has {data.shape}.")
        scene = tuple(n + k - 1 for n, k in zip(data.shape[:2], psf.shape, strict=False))
        planes = np.moveaxis(np.atleast_3d(data), -1, 0)
        psfs = np.broadcast_to(
            np.moveaxis(np.atleast_3d(psf), -1, 0), (len(planes), *psf.shape[:2])
        )
        blurs = (Convolution(own, scene, boundary="valid").frozen() for own in psfs)
        seen = ~np.moveaxis(np.atleast_3d(np.ma.getmaskarray(picture)), -1, 0)
        clipped, factors = None, noise.factors(np.asarray(data))
        if clipping is not None:
            clipped = (planes >= clipping[1]).astype(np.float32) - (planes <= clipping[0])
            near = scipy.ndimage.gaussian_filter(1.0 * (clipped > 0).any(0), _HALO_WIDTH)
            factors *= 1 + noise.halo * np.minimum(4 * near, 1)
        self.operator = Residuals(
            jax.tree.map(lambda *parts: np.stack(parts), *blurs),
            planes,
            seen / factors,
            clipped,
            gains := noise.spectra(len(planes)) ** -0.5,
            _spread(gains, _padded(data.shape[:2])),
            encoding,
            (*scene, *data.shape[2:]),
        )

    @property
    def _margins(self) -> list[tuple[int, int]]:
        return [((k - 1) // 2, k // 2) for k in self.operator.blur.psf.shape[1:]]

    @property
    def frame(self) -> tuple[slice, ...]:
        pairs = zip(self._margins, self.operator.output_shape, strict=False)
        return tuple(slice(before, before + n) for (before, _), n in pairs)

    @property
    def start(self) -> np.ndarray:
        """The picture, continued past its border: a good `x0`."""
        planes = np.pad(self.operator.data, [(0, 0), *self._margins], "edge")
        return np.moveaxis(planes, 0, -1).reshape(self.operator.input_shape)

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        return (Term(Square(), self.operator),)
