"""What a blurred picture's power spectrum says of its noise and its blur (Whittle's likelihood).

At a zero of the PSF, all that is left is noise, and whatever the PSF has got wrong.
"""

import itertools
from typing import NamedTuple

import numpy as np
import scipy.fft
import scipy.interpolate
import scipy.signal

YCC = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]])
"""JPEG's luma and two chromas."""
RADII = np.linspace(0, 0.71, 48)
"""The frequencies, in cycles per pixel, at which radial spectra are tabulated."""
_MOST_BLOCKS, _BLOCK = 12, 256
_KNOTS = np.log([0.01, 0.03, 0.07, 0.15, 0.3, 0.5, 0.71])
_USUAL_SLOPE, _SLOPE_SD, _BEND_SD = -2.6, 0.5, 0.7
"""Of a scene's log power against log frequency, and of its change from knot to knot."""
_USUAL_MISFIT, _MISFIT_LOG_SD = 0.1, 1.0
_INDEPENDENT = 0.05
"""The share of a periodogram's values that count. A taper and a scene's few edges tie the rest."""
_ITERATIONS = 25


def in_ycc(picture: np.ndarray) -> np.ndarray:
    """Shaped (1 or 3, rows, columns)."""
    return picture[None] if picture.ndim == 2 else np.moveaxis(picture @ YCC.T, -1, 0)


def frequencies(shape: tuple[int, ...]) -> np.ndarray:
    """The length of each, laid out as by `rfft2`."""
    return np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1]))


def liveliest(picture: np.ndarray, side: int, count: int) -> list[tuple[slice, slice]]:
    """The blocks with the most detail, and the least that is clipped."""
    sides = np.minimum(picture.shape[:2], side).tolist()
    starts = (
        np.linspace(0, n - k, -(-2 * n // k) - 1, dtype=int)
        for n, k in zip(picture.shape, sides, strict=False)
    )
    blocks = [np.s_[i : i + sides[0], j : j + sides[1]] for i, j in itertools.product(*starts)]

    def merit(block: tuple[slice, slice]) -> float:
        part = np.atleast_3d(picture[block])[::2, ::2]
        detail = min(np.abs(np.diff(part, axis=axis)).mean() for axis in (0, 1))
        return float(detail / (1 + 300 * np.mean(part > 0.98)))

    return sorted(blocks, key=merit, reverse=True)[:count]


class Periodogram(NamedTuple):
    power: np.ndarray
    """Of each channel, such that white noise has its variance."""
    shape: tuple[int, ...]
    blocks: float
    """How many independent ones it averages."""

    @classmethod
    def of(cls, picture: np.ndarray, reach: int) -> "Periodogram":
        """Fine enough for a PSF of this width."""
        blocks = liveliest(picture, max(_BLOCK, 4 * reach), _MOST_BLOCKS)
        parts = np.stack([in_ycc(picture[block].astype(float)) for block in blocks])
        taper = np.outer(*map(_taper, shape := parts.shape[2:]))
        parts -= np.average(parts, (2, 3), taper, keepdims=True)
        power = np.mean(np.abs(scipy.fft.rfft2(taper * parts)) ** 2, 0) / np.sum(taper**2)
        return cls(power, shape, min(len(blocks), np.prod(picture.shape[:2]) / np.prod(shape)))

    def radial(self, power: np.ndarray) -> np.ndarray:
        """Its means on rings, at `RADII`."""
        rings = np.rint(frequencies(self.shape) / RADII[1]).astype(int).ravel()
        sums, counts = (np.bincount(rings, w, len(RADII)) for w in (power.ravel(), None))
        return np.interp(RADII, RADII[counts > 0], sums[counts > 0] / counts[counts > 0])

    def seen(self, psf: np.ndarray) -> np.ndarray:
        """The PSF's power, as the taper smears it."""
        lags = scipy.fft.irfft2(np.abs(scipy.fft.rfft2(psf, self.shape)) ** 2, self.shape)
        overlaps = [
            scipy.fft.ifft(np.abs(scipy.fft.fft(_taper(n), 2 * n)) ** 2).real for n in self.shape
        ]
        wrapped = ((o[: len(o) // 2] + o[len(o) // 2 :]) / o[0] for o in overlaps)
        return np.maximum(scipy.fft.rfft2(lags * np.outer(*wrapped)).real, 0)


def _taper(n: int) -> np.ndarray:
    return scipy.signal.windows.tukey(n + 2, 0.6)[1:-1]


class Fit(NamedTuple):
    sd: float
    misfit: float


def fitted(periodogram: Periodogram, gains: np.ndarray, rounding: np.ndarray) -> Fit:
    """The luma's power as a smooth scene's times `gains`, plus noise, by Fisher's scoring.

    `rounding` is a JPEG's power at `RADII`. Where the picture has less, it was rounded to nothing.
    """
    radii = frequencies(periodogram.shape)
    lowest, rings = 2.5 / min(periodogram.shape), periodogram.radial(periodogram.power[0])
    highest = RADII[(rings < rounding) & (3 * lowest < RADII)].min(initial=1)
    used = (radii > lowest) & (radii < highest)
    power, f = np.maximum(periodogram.power[0][used], 1e-16), radii[used]
    shifted = (2 * np.pi * f) ** 2 * np.interp(f, RADII, periodogram.radial(gains))
    hats = scipy.interpolate.make_interp_spline(_KNOTS, np.eye(len(_KNOTS)), 1)(np.log(f))
    slopes = np.diff(np.eye(len(_KNOTS), len(_KNOTS) + 2), axis=0) / np.diff(_KNOTS)[:, None]
    quiet = np.log(np.quantile(power, 0.3))
    rows = np.vstack(
        [
            slopes[1] / _SLOPE_SD,
            np.diff(slopes, axis=0) / _BEND_SD,
            np.eye(slopes.shape[1])[-2:] / 2,
        ]
    )
    rows[-2:] /= [[2], [_MISFIT_LOG_SD]]
    usual = np.r_[_USUAL_SLOPE * _KNOTS, quiet, 2 * np.log(_USUAL_MISFIT)]
    low = f <= np.quantile(f, 0.02)
    start = np.log(np.mean(power[low] / (gains[used] + 0.05)[low] / f[low] ** _USUAL_SLOPE))
    logs, weight = (
        usual + np.r_[np.full(len(_KNOTS), start), 0, 0],
        _INDEPENDENT * periodogram.blocks,
    )
    for _ in range(_ITERATIONS):
        scene, (noise, misfit) = np.exp(hats @ logs[:-2]), np.exp(logs[-2:])
        signal = scene * (gains[used] + misfit * shifted)
        model = signal + noise + np.interp(f, RADII, rounding)
        shares = np.c_[hats * signal[:, None], np.full_like(f, noise), scene * misfit * shifted]
        shares /= model[:, None]
        doubts = rows @ (logs - usual)
        pull = weight * (power / model - 1) @ shares - doubts @ rows
        step = np.linalg.solve(weight * shares.T @ shares + rows.T @ rows, pull)
        logs += step / max(np.abs(step).max(), 1)
        if step @ pull < 0.02:
            break
    return Fit(float(noise**0.5), float(misfit**0.5))
