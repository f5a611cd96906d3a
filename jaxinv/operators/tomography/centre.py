"""Find the centre of rotation of a scan from its sinogram."""

import warnings
from typing import Any

import numpy as np
import scipy.ndimage
import scipy.signal

from jaxinv.operators.tomography.geometry import as_degrees, as_length
from jaxinv.operators.tomography.readings import live_views

_LEAST_BINS = 16
_NARROW_SEAM_DEGREES = 2
_WIDE_SEAM_DEGREES = 5
_AIR = 0.03
"""Readings below this fraction of the largest are taken for air."""


def find_centre(sinogram: Any, degrees: Any, *, focal_length: float | None = None) -> float:
    """The bin under the axis of rotation, as `ParallelBeam` and `FanBeam` take it in `centre`.

    `sinogram` holds the line integrals, of shape (views, detectors), of a scan over 180° or more.
    A masked array marks dead readings. The axis must lie in the detector's middle four fifths.
    For a fan beam, give the distance from the source to the detector, in bins, as `focal_length`;
    its scan must be longer by the fan's angle.
    """
    degrees = as_degrees(degrees)
    live, views = live_views(sinogram, len(degrees))
    degrees, bins = degrees[live], views.shape[1]
    if bins < _LEAST_BINS or not np.ptp(views, axis=1).any():
        raise ValueError(f"`sinogram` must show an object, on at least {_LEAST_BINS} bins.")
    if focal_length is not None:
        views, degrees = _parallel_views(views, degrees, as_length(focal_length, "focal_length"))
    seam = _seam(degrees)
    if seam > _NARROW_SEAM_DEGREES and (mass := _whole_object(views)) is not None:
        return _from_moments(mass, degrees)
    if seam > _WIDE_SEAM_DEGREES:
        warnings.warn(
            "The object fills the detector and the views are few, so the centre of rotation may "
            "be off by several bins. Find it from all the views, or give `centre`.",
            stacklevel=2,
        )
    # Detail finer than the object's motion across the seam would only mislead.
    return _from_mirror(views, degrees, max(min(np.deg2rad(seam) * bins / 2, bins / 16), 1))


def _parallel_views(
    views: np.ndarray, degrees: np.ndarray, focal_length: float
) -> tuple[np.ndarray, np.ndarray]:
    """A fan's rays, regrouped by direction. Taking the middle for the axis only turns them all."""
    bins = views.shape[1]
    fan = np.rad2deg(np.arctan((np.arange(bins) - (bins - 1) / 2) / focal_length))
    angles = np.sort(degrees % 360)
    gaps = np.diff(angles, append=angles[0] + 360)
    if gaps.max() > 2.5 * np.median(gaps):  # near its ends, a short scan lacks some of the rays
        start = angles[(np.argmax(gaps) + 1) % len(angles)]
        degrees = (degrees - start) % 360
        first, last = fan[-1], max(degrees.max() + fan[0], fan[-1])
        directions = np.linspace(first, last, len(degrees))
    else:
        directions = degrees
    columns = [
        np.interp(directions + turn, degrees, column, period=360)
        for turn, column in zip(fan, views.T, strict=True)
    ]
    return np.stack(columns, axis=1), directions


def _seam(degrees: np.ndarray) -> float:
    """How near, in degrees, any two views come to being opposite."""
    seam = np.abs((degrees[:, None] - degrees) % 360 - 180).min()
    angles = np.sort(degrees % 360)
    steps = np.sort(np.diff(angles, append=angles[0] + 360))[:-1]
    if seam > min(2 * steps.max(initial=0) + _WIDE_SEAM_DEGREES, 60):
        raise ValueError(
            f"`degrees` falls {seam:.3g}° short of a half turn, which is too little to find the "
            "centre of rotation from: give `centre` yourself."
        )
    return float(seam)


def _whole_object(views: np.ndarray) -> np.ndarray | None:
    """The views with air set to 0, or None unless each has air at both ends."""
    bins = views.shape[1]
    smooth = scipy.ndimage.gaussian_filter1d(views, bins / 100)
    background = np.median(smooth[:, [0, -1]])
    solid = smooth - background > _AIR * smooth.max()
    if abs(background) > 2 * _AIR * smooth.max() or solid[:, [0, -1]].any():
        return None
    mass = (views - background) * scipy.ndimage.maximum_filter1d(solid, bins // 25 | 1)
    return mass if (mass.sum(axis=1) > 0).all() else None


def _from_moments(mass: np.ndarray, degrees: np.ndarray) -> float:
    """The centre of mass swings about the axis as a sinusoid, however few the views."""
    angles = np.deg2rad(degrees)
    design = np.stack([np.ones_like(angles), np.cos(angles), np.sin(angles)], axis=1)
    centroids = mass @ np.arange(mass.shape[1]) / mass.sum(axis=1)
    return float(np.linalg.lstsq(design, centroids)[0][0])


def _from_mirror(views: np.ndarray, degrees: np.ndarray, blur: float) -> float:
    """Mirrored about the right bin, the views continue the scan smoothly half a turn on."""
    bins = views.shape[1]
    own, other = _seam_sides(scipy.ndimage.gaussian_filter1d(views, blur, mode="nearest"), degrees)

    def overlap(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Σ a · (b mirrored), for every centre in steps of half a bin."""
        return scipy.signal.fftconvolve(a, b, axes=1)

    from_edge = np.minimum(np.arange(bins), np.arange(bins)[::-1])
    window = np.clip((from_edge - blur) / (4 * blur), 0, 1)[None]
    squares = overlap(window * (own**2 + other**2), window)
    misfit = (squares - 2 * overlap(window * own, window * other)).sum(axis=0)
    # Relative to the contrast in the overlap, or air on air would fit best.
    count = 2 * np.maximum(overlap(window, window), 1e-9)
    contrast = (squares - overlap(window * (own + other), window) ** 2 / count).sum(axis=0)
    floor = 1e-6 * contrast.max()
    cost = (misfit + floor) / (contrast + floor)
    skipped = bins // 5
    best = skipped + int(np.argmin(cost[skipped:-skipped]))
    left, middle, right = cost[best - 1 : best + 2]
    if not left > middle <= right:
        raise ValueError("`sinogram` shows no centre of rotation: give `centre` yourself.")
    return float(best + (left - right) / (2 * (left - 2 * middle + right))) / 2


def _seam_sides(views: np.ndarray, degrees: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Profiles that are mirror images if each view lies on the line between its two neighbours.

    Every view also stands, mirrored, half a turn on. Only views beside a mirrored one say anything.
    """
    count = len(views)
    circle = np.concatenate([degrees, degrees + 180]) % 360
    order = np.argsort(circle, kind="stable")
    trios = np.stack([np.roll(order, 1), order, np.roll(order, -1)])
    trios = trios[:, (order < count) & (trios >= count).any(axis=0)]
    before, after = np.diff(circle[trios], axis=0) % 360 + 1e-9
    weights = np.stack([-after, before + after, -before]) / (before + after)
    terms = weights[..., None] * views[trios % count]
    mirrored = (trios >= count)[..., None]
    return (terms * ~mirrored).sum(axis=0), -(terms * mirrored).sum(axis=0)
