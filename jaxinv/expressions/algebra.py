"""Expressions: arrays that depend on unknowns. One may stand for any array in a model."""

import abc
import math
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxinv.support.checks import Shape, ShapeLike, as_finite, as_shape
from jaxinv.support.pytree import Pytree, as_pytree_function

Values = Mapping[str, Any]
_NUMBERS = (int, float, complex, list, tuple, np.ndarray, np.generic, jax.Array)


class Expression(Pytree):
    """A function of named unknowns. Its arithmetic broadcasts as NumPy's does."""

    __array_ufunc__ = None  # so that an array on the left hands over to these methods

    if TYPE_CHECKING:  # type checkers would take an AbstractVar for an argument of __init__

        @property
        def shape(self) -> Shape: ...
    else:
        shape: eqx.AbstractVar[Shape]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    @abc.abstractmethod
    def is_complex(self) -> bool: ...

    @abc.abstractmethod
    def given(self, values: Values) -> Any:
        """An array if `values` names all its unknowns, and otherwise what is left to know."""

    @property
    def output_shape(self) -> Shape:
        return self.shape

    @property
    def complex_output(self) -> bool:
        return self.is_complex

    def __call__(self, values: Values) -> Any:
        """The array, for the values of its unknowns by name."""
        if not isinstance(values, Mapping):
            raise TypeError("An expression takes a dictionary of its unknowns' values, by name.")
        if is_expression(result := self.given(values)):
            raise ValueError(f"`{next(symbols(result)).label}` is unknown: give it a value.")
        return result

    def in_role(self, role: str) -> "Expression":
        """With a default name, if this is a parameter that has none."""
        return self

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, (Expression, *_NUMBERS)):
            return NotImplemented
        other = other.in_role("background") if isinstance(other, Expression) else _constant(other)
        return Sum(self.in_role("background"), other)

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, Expression):
            return Product(self.in_role("gain"), other.in_role("gain"))
        return self._times(_constant(other)) if isinstance(other, _NUMBERS) else NotImplemented

    def _times(self, constant: Any) -> "Expression":
        return Monomial(constant, self, 1.0)

    def __pow__(self, exponent: float) -> "Expression":
        return Monomial(1.0, self, float(exponent))

    def __radd__(self, other: Any) -> Any:
        return self + other

    def __rmul__(self, other: Any) -> Any:
        return self * other

    def __neg__(self) -> "Expression":
        return self._times(-1.0)

    def __sub__(self, other: Any) -> Any:
        return self + -(_constant(other) if isinstance(other, _NUMBERS) else other)

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __truediv__(self, other: Any) -> Any:
        return self * (other**-1 if isinstance(other, Expression) else 1 / _constant(other))

    def __rtruediv__(self, other: Any) -> Any:
        return self**-1 * other

    def __rmatmul__(self, other: Any) -> Any:
        raise TypeError(
            f"`@` needs an operator on its left, not {type(other).__name__}: "
            "wrap a matrix in operators.Matrix."
        )

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise TypeError(
            "A value is needed here, so this cannot be inferred. Give it a number, or write what "
            "depends on it as a JAX function, with jaxinv.apply(f, ...)."
        )


def _constant(value: Any) -> Any:
    return as_finite(value, "a constant in an expression", exact=True)


def is_expression(node: Any) -> bool:
    return isinstance(node, Expression)


def is_symbolic(tree: Any) -> bool:
    """Whether anything in it is yet to be given a value."""
    return any(map(is_expression, jax.tree.leaves(tree, is_leaf=is_expression)))


def given(tree: Any, values: Values) -> Any:
    """The tree, with these values put in."""
    return jax.tree.map(
        lambda node: node.given(values) if is_expression(node) else node,
        tree,
        is_leaf=is_expression,
    )


def shape_of(value: Any) -> Shape:
    return value.shape if is_expression(value) else np.shape(value)


def holds_complex(value: Any) -> bool:
    return value.is_complex if is_expression(value) else jnp.iscomplexobj(value)


def _broadcast(left: Any, right: Any) -> Shape:
    try:
        return np.broadcast_shapes(shape_of(left), shape_of(right))
    except ValueError:
        raise ValueError(
            f"The shapes {shape_of(left)} and {shape_of(right)} do not broadcast together."
        ) from None


class Symbol(Expression):
    """An unknown itself."""

    @property
    @abc.abstractmethod
    def label(self) -> str:
        """The name under which it is given values, and reported."""

    @property
    def positive(self) -> bool:
        return False

    def given(self, values: Values) -> Any:
        return values.get(self.label, self)


def is_symbol(node: Any) -> bool:
    return isinstance(node, Symbol)


def symbols(tree: Any) -> Iterator[Any]:
    """Each occurrence of an unknown, from left to right."""
    return filter(is_symbol, jax.tree.leaves(tree, is_leaf=is_symbol))


def map_symbols(function: Callable[[Any], Any], tree: Any) -> Any:
    return jax.tree.map(
        lambda node: function(node) if is_symbol(node) else node, tree, is_leaf=is_symbol
    )


