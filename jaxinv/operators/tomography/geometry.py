"""Where a scanner's source, detector and image lie."""

import dataclasses
from typing import Any

import numpy as np

from jaxinv.support.checks import Shape, is_traced


@dataclasses.dataclass(frozen=True)
class Geometry:
    """A scan, with the detector scaled down to where it would pass through the axis.

    A parallel beam is a fan whose source is infinitely far away.
    """

    shape: Shape
    degrees: tuple[float, ...]
    detectors: int
    centre: float
    pixel_size: float
    spacing: float
    """The distance between neighbouring rays at the axis."""
    divergence: float
    """One over the distance from the source to the axis."""

    def offsets(self) -> np.ndarray:
        """Each bin's place along the scaled detector."""
        return (np.arange(self.detectors) - self.centre) * self.spacing

    def rays(self) -> tuple[np.ndarray, np.ndarray]:
        """A point on each ray and its direction, as (row, column) in pixels."""
        angles = np.deg2rad(self.degrees)[:, None]
        cos, sin = np.cos(angles), np.sin(angles)
        along = np.stack([-sin, cos])
        forward = np.stack([-cos, -sin])
        middle = (np.array(self.shape)[:, None, None] - 1) / 2
        points = middle + along * self.offsets() / self.pixel_size
        directions = forward + along * self.offsets() * self.divergence
        return points.reshape(2, -1), directions.reshape(2, -1)


def as_host(value: Any, name: str) -> np.ndarray:
    """`value` in double precision, in which geometry is worked out."""
    if is_traced(value):
        raise TypeError(f"`{name}` must be concrete: give it outside `jit`, `grad` and `vmap`.")
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"`{name}` must be real numbers, not {array.dtype.name} values.")
    if not np.isfinite(array).all():
        raise ValueError(f"`{name}` holds NaN or infinity.")
    return array.astype(float)


def as_number(value: Any, name: str) -> float:
    array = as_host(value, name)
    if array.ndim:
        raise ValueError(f"`{name}` must be one number, not an array of shape {array.shape}.")
    return float(array)


def as_length(value: Any, name: str) -> float:
    length = as_number(value, name)
    if length <= 0:
        raise ValueError(f"`{name}` must be greater than 0.")
    return length


def as_degrees(degrees: Any) -> np.ndarray:
    angles = np.atleast_1d(as_host(degrees, "degrees"))
    if angles.ndim != 1 or not angles.size:
        raise ValueError(f"`degrees` has shape {angles.shape}: give a list of one angle per view.")
    return angles
