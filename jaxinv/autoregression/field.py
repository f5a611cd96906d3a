"""The field as a potential of an image's forward differences, computed tile by tile."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.autoregression.experts import Experts, student_surprisal
from jaxinv.autoregression.tiling import Tiling
from jaxinv.autoregression.windows import Edge, differences, leaving, pixels_of
from jaxinv.potentials import Norm, Potential
from jaxinv.support.checks import Shape

_VARIATION = 0.15
"""The weight of isotropic TV that restores such images best."""
_FACE_DF, _FACE_PRECISION = 3.0, 0.5
"""On the last face along any axis no window is left, so a plain heavy-tailed step stands in."""


def _box_sums(values: Array, widths: np.ndarray) -> Array:
    """Over so many places before and after each, along each axis."""
    values = jnp.pad(values, widths)
    for axis, span in enumerate(widths.sum(1).tolist()):
        ends = ((k, values.shape[axis] - span + k) for k in range(span + 1))
        values = sum((jax.lax.slice_in_dim(values, *own, axis=axis) for own in ends), jnp.zeros(()))
    return values


class Surprisal(Potential):
    """−log density of each element given those after it. z is (axes, *grid), or (…, channels)."""

    channels: tuple[Experts, ...]

    grouped = True

    @property
    def axes(self) -> int:
        return len(self.channels[0].edges[0].offset)

    @property
    def edges(self) -> list[tuple[Edge, ...]]:
        """For each channel, those that it predicts and then those that it reads."""
        return [leaving(self.axes, c) + own.edges for c, own in enumerate(self.channels)]

    @property
    def curvature(self) -> float:
        return 0.4

    def _tiling(self, z: Array) -> Tiling:
        if jnp.iscomplexobj(z):
            raise TypeError("A learned prior is for real images, but this variable is complex.")
        return Tiling(z.shape[1 : 1 + self.axes], [edge for own in self.edges for edge in own])

    def _extended(self, z: Array) -> Array:
        tiling = self._tiling(z)
        return tiling.extended(jnp.moveaxis(z.reshape(len(z), *tiling.grid, -1), -1, 1))

    def _of_faces(self, z: Array) -> Array:
        grid = z.shape[1 : 1 + self.axes]
        places = jnp.indices(grid, sparse=True)
        onward = sum((p < n - 1 for p, n in zip(places, grid, strict=True)), jnp.zeros(()))
        steps = functools.reduce(jnp.add, z).reshape(*grid, -1) / jnp.maximum(onward, 1)[..., None]
        values = student_surprisal(steps, _FACE_PRECISION, _FACE_DF).sum(-1)
        return jnp.where((onward > 0) & (onward < self.axes), values, 0)

    def value(self, z: Array) -> Array:
        tiling, extended = self._tiling(z), self._extended(z)

        def of_tile(corner: Array) -> Array:
            tile = tiling.cut(extended, corner)
            pairs = zip(self.channels, self.edges, strict=True)
            parts = (experts.surprisal(tiling.read(tile, edges)) for experts, edges in pairs)
            return jnp.where(tiling.inner(corner), functools.reduce(jnp.add, parts), 0)

        return tiling.joined(jax.lax.map(of_tile, tiling.corners)) + self._of_faces(z)

    def smoothed_gradient(self, z: Array, width: Array | float = 0.0) -> Array:
        tiling = self._tiling(z)
        extended, fold = jax.vjp(self._extended, z)

        def add_tile(gradient: Array, corner: Array) -> tuple[Array, None]:
            tile, own = tiling.cut(extended, corner), tiling.cut(gradient, corner)
            for experts, edges in zip(self.channels, self.edges, strict=True):
                rows = experts.gradient(tiling.read(tile, edges), tiling.inner(corner))
                own = tiling.spread(rows, edges, own)
            return jax.lax.dynamic_update_slice(gradient, own, (0, 0, *corner)), None

        (inner,) = fold(jax.lax.scan(add_tile, jnp.zeros_like(extended), tiling.corners)[0])
        return inner + jax.grad(lambda z: self._of_faces(z).sum())(z)

    def stand_in(self) -> tuple[Potential, float]:
        return Norm(), _VARIATION

    @property
    def span(self) -> Shape:
        offsets = [edge.offset for own in self.edges for edge in own]
        return (*np.ptp(offsets, axis=0).tolist(), *[0] * (len(self.channels) > 1))

    def secant(self, z: Array, step: Array) -> Array:
        """Each place's change is shared out over its window, by the squares of the steps."""
        tiling = self._tiling(z)
        widths = np.stack([tiling.before, tiling.after], 1)
        power = functools.reduce(jnp.add, step**2).reshape(*tiling.grid, -1).sum(-1)
        power = _box_sums(power, widths)
        shares = _box_sums(jnp.where(power > 0, self.change(z, step) / power, 0), widths[:, ::-1])
        return step * (shares[..., None] if step.ndim > 1 + self.axes else shares)

    @jax.jit(static_argnums=2)
    def draw(self, key: Array, grid: Shape) -> Array:
        """An image shaped (*grid, channels), whose last element is 0."""
        pixels = pixels_of([edge for own in self.edges for edge in own])
        last, count = np.subtract(grid, 1), len(self.channels)
        dfs = jnp.array([[own.df, _FACE_DF] for own in self.channels])
        noise = jax.random.t(key, dfs, (math.prod(grid), count, 2))

        def fill(x: Array, given: tuple[Any, Array]) -> tuple[Array, None]:
            place, noise = given
            onward = jnp.sum(place < last)
            for channel, (experts, edges) in enumerate(zip(self.channels, self.edges, strict=True)):
                window: Any = tuple(jnp.clip(place + np.array(pixels), 0, last).T)
                rows = differences(edges, pixels, x[window])  # the element itself is still 0
                found = experts.blend(rows[:, None])
                inner = (found.residual - noise[channel, 0] * found.precision**-0.5)[0]
                face = rows[: self.axes].sum() / onward - noise[channel, 1] * _FACE_PRECISION**-0.5
                x = x.at[(*place, channel)].set(jnp.where(onward == self.axes, inner, face))
            return x, None

        places = np.indices(grid).reshape(len(grid), -1).T
        return jax.lax.scan(
            fill, jnp.zeros((*grid, count)), (places[:-1], noise[:-1]), reverse=True
        )[0]
