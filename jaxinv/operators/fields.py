"""Local operators on a vector field, whose components are stacked first."""

import functools
import itertools
from collections.abc import Callable, Iterator

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.operators.base import Operator, Tap
from jaxinv.support.checks import Shape

Entry = tuple[int, int | None, float]
"""A component, the axis along which it is read one pixel ahead (if any), and its weight."""


def _shifted(array: Array, axis: int | None, step: int) -> Array:
    """array[i + step] along a grid's axis, wrapping round."""
    return array if axis is None else jnp.roll(array, -step, axis)


class FieldStencil(Operator):
    """Each output is a weighted sum of components, and 0 where one of `needs` has no next pixel."""

    rows: tuple[tuple[Entry, ...], ...] = eqx.field(static=True)
    needs: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    input_shape: Shape = eqx.field(static=True)

    @property
    def output_shape(self) -> Shape:
        return (len(self.rows), *self.input_shape[1:])

    def _exists(self, row: int) -> Array:
        grid = self.input_shape[1:]
        inside = (jax.lax.broadcasted_iota(int, grid, a) < grid[a] - 1 for a in self.needs[row])
        return functools.reduce(jnp.logical_and, inside)

    def _output(self, w: Array, row: int) -> Array:
        parts = (weight * _shifted(w[k], axis, 1) for k, axis, weight in self.rows[row])
        return jnp.where(self._exists(row), functools.reduce(jnp.add, parts), 0)

    def apply(self, x: Array) -> Array:
        return jnp.stack([self._output(x, row) for row in range(len(self.rows))])

    def _pulled(self, component: int, y: Array) -> Iterator[Array]:
        for row, entries in enumerate(self.rows):
            for k, axis, weight in entries:
                if k == component:
                    yield weight * _shifted(jnp.where(self._exists(row), y[row], 0), axis, -1)

    def apply_adjoint(self, y: Array) -> Array:
        components = range(self.input_shape[0])
        return jnp.stack([functools.reduce(jnp.add, self._pulled(k, y)) for k in components])

    def stencil(self, x: Array, grouped: bool) -> list[Tap] | None:
        components, rows = range(self.input_shape[0]), range(len(self.rows))

        def weight(row: int, component: int, axis: int | None) -> float:
            return sum(w for k, a, w in self.rows[row] if (k, a) == (component, axis))

        def tap(axis: int | None, chosen: list[list[int]]) -> Tap:
            """At the pixel behind along `axis`: each part's row, for each component."""

            def gathered(of_row: Callable[[int, int], Array]) -> tuple[Array, ...]:
                return tuple(
                    jnp.stack([_shifted(of_row(row, k), axis, -1) for k, row in enumerate(part)])
                    for part in chosen
                )

            def pick(per_output: Array) -> Array:
                whole = jnp.broadcast_to(per_output, self.output_shape)
                parts = gathered(lambda row, _: whole[row])
                return jnp.stack(parts) if grouped else parts[0]

            slopes = gathered(lambda row, k: weight(row, k, axis) * self._exists(row))
            return Tap(gathered(lambda row, _: self._output(x, row)), slopes, pick)

        axes = dict.fromkeys(axis for entries in self.rows for _, axis, _ in entries)
        if grouped:
            return [tap(axis, [[row] * len(components) for row in rows]) for axis in axes]
        # Every component enters equally many rows from each pixel.
        entered = {a: [[r for r in rows if weight(r, k, a)] for k in components] for a in axes}
        return [tap(a, [list(part)]) for a in axes for part in zip(*entered[a], strict=True)]

    def colours(self, grouped: bool) -> np.ndarray:
        count, *grid = self.input_shape
        component, *indices = np.indices(self.input_shape, np.int32, sparse=True)
        if all(len(entries) == 1 for entries in self.rows):
            return np.broadcast_to(component * grouped, self.input_shape)
        strides = range(1, len(grid) + 1) if grouped else [1] * len(grid)
        sites = sum(s * i for s, i in zip(strides, indices, strict=True))
        return count * (sites % (len(grid) + 1 if grouped else 2)) + component


def where_paired(shape: Shape) -> FieldStencil:
    """The field itself, where x has a forward difference to compare it with."""
    axes = range(len(shape))
    return FieldStencil(
        tuple(((a, None, 1.0),) for a in axes), tuple((a,) for a in axes), (len(shape), *shape)
    )


def symmetrised_gradient(shape: Shape, shear: float) -> FieldStencil:
    """∂ₐwₐ for each axis, then `shear` · (∂ₐw_b + ∂_b wₐ) for each pair of axes."""

    def derivative(component: int, axis: int, weight: float) -> tuple[Entry, ...]:
        return (component, axis, weight), (component, None, -weight)

    axes, pairs = range(len(shape)), list(itertools.combinations(range(len(shape)), 2))
    rows = [derivative(a, a, 1.0) for a in axes]
    rows += [derivative(a, b, shear) + derivative(b, a, shear) for a, b in pairs]
    return FieldStencil(tuple(rows), (*((a,) for a in axes), *pairs), (len(shape), *shape))
