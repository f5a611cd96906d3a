"""Potentials: the scalar functions whose sums are energies. Each is about 1 wide."""

import abc
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array

from jaxinv.support import normal_scores
from jaxinv.support.checks import Shape

__all__ = ["Absolute", "Elementwise", "Norm", "Potential", "Square", "Student"]


_KINK_REACH = 8.0
"""Ordinary draws stay this near a kink, so only beyond it does the kink lose its hold."""


def squared_modulus(z: Array) -> Array:
    return z.real**2 + z.imag**2 if jnp.iscomplexobj(z) else z**2


def _safe_root(square: Array) -> Array:
    """A square root whose gradient at 0 is 0."""
    return jnp.where(square > 0, jnp.sqrt(jnp.where(square > 0, square, 1)), 0)


def _shrunk(z: Any, square: Array, radius: Array | float) -> Any:
    """z / max(|z|, radius), given |z|², for an array or a tuple of its parts."""
    factor = jax.lax.rsqrt(jnp.maximum(square, jnp.maximum(radius, 1e-15) ** 2))
    return jax.tree.map(lambda part: part * jnp.broadcast_to(factor, part.shape), z)


def _overshoot(square: Array) -> Array:
    """Turns the ramp clip(z, −1, 1) into a smooth gradient whose potential equals |z| on average.

    It leaves a third less energy error in a trajectory than the ramp itself.
    """
    return 45 / 16 + square * (square * (21 / 16) - 50 / 16)


class Potential(eqx.Module):
    """A function φ, applied to each element. A subclass needs only `value`.

    One with a kink sets `smooth = False` and adds `prox`, for MAP estimates, and a rounded
    `smoothed_gradient`, for samplers. One that sets `convex = True` and adds `prox` gets the
    fastest MAP solver, and with `conjugate` a proven gap.
    """

    convex: ClassVar[bool] = False
    smooth: ClassVar[bool] = True
    quadratic: ClassVar[bool] = False
    """Whether φ(z) = ½ |z|²."""
    grouped: ClassVar[bool] = False
    """Whether φ takes the elements along the first axis together."""
    extended_valued: ClassVar[bool] = False
    """Whether φ is infinite somewhere."""
    black_box: ClassVar[bool] = False
    """Whether all the term's curvature is hidden in its operator."""

    @abc.abstractmethod
    def value(self, z: Array) -> Array:
        """φ(z), element by element."""

    def smoothed_gradient(self, z: Array, width: Array | float = 0.0) -> Array:
        """φ′(z), with any kink rounded over about `width`."""
        return jax.grad(lambda z: self.value(z).sum())(z).conj()

    def change(self, z: Array, step: Array) -> Array:
        """φ(z + step) − φ(z). Override it where the two are large and would cancel."""
        return self.value(jax.tree.map(jnp.add, z, step)) - self.value(z)

    def secant(self, z: Array, step: Array) -> Array:
        """Slopes whose product with `step` is the `change`, for any part that moves on its own."""
        power = squared_modulus(step).sum(0) if self.grouped else squared_modulus(step)
        return step * jnp.where(power > 0, self.change(z, step) / power, 0)

    def prox(self, z: Array, step: Array) -> Array:
        """The v that minimises φ(v) + |v − z|² / (2 step)."""
        raise NotImplementedError

    def prox_move(self, z: Array, step: Array) -> Array:
        """`prox(z, step)` − z. Override it where z may be so large that the two would cancel."""
        return self.prox(z, step) - z

    def conjugate(self, p: Array) -> Array:
        """The largest value of p z − φ(z), which may be infinite."""
        raise NotImplementedError

    def normal_scores(self, z: np.ndarray) -> np.ndarray:
        """Of a likelihood: residuals that are N(0, 1), and positive where data exceed the model."""
        raise NotImplementedError

    def strict(self) -> "Potential":
        """Without any leeway at its walls, which a minimum may lie on but a draw does not."""
        return self

    def stand_in(self) -> tuple["Potential", float] | None:
        """A cheap convex potential, and a factor on its argument, whose minimum is a good start.

        Give one only if all modes are so local that chains cross between them unaided.
        """
        return None

    def provides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Potential, method)

    @property
    def curvature(self) -> Array | float:
        """The precision of the Gaussian that best stands in for exp(−φ) inside a posterior."""
        return 1.0

    def curvature_near(self, z: Array) -> Array | float:
        """`curvature`, for a posterior that is known to lie about z."""
        return self.curvature

    @property
    def span(self) -> Shape | None:
        """If one value reads several places, how far apart they may lie along each axis."""
        return None

    @property
    def mode(self) -> Array | float:
        """About where φ is least."""
        return 0.0

    @property
    def tail(self) -> Array | float:
        """The power at which exp(−φ) decays, or infinity if it is faster than any."""
        return math.inf

    @property
    def domain(self) -> tuple[float, float] | None:
        """(lower, upper), if φ is infinite outside them and does more than that."""
        return None

    @property
    def support(self) -> tuple[Array, Array] | None:
        """(lower, upper), if φ does nothing but confine z to them."""
        return None


