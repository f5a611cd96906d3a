"""All by which a photograph differs from its blurred scene, found from the photograph alone."""

import dataclasses
import functools
from typing import Any

import numpy as np
import scipy.ndimage

from jaxinv.camera.spectra import RADII, YCC, Periodogram, fitted, in_ycc, liveliest

_LEVELS = np.linspace(0, 1, 6)
_MOST_RATIO = 2.5
"""Of the noise at one brightness to the usual."""
_FAINT = 40.0
"""Waves with this many times the noise's power set the misfit's level. Stronger ones have more
misfit but are restored in spite of it, and counting it there fades them by 3 dB."""
_FINEST = 0.35
"""In cycles per pixel. A lens leaves little of a scene beyond it."""
_EDGE_SHARE = 0.5
"""Of the misfit's variance, what follows the local detail. The rest lies everywhere."""
_HALO = 3.0
"""Every error in a lamp's blur or compression shows. With less it rings, with more it spreads."""
_OUTLIER = 8.0
"""In sds of the noise."""
_MAD = 0.6745


@dataclasses.dataclass(frozen=True, eq=False)
class Noise:
    """Gaussian noise with a radial spectrum, and an sd that varies from place to place.

    `Noise(sd)` is white. `estimate_noise` fills in the rest.
    """

    sd: float
    """Of the white part, in each channel."""
    misfit: float = 0.0
    """The blur's error, as the distance in pixels by which a random shift would cause it."""
    coloured: Any = 0.0
    """The power beside the white part: of luma and chromas, at 48 frequencies from 0 to 0.71."""
    by_brightness: Any = (1.0,) * len(_LEVELS)
    """Factors on the sd, at even levels from black to white."""
    usual_detail: float = 1.0
    edge_share: float = 0.0
    """How much of the variance follows the local detail, over the `usual_detail`."""
    halo: float = 0.0
    """By what factor, less 1, the sd is greater round what is clipped at white."""

    def __post_init__(self) -> None:
        if not 0 < self.sd < np.inf:
            raise ValueError(f"`sd` must be greater than 0, not {self.sd!r}.")

    @property
    def level(self) -> float:
        """The sd of the white noise that is most like it."""
        return float(np.sqrt(self.spectra(1)[0, RADII < _FINEST].mean()))

    def spectra(self, channels: int) -> np.ndarray:
        """At `RADII`. Noise that is independent in R, G and B is nearly so in luma and chromas."""
        white = self.sd**2 * (np.sum(YCC**2, 1, keepdims=True) if channels > 1 else 1)
        return (white + np.broadcast_to(self.coloured, (3, len(RADII)))[:channels]).astype(float)

    def factors(self, picture: np.ndarray) -> np.ndarray:
        """On the sd of each pixel."""
        luma = in_ycc(picture)[0]
        level = np.interp(scipy.ndimage.gaussian_filter(luma, 2), _LEVELS, self.by_brightness)
        share = self.edge_share
        return np.sqrt((1 - share) * level**2 + share * _detail(luma) / self.usual_detail)


def _detail(luma: np.ndarray) -> np.ndarray:
    return scipy.ndimage.gaussian_filter(scipy.ndimage.gaussian_gradient_magnitude(luma, 1) ** 2, 3)


def grain(luma: np.ndarray) -> np.ndarray:
    """Its finest waves, as large as white noise would make them."""
    return np.abs(np.diff(np.diff(luma, 2, 0), 2, 1)) / (6 * _MAD)


def _by_brightness(parts: list[np.ndarray]) -> np.ndarray:
    sizes = np.concatenate([grain(part) for part in parts], axis=None)
    levels = np.concatenate([scipy.ndimage.uniform_filter(p, 3)[1:-1, 1:-1] for p in parts], None)
    nearest = np.rint(np.where(levels < 0.97, levels, -1) / _LEVELS[1])
    bins = {level: sizes[nearest == k] for k, level in enumerate(_LEVELS)}
    found = {
        level: own[own <= np.quantile(own, 0.8)].mean()
        for level, own in bins.items()
        if len(own) > 300
    }
    if not found or not (usual := sizes[sizes <= np.quantile(sizes, 0.8)].mean()):
        return np.ones(len(_LEVELS))
    ratios = np.interp(_LEVELS, list(found), list(found.values())) / usual
    return np.clip(ratios, 1 / _MOST_RATIO, _MOST_RATIO)


