"""U for the host's loops. An operator may hold a whole solver, so each is compiled on its own."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxinv.energy.terms import Energy, Term, total
from jaxinv.operators.linearity import applied

gradient = jax.jit(Energy.gradient)


@jax.jit
def _value(terms: tuple[Term, ...], outputs: list[Array]) -> Array:
    return total(term.values(y).sum() for term, y in zip(terms, outputs, strict=True))


def value(energy: Energy, x: Any) -> float:
    if energy.linear:
        return float(jax.jit(Energy.value)(energy, x))
    return float(_value(energy.terms, [applied(term.operator, x) for term in energy.terms]))


@jax.jit
def _change(terms: tuple[Term, ...], before: list[Array], after: list[Array]) -> Array:
    return total(
        term.output_change(y, other if term.operator.linear else other - y)
        for term, y, other in zip(terms, before, after, strict=True)
    )


def changes_from(energy: Energy, x: Array) -> Callable[[Any], float]:
    """The function that gives U(x + step) − U(x)."""
    before = [applied(term.operator, x) for term in energy.terms]

    def change(step: Any) -> float:
        step, later = jax.device_put((step, np.add(x, step)))
        after = [applied(t.operator, step if t.operator.linear else later) for t in energy.terms]
        return float(_change(energy.terms, before, after))

    return change
