"""A density of one array, and the same applied to an expression of named variables."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxinv.energy.terms import Term
from jaxinv.expressions import algebra
from jaxinv.expressions.algebra import (
    Applied,
    Expression,
    Monomial,
    Variable,
    given,
    is_expression,
    is_symbolic,
    symbols,
)
from jaxinv.expressions.unknown import map_unknowns
from jaxinv.model.factor import UNNAMED, Factor, scale_normaliser
from jaxinv.model.lowering import variables
from jaxinv.operators import Identity
from jaxinv.support.checks import Shape


def unknown_normaliser(tree: Any, cure: str) -> ValueError:
    name = next(symbols(tree)).label
    return ValueError(f"`{name}` cannot be inferred: its normaliser is not known. {cure}")


class Density(Factor):
    """A factor of one array, whose shape it is told."""

    def rank(self, shape: Shape) -> int | None:
        """How many dimensions its terms see together, if that is known."""
        first, *others = self.terms(shape)
        return None if others or is_expression(first.operator) else first.operator.rank

    def adapted(self, spread: Callable[[], Any]) -> "Density":
        """For a variable whose sd is about `spread()`, which is None if the data cannot tell."""
        return self

    def normalisers(self, shape: Shape) -> tuple[Term, ...]:
        """By default for unknown scales alone: whatever φ, the integral goes as scale ** −rank."""
        return scale_normalisers(self.terms(shape), lambda: self.rank(shape))


def _common_factor(terms: tuple[Term, ...]) -> Any:
    """The one unknown number of which every scale is a multiple, if there is one."""
    scales = [term.scale * 1.0 for term in terms]
    if not all(isinstance(s, Monomial) and not s.base.shape for s in scales):
        return None
    factors = [(jax.tree.structure(s.base), s.exponent) for s in scales]
    return scales[0] if all(factor == factors[0] for factor in factors) else None


def scale_normalisers(terms: tuple[Term, ...], find_rank: Any) -> tuple[Term, ...]:
    for term in terms:
        inner = term.potential, term.weight, None if is_expression(term.operator) else term.operator
        if is_symbolic(inner):
            cure = "Give it a value, or a prior of your own that defines `normalisers`."
            raise unknown_normaliser(inner, cure)
    scales, offsets = [t.scale for t in terms], [t.offset for t in terms]
    if not is_symbolic((scales, offsets)):
        return ()
    rank, (first, *others) = find_rank(), terms
    # Through an operator that is onto, an offset only shifts the density.
    onto = not others and rank == math.prod(first.operator.output_shape)
    if is_symbolic(offsets) and not onto:
        raise unknown_normaliser(offsets, "Subtract it in the expression instead: on(u - mean).")
    if rank and (factor := _common_factor(terms)) is not None:
        return scale_normaliser(factor, rank)
    if onto:
        return scale_normaliser(first.scale, np.ones(first.operator.output_shape))
    raise unknown_normaliser(
        scales, "That needs a transform of known rank. Give it a value, or use such a transform."
    )


class PriorOn(Factor):
    """`prior.on(expression)`."""

    prior: Factor
    expression: Expression

    def __init__(self, prior: Factor, expression: Any) -> None:
        if not is_expression(expression):
            raise TypeError(
                f"`on` takes a Variable or an expression, not {type(expression).__name__}."
            )
        owner = next(iter(variables(expression)), None)
        self.prior = map_unknowns(lambda unknown: unknown.replace(owner=owner), prior)
        self.expression = expression

    @property
    def _subject(self) -> Any:
        """The expression, with a number as an array of one."""
        return self.expression if self.expression.shape else self.expression + np.zeros(1)

    def _bound(self, term: Term) -> Term:
        if term.box and isinstance(self.expression, Variable):
            return term.replace(operator=self.expression)
        if not is_expression(term.operator):
            return term.replace(operator=Applied(term.operator, self._subject))
        # The prior has variables of its own, which take the subject's name and kind.
        owner, is_complex = next(iter(variables(self.expression))), self.expression.is_complex
        prefix = "" if owner == UNNAMED else f"{owner}."
        own = variables(term.operator).items()
        renamed = {n: Variable(prefix + n, v.shape, complex=is_complex) for n, v in own}
        return term.replace(operator=given(term.operator, renamed | {UNNAMED: self._subject}))

    def terms(self, shape: Shape) -> tuple[Term, ...]:
        return tuple(map(self._bound, self.prior.terms(self._subject.shape)))

    @property
    def pivots(self) -> set[str]:
        """The variables of which this is a density, given the others."""
        return {name for name in variables(self.expression) if self._map_from(name) is not None}

    def _map_from(self, name: str) -> Any:
        """B, if the expression is B @ variable, or B = I and the rest only shifts it."""
        node = self.expression
        if isinstance(node, Applied) and isinstance(node.operand, Variable):
            fixed = node.operator.linear and not is_symbolic(node.operator)
            return node.operator if fixed and node.operand.name == name else None
        while node.shape == self.expression.shape:
            if isinstance(node, Variable):
                return Identity(self._subject.shape) if node.name == name else None
            if isinstance(node, Monomial) and node.exponent == 1 and np.all(node.coefficient):
                node = node.base
                continue
            sides = (node.left, node.right) if isinstance(node, algebra.Sum) else ()
            holding = [side for side in sides if name in variables(side)]
            if len(holding) != 1:
                break
            (node,) = holding
        return None

    def normalisers(self, shape: Shape) -> tuple[Term, ...]:
        shape, pivots = self._subject.shape, self.pivots
        if any(not isinstance(s, Variable) for s in symbols(self.expression)) and not pivots:
            unknowns = [s for s in symbols(self.expression) if not isinstance(s, Variable)]
            raise unknown_normaliser(unknowns, "Move it out of the prior's expression.")
        if not is_symbolic(self.prior):
            return ()
        if not pivots:
            raise unknown_normaliser(
                self.prior,
                "That needs a prior on a variable, on `u - others` or on `operator @ u`. "
                "Give it a value, or make this expression a variable of its own.",
            )
        pivot = min(pivots)
        if isinstance(B := self._map_from(pivot), Identity):
            found = self.prior.normalisers(shape)
        else:
            terms = self.prior.terms(shape)
            plain = len(terms) == 1 and not is_expression(terms[0].operator)
            found = scale_normalisers(
                terms, lambda: (terms[0].operator @ B).rank if plain else None
            )
            if variables(self.expression)[pivot].complex != self.expression.is_complex:
                raise unknown_normaliser(self.prior, "Give it a value.")
        parts = 1 + self.expression.is_complex
        return tuple(
            t.replace(weight=parts * (1.0 if t.weight is None else t.weight)) for t in found
        )
