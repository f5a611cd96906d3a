"""Operators on an array that holds several blocks."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse import csr_array, hstack

from jaxinv.energy.layout import Layout
from jaxinv.operators import Operator
from jaxinv.operators.base import Wrapper
from jaxinv.operators.explicit import HostMatrix, stored_matrix
from jaxinv.support.checks import Shape


class BlockRow(Operator):
    """Σ Aᵦ xᵦ over some of the blocks, for linear operators with one shape of output."""

    parts: dict[str, Operator]
    layout: Layout = eqx.field(static=True)

    @classmethod
    def of(cls, parts: dict[str, Operator], layout: Layout) -> Operator:
        return parts[layout.names[0]] if layout.single else cls(parts, layout)

    @property
    def input_shape(self) -> Shape:
        return self.layout.shape

    @property
    def output_shape(self) -> Shape:
        return next(iter(self.parts.values())).output_shape

    def output_of(self, names: Sequence[str], x: Array) -> Array:
        """What those blocks add."""
        blocks = self.layout.split(x)
        return functools.reduce(jnp.add, (self.parts[name](blocks[name]) for name in names))

    def apply(self, x: Array) -> Array:
        return self.output_of(sorted(self.parts), x)

    def by_block(self, function: Callable[[Operator], Any], xp: Any = jnp) -> Any:
        """Something shaped like its input from each part, and 0 for the other blocks."""
        parts, names = self.parts, self.layout.names
        return self.layout.join((function(parts[n]) if n in parts else 0.0 for n in names), xp)

    def apply_adjoint(self, y: Array) -> Array:
        return self.by_block(lambda part: part.adjoint(y if part.complex_output else y.real))

    def apply_gram(self, x: Array) -> Array:
        if len(self.parts) > 1:
            return super().apply_gram(x)
        (name,) = self.parts
        return self.by_block(lambda part: part.apply_gram(self.layout.split(x)[name]))

    @property
    def complex_output(self) -> bool:
        return any(part.complex_output for part in self.parts.values())

    @property
    def nonnegative(self) -> bool:
        return all(part.nonnegative for part in self.parts.values())

    @property
    def pointwise(self) -> bool:
        return len(self.parts) == 1 and all(part.pointwise for part in self.parts.values())

    def absolute(self) -> Operator | None:
        parts = {name: part.absolute() for name, part in self.parts.items()}
        return None if any(A is None for A in parts.values()) else BlockRow(parts, self.layout)  # type: ignore[arg-type]

    def stored_matrix(self) -> HostMatrix | None:
        rows = math.prod(self.output_shape)
        blocks = [
            stored_matrix(self.parts[name]) if name in self.parts else csr_array((rows, size))
            for name, size in zip(self.layout.names, self.layout.sizes, strict=True)
        ]
        return (
            None
            if any(block is None for block in blocks)
            else hstack(list(map(csr_array, blocks)), "csr")
        )

    def reached(self, outputs: np.ndarray) -> np.ndarray:
        return self.by_block(lambda part: part.reached(outputs), np) > 0


def parts_by_block(operator: Operator, layout: Layout) -> dict[str, Operator]:
    """The inverse of `BlockRow.of`."""
    return operator.parts if isinstance(operator, BlockRow) else {layout.names[0]: operator}


class AsComplex(Wrapper):
    """A linear operator on a real array, in a term whose outputs are complex."""

    def apply(self, x: Array) -> Array:
        return self.operator(x) + 0j

    def apply_adjoint(self, y: Array) -> Array:
        return self.operator.adjoint(y).real

    @property
    def complex_output(self) -> bool:
        return True


class Restricted(Operator):
    """A nonlinear operator as a function of some blocks, with the others as they are in `x`."""

    operator: Operator
    x: Array
    layout: Layout = eqx.field(static=True)
    names: tuple[str, ...] = eqx.field(static=True)

    @property
    def input_shape(self) -> Shape:
        return self.layout.only(self.names).shape

    @property
    def output_shape(self) -> Shape:
        return self.operator.output_shape

    def apply(self, x: Array) -> Array:
        return self.operator(self.layout.updated(self.x, self.names, x))

    @property
    def linear(self) -> bool:
        return False

    @property
    def complex_output(self) -> bool:
        return self.operator.complex_output
