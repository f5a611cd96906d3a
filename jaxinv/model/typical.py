"""Where the search for a parameter begins, and where its default prior is centred."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxinv.energy.coordinates import Standardised
from jaxinv.energy.fitting import data_spread, least_squares, variable_spread
from jaxinv.energy.parameters import Confined, Positive
from jaxinv.energy.terms import Energy, Term, is_constraint
from jaxinv.energy.walls import SoftWalls
from jaxinv.expressions.algebra import (
    Applied,
    Monomial,
    Variable,
    given,
    is_expression,
    is_symbolic,
    symbols,
)
from jaxinv.expressions.unknown import DEFAULT_LOG_SD, Unknown
from jaxinv.model.factor import UNNAMED
from jaxinv.model.likelihood import Measurement
from jaxinv.model.lowering import Fields, lowered, variables
from jaxinv.potentials import Square

_SIGNAL_TO_NOISE = 30
_SPREAD_PER_STEP = 4
"""A prior's typical argument, such as a difference, is this much smaller than x's spread."""
_LOG_GRID = np.linspace(-40, 40, 8001)
_SPAN = np.log([1 / 16, 4])
"""The plausible values, over the typical one. A PSF's typical width is a quarter of its most."""
_PRIOR_ITERATIONS = 200
_SOFTNESS = 2.0
"""About the posterior sd of a PSF's faint entries, over its peak, if there were one datum."""


def first_guesses(tree: Any, fields: Fields) -> dict[str, Any]:
    """Values for the parameters that are good enough to learn the operators' sizes from."""

    def guess(symbol: Any) -> Any:
        if isinstance(symbol, Variable):
            return _bump(symbol.shape)
        if symbol.typical is None:
            return np.float64(symbol.role != "background")
        return symbol.typical

    return {s.label: guess(s) for s in symbols(tree) if s.label not in fields}


