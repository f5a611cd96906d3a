"""Refuses models that cannot mean what their author intends."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxinv.energy.coordinates import Standardised
from jaxinv.energy.fitting import unexplained
from jaxinv.energy.terms import Energy, Term
from jaxinv.expressions.algebra import Monomial, Sum, Variable, is_symbolic, symbols
from jaxinv.model.lowering import variables
from jaxinv.model.prior import PriorOn, unknown_normaliser
from jaxinv.operators.general import parts_of
from jaxinv.operators.linearity import applied
from jaxinv.support.checks import has_tracers, is_traced

_UNEXPLAINED = 3.0
"""Residuals of so many times the noise are no accident of a roughly stated noise level."""


def _boxes(terms: Sequence[Term]) -> list[Term]:
    return [term for term in terms if term.box and isinstance(term.operator, Variable)]


def require_room(terms: Sequence[Term]) -> None:
    if any(term.box and term.operator.is_complex for term in terms):
        raise ValueError("Bounds need a real unknown, but this one is complex.")
    boxes = _boxes(terms)
    pairs = ((a, b) for a in boxes for b in boxes if a.operator.name == b.operator.name)
    if not has_tracers(boxes) and any(
        np.any(np.asarray(a.potential.support[0]) > np.asarray(b.potential.support[1]))  # type: ignore[index]
        for a, b in pairs
    ):
        raise ValueError("The priors' bounds leave no value possible: `lower` exceeds `upper`.")


def _is_cone(prior: PriorOn) -> bool:
    """Whether it only confines a variable to a set that every scaling keeps."""
    terms = prior.terms(())
    ends = jax.tree.leaves([term.potential.support for term in terms])
    return len(_boxes(terms)) == len(terms) and all(
        is_traced(end) or np.isin(end, (0, np.inf, -np.inf)).all() for end in ends
    )


def _scales_about_zero(prior: PriorOn) -> bool:
    offsets: list[Any] = [term.offset for term in prior.terms(()) if term.offset is not None]
    shifted = is_symbolic(offsets) or (not has_tracers(offsets) and any(map(np.any, offsets)))
    return len(list(symbols(prior.expression))) == 1 and not shifted and not _adds(prior.expression)


def _adds(expression: Any) -> bool:
    return isinstance(expression, Sum) or (
        isinstance(expression, Monomial) and _adds(expression.base)
    )


def require_normalised(priors: Sequence[PriorOn]) -> None:
    """A prior with unknown parameters must be all that is said of one variable, given the rest.

    Such a variable can be integrated out, which may free another prior in turn.
    """
    cones = [prior for prior in priors if _is_cone(prior)]
    confined = variables([cone.expression for cone in cones])
    left = [prior for prior in priors if prior not in cones]
    while pending := [prior for prior in left if is_symbolic(prior.prior)]:
        for prior in left:
            others = variables([other for other in left if other is not prior])
            free = prior.pivots - others.keys()
            if free - confined.keys() or (free and _scales_about_zero(prior)):
                left.remove(prior)
                break
        else:
            raise unknown_normaliser(
                pending[0].prior,
                "It changes beside any other prior on the same variable, except Positive() beside "
                "a prior about 0. Give it a value, or drop the other prior.",
            )


def require_explained(energy: Energy, declared: bool) -> None:
    """A Function does not show whether it is meant for a complex x, but its data may."""
    undeclared = energy.only(
        lambda term: (
            term.likelihood is not None
            and term.operator.linear
            and term.operator.complex_output
            and any(getattr(A, "takes_complex", True) is None for A in parts_of(term.operator))
        )
    )
    if declared or not undeclared.terms or has_tracers(energy) or is_symbolic(undeclared):
        return
    with jax.ensure_compile_time_eval():
        if has_tracers([applied(t.operator, np.zeros(energy.shape)) for t in undeclared.terms]):
            return
        size = float(unexplained(Standardised.of(undeclared).typical))
    if size > _UNEXPLAINED:
        raise ValueError(
            f"No real unknown explains these complex data: it leaves {size:.3g} times the "
            "noise. Say what the unknown is, with Function(..., complex=True) or complex=False."
        )
