"""The curve between the light on the sensor and the values in a file."""

import dataclasses
from typing import Any

import numpy as np
import scipy.optimize


def _power(xp: Any, base: Any, exponent: float) -> Any:
    return xp.exp(exponent * xp.log(base))  # XLA vectorises these, but not a power


@dataclasses.dataclass(frozen=True)
class Encoding:
    """light = ((value + offset) / (1 + offset)) ** gamma, and its tangent through 0 below that.

    The default `offset` gives a power law but for the darkest levels, where that is too steep.
    """

    gamma: float
    offset: float = 0.01

    def __post_init__(self) -> None:
        if not (self.gamma >= 1 and self.offset > 0):
            raise ValueError(f"An encoding needs gamma ≥ 1 and offset > 0, not {self!r}.")

    @property
    def is_linear(self) -> bool:
        return self.gamma == 1

    @property
    def name(self) -> str:
        return "linear" if self.is_linear else "sRGB" if self == SRGB else f"gamma {self.gamma:.3g}"

    @property
    def _knee(self) -> tuple[float, float]:
        value = self.offset / (self.gamma - 1)
        return value, ((value + self.offset) / (1 + self.offset)) ** self.gamma

    def decode(self, values: Any) -> Any:
        """The light, for NumPy or JAX arrays."""
        if self.is_linear:
            return values
        xp, (value, light) = values.__array_namespace__(), self._knee
        curve = _power(
            xp, (xp.maximum(values, value) + self.offset) / (1 + self.offset), self.gamma
        )
        return xp.where(values > value, curve, values * (light / value))

    def encode(self, light: Any) -> Any:
        if self.is_linear:
            return light
        xp, (value, knee) = light.__array_namespace__(), self._knee
        curve = (1 + self.offset) * _power(
            xp, xp.maximum(light, knee), 1 / self.gamma
        ) - self.offset
        return xp.where(light > knee, curve, light * (value / knee))

    @classmethod
    def nearest(cls, light: np.ndarray) -> "Encoding":
        """To a curve that gives this light at evenly spaced values from 0 to 1."""
        values = np.linspace(0, 1, len(light))
        for known in (LINEAR, SRGB):
            if np.abs(known.encode(light) - values).max() < 0.005:
                return known
        fit = scipy.optimize.least_squares(
            lambda p: cls(*p).encode(light) - values, [2.2, 0.03], bounds=([1.01, 0.01], [4, 0.5])
        )
        return cls(*np.round(fit.x, 3).tolist())


LINEAR, SRGB = Encoding(1.0), Encoding(2.4, 0.055)
