"""What `@`, `+`, `-`, `*`, `/` and `.T` make of operators, in the form with most structure."""

from typing import Any

import numpy as np

from jaxinv.expressions.algebra import Variable, is_expression, shape_of
from jaxinv.operators.algebra import Composition, Scaled, Sum, Transposed, is_real
from jaxinv.operators.base import Operator, as_entries, is_known
from jaxinv.operators.pointwise import Broadcast, Diagonal, Identity
from jaxinv.support.checks import as_finite, require


def transposed(A: Operator) -> Operator:
    if isinstance(A, Transposed):
        return A.operator
    return A if A.is_diagonal else Transposed(A)


def composed(outer: Operator, inner: Operator) -> Operator:
    plain = Composition(outer, inner)  # which checks the shapes
    if isinstance(outer, Identity):
        return inner
    if isinstance(inner, Identity):
        return outer
    # Outside, a factor hides nothing that the two operators have together.
    if isinstance(outer, Scaled):
        return Scaled(outer.factor, outer.operator @ inner)
    if isinstance(inner, Scaled) and outer.linear:
        return Scaled(inner.factor, outer @ inner.operator)
    if inner.orthonormal and is_real(inner) and outer.linear:
        cancel = outer.T is inner or inner.T is outer
        return Identity(inner.input_shape) if cancel and inner.input_shape else plain
    return plain


def added(A: Operator, other: Any) -> Any:
    """Another operator gives an operator. Anything else is added to A's output at `x`."""
    if isinstance(other, Operator):
        return Sum(A, other)
    return A @ Variable("x", A.input_shape, complex=A.complex_input) + other


def subtracted(A: Operator, other: Any) -> Any:
    negates = isinstance(other, Operator) or is_expression(other)
    return added(A, -(other if negates else as_finite(other, "an operator's offset", exact=True)))


def _as_factor(value: Any) -> Any:
    if isinstance(value, Operator):
        raise TypeError("Operators are not multiplied or divided: compose them with `@`.")
    value = as_entries(value, "an operator's factor")
    return value.in_role("gain") if is_expression(value) else value


def multiplied(A: Operator, factor: Any) -> Operator:
    factor = _as_factor(factor)
    if not shape_of(factor):
        return Scaled(factor, A)
    try:
        shape = np.broadcast_shapes(factor.shape, A.output_shape)
    except ValueError:
        raise ValueError(
            f"A factor of shape {factor.shape} does not broadcast with the operator's output, "
            f"of shape {A.output_shape}."
        ) from None
    if shape != A.output_shape:
        A = Broadcast(A.output_shape, shape) @ A
    return Diagonal(factor if shape == factor.shape else factor * np.ones(shape)) @ A


def divided(A: Operator, divisor: Any) -> Operator:
    divisor = _as_factor(divisor)
    if is_known(divisor):
        require(divisor, lambda v: v != 0, "An operator cannot be divided by 0.")
    return multiplied(A, 1 / divisor)