def _of_jpeg(steps: np.ndarray, shrink: float, power: np.ndarray) -> np.ndarray:
    """A coefficient is known to within its step, and a shrunken chroma has lost its short waves."""
    radii = np.hypot(*np.indices((8, 8))).ravel() / (16 * shrink)
    weights = np.exp(-(((RADII[:, None] - radii) * 16 * shrink) ** 2).clip(max=200))
    rounding = shrink**2 * (weights @ steps.ravel() ** 2 / weights.sum(1)) / 12
    if shrink == 1:
        return rounding
    kept = np.cos(np.pi * np.minimum(RADII * shrink / 2, 0.45)) ** 3
    return (rounding + (1 - kept) ** 2 * power) / kept**2


def filled(picture: Any) -> np.ndarray:
    """With the nearest known value in place of each that is masked."""
    values, missing = np.ma.getdata(picture), np.ma.getmaskarray(picture)
    if not missing.any():
        return values
    holes = np.atleast_3d(missing).any(2)
    nearest = scipy.ndimage.distance_transform_edt(holes, None, False, True)
    return np.where(missing, values[*nearest], values)


def noise_of(
    picture: Any,
    psf: np.ndarray,
    step: float,
    jpeg: Any,
    misfits: tuple[float, float],
    plain: Any = None,
) -> Noise:
    """With a misfit between those two. `plain` is a part as a linear camera would have seen it."""
    picture, psf = filled(picture), np.atleast_3d(psf).mean(2)
    periodogram = Periodogram.of(picture if plain is None else plain, max(psf.shape))
    powers = np.array([periodogram.radial(own) for own in periodogram.power])
    rounded = np.zeros_like(powers)
    for channel, ((steps, shrink), power) in enumerate(zip(jpeg or (), powers, strict=False)):
        rounded[channel] = _of_jpeg(steps, shrink, power)
    fit = fitted(periodogram, periodogram.seen(psf), rounded[0])
    parts = [in_ycc(picture[block])[0] for block in liveliest(picture, 256, 12)]
    # Where the blur leaves every wave, the spectrum cannot tell grain from texture.
    # A JPEG has lost its finest grain.
    coarse = (p[:-1:2, :-1:2] + p[1::2, :-1:2] + p[:-1:2, 1::2] + p[1::2, 1::2] for p in parts)
    sizes = [grain(part) / 2 for part in coarse] if jpeg else list(map(grain, parts))
    sd = min(fit.sd, float(np.median(sizes)))
    sd = max(sd / (np.linalg.norm(YCC[0]) if picture.ndim == 3 else 1), step / 12**0.5, 1e-4)
    white = Noise(sd).spectra(len(powers))
    powers, misfit = np.maximum(powers - white, 0), float(np.clip(fit.misfit, *misfits))
    floor = (white + rounded)[0]
    clearness = np.minimum.accumulate(np.log(powers[0, 1:] / floor[1:] + 1e-9))
    faint = min(np.interp(-np.log(_FAINT), -clearness, RADII[1:]), _FINEST)
    wrong = (2 * np.pi * faint * misfit) ** 2 * np.array(
        [[np.interp(faint, RADII, p)] for p in powers]
    )
    total = np.interp(faint, RADII, floor) + wrong[0, 0]
    edge_share = float(_EDGE_SHARE * wrong[0, 0] / total)
    white_share = white[0, 0] / total / (1 - edge_share)
    by_brightness = np.sqrt(1 + white_share * (_by_brightness(parts) ** 2 - 1))
    detail = float(np.mean([_detail(part) for part in parts])) or 1.0
    return Noise(sd, misfit, wrong + rounded, by_brightness, detail, edge_share, _HALO)


def find_outliers(picture: Any) -> np.ndarray:
    """Hot and dead pixels: those that stand out from their neighbours as no blurred scene does."""
    values = np.atleast_3d(filled(picture))
    padded = np.pad(values, ((1, 1), (1, 1), (0, 0)), "reflect")
    rows, columns = values.shape[:2]
    around = [
        padded[i : i + rows, j : j + columns] for i, j in np.ndindex(3, 3) if (i, j) != (1, 1)
    ]
    least, most = functools.reduce(np.minimum, around), functools.reduce(np.maximum, around)
    sd = max(np.median(grain(values[:1024, :1024, 0])), 0.004)
    margin = _OUTLIER * sd + (most - least)
    return ((values > most + margin) | (values < least - margin)).reshape(np.shape(picture))