def _bump(shape: tuple[int, ...]) -> np.ndarray:
    """A blur that sums to 1, about a sixth as wide as its array; for one number, 1."""
    squares = sum(np.ix_(*(((np.arange(n) - n // 2) * 6 / n) ** 2 for n in shape)), np.zeros(()))
    return np.exp(-squares / 2) / np.exp(-squares / 2).sum()


def spread(name: str, terms: Sequence[Term], likelihoods: Sequence[Any], fields: Fields) -> Any:
    """Of a field, if it alone explained the data of the first likelihood that sees it, or None."""
    guesses = first_guesses(terms, fields)
    for measurement in (each for each in likelihoods if isinstance(each, Measurement)):
        A = measurement.operator
        A = A if is_expression(A) else Applied(A, fields.get(UNNAMED) or _unnamed(A))
        if name in fields and name in variables(A):
            others = {n: np.zeros(v.shape) for n, v in fields.items() if n != name}
            target, seen = measurement.expected_output(), measurement.observed
            term = Term(Square(), given(A, guesses | others), offset=-target, weight=seen)
            (term,) = lowered([term], {name: fields[name]}).terms
            return variable_spread(term) * (1 + fields[name].complex) ** 0.5
    return None


def _unnamed(operator: Any) -> Variable:
    return Variable(UNNAMED, operator.input_shape, complex=operator.complex_input)


def typical_value(
    unknown: Unknown, terms: Sequence[Term], likelihoods: Sequence[Any], fields: Fields
) -> Any:
    """From the first term that holds it, on the scale that the data suggest."""

    def holds(tree: Any) -> bool:
        return any(symbol.label == unknown.label for symbol in symbols(tree))

    for symbol in symbols(terms):  # a prior may tell, once it knows the shape
        if symbol.label == unknown.label and symbol.typical is not None:
            return symbol.typical
    term = next(filter(holds, terms))
    source = None if term.likelihood is None else likelihoods[term.likelihood]
    scale = term.scale * 1.0
    if isinstance(source, Measurement):
        size = data_spread(source.data, source.observed) / _SIGNAL_TO_NOISE
        if unknown.role in ("background", "mean"):
            return abs(source.expected_output()).mean() / 2 + size
    elif holds(scale):
        name = next(iter(variables(term.operator)))
        size = spread(name, terms, likelihoods, fields)
        size = 1 if size is None else size / _SPREAD_PER_STEP
    if isinstance(scale, Monomial) and isinstance(scale.base, Unknown) and holds(scale):
        return (1 / size / scale.coefficient).mean() ** (1 / scale.exponent)
    return np.float64(1)


@jax.jit
def _log_priors(unknown: Unknown, values: Array) -> Array:
    return jax.vmap(unknown.log_prior)(values)


def _heights(unknown: Unknown, logs: np.ndarray) -> np.ndarray:
    """The log-density of these logarithms."""
    with np.errstate(over="ignore"):
        heights = np.asarray(_log_priors(unknown, np.exp(logs)), float) + logs
    return np.where(np.isfinite(heights), heights, -np.inf)


def _support(unknown: Unknown, logs: np.ndarray, allowed: np.ndarray) -> Iterator[float]:
    """The logarithms just beyond each end of a prior's support."""
    for step, last in zip((-1, 1), np.flatnonzero(allowed)[[0, -1]], strict=True):
        if not 0 <= last + step < len(logs):
            yield step * np.inf
            continue
        between = np.linspace(logs[last + step], logs[last], len(logs))
        yield between[max(int(np.isfinite(_heights(unknown, between)).argmax()) - 1, 0)]


def positive_coordinate(unknown: Unknown, start: Any) -> Positive:
    """By default it starts at its typical value, or as near as a prior of the user's allows."""
    typical = np.log(np.float64(unknown.typical))
    here, span, walls = typical if start is None else np.log(start), typical + _SPAN, None
    if unknown.prior is not None:
        logs = typical + _LOG_GRID
        heights = _heights(unknown, logs) - (_LOG_GRID / DEFAULT_LOG_SD) ** 2 / 2
        if not np.isfinite(heights).any():
            raise ValueError(f"The prior of `{unknown.label}` is 0 or NaN at every value tried.")
        masses = np.exp(heights - heights.max()).cumsum()
        least, median, most = logs[np.searchsorted(masses / masses[-1], [1e-3, 0.5, 1 - 1e-3])]
        here, span = median if start is None else here, np.clip(median + _SPAN, least, most)
        lower, upper = _support(unknown, logs, np.isfinite(heights))
        if not lower < here < upper:
            raise ValueError(f"The prior of `{unknown.label}` is 0 at `x0`.")
        softness = np.float64(min((upper - lower) / 8, 0.1))
        walls = SoftWalls(lower - here, upper - here, softness)
    log = Confined(np.zeros(()), 1.0, walls, tuple(span - here))
    return Positive(unknown, np.exp(here), log, here - typical)


def confined_coordinate(
    variable: Variable, priors: Sequence[Term], start: Any, elements: int
) -> Confined:
    """It starts where its priors are highest, unless that is 0, at which an operator vanishes."""
    if variable.complex:
        raise TypeError(f"`{variable.name}` stands inside an operator, so it must be real.")
    own = [t for t in priors if list(variables(t)) == [variable.name]]
    own = [t for t in own if not is_symbolic(t.replace(operator=None))]
    model = Standardised.of(lowered(own, {variable.name: variable}))
    energy: Energy = model.typical
    lower, upper = (np.broadcast_to(end, energy.shape) for end in model.bounds)
    has_width = energy.without(is_constraint).terms or np.isfinite(upper - lower).all()
    if np.any(lower == upper):
        raise ValueError(f"The bounds of `{variable.name}` must leave it room: it is a parameter.")
    mode = np.zeros(energy.shape)
    if energy.without(is_constraint).only(lambda term: term.operator.linear).terms:
        mode = model.to_x(least_squares(energy, model.to_z(mode), _PRIOR_ITERATIONS))
    unit = model.unit if has_width else 1.0
    reach = (
        np.inf
        if np.isfinite(upper - lower).all() and not energy.without(is_constraint).terms
        else 3 * unit
    )
    middle = mode if has_width or start is None else start
    span = np.clip(middle - reach, lower, upper), np.clip(middle + reach, lower, upper)
    if start is None:
        start, bump = mode, _bump(energy.shape if variable.shape else ())
        if np.abs(mode).max() < 1e-3 * unit:
            start = mode + bump * min(1, unit / bump.max())
    unit = min(unit, np.abs(start).max() or unit)
    margin = np.minimum(1e-2 * unit, (upper - lower) / 4)
    on_wall = (start <= lower) | (start >= upper)
    margin = np.where(on_wall & np.isfinite(upper - lower), (upper - lower) / 4, margin)
    start = np.clip(start, lower + margin, upper - margin)
    # Many entries of an array lie near a wall, so its softness must suit their posterior widths.
    width = _SOFTNESS * np.abs(start).max() / elements**0.5 if variable.shape else unit
    softness = np.minimum(min(width, unit), (upper - lower) / 8)
    start, lower, upper, softness = (
        np.reshape(np.broadcast_to(a, energy.shape), variable.shape)
        for a in (start, lower, upper, softness)
    )
    return Confined(start, unit, SoftWalls(lower, upper, softness), span)
