"""X-ray transforms of a plane image, in ASTRA's convention."""

from typing import Any

import equinox as eqx
import jax
from jax import Array

from jaxinv.operators.base import Operator
from jaxinv.operators.tomography.fbp import filtered_back_projection
from jaxinv.operators.tomography.geometry import Geometry, as_degrees, as_length, as_number
from jaxinv.operators.tomography.rays import Rays
from jaxinv.operators.transposed import with_transpose
from jaxinv.support.checks import Shape, ShapeLike, as_shape


class _Beam(Operator):
    rays: Rays
    geometry: Geometry = eqx.field(static=True)
    input_shape: Shape = eqx.field(static=True)
    output_shape: Shape = eqx.field(static=True)

    def __init__(
        self,
        shape: ShapeLike,
        degrees: Any,
        detectors: int,
        centre: float | None,
        pixel_size: float,
        spacing: float,
        divergence: float,
    ) -> None:
        shape, bins = as_shape(shape), as_shape(detectors, "detectors")
        if len(shape) != 2:
            raise ValueError(f"`shape` must be (rows, columns), not {shape}; `vmap` over slices.")
        if len(bins) != 1:
            raise ValueError(f"`detectors` must be the number of bins in a view, not {bins}.")
        pixel_size = as_length(pixel_size, "pixel_size")
        if divergence * pixel_size * min(shape) >= 2:
            raise ValueError(
                "`source_distance` puts the source inside the image: "
                "give it in the same units as `pixel_size`."
            )
        centre = (bins[0] - 1) / 2 if centre is None else as_number(centre, "centre")
        angles = tuple(as_degrees(degrees).tolist())
        self.input_shape, self.output_shape = shape, (len(angles), bins[0])
        self.geometry = Geometry(shape, angles, bins[0], centre, pixel_size, spacing, divergence)
        self.rays = Rays(shape, *self.geometry.rays(), parallel=not divergence)
        if not self.rays.sweeps:
            raise ValueError(
                "No ray meets the image: give `centre` in bins, "
                "and `pixel_size` and `detector_size` in the same units."
            )

    @property
    def nonnegative(self) -> bool:
        return True

    @jax.jit
    def apply(self, x: Array) -> Array:
        return with_transpose(self._project, self._back_project, x, self.output_shape)

    @jax.jit
    def apply_adjoint(self, y: Array) -> Array:
        return with_transpose(self._back_project, self._project, y, self.input_shape)

    def _project(self, x: Array) -> Array:
        return self.geometry.pixel_size * self.rays.integrate(x).reshape(self.output_shape)

    def _back_project(self, y: Array) -> Array:
        return self.rays.transpose(self.geometry.pixel_size * y.ravel())

    def fbp(self, sinogram: Any, *, window: str = "none") -> Array:
        """Filtered back-projection, in the units of x.

        The angles may be uneven, and may measure a line twice or not at all. Masked readings are
        interpolated. `window="hann"` gives up sharpness for less noise.
        """
        return filtered_back_projection(self.geometry, sinogram, window)


class ParallelBeam(_Beam):
    """Integrals of an image along parallel lines: a sinogram of shape (views, detectors).

    x runs with the columns and y against the rows, from the image's middle. Bin j lies at
    (j − centre) · detector_size along (cos θ, sin θ); `centre` defaults to (detectors − 1)/2.
    Each bin measures one line, through an image that is interpolated linearly.

    >>> A = ParallelBeam((64, 64), degrees=range(0, 180, 9), detectors=92)
    >>> A.output_shape
    (20, 92)
    """

    def __init__(
        self,
        shape: ShapeLike,
        *,
        degrees: Any,
        detectors: int,
        centre: float | None = None,
        pixel_size: float = 1,
        detector_size: float = 1,
    ) -> None:
        spacing = as_length(detector_size, "detector_size")
        super().__init__(shape, degrees, detectors, centre, pixel_size, spacing, 0.0)


class FanBeam(_Beam):
    """Integrals of an image along the lines from a point source to the bins of a flat detector.

    The source is at source_distance · (sin θ, −cos θ), and the detector lies `detector_distance`
    beyond the origin. The rest is as in `ParallelBeam`. Lines cross the whole image, so a detector
    may be a virtual one inside it.
    """

    def __init__(
        self,
        shape: ShapeLike,
        *,
        degrees: Any,
        detectors: int,
        source_distance: float,
        detector_distance: float,
        centre: float | None = None,
        pixel_size: float = 1,
        detector_size: float = 1,
    ) -> None:
        source = as_length(source_distance, "source_distance")
        beyond = as_number(detector_distance, "detector_distance")
        if beyond < 0:
            raise ValueError("`detector_distance` is from the origin, and must not be negative.")
        spacing = as_length(detector_size, "detector_size") * source / (source + beyond)
        super().__init__(shape, degrees, detectors, centre, pixel_size, spacing, 1 / source)
