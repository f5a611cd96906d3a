"""Arrays whose entries each carry their own scale, so that no product underflows."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

_TINY = np.finfo(float).smallest_subnormal
_LARGEST_GAIN = 40.0  # only zeros are ever scaled up, and their derivatives must stay finite


@dataclass(frozen=True)
class Scaled:
    """The numbers `unit · exp(log_scale)`, in NumPy or JAX, where `unit` is 0 or 1.

    Derivatives flow through `unit` alone. Unlike plain logarithms, this keeps them finite and
    right where a probability is 0.
    """

    unit: Any
    log_scale: Any

    @classmethod
    def of(cls, values: Any, log_scale: Any = 0.0) -> "Scaled":
        """`values · exp(log_scale)`."""
        xp = values.__array_namespace__()
        constant = values if xp is np else jax.lax.stop_gradient(values)
        scale = xp.where(constant > 0, constant, 1)
        return cls(values / scale, log_scale + xp.log(scale))

    @property
    def size(self) -> int:
        return self.unit.size

    def reshape(self, shape: tuple[int, ...]) -> "Scaled":
        return Scaled(self.unit.reshape(shape), self.log_scale.reshape(shape))

    def __mul__(self, other: "Scaled") -> "Scaled":
        log_scale = self.log_scale + other.log_scale
        unit = _spread(self.unit, log_scale.shape) * _spread(other.unit, log_scale.shape)
        return Scaled(unit.reshape(log_scale.shape), log_scale)

    def sum(self, axis: int) -> "Scaled":
        common = self._largest_scale(axis)
        return Scaled.of(self.in_units_of(common).sum(axis), common.squeeze(axis))

    def max(self, axis: int) -> "Scaled":
        return Scaled(self.unit.max(axis), self._largest_scale(axis).squeeze(axis))

    def in_units_of(self, log_scale: Any) -> Any:
        xp = self.unit.__array_namespace__()
        return self.unit * xp.exp(xp.minimum(self.log_scale - log_scale, _LARGEST_GAIN))

    def _largest_scale(self, axis: int) -> Any:
        """That of the largest entry; a zero's scale counts only where all entries are zero."""
        xp = self.unit.__array_namespace__()
        largest = xp.where(self.unit > 0, self.log_scale, -xp.inf).max(axis, keepdims=True)
        return xp.where(largest > -xp.inf, largest, self.log_scale.max(axis, keepdims=True))


def _spread(values: Any, shape: tuple[int, ...]) -> Any:
    """`values` broadcast to `shape` and flattened.

    It gathers, because a broadcast's derivative is a sum over an array of many axes, and from
    seven axes on XLA's CPU backend can crash in such a sum (jaxlib 0.10.2 and 0.11.0).
    """
    if values.size == math.prod(shape):
        return values.ravel()
    xp = values.__array_namespace__()
    positions = xp.broadcast_to(xp.arange(values.size).reshape(values.shape), shape)
    return xp.take(values.ravel(), positions.ravel(), mode="clip")


def log(values: Any) -> Any:
    """The logarithm of plain or scaled numbers."""
    if isinstance(values, Scaled):
        return log(values.unit) + values.log_scale
    with np.errstate(divide="ignore"):
        return values.__array_namespace__().log(values)


def share(part: Any, whole: Any) -> np.ndarray:
    """`part / whole` in plain numbers, with 0/0 = 0."""
    if isinstance(part, Scaled):
        return part.in_units_of(whole.log_scale)
    return part / np.maximum(whole, _TINY)
