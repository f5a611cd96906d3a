"""The model in centred, rescaled coordinates, so that neither units nor an offset matter.

Solvers see z, where x = origin + unit · z. The change is made in float64 on the host, from the
numbers that the user gave; only what is left after it is rounded to the working precision.
"""

import dataclasses
import functools
import math
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxinv import potentials
from jaxinv.energy.blocks import BlockRow
from jaxinv.energy.canonical import canonical, output_slopes, typical_slope
from jaxinv.energy.parameters import Parameters
from jaxinv.energy.terms import Energy, Shifted, Term, is_bound, is_constraint
from jaxinv.expressions.algebra import Applied, given, is_symbolic
from jaxinv.operators import Operator
from jaxinv.operators.base import power_of_two
from jaxinv.operators.general import is_black_box
from jaxinv.operators.linearity import applied
from jaxinv.support.precision import in_float64, placed, working_dtype

_FAR = 2.0**11
"""This many sds from the origin, float32 rounds by 10⁻⁴ sd, which a MAP solver starts to feel."""
MOST_ORIGINS = 6
"""Each move of the origin gains at least three digits."""
_UNNATURAL_UNIT = 2.0**30
"""A nonlinear map has units of its own, so a vague prior alone does not change them."""
_COARSE = 0.25
"""A spacing of this many sds adds half a per cent to a variance."""
_SIZES = 4.0 ** np.arange(-55, 56)
"""Nearly all that float32 can hold."""
_HUGE = 1e15
_NEGLIGIBLE_ROUNDING = 0.01
"""Of an estimate, in sds."""


def _soft_terms(energy: Energy) -> tuple[Term, ...]:
    return energy.only(lambda term: term.operator.linear and not is_constraint(term)).terms


@jax.jit
def _values_along(energy: Energy, direction: Array, lengths: Array) -> Array:
    return jax.lax.map(lambda length: energy.value(length * direction), lengths)


def _probed_unit(energy: Energy) -> float:
    """For black boxes alone: 1, unless U is flat, or else huge, for all x of ordinary sizes."""
    boxes = energy.only(lambda term: not term.operator.linear)
    if not boxes.terms:
        return 1.0
    ripple = np.random.default_rng(0).uniform(0.9, 1.1, energy.shape)
    values = np.asarray(_values_along(*jax.tree.map(placed, (boxes, ripple, _SIZES))), float)
    values = np.where(np.isfinite(values), np.minimum(values, _HUGE), _HUGE)
    ordinary = values[np.abs(np.log(_SIZES)) < np.log(_UNNATURAL_UNIT)]
    if ordinary.min() < _HUGE and np.ptp(ordinary) > 0.1:
        return 1.0
    # The largest size at which U is about as low as it gets.
    return float(_SIZES[np.flatnonzero(values < values.min() + 1)[-1]]) if np.ptp(values) else 1.0


def natural_unit(energy: Energy) -> float:
    slopes = list(filter(None, map(typical_slope, _soft_terms(energy))))
    if not slopes:
        supports: Any = (term.potential.support for term in energy.only(is_bound).terms)
        widths = np.hstack([np.zeros(1), *(np.ravel(upper - lower) for lower, upper in supports)])
        slopes = [1 / (widths[np.isfinite(widths)].max() or _probed_unit(energy))]
    unit = power_of_two(math.exp(-np.mean(np.log(slopes))))
    return unit if energy.linear or not 1 / _UNNATURAL_UNIT < unit < _UNNATURAL_UNIT else 1.0


def _reach(term: Term) -> np.ndarray:
    """By how many widths each output misses its target at x = 0."""
    return output_slopes(term) * np.abs(0 if term.offset is None else term.offset)


def _has_rounded_operator(term: Term) -> bool:
    arrays = (leaf for leaf in jax.tree.leaves(term.operator) if isinstance(leaf, jax.Array))
    rounded = any(array.dtype.kind in "fc" for array in arrays)
    return rounded or not term.operator.linear or not _works_in_float64(term.operator)


