"""Point-spread functions, from a file or by the name of their shape."""

import math
import os
from collections.abc import Callable

import numpy as np

from jaxinv import psfs
from jaxinv.readers.headers import FileError
from jaxinv.readers.sources import read_values, split_source

_LARGEST_REACH = 1024
_FORMS = "gaussian:SD, disc:RADIUS, box:WIDTH or motion:LENGTH[,DEGREES], in pixels"


def _square(reach: float) -> tuple[int, int]:
    if reach > _LARGEST_REACH:
        raise FileError(f"A named PSF may reach {_LARGEST_REACH} pixels from its centre at most.")
    return (2 * math.ceil(reach) + 1,) * 2


def _gaussian(sd: float) -> np.ndarray:
    return psfs.Gaussian(sd, shape=_square(int(4 * sd + 0.5)))


def _box(width: float) -> np.ndarray:
    profile = psfs.Motion(width, shape=(1, _square(width / 2)[1]))
    return profile.T * profile


def _disc(radius: float) -> np.ndarray:
    return psfs.Disc(radius, shape=_square(radius))


def _motion(length: float, degrees: float = 0) -> np.ndarray:
    return psfs.Motion(length, degrees, shape=_square(length / 2 + 1))


SHAPES: dict[str, Callable[..., np.ndarray]] = {
    "gaussian": _gaussian,
    "box": _box,
    "disc": _disc,
    "disk": _disc,
    "motion": _motion,
}


def _named(text: str) -> np.ndarray:
    name, _, listed = text.lower().partition(":")
    try:
        numbers = [float(number) for number in listed.split(",")]
    except ValueError:
        numbers = [math.nan]
    usable = np.isfinite(numbers).all() and numbers[0] > 0
    if name not in SHAPES or not usable or len(numbers) > 1 + (name == "motion"):
        raise FileError(f"The PSF {text!r} is neither a file that exists nor one of {_FORMS}.")
    return SHAPES[name](*numbers)


def trimmed(psf: np.ndarray) -> np.ndarray:
    """Without its margin of zeros, which would add unknowns that no datum sees."""
    window = []
    for length, used in zip(psf.shape[:2], np.nonzero(psf), strict=False):
        reach = np.abs(used - length // 2).max()
        window.append(slice(max(length // 2 - reach, 0), length // 2 + reach + 1))
    return psf[tuple(window)]


def read_psf(source: str | os.PathLike) -> np.ndarray:
    """The image of a point at index n // 2, scaled to sum to 1 in each channel.

    `source` is what `read_image` takes, or a shape such as `"gaussian:1.5"`.
    """
    if split_source(source)[0].exists():
        values = read_values(source)
        if np.ma.is_masked(values):
            raise FileError(f"The PSF {source} has NaN or transparent pixels. Set them to 0.")
        psf = np.asarray(values, float)
    else:
        psf = _named(os.fspath(source))
    total = psf.sum(axis=(0, 1))
    if not np.all(total > 1e-6 * np.abs(psf).sum(axis=(0, 1))):
        raise FileError(f"The PSF {source} must have a positive sum.")
    middle = psf[len(psf) // 2, psf.shape[1] // 2]
    if np.all(np.minimum(psf[0, -1], psf[-1, 0]) > middle) and np.all(psf[0, 0] >= psf):
        raise FileError(
            f"The PSF {source} is brightest in its corners. It must be a bright spot in the "
            "middle: invert it, or apply fftshift."
        )
    return trimmed(psf / total)
