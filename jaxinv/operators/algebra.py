"""Compositions, sums, multiples and transposes, with the structure that each soundly keeps."""

import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from jaxinv.expressions.algebra import is_expression
from jaxinv.linalg.fourier import fast_grid, to_fourier
from jaxinv.operators.base import Operator, Tap, is_known, is_nonnegative, moduli
from jaxinv.operators.convolution import Convolution
from jaxinv.operators.explicit import HostMatrix
from jaxinv.operators.general import parts_of
from jaxinv.operators.inverses import Inverse, require_regular
from jaxinv.operators.pointwise import Broadcast, Diagonal
from jaxinv.support.checks import Shape


def is_real(A: Operator) -> bool:
    return not (A.complex_input or A.complex_output)


def _gives_complex(A: Operator, given_complex: bool) -> bool:
    return A.complex_output or (given_complex and A.linear and not A.complex_input)


def _pulled_back(A: Operator, y: Array, given_complex: bool) -> Array:
    """The adjoint of A as a part of a whole, which may hand it real or complex arrays."""
    x = A.adjoint(y if _gives_complex(A, given_complex) else y.real)
    if given_complex and A.complex_output and not A.complex_input:
        return x + 1j * A.adjoint(-1j * y)  # its own adjoint keeps only the real part
    return x if given_complex else x.real


def _rank(A: Operator) -> int | None:
    """Between real and complex arrays, a rank does not compare with their sizes."""
    return A.rank if A.complex_input == A.complex_output else None


def _weights(A: Operator) -> Array:
    """Those of a diagonal operator."""
    return A(jnp.ones(A.input_shape))


def _largest_square(A: Operator) -> Array:
    """The largest eigenvalue of AᵀA, if that is diagonal."""
    return A.apply_gram(jnp.ones(A.input_shape)).real.max()


def _times(factors: Any, parts: tuple) -> tuple:
    return tuple(factor * part for factor, part in zip(factors, parts, strict=True))


def _rescaled(tap: Tap, factors: Any) -> Tap:
    """The tap of outputs that are multiplied by these factors, one for each part of a group."""
    return Tap(_times(factors, tap.values), _times(factors, tap.slopes), tap.pick)


