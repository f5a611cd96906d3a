"""What every operator offers to users and to solvers."""

import abc
import functools
import math
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, overload

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.expressions.algebra import Applied, Expression, apply, is_expression, is_symbolic
from jaxinv.operators.explicit import HostMatrix, stored_matrix
from jaxinv.operators.inverses import Inverse, factorised_inverse
from jaxinv.support.checks import Shape, as_finite, as_inexact, as_real, is_traced, shaped
from jaxinv.support.pytree import Pytree, replaced

_SPECTRUM_PROBES = 16
ORDINARY_GAIN = 2.0**16
"""Gains between this and its inverse can be squared, and summed, with no thought of overflow."""


class Tap(NamedTuple):
    """For every element at once, one output (or one group of outputs) that it enters.

    All arrays are shaped like x. Moving an element by t moves the group to
    `values + t * slopes`; where there is no such output the slopes are 0.
    """

    values: tuple[Array, ...]
    slopes: tuple[Array | float, ...]
    pick: Callable[[Array], Array] | None = None
    """Lines up an array shaped like the output with the elements, if the operator can.

    For a group, its parts are stacked first.
    """


def _arithmetic() -> ModuleType:
    """Imported on use, since what operators combine into are operators too."""
    from jaxinv.operators import arithmetic

    return arithmetic


