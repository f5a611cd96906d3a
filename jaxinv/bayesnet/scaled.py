"""Arrays whose entries each carry their own scale, so that no product underflows."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

_TINY = np.finfo(float).tiny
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
        return Scaled(self.unit * other.unit, self.log_scale + other.log_scale)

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


def log(values: Any) -> Any:
    """The logarithm of plain or scaled numbers."""
    if isinstance(values, Scaled):
        return log(values.unit) + values.log_scale
    with np.errstate(divide="ignore"):
        return values.__array_namespace__().log(values)


def share(part: Any, whole: Any, of: Any = 1.0) -> np.ndarray:
    """`part / whole · of` in plain numbers, with 0/0 = 0."""
    if isinstance(part, Scaled):
        return part.in_units_of(whole.log_scale) * of
    return part * (of / np.maximum(whole, _TINY))
