"""Lets solvers, which work on real arrays, treat a complex unknown."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from jaxinv.operators.base import Operator, Tap, Wrapper
from jaxinv.operators.explicit import HostMatrix
from jaxinv.support.checks import Shape


def to_parts(x: Array) -> Array:
    """The real and imaginary parts, stacked first."""
    return jnp.stack([x.real, x.imag])


def from_parts(parts: Array) -> Array:
    return jax.lax.complex(parts[0], parts[1])


class OnParts(Wrapper):
    """`operator`, taking its complex input as `to_parts` lays it out."""

    @property
    def input_shape(self) -> Shape:
        return (2, *self.operator.input_shape)

    def apply(self, x: Array) -> Array:
        return self.operator(from_parts(x))

    def apply_adjoint(self, y: Array) -> Array:
        return to_parts(self.operator.adjoint(y))

    def normalised(self) -> tuple[Operator, float]:
        operator, gain = self.operator.normalised()
        return OnParts(operator), gain

    @property
    def complex_output(self) -> bool:
        return self.operator.complex_output or self.operator.linear

    @property
    def circulant(self) -> bool:
        return self.operator.circulant and not self.operator.complex_output

    @property
    def has_fourier_majorant(self) -> bool:
        return self.operator.has_fourier_majorant

    def gram_spectrum(self, grid: Shape) -> Array:
        if self.operator.complex_output and not self.has_fourier_majorant:
            return super().gram_spectrum(grid)
        return self.operator.gram_spectrum(grid[1:])

    def stencil(self, x: Array, grouped: bool) -> list[Tap] | None:
        taps = self.operator.stencil(from_parts(x), grouped)
        if taps is None:
            return None
        direction = jnp.array([1, 1j]).reshape(2, *[1] * (x.ndim - 1))
        return [tap._replace(slopes=tuple(s * direction for s in tap.slopes)) for tap in taps]

    def colours(self, grouped: bool) -> np.ndarray:
        colours = self.operator.colours(grouped)
        return np.stack([2 * colours, 2 * colours + 1])

    def reached(self, outputs: np.ndarray) -> np.ndarray:
        return np.stack([self.operator.reached(outputs)] * 2)

    def null_space(self) -> HostMatrix | None:
        if (basis := self.operator.null_space()) is None:
            return None
        return scipy.sparse.block_diag([scipy.sparse.csc_array(basis)] * 2, "csc")
