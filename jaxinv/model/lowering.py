"""Turns terms on expressions into terms on the one real array that holds all the fields.

A field is a variable that operators are applied to. One that stands inside an operator, or for
a scale or an offset, is a parameter, as an Unknown is.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinv.energy.blocks import BlockRow
from jaxinv.energy.layout import Layout
from jaxinv.energy.terms import Energy, Term
from jaxinv.expressions import algebra
from jaxinv.expressions.algebra import Expression, Variable, is_expression, is_symbol, symbols
from jaxinv.operators import Identity, Operator
from jaxinv.operators.base import Wrapper
from jaxinv.operators.parts import OnParts, from_parts
from jaxinv.operators.pointwise import Broadcast
from jaxinv.support.checks import Shape

Fields = Mapping[str, Variable]


def variables(tree: Any) -> dict[str, Variable]:
    """By name, in the order of their first appearance."""
    found: dict[str, Variable] = {}
    for new in (symbol for symbol in symbols(tree) if isinstance(symbol, Variable)):
        old = found.setdefault(new.name, new)
        if (old.shape, old.complex) != (new.shape, new.complex):
            kinds = [f"{'complex' if v.complex else 'real'} of shape {v.shape}" for v in (old, new)]
            raise ValueError(f"Two variables are named `{new.name}`: {' and '.join(kinds)}.")
    return found


def _inner_parts(node: Any) -> Iterator[Any]:
    """What multiplies a variable in an expression: its operators, and single numbers."""
    if isinstance(node, algebra.Applied) and variables(node.operand):
        yield node.operator
    if isinstance(node, algebra.Product) and bool(node.left.shape) != bool(node.right.shape):
        number, array = sorted((node.left, node.right), key=lambda side: side.ndim)
        if variables(array):
            yield number
    if is_expression(node) and not is_symbol(node):
        for child in jax.tree.leaves(node, lambda n: is_expression(n) and n is not node):
            yield from _inner_parts(child)


def find_fields(terms: Iterable[Term]) -> dict[str, Variable]:
    terms = list(terms)
    inside = [[term.replace(operator=None), *_inner_parts(term.operator)] for term in terms]
    parameters = variables(inside)
    return {name: v for name, v in variables(terms).items() if name not in parameters}


def layout_of(fields: Fields) -> Layout:
    """The two parts of a complex field are stacked first, and a number is an array of one."""
    shapes = ((2,) * v.complex + (v.shape or (1,)) for v in fields.values())
    return Layout(tuple(fields), tuple(shapes))


def field_value(variable: Variable, block: Array) -> Array:
    return (from_parts(block) if variable.complex else block).reshape(variable.shape)


class _OfReal(Wrapper):
    """An operator that takes complex arrays, on a real one."""

    def apply(self, x: Array) -> Array:
        return self.operator(x)

    def apply_adjoint(self, y: Array) -> Array:
        return self.operator.adjoint(y).real

    @property
    def complex_output(self) -> bool:
        return self.operator.complex_output


class _Evaluated(Operator):
    """Any expression, as a black box."""

    leaves: list[Any]
    """The expression's, with None for each field."""
    structure: Any = eqx.field(static=True)
    fields: tuple[tuple[str, Shape, bool] | None, ...] = eqx.field(static=True)
    layout: Layout = eqx.field(static=True)
    output_shape: Shape = eqx.field(static=True)
    gives_complex: bool = eqx.field(static=True)

    def __init__(self, expression: Expression, layout: Layout) -> None:
        leaves, self.structure = jax.tree.flatten(expression, is_symbol)
        self.fields = tuple(
            (s.name, s.shape, s.complex) if is_symbol(s) and s.label in layout.names else None
            for s in leaves
        )
        self.leaves = [None if f else leaf for f, leaf in zip(self.fields, leaves, strict=True)]
        self.layout, self.output_shape = layout, expression.shape
        self.gives_complex = expression.is_complex

    @property
    def input_shape(self) -> Shape:
        return self.layout.shape

    def apply(self, x: Array) -> Array:
        blocks = self.layout.split(x)
        leaves = (
            field_value(Variable(f[0], f[1], complex=f[2]), blocks[f[0]]) if f else leaf
            for f, leaf in zip(self.fields, self.leaves, strict=True)
        )
        return jnp.asarray(algebra.given(jax.tree.unflatten(self.structure, leaves), {}))

    @property
    def linear(self) -> bool:
        return False

    @property
    def complex_output(self) -> bool:
        return self.gives_complex