def _works_in_float64(operator: Operator) -> bool:
    """A user's function may hold float32 arrays that will not mix, or may round its result."""
    if not is_black_box(operator):
        return True
    with jax.enable_x64(True):
        try:
            output = applied.eval_shape(in_float64(operator), np.zeros(operator.input_shape))
        except TypeError:
            return False
    return output.dtype in (float, complex)


def _output(operator: Operator, x: np.ndarray) -> np.ndarray:
    with jax.enable_x64(_works_in_float64(operator) or working_dtype() == np.float64):
        output = applied(in_float64(operator), np.broadcast_to(x, operator.input_shape))
    return in_float64(output)


def _level(energy: Energy) -> float:
    """The constant that explains most of the data, if they lie far from 0 for their noise."""
    for term in _soft_terms(energy) if energy.linear else ():
        if term.offset is not None and _reach(term).max() > _FAR:
            flat = _output(term.operator, np.ones(()))
            flat, target, slopes = np.broadcast_arrays(flat, -term.offset, output_slopes(term))
            seen = (slopes > 0) & (np.abs(flat) > 1e-3 * np.abs(flat).max())
            if seen.any():
                level = float(np.median((target[seen] / flat[seen]).real))
                left = np.abs(target - level * flat)[seen]
                if 16 * np.median(left) < np.median(np.abs(target[seen])):
                    return level
    return 0.0


def _in_coordinates(term: Term, model: "Standardised") -> Term:
    layout, origin = model.exact.layout, model.origin
    unit = model.units[term.variables[0]]
    if is_bound(term):
        own = layout.split(origin)[term.variables[0]]
        ends = ((end - own) / unit for end in term.potential.support)  # type: ignore[union-attr]
        return term.replace(potential=potentials.Indicator(*ends))
    operator = term.operator.frozen()
    if not operator.linear:
        return term.replace(operator=Shifted(operator, origin, model.unit))
    if origin.any() and is_symbolic(operator):
        term = term.shifted_by(Applied(operator, np.broadcast_to(origin, layout.shape)))
    elif origin.any() and (output := _output(term.operator, origin)).any():
        term = term.shifted_by(output)
    if isinstance(operator, BlockRow):
        # Even a ratio of 1 is applied, so that new data change no structure and compile nothing.
        parts = {
            name: A if name == term.variables[0] else model.units[name] / unit * A
            for name, A in operator.parts.items()
        }
        operator = BlockRow(parts, layout).frozen()
    offset = None if term.offset is None else term.offset / unit
    return term.replace(operator=operator, scale=term.scale * unit, offset=offset)


def _blocks(energy: Energy) -> dict[str, Energy]:
    return {name: energy.conditional([name]) for name in energy.layout.names}


