"""What every operator offers to users and to solvers."""

import abc
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.support.checks import Shape, as_inexact, shaped
from jaxinv.support.pytree import Pytree, replaced

_SPECTRUM_PROBES = 16
ORDINARY_GAIN = 2.0**16
"""Gains between this and its inverse can be squared, and summed, with no thought of overflow."""


class Tap(NamedTuple):
    """For every unknown at once, one output (or one group of outputs) that it enters.

    All arrays are shaped like x. Moving an unknown by t moves the group to
    `values + t * slopes`; where there is no such output the slopes are 0.
    """

    values: tuple[Array, ...]
    slopes: tuple[Array | float, ...]
    pick: Callable[[Array], Array] | None = None
    """Lines up an array shaped like the output with the unknowns, if the operator can.

    For a group, its parts are stacked first.
    """


class Operator(Pytree):
    """A map from the unknown to data, or to the features that a prior penalises.

    A subclass declares the static fields `input_shape` and `output_shape` and defines `apply`.
    Everything else has a default, and overriding it only makes solvers faster.
    """

    if TYPE_CHECKING:  # type checkers would take an AbstractVar for an argument of __init__

        @property
        def input_shape(self) -> Shape: ...
        @property
        def output_shape(self) -> Shape: ...
    else:
        input_shape: eqx.AbstractVar[Shape]
        output_shape: eqx.AbstractVar[Shape]

    proportional_to: ClassVar[str | None] = None
    """The name of the array to which the operator is proportional, if there is one."""

    @abc.abstractmethod
    def apply(self, x: Array) -> Array:
        """The map itself, on a checked array."""

    def apply_adjoint(self, y: Array) -> Array:
        """The conjugate transpose on a checked array; by autodiff unless overridden."""
        zero = jnp.zeros(self.input_shape, complex if self.complex_input else float)
        return self._pullback(self.apply, zero)[1](y)

    def apply_gram(self, x: Array) -> Array:
        """AᵀAx."""
        return self.adjoint(self(x))

    def __call__(self, x: Any) -> Array:
        x = shaped(as_inexact(x, "x"), self.input_shape, "x")
        if self.complex_input:
            return self.apply(x + 0j)
        if jnp.iscomplexobj(x) and self.linear:
            return self.apply(x.real) + 1j * self.apply(x.imag)
        return self.apply(x)

    def adjoint(self, y: Any) -> Array:
        """Aᵀy, conjugated where A is complex."""
        if not self.linear:
            raise TypeError("A nonlinear operator has no adjoint; see `linearised`.")
        y = shaped(as_inexact(y, "y"), self.output_shape, "y")
        if self.complex_output:
            return self.apply_adjoint(y + 0j)
        if jnp.iscomplexobj(y):
            return self.apply_adjoint(y.real) + 1j * self.apply_adjoint(y.imag)
        return self.apply_adjoint(y)

    def linearised(self, x: Array) -> tuple[Array, Callable[[Array], Array]]:
        """A(x), and the adjoint of A's derivative at x."""
        return (self(x), self.adjoint) if self.linear else self._pullback(self, x)

    @staticmethod
    def _pullback(f: Callable, x: Array) -> tuple[Array, Callable[[Array], Array]]:
        value, transpose = jax.vjp(f, x)
        return value, lambda y: transpose(y.conj())[0].conj()

    def __matmul__(self, inner: "Operator") -> "Operator":
        if not isinstance(inner, Operator):
            raise TypeError("`@` composes two operators; apply one to an array with A(x).")
        return Composition(self, inner)

    def after(self, inner: "Operator") -> "Operator":
        """`self @ inner` in its simplest form, for shapes that are known to fit."""
        return Composition(self, inner)

    @property
    def linear(self) -> bool:
        return True

    @property
    def complex_input(self) -> bool:
        """Whether the unknown is complex. A real operator acts on both parts of a complex x."""
        return False

    @property
    def complex_output(self) -> bool:
        return self.complex_input

    @property
    def nonnegative(self) -> bool:
        """Whether no entry of the matrix is negative."""
        return False

    @property
    def pointwise(self) -> bool:
        """Whether each output is a multiple of one input, and no two share an input."""
        return False

    @property
    def circulant(self) -> bool:
        """Whether AᵀA is exactly the Fourier multiplier `gram_spectrum(input_shape)`."""
        return False

    @property
    def shift_invariant(self) -> bool:
        """Whether A itself is a Fourier multiplier, which says more than `circulant`."""
        return False

    @property
    def dct_diagonal(self) -> bool:
        """Whether AᵀA is exactly `gram_spectrum` of the doubled shape, applied to x's mirroring."""
        return False

    @property
    def has_fourier_majorant(self) -> bool:
        """Whether AᵀA is known never to exceed the Fourier multiplier `gram_spectrum`."""
        return self.circulant

    @property
    def rank(self) -> int | None:
        """The rank of the matrix, where it is known."""
        return None

    def gram_spectrum(self, grid: Shape) -> Array:
        """The Fourier spectrum of AᵀA, exact or approximate, laid out as by `rfftn`.

        `grid` is the input's shape or a padded one. The result broadcasts to that layout.
        """
        return probed_spectrum(self, jnp.zeros(self.input_shape), grid)

    def stencil(self, x: Array, grouped: bool) -> list[Tap] | None:
        """The few outputs that each unknown enters, or None if the operator is not that local.

        With `grouped`, outputs along the first axis belong together.
        """
        return None

    def frozen(self) -> "Operator":
        """The operator with what follows from its arrays worked out, for use in compiled loops.

        Only solvers hold such copies, so nothing goes stale when a user changes an array.
        """
        return jax.tree.map(
            lambda part: part.frozen() if isinstance(part, Operator) else part,
            self,
            is_leaf=lambda part: isinstance(part, Operator) and part is not self,
        )

    def normalised(self) -> tuple["Operator", float]:
        """(B, gain) with A = gain · B, where B is free of extreme units."""
        if self.proportional_to is None:
            return self, 1.0
        array = np.asarray(getattr(self, self.proportional_to))
        gain = extreme_gain(np.abs(array).max(initial=0))
        return self if gain == 1 else replaced(self, **{self.proportional_to: array / gain}), gain

    def unmasked(self) -> tuple["Operator", np.ndarray | None]:
        """(B, mask) with A(x) = B(x)[mask], if the last thing that A does is to select."""
        return self, None

    def colours(self, grouped: bool) -> np.ndarray:
        """Small whole numbers, shaped like x, that differ between unknowns that share a link."""
        return np.zeros(self.input_shape, np.uint8)