class Variable(Symbol):
    """A named unknown array, or with no `shape` one number of either sign.

    `A @ u`, `u + v`, `u - v`, `c * u` and `apply(f, u, v)` are expressions, which stand wherever
    an operator does. A variable may also stand for an array inside an operator, such as a PSF.

    >>> image, rings = Variable("image", (4, 3)), Variable("rings", 3)
    >>> (image + 2 * rings).shape
    (4, 3)
    """

    name: str = eqx.field(static=True)
    shape: Shape = eqx.field(static=True)
    complex: bool = eqx.field(static=True)

    def __init__(self, name: str, shape: ShapeLike = (), *, complex: bool = False) -> None:
        self.name = as_name(name)
        self.shape = as_shape(shape) if np.size(shape) else ()
        self.complex = bool(complex)

    @property
    def label(self) -> str:
        return self.name

    @property
    def is_complex(self) -> bool:
        return self.complex


def as_name(name: Any) -> str:
    if not (isinstance(name, str) and name):
        raise TypeError(f"`name` must be a non-empty string, not {name!r}.")
    return name


class _Binary(Expression):
    left: Any
    right: Any

    def __check_init__(self) -> None:
        _broadcast(self.left, self.right)

    @property
    def shape(self) -> Shape:
        return _broadcast(self.left, self.right)

    @property
    def is_complex(self) -> bool:
        return holds_complex(self.left) or holds_complex(self.right)


class Sum(_Binary):
    def given(self, values: Values) -> Any:
        return given(self.left, values) + given(self.right, values)


class Product(_Binary):
    """Of two expressions."""

    def given(self, values: Values) -> Any:
        return given(self.left, values) * given(self.right, values)


class Monomial(Expression):
    """coefficient · base ** exponent. Constants gather in it, in float64, so units cancel."""

    coefficient: Any
    base: Expression
    exponent: float = eqx.field(static=True)

    def __check_init__(self) -> None:
        _broadcast(self.coefficient, self.base)

    @property
    def shape(self) -> Shape:
        return _broadcast(self.coefficient, self.base)

    @property
    def is_complex(self) -> bool:
        return holds_complex(self.coefficient) or holds_complex(self.base)

    def given(self, values: Values) -> Any:
        base = given(self.base, values)
        if self.exponent != 1:  # a whole power of a negative number needs an integer exponent
            base **= int(self.exponent) if self.exponent.is_integer() else self.exponent
        return base * self.coefficient

    def in_role(self, role: str) -> Expression:
        return Monomial(self.coefficient, self.base.in_role(role), self.exponent)

    def _times(self, constant: Any) -> Expression:
        return Monomial(self.coefficient * constant, self.base, self.exponent)

    def __pow__(self, exponent: float) -> Expression:
        if not (isinstance(self.base, Symbol) and self.base.positive):
            return super().__pow__(exponent)
        return Monomial(self.coefficient**exponent, self.base, self.exponent * exponent)


class Applied(Expression):
    """`operator @ operand`. Either may hold the unknowns."""

    operator: Any
    operand: Any

    def __check_init__(self) -> None:
        if shape_of(self.operand) != self.operator.input_shape:
            raise ValueError(
                f"Cannot apply the operator: it takes shape {self.operator.input_shape}, "
                f"but is given {shape_of(self.operand)}."
            )

    @property
    def shape(self) -> Shape:
        return self.operator.output_shape

    @property
    def is_complex(self) -> bool:
        passes_through = self.operator.linear and not self.operator.complex_input
        return self.operator.complex_output or (passes_through and holds_complex(self.operand))

    def given(self, values: Values) -> Any:
        operator, operand = given((self.operator, self.operand), values)
        return Applied(operator, operand) if is_symbolic((operator, operand)) else operator(operand)


class Call(Expression):
    function: Callable
    arguments: tuple[Any, ...]
    shape: Shape = eqx.field(static=True)
    complex: bool = eqx.field(static=True)

    @property
    def is_complex(self) -> bool:
        return self.complex

    def given(self, values: Values) -> Any:
        arguments = given(self.arguments, values)
        if is_symbolic(arguments):
            return Call(self.function, arguments, self.shape, self.complex)
        return jnp.asarray(self.function(*map(jnp.asarray, arguments)))


def _stand_in(value: Any) -> jax.ShapeDtypeStruct:
    dtype = jax.dtypes.canonicalize_dtype(complex if holds_complex(value) else float)
    return jax.ShapeDtypeStruct(shape_of(value), dtype)


def apply(f: Callable, *expressions: Any) -> Any:
    """The expression `f(*expressions)`, for any differentiable JAX function that gives one array.

    Solvers take it to be nonlinear; for a linear map, `operators.Function(..., linear=True) @ u`
    is faster. Arguments may be plain arrays too.

    >>> apply(lambda u, rate: jnp.exp(-rate * u), Variable("u", 5), Variable("rate")).shape
    (5,)
    """
    f = as_pytree_function(f, "f")
    arguments = tuple(
        e.in_role("parameter") if is_expression(e) else _constant(e) for e in expressions
    )
    output = jax.eval_shape(lambda *values: f(*values), *map(_stand_in, arguments))
    if not hasattr(output, "shape"):
        raise TypeError(f"`f` must return one array, not {type(output).__name__}.")
    return Call(f, arguments, output.shape, jnp.iscomplexobj(output)).given({})
