"""Point-spread functions, from a file or by the name of their shape."""

import math
import os
from collections.abc import Callable

import numpy as np

from jaxinv.readers.headers import FileError
from jaxinv.readers.sources import read_values, split_source

_LARGEST_REACH = 1024
_FORMS = "gaussian:SD, disc:RADIUS, box:WIDTH or motion:LENGTH[,DEGREES], in pixels"


def _offsets(reach: float) -> np.ndarray:
    if reach > _LARGEST_REACH:
        raise FileError(f"A named PSF may reach {_LARGEST_REACH} pixels from its centre at most.")
    return np.arange(-math.ceil(reach), math.ceil(reach) + 1)


def _gaussian(sd: float) -> np.ndarray:
    profile = np.exp(-((_offsets(int(4 * sd + 0.5)) / sd) ** 2) / 2)
    return np.outer(profile, profile)


def _box(width: float) -> np.ndarray:
    profile = np.clip((width + 1) / 2 - np.abs(_offsets(width / 2)), 0, 1)
    return np.outer(profile, profile)


def _disc(radius: float) -> np.ndarray:
    offsets = _offsets(radius)
    return np.clip(radius + 0.5 - np.hypot(offsets[:, None], offsets), 0, 1)


def _motion(length: float, degrees: float = 0) -> np.ndarray:
    offsets = _offsets(length / 2 + 1)
    turned = (offsets - 1j * offsets[:, None]) * np.exp(-1j * np.deg2rad(degrees))
    along, across = (length + 1) / 2 - np.abs(turned.real), 1 - np.abs(turned.imag)
    return np.round(np.clip(along, 0, 1) * np.clip(across, 0, 1), 9)


_SHAPES: dict[str, Callable[..., np.ndarray]] = {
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
    if name not in _SHAPES or not usable or len(numbers) > 1 + (name == "motion"):
        raise FileError(f"The PSF {text!r} is neither a file that exists nor one of {_FORMS}.")
    return _SHAPES[name](*numbers)


def _trimmed(psf: np.ndarray) -> np.ndarray:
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
        psf = read_values(source).astype(float)
        if np.ma.is_masked(psf):
            raise FileError(f"The PSF {source} has NaN or transparent pixels. Set them to 0.")
        psf = np.asarray(psf)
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
    return _trimmed(psf / total)