class Square(Potential):
    """½ |z|²."""

    convex = True
    quadratic = True

    def value(self, z: Array) -> Array:
        return squared_modulus(z) / 2

    def smoothed_gradient(self, z: Array, width: Array | float = 0.0) -> Array:
        return z

    def change(self, z: Array, step: Array) -> Array:
        return ((z + step / 2).conj() * step).real

    def prox(self, z: Array, step: Array) -> Array:
        return z / (1 + step)

    def conjugate(self, p: Array) -> Array:
        return self.value(p)

    def normal_scores(self, z: np.ndarray) -> np.ndarray:
        return -z


class Absolute(Potential):
    """|z|."""

    convex = True
    smooth = False

    def value(self, z: Array) -> Array:
        return _safe_root(squared_modulus(z)) if jnp.iscomplexobj(z) else jnp.abs(z)

    def smoothed_gradient(self, z: Array, width: Array | float = 0.0) -> Array:
        if jnp.iscomplexobj(z):
            ramp = _shrunk(z, squared_modulus(z), width)
        else:
            ramp = jnp.clip(z * (1 / jnp.maximum(width, 1e-15)), -1, 1)
        return ramp * _overshoot(squared_modulus(ramp))

    def change(self, z: Array, step: Array) -> Array:
        if jnp.iscomplexobj(z):
            return Norm().change((z,), (step,))
        inward = jnp.where(z < 0, step, -step)
        return jnp.maximum(-inward, inward - 2 * jnp.abs(z))

    def prox(self, z: Array, step: Array) -> Array:
        return z + self.prox_move(z, step)

    def prox_move(self, z: Array, step: Array) -> Array:
        if jnp.iscomplexobj(z):
            return -step * _shrunk(z, squared_modulus(z), step)
        return -jnp.clip(z, -step, step)

    def conjugate(self, p: Array) -> Array:
        return jnp.where(jnp.abs(p) <= 1, 0.0, jnp.inf)

    def normal_scores(self, z: np.ndarray) -> np.ndarray:
        return normal_scores.of_tail(np.exp(-np.abs(z)) / 2, -np.sign(z))

    @property
    def curvature(self) -> float:
        return 0.7

    def curvature_near(self, z: Array) -> Array:
        return self.curvature / (1 + squared_modulus(z / _KINK_REACH))


