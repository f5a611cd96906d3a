"""Point-spread functions for `operators.Convolution`, with their origin at index n // 2.

Each is sampled at the pixels' centres, sums to 1, and is differentiable in its parameters, which
are in pixels. Numbers give a float64 array, and an `Unknown()` or a `Variable` an expression.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxinv.expressions.algebra import apply, is_expression, is_symbolic, shape_of, symbols
from jaxinv.expressions.unknown import Unknown, as_parameter
from jaxinv.support.checks import Shape, ShapeLike, as_real, as_shape, has_tracers

__all__ = ["Disc", "Gaussian", "Motion"]

_SMALLEST = 1e-3
"""In pixels. Any PSF so small is a point already, and derivatives would soon overflow."""
_LARGEST = 1e9
"""In pixels. Any PSF so large is flat already."""
_FAINTEST = 1e-9
"""What a line gives to a pixel below this is the rounding of its angle's sine or cosine."""


def _offsets(shape: Shape) -> tuple[np.ndarray, ...]:
    return np.ix_(*(np.arange(n, dtype=float) - n // 2 for n in shape))


def _gaussian(xp: Any, shape: Shape, *sds: Any) -> Any:
    pairs = zip(_offsets(shape), sds * len(shape) if len(sds) == 1 else sds, strict=True)
    return xp.exp(
        -sum((offset / xp.clip(sd, _SMALLEST, _LARGEST)) ** 2 for offset, sd in pairs) / 2
    )


def _edge(xp: Any, depth: Any) -> Any:
    """How much of a pixel is covered, if its centre lies this far inside a straight edge."""
    return xp.clip(depth + 0.5, 0, 1)


def _disc(xp: Any, shape: Shape, radius: Any) -> Any:
    distance = np.sqrt(sum(offset**2 for offset in _offsets(shape)))
    return _edge(xp, xp.clip(radius, _SMALLEST, _LARGEST) - distance)


def _motion(xp: Any, shape: Shape, length: Any, degrees: Any) -> Any:
    down, right = _offsets(shape)
    cosine, sine = xp.cos(xp.deg2rad(degrees)), xp.sin(xp.deg2rad(degrees))
    along, across = xp.abs(right * cosine - down * sine), xp.abs(right * sine + down * cosine)
    line = _edge(xp, xp.clip(length, _SMALLEST, _LARGEST) / 2 - along) * _edge(xp, 0.5 - across)
    return xp.where(line > _FAINTEST, line, 0) if xp is np else line


def _summing_to_one(profile: Callable, shape: Shape, *parameters: Any, xp: Any = jnp) -> Any:
    values = profile(xp, shape, *parameters)
    return values / values.sum()


def _psf(profile: Callable, shape: Shape, *parameters: Any) -> Any:
    psf = functools.partial(_summing_to_one, profile, shape)
    if is_symbolic(parameters):
        return apply(psf, *parameters)
    return psf(*parameters, xp=jnp if has_tracers(parameters) else np)


def _one_number(value: Any, name: str) -> Any:
    if shape_of(value):
        raise ValueError(f"`{name}` must be one number, not of shape {shape_of(value)}.")
    return value


def _width(value: Any, name: str, typical: float) -> Any:
    return _one_number(as_parameter(value, name, typical=typical, owner="psf"), name)


def _entry(index: int, array: Any) -> Any:
    return array[index]


def Gaussian(sd: Any, *, shape: ShapeLike) -> Any:
    """A Gaussian spot. `sd` is one number, or one for each axis.

    >>> Gaussian(0.85, shape=3).round(2)
    array([0.25, 0.5 , 0.25])
    """
    shape = as_shape(shape)
    # An array that holds the spot reaches about four sds each way.
    if not isinstance(sd, list | tuple) and not shape_of(sd):
        return _psf(_gaussian, shape, _width(sd, "sd", max(shape) / 8))
    given = (len(sd),) if isinstance(sd, list | tuple) else shape_of(sd)
    if given != (len(shape),):
        raise ValueError(f"`sd` must be one number, or one for each axis of {shape}.")
    if is_expression(sd):
        sd = [apply(functools.partial(_entry, axis), sd) for axis in range(len(shape))]
    sds = (_width(sd[axis], "sd", n / 8) for axis, n in enumerate(shape))
    return _psf(_gaussian, shape, *sds)


def Disc(radius: Any, *, shape: ShapeLike) -> Any:
    """The blur of a lens out of focus: a disc, or in 3-D a ball, whose edge is one pixel wide."""
    shape = as_shape(shape)
    # Typically it spans half of the array.
    return _psf(_disc, shape, _width(radius, "radius", max(shape) / 4))


def Motion(length: Any, degrees: Any = 0, *, shape: ShapeLike) -> Any:
    """A streak one pixel wide, turned anticlockwise from the direction of the rows."""
    shape = as_shape(shape)
    if len(shape) != 2:
        raise ValueError(f"`shape` must be (rows, columns), not {shape}.")
    if any(isinstance(symbol, Unknown) for symbol in symbols(degrees)):
        raise TypeError(
            "`degrees` may have either sign, but an Unknown is positive: "
            "use a scalar Variable, such as Variable('degrees')."
        )
    degrees = _one_number(as_parameter(degrees, "degrees", as_real), "degrees")
    # Typically it spans half of the array.
    return _psf(_motion, shape, _width(length, "length", max(shape) / 2), degrees)