class _Additive(NamedTuple):
    """Σ parts[name](field) + offset."""

    parts: dict[str, Operator]
    offset: Any = None

    def then(self, outer: Operator) -> "_Additive":
        offset = self.offset
        if offset is not None:
            offset = algebra.Applied(outer, offset + np.zeros(outer.input_shape)).given({})
        return _Additive({name: outer @ part for name, part in self.parts.items()}, offset)

    def broadcast(self, shape: Shape) -> "_Additive":
        parts = {
            name: A if A.output_shape == shape else Broadcast(A.output_shape, shape) @ A
            for name, A in self.parts.items()
        }
        return _Additive(parts, self.offset)

    def times(self, factor: Any) -> "_Additive | None":
        if algebra.holds_complex(factor):
            return None
        parts = {name: part * factor for name, part in self.parts.items()}
        return _Additive(parts, None if self.offset is None else self.offset * factor)

    def plus(self, other: "_Additive") -> "_Additive":
        shared = self.parts.keys() & other.parts.keys()
        parts = self.parts | other.parts | {n: self.parts[n] + other.parts[n] for n in shared}
        offsets = [offset for offset in (self.offset, other.offset) if offset is not None]
        return _Additive(parts, sum(offsets[1:], offsets[0]) if offsets else None)


def _additive(node: Any, fields: Fields) -> _Additive | None:
    """None unless the expression is a sum of operators on one field each."""

    def is_known(node: Any) -> bool:
        return not variables(node).keys() & fields.keys()

    def operand(inner: Any) -> _Additive | None:
        form = _additive(inner, fields)
        return form and form.broadcast(node.shape)

    if is_known(node):
        return _Additive({}, node)
    if isinstance(node, Variable):
        return _Additive({node.name: Identity(node.shape or (1,))}).broadcast(node.shape)
    if isinstance(node, algebra.Sum):
        left, right = operand(node.left), operand(node.right)
        return left and right and left.plus(right)
    if isinstance(node, algebra.Monomial) and node.exponent == 1:
        return (form := operand(node.base)) and form.times(node.coefficient)
    if isinstance(node, algebra.Product) and (is_known(node.left) or is_known(node.right)):
        factor, other = sorted((node.left, node.right), key=is_known, reverse=True)
        return (form := operand(other)) and form.times(factor)
    if isinstance(node, algebra.Applied) and is_known(node.operator):
        form = _additive(node.operand, fields)
        if form and (node.operator.linear or (len(form.parts) == 1 and form.offset is None)):
            return form.then(node.operator)
    return None


def _on_block(operator: Operator, variable: Variable) -> Operator:
    if variable.complex:
        return OnParts(operator)
    return _OfReal(operator) if operator.complex_input else operator


def _lowered(term: Term, fields: Fields, layout: Layout) -> Term:
    expression = term.operator
    names = tuple(name for name in fields if name in variables(expression))
    term = term.replace(variables=names, box=term.box and isinstance(expression, Variable))
    form = _additive(expression, fields)
    if term.box:  # the bounds of a number are those of its array of one
        form = _Additive({expression.name: Identity(expression.shape or (1,))})
    if form is None or not (layout.single or all(A.linear for A in form.parts.values())):
        return term.replace(operator=_Evaluated(expression, layout))
    parts = {name: _on_block(part, fields[name]) for name, part in form.parts.items()}
    operator = BlockRow.of(parts, layout)
    if (
        form.offset is not None
        and algebra.holds_complex(form.offset)
        and not operator.complex_output
    ):
        return term.replace(operator=_Evaluated(expression, layout))
    term = term.replace(operator=operator)
    return term if form.offset is None else term.shifted_by(form.offset)


def lowered(terms: Iterable[Term], fields: Fields) -> Energy:
    """The energy of the fields, from those terms whose expressions hold one."""
    layout = layout_of(fields)
    own = (term for term in terms if variables(term.operator).keys() & fields.keys())
    return Energy(tuple(_lowered(term, fields, layout) for term in own), layout)