def _chained(outer: Tap, inner: Tap) -> Tap:
    """The chain rule, for single outputs."""
    first, then = outer.pick, inner.pick
    assert then is not None
    (value,), (slope,) = outer.values, outer.slopes
    slopes = _times([then(jnp.broadcast_to(slope, value.shape))], inner.slopes)
    return Tap((then(value),), slopes, first and (lambda per_output: then(first(per_output))))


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
        between = _pulled_back(self.outer, y, self._complex_between)
        return _pulled_back(self.inner, between, self.complex_input)

    def apply_gram(self, x: Array) -> Array:
        if self.outer.orthonormal:
            return self.inner.apply_gram(x)
        if is_real(self.outer) and is_real(self.inner):
            return self.inner.adjoint(self.outer.apply_gram(self.inner(x)))
        return super().apply_gram(x)

    @property
    def linear(self) -> bool:
        return self.outer.linear and self.inner.linear

    @property
    def complex_input(self) -> bool:
        passes_through = self.inner.linear and not self.inner.complex_output
        return self.inner.complex_input or (self.outer.complex_input and passes_through)

    @property
    def _complex_between(self) -> bool:
        return _gives_complex(self.inner, self.complex_input)

    @property
    def complex_output(self) -> bool:
        return _gives_complex(self.outer, self._complex_between)

    @property
    def nonnegative(self) -> bool:
        return self.outer.nonnegative and self.inner.nonnegative

    @property
    def is_diagonal(self) -> bool:
        return self.outer.is_diagonal and self.inner.is_diagonal

    @property
    def pointwise(self) -> bool:
        return self.outer.pointwise and self.inner.pointwise

    @property
    def orthonormal(self) -> bool:
        return self.outer.orthonormal and self.inner.orthonormal

    @property
    def _keeps_gram(self) -> bool:
        """Whether the Gram matrix is a multiple of the inner one's."""
        return self.outer.orthonormal or isinstance(self.outer, Broadcast)

    @property
    def circulant(self) -> bool:
        if self._keeps_gram:
            return self.inner.circulant
        return self.outer.circulant and self.inner.shift_invariant

    @property
    def shift_invariant(self) -> bool:
        return self.outer.shift_invariant and self.inner.shift_invariant

    @property
    def dct_diagonal(self) -> bool:
        return self._keeps_gram and self.inner.dct_diagonal

    @property
    def has_fourier_majorant(self) -> bool:
        if self.circulant:
            return True
        # Solvers pad the grid for all but circulants, and there a wrapping spectrum is no bound.
        wraps = self.inner.circulant and not self.inner.dct_diagonal
        if wraps and fast_grid(self.input_shape) != self.input_shape:
            return False
        return (self._keeps_gram or self.outer.pointwise) and self.inner.has_fourier_majorant

    @property
    def rank(self) -> int | None:
        between = math.prod(self.inner.output_shape)
        outer, inner = _rank(self.outer), _rank(self.inner)
        if outer is None or inner is None:
            return None
        return min(outer, inner) if between in (outer, inner) else None

    @property
    def span(self) -> Shape | None:
        outer, inner = self.outer.span, self.inner.span
        if self.outer.pointwise or outer is None or inner is None:
            return inner if self.outer.pointwise else None
        aligned = self.inner.is_diagonal or isinstance(self.inner, Convolution)
        same = aligned and self.inner.output_shape == self.input_shape
        return tuple(np.add(outer, inner).tolist()) if same else None

    def gram_spectrum(self, grid: Shape) -> Array:
        if self._keeps_gram or self.outer.pointwise:
            return _largest_square(self.outer) * self.inner.gram_spectrum(grid)
        if self.circulant:
            return self.outer.gram_spectrum(grid) * self.inner.gram_spectrum(grid)
        return super().gram_spectrum(grid)

    def stencil(self, x: Array, grouped: bool) -> list[Tap] | None:
        if self.inner.is_diagonal:
            taps, weights = self.outer.stencil(self.inner(x), grouped), _weights(self.inner)
            return taps and [t._replace(slopes=tuple(weights * s for s in t.slopes)) for t in taps]
        taps = self.inner.stencil(x, grouped) if self.outer.pointwise else None
        if taps is None or any(tap.pick is None for tap in taps):
            return None
        if self.outer.is_diagonal:
            picked = ((tap, tap.pick(_weights(self.outer))) for tap in taps if tap.pick)
            return [_rescaled(tap, weights if grouped else [weights]) for tap, weights in picked]
        last = None if grouped else self.outer.stencil(self.inner(x), False)
        return last and [_chained(outer, inner) for outer in last for inner in taps]

    def colours(self, grouped: bool) -> np.ndarray:
        return (self.outer if self.inner.is_diagonal else self.inner).colours(grouped)

    def absolute(self) -> Operator | None:
        outer, inner = self.outer.absolute(), self.inner.absolute()
        return None if outer is None or inner is None else Composition(outer, inner)

    def normalised(self) -> tuple[Operator, float]:
        outer, outer_gain = self.outer.normalised()
        inner, inner_gain = self.inner.normalised() if outer.linear else (self.inner, 1.0)
        return Composition(outer, inner), outer_gain * inner_gain

    def unmasked(self) -> tuple[Operator, np.ndarray | None]:
        outer, mask = self.outer.unmasked()
        return (self, None) if mask is None else (outer @ self.inner, mask)

    def stored_matrix(self) -> HostMatrix | None:
        outer = self.outer.stored_matrix()
        inner = None if outer is None else self.inner.stored_matrix()
        return None if inner is None else outer @ inner

    def reached(self, outputs: np.ndarray) -> np.ndarray:
        return self.inner.reached(self.outer.reached(outputs))

    def null_space(self) -> HostMatrix | None:
        lost = self.outer.null_space()
        return self.inner.null_space() if lost is not None and not lost.shape[1] else None

    def left_inverse(self) -> Inverse | None:
        # Only in these two cases is the pseudo-inverse of a product that of its factors.
        square = math.prod(self.inner.output_shape) == math.prod(self.input_shape)
        if self._complex_between or not (square or self.outer.orthonormal):
            return super().left_inverse()
        outer, inner = self.outer.left_inverse(), self.inner.left_inverse()
        return None if outer is None or inner is None else lambda z: inner(outer(z))


