"""Rewrites a term, in float64 on the host, in the one form that solvers expect of its kind."""

from typing import Any

import numpy as np

from jaxinv import potentials
from jaxinv.energy.blocks import BlockRow
from jaxinv.energy.terms import Shifted, Term, is_constraint
from jaxinv.expressions.algebra import Values, is_symbolic
from jaxinv.operators import Identity, Operator
from jaxinv.operators.base import extreme_gain
from jaxinv.operators.general import is_black_box
from jaxinv.operators.linearity import applied, probe
from jaxinv.support.precision import in_float64

_SAMPLED = 4096


def without_mask(term: Term) -> Term:
    """A mask becomes weights of 0, so that shapes do not depend on how much it keeps."""
    operator, mask = term.operator.unmasked()
    if mask is None or term.potential.grouped or not term.elementwise:
        return term

    def spread(kept: Any) -> Any:
        if not np.ndim(kept):
            return kept
        whole = np.full(mask.shape, np.ravel(kept)[0])
        whole[mask] = kept
        return whole

    term = term.map_parameters(spread).replace(operator=operator)
    return term.replace(weight=mask * (1.0 if term.weight is None else term.weight))


def _diagonal(operator: Operator) -> np.ndarray | None:
    """The weights of an operator that only scales each element."""
    if isinstance(operator, Identity):
        return np.ones(())
    return np.asarray(operator.weights) if operator.proportional_to == "weights" else None  # type: ignore[attr-defined]


def _box(term: Term, support: tuple[Any, Any]) -> Term | None:
    """The box in which the term's argument lies within `support`, if it is a box."""
    weights = _diagonal(term.operator)
    if weights is None or not np.all(term.scale * weights):
        return None
    offset = 0 if term.offset is None else term.offset
    ends = [(end / term.scale - offset) / weights for end in support]
    counted = True if term.weight is None else term.weight > 0
    lower = np.where(counted, np.minimum(*ends), -np.inf)
    upper = np.where(counted, np.maximum(*ends), np.inf)
    box = potentials.Indicator(lower, upper)  # type: ignore[arg-type]
    return Term(box, Identity(term.operator.input_shape), box=True, variables=term.variables)


def _normalised(term: Term) -> Term:
    """With the units of the operator moved into the scale."""
    operator, gain = term.operator.normalised()
    if (
        is_black_box(operator)
        and not isinstance(operator, BlockRow)
        and not term.potential.black_box
    ):
        if operator.linear:
            noise = probe(np.random.default_rng(0), operator.input_shape)
            own = extreme_gain(float(np.abs(applied(operator, noise)).max()))
        else:
            own = extreme_gain(1 / (gain * typical_slope(term) or 1))
        if own != 1:
            operator, gain = Shifted(operator, 0.0, 1.0, 1 / own), gain * own
    offset = None if term.offset is None else term.offset / gain
    return term.replace(operator=operator, scale=term.scale * gain, offset=offset)


def canonical(term: Term, values: Values) -> list[Term]:
    """The term without masks or extreme units, and any box that it amounts to or implies.

    `values` are typical ones of the parameters. A term that they reshape is left as it is.
    """
    if not term.rigid or (is_symbolic(term) and is_constraint(term)):
        return [term.map_parameters(in_float64)]
    if is_symbolic(term):
        factor = term.scale.base**term.scale.exponent
        first, *implied = canonical(term.given(values), values)
        return [first.replace(scale=factor * (first.scale / factor(values))), *implied]
    if isinstance(row := term.operator, BlockRow) and len(row.parts) == 1:
        ((name, part),) = row.parts.items()
        return [
            own.replace(operator=BlockRow({name: own.operator}, row.layout))
            for own in canonical(term.replace(operator=part), values)
        ]
    term = without_mask(term).map_parameters(in_float64)
    if term.weight is not None and np.ndim(term.scale) and np.any(term.weight > 0):
        # What stands in for the scale of a missing datum may be in quite other units.
        scales, counted = np.broadcast_arrays(np.asarray(term.scale), np.asarray(term.weight) > 0)
        term = term.replace(scale=np.where(counted, scales, scales[counted][0]))
    if is_constraint(term):
        return [_box(term, term.potential.support) or _normalised(term)]  # type: ignore[arg-type]
    domain = term.potential.domain
    box = None if domain is None else _box(term, domain)
    return [_normalised(term), *([box] if box else [])]


def output_slopes(term: Term) -> np.ndarray:
    """How many of the potential's widths a unit of each output is; 0 where it is left out."""
    slopes = np.abs(term.scale) * np.sqrt(np.asarray(term.potential.curvature, float))
    return np.asarray(slopes if term.weight is None else slopes * (term.weight > 0))


def typical_slope(term: Term) -> float:
    slopes = output_slopes(term).ravel()
    slopes = slopes[slopes > 0]
    return float(np.median(slopes[:: slopes.size // _SAMPLED + 1])) if slopes.size else 0.0