class Norm(Potential):
    """The Euclidean length along the first axis, which may be given as a tuple of arrays."""

    convex = True
    smooth = False
    grouped = True

    @staticmethod
    def _square(z: Any) -> Array:
        return functools.reduce(jnp.add, map(squared_modulus, z))

    def value(self, z: Any) -> Array:
        return _safe_root(self._square(z))

    def smoothed_gradient(self, z: Any, width: Array | float = 0.0) -> Any:
        ramp = _shrunk(z, self._square(z), width)
        factor = _overshoot(self._square(ramp))
        return jax.tree.map(lambda part: part * jnp.broadcast_to(factor, part.shape), ramp)

    def change(self, z: Any, step: Any) -> Array:
        pairs = list(zip(z, step, strict=True))
        growth = functools.reduce(jnp.add, (((2 * a + b).conj() * b).real for a, b in pairs))
        lengths = self.value(z) + self.value([a + b for a, b in pairs])
        return jnp.where(lengths > 0, growth / lengths, 0)

    def prox(self, z: Array, step: Array) -> Array:
        return z + self.prox_move(z, step)

    def prox_move(self, z: Array, step: Array) -> Array:
        return -step * _shrunk(z, self._square(z), step)

    def conjugate(self, p: Array) -> Array:
        return jnp.where(self._square(p) <= 1, 0.0, jnp.inf)

    @property
    def curvature(self) -> float:
        return 0.5

    def curvature_near(self, z: Any) -> Array:
        return self.curvature / (1 + self._square(z) / _KINK_REACH**2)


class Student(Potential):
    """(df + 1)/2 · log(1 + |z|²/df). With df = 1 it is Cauchy's log(1 + |z|²)."""

    df: Array | float = 1.0

    def value(self, z: Array) -> Array:
        return (self.df + 1) / 2 * jnp.log1p(squared_modulus(z) / self.df)

    def smoothed_gradient(self, z: Array, width: Array | float = 0.0) -> Array:
        return (self.df + 1) * z / (self.df + squared_modulus(z))

    def normal_scores(self, z: np.ndarray) -> np.ndarray:
        tail = scipy.special.stdtr(np.asarray(self.df), -np.abs(z))
        return normal_scores.of_tail(tail, -np.sign(z))

    def curvature_near(self, z: Array) -> Array:
        return self.curvature / (1 + squared_modulus(z / _KINK_REACH))

    @property
    def tail(self) -> Array | float:
        return self.df + 1


class Indicator(Potential):
    """0 between `lower` and `upper`, and infinite outside."""

    lower: Array
    upper: Array

    convex = True
    extended_valued = True
    smooth = False

    def value(self, z: Array) -> Array:
        return jnp.where((z >= self.lower) & (z <= self.upper), 0.0, jnp.inf)

    def smoothed_gradient(self, z: Array, width: Array | float = 0.0) -> Array:
        return jnp.zeros_like(z)

    def prox(self, z: Array, step: Array) -> Array:
        return jnp.clip(z, self.lower, self.upper)

    def conjugate(self, p: Array) -> Array:
        return jnp.where(p == 0, 0, p * jnp.where(p > 0, self.upper, self.lower))

    @property
    def curvature(self) -> Array:
        return jnp.where(self.upper > self.lower, 12 / (self.upper - self.lower) ** 2, 0)

    @property
    def support(self) -> tuple[Array, Array]:
        return self.lower, self.upper