class Sum(Operator):
    """`left + right`."""

    left: Operator
    right: Operator

    def __check_init__(self) -> None:
        left, right = ((A.input_shape, A.output_shape) for A in (self.left, self.right))
        if left != right:
            raise ValueError(
                f"Cannot add: the left operator maps shape {left[0]} to {left[1]}, "
                f"but the right one maps {right[0]} to {right[1]}."
            )

    @property
    def input_shape(self) -> Shape:
        return self.left.input_shape

    @property
    def output_shape(self) -> Shape:
        return self.left.output_shape

    def apply(self, x: Array) -> Array:
        return self.left(x) + self.right(x)

    def apply_adjoint(self, y: Array) -> Array:
        left, right = (_pulled_back(A, y, self.complex_input) for A in (self.left, self.right))
        return left + right

    @property
    def linear(self) -> bool:
        return self.left.linear and self.right.linear

    @property
    def complex_input(self) -> bool:
        return self.left.complex_input or self.right.complex_input

    @property
    def complex_output(self) -> bool:
        return any(_gives_complex(A, self.complex_input) for A in (self.left, self.right))

    @property
    def nonnegative(self) -> bool:
        return self.left.nonnegative and self.right.nonnegative

    @property
    def is_diagonal(self) -> bool:
        return self.left.is_diagonal and self.right.is_diagonal

    @property
    def shift_invariant(self) -> bool:
        return self.left.shift_invariant and self.right.shift_invariant and is_real(self)

    @property
    def circulant(self) -> bool:
        return self.shift_invariant

    @property
    def dct_diagonal(self) -> bool:
        return self.is_diagonal and self.shift_invariant

    @property
    def has_fourier_majorant(self) -> bool:
        return self.circulant or self.is_diagonal

    def gram_spectrum(self, grid: Shape) -> Array:
        if self.is_diagonal:
            return _largest_square(self)
        if not self.shift_invariant:
            return super().gram_spectrum(grid)
        # The parts' spectra lack their phases. In the middle, the response survives padding.
        impulse = jnp.zeros(self.input_shape).at[tuple(n // 2 for n in self.input_shape)].set(1)
        transfer = to_fourier(self(impulse), grid)
        return transfer.real**2 + transfer.imag**2

    def stencil(self, x: Array, grouped: bool) -> list[Tap] | None:
        return Diagonal(_weights(self)).stencil(x, grouped) if self.is_diagonal else None

    def absolute(self) -> Operator | None:
        left, right = self.left.absolute(), self.right.absolute()
        return None if left is None or right is None else Sum(left, right)

    def normalised(self) -> tuple[Operator, float]:
        parts = self.left.normalised(), self.right.normalised()
        top = max(gain for _, gain in parts)
        return Sum(*(A if gain == top else gain / top * A for A, gain in parts)), top

    def stored_matrix(self) -> HostMatrix | None:
        left = self.left.stored_matrix()
        right = None if left is None else self.right.stored_matrix()
        return None if right is None else left + right

    def reached(self, outputs: np.ndarray) -> np.ndarray:
        return self.left.reached(outputs) | self.right.reached(outputs)


class Scaled(Operator):
    """`factor * operator`, for one real number or an expression that stands for it."""

    factor: Any
    operator: Operator
    signed: bool | None = eqx.field(static=True, default=None)

    @property
    def input_shape(self) -> Shape:
        return self.operator.input_shape

    @property
    def output_shape(self) -> Shape:
        return self.operator.output_shape

    def apply(self, x: Array) -> Array:
        return self.factor * self.operator(x)

    def apply_adjoint(self, y: Array) -> Array:
        return self.factor * self.operator.adjoint(y)

    def apply_gram(self, x: Array) -> Array:
        return self.factor * (self.factor * self.operator.apply_gram(x))

    @property
    def linear(self) -> bool:
        return self.operator.linear

    @property
    def complex_input(self) -> bool:
        return self.operator.complex_input

    @property
    def complex_output(self) -> bool:
        return self.operator.complex_output

    @property
    def _keeps_signs(self) -> bool:
        return is_nonnegative(self.factor) if self.signed is None else not self.signed

    @property
    def nonnegative(self) -> bool:
        return self._keeps_signs and self.operator.nonnegative

    @property
    def is_diagonal(self) -> bool:
        return self.operator.is_diagonal

    @property
    def pointwise(self) -> bool:
        return self.operator.pointwise

    @property
    def circulant(self) -> bool:
        return self.operator.circulant

    @property
    def shift_invariant(self) -> bool:
        return self.operator.shift_invariant

    @property
    def dct_diagonal(self) -> bool:
        return self.operator.dct_diagonal

    @property
    def has_fourier_majorant(self) -> bool:
        return self.operator.has_fourier_majorant

    @property
    def rank(self) -> int | None:
        if not is_known(self.factor):
            return None
        return self.operator.rank if np.any(self.factor) else 0

    @property
    def span(self) -> Shape | None:
        return self.operator.span

    def gram_spectrum(self, grid: Shape) -> Array:
        return self.factor * (self.factor * self.operator.gram_spectrum(grid))

    def stencil(self, x: Array, grouped: bool) -> list[Tap] | None:
        taps = self.operator.stencil(x, grouped)
        return taps and [_rescaled(tap, [self.factor] * len(tap.values)) for tap in taps]

    def colours(self, grouped: bool) -> np.ndarray:
        return self.operator.colours(grouped)

    def absolute(self) -> Operator | None:
        operator = self.operator.absolute()
        return None if operator is None else Scaled(moduli(self.factor), operator, signed=False)

    def frozen(self) -> Operator:
        signed = self.signed if is_expression(self.factor) else not self._keeps_signs
        return Scaled(self.factor, self.operator.frozen(), signed)

    def normalised(self) -> tuple[Operator, float]:
        operator, gain = self.operator.normalised()
        if not is_known(self.factor) or not (factor := float(self.factor)):
            return Scaled(self.factor, operator, self.signed), gain
        return operator if factor > 0 else -operator, gain * abs(factor)

    def unmasked(self) -> tuple[Operator, np.ndarray | None]:
        operator, mask = self.operator.unmasked()
        return Scaled(self.factor, operator, self.signed), mask

    def stored_matrix(self) -> HostMatrix | None:
        matrix = self.operator.stored_matrix()
        return None if matrix is None else float(self.factor) * matrix

    def reached(self, outputs: np.ndarray) -> np.ndarray:
        return self.operator.reached(outputs) & bool(self.factor)

    def null_space(self) -> HostMatrix | None:
        return self.operator.null_space() if is_known(self.factor) and self.factor else None

    def left_inverse(self) -> Inverse | None:
        if is_known(self.factor):
            require_regular(self.factor)
        inverse = self.operator.left_inverse()
        return None if inverse is None else lambda z: inverse(z / self.factor)


class Transposed(Operator):
    """`operator.T`: the conjugate transpose of a linear operator."""

    operator: Operator

    @property
    def input_shape(self) -> Shape:
        return self.operator.output_shape

    @property
    def output_shape(self) -> Shape:
        return self.operator.input_shape

    def apply(self, x: Array) -> Array:
        return self.operator.adjoint(x)

    def apply_adjoint(self, y: Array) -> Array:
        return self.operator(y)

    @property
    def complex_input(self) -> bool:
        return self.operator.complex_output

    @property
    def complex_output(self) -> bool:
        return self.operator.complex_input

    @property
    def nonnegative(self) -> bool:
        return self.operator.nonnegative

    @property
    def pointwise(self) -> bool:
        return self.operator.pointwise and is_real(self)

    @property
    def orthonormal(self) -> bool:
        return self.operator.orthonormal

    @property
    def shift_invariant(self) -> bool:
        return self.operator.shift_invariant

    @property
    def circulant(self) -> bool:
        """AAᵀ equals AᵀA in these two cases."""
        return self.orthonormal or (self.shift_invariant and self.operator.circulant)

    @property
    def has_fourier_majorant(self) -> bool:
        return self.circulant or self.pointwise

    @property
    def rank(self) -> int | None:
        return _rank(self.operator)

    def gram_spectrum(self, grid: Shape) -> Array:
        if self.pointwise:
            return _largest_square(self)
        if self.circulant and not self.orthonormal:
            return self.operator.gram_spectrum(grid)
        return super().gram_spectrum(grid)

    def absolute(self) -> Operator | None:
        operator = self.operator.absolute()
        return None if operator is None else operator.T

    def normalised(self) -> tuple[Operator, float]:
        operator, gain = self.operator.normalised()
        return operator.T, gain

    def stored_matrix(self) -> HostMatrix | None:
        if (matrix := self.operator.stored_matrix()) is None:
            return None
        return matrix.T.tocsr() if scipy.sparse.issparse(matrix) else matrix.T

    def null_space(self) -> HostMatrix | None:
        """Otherwise the rank may cost a decomposition."""
        return super().null_space() if self.orthonormal or self.pointwise else None


def has_structure(operator: Operator) -> bool:
    """Whether a Fourier spectrum describes the operator well."""
    if isinstance(operator, Composition | Scaled | Sum | Transposed):
        return all(has_structure(part) for part in parts_of(operator) if part is not operator)
    overrides = type(operator).gram_spectrum is not Operator.gram_spectrum
    return operator.linear and (operator.has_fourier_majorant or overrides)