class Operator(Pytree):
    """A map from the unknown to data, or to the features that a prior penalises.

    A subclass declares the static fields `input_shape` and `output_shape` and defines `apply`.
    Everything else has a default, and overriding it only makes solvers faster.

    `A @ B`, `A + B`, `A - B`, `c * A`, `A / c` and `A.T` are operators too.
    """

    __array_ufunc__ = None  # so that an array on the left hands over to these methods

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
        return x if self.orthonormal else self.adjoint(self(x))

    def __call__(self, x: Any) -> Any:
        if is_expression(x) or is_symbolic(self):
            return Applied(self, x if is_expression(x) else as_finite(x, "x", exact=True))
        x = shaped(as_inexact(x, "x"), self.input_shape, "x")
        if self.complex_input:
            return self.apply(x + 0j)
        if jnp.iscomplexobj(x) and self.linear:
            return self.apply(x.real) + 1j * self.apply(x.imag)
        return self.apply(x)

    def adjoint(self, y: Any) -> Any:
        """Aᵀy, conjugated where A is complex."""
        self._require_linear()
        if is_expression(y) or is_symbolic(self):
            return self.T(y)
        y = shaped(as_inexact(y, "y"), self.output_shape, "y")
        if self.complex_output:
            return self.apply_adjoint(y + 0j)
        if jnp.iscomplexobj(y):
            return self.apply_adjoint(y.real) + 1j * self.apply_adjoint(y.imag)
        return self.apply_adjoint(y)

    def _require_linear(self) -> None:
        if not self.linear:
            raise TypeError("A nonlinear operator has no adjoint or transpose; see `linearised`.")

    def linearised(self, x: Array) -> tuple[Array, Callable[[Array], Array]]:
        """A(x), and the adjoint of A's derivative at x."""
        return (self(x), self.adjoint) if self.linear else self._pullback(self, x)

    def derivative(self, x: Array) -> Callable[[Array], Array]:
        """A's derivative at x, as a function of the direction."""
        if self.linear:
            return self
        # A custom_vjp has no forward mode, and JAX says so only when it compiles.
        if "custom_vjp_call" in str(jax.make_jaxpr(self)(x)):
            return functools.partial(_central_difference, self, x)
        return jax.linearize(self, x)[1]

    @staticmethod
    def _pullback(f: Callable, x: Array) -> tuple[Array, Callable[[Array], Array]]:
        value, transpose = jax.vjp(f, x)
        return value, lambda y: transpose(y.conj())[0].conj()

    @property
    def T(self) -> "Operator":
        """The conjugate transpose."""
        self._require_linear()
        return _arithmetic().transposed(self)

    @overload
    def __matmul__(self, other: "Operator") -> "Operator": ...
    @overload
    def __matmul__(self, other: Expression | Array | np.ndarray) -> Expression: ...
    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, Operator):
            return _arithmetic().composed(self, other)
        if is_expression(other) or is_symbolic(self):
            return self(other)
        raise TypeError("`@` composes two operators; apply one to an array with A(x).")

    def __add__(self, other: Any) -> Any:
        return _arithmetic().added(self, other)

    def __radd__(self, other: Any) -> Any:
        return self + other

    def __sub__(self, other: Any) -> Any:
        return _arithmetic().subtracted(self, other)

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __neg__(self) -> "Operator":
        return self * -1.0

    def __mul__(self, factor: Any) -> "Operator":
        return _arithmetic().multiplied(self, factor)

    def __rmul__(self, factor: Any) -> "Operator":
        return self * factor

    def __truediv__(self, divisor: Any) -> "Operator":
        return _arithmetic().divided(self, divisor)

    @property
    def linear(self) -> bool:
        return True

    @property
    def is_monotone(self) -> bool:
        """Whether it is linear but for mild, rising maps of single elements.

        Solvers then trust its `gram_spectrum`, and search for no modes that it might add.
        """
        return self.linear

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
    def is_diagonal(self) -> bool:
        """Whether A(x) is x times real weights."""
        return False

    @property
    def pointwise(self) -> bool:
        """Whether each output is a multiple of one input, and no two share an input."""
        return self.is_diagonal

    @property
    def orthonormal(self) -> bool:
        """Whether the matrix is square, with AᵀA = AAᵀ = I."""
        return False

    @property
    def circulant(self) -> bool:
        """Whether AᵀA is exactly the Fourier multiplier `gram_spectrum(input_shape)`."""
        return self.orthonormal

    @property
    def shift_invariant(self) -> bool:
        """Whether A itself is a Fourier multiplier, which says more than `circulant`."""
        return False

    @property
    def dct_diagonal(self) -> bool:
        """Whether AᵀA is exactly `gram_spectrum` of the doubled shape, applied to x's mirroring."""
        return self.orthonormal

    @property
    def has_fourier_majorant(self) -> bool:
        """Whether AᵀA is known never to exceed the Fourier multiplier `gram_spectrum`."""
        return self.circulant

    @property
    def rank(self) -> int | None:
        """The rank of the matrix, where it is known."""
        return math.prod(self.input_shape) if self.orthonormal else None

    @property
    def span(self) -> Shape | None:
        """How far apart two inputs of one output may lie along each axis, which wraps, if known."""
        return (0,) * len(self.input_shape) if self.pointwise else None

    def absolute(self) -> "Operator | None":
        """An operator with no entry below the modulus of A's, if one is known, even under `jit`."""
        return self if self.nonnegative else None

    def gram_spectrum(self, grid: Shape) -> Array:
        """The Fourier spectrum of AᵀA, exact or approximate, laid out as by `rfftn`.

        `grid` is the input's shape or a padded one. The result broadcasts to that layout.
        """
        if self.orthonormal:
            return jnp.ones(())
        return probed_spectrum(self, jnp.zeros(self.input_shape), grid)

    def stencil(self, x: Array, grouped: bool) -> list[Tap] | None:
        """The few outputs that each element enters, or None if the operator is not that local.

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
        if self.proportional_to is None or not is_known(getattr(self, self.proportional_to)):
            return self, 1.0
        array = np.asarray(getattr(self, self.proportional_to))
        gain = extreme_gain(np.abs(array).max(initial=0))
        return self if gain == 1 else replaced(self, **{self.proportional_to: array / gain}), gain

    def unmasked(self) -> tuple["Operator", np.ndarray | None]:
        """(B, mask) with A(x) = B(x)[mask], if the last thing that A does is to select."""
        return self, None

    def colours(self, grouped: bool) -> np.ndarray:
        """Small whole numbers, shaped like x, that differ between elements that share an output."""
        return np.zeros(self.input_shape, np.uint8)

    def stored_matrix(self) -> HostMatrix | None:
        """The real float64 matrix between the flattened arrays, if it can be read off."""
        return None

    def reached(self, outputs: np.ndarray) -> np.ndarray:
        """Which inputs enter any of the marked outputs; where in doubt, they do."""
        outputs = np.broadcast_to(outputs, self.output_shape)
        if (matrix := stored_matrix(self)) is not None:
            return (abs(matrix).T @ outputs.ravel() > 0).reshape(self.input_shape)
        weights = np.random.default_rng(0).uniform(1, 2, outputs.shape)  # so that nothing cancels
        return np.asarray(jax.jit(Operator.adjoint)(self, outputs * weights)) != 0

    def null_space(self) -> HostMatrix | None:
        """Columns that span the null space, if the structure tells them."""
        size = math.prod(self.input_shape)
        return np.zeros((size, 0)) if self.rank == size else None

    def left_inverse(self) -> Inverse | None:
        """The least-squares solver of a real A x = z, or None if it would cost too much.

        It raises `numpy.linalg.LinAlgError` unless A has full column rank.
        """
        return self.adjoint if self.orthonormal else factorised_inverse(self)


def _central_difference(operator: Operator, x: Array, direction: Array) -> Array:
    size = jnp.sqrt(jnp.mean(jnp.abs(direction) ** 2))
    step = jnp.finfo(x.dtype).eps ** 0.25 / jnp.where(size > 0, size, 1)
    ends = jax.lax.map(lambda sign: operator(x + sign * step * direction), jnp.array([1.0, -1.0]))
    return (ends[0] - ends[1]) / (2 * step)


def as_entries(value: Any, name: str) -> Any:
    """The real numbers inside an operator, or an expression that stands for them."""
    if not is_expression(value):
        return as_real(value, name, exact=True)
    if value.is_complex:
        raise TypeError(f"`{name}` must be real, not complex.")
    return value


def is_known(entries: Any) -> bool:
    """Whether the numbers can be looked at: they are neither traced nor an expression."""
    return not (is_traced(entries) or is_expression(entries))


def is_nonnegative(entries: Any) -> bool:
    """Whether every entry is known to be real and at least 0."""
    return is_known(entries) and not (jnp.iscomplexobj(entries) or np.any(np.asarray(entries) < 0))


def moduli(entries: Any) -> Any:
    return apply(jnp.abs, entries) if is_expression(entries) else abs(entries)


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
