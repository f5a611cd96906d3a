"""A photograph's encoding and noise, from trial restorations of its liveliest part."""

import math
from typing import Any

import numpy as np
import scipy.ndimage
import scipy.signal

from jaxinv.camera.encodings import LINEAR, SRGB, Encoding
from jaxinv.camera.likelihood import Camera
from jaxinv.camera.noise import Noise, filled, noise_of
from jaxinv.camera.preview import Preview, preview
from jaxinv.camera.spectra import liveliest

_SIDE, _WIDTHS, _ITERATIONS = 256, 4, 40
_TRIAL_MISFITS = 0.0, 0.15
"""In pixels. With more, a trial would not have to explain the picture."""
_MOST_MISFIT = 1.0
"""Beyond it, the spectrum has been misread, or the PSF is simply another."""


def _trial(
    picture: np.ndarray, psf: np.ndarray, noise: Noise, encoding: Encoding, clipping: Any
) -> tuple[np.ndarray, Preview]:
    (block,) = liveliest(picture, max(_SIDE, _WIDTHS * max(psf.shape)), 1)
    camera = Camera(psf, picture[block], noise=noise, encoding=encoding, clipping=clipping)
    return picture[block], preview(camera, _ITERATIONS)


def choose_encoding(
    picture: Any,
    psf: np.ndarray,
    *,
    clipping: tuple[float, float] | None = None,
    step: float = 0,
    jpeg: Any = None,
) -> Encoding:
    """Linear or sRGB, whichever explains the picture better. Under the wrong one, edges ring.

    The arguments are those of `estimate_noise`.
    """
    noise = noise_of(picture := filled(picture), psf, step, jpeg, _TRIAL_MISFITS)
    return min((LINEAR, SRGB), key=lambda own: _trial(picture, psf, noise, own, clipping)[1].energy)


def estimate_noise(
    picture: Any,
    psf: np.ndarray,
    *,
    encoding: Encoding = LINEAR,
    clipping: tuple[float, float] | None = None,
    step: float = 0,
    jpeg: Any = None,
    least_misfit: float = 0,
) -> Noise:
    """The noise of a blurred picture, grey or RGB, with values from 0 to 1.

    Args:
        picture: It may be a masked array.
        psf: Its blur.
        encoding: As for `Camera`.
        clipping: Likewise.
        step: Between the values that its file can hold, such as 1/255.
        jpeg: For luma and any chromas, the 8×8 quantisation steps and the factor of subsampling.
        least_misfit: In pixels, for a PSF that was itself fitted to this picture.
    """
    picture, misfits = filled(picture), (least_misfit, max(_MOST_MISFIT, least_misfit))
    if encoding.is_linear and clipping is None:
        return noise_of(picture, psf, step, jpeg, misfits)
    # Both fill in the spectrum's zeros, so look at what a plain camera would have recorded.
    noise = noise_of(picture, psf, step, jpeg, _TRIAL_MISFITS)
    part, found = _trial(picture, psf, noise, encoding, clipping)

    def blurred(x: np.ndarray) -> np.ndarray:
        whole = scipy.signal.fftconvolve(np.atleast_3d(x), np.atleast_3d(psf), "valid", (0, 1))
        return whole.reshape(part.shape)

    black, white = clipping or (-math.inf, math.inf)
    misses = part - encoding.encode(blurred(encoding.decode(found.x))).clip(black, white)
    # Round a lamp the trial is far from done.
    lamps = scipy.ndimage.maximum_filter(np.atleast_3d(part).max(2) >= white, max(psf.shape))
    misses[lamps & (lamps.mean() < 0.5)] = 0
    return noise_of(picture, psf, step, jpeg, misfits, blurred(found.x.clip(max=white)) + misses)
