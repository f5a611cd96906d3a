"""Filtered back-projection for a flat detector (Kak and Slaney, chapter 3)."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
import scipy.ndimage
from jax import Array

from jaxinv.operators.tomography.geometry import Geometry
from jaxinv.operators.tomography.readings import live_views
from jaxinv.support.checks import as_choice, as_real, shaped

_LEAST_WEDGE_DEGREES = 20
_TAPER_DEGREES = 20


def filtered_back_projection(geometry: Geometry, sinogram: Any, window: str) -> Array:
    as_choice(window, ("none", "hann"), "window")
    if np.ma.is_masked(sinogram):
        live, sinogram = live_views(sinogram, len(geometry.degrees))
        geometry = dataclasses.replace(geometry, degrees=tuple(np.array(geometry.degrees)[live]))
    shape = len(geometry.degrees), geometry.detectors
    sinogram = shaped(as_real(sinogram, "sinogram"), shape, "sinogram")
    return _reconstruct(geometry, sinogram, _reading_weights(geometry), window)


def _taper(fraction: np.ndarray) -> np.ndarray:
    return np.sin(np.pi / 2 * np.clip(fraction, 0, 1)) ** 2


def _reading_weights(geometry: Geometry) -> np.ndarray:
    """The angle, in radians, that each reading stands for.

    A line may be measured from both of its ends. The two readings then share it, smoothly since
    the ramp filter turns steps into streaks; for a short scan this acts as Parker's weights do.
    """
    degrees = np.round(geometry.degrees, 4) % 360
    angles, view, repeats = np.unique(degrees, return_inverse=True, return_counts=True)
    gaps = np.diff(angles, append=angles[0] + 360)
    usual = np.quantile(gaps, 0.5, method="lower")
    missing = gaps > max(2.5 * usual, _LEAST_WEDGE_DEGREES)
    # The views that border a missing wedge reach as far into it as they do away from it.
    steps = np.where(missing, usual, gaps)
    steps[missing] = np.maximum(np.roll(steps, 1), np.roll(steps, -1))[missing]
    wedges = np.stack([angles + gaps / 2, (gaps - steps) / 2], axis=1)[missing]
    arcs = ((steps + np.roll(steps, 1)) / 2 / repeats)[view, None]

    def scanned(angle: np.ndarray) -> np.ndarray:
        from_wedges = [np.abs((angle - middle + 180) % 360 - 180) - half for middle, half in wedges]
        return _taper(np.min([np.full_like(angle, 360), *from_wedges], axis=0) / _TAPER_DEGREES)

    def on_detector(bins: np.ndarray) -> np.ndarray:
        from_edge = np.minimum(bins + 0.5, geometry.detectors - 0.5 - bins)
        return _taper(from_edge / (0.1 * geometry.detectors))

    bins = np.arange(geometry.detectors)
    fan_angle = np.arctan(geometry.offsets() * geometry.divergence)
    here = scanned(degrees[:, None])
    share = here / (here + scanned(degrees[:, None] + 180 - 2 * np.rad2deg(fan_angle)))
    # Where a fan's first and last views meet, the share would jump along the detector.
    share = scipy.ndimage.gaussian_filter1d(share, geometry.detectors / 50)
    own, other = share * on_detector(bins), (1 - share) * on_detector(2 * geometry.centre - bins)
    return np.deg2rad(arcs) * np.cos(fan_angle) * own / (own + other)


def _ramp(geometry: Geometry, length: int, window: str) -> np.ndarray:
    # Sampled in space: sampling |frequency| instead would lose the image's mean.
    lag = np.minimum(np.arange(length), length - np.arange(length))
    kernel = np.where(lag == 0, 0.25, -(lag % 2) / (np.pi * np.maximum(lag, 1)) ** 2)
    frequency = np.fft.rfftfreq(length)
    # A pixel wider than a bin averages over its bins, so that their noise does not alias.
    excess = np.sqrt(max((geometry.pixel_size / geometry.spacing) ** 2 - 1, 0))
    response = np.fft.rfft(kernel).real * np.sinc(frequency * excess) / geometry.spacing
    return response * np.cos(np.pi * frequency) ** 2 if window == "hann" else response


@functools.partial(jax.jit, static_argnums=(0, 3))
def _reconstruct(geometry: Geometry, sinogram: Array, weights: Array, window: str) -> Array:
    # Views fade out beyond the detector, so that a wider object leaves no bright rim.
    bins = geometry.detectors
    beyond = np.abs(np.arange(-bins, 2 * bins) - (bins - 1) / 2) - (bins - 1) / 2
    extended = jnp.pad(sinogram * weights, ((0, 0), (bins, bins)), mode="edge")
    extended *= _taper(1 - 4 * beyond / bins)[None]
    length = scipy.fft.next_fast_len(5 * bins, real=True)
    spectra = jnp.fft.rfft(extended, length) * _ramp(geometry, length, window)[None]
    filtered = jnp.fft.irfft(spectra, length)[:, : 3 * bins]

    rows, columns = ((jnp.arange(n) - (n - 1) / 2) * geometry.pixel_size for n in geometry.shape)
    x, y = columns[None, :], -rows[:, None]

    def add_view(image: Array, view: tuple[Array, Array]) -> tuple[Array, None]:
        values, angle = view
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        depth = 1 + geometry.divergence * (y * cos - x * sin)
        zoom = jnp.where(depth > 0, 1 / depth, 0)
        position = (x * cos + y * sin) * zoom / geometry.spacing + geometry.centre + bins
        return image + zoom**2 * jax.scipy.ndimage.map_coordinates(values, [position], 1), None

    views = filtered, jnp.asarray(np.deg2rad(geometry.degrees))
    return jax.lax.scan(add_view, jnp.zeros(geometry.shape, filtered.dtype), views)[0]
