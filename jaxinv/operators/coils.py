"""Estimate the sensitivities of receiver coils from their own data."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.operators.fourier import centred
from jaxinv.support.checks import as_finite, shaped

_LEAST_WIDTH = 3


def estimate_coils(kspace: Any, mask: Any = None) -> Array:
    """Coil maps for `Fourier`, from the fully sampled centre of `kspace`, of shape (coils, …).

    Each map is a coil's low-resolution image over the root sum of squares of them all, so the maps
    take up the image's smooth phase. `mask` defaults to where `kspace` is not zero.
    """
    kspace = as_finite(kspace, "kspace")
    if kspace.ndim < 2:
        raise ValueError(f"`kspace` has shape {kspace.shape}: stack the coils' grids first.")
    mask = (kspace != 0).any(axis=0) if mask is None else as_finite(mask, "mask") != 0
    reach = _full_centre(np.asarray(shaped(mask, kspace.shape[1:], "mask")))
    if any(2 * r + 1 < min(_LEAST_WIDTH, n - 1) for r, n in zip(reach, mask.shape, strict=True)):
        raise ValueError(
            "`kspace` has no fully sampled centre: give the whole grid, of shape (coils, …), "
            "with frequency zero at index n // 2."
        )
    # Hann windows, since a sharp cut would ring.
    windows = [
        np.cos(np.pi / 2 * np.minimum(np.abs(np.arange(n) - n // 2) / (r + 1), 1)) ** 2
        for r, n in zip(reach, mask.shape, strict=True)
    ]
    return _relative_images(kspace, functools.reduce(np.multiply.outer, windows))


@jax.jit
def _relative_images(kspace: Array, window: Array) -> Array:
    images = centred(jnp.fft.ifftn, kspace / jnp.abs(kspace).max() * window[None], window.ndim)
    combined = jnp.linalg.norm(images, axis=0, keepdims=True)
    return images / jnp.where(combined > 0, combined, 1)


def _full_centre(mask: np.ndarray) -> list[int]:
    """How far a fully sampled box reaches from the centre along each axis, grown in turns."""
    reach, growing = [0] * mask.ndim, list(range(mask.ndim))
    while growing:
        axis = growing.pop(0)
        wider = [r + (i == axis) for i, r in enumerate(reach)]
        box = tuple(
            slice(n // 2 - r, n // 2 + r + 1) for r, n in zip(wider, mask.shape, strict=True)
        )
        if 2 * wider[axis] < mask.shape[axis] and mask[box].all():
            reach = wider
            growing.append(axis)
    return reach
