"""Priors that are learned from clean images: the one for photographs, and a user's own."""

import functools
import importlib.resources
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.autoregression.colours import OPPONENTS, OpponentDifferences, is_colour
from jaxinv.autoregression.experts import Experts
from jaxinv.autoregression.field import Surprisal
from jaxinv.autoregression.training import RADII, UNITS_PER_STEP, Pool, trained
from jaxinv.autoregression.windows import Edge
from jaxinv.energy.terms import Term
from jaxinv.expressions.algebra import is_expression
from jaxinv.expressions.unknown import as_parameter
from jaxinv.operators import Differences
from jaxinv.operators.general import matmul
from jaxinv.priors.base import Prior
from jaxinv.storage import archive
from jaxinv.support.checks import (
    Shape,
    ShapeLike,
    as_key,
    as_positive,
    as_real,
    as_shape,
    as_whole,
    has_tracers,
    shaped,
)
from jaxinv.support.clock import Clock
from jaxinv.support.pytree import replaced

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KIND = "prior"
_ARRAYS = "filters", "predictors", "pooling", "floors", "gains", "df"
_FEWEST_WINDOWS = 20_000
"""Ten for each weight."""
_MOST_VALUES = 2**28
_USUAL_SPREAD, _LATITUDE = 0.18, 1.5
"""The sd of a Kodak image, over white; within this factor of it, contrast hardly matters."""


def _as_contrast(contrast: Any) -> Any:
    return shaped(as_parameter(contrast, "contrast", typical=np.float64(1)), (), "contrast")


def _kind(axes: int, channels: int) -> str:
    return "RGB images" if channels > 1 else ("signals", "grey images", "volumes")[axes - 1]


class Learned(Prior):
    """What `learn` gives: a density of images like those that it was shown, in their units."""

    field: Surprisal
    unit: Any
    held_out: Any
    """Bits saved on each held-out value, against the best Gaussian with the same window."""
    contrast: Any = 1.0

    def with_contrast(self, contrast: Any) -> "Learned":
        """For images whose detail is so many times as strong; `Unknown()` has that inferred."""
        return replaced(self, contrast=_as_contrast(contrast))

    def _grid(self, shape: Shape) -> Shape:
        axes, channels = self.field.axes, len(self.field.channels)
        if len(shape) != axes + (channels > 1) or is_colour(shape) != (channels > 1):
            raise ValueError(f"This prior is for {_kind(axes, channels)}, not for shape {shape}.")
        if min(shape) < 2:
            raise ValueError(f"A learned prior needs two pixels along each axis, not {shape}.")
        return shape[:axes]

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        plane = Differences(self._grid(shape))
        operator = OpponentDifferences(plane) if is_colour(shape) else plane
        return (Term(self.field, operator, (self.unit * self.contrast) ** -1),)

    def sample(self, key: Array, shape: ShapeLike) -> Array:
        """One direct draw. The prior says nothing of the level, so the draw's mean is set to 0."""
        grid = self._grid(shape := as_shape(shape))
        if is_expression(self.contrast):
            raise ValueError("A draw needs a value for `contrast`.")
        x = self.field.draw(key, grid)
        x -= x.mean(tuple(range(len(grid))))
        x = matmul(x, jnp.asarray(OPPONENTS)) if is_colour(shape) else x[..., 0]
        return self.unit * self.contrast * x

    def plot_filters(self) -> "Figure":
        """The filters whose energies decide between the experts, as weights on the window."""
        from jaxinv import plots

        return plots.filters(self.field.channels[0].filters_on_pixels())

    def save(self, path: str | os.PathLike) -> None:
        """Write the weights to one file, for `jaxinv.load`."""
        if is_expression(self.contrast):
            raise ValueError("Only a value of `contrast` can be saved.")
        channels = [
            {"edges": own.edges} | {name: np.asarray(getattr(own, name)) for name in _ARRAYS}
            for own in self.field.channels
        ]
        numbers = {name: float(getattr(self, name)) for name in ("unit", "held_out", "contrast")}
        archive.write(archive.as_path(path, "path"), KIND, {"channels": channels, **numbers})


def unpacked(contents: dict[str, Any]) -> Learned:
    def experts(own: dict[str, Any]) -> Experts:
        edges = tuple(Edge(channel, axis, tuple(offset)) for channel, axis, offset in own["edges"])
        return Experts(edges, *(own[name] for name in _ARRAYS))

    field = Surprisal(tuple(map(experts, contents["channels"])))
    return Learned(field, *(np.float64(contents[n]) for n in ("unit", "held_out", "contrast")))