def power_of_two(value: float) -> float:
    """The nearest one, by which numbers are divided without rounding; 1 if there is none."""
    return 2.0 ** round(math.log2(value)) if 0 < value < math.inf else 1.0


def extreme_gain(size: float) -> float:
    """A factor that brings `size` near 1, or 1 if it is near enough."""
    return 1.0 if 1 / ORDINARY_GAIN < size < ORDINARY_GAIN else power_of_two(size)


def white_noise(key: Array, like: Array) -> Array:
    """Standard normal draws, in each part where `like` is complex."""
    noise = jax.random.normal(key, like.shape, like.dtype)
    return noise * math.sqrt(2) if jnp.iscomplexobj(like) else noise


def probed_spectrum(operator: Operator, x: Array, grid: Shape) -> Array:
    """The mean periodogram of noise pulled back through `operator` at x."""
    value, pullback = operator.linearised(x)

    def periodogram(index: Array) -> Array:
        noise = white_noise(jax.random.fold_in(jax.random.key(0), index), value)
        return jnp.abs(jnp.fft.rfftn(pullback(noise).real, grid)) ** 2

    zero = jnp.zeros((*grid[:-1], grid[-1] // 2 + 1))
    total = jax.lax.fori_loop(0, _SPECTRUM_PROBES, lambda i, total: total + periodogram(i), zero)
    return total / (_SPECTRUM_PROBES * x.size)


class Wrapper(Operator):
    """An operator with the shapes of the one that it holds."""

    operator: Operator

    @property
    def input_shape(self) -> Shape:
        return self.operator.input_shape

    @property
    def output_shape(self) -> Shape:
        return self.operator.output_shape

    @property
    def linear(self) -> bool:
        return self.operator.linear


class Composition(Operator):
    """`outer @ inner`: first `inner`, then `outer`."""

    outer: Operator
    inner: Operator

    def __check_init__(self) -> None:
        if self.outer.input_shape != self.inner.output_shape:
            raise ValueError(
                f"Cannot compose: the right operator gives shape {self.inner.output_shape}, "
                f"but the left one takes {self.outer.input_shape}."
            )

    @property
    def input_shape(self) -> Shape:
        return self.inner.input_shape

    @property
    def output_shape(self) -> Shape:
        return self.outer.output_shape

    def apply(self, x: Array) -> Array:
        return self.outer(self.inner(x))

    def apply_adjoint(self, y: Array) -> Array:
        return self.inner.adjoint(self.outer.adjoint(y))

    @property
    def linear(self) -> bool:
        return self.outer.linear and self.inner.linear

    @property
    def complex_input(self) -> bool:
        passes_through = self.inner.linear and not self.inner.complex_output
        return self.inner.complex_input or (self.outer.complex_input and passes_through)

    @property
    def complex_output(self) -> bool:
        return self.outer.complex_output or (self.inner.complex_output and self.outer.linear)

    @property
    def nonnegative(self) -> bool:
        return self.outer.nonnegative and self.inner.nonnegative

    @property
    def pointwise(self) -> bool:
        return self.outer.pointwise and self.inner.pointwise

    @property
    def circulant(self) -> bool:
        return self.outer.circulant and self.inner.shift_invariant

    @property
    def shift_invariant(self) -> bool:
        return self.outer.shift_invariant and self.inner.shift_invariant

    @property
    def has_fourier_majorant(self) -> bool:
        return self.circulant or (self.outer.pointwise and self.inner.has_fourier_majorant)

    def gram_spectrum(self, grid: Shape) -> Array:
        if self.circulant:
            return self.outer.gram_spectrum(grid) * self.inner.gram_spectrum(grid)
        if self.outer.pointwise:
            squares = self.outer.apply_gram(jnp.ones(self.outer.input_shape))
            return squares.real.max() * self.inner.gram_spectrum(grid)
        return super().gram_spectrum(grid)

    def normalised(self) -> tuple[Operator, float]:
        outer, outer_gain = self.outer.normalised()
        inner, inner_gain = self.inner.normalised() if outer.linear else (self.inner, 1.0)
        return Composition(outer, inner), outer_gain * inner_gain

    def unmasked(self) -> tuple[Operator, np.ndarray | None]:
        outer, mask = self.outer.unmasked()
        return (self, None) if mask is None else (outer.after(self.inner), mask)
