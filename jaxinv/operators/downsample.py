"""A coarser grid, by block means."""

import math

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxinv.operators.base import Operator
from jaxinv.support.checks import Shape, ShapeLike, as_shape


class Downsample(Operator):
    """The mean of each block of `factor` entries per axis: one number, or one for each axis."""

    factor: Shape = eqx.field(static=True)
    input_shape: Shape = eqx.field(static=True)
    output_shape: Shape = eqx.field(static=True)

    def __init__(self, shape: ShapeLike, factor: ShapeLike) -> None:
        self.input_shape = shape = as_shape(shape)
        factor = as_shape(factor, "factor")
        self.factor = factor = factor * len(shape) if len(factor) == 1 else factor
        if len(factor) != len(shape):
            raise ValueError(f"`factor` {factor} must be one number, or one for each of {shape}.")
        if any(n % k for n, k in zip(shape, factor, strict=True)):
            raise ValueError(f"`factor` {factor} must divide `shape` {shape}: crop or pad it.")
        self.output_shape = tuple(n // k for n, k in zip(shape, factor, strict=True))

    def apply(self, x: Array) -> Array:
        blocks = [n for pair in zip(self.output_shape, self.factor, strict=True) for n in pair]
        return x.reshape(blocks).mean(axis=tuple(range(1, len(blocks), 2)))

    def apply_adjoint(self, y: Array) -> Array:
        y = y / math.prod(self.factor)
        for axis, k in enumerate(self.factor):
            y = jnp.repeat(y, k, axis)
        return y

    @property
    def nonnegative(self) -> bool:
        return True

    @property
    def rank(self) -> int:
        return math.prod(self.output_shape)

    @property
    def span(self) -> Shape:
        return tuple(k - 1 for k in self.factor)