def _as_images(images: Any) -> list[np.ndarray]:
    """Each shaped (*grid, channels)."""
    if isinstance(images, str | os.PathLike) or not hasattr(images, "__iter__"):
        raise TypeError(f"`images` must be a list of arrays, not {type(images).__name__}.")
    if getattr(images, "ndim", None) == 2 or is_colour(getattr(images, "shape", ())):
        raise ValueError("`images` looks like one image. Pass a list: [image], or list(signals).")
    found: list[np.ndarray] = []
    for number, given in enumerate(images):
        if np.ma.is_masked(given):
            raise ValueError(f"`images[{number}]` has missing values. Cut out its clean parts.")
        image = np.asarray(as_real(given, f"images[{number}]", exact=True))
        image = image @ OPPONENTS.T if is_colour(image.shape) else image[..., None]
        if (axes := image.ndim - 1) not in RADII:
            raise ValueError(f"`images[{number}]` has {axes} axes, not 1, 2 or 3.")
        if (
            found
            and (kinds := [_kind(a.ndim - 1, a.shape[-1]) for a in (found[0], image)])[0]
            != kinds[1]
        ):
            raise ValueError(f"`images` mixes {' and '.join(kinds)}.")
        if min(image.shape[:-1]) < (side := 2 * int(RADII[axes]) + 1):
            raise ValueError(
                f"`images[{number}]` has shape {np.shape(given)}, but needs {side} elements along "
                "each axis. For colour, give (rows, columns, 3), without an alpha channel."
            )
        found.append(image)
        if sum(each.size for each in found) > _MOST_VALUES:
            raise ValueError(
                f"`images` may hold {_MOST_VALUES:,} values. A few million are plenty."
            )
    windows = sum(np.prod(np.subtract(a.shape[:-1], side - 1)) for a in found)
    if windows < _FEWEST_WINDOWS:
        raise ValueError(
            f"Too few images: they hold {windows:,} whole windows, of {_FEWEST_WINDOWS:,} needed."
        )
    return found


def learn(
    images: Any,
    key: Array,
    *,
    max_seconds: float | None = None,
    steps: int = 30_000,
    progress: bool | None = None,
) -> Learned:
    """A prior for images like these, of the kind that `Photograph` is.

    Args:
        images: Clean signals, images or volumes of any sizes, in the units of x. Shape
            (rows, columns, 3) is RGB. Each counts alike, and its last eighth is held out.
        key: A JAX random key.
        max_seconds: Hurry, so as to end by this time. The result then depends on the machine.
        steps: Of Adam, each on 1,024 windows. The default takes about a minute.
        progress: Whether to show a bar; by default, in terminals and notebooks.
    """
    with Clock(max_seconds, progress) as clock:
        key, steps, found = as_key(key), as_whole(steps, 1, "steps"), _as_images(images)
        size = max(np.ptp(image) for image in found) or 1.0
        squares = [
            np.mean((np.diff(a, axis=k) / size) ** 2) for a in found for k in range(a.ndim - 1)
        ]
        if not (unit := size * np.sqrt(np.mean(squares)) / UNITS_PER_STEP):
            raise ValueError("Every one of `images` is flat, so there is nothing to learn.")
        pool = Pool.of([((image - image.mean()) / unit).astype(np.float32) for image in found])
        field, held_out = trained(pool, key, steps, clock)
    return Learned(field, np.float64(unit), np.float64(held_out))


@functools.cache
def _shipped(name: str) -> Learned:
    with importlib.resources.as_file(importlib.resources.files(__package__) / name) as path:
        return unpacked(archive.read(path, KIND))


class Photograph(Prior):
    """A density of photographs, learned from the Kodak images: grey, or (rows, columns, 3).

    x holds display values, from 0 to `white`. `contrast` says how many times as strong the detail
    is as in those images. By default a posterior estimates it from its data; `Unknown()` has it
    sampled, which is slow.
    """

    white: Any
    contrast: Any

    def __init__(self, *, white: Any = 1, contrast: Any = None) -> None:
        self.white = shaped(as_positive(white, "white", exact=True), (), "white")
        self.contrast = None if contrast is None else _as_contrast(contrast)

    def adapted(self, spread: Callable[[], Any]) -> "Photograph":
        if self.contrast is not None or (found := spread()) is None:
            return self
        ratio = found / (_USUAL_SPREAD * self.white)
        xp = jnp if has_tracers(ratio) else np
        return replaced(self, contrast=xp.clip(1.0, ratio / _LATITUDE, ratio * _LATITUDE))

    def _learned(self, shape: Shape) -> Learned:
        if len(shape) != 2 and not is_colour(shape):
            raise ValueError(
                f"A photograph has shape (rows, columns) or (rows, columns, 3), not {shape}. "
                "For other data, use `priors.learn`."
            )
        own = _shipped("colour.jaxinv" if is_colour(shape) else "grey.jaxinv")
        contrast = 1.0 if self.contrast is None else self.contrast
        return replaced(own, unit=own.unit * self.white, contrast=contrast)

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        return self._learned(shape).terms(shape)

    def sample(self, key: Array, shape: ShapeLike) -> Array:
        """One direct draw. The prior says nothing of the level, so its mean is set to mid-grey."""
        return self._learned(as_shape(shape)).sample(key, shape) + self.white / 2