@dataclasses.dataclass(frozen=True, eq=False)
class Standardised:
    """An energy of x, and the same as a function of z."""

    symbolic: Energy
    """Of x, in float64 on the host, with expressions where parameters stand."""
    exact: Energy
    """The same, with the parameters at their start."""
    parameters: Parameters
    origin: np.ndarray
    units: dict[str, float]
    """Of each block."""

    @classmethod
    def of(cls, energy: Energy, parameters: Parameters | None = None) -> "Standardised":
        parameters = parameters or Parameters()
        start = parameters.start
        symbolic = energy.with_terms(part for t in energy.terms for part in canonical(t, start))
        exact = symbolic.with_terms(
            given(t, start).map_parameters(in_float64) if is_symbolic(t) else t
            for t in symbolic.terms
        )
        blocks = _blocks(exact)
        first, *others = blocks.values()
        level = _level(first) if exact.linear else 0.0
        origin = exact.layout.join([level, *(0.0 for _ in others)], np) if level else 0.0
        units = {name: natural_unit(block) for name, block in blocks.items()}
        return cls(symbolic, exact, parameters, np.asarray(origin), units)

    @functools.cached_property
    def unit(self) -> Any:
        """One number, or one for each element of a model of several blocks."""
        return self.exact.layout.join(self.units.values(), np)

    def _placed(self, energy: Energy) -> Energy:
        return jax.tree.map(
            placed, energy.with_terms(_in_coordinates(t, self) for t in energy.terms)
        )

    @functools.cached_property
    def energy(self) -> Energy:
        """`symbolic` of z, on the device."""
        return self._placed(self.symbolic) if self.parameters.size else self.typical

    @functools.cached_property
    def typical(self) -> Energy:
        """`exact` of z, on the device."""
        return self._placed(self.exact)

    @functools.cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Of x."""
        return self.exact.bounds(np)

    def to_z(self, x: Any) -> Array:
        return placed((np.asarray(x, float) - self.origin) / self.unit)

    def to_x(self, z: Any) -> np.ndarray:
        return np.clip(self.origin + self.unit * np.asarray(z, float), *self.bounds)

    def about(self, origin: np.ndarray) -> "Standardised":
        return dataclasses.replace(self, origin=origin)

    def stand_in(self) -> "Standardised":
        exact = self.exact.stand_in()
        return self if exact is self.exact else dataclasses.replace(self, exact=exact)

    def unscaled(self) -> "Standardised":
        return dataclasses.replace(self, origin=np.zeros(()), units=dict.fromkeys(self.units, 1.0))

    @functools.cached_property
    def finest(self) -> Any:
        """In each block, the shortest change of x that some term feels as one width."""

        def finest(block: Energy) -> float:
            steepest = (float(output_slopes(term).max()) for term in _soft_terms(block))
            return 1 / max(max(steepest, default=0), 1e-300)

        return self.exact.layout.join(map(finest, _blocks(self.exact).values()), np)

    @property
    def _may_move(self) -> bool:
        return self.exact.linear and working_dtype() != np.float64

    def is_far(self, z: Any, finest: Any = None) -> bool:
        """Whether z is so large that a new origin would make it noticeably more precise."""
        reach = _FAR / self.unit * (self.finest if finest is None else finest)
        return self._may_move and bool(np.any(np.abs(z) > reach))

    @property
    def expects_far(self) -> bool:
        """Whether the data already show that the answer will be far from the origin."""
        finest = self.exact.layout.split(self.finest / self.unit)
        return self._may_move and any(
            np.abs(term.offset).max() > _FAR * np.min(finest[term.variables[0]])
            for term in _soft_terms(self.typical)
            if term.offset is not None
        )

    def too_coarse(self, z: Any = 0.0, sd: Any = 0.0) -> str | None:
        """Why rounding may decide an answer about z, whose elements have this sd, if it may."""
        eps = np.finfo(working_dtype()).eps
        # A nonlinear map is given x itself, so no origin can help it.
        rounded = np.abs(z if self.exact.linear else self.to_x(z) / self.unit) * eps
        strained = any(
            eps * _reach(term).max() > _COARSE and (not own.rigid or _has_rounded_operator(term))
            for term, own in zip(self.exact.terms, self.symbolic.terms, strict=True)
            if not is_constraint(term)
        )
        if strained or np.any((sd > 0) & (rounded > _COARSE * sd)):
            return (
                f"{working_dtype()} is too coarse for so small an uncertainty beside such large "
                "values. Use float64, or take what is known of x out of the model"
            )
        return None


def result_dtype(x: np.ndarray, sd: Any) -> np.dtype:
    """The working precision, unless its rounding or its range would harm an estimate of x."""
    limits = np.finfo(working_dtype())
    with np.errstate(invalid="ignore"):
        lost = (sd > 0) & (limits.eps * np.abs(x) + limits.tiny > 2 * _NEGLIGIBLE_ROUNDING * sd)
    return np.dtype(float) if np.any(lost | (np.abs(x) > limits.max / 16)) else working_dtype()
