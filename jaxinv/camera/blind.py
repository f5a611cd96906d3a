"""The blur of a photograph, from the photograph alone, with the scene integrated out."""

from typing import Any, NamedTuple

import numpy as np
import scipy.ndimage
import scipy.optimize

from jaxinv.camera.encodings import LINEAR, Encoding
from jaxinv.camera.noise import filled, grain
from jaxinv.camera.shake import shake
from jaxinv.camera.spectra import in_ycc, liveliest
from jaxinv.readers.psfs import SHAPES, trimmed
from jaxinv.support.checks import as_choice

SMALLEST_PICTURE = 48
_SHARP = 1.15
"""The rms radius, in pixels, of what a lens in focus and its sensor do."""


class Blur(NamedTuple):
    psf: np.ndarray
    name: str
    """As `--psf` takes it, such as `"disc:4.2"`; or `"free-form"`, or `"none"`."""
    misfit: float
    """The usual error of such an estimate, for `estimate_noise` to allow for."""


_NONE = Blur(np.ones((1, 1)), "none", 0)
_MISFIT = 0.4
"""In pixels. The spectrum would understate the error of a kernel that was fitted to it."""


def _nearest(shape: str, kernel: np.ndarray) -> Blur:
    """By the sizes of the waves, which a shift leaves alone."""
    grid = (4 * len(kernel),) * 2
    wanted = np.abs(np.fft.rfft2(kernel, grid))

    def distance(size: float) -> float:
        return float(np.sum((np.abs(np.fft.rfft2(SHAPES[shape](size), grid)) - wanted) ** 2))

    radius = _radius(kernel)
    size = scipy.optimize.minimize_scalar(distance, bounds=(0.3 * radius, 1.7 * radius)).x
    return Blur(np.asarray(SHAPES[shape](size), float), f"{shape}:{size:.3g}", _MISFIT)


def _radius(psf: np.ndarray) -> float:
    offsets = np.indices(psf.shape).T - scipy.ndimage.center_of_mass(psf)
    return float(np.sqrt(np.sum(psf.T[..., None] * offsets**2)))


def estimate_psf(picture: Any, shape: str | None = None, *, encoding: Encoding = LINEAR) -> Blur:
    """One blur for the whole picture, from where it has the most detail.

    Args:
        picture: Grey or RGB, from 0 to 1. It may be a masked array.
        shape: `"disc"` or `"gaussian"`, for the nearest of that shape. By default it is free, and
            up to a twelfth of the shorter side long, but from 31 to 95 pixels.
        encoding: Of the values.
    """
    picture = filled(picture)
    if shape is not None:
        as_choice(shape, ("disc", "gaussian"), "shape")
    if (side := min(picture.shape[:2])) < SMALLEST_PICTURE:
        raise ValueError(f"To find a blur, a picture needs {SMALLEST_PICTURE} pixels a side.")
    size = min(max(side // 12, 31), 95, side // 4) | 1
    (block,) = liveliest(picture, max(384, 8 * size), 1)
    luma = in_ycc(encoding.decode(picture[block].astype(float)))[0]
    clipped = np.atleast_3d(picture[block]).max(2) > 0.98
    # A lamp's halo would outweigh the whole scene.
    usable = ~scipy.ndimage.binary_dilation(clipped, iterations=size // 3)
    if usable.mean() < 0.25:
        usable = ~clipped
    if not usable.any() or not np.ptp(luma[usable]):
        return _NONE
    kernel = shake(luma, usable, size, float(np.median(grain(luma))))
    if not _radius(kernel) > _SHARP:
        return _NONE
    return _nearest(shape, kernel) if shape else Blur(trimmed(kernel), "free-form", _MISFIT)
