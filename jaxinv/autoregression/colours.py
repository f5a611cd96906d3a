"""Differences of an RGB image in opponent colours, which are nearly uncorrelated."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.operators import Differences, Operator
from jaxinv.operators.general import matmul
from jaxinv.support.checks import Shape

OPPONENTS = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
"""Orthonormal rows: brightness, red against blue, and magenta against green."""


def is_colour(shape: Shape) -> bool:
    return len(shape) == 3 and shape[2] == 3


class OpponentDifferences(Operator):
    plane: Differences

    @property
    def input_shape(self) -> Shape:
        return (*self.plane.input_shape, 3)

    @property
    def output_shape(self) -> Shape:
        return (*self.plane.output_shape, 3)

    def apply(self, x: Array) -> Array:
        return jax.vmap(self.plane, -1, -1)(matmul(x, jnp.asarray(OPPONENTS.T)))

    def apply_adjoint(self, y: Array) -> Array:
        return matmul(jax.vmap(self.plane.adjoint, -1, -1)(y), jnp.asarray(OPPONENTS))

    @property
    def rank(self) -> int:
        return 3 * self.plane.rank

    @property
    def span(self) -> Shape:
        return 1, 1, 2

    def null_space(self) -> np.ndarray:
        return np.tile(np.eye(3), (self.plane.rank + 1, 1))

    def gram_spectrum(self, grid: Shape) -> Array:
        waves = (np.sin(np.pi * np.fft.fftfreq(n)) ** 2 for n in grid[:2])
        return jnp.asarray(4 * np.add.outer(*waves)[..., None])
