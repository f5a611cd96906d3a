"""U for the host's loops. A nonlinear map may hold a whole solver, so it is compiled only once."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxinv.energy.terms import Energy, total
from jaxinv.operators.linearity import applied

gradient = jax.jit(Energy.gradient)


def _outputs(energy: Energy, x: Array) -> list[Array | None]:
    return [None if t.operator.linear else applied(t.operator, x) for t in energy.terms]


@jax.jit
def _value(energy: Energy, x: Array, outputs: list) -> Array:
    pairs = zip(energy.terms, outputs, strict=True)
    return total(term.value(x) if y is None else term.values(y).sum() for term, y in pairs)


def value(energy: Energy, x: Any) -> float:
    return float(_value(energy, x, _outputs(energy, x)))


@jax.jit
def _change(energy: Energy, x: Array, step: Array, before: list, after: list) -> Array:
    return total(
        term.along(x, step)(1) if y is None else term.output_change(y, later - y)
        for term, y, later in zip(energy.terms, before, after, strict=True)
    )


def change(energy: Energy, x: Any, step: Any) -> float:
    later = jax.device_put(np.add(x, step))
    return float(_change(energy, x, step, _outputs(energy, x), _outputs(energy, later)))