class Counts(Potential):
    """λ − y log λ, for y counts at the rate λ."""

    counts: Array
    leeway: Array | float = 0.0
    """The share of the largest rate by which a rate of 0 may be rounded to a negative one."""

    convex = True
    extended_valued = True
    smooth = False  # where nothing is counted, the minimum may lie on the wall at λ = 0

    def strict(self) -> Potential:
        return Counts(self.counts, 0.0)

    def _allowed(self, rate: Array) -> Array:
        rounding = self.leeway * jnp.max(jax.lax.stop_gradient(rate))
        return jnp.where(self.counts > 0, rate > 0, rate >= -jnp.maximum(rounding, 0))

    def _divisor(self, rate: Array) -> Array:
        return jnp.where((self.counts > 0) & (rate > 0), rate, 1)

    def value(self, z: Array) -> Array:
        return jnp.where(self._allowed(z), z - self.counts * jnp.log(self._divisor(z)), jnp.inf)

    def smoothed_gradient(self, z: Array, width: Array | float = 0.0) -> Array:
        return 1 - self.counts / self._divisor(z)

    def change(self, z: Array, step: Array) -> Array:
        growth = jnp.log1p(jnp.where(self.counts > 0, step / self._divisor(z), 0))
        return jnp.where(self._allowed(z + step), step - self.counts * growth, jnp.inf)

    def prox(self, z: Array, step: Array) -> Array:
        half = (z - step) / 2
        root = jnp.sqrt(half**2 + step * self.counts)
        return jnp.where(half >= 0, half + root, step * self.counts / (root - half))

    def prox_move(self, z: Array, step: Array) -> Array:
        root = jnp.sqrt((z - step) ** 2 + 4 * step * self.counts)
        stable = 2 * step * (self.counts - z) / (z + step + root)
        return jnp.where(z > step, stable, self.prox(z, step) - z)

    def conjugate(self, p: Array) -> Array:
        rate = self.counts / jnp.where(p < 1, 1 - p, 1)
        allowed = jnp.where(self.counts > 0, p < 1, p <= 1)
        return jnp.where(allowed, self.counts * (jnp.log(self._divisor(rate)) - 1), jnp.inf)

    def normal_scores(self, z: np.ndarray) -> np.ndarray:
        return normal_scores.of_counts(np.asarray(self.counts), z)

    @property
    def curvature(self) -> Array:
        return 1 / (self.counts + 1)

    def curvature_near(self, z: Array) -> Array:
        return (self.counts + 1) / jnp.maximum(z, self.counts + 1) ** 2

    @property
    def mode(self) -> Array:
        return self.counts + 0.5

    @property
    def domain(self) -> tuple[float, float]:
        return 0.0, math.inf


class AttenuatedCounts(Potential):
    """λ − y log λ, for y counts at the rate λ = blank · exp(−z)."""

    counts: Array
    blank: Array

    convex = True

    def value(self, z: Array) -> Array:
        return self.blank * jnp.exp(-z) + self.counts * (z - jnp.log(self.blank))

    def smoothed_gradient(self, z: Array, width: Array | float = 0.0) -> Array:
        return self.counts - self.blank * jnp.exp(-z)

    def change(self, z: Array, step: Array) -> Array:
        return self.blank * jnp.exp(-z) * jnp.expm1(-step) + self.counts * step

    def prox(self, z: Array, step: Array) -> Array:
        # Newton's method on eᵘ + u = target, where u = log(step · λ), converges from this start.
        shift = jnp.log(step * self.blank)
        target = shift - z + step * self.counts
        u = jnp.where(target > 1, jnp.log(jnp.maximum(target, 1)), target)
        for _ in range(5):
            u -= (jnp.exp(u) + u - target) / (jnp.exp(u) + 1)
        return shift - u

    def conjugate(self, p: Array) -> Array:
        rate = jnp.maximum(self.counts - p, 0)
        value = jax.scipy.special.xlogy(rate, rate) - rate + p * jnp.log(self.blank)
        return jnp.where(p <= self.counts, value, jnp.inf)

    def normal_scores(self, z: np.ndarray) -> np.ndarray:
        return normal_scores.of_counts(np.asarray(self.counts), np.asarray(self.blank) * np.exp(-z))

    @property
    def curvature(self) -> Array:
        return self.counts + 1

    @property
    def mode(self) -> Array:
        return jnp.log(self.blank / (self.counts + 0.5))


class Elementwise(Potential):
    """Any differentiable JAX function, applied to each element."""

    function: Callable[[Array], Array]

    def value(self, z: Array) -> Array:
        return self.function(z)


class Logarithm(Potential):
    """−log z: what a scale z adds to the energy through the normaliser of one dimension."""

    extended_valued = True

    def value(self, z: Array) -> Array:
        return jnp.where(z > 0, -jnp.log(jnp.where(z > 0, z, 1)), jnp.inf)

    def change(self, z: Array, step: Array) -> Array:
        return jnp.where(z + step > 0, -jnp.log1p(step / z), jnp.inf)


class Negative(Potential):
    """−z: the energy of a log-density that an operator has already computed."""

    black_box = True

    def value(self, z: Array) -> Array:
        return -z

    def change(self, z: Array, step: Array) -> Array:
        return -step
